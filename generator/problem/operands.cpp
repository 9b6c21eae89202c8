#include "generator/problem/operands.h"

#include <algorithm>

#include "generator/language/settings.h"
#include "support/elements.h"
#include "support/errors.h"

namespace attnjit {
namespace {

using Role = Axis::Role;
using Rule = Axis::Rule;
using Use = Operand::Use;

Axis fixed(std::string_view label, std::int64_t extent, Role role = Role::other) {
  return {label, Rule::fixed, role, extent};
}
Axis varying(std::string_view label, Symbol symbol, Role role = Role::other) {
  return {label, Rule::symbol, role, 0, symbol};
}

Axis or_one(Axis axis) {
  axis.may_be_one = true;
  return axis;
}

constexpr Axis batch{"batch", Rule::symbol, Role::outer, 0, Symbol::batch};
constexpr Axis batch_and_one{"batch + 1", Rule::symbol, Role::other, 1, Symbol::batch};
constexpr Axis tokens{"tokens", Rule::symbol, Role::token, 0, Symbol::q_tokens};

class OperandList {
 public:
  OperandList(const Definition& definition, const Signature& signature)
      : modes_(definition.modes),
        signature_(signature),
        geometry_(signature.geometry),
        hides_max_scores_(std::ranges::count(definition.tensors, "max_scores", &TensorDeclaration::name) > 0 ||
                          std::ranges::count(definition.params, "max_scores", &ParamDeclaration::name) > 0) {
    add_declared(definition);
    switch (modes_.kind) {
      case Kind::attention:
      case Kind::indexer:
        add_attention();
        if (modes_.pass == Pass::backward) add_gradients();
        break;
      case Kind::compressor:
        add_compressor();
        break;
      case Kind::merge:
        add_merge();
        break;
      case Kind::append:
        add_append();
        break;
    }
  }

  std::vector<Operand> take() { return std::move(operands_); }

 private:
  Operand& add(std::string name, std::vector<DType> accepted, std::vector<Axis> axes, Use use = Use::input) {
    // -D kind=... can bring in a name that the spec has given to a tensor of its own.
    if (const auto same = std::ranges::find(operands_, name, &Operand::name); same != operands_.end()) {
      if (!same->optional)
        reject("the spec's tensor '{}' has the name of a tensor of kind = {}", name, kind_name(modes_));
      same->name.clear();
    }
    return operands_.emplace_back(Operand{std::move(name), std::move(accepted), std::move(axes), use});
  }

  Operand& add(std::string name, Format format, std::vector<Axis> axes, Use use = Use::input) {
    return add(std::move(name), std::vector{stored_dtype(format)}, std::move(axes), use);
  }

  Operand& add_index(std::string name, std::vector<Axis> axes) {
    return add(std::move(name), {DType::i32, DType::i64, DType::u32, DType::u64}, std::move(axes));
  }

  Axis declared_axis(const TensorDeclaration::Axis& axis) const {
    using AxisKind = TensorDeclaration::Axis::Kind;
    switch (axis.kind) {
      case AxisKind::batch:
        return varying("batch", Symbol::batch);
      case AxisKind::q_len:
        return {"q_len", Rule::covers_queries};
      case AxisKind::kv_len:
        return {"kv_len", Rule::covers_keys};
      case AxisKind::any:
        return {"_"};
      case AxisKind::dim:
        break;
    }
    const Expr extent = axis.extent.value;
    if (geometry_.evaluate(extent) < 1) reject_at(axis.extent.where, "an axis must be at least 1");
    return fixed(extent->op == Op::variable ? name_of(static_cast<Var>(extent->index)) : "",
                 geometry_.evaluate(extent));
  }

  void add_declared(const Definition& definition) {
    using enum DType;
    const std::array<std::vector<DType>, 3> storage = {
        {{boolean, u8}, {i32, i64, i16, i8, u8, u16, u32, u64}, {f32, f16, bf16}}};
    for (const TensorDeclaration& tensor : definition.tensors) {
      Operand& operand = operands_.emplace_back(
          Operand{tensor.name, storage[static_cast<std::size_t>(tensor.type)], {}, Use::input, true});
      for (const auto& axis : tensor.axes) operand.axes.push_back(or_one(declared_axis(axis)));
    }
    for (const Expr node : schedule(active_formulas(definition))) {
      if (node->op == Op::load) operands_[static_cast<std::size_t>(node->index)].optional = false;
    }
  }

