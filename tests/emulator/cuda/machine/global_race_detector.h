#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "machine/launch.h"
#include "machine/race_detector.h"
#include "machine/warp.h"

namespace attnjit::emulator {

/// Checks that the conflicting accesses of one launch to global memory are ordered. Nothing orders two blocks, the
/// clocks of RaceDetector order the warps of one, and the lanes of a warp count as one. A check throws Fault.
class GlobalRaceDetector {
 public:
  enum class Kind : std::uint8_t { read, write, atomic_read, atomic_write };

  /// Names the time at which an access was over. It is valid until the block ends.
  using Ticket = std::uint32_t;

  /// One instruction of one warp.
  struct Access {
    std::uint32_t block = 0;  ///< In the order of running.
    Ticket ticket = 0;
    int line = 0;
    std::uint8_t warp = 0;
    Kind kind = Kind::read;

    bool operator==(const Access&) const = default;
  };

  GlobalRaceDetector(const RaceDetector& clocks, bool is_on) : clocks_(clocks), is_on_(is_on) {}

  void start_block(const Dimensions& index);

  /// The warp's current instruction.
  Access access(const Warp& warp, Kind kind);
  /// The same, if nothing is ordered after it until `complete`.
  Access asynchronous_access(const Warp& warp, Kind kind);
  /// `agent` is the warp that waited, or an mbarrier.
  void complete(Ticket ticket, int agent) { completions_[ticket] = {agent, clocks_.now()}; }

  void touch(const Access& access, int lane, std::uint64_t address, std::uint32_t bytes);
  /// For aligned accesses by many lanes.
  void touch(const Access& access, Mask lanes, const Lanes<std::uint64_t>& addresses, std::uint32_t bytes);
  /// For an aligned store of up to 16 bytes, which is about to replace `before` by `after`.
  void store(const Access& access, int lane, std::uint64_t address, std::uint32_t bytes, const std::byte* before,
             const std::byte* after);

 private:
  /// One bit for each byte of a granule.
  using Bytes = std::uint64_t;
  static constexpr std::uint32_t granule_bytes = 64;
  static constexpr std::uint32_t page_granules = 64;
  static constexpr int in_flight = -1;

  struct Completion {
    int agent = in_flight;
    RaceDetector::Time time = 0;
  };

  struct Record {
    Bytes bytes = 0;
    Access access;
    std::uint32_t next = 0;  ///< Zero ends a list.
  };

  struct Granule {
    Bytes touched = 0;
    Bytes read_only = 0;  ///< An earlier block read them and none wrote them, so further reads need no record.
    std::uint32_t newest = 0;
  };

  using Page = std::array<Granule, page_granules>;

  struct RecentPage {
    std::uint64_t number = 0;
    Page* page = nullptr;
  };

  static Bytes span_of(std::uint64_t address, std::uint32_t bytes);
  Granule& granule_at(std::uint64_t address);
  void touch_granule(const Access& access, int lane, std::uint64_t address, Bytes bytes, Bytes unchanged);
  Bytes check(Granule& granule, const Access& access, int lane, std::uint64_t address, Bytes bytes, Bytes unchanged);
  void record(Granule& granule, const Access& access, Bytes bytes);
  bool is_in_flight(const Access& earlier) const;
  bool is_ordered(const Access& earlier, const Access& later) const;
  [[noreturn]] void report(const Access& earlier, const Access& later, int lane, std::uint64_t address) const;

  const RaceDetector& clocks_;
  bool is_on_;
  std::vector<Dimensions> blocks_;
  std::vector<Completion> completions_;  ///< By ticket.
  Lanes<Ticket> last_tickets_{};         ///< For each warp, that of its latest synchronous access.
  std::unordered_map<std::uint64_t, Page> pages_;
  std::array<RecentPage, 256> recent_pages_{};
  std::vector<Record> records_{1};
  std::uint32_t free_records_ = 0;
};

}  // namespace attnjit::emulator
