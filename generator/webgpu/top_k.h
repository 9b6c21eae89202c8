#pragma once

#include "generator/webgpu/source.h"

namespace attnjit::webgpu {

/// An indexer's output: the host's side of top_k.wgsl.
class TopK {
 public:
  /// Within this, the buffers of a few workgroups fit in one binding.
  static constexpr int most = 1 << 20;
  /// Of `votes` and `histogram`.
  static constexpr int shared_bytes = 32 + 1024;

  /// Reserves the buffers, for steps of up to `threads` threads.
  TopK(Context& context, int threads);

  /// The words that a part of a split row leaves.
  int state_size() const { return 1 + 2 * top_k_; }
  /// Adds the skeleton to a step that has so many work items, and returns its grid.
  Size add(Source& source, const Size& work_items) const;

 private:
  int top_k_, buffered_ranks_, workgroups_;
  Size buffers_;
};

}  // namespace attnjit::webgpu
