#include "generator/analysis/token_order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "generator/analysis/linear.h"
#include "generator/expr/operators.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit {
namespace {

constexpr std::size_t most_axes = 3;
constexpr std::int64_t most_places = 1 << 20;  ///< In a band, for each of which a short sequence pays a little.
constexpr std::size_t largest_mask = 400;
constexpr Uses pair_variables = row_variables | uses(Var::k_idx, Var::s);

/// `position // stride % extent`. A position is `q_idx` or `k_idx` plus what the sequence decides.
struct Coordinate {
  Expr position;
  std::int64_t stride = 1;
  std::int64_t extent = 0;  ///< Zero for no `%`.
};
using Coordinates = std::unordered_map<Expr, Coordinate>;

/// The positive constant by which `node` divides, if it is a quotient (`op` is `floor_div`) or a remainder (`mod`).
std::int64_t divisor_of(Expr node, Op op) {
  if (node->type != Type::integer || node->args.size() != 2) return 0;
  const auto constant = static_cast<std::int64_t>(node->args[1].constant().value_or(0));
  if (constant < 1) return 0;
  if (node->op == op) return constant;
  if (op == Op::floor_div) return node->op == Op::shr && constant < 31 ? std::int64_t{1} << constant : 0;
  return node->op == Op::bit_and && std::has_single_bit(static_cast<std::uint64_t>(constant + 1)) ? constant + 1 : 0;
}

Coordinates find_coordinates(const std::vector<Expr>& roots) {
  Coordinates found;
  for (const auto& [node, slope] : linear_nodes(roots)) {
    const Var own = slope.q == 1 ? Var::q_idx : Var::k_idx;
    if ((slope == Linear{1, 0} || slope == Linear{0, 1}) && !node.depends_on(pair_variables & ~uses(own)))
      found[node] = {node};
  }
  for (const Expr node : schedule(roots)) {
    if (node->args.empty() || !found.contains(node->args[0])) continue;
    const auto [position, stride, extent] = found.at(node->args[0]);
    const std::int64_t quotient = divisor_of(node, Op::floor_div);
    const std::int64_t divisor = std::max(quotient, divisor_of(node, Op::mod));
    if (divisor == 0 || extent % divisor != 0 || stride * divisor > most_places) continue;
    if (quotient == 0) found[node] = {position, stride, divisor};
    if (quotient != 0 && extent != divisor) found[node] = {position, stride * divisor, extent / divisor};
  }
  return found;
}

/// Spells the other ways to write a remainder as remainders of one position.
Expr expose_remainders(Expr root) {
  const auto depends_on_one_side = [](Expr x) {
    return x.depends_on(uses(Var::q_idx)) != x.depends_on(uses(Var::k_idx));
  };
  const auto distributed = [&](Expr dividend, Expr divisor) {
    const bool splits = (dividend->op == Op::add || dividend->op == Op::sub) && !depends_on_one_side(dividend) &&
                        std::ranges::all_of(dividend->args, depends_on_one_side);
    return (splits ? apply(dividend->op, dividend->args[0] % divisor, dividend->args[1] % divisor) : dividend) %
           divisor;
  };
  return root.graph().import(root, [&](Expr node, const std::vector<Expr>& args) {
    if (const std::int64_t divisor = divisor_of(node, Op::mod); divisor > 0 && divisor <= most_places)
      return distributed(args[0], node.like(static_cast<double>(divisor)));
    if (node->op == Op::eq && args[1].is(0) && args[0]->op == Op::mod && divisor_of(args[0], Op::mod) > 0 &&
        args[0]->args[0]->op == Op::abs)
      return equal(distributed(args[0]->args[0]->args[0], args[0]->args[1]), 0);
    if (node->op != Op::sub || args[1]->op != Op::mul) return Expr();
    for (const auto& [quotient, factor] :
         {std::pair{args[1]->args[0], args[1]->args[1]}, {args[1]->args[1], args[1]->args[0]}}) {
      const bool undoes = quotient->op == Op::floor_div && quotient->args == std::vector{args[0], factor};
      if (undoes && divisor_of(quotient, Op::floor_div) > 0) return args[0] % factor;
    }
    return Expr();
  });
}

/// The first position along `var` of which the mask takes a remainder, or null.
Expr grid_position(Expr mask, const Coordinates& coordinates, Var var) {
  for (const Expr node : schedule({mask})) {
    const auto found = coordinates.find(node);
    if (found != coordinates.end() && found->second.extent > 0 && node.depends_on(uses(var)))
      return found->second.position;
  }
  return {};
}

/// One side's tokens, as expressions of the place that `var` counts.
class Places {
 public:
  Places(const TokenOrder& order, Expr position, Var var)
      : position_(position),
        band_tokens_(static_cast<double>(order.tokens_in_band())),
        band_places_(static_cast<double>(order.places_in_band())) {
    Graph& graph = position.graph();
    const Expr start =
        graph.import(position, [&](Expr node, const auto&) { return node.is(var) ? node.like(0) : Expr(); });
    skipped_ = start % band_tokens_;
    const Expr place = graph.variable(var);
    const auto height = static_cast<double>(order.height());
    const double area = std::reduce(order.box.begin(), order.box.end(), 1.0, std::multiplies());
    double inner_places = 1;
    double inner_boxes = area * height;
    std::int64_t stride = 1;
    is_on_grid_ = graph.boolean(true);
    index_ = graph.integer(0);
    for (std::size_t axis = 0; axis < order.grid.size(); ++axis) {
      const int extent = order.box[axis];
      const auto boxes = static_cast<double>(ceil_div(order.grid[axis], extent));
      const Expr digit = digit_of(place, inner_boxes, boxes) * extent + digit_of(place, inner_places, extent);
      if (order.grid[axis] % extent != 0) is_on_grid_ = is_on_grid_ & (digit < order.grid[axis]);
      index_ = index_ + digit * static_cast<double>(stride);
      digits_.emplace_back(stride, digit);
      stride *= order.grid[axis];
      inner_places *= extent;
      inner_boxes *= boxes;
    }
    const Expr outer = place / band_places_ * height + digit_of(place, area, height);
    index_ = index_ + outer * static_cast<double>(stride) - skipped_;
    digits_.emplace_back(stride, outer + start / band_tokens_ * height);
  }