  std::vector<Axis> arrange(std::optional<Axis> outer, const Axis& token, const Axis& head,
                            std::optional<Axis> last) const {
    std::vector<Axis> axes = modes_.heads_first ? std::vector{head, token} : std::vector{token, head};
    if (outer) axes.insert(axes.begin(), *outer);
    if (last) axes.push_back(*last);
    return axes;
  }

  std::vector<Axis> query_axes(std::optional<Axis> last) const {
    const bool dense = modes_.q_layout == Layout::dense;
    return arrange(dense ? std::optional(batch) : std::nullopt, tokens, fixed("heads", geometry_.heads, Role::head),
                   last);
  }

  std::vector<Axis> cache_axes(const Axis& head, const Axis& last) const {
    switch (modes_.kv_layout) {
      case Layout::paged:
        return arrange(varying("pages", Symbol::pages, Role::outer),
                       fixed("page_size", geometry_.page_size, Role::token), head, last);
      case Layout::ragged:
        return arrange(std::nullopt, varying("kv tokens", Symbol::kv_tokens, Role::token), head, last);
      default:
        return arrange(batch, varying("capacity", Symbol::kv_tokens, Role::token), head, last);
    }
  }

  Axis kv_heads() const { return fixed("kv_heads", geometry_.kv_heads, Role::head); }
  Axis head_dim() const { return fixed("head_dim", geometry_.head_dim, Role::element); }
  Axis value_dim() const { return fixed("value_dim", geometry_.value_dim, Role::element); }
  Axis pe_dim() const { return fixed("pe_dim", geometry_.pe_dim, Role::element); }

  void add_caches(Use use) {
    const auto add_cache = [&](const char* name, Format format, Axis last) {
      if (is_block_format(format))
        last = fixed("bytes", stored_extent(format, static_cast<int>(last.extent)), Role::element);
      add(name, format, cache_axes(kv_heads(), last), use);
    };
    add_cache("k", signature_.k_format, head_dim());
    if (modes_.has_values()) add_cache("v", signature_.v_format, value_dim());
    if (geometry_.pe_dim > 0) add("k_pe", signature_.dtype, cache_axes(or_one(kv_heads()), pe_dim()), use);
  }

  void add_lengths() {
    if (modes_.q_layout == Layout::ragged) add_index("q_offsets", {batch_and_one});
    add_index("q_lens", {batch}).optional = true;
    if (modes_.kv_layout == Layout::ragged) add_index("kv_offsets", {batch_and_one});
    add_index("kv_lens", {batch}).optional = modes_.kv_layout != Layout::paged;
    if (modes_.kv_layout != Layout::paged) return;
    if (signature_.flat_page_table) {
      add_index("page_table", {varying("entries", Symbol::table)});
      add_index("page_offsets", {batch_and_one});
    } else {
      add_index("page_table", {batch, varying("max_pages", Symbol::table)});
    }
  }

  void add_attention() {
    add("q", signature_.dtype, query_axes(head_dim()));
    if (geometry_.pe_dim > 0) add("q_pe", signature_.dtype, query_axes(pe_dim()));
    add_caches(Use::input);
    add_lengths();
    std::vector<Axis> list = modes_.q_layout == Layout::dense ? std::vector{batch, tokens} : std::vector{tokens};
    if (modes_.kind == Kind::indexer) {
      list.insert(list.end(), {kv_heads(), fixed("top_k", geometry_.top_k)});
      add("indices", std::vector{DType::i32}, list, Use::output);
      add("scores", Format::f32, list, Use::output).optional = true;
      return;
    }
    list.insert(list.end(), {or_one(kv_heads()), varying("n", Symbol::list)});
    if (modes_.sparse) add_index("indices", list);
    if (modes_.pass == Pass::weights) add_weights();
    if (modes_.pass != Pass::forward) return;
    add_results("", Use::output, true);
    if (modes_.normalize != Normalize::softmax || hides_max_scores_) return;
    Operand& max_scores = add("max_scores", Format::f32, query_axes(std::nullopt), Use::output);
    max_scores.optional = max_scores.on_request = true;
  }

  void add_weights() {
    const Axis keys = varying("keys", Symbol::keys);
    add("weights", signature_.out_format, query_axes(keys), Use::output).optional = true;
    add("key_totals", Format::f32, {batch, fixed("heads", geometry_.heads, Role::head), keys}, Use::output).optional =
        true;
  }

  void add_results(const std::string& prefix, Use use, bool is_lse_optional) {
    add(prefix + "out", signature_.out_format, query_axes(value_dim()), use);
    if (modes_.normalize == Normalize::softmax)
      add(prefix + "lse", Format::f32, query_axes(std::nullopt), use).optional = is_lse_optional;
  }

