#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "machine/warp.h"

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

  void read(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets, int bytes);
  void write(int thread, std::uint32_t offset, int bytes, Write kind);
  void land(int thread, std::uint32_t offset, int bytes);

  /// Orders the past of `warp` before the future of any warp that acquires `clock`.
  void release(int warp, Clock& clock);
  void acquire(int warp, const Clock& clock);
  void synchronise_block();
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

  template <int Count>
  void read_cells(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets);
  template <int Count>
  void write_cells(int thread, std::size_t first, Write kind);
  bool is_ordered(int earlier_thread, Time time, int thread) const;
  void check_read(int thread, std::size_t first, int count) const;
  void check_write(int thread, std::size_t cell, Write kind) const;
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
