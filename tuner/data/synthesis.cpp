#include "tuner/data/synthesis.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include <fmt/ranges.h>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/errors.h"
#include "support/memory.h"
#include "support/text.h"
#include "tuner/data/quantise.h"

namespace attnjit {
namespace {

using Counts = std::vector<std::int64_t>;

Counts running_totals(const Counts& counts) {
  Counts totals(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), totals.begin() + 1);
  return totals;
}

/// Of the queries, keys and values.
enum class Rows : std::uint8_t { filled, left_out };

class Synthesiser final : public Environment {
 public:
  Synthesiser(const Problem& problem, const Shape& shape, const Params& params, Lengths lengths, std::uint64_t seed)
      : problem_(&problem), shape_(shape), params_(resolve_params(problem, params)), random_(seed) {
    require_memory(32.0 * static_cast<double>(shape.batch), "the sequences of this shape");
    for (Counts* lens : {&q_lens_, &kv_lens_}) lens->reserve(static_cast<std::size_t>(shape.batch));
    for (std::int64_t b = 0; b < shape.batch; ++b) {
      const bool shortened = lengths == Lengths::uneven && b > 0;
      q_lens_.push_back(shortened ? below(shape.q_len + 1) : shape.q_len);
      kv_lens_.push_back(shortened ? below(shape.kv_len + 1) : shape.kv_len);
    }
    const Modes& modes = problem.modes();
    const bool ring = modes.kv_layout == Layout::ring;
    if (ring && lengths == Lengths::uneven) kv_lens_[0] += 1 + below(2 * shape.kv_len);
    const bool flat_queries = modes.q_layout == Layout::ragged || modes.kind == Kind::append;
    symbols_[Symbol::batch] = shape.batch;
    symbols_[Symbol::q_tokens] = flat_queries ? running_totals(q_lens_).back() : shape.q_len;
    symbols_[Symbol::kv_tokens] = modes.kv_layout == Layout::ragged ? running_totals(kv_lens_).back() : shape.kv_len;
    symbols_[Symbol::keys] = kv_lens_.empty() ? 0 : std::ranges::max(kv_lens_);
    symbols_[Symbol::table] = ceil_div(shape.kv_len, std::max(problem.geometry.page_size, 1));
    symbols_[Symbol::pages] = shape.batch * symbols_[Symbol::table];
    symbols_[Symbol::list] = modes.kind == Kind::merge
                                 ? 3
                                 : std::min<std::int64_t>(ceil_div(shape.kv_len, 2L * problem.geometry.block),
                                                          ceil_div(2048, problem.geometry.block));
    const Counts inner = {shape.batch, shape.q_len,
                          shape.dims.contains("heads") ? shape.dims.at("heads") : usual_heads};
    for (std::size_t axis = 0; axis < inner.size(); ++axis)
      symbols_[static_cast<Symbol>(static_cast<std::size_t>(Symbol::first_inner) + axis)] = inner[axis];
  }

  double bytes_needed(Rows rows) const {
    double bytes = 0;
    for (std::size_t index = 0; const Operand& operand : problem_->operands) {
      const bool declared = index++ < problem_->definition->tensors.size();
      if (declared || (operand.present && operand.gradient_of < 0 && (rows == Rows::filled || !operand.has_rows())))
        bytes += bytes_of(operand.dtype, declared ? declared_shape(operand) : shape_of(operand, symbols_));
    }
    return bytes;
  }

  TensorView outline_of(const Operand& operand) const { return {nullptr, operand.dtype, shape_of(operand, symbols_)}; }

  HostTensors run(Rows rows) {
    require_memory(bytes_needed(rows), "the tensors of this shape");
    if (problem_->index_of("page_table") >= 0) pages_ = permutation(symbols_[Symbol::pages]);
    const std::vector<TensorDeclaration>& declared = problem_->definition->tensors;
    for (std::size_t index = 0; index < problem_->operands.size(); ++index) {
      const Operand& operand = problem_->operands[index];
      if (index < declared.size()) {
        fill_declared(declared[index], declared_.emplace_back(operand.dtype, declared_shape(operand)));
        if (operand.present) inputs_.emplace(operand.name, declared_.back());
      } else if (operand.present && operand.use != Operand::Use::output &&
                 (rows == Rows::filled || !operand.has_rows())) {
        fill(operand,
             inputs_.emplace(operand.name, HostTensor(operand.dtype, shape_of(operand, symbols_))).first->second);
      }
    }
    return std::move(inputs_);
  }

