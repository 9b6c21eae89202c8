#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "ptx/program.h"

namespace attnjit::emulator {

/// A warp's groups of wgmma, and the registers that they hold. A product is computed when it is issued, and whatever
/// could have seen the difference throws Fault.
class ProductQueue {
 public:
  void start(const Program& program);

  bool is_watching() const { return !uses_.empty(); }
  /// To be called before each instruction runs.
  void observe(Warp& warp, const Instruction& instruction, Mask active);

  void fence() { ++fences_; }
  void issue(const Instruction& product, std::span<const Operand> accumulators, std::span<const Operand> inputs);
  void commit(std::uint32_t time) { commit_times_.push_back(time); }
  /// Ends all but the newest `kept` groups. Returns the time of the last one's commit, if any ended.
  std::optional<std::uint32_t> wait(std::size_t kept);

 private:
  /// What last happened to a register.
  struct Use {
    const Instruction* product = nullptr;
    std::uint32_t group = 0;   ///< Of `product`, counting from 1.
    std::uint32_t fences = 0;  ///< How many came before the last ordinary write.
    bool accumulates = false;
    bool moved = false;  ///< The value lives on in another register, so this name is free.
  };

  bool in_flight(const Use& use) const { return use.group > finished_groups_; }
  bool is_accumulating(const Use& use) const { return use.accumulates && in_flight(use); }
  void observe_move(Warp& warp, const Instruction& move, Mask active);
  [[noreturn]] static void report(const char* verb, const Use& use, Mask active);

  std::vector<Use> uses_;  ///< For each row.
  std::deque<std::uint32_t> commit_times_;
  std::uint32_t finished_groups_ = 0;
  std::uint32_t fences_ = 0;
};

}  // namespace attnjit::emulator
