#include "generator/gpu/rowwise.h"

#include <algorithm>

#include "generator/kernel/rowwise.h"
#include "generator/language/settings.h"
#include "generator/webgpu/families.h"
#include "generator/webgpu/source.h"
#include "generator/webgpu/staging.h"
#include "generator/webgpu/target.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

Step append_step(const Context& context, const gpu::Cache& cache, int threads) {
  const Problem& problem = context.problem;
  const int stored = problem.index_of(cache.name);
  const int fresh = problem.index_of(cache.name + "_new");
  const ComputedScale* computed = problem.computed_scale(cache.name);
  Source source(context);
  gpu::add_append_hooks(source);
  gpu::add_cache_hooks(source, cache);
  source.add_constant("stored_dim", stored_extent(cache.format, cache.dim));
  source.add_flag("is_scaled", !cache.scale.is(1));
  if (computed != nullptr) {
    source.define({{"scale_name", source.add_bit_store(cache.scale->index).at("name")},
                   {"scale_format", std::string(name_of(float_format(context.tensor(cache.scale->index).dtype)))}});
  }
  for (const int tensor : {stored, fresh})
    source.add_row_offset(problem.operand(tensor).name, problem.operand(tensor), context.tensor(tensor));
  source.reader(fresh);
  const bool aligned = problem.operand(stored).stride_class == StrideClass::aligned;
  source.define(source.add_bit_store(stored));
  source.define({{"step", source.size(context.tensor(stored).strides.back())},
                 {"new_step", source.size(context.tensor(fresh).strides.back())},
                 {"format", std::string(name_of(cache.format))},
                 {"payload", std::to_string(block_bytes(cache.format) - 2)},
                 {"is_blocks", fmt::to_string(is_block_format(cache.format))},
                 {"has_whole_words", fmt::to_string(aligned && stored_bytes(cache.format, cache.dim) % 4 == 0)}});
  source.include("webgpu/kinds/append.wgsl");
  const int items_of_token = computed == nullptr || computed->per_head() ? problem.geometry.kv_heads : 1;
  const int most_shared_bytes = 4 * (2 * cache.dim + threads) + 32;
  return source.finish("append_" + cache.name, count_rows(problem) * items_of_token, threads, most_shared_bytes);
}

class RowwiseFamily final : public gpu::RowwiseFamily {
 public:
  RowwiseFamily() : gpu::RowwiseFamily(platform(), {"threads", {64, 32, 128}, guaranteed_threads}, 1) {}

  std::string config_objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

 private:
  /// One for each cache, so that each has few bindings.
  void add_append_steps(Context& context, int threads) const override {
    // Besides its cache, the new rows and the workspace, a step may bind any tensor that has no rows.
    const auto others = std::ranges::count_if(context.problem.operands,
                                              [](const Operand& each) { return each.present && !each.has_rows(); });
    gather_smallest(context, 3 + static_cast<int>(others) - guaranteed_buffers);
    for (const gpu::Cache& cache : gpu::caches_of(context)) {
      if (cache.dim > 0) context.program.steps.push_back(append_step(context, cache, threads));
    }
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::webgpu
