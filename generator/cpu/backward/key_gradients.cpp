#include "generator/cpu/backward/key_gradients.h"

#include "generator/cpu/attention/queries.h"

namespace attnjit::cpu {

KeyGradients::KeyGradients(Context& context, const BackwardBlocking& blocking, const Needs& needs,
                           const Wavefront& wavefront)
    : wavefront_(wavefront),
      panel_width_(blocking.by_elements.rows),
      key_panels_(needs.grad_k ? count_panels(dot_length(context.problem.geometry), panel_width_) : 0),
      value_panels_(needs.grad_v ? count_panels(context.problem.geometry.value_dim, panel_width_) : 0),
      first_value_panel_(context.problem.modes().value_is_key ? 0 : key_panels_),
      all_panels_(std::max(key_panels_, first_value_panel_ + value_panels_)),
      blocks_may_write_(all_panels_ > 0 && wavefront.has_whole_sequences() != 0 && !context.problem.has("grad_k_pe")),
      outers_(context.problem.modes().kv_layout == Layout::dense ? Size(Symbol::batch) : 1),
      is_kept_(blocks_may_write_ ? less(wavefront.has_whole_sequences(), 1) : 1) {
  if (all_panels_ == 0) return;
  const std::int64_t row_bytes = std::int64_t{all_panels_} * panel_width_ * bytes_of(Scalar::f32);
  const Size bytes = outers_ * context.problem.geometry.kv_heads * Symbol::kv_tokens * row_bytes;
  offset_ = context.program.reserve(bytes);
  context.program.steps.push_back(fill_step({.offset = offset_, .bytes = is_kept_ * bytes}));
}

Value KeyGradients::head_floats(Kernel& kernel) const {
  return kernel.size(Symbol::kv_tokens) * (all_panels_ * panel_width_);
}

Pointer KeyGradients::sums_of(Kernel& kernel, const Value& number) const {
  const Pointer first = kernel.workspace(offset_, Scalar::f32);
  return first + number * head_floats(kernel);
}

void KeyGradients::for_block(Kernel& kernel, const Wavefront::Block& block,
                             const std::function<void(const Pointer&)>& body) const {
  const Value outer = Scope(kernel).with(Var::b, block.b).index(kernel.hooks().key_outer);
  const Value own = outer * kernel.problem().geometry.kv_heads + block.kv_head;
  if (!blocks_may_write_) return body(sums_of(kernel, own));
  const Value is_whole = wavefront_.has_whole_sequences(kernel);
  const Pointer sums = sums_of(kernel, select(is_whole, kernel.worker(), own));
  kernel.when(is_whole, [&] { kernel.clear(sums, head_floats(kernel)); });
  body(sums);
  kernel.when(is_whole, [&] { write(kernel, {sums, outer, block.kv_head, {0, kernel.size(Symbol::kv_tokens)}}); });
}

Pointer KeyGradients::panel(Kernel& kernel, const Pointer& sums, Of of, const Value& number, const Scope& key) const {
  const Value token = key.index(kernel.hooks().key_token);
  const Value panel = number + (of == Of::keys ? 0 : first_value_panel_);
  return sums + (panel * kernel.size(Symbol::kv_tokens) + token) * panel_width_;
}

void KeyGradients::finish(Context& context) const {
  if (all_panels_ == 0) return;
  constexpr int run_length = 32;
  const int kv_heads = context.problem.geometry.kv_heads;
  const Size runs = ceil_div(Size(Symbol::kv_tokens), run_length);
  Kernel::add_step(context, "key_gradients", is_kept_ * outers_ * runs, [&](Kernel& kernel, const Value& item) {
    const Value outer = item / kernel.size(runs);
    const Value first = item % kernel.size(runs) * run_length;
    const Span tokens{first, min(first + run_length, kernel.size(Symbol::kv_tokens))};
    kernel.loop(kv_heads, [&](const Value& kv_head) {
      write(kernel, {sums_of(kernel, outer * kv_heads + kv_head), outer, kv_head, tokens});
    });
  });
}

void KeyGradients::write(Kernel& kernel, const Rows& rows) const {
  const Problem& problem = kernel.problem();
  for (const char* cache : {"k", "v"}) {
    if (problem.has(gradient_name(cache))) write_cache(kernel, rows, cache, 1);
  }
  if (!problem.has("grad_k_pe")) return;
  // If it has one head, that gets the sum over the KV heads.
  const Value heads =
      kernel.size(Size::extent(problem.index_of("k_pe"), problem.operand("k_pe").axis_of(Axis::Role::head)));
  kernel.when(rows.kv_head < heads, [&] { write_cache(kernel, rows, "k_pe", problem.geometry.kv_heads / heads); });
}

/// Adds up the sums of `heads` consecutive KV heads.
void KeyGradients::write_cache(Kernel& kernel, const Rows& rows, const std::string& cache, const Value& heads) const {
  constexpr int tokens_ahead = 8;
  const Operand& operand = kernel.problem().operand(cache);
  const auto dim = static_cast<int>(operand.axes.back().extent);
  const int first_column = cache == "v"   ? first_value_panel_ * panel_width_
                           : cache == "k" ? 0
                                          : kernel.problem().geometry.head_dim;
  const int skipped = first_column % panel_width_;
  const int panels = count_panels(skipped + dim, panel_width_);
  const int lanes = kernel.lanes();
  const RowLayout layout(kernel, gradient_name(cache), float_format(operand.dtype));
  const Pointer row = kernel.floats(panels, panel_width_);
  const Value panel_floats = kernel.size(Symbol::kv_tokens) * panel_width_;
  kernel.loop(rows.tokens.begin, rows.tokens.end, 1, [&](const Value& token) {
    layout.prefetch(layout.row(rows.outer, token + tokens_ahead, rows.kv_head), dim);
    kernel.loop(panels, [&](const Value& panel) {
      const Pointer of_panel = rows.sums + (panel + first_column / panel_width_) * panel_floats;
      const Pointer first = of_panel + token * panel_width_;
      for (int d = 0; d < panel_width_; d += lanes) {
        Variable total = kernel.variable((first + d).load(lanes));
        kernel.loop(1, heads, 1,
                    [&](const Value& head) { total = total + (first + d + head * head_floats(kernel)).load(lanes); });
        (row + panel * panel_width_ + d).store(total);
      }
    });
    const Pointer elements = layout.row(rows.outer, token, rows.kv_head);
    kernel.for_vectors(dim,
                       [&](const Value& d, int count) { layout.store(elements, d, (row + skipped + d).load(count)); });
  });
}

}  // namespace attnjit::cpu