  double param(int index) const override { return params_[static_cast<std::size_t>(index)]; }
  std::int64_t extent(int tensor, int axis) const override {
    return declared_[static_cast<std::size_t>(tensor)].shape()[static_cast<std::size_t>(axis)];
  }
  double element(int tensor, std::span<const std::int64_t> indices) const override {
    const TensorView& view = declared_[static_cast<std::size_t>(tensor)].view();
    return read_element(view.dtype, address_of(view, indices));
  }

 private:
  static std::vector<double> resolve_params(const Problem& problem, const Params& given) {
    std::vector<double> values;
    for (const ParamDeclaration& param : problem.definition->params)
      values.push_back(given.contains(param.name) ? given.at(param.name) : param.default_value.value_or(0));
    return values;
  }

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(limit));
  }
  double normal() { return normal_(random_); }

  Counts permutation(std::int64_t size) {
    Counts order(static_cast<std::size_t>(size));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    return order;
  }

  std::int64_t slots() const { return count_slots(*problem_, symbols_); }

  Dims declared_shape(const Operand& operand) const {
    Dims shape = shape_of(operand, symbols_);
    std::int64_t free_extent = std::max(slots(), shape_.batch * shape_.q_len);  // Enough for `slot` or `q_row`.
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Axis::Rule rule = operand.axes[axis].rule;
      if (rule == Axis::Rule::covers_queries) shape[axis] = shape_.q_len;
      if (rule == Axis::Rule::covers_keys) shape[axis] = std::ranges::max(kv_lens_);
      if (rule == Axis::Rule::any) shape[axis] = std::exchange(free_extent, 8);
      for (const ComputedScale& scale : problem_->scales) {
        if (rule != Axis::Rule::fixed && &problem_->operand(scale.entry->index) == &operand)
          shape[axis] = std::max(shape[axis], problem_->extent_needed(scale, axis, slots()));
      }
    }
    return shape;
  }

  void fill_declared(const TensorDeclaration& declared, const HostTensor& tensor) {
    if (!declared.example) {
      for (std::int64_t i = 0; i < tensor.elements(); ++i)
        tensor.set(i, declared.type == Type::real ? normal()
                                                  : static_cast<double>(below(declared.type == Type::boolean ? 2 : 4)));
      return;
    }
    std::vector<Var> axis_variables;
    for (const auto& axis : declared.axes) {
      const std::array by_kind = {Var::b, Var::q_idx, Var::k_idx, Var::d, Var::d};
      Var var = by_kind[static_cast<std::size_t>(axis.kind)];
      if (axis.extent.value && axis.extent.value.is(Var::heads)) var = Var::h;
      if (axis.extent.value && axis.extent.value.is(Var::kv_heads)) var = Var::kv_h;
      axis_variables.push_back(var);
    }
    Evaluator example(declared.example, *this);
    Variables variables = dim_variables(problem_->geometry);
    variables.set(Var::q_len, shape_.q_len);
    variables.set(Var::kv_len, shape_.kv_len);
    for (std::int64_t i = 0; i < tensor.elements(); ++i) {
      const Dims position = unravel(i, tensor.shape());
      for (std::size_t axis = 0; axis < position.size(); ++axis) variables.set(axis_variables[axis], position[axis]);
      tensor.set(i, example(variables));
    }
  }

  void fill(const Operand& operand, const HostTensor& tensor) {
    const std::string& name = operand.name;
    if (name == "k" || name == "v" || name == "k_pe") {
      const std::map<std::string, Format> formats = {
          {"k", problem_->k_format}, {"v", problem_->v_format}, {"k_pe", problem_->dtype}};
      fill_rows(tensor, formats.at(name), [&](const Dims& position) { return holds_key(operand, position); });
    } else if (is_float(operand.dtype)) {
      fill_rows(tensor, problem_->dtype, [](const Dims&) { return true; });
    } else {
      const Counts values = index_values(name, tensor);
      for (std::int64_t i = 0; i < tensor.elements(); ++i)
        tensor.set(i, static_cast<double>(values[static_cast<std::size_t>(i)]));
    }
  }

  Counts index_values(const std::string& name, const HostTensor& tensor) {
    if (name == "q_lens") return q_lens_;
    if (name == "kv_lens") return kv_lens_;
    if (name == "q_offsets") return running_totals(q_lens_);
    if (name == "kv_offsets") return running_totals(kv_lens_);
    if (name == "page_table") return pages_;
    const std::int64_t distinct = name == "indices" ? ceil_div(shape_.kv_len, problem_->geometry.block) : slots();
    const std::int64_t run = tensor.shape()[tensor.shape().size() - 1];
    Counts pool = permutation(distinct);
    Counts values;
    // Each run shuffles only as much of the pool as it takes.
    for (std::int64_t i = 0; i < tensor.elements(); ++i) {
      const std::int64_t place = i % run;
      if (place < distinct) std::iter_swap(pool.begin() + place, pool.begin() + place + below(distinct - place));
      values.push_back(place < distinct ? pool[static_cast<std::size_t>(place)] : -1);
    }
    return values;
  }

  bool holds_key(const Operand& cache, const Dims& position) {
    if (problem_->modes().kv_layout == Layout::ragged || problem_->modes().kind == Kind::append) return true;
    std::int64_t b = position[0];
    std::int64_t k_idx = position[static_cast<std::size_t>(cache.axis_of(Axis::Role::token))];
    if (!pages_.empty()) {
      if (entry_of_page_.empty()) {
        entry_of_page_.resize(pages_.size());
        for (std::size_t entry = 0; entry < pages_.size(); ++entry)
          entry_of_page_[static_cast<std::size_t>(pages_[entry])] = static_cast<std::int64_t>(entry);
      }
      const std::int64_t entry = entry_of_page_[static_cast<std::size_t>(position[0])];
      b = entry / symbols_[Symbol::table];
      k_idx += entry % symbols_[Symbol::table] * problem_->geometry.page_size;
    }
    return k_idx < kv_lens_[static_cast<std::size_t>(b)];
  }

  /// Each row is a window into one pool of random values, which fills a large cache at the speed of a copy.
  void fill_rows(const HostTensor& tensor, Format format, const std::function<bool(const Dims&)>& wanted) {
    if (tensor.elements() == 0) return;
    Dims rows = tensor.shape();
    const std::int64_t extent = std::exchange(rows[rows.size() - 1], 1);
    std::vector<double> values(static_cast<std::size_t>(round_up(extent * 2 + (1 << 16), quant_block)));
    for (double& value : values) value = normal();
    const std::vector<double> quantised = quantise_row(format, values);
    const HostTensor pool(tensor.dtype(), {std::ssize(quantised)});
    for (std::int64_t i = 0; i < pool.elements(); ++i) pool.set(i, quantised[static_cast<std::size_t>(i)]);

    const std::int64_t unit = is_block_format(format) ? block_bytes(format) : 1;
    const auto width = static_cast<std::int64_t>(size_of(tensor.dtype()));
    for (std::int64_t row = 0; row < tensor.elements() / extent; ++row) {
      const std::int64_t start = below((pool.elements() - extent) / unit) * unit;
      if (wanted(unravel(row, rows)))
        std::copy_n(pool.bytes().data() + start * width, extent * width, tensor.bytes().data() + row * extent * width);
    }
  }

  const Problem* problem_;
  Shape shape_;
  std::vector<double> params_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  Counts q_lens_, kv_lens_, pages_, entry_of_page_;
  Symbols symbols_;
  std::vector<HostTensor> declared_;
  HostTensors inputs_;
};

