#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ptx/program.h"

namespace attnjit::emulator {

/// Checks that conflicting accesses to shared memory are ordered by synchronisation, in whatever order they ran.
/// Time advances at each synchronisation, accesses are stamped with it, and each warp keeps a vector clock.
/// Offsets count from the start of shared memory. Threads are numbered within the block. A check throws Fault.
class RaceDetector {
 public:
  using Time = std::uint32_t;
  /// For each warp, the time before which its accesses are known to have happened.
  using Clock = std::array<Time, 32>;

  enum class Write : std::uint8_t {
    plain,
    same_value,  ///< Stores what is already there, so its order among writes cannot matter.
    atomic,
    asynchronous,  ///< Conflicts with every access until `land`.
  };

  /// Every write must cover whole cells of `cell_bytes`.
  RaceDetector(std::size_t bytes, int cell_bytes, int warps);

  void start_block();

  void read(int thread, std::uint32_t offset, int bytes) {
    switch (bytes >> cell_shift_) {
      case 16:
        return read_cells<16>(thread, offset >> cell_shift_);
      case 8:
        return read_cells<8>(thread, offset >> cell_shift_);
      case 4:
        return read_cells<4>(thread, offset >> cell_shift_);
      case 2:
        return read_cells<2>(thread, offset >> cell_shift_);
      default:
        return read_cells<1>(thread, offset >> cell_shift_);
    }
  }

  void write(int thread, std::uint32_t offset, int bytes, Write kind);
  void land(int thread, std::uint32_t offset, int bytes);

  /// Orders the past of `warp` before the future of any warp that acquires `clock`.
  void release(int warp, Clock& clock);
  void acquire(int warp, const Clock& clock);
  void synchronise_warp(int warp);
  /// Orders the past of `members` before the future of `thread`, in the same warp.
  void synchronise_lanes(int thread, Mask members);

 private:
  static constexpr Time in_flight = ~Time{0};
  static constexpr std::uint16_t atomic_writer = 0x8000;

  struct WarpState {
    Clock clock{};
    Time settled = 0;  ///< The least of `clock`: every access before it is ordered, whoever made it.
    std::array<Clock, warp_size> lane_clocks{};
    std::vector<Time> read_at;  ///< For each cell, this warp's latest read...
    std::vector<Mask> readers;  ///< ...and the lanes that have read it since the warp last synchronised.
  };

  /// A fixed count lets the compiler treat the cells as one vector.
  template <int Count>
  void read_cells(int thread, std::size_t first) {
    WarpState& state = warps_[thread / warp_size];
    const Time* const __restrict written_at = &written_at_[first];
    Time* const __restrict read_at = &state.read_at[first];
    Mask* const __restrict readers = &state.readers[first];
    const Time start = block_start_;
    const Time span = state.settled - start;
    const Time synchronised = state.clock[thread / warp_size];
    const Time now = now_;
    Mask doubtful = 0;
#pragma GCC unroll 1
    for (int i = 0; i < Count; ++i) {
      doubtful |= written_at[i] - start >= span ? 1 : 0;
      readers[i] = (readers[i] & (read_at[i] < synchronised ? 0 : all_lanes)) | Mask{1} << thread % warp_size;
      read_at[i] = now;
    }
    if (doubtful != 0) check_read(thread, first, Count);
  }

  bool is_ordered(int earlier_thread, Time time, int thread) const;
  void check_read(int thread, std::size_t first, int count) const;
  void check_last_write(int thread, std::size_t cell, const char* verb) const;
  void check_last_reads(int thread, std::size_t cell) const;
  [[noreturn]] void report(int thread, std::size_t cell, const char* verb, int other, const char* other_did) const;

  int cell_shift_;
  Time now_ = 0;
  Time block_start_ = 0;  ///< Older stamps belong to other blocks, so nothing needs clearing.
  std::vector<Time> written_at_;
  std::vector<std::uint16_t> writer_;
  std::vector<WarpState> warps_;
};

}  // namespace attnjit::emulator
