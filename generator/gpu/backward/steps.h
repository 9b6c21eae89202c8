#pragma once

#include <array>
#include <memory>

#include "generator/gpu/backward/hooks.h"
#include "generator/gpu/backward/tensor_gradients.h"

namespace attnjit::gpu {

/// How a sweep's kernel is launched.
struct SweepBlock {
  int threads;
  int shared_bytes;
  int producer_threads = 0;  ///< These come first, and only copy.
};

/// The step driver of the backward pass. It packs the operands before the sweeps, and totals what they leave in f32.
class BackwardSteps {
 public:
  /// Adds the steps that come before `sweeps`.
  BackwardSteps(const Platform& platform, Context& context, const Packing& packing, const std::vector<Sweep>& sweeps,
                int query_tile);

  /// `add_kernel` adds the family's constants, and includes its skeleton.
  void add_sweep(const Sweep& sweep, const SweepBlock& block, const std::function<void(Source&)>& add_kernel);
  Program finish();

 private:
  /// What the workspace has for one side.
  struct Memory {
    Size places, rows;
    int sum_slabs = 0;  ///< If not 0, the sweeps leave f32 sums, and a last step rounds them.
    Size sums{};
  };

  Memory reserve(Side side, int sum_slabs);
  const Memory& memory(Side side) const { return memories_[static_cast<std::size_t>(side)]; }
  std::unique_ptr<Source> begin_step(const Items& items) const;
  void add_outputs(Source& source, Side side, bool has_products, bool has_values) const;
  void add_pack_step(Side side);
  void add_sink_step();
  void add_total_step(Side side);

  const Platform& platform_;
  Context& context_;
  Packing packing_;
  int grain_;  ///< Every tile divides it, and so a sequence's packed rows start at a multiple of it.
  PairGradients gradients_;
  TensorGradients tensors_;
  std::array<Memory, 2> memories_;
  Size statistics_;
};

}  // namespace attnjit::gpu