  /// Within the sequence.
  Expr index() const { return index_; }
  Expr is_within(Expr begin, Expr end) const { return is_on_grid_ & (begin <= index_) & (index_ < end); }
  /// The first place of the band of this token.
  Expr begin(Expr token) const { return (token + skipped_) / band_tokens_ * band_places_; }
  /// After the band of the last of these tokens.
  Expr end(Expr tokens) const { return select(tokens > 0, begin(tokens - 1) + band_places_, tokens.like(0)); }

  /// From the digits alone, which the mask analysis bounds sharply on a box. Null unless it consists of whole axes.
  Expr coordinate(const Coordinate& wanted) const {
    const std::int64_t limit = wanted.stride * wanted.extent;
    const auto is_stride = [&](std::int64_t stride) { return std::ranges::count(digits_, stride, &Digit::first) != 0; };
    if (wanted.position != position_ || !is_stride(wanted.stride) || (limit != 0 && !is_stride(limit))) return {};
    Expr sum = index_.like(0);
    for (const auto& [stride, digit] : digits_) {
      const std::int64_t weight = stride / wanted.stride;
      if (weight > 0 && (limit == 0 || stride < limit)) sum = sum + digit * static_cast<double>(weight);
    }
    return sum;
  }

 private:
  using Digit = std::pair<std::int64_t, Expr>;  ///< An axis's stride in tokens, and the coordinate along it.

  static Expr digit_of(Expr place, double stride, double extent) {
    return extent == 1 ? place.like(0) : place / stride % extent;
  }

  Expr position_;
  double band_tokens_, band_places_;
  Expr skipped_;  ///< Positions of the first band that lie before the sequence.
  Expr index_, is_on_grid_;
  std::vector<Digit> digits_;
};

}  // namespace

