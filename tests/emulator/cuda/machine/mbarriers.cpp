#include "machine/mbarriers.h"

#include <cstdlib>
#include <utility>

#include "fault.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

constexpr std::int64_t largest_count = (1 << 20) - 1;

std::string name_at(std::uint32_t offset) { return "the mbarrier at shared byte " + std::to_string(offset); }

}  // namespace

std::string Mbarrier::describe() const {
  return name_at(offset) + ", whose phase " + std::to_string(phase) + " lacks " + std::to_string(pending) + " of " +
         std::to_string(expected) + " arrivals and " + std::to_string(pending_bytes) + " bytes";
}

void Mbarriers::start_block() {
  barriers_.clear();
  idle_rounds_ = 0;
}

void Mbarriers::initialise(Space space, std::uint64_t address, std::int64_t count, int thread) {
  if (count < 1 || count > largest_count) {
    throw Fault(Fault::Kind::illegal, thread % warp_size, "an mbarrier cannot count " + std::to_string(count));
  }
  RaceDetector& races = block_.races;
  const std::uint32_t offset = block_.locate_shared(space, address, Mbarrier::bytes, Mbarrier::bytes, thread);
  const auto [entry, is_new] = barriers_.try_emplace(offset);
  Mbarrier& barrier = entry->second;
  const int agent = is_new ? races.add_mbarrier(thread, offset) : barrier.agent;
  races.reserve(thread, offset, Mbarrier::bytes, agent, RaceDetector::Content::mbarrier);
  barrier = {offset, agent, true, thread, races.now(), count, count, 0, 0, {}, {}};
}

void Mbarriers::invalidate(Mbarrier& barrier, int thread) {
  barrier.is_valid = false;
  block_.races.land(thread, barrier.offset, Mbarrier::bytes);
}

Mbarrier& Mbarriers::at(Space space, std::uint64_t address, int thread) {
  const std::uint32_t offset = block_.locate_shared(space, address, Mbarrier::bytes, Mbarrier::bytes, thread);
  const auto entry = barriers_.find(offset);
  if (entry == barriers_.end() || !entry->second.is_valid) {
    throw Fault(Fault::Kind::unwritten, thread % warp_size, "nothing has initialised " + name_at(offset));
  }
  Mbarrier& barrier = entry->second;
  if (!block_.races.is_ordered(barrier.initialiser, barrier.initialised_at, thread)) {
    throw Fault(
        Fault::Kind::race, thread % warp_size,
        "thread " + std::to_string(barrier.initialiser) + " initialised " + name_at(offset) + " with no barrier since");
  }
  return barrier;
}

void Mbarriers::update(Mbarrier& barrier, std::int64_t arrivals, std::int64_t bytes, int lane) {
  const auto check = [&](bool condition, const char* problem) {
    if (!condition) throw Fault(Fault::Kind::illegal, lane, problem + barrier.describe());
  };
  check(barrier.is_valid, "a copy lands after the invalidation of ");
  check(arrivals <= barrier.pending, "too many arrivals at ");
  idle_rounds_ = 0;
  barrier.pending -= arrivals;
  barrier.pending_bytes += bytes;
  check(std::abs(barrier.pending_bytes) <= largest_count, "too many bytes for ");
  if (barrier.pending != 0 || barrier.pending_bytes != 0) return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.arrived.seen[barrier.agent] = block_.races.tick();
  barrier.completed = barrier.arrived;
  for (Warp& warp : block_.warps) {
    if (warp.failed_poll.barrier != nullptr) warp.wake();
  }
}

void Mbarriers::send(std::function<void()> land) {
  if (block_.schedule.copies_land_early) return land();
  // Copies need not complete in the order that they began.
  const bool overtakes = block_.schedule.warps == Schedule::Order::scattered;
  in_transit_.insert(overtakes ? in_transit_.begin() : in_transit_.end(), std::move(land));
}

bool Mbarriers::land_one() {
  if (in_transit_.empty()) return false;
  in_transit_.front()();
  in_transit_.pop_front();
  return true;
}

}  // namespace attnjit::emulator
