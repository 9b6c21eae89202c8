#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "generator/problem/hooks.h"
#include "runtime/device_state.h"

namespace attnjit {

struct Plan::State {
  struct Stage {
    KernelChoice choice;
    Program program;
    std::vector<KernelCache::Kernel> kernels{};  ///< One for each step.
    /// Its bytes of the workspace. Stages that run in one launch keep apart, since both may have been prepared.
    std::int64_t workspace_begin = 0;
    std::int64_t workspace_end = std::numeric_limits<std::int64_t>::max();
  };

  /// Gives each stage its kernels, and drops its steps' sources.
  void load_kernels(const SearchPath& databases);

  /// The part of the caller's workspace that a launch on `tensors` touches. That of a backward pass holds copies of the
  /// operands, and so is far smaller for a launch below the plan's bounds.
  std::size_t workspace_touched(const Tensors& tensors) const;

  enum class Steps : std::uint8_t { all, per_batch, per_layer };
  /// Checks the launch, and enqueues those steps. `binding` is of `tensors` and the options' params.
  void run(Steps steps, Binding& binding, const Tensors& tensors, const LaunchOptions& options) const;

  std::shared_ptr<Device::State> device;
  Problem problem;
  Sizes largest{};
  /// One stage that serves every sequence, or decode and then prefill.
  std::vector<Stage> stages{};
  std::int64_t workspace_bytes = 0;  ///< Once aligned.
  BatchInputs batch_inputs{};
};

}  // namespace attnjit
