#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <unordered_map>

#include "machine/race_detector.h"

namespace attnjit::emulator {

struct Mbarrier {
  static constexpr int bytes = 8;

  std::string describe() const;

  std::uint32_t offset = 0;
  int agent = 0;  ///< In the race detector.
  bool is_valid = false;
  int initialiser = 0;  ///< A thread.
  RaceDetector::Time initialised_at = 0;
  std::int64_t expected = 0;  ///< Arrivals in each phase.
  std::int64_t pending = 0;
  std::int64_t pending_bytes = 0;
  std::uint64_t phase = 0;
  RaceDetector::Clock arrived;
  RaceDetector::Clock completed;  ///< What `arrived` was when the last phase ended.
};

/// A block's mbarriers, and the copies on their way to them. Misuse throws Fault.
class Mbarriers {
 public:
  explicit Mbarriers(Block& block) : block_(block) {}

  void start_block();
  void initialise(Space space, std::uint64_t address, std::int64_t count, int thread);
  void invalidate(Mbarrier& barrier, int thread);
  Mbarrier& at(Space space, std::uint64_t address, int thread);

  /// Adds `bytes` to those awaited, then counts the arrivals, and ends the phase if nothing is left.
  void update(Mbarrier& barrier, std::int64_t arrivals, std::int64_t bytes, int lane);

  /// Runs `land` at once, or when no warp can run, as the schedule says.
  void send(std::function<void()> land);
  /// False if no copy is in transit.
  bool land_one();
  bool has_copies_in_transit() const { return !in_transit_.empty(); }

  /// Returns the number of calls since an mbarrier last changed.
  int count_idle_round() { return ++idle_rounds_; }

 private:
  Block& block_;
  std::unordered_map<std::uint32_t, Mbarrier> barriers_;  ///< By offset.
  std::deque<std::function<void()>> in_transit_;
  int idle_rounds_ = 0;
};

}  // namespace attnjit::emulator
