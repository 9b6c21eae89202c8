#include "tests/differential/random_inputs.h"

#include <algorithm>
#include <set>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "tests/support/helpers.h"

namespace attnjit::test {
namespace {

bool is_cache(std::string_view name) { return name == "k" || name == "v" || name == "k_pe"; }
bool is_scales(std::string_view name) { return name.ends_with("_scales"); }
bool is_poisoned(std::span<const std::byte> bytes) {
  return std::ranges::count(bytes, std::byte{0xff}) == std::ssize(bytes);
}

/// The tensor with `extent` slices along an axis, each a copy of the one that `source` names.
HostTensor resliced(const HostTensor& tensor, std::size_t axis, std::int64_t extent,
                    const std::function<std::int64_t(std::int64_t)>& source = std::identity()) {
  Dims shape = tensor.shape();
  shape[axis] = extent;
  const HostTensor result(tensor.dtype(), shape);
  const std::int64_t run = tensor.view().stride(axis) * static_cast<std::int64_t>(size_of(tensor.dtype()));
  for (std::int64_t i = 0; i * run < std::ssize(result.bytes()); ++i) {
    const std::int64_t from = i / extent * tensor.shape()[axis] + source(i % extent);
    std::copy_n(tensor.bytes().data() + from * run, run, result.bytes().data() + i * run);
  }
  return result;
}

class Variation {
 public:
  Variation(const Spec& spec, const Shape& shape, const Dice& fixed, const Dice& free)
      : fixed_(fixed),
        free_(free),
        shape_(shape),
        result_{synthesise(spec, shape, {{"factor", 0.5 + free_.fraction()}, {"count", free_.between(-20, 90)}},
                           fixed_.one_in(4) ? Lengths::equal : Lengths::uneven, free_.bits())},
        inputs_(result_.workload.inputs),
        modes_(spec.definition()->modes) {}

  /// All throws of `fixed_` come first, and their number does not depend on `free_`.
  RandomInputs make() {
    choose_tensors();
    choose_scales();
    choose_types();
    if (free_.one_in(3)) spoil_indices();
    if (free_.one_in(6)) shorten_axis();
    if (free_.one_in(8)) spoil_queries();
    if (free_.one_in(5)) repeat_slices();
    poison_unused_scales();
    return std::move(result_);
  }

 private:
  Problem problem() const { return HostBinding(result_.workload).problem(); }

  void choose_tensors() {
    const bool has_queries = inputs_.contains("q");
    if (modes_.kind == Kind::merge) choose_parts();
    if (inputs_.contains("page_table") && fixed_.one_in(3)) flatten_page_table();
    for (const auto& [offsets, lengths] : {std::pair{"q_offsets", "q_lens"}, {"kv_offsets", "kv_lens"}}) {
      if (!inputs_.contains(offsets) || !fixed_.one_in(3)) continue;
      const HostTensor& starts = inputs_.at(offsets);
      fill(inputs_.emplace(lengths, HostTensor(DType::i32, {shape_.batch})).first->second, [&](std::int64_t b) {
        return std::ceil((starts.get(b + 1) - starts.get(b)) * std::min(1.0, 2 * free_.fraction()));
      });
    }
    if (has_queries && modes_.kv_layout == Layout::ring && fixed_.one_in(5)) {
      fill_unused_storage();
      inputs_.erase("kv_lens");
    }
    for (const Operand& operand : problem().operands) {
      for (std::size_t axis = 0; axis < operand.axes.size(); ++axis) {
        const bool shared = operand.axes[axis].may_be_one && operand.use != Operand::Use::updated &&
                            fixed_.one_in(operand.name.starts_with("k_pe") || operand.name == "indices" ? 2 : 8);
        if (shared && operand.present) cut(operand.name, axis, 1);
      }
    }
  }

  /// Any number of inputs of any rank, some of which saw no key.
  void choose_parts() {
    Dims shape = {free_.size(20)};
    for (std::int64_t axes = fixed_.between(0, 5); axes > 0; --axes) shape.push_back(free_.size(axes == 1 ? 20 : 3));
    const HostTensor lses = inputs_.at("lses") = HostTensor(DType::f32, shape);
    const std::int64_t dim = shape_.dims.at("head_dim");
    shape.push_back(dim);
    const HostTensor values = std::exchange(inputs_.at("outs"), HostTensor(inputs_.at("outs").dtype(), shape));
    const double level = free_.pick({0, -300, 300});
    fill(lses, [&](std::int64_t) { return free_.one_in(4) ? -infinity : level + 8 * free_.fraction(); });
    fill(inputs_.at("outs"), [&](std::int64_t i) {
      return lses.get(i / dim) == -infinity ? std::nan("") : values.get(i % values.elements());
    });
  }