void check_tokens(const Shape& shape) {
  if (shape.batch * std::max(shape.q_len, shape.kv_len) > int32_max)
    reject("the shape {} has more than 2^31 tokens", shape.text());
}

}  // namespace

Workload synthesise(const Spec& spec, const Shape& shape, const Params& params, Lengths lengths, std::uint64_t seed) {
  check_tokens(shape);
  const Spec sized = with_dims(spec, shape.dims);
  const Problem problem = make_problem(sized, shape, lengths);
  return {sized, Synthesiser(problem, shape, params, lengths, seed).run(Rows::filled), params};
}

std::optional<Outline> outline(const Spec& spec, const Shape& shape, const Params& params, double most_bytes) {
  check_tokens(shape);
  const Spec sized = with_dims(spec, shape.dims);
  const Problem problem = make_problem(sized, shape);
  Synthesiser synthesiser(problem, shape, params, Lengths::equal, 1);
  if (synthesiser.bytes_needed(Rows::left_out) > most_bytes) return std::nullopt;
  HostTensors owned = synthesiser.run(Rows::left_out);
  Tensors tensors = views_of(owned);
  for (const Operand& operand : problem.operands) {
    if (operand.present && operand.use != Operand::Use::output && operand.has_rows())
      tensors.set(operand.name, synthesiser.outline_of(operand));
  }
  return Outline{sized, std::move(owned), std::move(tensors)};
}

}  // namespace attnjit
