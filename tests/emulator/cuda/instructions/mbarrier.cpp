// The instructions on mbarriers. The state that an arrival returns is the number of its phase.

#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

/// Calls `visit(barrier, lanes)` once for each mbarrier that the active lanes name.
template <class Visitor>
void for_each_barrier(Warp& warp, const Instruction& instruction, Operand base, Mask active, const Visitor& visit) {
  while (active != 0) {
    const int first = std::countr_zero(active);
    Mask lanes = 0;
    for_each_lane(active, [&](int lane) { lanes |= Mask{warp.get(base, lane) == warp.get(base, first)} << lane; });
    const u64 address = address_in(warp, base, instruction.offsets[0], first);
    visit(warp.block->mbarriers.at(instruction.space, address, warp.thread(first)), lanes);
    active &= ~lanes;
  }
}

void initialise(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) {
    const u64 address = address_in(warp, instruction.operands[0], instruction.offsets[0], lane);
    const u32 count = warp.lanes<u32>(instruction.operands[1])[lane];
    warp.block->mbarriers.initialise(instruction.space, address, count, warp.thread(lane));
  });
}

void invalidate(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_barrier(warp, instruction, instruction.operands[0], active, [&](Mbarrier& barrier, Mask lanes) {
    warp.block->mbarriers.invalidate(barrier, warp.thread(std::countr_zero(lanes)));
  });
}

void expect_bytes(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<u32>& bytes = warp.lanes<u32>(instruction.operands[1]);
  for_each_barrier(warp, instruction, instruction.operands[0], active, [&](Mbarrier& barrier, Mask lanes) {
    for_each_lane(lanes, [&](int lane) { warp.block->mbarriers.update(barrier, 0, bytes[lane], lane); });
  });
}

/// The last operand counts bytes if `ExpectsBytes`, and otherwise arrivals. `mode` is 1 for .relaxed.
template <bool ExpectsBytes>
void arrive(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  for_each_barrier(warp, instruction, instruction.operands[1], active, [&](Mbarrier& barrier, Mask lanes) {
    if (instruction.mode == 0) block.races.publish(warp.index, barrier.arrived);
    for_each_lane(lanes, [&](int lane) {
      const u32 count = warp.lanes<u32>(instruction.operands[2])[lane];
      warp.set(instruction.operands[0], lane, barrier.phase);
      block.mbarriers.update(barrier, ExpectsBytes ? 1 : count, ExpectsBytes ? count : 0, lane);
    });
  });
}

/// A phase is over once the current one has the other parity, so a state and a parity are tested alike.
void poll(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_barrier(warp, instruction, instruction.operands[1], active, [&](const Mbarrier& barrier, Mask lanes) {
    Mask failed = 0;
    for_each_lane(lanes, [&](int lane) {
      const u64 is_over = (warp.get(instruction.operands[2], lane) ^ barrier.phase) & 1;
      warp.set(instruction.operands[0], lane, is_over);
      failed |= Mask{is_over == 0} << lane;
    });
    if (failed != lanes && instruction.mode == 0) warp.block->races.acquire(warp.index, barrier.completed);
    if (failed == 0) return;
    warp.asleep = true;
    warp.failed_poll = {&instruction, &barrier, std::countr_zero(failed)};
  });
}

void take_address(Decoder& d) { d.instruction.space = d.address(d.take_space()); }

Handler decode_arrival(Decoder& d) {
  d.operands({b64});
  take_address(d);
  if (d.arguments_left() == 0) {
    d.literal(1);
    return arrive<false>;
  }
  d.require_sm(90);
  d.operands({b32});
  return d.take("expect_tx") ? arrive<true> : arrive<false>;
}

Handler decode_poll(Decoder& d, bool may_suspend) {
  if (may_suspend) d.require_sm(90);
  d.instruction.flow = Flow::poll;
  d.operands({pred});
  take_address(d);
  d.operands({d.take("parity") ? b32 : b64});
  if (may_suspend && d.arguments_left() > 0) d.operands({b32});  // A hint of how long.
  return poll;
}

}  // namespace

Handler decode_mbarrier(Decoder& d) {
  if (!d.is("mbarrier")) return nullptr;
  d.require_sm(80);
  d.program().has_asynchronous_units = true;
  d.note_write(Space::shared, Mbarrier::bytes);
  d.ignore({"release", "acquire", "cta", "cluster"});
  d.instruction.mode = d.take("relaxed") ? 1 : 0;
  if (d.take("arrive")) return decode_arrival(d);
  if (const int kind = d.take_one_of({"test_wait", "try_wait"}); kind >= 0) return decode_poll(d, kind == 1);
  take_address(d);
  if (d.take("inval")) return invalidate;
  d.operands({b32});
  if (d.take("init")) return initialise;
  d.require_sm(90);
  return d.take("expect_tx") ? expect_bytes : nullptr;
}

}  // namespace attnjit::emulator
