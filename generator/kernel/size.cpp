#include "generator/kernel/size.h"

#include <algorithm>

#include "support/errors.h"
#include "support/views.h"

namespace attnjit {

Size Size::extent(int operand, int axis) {
  Size size;
  size.terms_ = {{Kind::extent, operand, static_cast<std::size_t>(axis)}};
  return size;
}

Size Size::stride(int operand, int axis) {
  Size size = extent(operand, axis);
  size.terms_[0].kind = Kind::stride;
  return size;
}

Size Size::combine(Kind kind, const Size& x, const Size& y) {
  if (x.terms_[0].kind == Kind::constant && y.terms_[0].kind == Kind::constant)
    return compute(kind, x.terms_[0].value, y.terms_[0].value);
  if ((kind == Kind::add && y == 0) || ((kind == Kind::mul || kind == Kind::div) && y == 1)) return x;
  if ((kind == Kind::add && x == 0) || (kind == Kind::mul && x == 1)) return y;
  Size result;
  result.terms_ = {{kind}};
  for (const Size* side : {&x, &y}) result.terms_.insert(result.terms_.end(), side->terms_.begin(), side->terms_.end());
  return result;
}

std::int64_t Size::compute(Kind kind, std::int64_t x, std::int64_t y) {
  std::int64_t result = 0;
  switch (kind) {
    case Kind::div:
      return y == 0 ? 0 : x / y;
    case Kind::min:
      return std::min(x, y);
    case Kind::max:
      return std::max(x, y);
    case Kind::less:
      return x < y ? 1 : 0;
    default:
      if (kind == Kind::add ? __builtin_add_overflow(x, y, &result) : __builtin_mul_overflow(x, y, &result)) {
        reject("the tensors are too large: a size of the launch overflows 64 bits");
      }
      return result;
  }
}

std::int64_t Size::evaluate(const Binding& binding) const {
  std::size_t next = 0;
  return evaluate(binding, next);
}

std::int64_t Size::evaluate(const Binding& binding, std::size_t& next) const {
  const Term& term = terms_[next++];
  if (term.kind == Kind::constant) return term.value;
  if (term.kind == Kind::symbol) return binding.symbols[static_cast<Symbol>(term.value)];
  if (term.kind == Kind::extent || term.kind == Kind::stride) {
    const TensorView& view = *binding.view(static_cast<int>(term.value));
    if (term.kind == Kind::extent) return view.shape[term.axis];
    // An empty tensor is replaced by one element of zero, which every clamped index must reach.
    return view.shape[term.axis] == 1 || has_no_elements(view.shape) ? 0 : view.stride(term.axis);
  }
  const std::int64_t x = evaluate(binding, next);
  return compute(term.kind, x, evaluate(binding, next));
}

std::string Size::describe(const Problem& problem) const {
  std::size_t next = 0;
  return describe(problem, next);
}

std::string Size::describe(const Problem& problem, std::size_t& next) const {
  static constexpr std::array kinds = {"", "", "extent", "stride", "add", "mul", "div", "min", "max", "less"};
  static constexpr std::array symbols = {"batch", "q_tokens",   "kv_tokens", "pages", "table",
                                         "list",  "least_span", "most_span", "round", "keys"};
  const Term& term = terms_[next++];
  const char* function = kinds[static_cast<std::size_t>(term.kind)];
  if (term.kind == Kind::constant) return std::to_string(term.value);
  if (term.kind == Kind::symbol) return symbols.at(static_cast<std::size_t>(term.value));
  if (term.kind <= Kind::stride)
    return fmt::format("{}({}, {})", function, problem.operand(static_cast<int>(term.value)).name, term.axis);
  const std::string x = describe(problem, next);
  return fmt::format("{}({}, {})", function, x, describe(problem, next));
}

}  // namespace attnjit
