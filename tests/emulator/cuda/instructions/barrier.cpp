// Barriers of a block and of a warp, and trap.

#include "fault.h"
#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

enum class Reduction : std::uint8_t { count, all, any };

/// `operands` are the barrier's number and its count of threads.
Block::Barrier& arrive(Warp& warp, const Operand* operands) {
  const int lane = std::countr_zero(warp.alive);
  const u64 number = warp.get(operands[0], lane);
  const auto threads = static_cast<u32>(warp.get(operands[1], lane));
  if (number >= warp.block->barriers.size() || threads % warp_size != 0) {
    throw Fault(Fault::Kind::illegal, lane, "a barrier needs a number below 16 and a whole number of warps");
  }
  Block::Barrier& barrier = warp.block->barriers[number];
  const Mask own = Mask{1} << warp.index;
  const auto spelt_out = [&](u32 count) { return count == 0 ? warp.block->warps.size() * warp_size : count; };
  if (barrier.arrived != 0 && spelt_out(barrier.expected_threads) != spelt_out(threads)) {
    throw Fault(Fault::Kind::illegal, lane, "warps disagree on the barrier's count of threads");
  }
  if ((barrier.arrived & own) != 0) throw Fault(Fault::Kind::illegal, lane, "arrives twice at one barrier");
  barrier.expected_threads = threads;
  barrier.arrived |= own;
  warp.block->races.release(warp.index, barrier.clock);
  return barrier;
}

void wait(Warp& warp, Block::Barrier& barrier) {
  barrier.waiting |= Mask{1} << warp.index;
  warp.parked = true;
  warp.block->try_release(barrier);
}

void arrive_only(Warp& warp, const Instruction& instruction, Mask) {
  warp.block->try_release(arrive(warp, instruction.operands.data()));
}

void synchronise(Warp& warp, const Instruction& instruction, Mask) {
  wait(warp, arrive(warp, instruction.operands.data()));
}

void deliver_reduction(Warp& warp, const Instruction& instruction, Mask active) {
  const Block::Barrier& barrier = warp.block->barriers[warp.get(instruction.operands[1], std::countr_zero(active))];
  const auto reduction = static_cast<Reduction>(instruction.mode);
  const bool holds = reduction == Reduction::all ? barrier.votes == barrier.voters : barrier.votes != 0;
  const u32 result = reduction == Reduction::count ? barrier.votes : u32{holds};
  for_each_lane(active, [&](int lane) { warp.set(instruction.operands[0], lane, result); });
}

void reduce(Warp& warp, const Instruction& instruction, Mask active) {
  Block::Barrier& barrier = arrive(warp, &instruction.operands[1]);
  barrier.voters += std::popcount(active);
  barrier.votes += std::popcount(active & warp.truth(instruction.operands[3]));
  barrier.on_release = deliver_reduction;
  wait(warp, barrier);
}

void synchronise_warp(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<Mask>& members = warp.lanes<Mask>(instruction.operands[0]);
  Mask common = active;
  for_each_lane(active, [&](int lane) { common &= members[lane]; });
  if (common == warp.alive) return warp.block->races.synchronise_warp(warp.index);
  for_each_lane(active, [&](int lane) { warp.block->races.synchronise_lanes(warp.thread(lane), members[lane]); });
}

void trap(Warp&, const Instruction&, Mask active) {
  throw Fault(Fault::Kind::trap, std::countr_zero(active), "the kernel stopped itself");
}

}  // namespace

Handler decode_barrier(Decoder& d) {
  if (d.is("trap")) return trap;
  if (!d.is("bar") && !d.is("barrier")) return nullptr;
  if (d.take("warp") && d.take("sync")) {
    d.instruction.flow = Flow::members;
    d.operands({b32});
    return synchronise_warp;
  }
  d.instruction.flow = Flow::barrier;
  d.ignore({"cta", "aligned"});
  const bool reduces = d.take("red");
  if (reduces) d.operands({d.instruction.type});
  d.operands({b32});
  if (d.arguments_left() > (reduces ? 1 : 0)) {
    d.operands({b32});
  } else {
    d.literal(0);
  }
  if (!reduces) return d.take("sync") ? synchronise : d.take("arrive") ? arrive_only : nullptr;
  const int reduction = d.take_one_of({"popc", "and", "or"});
  d.instruction.mode = reduction;
  d.operands({pred});
  return reduction < 0 ? nullptr : reduce;
}

}  // namespace attnjit::emulator
