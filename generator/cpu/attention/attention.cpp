#include "generator/cpu/attention/attention.h"

#include <utility>

#include "generator/cpu/attention/sparsemax.h"
#include "generator/cpu/attention/totals.h"

namespace attnjit::cpu {
namespace {

/// How far ahead outputs are prefetched. Each token is on another page, which hardware prefetchers do not cross.
constexpr int rows_ahead = 8;

/// The combine of split-KV, for `count` states that lie `pitch` apart. It takes them in order, so that the result is
/// repeatable.
void combine(Kernel& kernel, const Pointer& first, const Value& count, int pitch, const Value& rows,
             const RowStates& combined) {
  const int lanes = kernel.lanes();
  const OnlineSoftmax softmax(kernel);
  const auto of_split = [&](const Value& split) { return RowStates(kernel, first + split * pitch); };
  Variable row_max = kernel.variable(kernel.splat(OnlineSoftmax::initial_row_max()));
  kernel.loop(count, [&](const Value& split) { row_max = max(of_split(split).row_max.load(lanes), row_max); });
  Variable sum = kernel.variable(kernel.splat(0));
  const Pointer factors = kernel.floats(1, lanes);
  kernel.loop(count, [&](const Value& split) {
    const RowStates states = of_split(split);
    factors.store(softmax.rescale(states.row_max.load(lanes), row_max));
    sum = fma(states.row_sum.load(lanes), factors.load(lanes), sum);
    kernel.loop(rows, [&](const Value& i) {
      const Value factor = factors[i];
      kernel.for_vectors(kernel.problem().geometry.value_dim, [&](const Value& d, int width) {
        (combined.weighted_values(i) + d).update(width, [&](const Value& earlier) {
          return fma((states.weighted_values(i) + d).load(width), factor, select(split > 0, earlier, 0));
        });
      });
    });
  });
  combined.row_max.store(row_max);
  combined.row_sum.store(sum);
}

/// Adds the sink to `count` rows from `r`, normalises them, and writes their outputs.
void epilogue(Kernel& kernel, const WorkItem& item, const Value& r, const Value& count, const RowStates& states) {
  const Problem& problem = kernel.problem();
  const Hooks& hooks = kernel.hooks();
  const int lanes = kernel.lanes();
  const bool is_normalised = problem.modes().normalize != Normalize::none;
  const Pointer factors = kernel.floats(1, lanes);
  const Pointer lse = kernel.floats(1, lanes);
  if (is_normalised) {
    Value row_max = states.row_max.load(lanes);
    Value sum = states.row_sum.load(lanes);
    Value factor = 1;
    if (hooks.sink) {
      const OnlineSoftmax softmax(kernel);
      const Value sink = item.row(r.ramp(lanes)).scope(hooks.sink);
      const Value of_keys = std::exchange(row_max, max(sink, row_max));
      factor = softmax.rescale(of_keys, row_max);
      sum = fma(sum, factor, softmax.weight(sink, row_max, r));
    }
    factors.store(factor / sum);
    if (problem.has("lse")) lse.store(select(has_weight(sum), log_sum_exp(row_max, sum), -infinity));
  }
  const RowLayout out(kernel, "out", problem.out_format);
  const auto write = [&](const Value& i) {
    const Row row = item.row(r + i);
    const auto store_logit = [&](std::string_view output, const Value& logit) {
      RowLayout(kernel, output, Format::f32)
          .row(item.b, row.token, row.head)
          .store(select(row.active, logit, -infinity));
    };
    if (is_normalised && problem.has("lse")) store_logit("lse", lse[i]);
    // A NaN among the scores shows in their sum.
    if (problem.gives("max_scores"))
      store_logit("max_scores",
                  select(has_weight(states.row_sum[i]), states.row_max[i] + states.row_sum[i] * 0, -infinity));
    const Row later = item.row(r + i + rows_ahead);
    out.prefetch(out.row(item.b, later.token, later.head), problem.geometry.value_dim);
    const Pointer target = out.row(item.b, row.token, row.head);
    const Value factor = is_normalised ? factors[i] : 1;
    const Value has_keys = is_normalised ? row.active & has_weight(states.row_sum[i]) : row.active;
    const Value kept_bits = has_keys.to(Scalar::i32);  // A `select` would become a branch for each vector.
    const auto store = [&](const Value& d, int width) {
      const Value scaled =
          (states.weighted_values(i) + d).load(width) * factor * row.scope.elements(hooks.out_scale, d, width);
      out.store(target, d, (scaled.bits_as(Scalar::i32) & kept_bits).bits_as(Scalar::f32));
    };
    kernel.for_vectors(problem.geometry.value_dim, store, copy_unroll);
  };
  kernel.loop(count, [&](const Value& i) { kernel.when(item.has_token(r + i), [&] { write(i); }); });
}

}  // namespace

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm) {
  const bool sparsemax = request.problem.modes().normalize == Normalize::sparsemax;
  const int lanes = request.target.lanes;
  const int states_size = RowStates::size(request.problem, lanes);
  const int item_pitch = static_cast<int>(attnjit::ceil_div(shape.tile.rows(), lanes)) * states_size;
  // Sparsemax needs all of a row's keys before it can weigh one.
  const std::int64_t state_bytes = sparsemax ? 0 : std::int64_t{item_pitch} * bytes_of(Scalar::f32);
  const auto attend = [&](Kernel& kernel, const WorkItem& item, const Split& split) {
    const KeyWalk keys(kernel, item, shape.tile_keys);
    const Thresholds thresholds = sparsemax ? reserve_thresholds(kernel, item) : Thresholds();
    const auto algorithm = make_algorithm(kernel, item, keys, OnlineSoftmax(kernel, thresholds));
    kernel.when(split.computing, [&] {
      algorithm->begin();
      if (sparsemax) find_thresholds(kernel, item, keys, *algorithm, thresholds);
      Totals totals(kernel, item, *algorithm);
      keys.walk(split.number, split.count, [&](const KeyList& current, const KeyList& upcoming) {
        totals.prepare_for(current);
        algorithm->accumulate(current, upcoming);
      });
      totals.finish();
    });
    const Pointer whole = kernel.floats(1, states_size);
    const Value is_partial = split.stores_state();
    kernel.loop(0, item.rows, lanes, [&](const Value& r) {
      const Value count = min(item.rows - r, lanes);
      const Pointer partial = split.state.as(Scalar::f32) + r / lanes * states_size;
      const RowStates states(kernel, {select(is_partial, partial.address(), whole.address()), Scalar::f32});
      kernel.when(
          split.computing, [&] { algorithm->store(r, states); },
          [&] { combine(kernel, partial, split.count, item_pitch, count, states); });
      kernel.when(~is_partial, [&] { epilogue(kernel, item, r, count, states); });
    });
  };
  return build_split_kv(request, name, shape, state_bytes, attend);
}

}  // namespace attnjit::cpu
