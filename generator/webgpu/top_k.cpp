#include "generator/webgpu/top_k.h"

#include <algorithm>

#include "generator/webgpu/hooks.h"

namespace attnjit::webgpu {
namespace {

constexpr int rank_bytes = 8;
constexpr int most_buffer_bytes = 32 << 20;
constexpr int workgroups_of_worker = 4;

/// `store_NAME(place, i, bits)`.
void add_list(Source& source, std::string_view name) {
  const Context& context = source.context();
  const int index = context.problem.index_of(name);
  const TensorAccess& access = context.tensors[static_cast<std::size_t>(index)];
  add_row_offset(source, name, context.problem.operand(index), access);
  Variables variables = source.bind(index);
  variables["step"] = source.size(access.strides.back());
  source.add(
      expand("fn store_${name}(place: vec3i, i: i32, bits: u32) {\n"
             "  ${buffer}[${origin} + ${name}_row(place) + i * ${step}] = bits;\n}",
             variables));
}

}  // namespace

TopK::TopK(Context& context, int threads)
    : top_k_(context.problem.geometry.top_k),
      buffered_ranks_(top_k_ + std::max(top_k_, threads) + threads),
      workgroups_(std::clamp(most_buffer_bytes / (rank_bytes * buffered_ranks_), 1,
                             workgroups_of_worker * context.target.workers)),
      buffers_(context.program.reserve(Size(workgroups_) * buffered_ranks_ * rank_bytes)) {}

Size TopK::add(Source& source, const Size& work_items) const {
  const bool has_scores = source.context().problem.has("scores");
  source.add_constant("top_k", top_k_);
  source.add_constant("buffered_ranks", buffered_ranks_);
  source.add_flag("has_scores", has_scores);
  source.add_accessor("work_items", work_items);
  source.add_offset("rank_memory", buffers_);
  add_list(source, "indices");
  if (has_scores) add_list(source, "scores");
  source.add_skeleton("top_k.wgsl");
  return min(work_items, workgroups_);
}

}  // namespace attnjit::webgpu
