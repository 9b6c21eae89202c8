#include "generator/language/scales.h"

#include <algorithm>
#include <array>
#include <limits>

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit {
namespace {

bool is_group_index(Expr index) {
  return index.is(Var::d) ||
         (index->op == Op::floor_div && index->args[0].is(Var::d) && !index->args[1].depends_on(~scope::dims));
}

/// Other indices could give one entry to two tokens, or scatter a group along its row.
bool has_plain_indices(Expr entry) {
  const std::vector<Expr>& indices = entry->args;
  const auto is_plain = [](Expr index) {
    return index.is(Var::slot) || index.is(Var::kv_h) || is_group_index(index) || index.constant().value_or(-1) >= 0;
  };
  return entry->op == Op::load && entry->type == Type::real && std::ranges::all_of(indices, is_plain) &&
         std::ranges::count_if(indices, is_group_index) <= 1;
}

bool may_coincide(Expr first, Expr second) {
  const auto may_be_equal = [](Expr x, Expr y) { return x == y || !x.constant() || !y.constant(); };
  return first->index == second->index && std::ranges::equal(first->args, second->args, may_be_equal);
}

}  // namespace

Expr ComputedScale::group_index() const {
  const auto index = std::ranges::find_if(entry->args, is_group_index);
  return index == entry->args.end() ? Expr() : *index;
}

std::vector<ComputedScale> computed_scales(const Definition& definition) {
  const Modes& modes = definition.modes;
  std::vector<ComputedScale> scales;
  if (modes.kind != Kind::append || !modes.absmax_scales) return scales;
  const auto add = [&](const char* cache, std::optional<Format> format, Expr formula) {
    if (formula.depends_on(uses(Var::slot))) scales.push_back({cache, format.value_or(Format::f32), formula});
  };
  add("k", modes.k_dtype, definition.formulas.k_scale);
  if (!modes.value_is_key) add("v", modes.v_dtype, definition.formulas.v_scale);
  return scales;
}

std::string objection_to(const std::vector<ComputedScale>& scales) {
  if (scales.empty()) return "absmax needs a k_scale or v_scale that reads a tensor at 'slot'";
  for (const auto& [cache, format, entry] : scales) {
    if (format != Format::e4m3 && format != Format::e5m2 && format != Format::i8)
      return fmt::format("absmax needs a {}_dtype of e4m3, e5m2 or i8", cache);
    if (!has_plain_indices(entry)) {
      return fmt::format(
          "absmax needs a {}_scale that only reads a float tensor, at 'slot' and any of 'kv_h', 'd // GROUP' and "
          "constants",
          cache);
    }
  }
  const bool shared = scales.size() == 2 && may_coincide(scales[0].entry, scales[1].entry);
  return shared ? "absmax needs separate entries for k_scale and v_scale" : "";
}

double largest_value(Format format) {
  static constexpr std::array<double, 6> by_format = {
      std::numeric_limits<float>::max(), 65504, 0x1.fep127, 448, 57344, 127};
  return by_format.at(static_cast<std::size_t>(format));
}

double least_normal(Format format) { return format == Format::f16 ? 0x1p-14 : 0x1p-126; }

}  // namespace attnjit
