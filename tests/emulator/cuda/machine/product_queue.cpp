#include "machine/product_queue.h"

#include <string>

#include "fault.h"
#include "machine/warp.h"

namespace attnjit::emulator {

void ProductQueue::start(const Program& program) {
  uses_.assign(program.has_products ? program.rows : 0, {});
  commit_times_.clear();
  finished_groups_ = fences_ = 0;
}

void ProductQueue::observe(Warp& warp, const Instruction& instruction, Mask active) {
  if (instruction.role == Role::product) return;
  if (instruction.role == Role::move) return observe_move(warp, instruction, active);
  const std::span operands(instruction.operands);
  for (const Operand source : operands.subspan(instruction.results)) {
    if (is_accumulating(uses_[source.row])) report("reads", uses_[source.row], active);
  }
  for (const Operand result : operands.first(instruction.results)) {
    Use& use = uses_[result.row];
    if (in_flight(use) && !use.moved) report("writes", use, active);
    use = {.fences = fences_};
  }
}

/// Compilers move accumulators in flight from name to name, and ptxas gives all the names one register.
void ProductQueue::observe_move(Warp& warp, const Instruction& move, Mask active) {
  Use& target = uses_[move.operands[0].row];
  Use& source = uses_[move.operands[1].row];
  if (in_flight(target) && !target.moved && !is_accumulating(source)) {
    if (warp.lanes<std::uint32_t>(move.operands[0]) == warp.lanes<std::uint32_t>(move.operands[1])) return;
    report("writes", target, active);
  }
  const Use carried = is_accumulating(source) ? source : Use{.fences = source.fences};
  source.moved = true;
  target = carried;
  target.moved = false;
}

void ProductQueue::issue(const Instruction& product, std::span<const Operand> accumulators,
                         std::span<const Operand> inputs) {
  const auto group = static_cast<std::uint32_t>(finished_groups_ + commit_times_.size() + 1);
  const auto hold = [&](Operand operand, bool accumulates) {
    Use& use = uses_[operand.row];
    if (use.fences == fences_) {
      throw Fault(Fault::Kind::in_flight, 0,
                  std::string("no wgmma.fence follows the last write of ") +
                      (accumulates ? "an accumulator" : "a register of A"));
    }
    const bool chains = use.accumulates == accumulates && (!accumulates || use.product->results == product.results);
    if (in_flight(use) && !chains) report(accumulates ? "writes" : "reads", use, all_lanes);
    use = {&product, group, use.fences, accumulates, false};
  };
  for (const Operand operand : inputs) hold(operand, false);
  for (const Operand operand : accumulators) hold(operand, true);
}

std::optional<std::uint32_t> ProductQueue::wait(std::size_t kept) {
  std::optional<std::uint32_t> time;
  for (; commit_times_.size() > kept; commit_times_.pop_front(), ++finished_groups_) time = commit_times_.front();
  return time;
}

void ProductQueue::report(const char* verb, const Use& use, Mask active) {
  throw Fault(Fault::Kind::in_flight, std::countr_zero(active),
              std::string(verb) + (use.accumulates ? " an accumulator" : " a register of A") +
                  " before the wait for the wgmma at PTX line " + std::to_string(use.product->line));
}

}  // namespace attnjit::emulator
