// cp.async and its groups.

#include <algorithm>
#include <utility>

#include "fault.h"
#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

void transfer(Block& block, const PendingCopy& copy) {
  std::byte* const target = &block.shared[copy.offset];
  std::fill(std::copy_n(copy.source, copy.source_bytes, target), target + copy.bytes, std::byte{0});
}

const std::byte* locate_source(Warp& warp, u64 address, int bytes, int source_bytes, int lane) {
  // A source that is not read may lie anywhere, but PTX does not waive its alignment.
  const std::byte* const source = source_bytes == 0 ? nullptr : warp.block->global.find(address, source_bytes);
  if ((source == nullptr && source_bytes > 0) || address % bytes != 0) {
    warp.block->reject_access(Space::global, address, bytes, warp.thread(lane));
  }
  return source;
}

/// `mode` is the size of the copy. The third operand is the size of the source, or a predicate that drops it.
void start_copy(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  const auto bytes = static_cast<int>(instruction.mode);
  const Operand limit = instruction.operands[2];
  const Mask dropped = instruction.source_type == pred ? warp.truth(limit) : 0;
  const auto access = block.global_races.asynchronous_access(warp, GlobalRaceDetector::Kind::read);
  Lanes<u64> sources{};
  Mask whole = 0;
  for_each_lane(active, [&](int lane) {
    const u64 size =
        instruction.source_type == pred ? (~dropped >> lane & 1) * instruction.mode : warp.get(limit, lane);
    if (size > instruction.mode) throw Fault(Fault::Kind::illegal, lane, "the source is larger than the copy");
    Space space = Space::shared;
    u64 target = address_in(warp, instruction.operands[0], instruction.offsets[0], lane);
    const u64 source = sources[lane] = address_in(warp, instruction.operands[1], instruction.offsets[1], lane);
    const PendingCopy copy{locate_source(warp, source, bytes, static_cast<int>(size), lane),
                           block.shared_offset(block.locate(space, target, bytes, warp.thread(lane))),
                           warp.committed_groups[lane],
                           static_cast<int>(size),
                           bytes,
                           access.ticket};
    if (size == instruction.mode) {
      whole |= Mask{1} << lane;
    } else {
      block.global_races.touch(access, lane, source, static_cast<u32>(size));
    }
    block.races.write(warp.thread(lane), copy.offset, bytes, RaceDetector::Write::asynchronous);
    if (block.schedule.copies_land_early) transfer(block, copy);
    warp.copies[lane].push_back(copy);
  });
  block.global_races.touch(access, whole, sources, bytes);
}

void commit_group(Warp& warp, const Instruction&, Mask active) {
  for_each_lane(active, [&](int lane) { ++warp.committed_groups[lane]; });
}

/// `mode` is the number of the newest groups that may stay pending.
void wait_group(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  for_each_lane(active, [&](int lane) {
    std::vector<PendingCopy>& copies = warp.copies[lane];
    auto copy = copies.begin();
    for (; copy != copies.end() && warp.committed_groups[lane] - copy->group > instruction.mode; ++copy) {
      if (!block.schedule.copies_land_early) transfer(block, *copy);
      block.races.land(warp.thread(lane), copy->offset, copy->bytes);
      block.global_races.complete(copy->ticket, warp.index);
    }
    copies.erase(copies.begin(), copy);
  });
}

void wait_all(Warp& warp, const Instruction& instruction, Mask active) {
  commit_group(warp, instruction, active);
  wait_group(warp, instruction, active);
}

/// Hands the thread's copies over to an mbarrier. Unless `Counted`, the arrival is in addition to those expected.
template <bool Counted>
void arrive_after_copies(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  for_each_lane(active, [&](int lane) {
    const u64 address = address_in(warp, instruction.operands[0], instruction.offsets[0], lane);
    Mbarrier& barrier = block.mbarriers.at(instruction.space, address, warp.thread(lane));
    if (!Counted) ++barrier.pending;
    block.mbarriers.send([&block, &barrier, lane, copies = std::exchange(warp.copies[lane], {})] {
      for (const PendingCopy& copy : copies) {
        if (!block.schedule.copies_land_early) transfer(block, copy);
        block.races.land_on(barrier.agent, copy.offset, copy.bytes, RaceDetector::Content::copy);
        block.global_races.complete(copy.ticket, barrier.agent);
      }
      block.mbarriers.update(barrier, 1, 0, lane);
    });
  });
}

Handler decode_arrival(Decoder& d) {
  d.program().has_asynchronous_units = true;
  d.instruction.space = d.address(d.take_space());
  return d.take("noinc") ? arrive_after_copies<true> : arrive_after_copies<false>;
}

Handler decode_copy(Decoder& d) {
  const int level = d.take_one_of({"ca", "cg"});
  if (level < 0 || d.take_space() != Space::shared || d.take_space() != Space::global) return nullptr;
  const bool has_policy = d.take("L2::cache_hint");
  d.ignore_cache_hints();
  d.address(Space::shared);
  d.address(Space::global);
  const u32 bytes = d.instruction.mode = d.immediate();
  if (bytes != 16 && (level == 1 || (bytes != 4 && bytes != 8))) d.fail("the size is not allowed in");
  if (d.arguments_left() > (has_policy ? 1 : 0)) {
    d.instruction.source_type = d.next_is_predicate() ? pred : b32;
    d.operands({d.instruction.source_type});
  } else {
    d.literal(bytes);
  }
  if (has_policy) d.operands({b64});
  d.note_write(Space::shared, static_cast<int>(bytes));
  return start_copy;
}

}  // namespace

Handler decode_async_copy(Decoder& d) {
  if (!d.is("cp") || !d.take("async")) return nullptr;
  d.require_sm(80);
  if (d.take("mbarrier")) return d.take("arrive") ? decode_arrival(d) : nullptr;
  if (d.take("commit_group")) return commit_group;
  if (d.take("wait_all")) return wait_all;
  if (!d.take("wait_group")) return decode_copy(d);
  d.instruction.mode = d.immediate();
  return wait_group;
}

}  // namespace attnjit::emulator
