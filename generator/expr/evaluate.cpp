#include "generator/expr/evaluate.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "attnjit/tensor.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit {
namespace {

std::int64_t floor_div(std::int64_t x, std::int64_t y) { return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0); }

std::int64_t compute_integer(Op op, std::int64_t x, std::int64_t y) {
  switch (op) {
    case Op::add:
      return x + y;
    case Op::sub:
      return x - y;
    case Op::mul:
      return x * y;
    case Op::floor_div:
      return y == 0 ? 0 : floor_div(x, y);
    case Op::mod:
      return y == 0 ? 0 : x - floor_div(x, y) * y;
    case Op::abs:
      return std::abs(x);
    case Op::bit_and:
      return x & y;
    case Op::bit_or:
      return x | y;
    case Op::bit_xor:
      return x ^ y;
    case Op::bit_not:
      return ~x;
    case Op::shl:
      return x << (y & 31);
    case Op::shr:
      return x >> (y & 31);
    default:
      fail("internal: '{}' on ints", name_of(op));
  }
}

double compute_real(Op op, double x, double y) {
  switch (op) {
    case Op::add:
      return x + y;
    case Op::sub:
      return x - y;
    case Op::mul:
      return x * y;
    case Op::div:
      return x / y;
    case Op::pow:
      return std::pow(x, y);
    case Op::abs:
      return std::abs(x);
    case Op::exp:
      return std::exp(x);
    case Op::exp2:
      return std::exp2(x);
    case Op::log:
      return std::log(x);
    case Op::log2:
      return std::log2(x);
    case Op::sqrt:
      return std::sqrt(x);
    case Op::tanh:
      return std::tanh(x);
    case Op::sin:
      return std::sin(x);
    case Op::cos:
      return std::cos(x);
    case Op::floor:
      return std::floor(x);
    case Op::ceil:
      return std::ceil(x);
    case Op::log1p:
      return std::log1p(x);
    case Op::erf:
      return std::erf(x);
    default:
      fail("internal: '{}' on floats", name_of(op));
  }
}

double saturate(double value) {
  return std::isnan(value) ? 0 : std::clamp<double>(std::trunc(value), int32_min, int32_max) + 0.0;
}

}  // namespace

double round_to_float(double value) { return static_cast<float>(value); }

double compute(Op op, Type type, double x, double y) {
  switch (op) {
    case Op::eq:
      return x == y ? 1 : 0;
    case Op::lt:
      return x < y ? 1 : 0;
    case Op::le:
      return x <= y ? 1 : 0;
    case Op::min:
      return std::fmin(x, y);
    case Op::max:
      return std::fmax(x, y);
    case Op::to_float:
      return x;
    case Op::to_int:
      return saturate(x);
    default:
      break;
  }
  if (type == Type::real) return compute_real(op, x, y);
  const auto result =
      static_cast<std::int32_t>(compute_integer(op, static_cast<std::int64_t>(x), static_cast<std::int64_t>(y)));
  return type == Type::boolean ? result & 1 : result;
}

Evaluator::Evaluator(Expr root, const Environment& environment) : environment_(&environment) {
  std::unordered_map<Expr, std::size_t> positions;
  for (const Expr node : schedule({root})) {
    positions.emplace(node, instructions_.size());
    Instruction& instruction = instructions_.emplace_back(Instruction{node, {}});
    for (const Expr arg : node->args) instruction.args.push_back(positions.at(arg));
  }
  results_.resize(instructions_.size());
}

double Evaluator::operator()(const Variables& variables) {
  for (std::size_t i = 0; i < instructions_.size(); ++i) {
    const auto& [node, args] = instructions_[i];
    double& result = results_[i];
    switch (node->op) {
      case Op::constant:
        result = node->value;
        break;
      case Op::variable:
        result = variables[static_cast<Var>(node->index)];
        break;
      case Op::param:
        result = environment_->param(node->index);
        break;
      case Op::extent:
        result = static_cast<double>(environment_->extent(node->index, static_cast<int>(node->value)));
        break;
      case Op::load:
        result = load(instructions_[i]);
        break;
      case Op::select:
        result = results_[args[results_[args[0]] != 0 ? 1 : 2]];
        break;
      default:
        result = compute(node->op, node->args.back()->type, results_[args.front()], results_[args.back()]);
    }
    if (node->type == Type::real && !node.depends_on(uses(Var::s))) result = round_to_float(result);
  }
  return results_.back();
}

double Evaluator::load(const Instruction& instruction) const {
  const auto& [node, args] = instruction;
  std::array<std::int64_t, Dims::max_rank + 2> indices{};  // A summary has two axes more than its tensor.
  for (std::size_t axis = 0; axis < args.size(); ++axis) {
    const std::int64_t extent = environment_->extent(node->index, static_cast<int>(axis));
    if (extent == 0) return 0;
    indices[axis] = std::clamp<std::int64_t>(static_cast<std::int64_t>(results_[args[axis]]), 0, extent - 1);
  }
  const double value = environment_->element(node->index, std::span(indices).first(args.size()));
  if (node->type == Type::boolean) return value != 0 ? 1 : 0;
  return node->type == Type::integer ? saturate(value) : value;
}

}  // namespace attnjit