  /// Each sequence keeps the entries that it uses, and perhaps one more.
  void flatten_page_table() {
    const HostTensor table = inputs_.at("page_table");
    const HostTensor offsets(DType::i32, {shape_.batch + 1});
    std::vector<double> entries;
    offsets.set(0, 0);
    for (std::int64_t b = 0; b < shape_.batch; ++b) {
      const auto keys = static_cast<std::int64_t>(inputs_.at("kv_lens").get(b));
      const std::int64_t used = ceil_div(keys, shape_.dims.at("page_size")) + free_.between(0, 1);
      for (std::int64_t i = 0; i < std::min(used, table.shape()[1]); ++i)
        entries.push_back(table.get(b * table.shape()[1] + i));
      offsets.set(b + 1, static_cast<double>(entries.size()));
    }
    inputs_.emplace("page_offsets", offsets);
    fill(inputs_.at("page_table") = HostTensor(DType::i32, {std::ssize(entries)}),
         [&](std::int64_t i) { return entries[static_cast<std::size_t>(i)]; });
  }

  void choose_scales() {
    for (const auto& [name, tensor] : inputs_) {
      if (is_scales(name)) fill(tensor, [&](std::int64_t) { return 0.5 + free_.fraction(); });
    }
  }

  void choose_types() {
    for (const Operand& operand : problem().operands) {
      if (!inputs_.contains(operand.name) || operand.accepted.size() == 1 || !fixed_.one_in(3)) continue;
      HostTensor& tensor = inputs_.at(operand.name);
      const HostTensor before = std::exchange(tensor, HostTensor(fixed_.pick(operand.accepted), tensor.shape()));
      for (std::int64_t i = 0; i < tensor.elements(); ++i) set_index(tensor, i, before.get(i));
    }
  }

  /// In an unsigned tensor, a negative entry becomes one that is out of range too.
  static void set_index(const HostTensor& tensor, std::int64_t i, double value) {
    if (value < 0 && tensor.dtype() == DType::u32) value = 0x1p32 + std::max(value, -0x1p30);
    if (value < 0 && tensor.dtype() == DType::u64) value = 0x1p63;
    tensor.set(i, value);
  }

  /// Gives every row of the caches a key, since any may come into use.
  void fill_unused_storage() {
    if (modes_.kind == Kind::append) return;
    for (const auto& [name, tensor] : inputs_) {
      if (!is_cache(name) || tensor.elements() == 0) continue;
      const std::size_t row =
          static_cast<std::size_t>(tensor.shape()[tensor.shape().size() - 1]) * size_of(tensor.dtype());
      std::vector<std::size_t> used;
      std::vector<std::size_t> unused;
      for (std::size_t at = 0; at < tensor.bytes().size(); at += row)
        (is_poisoned(tensor.bytes().subspan(at, row)) ? unused : used).push_back(at);
      if (used.empty()) std::ranges::fill(tensor.bytes(), std::byte{0});
      for (const std::size_t at : used.empty() ? used : unused)
        std::copy_n(&tensor.bytes()[free_.pick(used)], row, &tensor.bytes()[at]);
    }
  }

  double out_of_range() {
    const double far = free_.pick({0x1p31 - 1, 0x1p31 - 2, 0x1p31 - 100, 0x1p31, 0x1p32, 0x1p32 + 1, 0x1p30, 0x1p28,
                                   0x1p26, 1431655766.0, 0x1p62, 1e6});
    return free_.pick({far, far, -far, -1.0});
  }

  void spoil_indices() {
    // Lists that only lose entries leave the NaN of unused storage in place, where a kernel must not take it up.
    const bool only_hides = free_.one_in(2);
    if (!only_hides) fill_unused_storage();
    for (const auto& [name, tensor] : inputs_) {
      const bool is_list = name == "page_table" || name == "indices" || name == "slots";
      const bool is_length = name.ends_with("_lens") || name.ends_with("_offsets");
      // The weights of a ring have a column for every token so far.
      if (name == "kv_lens" && modes_.kv_layout == Layout::ring && modes_.pass == Pass::weights) continue;
      if (!(is_list || (is_length && !only_hides)) || free_.one_in(3)) continue;
      const int rarity = free_.pick({1, 2, 3, 10});
      const bool stays_near = !only_hides && free_.one_in(2);
      double largest = 0;
      for (std::int64_t i = 0; i < tensor.elements(); ++i) largest = std::max(largest, std::min(tensor.get(i), 1e4));
      for (std::int64_t i = 0; i < tensor.elements(); ++i) {
        if (!free_.one_in(rarity)) continue;
        set_index(tensor, i, stays_near ? std::floor((largest + 4) * free_.fraction()) - 1 : out_of_range());
      }
      if (stays_near && (name == "indices" || name == "slots")) result_.has_one_answer = false;  // Not distinct.
      if (name == "q_offsets") sort_or_overlap(tensor);
      // Sequences that share keys add to the same gradients at once.
      if (name == "kv_offsets" && modes_.pass == Pass::backward) sort_or_overlap(tensor);
      // At a far position, one rounding of a RoPE frequency gives any angle.
      if (name == "kv_lens" && modes_.kv_layout == Layout::ring && modes_.rope != Rope::none)
        result_.has_one_answer = false;
    }
  }

