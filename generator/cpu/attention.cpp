#include "generator/cpu/attention.h"

#include "generator/cpu/indexer.h"
#include "generator/cpu/sparsemax.h"
#include "generator/cpu/totals.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {
namespace {

/// How far ahead outputs are prefetched. Each token is a page of its own, where hardware would not look.
constexpr int rows_ahead = 8;

/// A row's state is `value_dim` weighted values, and then its maximum and its sum.
int state_size(const Problem& problem) { return problem.geometry.value_dim + 2; }

void store_state(Kernel& kernel, const Pointer& state, const RowResult& result) {
  const int dim = kernel.problem().geometry.value_dim;
  kernel.copy(state, result.weighted_values, dim);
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
  if (problem.modes().normalize != Normalize::none) {
    Value maximum = state[dim];
    Value sum = state[dim + 1];
    has_keys = has_keys & has_weight(sum);
    if (hooks.sink) {
      const Softmax softmax(kernel);
      const Value sink = row.scope(hooks.sink);
      maximum = max(sink, maximum);
      factor = softmax.correction(state[dim], maximum);
      sum = fma(sum, factor, softmax.weight(sink, maximum, r));
    }
    factor = factor / sum;
    if (problem.has("lse")) {
      const Value lse = select(row.active & has_weight(sum), maximum + elementwise("math.log", {sum}), -infinity);
      RowLayout(kernel, "lse", Format::f32).row(item.b, row.token, row.head).store(lse);
    }
  }
  const RowLayout out(kernel, "out", problem.out_format);
  const Pointer target = out.row(item.b, row.token, row.head);
  const Row later = item.row(r + rows_ahead);
  out.prefetch(out.row(item.b, later.token, later.head), dim);
  kernel.for_vectors(dim, [&](const Value& d, int lanes) {
    const Value scale = row.scope.with_elements(hooks.out_scale, d, lanes)(hooks.out_scale);
    out.store(target, d, select(has_keys, (state + d).load(lanes) * factor * scale, 0));
  });
}

}  // namespace

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm) {
  const Modes& modes = request.problem.modes();
  if (modes.kind == Kind::indexer) return build_indexer(request, name, shape, make_algorithm);
  const bool sparsemax = modes.normalize == Normalize::sparsemax;
  const int row_pitch = state_size(request.problem);
  const int item_pitch = shape.rows.rows() * row_pitch;
  // Sparsemax needs all of a row's keys before it can weigh one.
  const std::int64_t state_bytes = sparsemax ? 0 : std::int64_t{item_pitch} * bytes_of(Scalar::f32);
  return build_frame(request, name, shape, state_bytes, [&](Kernel& kernel, const WorkItem& item, const Part& part) {
    const KeyWalk keys(kernel, item, shape.tile_keys);
    const Thresholds thresholds = sparsemax ? reserve_thresholds(kernel, item) : Thresholds();
    const auto algorithm = make_algorithm(kernel, item, keys, Softmax(kernel, thresholds));
    kernel.when(part.computing, [&] {
      algorithm->begin();
      if (sparsemax) find_thresholds(kernel, item, keys, *algorithm, thresholds);
      Totals totals(kernel, item, *algorithm);
      keys.walk(part.number, part.count, [&](const KeyList& current, const KeyList& upcoming) {
        totals.prepare_for(current);
        algorithm->accumulate(current, upcoming);
      });
      totals.hand_back();
    });
    const Pointer whole = kernel.local(Scalar::f32, row_pitch);
    const Value is_part = part.leaves_state();
    kernel.loop(item.rows, [&](const Value& r) {
      const Pointer partial = part.state.as(Scalar::f32) + r * row_pitch;
      const Pointer state(select(is_part, partial.address(), whole.address()), Scalar::f32);
      kernel.when(
          part.computing, [&] { store_state(kernel, state, algorithm->result(r)); },
          [&] { join_states(kernel, partial, part.count, item_pitch, whole); });
      kernel.when(~is_part, [&] { finish_row(kernel, item, r, whole); });
    });
  });
}

}  // namespace attnjit::cpu
