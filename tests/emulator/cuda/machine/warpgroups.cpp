#include "machine/warpgroups.h"

#include <string>

#include "fault.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

[[noreturn]] void reject(const std::string& problem) { throw Fault(Fault::Kind::illegal, 0, problem); }

}  // namespace

void Warpgroups::start_block(std::size_t warps, int entry_registers) {
  groups_.assign(warps / warpgroup_warps, {});
  members_.assign(warps, {.registers = entry_registers});
  spare_registers_ = {};
}

void Warpgroups::agree(const Warp& warp, Descriptors descriptors) {
  const std::size_t index = warp.index / warpgroup_warps;
  if (index >= groups_.size()) reject("the instruction needs all four warps of a warpgroup");
  Group& group = groups_[index];
  const std::size_t position = members_[warp.index].steps++ - group.finished_steps;
  if (position == group.steps.size()) group.steps.push_back({warp.current, descriptors, warpgroup_warps});
  Step& step = group.steps[position];
  if (step.instruction != warp.current) {
    reject("another warp of the warpgroup ran PTX line " + std::to_string(step.instruction->line) + " instead");
  }
  if (step.descriptors != descriptors) reject("the warps of a warpgroup disagree on a descriptor");
  if (--step.warps_left > 0) return;
  group.steps.pop_front();
  ++group.finished_steps;
}

bool Warpgroups::is_behind(const Warp& warp) const {
  const std::size_t index = warp.index / warpgroup_warps;
  return index < groups_.size() &&
         members_[warp.index].steps < groups_[index].finished_steps + groups_[index].steps.size();
}

void Warpgroups::raise_registers(Warp& warp, int count) {
  Member& member = members_[warp.index];
  if (count < member.registers) reject("setmaxnreg.inc cannot go below " + std::to_string(member.registers));
  member.wanted = count;
  warp.parked = lacks_registers(warp);
  serve(warp.block->warps);
}

void Warpgroups::lower_registers(Warp& warp, int count) {
  Member& member = members_[warp.index];
  if (count > member.registers) reject("setmaxnreg.dec cannot go above " + std::to_string(member.registers));
  spare_registers_[warp.index % warpgroup_warps] += member.registers - count;
  member.registers = member.wanted = count;
  serve(warp.block->warps);
}

void Warpgroups::serve(std::vector<Warp>& warps) {
  for (Warp& warp : warps) {
    Member& member = members_[warp.index];
    int& spare = spare_registers_[warp.index % warpgroup_warps];
    if (!lacks_registers(warp) || member.wanted - member.registers > spare) continue;
    spare -= member.wanted - member.registers;
    member.registers = member.wanted;
    warp.parked = false;
  }
}

}  // namespace attnjit::emulator