std::vector<int> token_grid(const Problem& problem) {
  const Modes& modes = problem.modes();
  // A ring's positions reach 2^31, and places may exceed positions.
  if (modes.kind != Kind::attention || modes.pass == Pass::weights || modes.sparse || modes.q_layout != Layout::dense ||
      modes.kv_layout == Layout::ring || schedule({problem.definition->formulas.mask}).size() > largest_mask)
    return {};
  const Hooks hooks(problem);
  const Expr mask = expose_remainders(hooks.mask);
  const Coordinates coordinates = find_coordinates({mask});
  const std::array positions = {grid_position(mask, coordinates, Var::q_idx),
                                grid_position(mask, coordinates, Var::k_idx)};
  if (!positions[0] || !positions[1]) return {};
  // Each stride must divide the next. Where two do not fit, that of a remainder stays.
  std::set<std::int64_t> strides = {1};
  for (const bool of_remainder : {true, false}) {
    for (const Expr node : schedule({mask})) {
      const auto found = coordinates.find(node);
      if (found == coordinates.end() || std::ranges::count(positions, found->second.position) == 0) continue;
      const std::int64_t stride = found->second.stride * (of_remainder ? found->second.extent : 1);
      const auto fits = [&](std::int64_t other) { return stride % other == 0 || other % stride == 0; };
      if (stride > 0 && std::ranges::all_of(strides, fits)) strides.insert(stride);
    }
  }
  if (strides.size() > most_axes + 1) return {};
  std::vector<int> grid;
  for (auto outer = std::next(strides.begin()); outer != strides.end(); ++outer)
    grid.push_back(static_cast<int>(*outer / *std::prev(outer)));
  return grid;
}

std::int64_t TokenOrder::height() const {
  return grain / std::gcd(std::reduce(box.begin(), box.end(), std::int64_t{1}, std::multiplies()), grain);
}

std::int64_t TokenOrder::tokens_in_band() const {
  return std::reduce(grid.begin(), grid.end(), height(), std::multiplies());
}

std::int64_t TokenOrder::places_in_band() const {
  std::int64_t places = height();
  for (std::size_t axis = 0; axis < box.size(); ++axis) places *= round_up(grid[axis], box[axis]);
  return places;
}

std::string TokenOrder::objection() const {
  if (is_natural() || places_in_band() <= most_places) return {};
  return fmt::format("a layer of such boxes has {} places, but may have {}", places_in_band(), most_places);
}

void reorder_tokens(Hooks& hooks, const TokenOrder& order) {
  if (order.is_natural()) return;
  hooks.mask = expose_remainders(hooks.mask);
  const Coordinates coordinates = find_coordinates({hooks.mask, hooks.score});
  const Places queries(order, grid_position(hooks.mask, coordinates, Var::q_idx), Var::q_idx);
  const Places keys(order, grid_position(hooks.mask, coordinates, Var::k_idx), Var::k_idx);
  const auto replace = [&](Expr node, const std::vector<Expr>& /*args*/) {
    if (node.is(Var::q_idx)) return queries.index();
    if (node.is(Var::k_idx)) return keys.index();
    const auto found = coordinates.find(node);
    if (found == coordinates.end()) return Expr();
    return (node.depends_on(uses(Var::q_idx)) ? queries : keys).coordinate(found->second);
  };
  for (Expr* hook : {&hooks.key_outer, &hooks.key_token, &hooks.key_mapped, &hooks.slot, &hooks.scale, &hooks.score,
                     &hooks.mask, &hooks.out_scale, &hooks.rope_pos, &hooks.sink, &hooks.q_row, &hooks.kept,
                     &hooks.kept_scale, &hooks.own_out_scale, &hooks.k_scale, &hooks.v_scale}) {
    if (*hook) *hook = hooks.graph->import(*hook, replace);
  }
  const Expr zero = hooks.graph->integer(0);
  hooks.order = {.token = select(queries.is_within(zero, hooks.span_end), queries.index(), zero - 1),
                 .is_query = queries.is_within(zero, hooks.q_len),
                 .is_key = keys.is_within(hooks.first_key, hooks.kv_len),
                 .tokens = hooks.span_end,
                 .q_len = hooks.q_len};
  hooks.key_mapped = hooks.key_mapped & hooks.order->is_key;
  hooks.span_end = queries.end(hooks.span_end);
  hooks.q_len = queries.end(hooks.q_len);
  hooks.first_key = keys.begin(hooks.first_key);
  hooks.kv_len = keys.end(hooks.kv_len);
}

}  // namespace attnjit