  void add_gradients() {
    const std::size_t inputs = operands_.size();
    add_results("", Use::input, false);
    add_results(gradient_name(""), Use::input, true);
    // Queries, keys and values go before the spec's own tensors, as a caller expects them.
    for (const bool has_rows : {true, false}) {
      for (std::size_t index = 0; index < inputs; ++index) {
        const Operand input = operands_[index];
        if (input.has_rows() != has_rows || !is_float(input.accepted.front()) || input.name.empty()) continue;
        Operand& gradient = add(gradient_name(input.name), input.accepted, input.axes, Use::output);
        gradient.optional = true;
        gradient.gradient_of = static_cast<int>(index);
      }
    }
  }

  void add_compressor() {
    const Axis dim = fixed("dim", geometry_.head_dim, Role::element);
    for (const std::string& suffix :
         modes_.overlap ? std::vector<std::string>{"", "_prev"} : std::vector<std::string>{""}) {
      const std::vector floats = {stored_dtype(signature_.dtype), DType::f32};
      add("x" + suffix, signature_.dtype, {batch, tokens, dim});
      add("gate" + suffix, floats, {batch, tokens, dim});
      add("bias" + suffix, floats, {fixed("block", geometry_.block, Role::token), dim});
    }
    const Axis blocks{"tokens // block", Rule::symbol, Role::token, 0, Symbol::q_tokens, geometry_.block};
    add("out", signature_.out_format, {batch, blocks, dim}, Use::output);
  }

  void add_merge() {
    std::vector<Axis> rows;
    for (int axis = 0; axis < signature_.merge_rank - 2; ++axis) {
      rows.push_back(varying("", static_cast<Symbol>(static_cast<int>(Symbol::first_inner) + axis)));
    }
    const auto around_rows = [&](bool parts, bool elements) {
      std::vector<Axis> axes = rows;
      if (parts) axes.insert(axes.begin(), varying("n", Symbol::list));
      if (elements) axes.push_back(fixed("dim", geometry_.head_dim, Role::element));
      return axes;
    };
    add("outs", signature_.dtype, around_rows(true, true));
    add("lses", Format::f32, around_rows(true, false));
    add("out", signature_.out_format, around_rows(false, true), Use::output);
    add("lse", Format::f32, rows, Use::output).optional = true;
  }

  void add_append() {
    add("k_new", signature_.dtype, {tokens, kv_heads(), head_dim()});
    if (modes_.has_values()) add("v_new", signature_.dtype, {tokens, kv_heads(), value_dim()});
    if (geometry_.pe_dim > 0) add("k_pe_new", signature_.dtype, {tokens, or_one(kv_heads()), pe_dim()});
    add_index("slots", {tokens});
    if (modes_.rope != Rope::none) add_index("positions", {tokens});
    add_caches(Use::updated);
  }

  Modes modes_;
  Signature signature_;
  Geometry geometry_;
  bool hides_max_scores_;  ///< The name is not reserved.
  std::vector<Operand> operands_;
};

}  // namespace

int Operand::axis_of(Axis::Role role) const {
  const auto found = std::ranges::find(axes, role, &Axis::role);
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

std::vector<Operand> list_operands(const Definition& definition, const Signature& signature) {
  return OperandList(definition, signature).take();
}

std::vector<Expr> active_formulas(const Definition& definition) {
  const Modes& modes = definition.modes;
  const Formulas& f = definition.formulas;
  if (modes.kind == Kind::compressor || modes.kind == Kind::merge) return {};
  const bool append = modes.kind == Kind::append;
  const Expr norm = append ? f.k_norm : f.q_norm;
  std::vector<Expr> formulas = {f.k_scale};
  if (!modes.value_is_key) formulas.push_back(f.v_scale);
  if (norm) formulas.insert(formulas.end(), {norm, f.norm_eps});
  if (modes.rope != Rope::none) formulas.push_back(f.rope_freq);
  if (append) return formulas;
  formulas.insert(formulas.end(), {f.k_start, f.q_start, f.scale, f.score, f.mask, f.keep, f.out_scale});
  if (modes.rope != Rope::none) formulas.push_back(f.rope_pos);
  if (f.sink) formulas.push_back(f.sink);
  if (f.dropout) formulas.insert(formulas.end(), {f.dropout, f.dropout_seed});
  return formulas;
}

}  // namespace attnjit
