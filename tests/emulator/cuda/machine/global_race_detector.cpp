#include "machine/global_race_detector.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "fault.h"

namespace attnjit::emulator {
namespace {

using Kind = GlobalRaceDetector::Kind;

bool writes(Kind kind) { return kind == Kind::write || kind == Kind::atomic_write; }
bool is_atomic(Kind kind) { return kind == Kind::atomic_read || kind == Kind::atomic_write; }
bool conflict(Kind a, Kind b) { return (writes(a) || writes(b)) && !(is_atomic(a) && is_atomic(b)); }

}  // namespace

void GlobalRaceDetector::start_block(const Dimensions& index) {
  blocks_.push_back(index);
  completions_.assign(1, {});
  last_tickets_ = {};
}

GlobalRaceDetector::Access GlobalRaceDetector::asynchronous_access(const Warp& warp, Kind kind) {
  if (!is_on_) return {};
  completions_.emplace_back();
  return {static_cast<std::uint32_t>(blocks_.size() - 1), static_cast<Ticket>(completions_.size() - 1),
          warp.current->line, static_cast<std::uint8_t>(warp.index), kind};
}

GlobalRaceDetector::Access GlobalRaceDetector::access(const Warp& warp, Kind kind) {
  if (!is_on_) return {};
  Access result = asynchronous_access(warp, kind);
  // Accesses with no synchronisation between them share a ticket, so that their records can merge.
  Ticket& last = last_tickets_[warp.index];
  if (last != 0 && completions_[last].time == clocks_.now()) {
    completions_.pop_back();
    result.ticket = last;
  } else {
    complete(last = result.ticket, warp.index);
  }
  return result;
}

GlobalRaceDetector::Bytes GlobalRaceDetector::span_of(std::uint64_t address, std::uint32_t bytes) {
  return ~Bytes{0} >> (granule_bytes - bytes) << (address % granule_bytes);
}

inline GlobalRaceDetector::Granule& GlobalRaceDetector::granule_at(std::uint64_t address) {
  const std::uint64_t number = address / granule_bytes / page_granules;
  // Allocations all start at the same low bits.
  RecentPage& recent = recent_pages_[(number + (address >> window_bits) * 37) % recent_pages_.size()];
  if (recent.number != number) recent = {number, &pages_[number]};
  return (*recent.page)[address / granule_bytes % page_granules];
}

inline void GlobalRaceDetector::touch_granule(const Access& access, int lane, std::uint64_t address, Bytes bytes,
                                              Bytes unchanged) {
  Granule& granule = granule_at(address);
  if (access.kind == Kind::read && (bytes & ~granule.read_only) == 0) return;
  if ((bytes & granule.touched) != 0) bytes &= ~check(granule, access, lane, address, bytes, unchanged);
  if (bytes != 0) record(granule, access, bytes);
}

void GlobalRaceDetector::touch(const Access& access, int lane, std::uint64_t address, std::uint32_t bytes) {
  while (is_on_ && bytes != 0) {
    const std::uint32_t part = std::min<std::uint32_t>(bytes, granule_bytes - address % granule_bytes);
    touch_granule(access, lane, address, span_of(address, part), 0);
    address += part;
    bytes -= part;
  }
}

void GlobalRaceDetector::touch(const Access& access, Mask lanes, const Lanes<std::uint64_t>& addresses,
                               std::uint32_t bytes) {
  while (is_on_ && lanes != 0) {
    const Mask from_first = lanes;
    const std::uint64_t first = addresses[std::countr_zero(lanes)];
    Bytes together = 0;
    for (; lanes != 0 && (addresses[std::countr_zero(lanes)] ^ first) < granule_bytes; lanes &= lanes - 1)
      together |= span_of(addresses[std::countr_zero(lanes)], bytes);
    try {
      touch_granule(access, 0, first, together, 0);
    } catch (const Fault&) {
      // Again, a lane at a time, to blame the right one.
      for_each_lane(from_first, [&](int lane) { touch(access, lane, addresses[lane], bytes); });
      throw;
    }
  }
}

void GlobalRaceDetector::store(const Access& access, int lane, std::uint64_t address, std::uint32_t bytes,
                               const std::byte* before, const std::byte* after) {
  if (!is_on_) return;
  const Bytes span = span_of(address, bytes);
  Bytes unchanged = 0;
  if (access.kind == Kind::write && (span & granule_at(address).touched) != 0) {
    for (std::uint32_t i = 0; i < bytes; ++i) unchanged |= Bytes{before[i] == after[i]} << i;
  }
  touch_granule(access, lane, address, span, unchanged << (address % granule_bytes));
}

/// Drops the records that `access` makes redundant, and returns the bytes for which it is redundant itself.
GlobalRaceDetector::Bytes GlobalRaceDetector::check(Granule& granule, const Access& access, int lane,
                                                    std::uint64_t address, Bytes bytes, Bytes unchanged) {
  Bytes redundant = 0;
  for (std::uint32_t* link = &granule.newest; *link != 0;) {
    Record& other = records_[*link];
    if (Bytes common = other.bytes & bytes; common != 0) {
      const Access& earlier = other.access;
      const bool is_alike = earlier.kind == access.kind;
      if (is_ordered(earlier, access)) {
        if (is_alike) other.bytes &= ~bytes;
      } else {
        if (is_alike && earlier.block != access.block) redundant |= common;
        // Memory need not yet hold the value of a store in flight.
        if (is_alike && !is_in_flight(earlier)) common &= ~unchanged;
        if (common != 0 && conflict(earlier.kind, access.kind))
          report(earlier, access, lane, address - address % granule_bytes + std::countr_zero(common));
      }
    }
    if (other.bytes != 0) {
      link = &other.next;
    } else {
      const std::uint32_t freed = std::exchange(*link, other.next);
      other.next = std::exchange(free_records_, freed);
    }
  }
  if (access.kind == Kind::read) granule.read_only |= redundant;
  return redundant;
}

void GlobalRaceDetector::record(Granule& granule, const Access& access, Bytes bytes) {
  granule.touched |= bytes;
  if (granule.newest != 0 && records_[granule.newest].access == access) {
    records_[granule.newest].bytes |= bytes;
    return;
  }
  if (free_records_ == 0) {
    free_records_ = static_cast<std::uint32_t>(records_.size());
    records_.emplace_back();
  }
  const std::uint32_t index = std::exchange(free_records_, records_[free_records_].next);
  records_[index] = {bytes, access, std::exchange(granule.newest, index)};
}

bool GlobalRaceDetector::is_in_flight(const Access& earlier) const {
  return earlier.block + 1 == blocks_.size() && completions_[earlier.ticket].agent == in_flight;
}

bool GlobalRaceDetector::is_ordered(const Access& earlier, const Access& later) const {
  if (earlier.block != later.block || is_in_flight(earlier)) return false;
  const auto [agent, time] = completions_[earlier.ticket];
  return agent == later.warp || clocks_.has_seen(later.warp, agent, time);
}

void GlobalRaceDetector::report(const Access& earlier, const Access& later, int lane, std::uint64_t address) const {
  constexpr std::array does = {"reads ", "writes ", "atomically reads ", "atomically writes "};
  constexpr std::array did = {" read", " wrote", " atomically read", " atomically wrote"};
  const char* const lack = earlier.block != later.block ? ""
                           : is_in_flight(earlier)      ? " with a copy that has not been waited for"
                                                        : " with no barrier since";
  throw Fault(Fault::Kind::global_race, lane,
              does.at(static_cast<std::size_t>(later.kind)) + GlobalMemory::describe(address) + " (byte " +
                  std::to_string(GlobalMemory::offset_of(address)) + " of its allocation), which warp " +
                  std::to_string(earlier.warp) + " of block " + describe(blocks_[earlier.block]) +
                  did.at(static_cast<std::size_t>(earlier.kind)) + " at PTX line " + std::to_string(earlier.line) +
                  lack);
}

}  // namespace attnjit::emulator
