#include "generator/cpu/scope.h"

#include "generator/cpu/numerics.h"
#include "generator/expr/expansion.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

/// Flipping a negative dividend's bits before and after an unsigned division rounds it down.
Value floor_div_by_positive(const Value& x, const Value& y) {
  const Value sign = x >> 31;
  return ((x ^ sign) / y) ^ sign;
}

Value floor_div(const Value& x, const Value& y, Expr divisor) {
  if (divisor.constant().value_or(0) > 0) return floor_div_by_positive(x, y);
  // In 64 bits, both negations are exact.
  const Value wide = x.to(Scalar::i64);
  const Value dividend = select(y < 0, 0 - wide, wide);
  const Value sign = dividend >> 63;
  const Value magnitude = select(equal(y, 0), 1, max(y, 0 - y));
  return select(equal(y, 0), 0, ((dividend ^ sign).to(Scalar::i32) / magnitude) ^ sign.to(Scalar::i32));
}

Value saturating_int(const Value& x) {
  constexpr double limit = -static_cast<double>(int32_min);
  const Value in_range = select((x >= -limit) & (x < limit), x, 0).to(Scalar::i32);
  return select(x >= limit, int32_max, select(x < -limit, int32_min, in_range));
}

Pointer locate(Kernel& kernel, Expr node, const std::vector<Value>& indices) {
  const TensorAccess& access = kernel.access(node->index);
  Pointer element = kernel.tensor(node->index);
  // Scalar offsets first, so that a gather's vector of offsets is often loop-invariant.
  for (const bool vectors : {false, true}) {
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if ((indices[axis].lanes() > 1) != vectors) continue;
      const Value last = kernel.size(access.extents[axis] + -1).to(Scalar::i32);
      element = element + max(min(indices[axis], last), 0) * kernel.size(access.strides[axis]);
    }
  }
  return element;
}

Value compute(Expr node, const std::vector<Value>& args) {
  static const std::map<Op, Value (*)(const Value&, const Value&)> operators = {
      {Op::add, operator+ },
       {Op::sub, operator- },
        {Op::mul, operator* },
         {Op::div, operator/ },
          {Op::bit_and, operator& },
           {Op::bit_or, operator| },
            {Op::bit_xor, operator^ }, {Op::eq, equal}, {Op::lt, operator<}, {Op::le, operator<= } };
  const Value& x = args.front();
  const Value& y = args.back();
  if (const auto found = operators.find(node->op); found != operators.end()) return found->second(x, y);
  const bool real = y.type().is_float();
  switch (node->op) {
    case Op::floor_div:
      return floor_div(x, y, node->args[1]);
    case Op::mod:
      return select(equal(y, 0), 0, x - floor_div(x, y, node->args[1]) * y);
    case Op::pow:
      return elementwise("math.powf", args);
    case Op::min:
      return real ? elementwise("arith.minnumf", args) : min(x, y);
    case Op::max:
      return real ? elementwise("arith.maxnumf", args) : max(x, y);
    case Op::abs:
      return real ? abs(x) : max(x, 0 - x);
    case Op::bit_not:
      return ~x;
    case Op::shl:
      return x << (y & 31);
    case Op::shr:
      return x >> (y & 31);
    case Op::select:
      return select(x, args[1], y);
    case Op::to_float:
      return x.to(Scalar::f32);
    case Op::to_int:
      return saturating_int(x);
    case Op::exp2:
      return exp2(x);
    case Op::tanh:
      return tanh(x);
    default:
      return elementwise(fmt::format("math.{}", name_of(node->op)), args);
  }
}

}  // namespace

Scalar scalar_of(Type type) { return std::array{Scalar::i1, Scalar::i32, Scalar::f32}[static_cast<std::size_t>(type)]; }

Value to_language(const Value& stored, DType dtype, Type type) {
  if (type == Type::boolean) return ~equal(stored, 0);
  if (type == Type::real) return dequantise(float_format(dtype), stored);
  if (size_of(dtype) < 4 || dtype == DType::i32)
    return is_signed(dtype) ? stored.to(Scalar::i32) : stored.zero_extended(Scalar::i32);
  if (is_signed(dtype)) return clamp(stored, int32_min, int32_max).to(Scalar::i32);
  return elementwise("arith.minui", {stored, int32_max}).to(Scalar::i32);
}

Scope Scope::with(Var var, const Value& value) const {
  Scope inner = *this;
  const Expr variable = kernel_->hooks().graph->variable(var);
  inner.bind(variable, kernel_->coerce(value, {scalar_of(variable->type), value.lanes()}));
  return inner;
}

Value Scope::elements(Expr expr, const Value& first, int lanes) const {
  if (!expr.depends_on(uses(Var::d))) return (*this)(expr);
  Scope inner = with(Var::d, first.to(Scalar::i32).ramp(lanes));
  // `d // 128` is the same in every lane, so a group's scale needs no gather.
  for (const Expr node : schedule({expr})) {
    if (node->op != Op::floor_div || !node->args[0].is(Var::d)) continue;
    const auto group = static_cast<int>(node->args[1].constant().value_or(0));
    if (group > 0 && group % std::max(lanes, kernel_->lanes()) == 0) inner.bind(node, (first / group).to(Scalar::i32));
  }
  return inner(expr);
}

void Scope::hoist(const std::vector<Expr>& exprs) {
  for (const Expr node : schedule(exprs, [&](Expr known) { return values_.contains(known); })) {
    if (const Expr formula = expansion(node)) {
      hoist({formula});
      bind(node, values_.at(formula));
      continue;
    }
    std::vector<Value> args;
    args.reserve(node->args.size());
    for (const Expr arg : node->args) args.push_back(values_.at(arg));
    switch (node->op) {
      case Op::constant:
        bind(node, kernel_->constant(node->value, scalar_of(node->type)));
        break;
      case Op::variable:
        fail("internal: '{}' is not bound", name_of(static_cast<Var>(node->index)));
      case Op::param:
        bind(node, kernel_->param(node->index, node->type));
        break;
      case Op::extent:
        bind(node, kernel_->size(Size::extent(node->index, static_cast<int>(node->value))).to(Scalar::i32));
        break;
      case Op::load:
        bind(node, to_language(locate(*kernel_, node, args).load(), kernel_->access(node->index).dtype, node->type));
        break;
      default:
        bind(node, compute(node, args));
    }
  }
}

Pointer Scope::address(Expr load) const {
  std::vector<Value> indices;
  for (const Expr index : load->args) indices.push_back((*this)(index));
  return locate(*kernel_, load, indices);
}

Value Scope::operator()(Expr expr) const {
  if (const auto found = values_.find(expr); found != values_.end()) return found->second;
  Scope scratch = *this;  // What is computed here may lie in a block that later code cannot see into.
  scratch.hoist({expr});
  return scratch.values_.at(expr);
}

}  // namespace attnjit::cpu
