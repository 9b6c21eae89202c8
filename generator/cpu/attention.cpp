#include "generator/cpu/attention.h"

#include "generator/cpu/softmax.h"
#include "generator/cpu/summarise.h"
#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

constexpr int least_keys_per_split = 256;

void finish_row(Kernel& kernel, const WorkItem& item, const Value& r, const RowResult& result) {
  const Problem& problem = kernel.problem();
  const Hooks& hooks = kernel.hooks();
  const Row row = item.row(r);
  Value factor = kernel.constant(1, Scalar::f32);
  Value has_keys = row.active;
  if (problem.modes().normalize == Normalize::softmax) {
    has_keys = has_keys & (result.sum > 0);
    Value maximum = result.maximum;
    Value sum = result.sum;
    if (hooks.sink) {
      const Softmax softmax(kernel);
      const Value sink = row.scope(hooks.sink);
      maximum = max(sink, maximum);
      factor = softmax.correction(result.maximum, maximum);
      sum = fma(sum, factor, softmax.weight(sink, maximum));
    }
    factor = factor / sum;
    if (problem.has("lse")) {
      const Value lse = select(row.active & (sum > 0), maximum + elementwise("math.log", {sum}), -infinity);
      RowLayout(kernel, "lse", Format::f32).row(item.b, row.token, row.head).store(lse);
    }
  }
  const RowLayout out(kernel, "out", problem.out_format);
  const Pointer target = out.row(item.b, row.token, row.head);
  kernel.for_vectors(problem.geometry.value_dim, [&](const Value& d, int lanes) {
    const Value scale = row.scope.with_elements(hooks.out_scale, d, lanes)(hooks.out_scale);
    out.store(target, d, select(has_keys, result.weighted_values(d, lanes) * factor * scale, 0));
  });
}

/// The results of split rows, by work item and row: `value_dim` weighted values, the maximum and the sum.
class Partials {
 public:
  Partials(Context& context, const Tiling& tiling)
      : rows_(tiling.tile.rows()),
        dim_(context.problem.geometry.value_dim),
        offset_(context.program.reserve(std::int64_t{tiling.most_split_items} * rows_ * (dim_ + 2) *
                                        bytes_of(Scalar::f32))) {}

  void store(Kernel& kernel, const Value& item, const Value& r, const RowResult& result) const {
    const Pointer entry = locate(kernel, item, r);
    kernel.for_vectors(dim_, [&](const Value& d, int lanes) { (entry + d).store(result.weighted_values(d, lanes)); });
    (entry + dim_).store(result.maximum);
    (entry + (dim_ + 1)).store(result.sum);
  }

  /// Joins the items from `first_item` in order, so that the result is repeatable.
  RowResult join(Kernel& kernel, const Value& first_item, const Value& splits, const Value& r,
                 const Pointer& values) const {
    const Softmax softmax(kernel);
    Variable maximum = kernel.variable(Softmax::initial_maximum());
    kernel.loop(splits,
                [&](const Value& split) { maximum = max(locate(kernel, first_item + split, r)[dim_], maximum); });
    Variable sum = kernel.variable(0.0);
    kernel.loop(splits, [&](const Value& split) {
      const Pointer entry = locate(kernel, first_item + split, r);
      const Value factor = softmax.correction(entry[dim_], maximum);
      sum = fma(entry[dim_ + 1], factor, sum);
      kernel.for_vectors(dim_, [&](const Value& d, int lanes) {
        const Value earlier = select(split > 0, (values + d).load(lanes), 0);
        (values + d).store(fma((entry + d).load(lanes), factor, earlier));
      });
    });
    return {maximum, sum, [values](const Value& d, int lanes) { return (values + d).load(lanes); }};
  }

 private:
  Pointer locate(Kernel& kernel, const Value& item, const Value& r) const {
    return kernel.workspace(offset_, Scalar::f32) + (item * rows_ + r) * (dim_ + 2);
  }

  int rows_;
  int dim_;
  Size offset_;
};

}  // namespace

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm) {
  Context context(request, {shape.rows.heads, shape.classified_tokens, shape.tile_keys});
  const int workers = request.target.workers;
  const Tiling tiling(request.problem, shape.rows,
                      workers == 1 || request.batch_invariant ? 1 : workers * shape.items_per_worker,
                      least_keys_per_split);
  const Partials partials(context, tiling);
  add_summary_steps(context);

  Kernel::add_step(context, name, tiling.row_tiles() * tiling.splits, [&](Kernel& kernel, const Value& index) {
    const Value splits = kernel.size(tiling.splits);
    WorkItem::open(kernel, tiling, index / splits, [&](const WorkItem& item) {
      const KeyWalk keys(kernel, item, shape.tile_keys);
      const auto algorithm = make_algorithm(kernel, item, keys);
      algorithm->begin();
      keys.walk(index % splits, splits,
                [&](const KeyList& current, const KeyList& upcoming) { algorithm->accumulate(current, upcoming); });
      kernel.loop(item.rows, [&](const Value& r) {
        const RowResult result = algorithm->result(r);
        kernel.when(
            splits > 1, [&] { partials.store(kernel, index, r, result); },
            [&] { finish_row(kernel, item, r, result); });
      });
    });
  });

  Kernel::add_step(context, "merge", tiling.row_tiles() * less(1, tiling.splits),
                   [&](Kernel& kernel, const Value& row_tile) {
                     const Value splits = kernel.size(tiling.splits);
                     const Pointer values = kernel.local(Scalar::f32, request.problem.geometry.value_dim);
                     WorkItem::open(kernel, tiling, row_tile, [&](const WorkItem& item) {
                       kernel.loop(item.rows, [&](const Value& r) {
                         finish_row(kernel, item, r, partials.join(kernel, row_tile * splits, splits, r, values));
                       });
                     });
                   });
  return std::move(context.program);
}

std::string attention_objection(const Problem& problem) {
  const Modes& modes = problem.modes();
  if (modes.kind != Kind::attention) return fmt::format("it has no kernel for kind = {}", name_of(modes.kind));
  if (modes.sparse) return "it has no kernel for sparse = true";
  return modes.normalize == Normalize::sparsemax ? "it has no kernel for normalize = sparsemax" : "";
}

}  // namespace attnjit::cpu
