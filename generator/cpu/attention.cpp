#include "generator/cpu/attention.h"

#include "generator/cpu/softmax.h"
#include "generator/cpu/summarise.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {
namespace {

constexpr int least_keys_per_split = 256;

/// A row's state is `value_dim` weighted values, and then its maximum and its sum.
int state_size(const Problem& problem) { return problem.geometry.value_dim + 2; }

void store_state(Kernel& kernel, const Pointer& state, const RowResult& result) {
  const int dim = kernel.problem().geometry.value_dim;
  kernel.for_vectors(dim, [&](const Value& d, int lanes) { (state + d).store(result.weighted_values(d, lanes)); });
  (state + dim).store(result.maximum);
  (state + (dim + 1)).store(result.sum);
}

/// Joins `count` states that lie `pitch` apart, in order, so that the result is repeatable.
void join_states(Kernel& kernel, const Pointer& first, const Value& count, int pitch, const Pointer& joined) {
  const int dim = kernel.problem().geometry.value_dim;
  const Softmax softmax(kernel);
  Variable maximum = kernel.variable(Softmax::initial_maximum());
  kernel.loop(count, [&](const Value& part) { maximum = max((first + part * pitch)[dim], maximum); });
  Variable sum = kernel.variable(0.0);
  kernel.loop(count, [&](const Value& part) {
    const Pointer state = first + part * pitch;
    const Value factor = softmax.correction(state[dim], maximum);
    sum = fma(state[dim + 1], factor, sum);
    kernel.for_vectors(dim, [&](const Value& d, int lanes) {
      const Value earlier = select(part > 0, (joined + d).load(lanes), 0);
      (joined + d).store(fma((state + d).load(lanes), factor, earlier));
    });
  });
  (joined + dim).store(maximum);
  (joined + (dim + 1)).store(sum);
}

void finish_row(Kernel& kernel, const WorkItem& item, const Value& r, const Pointer& state) {
  const Problem& problem = kernel.problem();
  const Hooks& hooks = kernel.hooks();
  const Row row = item.row(r);
  const int dim = problem.geometry.value_dim;
  Value factor = kernel.constant(1, Scalar::f32);
  Value has_keys = row.active;
  if (problem.modes().normalize == Normalize::softmax) {
    Value maximum = state[dim];
    Value sum = state[dim + 1];
    has_keys = has_keys & (sum > 0);
    if (hooks.sink) {
      const Softmax softmax(kernel);
      const Value sink = row.scope(hooks.sink);
      maximum = max(sink, maximum);
      factor = softmax.correction(state[dim], maximum);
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
  out.prefetch(out.row(item.b, row.token + prefetched_tokens, row.head), dim);
  kernel.for_vectors(dim, [&](const Value& d, int lanes) {
    const Value scale = row.scope.with_elements(hooks.out_scale, d, lanes)(hooks.out_scale);
    out.store(target, d, select(has_keys, (state + d).load(lanes) * factor * scale, 0));
  });
}

}  // namespace

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm) {
  Context context(request, {shape.rows.heads, shape.classified_tokens, shape.tile_keys});
  const Tiling tiling(request.problem, shape.rows);
  // Keys are split only while the items stay within this many, which bounds the partial results.
  const int workers = request.target.workers;
  const int most_split_items = workers == 1 || request.batch_invariant ? 1 : workers * shape.items_per_worker;
  const int page_size = request.problem.geometry.page_size;
  const Size most_keys = page_size > 0 ? Size(Symbol::table) * page_size : Size(Symbol::kv_tokens);
  const Size split_count = max(min(Size(most_split_items) / tiling.row_tiles(), most_keys / least_keys_per_split), 1);
  const int row_pitch = state_size(request.problem);
  const int item_pitch = shape.rows.rows() * row_pitch;
  const Size partials = context.program.reserve(Size(most_split_items) * item_pitch * bytes_of(Scalar::f32));
  add_summary_steps(context);

  // One kernel serves two steps, which spares a compile: it computes the items, and then merges the split rows.
  const Argument merging{Argument::Kind::size, -2, 0};
  Kernel::add_step(context, name, tiling.row_tiles() * split_count, [&](Kernel& kernel, const Value& grid_index) {
    const Value splits = kernel.size(split_count);
    const Value computing = equal(kernel.word(merging, Scalar::i64), 0);
    const Value index = select(computing, grid_index, grid_index * splits);
    WorkItem::open(kernel, tiling, index / splits, [&](const WorkItem& item) {
      const KeyWalk keys(kernel, item, shape.tile_keys);
      const auto algorithm = make_algorithm(kernel, item, keys);
      kernel.when(computing, [&] {
        algorithm->begin();
        keys.walk(index % splits, splits,
                  [&](const KeyList& current, const KeyList& upcoming) { algorithm->accumulate(current, upcoming); });
      });
      const Pointer whole = kernel.local(Scalar::f32, row_pitch);
      const Value is_part = computing & (splits > 1);
      kernel.loop(item.rows, [&](const Value& r) {
        const Pointer part = kernel.workspace(partials, Scalar::f32) + index * item_pitch + r * row_pitch;
        const Pointer state(select(is_part, part.address(), whole.address()), Scalar::f32);
        kernel.when(
            computing, [&] { store_state(kernel, state, algorithm->result(r)); },
            [&] { join_states(kernel, part, splits, item_pitch, whole); });
        kernel.when(~is_part, [&] { finish_row(kernel, item, r, whole); });
      });
    });
  });
  Step merge = context.program.steps.back();
  merge.grid = tiling.row_tiles() * less(1, split_count);
  merge.arguments[position_of(merge.arguments, merging)].value = 1;
  context.program.steps.push_back(std::move(merge));
  return std::move(context.program);
}

}  // namespace attnjit::cpu
