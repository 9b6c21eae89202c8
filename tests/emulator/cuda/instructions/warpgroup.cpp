// The fence and the groups of wgmma, and setmaxnreg.

#include <algorithm>

#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

void fence(Warp& warp, const Instruction&, Mask) { warp.products.fence(); }

void commit_group(Warp& warp, const Instruction&, Mask) { warp.products.commit(warp.block->races.tick()); }

/// `mode` is the number of the newest groups that may stay pending.
void wait_group(Warp& warp, const Instruction& instruction, Mask) {
  if (const auto time = warp.products.wait(instruction.mode)) {
    warp.block->races.finish_reads(warp.index, RaceDetector::Unit::wgmma, *time);
  }
}

/// `mode` is the number of registers.
template <void (Warpgroups::*Change)(Warp&, int)>
void set_registers(Warp& warp, const Instruction& instruction, Mask) {
  warp.block->warpgroups.agree(warp);
  (warp.block->warpgroups.*Change)(warp, static_cast<int>(instruction.mode));
}

Handler decode_registers(Decoder& d) {
  d.instruction.flow = Flow::barrier;
  const u32 count = d.instruction.mode = d.immediate();
  if (count < 24 || count > 256 || count % 8 != 0) d.fail("the count is not allowed in");
  d.program().entry_registers = std::max(d.program().entry_registers, static_cast<int>(count));
  if (d.take("inc")) return set_registers<&Warpgroups::raise_registers>;
  return d.take("dec") ? set_registers<&Warpgroups::lower_registers> : nullptr;
}

}  // namespace

Handler decode_warpgroup(Decoder& d) {
  if (!(d.is("wgmma") || d.is("setmaxnreg")) || !d.take("sync") || !d.take("aligned")) return nullptr;
  d.require_sm(90);
  if (d.is("setmaxnreg")) return decode_registers(d);
  d.program().has_asynchronous_units = true;
  d.instruction.flow = Flow::whole_warp;
  if (d.take("fence")) return fence;
  if (d.take("commit_group")) return commit_group;
  if (!d.take("wait_group")) return nullptr;
  d.instruction.mode = d.immediate();
  return wait_group;
}

}  // namespace attnjit::emulator