  void sort_or_overlap(const HostTensor& offsets) {
    std::vector<double> values;
    for (std::int64_t i = 0; i < offsets.elements(); ++i) values.push_back(offsets.get(i));
    if (free_.one_in(2)) std::ranges::sort(values);
    fill(offsets, [&](std::int64_t i) { return values[static_cast<std::size_t>(i)]; });
    if (!std::ranges::is_sorted(values)) result_.has_one_answer = false;  // A row may be in two sequences.
  }

  void cut(const std::string& name, std::size_t axis, std::int64_t extent) {
    HostTensor& tensor = inputs_.at(name);
    if (extent < tensor.shape()[axis]) tensor = resliced(tensor, axis, extent);
  }

  /// Cuts one size short in every tensor, often to nothing. The lengths and lists stay, and so point beyond it.
  void shorten_axis() {
    const HostBinding host(result_.workload);
    const auto symbol = static_cast<Symbol>(free_.between(0, static_cast<int>(Symbol::list)));
    const std::int64_t size =
        free_.one_in(2) ? 0 : free_.between(0, std::max<std::int64_t>(host.binding().symbols[symbol], 0));
    for (const Operand& operand : host.problem().operands) {
      for (std::size_t i = 0; i < operand.axes.size() && inputs_.contains(operand.name); ++i) {
        const Axis& axis = operand.axes[i];
        if (axis.rule == Axis::Rule::symbol && axis.symbol == symbol) cut(operand.name, i, size + axis.extent);
      }
    }
  }

  /// A row's NaN must reach no other row.
  void spoil_queries() {
    if (!inputs_.contains("q") || inputs_.at("q").elements() == 0) return;
    const HostTensor& q = inputs_.at(modes_.pass == Pass::backward && free_.one_in(2) ? "grad_out" : "q");
    for (std::int64_t count = free_.size(8); count > 0; --count) {
      const std::int64_t i = free_.between(0, q.elements() - 1);
      q.set(i, std::nan(""));
      // A payload of all ones can reach the output, and would there mark an element as never written.
      q.bytes()[static_cast<std::size_t>(i) * size_of(q.dtype())] = std::byte{0xc0};
    }
  }

  void repeat_slices() {
    fill_unused_storage();
    for (const Operand& operand : problem().operands) {
      const bool must_differ =
          operand.name == "slots" || operand.name.starts_with("lse") || operand.name.starts_with("out");
      if (!operand.present || operand.use != Operand::Use::input || must_differ || !free_.one_in(3)) continue;
      // A stride of zero within rows would take another kernel, and within a list would repeat its entries.
      const bool keeps_last = operand.has_rows() || operand.name == "indices";
      HostTensor& tensor = inputs_.at(operand.name);
      const auto axis = static_cast<std::size_t>(free_.between(0, std::ssize(operand.axes) - (keeps_last ? 2 : 1)));
      tensor = resliced(tensor, axis, tensor.shape()[axis], [](std::int64_t) { return 0; });
      result_.repeated_axes.emplace(operand.name, axis);
    }
  }

  /// The scales of a slot that holds no key are unused storage too.
  void poison_unused_scales() {
    const HostBinding host(result_.workload);
    const Problem& problem = host.problem();
    // A short row of i8 can have every bit set by chance.
    if (!problem.has_queries() || problem.geometry.head_dim < 16) return;
    std::set<std::int64_t> unused;
    for_each_slot(problem.operand("k"), inputs_.at("k"), [&](std::int64_t slot, std::span<std::byte> row) {
      if (is_poisoned(row)) unused.insert(slot);
    });
    for (const auto& [name, tensor] : inputs_) {
      if (!is_scales(name) || tensor.shape()[0] == 1) continue;
      for_each_slot(problem.operand(name), tensor, [&](std::int64_t slot, std::span<std::byte> row) {
        if (unused.contains(slot)) std::ranges::fill(row, std::byte{0xff});
      });
    }
  }

  Dice fixed_, free_;
  Shape shape_;
  RandomInputs result_;
  HostTensors& inputs_;
  Modes modes_;
};

}  // namespace

RandomInputs random_inputs(const Spec& spec, const Shape& shape, const Dice& fixed, Dice free) {
  return Variation(spec, shape, fixed, free).make();
}

void for_each_slot(const Operand& operand, const HostTensor& tensor,
                   const std::function<void(std::int64_t, std::span<std::byte>)>& visit) {
  Dims rows = tensor.shape();
  const auto bytes = static_cast<std::size_t>(std::exchange(rows[rows.size() - 1], 1)) * size_of(tensor.dtype());
  const auto token = static_cast<std::size_t>(std::max(operand.axis_of(Axis::Role::token), 0));
  const bool has_outer = operand.axis_of(Axis::Role::outer) == 0;
  for (std::size_t row = 0; row * bytes < tensor.bytes().size(); ++row) {
    const Dims position = unravel(static_cast<std::int64_t>(row), rows);
    visit((has_outer ? position[0] * rows[token] : 0) + position[token], tensor.bytes().subspan(row * bytes, bytes));
  }
}

}  // namespace attnjit::test
