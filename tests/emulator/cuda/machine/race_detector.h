#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "machine/warp.h"

namespace attnjit::emulator {

/// Checks that conflicting accesses to shared memory are ordered by synchronisation, in whatever order they ran.
/// Time advances at each synchronisation, accesses are stamped with it, and each warp keeps a vector clock.
/// A clock has an entry for each agent: a warp, each of its asynchronous units, and each mbarrier, which stands for the
/// copies that complete on it.
/// Offsets count from the start of shared memory. Threads are numbered within the block. A check throws Fault.
class RaceDetector {
 public:
  using Time = std::uint32_t;
  using Times = std::array<Time, 160>;

  struct Clock {
    Times seen{};    ///< For each agent, the time before which its accesses are known to have happened...
    Times fenced{};  ///< ...and to have been followed by a proxy fence.
  };

  /// The asynchronous readers of shared memory, which read whole chunks.
  enum class Unit : std::uint8_t { wgmma, bulk_store };
  static constexpr int chunk_bytes = 16;

  /// What an mbarrier's agent has put in a cell.
  enum class Content : std::uint8_t { bulk_copy, copy, mbarrier };

  enum class Write : std::uint8_t {
    plain,
    same_value,  ///< Stores what is already there, so its order among writes cannot matter.
    atomic,
    asynchronous,  ///< Conflicts with every access until `land`.
  };

  /// Every write must cover whole cells of `cell_bytes`.
  RaceDetector(std::size_t bytes, int cell_bytes, int warps, bool has_asynchronous_units);

  void start_block();

  void read(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets, int bytes);
  void write(int thread, std::uint32_t offset, int bytes, Write kind);
  void land(int thread, std::uint32_t offset, int bytes);

  /// Returns the agent of a new mbarrier.
  int add_mbarrier(int thread, std::uint32_t offset);
  /// A write, of whole chunks or within one, that conflicts with every access until it lands.
  void reserve(int thread, std::uint32_t offset, std::uint32_t bytes, int mbarrier, Content content);
  void land_on(int mbarrier, std::uint32_t offset, std::uint32_t bytes, Content content);

  /// Chunks that nothing has written are an error only for a store.
  void read_chunks(int thread, Unit unit, std::span<const std::uint32_t> offsets);
  /// The warp learns that the reads which its unit began before `time` are over.
  void finish_reads(int warp, Unit unit, Time time);
  void fence_proxy(int warp);

  /// Returns a time later than that of every access so far.
  Time tick() { return ++now_; }
  Time now() const { return now_; }
  bool is_ordered(int earlier_thread, Time time, int thread) const;
  bool has_seen(int warp, int agent, Time time) const { return time < warps_[warp].clock.seen[agent]; }

  /// As `release`, but orders nothing among the warp's own lanes.
  void publish(int warp, Clock& clock);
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
    Clock clock;
    Time settled = 0;  ///< Every access before it is ordered, whoever made it.
    Lanes<Lanes<Time>> lane_clocks{};
    std::vector<Time> read_at;  ///< For each cell, this warp's latest read...
    std::vector<Mask> readers;  ///< ...and the lanes that have read it since the warp last synchronised.
  };

  template <int Count>
  void read_cells(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets);
  template <int Count>
  void write_cells(int thread, std::size_t first, Write kind);
  void stamp(std::uint32_t offset, std::uint32_t bytes, Time time, int writer);
  void settle(WarpState& state) const;
  int agent_of(int warp, Unit unit) const;
  int first_mbarrier() const { return 3 * static_cast<int>(warps_.size()); }
  bool is_write_seen(int warp, std::size_t cell) const;
  bool is_all_ordered(int warp, std::size_t first, std::size_t count) const;
  bool is_write_fenced(int warp, std::size_t cell) const;
  void check_unit_read(int thread, Unit unit, std::size_t cell) const;
  void check_fenced(int thread, std::size_t cell) const;
  void check_last_unit_reads(int thread, std::uint32_t offset, std::uint32_t bytes) const;
  void check_read(int thread, std::size_t first, int count) const;
  void check_write(int thread, std::size_t cell, Write kind) const;
  void check_last_write(int thread, std::size_t cell, const char* verb) const;
  void check_last_reads(int thread, std::size_t cell) const;
  [[noreturn]] void report(int thread, std::size_t cell, const char* verb, const std::string& conflict) const;

  int cell_shift_;
  bool has_units_;
  int agents_ = 0;
  Time now_ = 0;
  Time block_start_ = 0;  ///< Older stamps belong to other blocks, so nothing needs clearing.
  std::vector<Time> written_at_;
  std::vector<std::uint16_t> writer_;   ///< An agent times 32, plus a lane or a Content.
  std::vector<std::uint8_t> is_whole_;  ///< For each chunk, whether one write covered it, so that its cells agree.
  std::vector<Time> chunk_read_at_;     ///< The latest ordinary read, by any warp.
  std::vector<WarpState> warps_;
  std::vector<std::vector<Time>> unit_read_at_;  ///< For each unit that has read anything, and each chunk.
  std::vector<std::uint32_t> mbarrier_offsets_;
};

}  // namespace attnjit::emulator
