#include "generator/cpu/mlir/value.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/ranges.h>

#include "generator/cpu/mlir/builder.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

std::vector<int> consecutive(int first, int count) {
  std::vector<int> numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Brings the operands to one type, and returns their builder.
Builder& unify(std::vector<Value>& operands, Builder* builder = nullptr, int lanes = 1) {
  const bool all_literal = std::ranges::all_of(operands, &Value::is_literal);
  ValueType type{Scalar::i1, lanes};
  for (const Value& operand : operands) {
    if (!operand.is_literal()) builder = &operand.builder();
    if (!operand.is_literal() || all_literal)
      type = {std::max(type.scalar, operand.type().scalar), std::max(type.lanes, operand.lanes())};
  }
  if (builder == nullptr) fail("internal: an operation on literals alone");
  for (Value& operand : operands) {
    if (!operand.is_literal() && operand.type().is_float() != type.is_float()) fail("internal: an int meets a float");
    operand = builder->coerce(operand, type);
  }
  return *builder;
}

bool either_is_float(const Value& x, const Value& y) { return (x.is_literal() ? y : x).type().is_float(); }

Value arithmetic(std::string_view on_ints, std::string_view on_floats, const Value& x, const Value& y) {
  return elementwise(either_is_float(x, y) ? on_floats : on_ints, {x, y});
}

Value compare(std::string_view on_ints, std::string_view on_floats, const Value& x, const Value& y) {
  std::vector operands = {x, y};
  Builder& builder = unify(operands);
  const ValueType type = operands[0].type();
  return builder.emit({Scalar::i1, type.lanes}, fmt::format("arith.cmp{} {}, {}, {} : {}", type.is_float() ? 'f' : 'i',
                                                            type.is_float() ? on_floats : on_ints, operands[0].name(),
                                                            operands[1].name(), type.text()));
}

Value cast(std::string_view operation, const Value& x, Scalar scalar) {
  const ValueType result{scalar, x.lanes()};
  if (result == x.type()) return x;
  return x.builder().emit(result,
                          fmt::format("arith.{} {} : {} to {}", operation, x.name(), x.type().text(), result.text()));
}

}  // namespace

int bytes_of(Scalar scalar) { return std::array{1, 1, 2, 4, 8, 2, 2, 4, 8}[static_cast<std::size_t>(scalar)]; }

std::string ValueType::text() const {
  const char* name =
      std::array{"i1", "i8", "i16", "i32", "i64", "bf16", "f16", "f32", "!llvm.ptr"}[static_cast<std::size_t>(scalar)];
  return lanes == 1 ? name : fmt::format("vector<{}x{}>", lanes, name);
}

Value Value::to(Scalar scalar) const {
  const bool wider = scalar > type_.scalar;
  const bool to_float = ValueType{scalar}.is_float();
  if (type_.is_float() != to_float) return cast(to_float ? "sitofp" : "fptosi", *this, scalar);
  if (to_float) return cast(wider ? "extf" : "truncf", *this, scalar);
  return cast(wider ? "extsi" : "trunci", *this, scalar);
}

Value Value::zero_extended(Scalar scalar) const { return cast("extui", *this, scalar); }

Value Value::bits_as(Scalar scalar) const {
  const ValueType result{scalar, type_.lanes * bytes_of(type_.scalar) / bytes_of(scalar)};
  if (result == type_) return *this;
  return builder_->emit(result, fmt::format("llvm.bitcast {} : {} to {}", name_, type_.text(), result.text()));
}

Value Value::broadcast(int lanes) const {
  if (lanes == type_.lanes) return *this;
  const ValueType result{type_.scalar, lanes};
  return builder_->emit(result, fmt::format("vector.broadcast {} : {} to {}", name_, type_.text(), result.text()));
}

Value Value::ramp(int lanes) const {
  if (lanes == 1) return *this;
  const ValueType result{type_.scalar, lanes};
  return *this + builder_->emit(result, fmt::format("arith.constant dense<[{}]> : {}",
                                                    fmt::join(consecutive(0, lanes), ", "), result.text()));
}

Value elementwise(std::string_view operation, std::vector<Value> operands) {
  Builder& builder = unify(operands);
  std::string text(operation);
  for (const Value& operand : operands)
    text += fmt::format("{} {}", &operand == operands.data() ? "" : ",", operand.name());
  return builder.emit(operands[0].type(), fmt::format("{} : {}", text, operands[0].type().text()));
}

Value intrinsic(std::string_view name, const std::vector<Value>& operands) {
  std::vector<std::string> names;
  std::vector<std::string> types;
  for (const Value& operand : operands) {
    names.push_back(operand.name());
    types.push_back(operand.type().text());
  }
  return operands[0].builder().emit(
      operands[0].type(), fmt::format("llvm.call_intrinsic \"{}\"({}) : ({}) -> {}", name, fmt::join(names, ", "),
                                      fmt::join(types, ", "), types[0]));
}

Value operator+(const Value& x, const Value& y) { return arithmetic("arith.addi", "arith.addf", x, y); }
Value operator-(const Value& x, const Value& y) { return arithmetic("arith.subi", "arith.subf", x, y); }
Value operator*(const Value& x, const Value& y) { return arithmetic("arith.muli", "arith.mulf", x, y); }
Value operator/(const Value& x, const Value& y) { return arithmetic("arith.divui", "arith.divf", x, y); }
Value operator%(const Value& x, const Value& y) { return elementwise("arith.remui", {x, y}); }
Value operator&(const Value& x, const Value& y) { return elementwise("arith.andi", {x, y}); }
Value operator|(const Value& x, const Value& y) { return elementwise("arith.ori", {x, y}); }
Value operator^(const Value& x, const Value& y) { return elementwise("arith.xori", {x, y}); }
Value operator~(const Value& x) { return x ^ -1; }
Value operator<<(const Value& x, const Value& y) { return elementwise("arith.shli", {x, y}); }
Value operator>>(const Value& x, const Value& y) { return elementwise("arith.shrsi", {x, y}); }
Value operator<(const Value& x, const Value& y) { return compare("slt", "olt", x, y); }
Value operator<=(const Value& x, const Value& y) { return compare("sle", "ole", x, y); }
Value equal(const Value& x, const Value& y) { return compare("eq", "oeq", x, y); }
Value min(const Value& x, const Value& y) {
  return either_is_float(x, y) ? select(x < y, x, y) : elementwise("arith.minsi", {x, y});
}
Value max(const Value& x, const Value& y) {
  return either_is_float(x, y) ? select(y < x, x, y) : elementwise("arith.maxsi", {x, y});
}

Value select(const Value& condition, const Value& x, const Value& y) {
  std::vector operands = {x, y};
  Builder& builder = unify(operands, &condition.builder(), condition.lanes());
  const ValueType type = operands[0].type();
  return builder.emit(
      type, fmt::format("arith.select {}, {}, {} : {}{}", condition.name(), operands[0].name(), operands[1].name(),
                        condition.lanes() > 1 ? condition.type().text() + ", " : "", type.text()));
}

Value abs(const Value& x) { return elementwise("math.absf", {x}); }

Value fma(const Value& x, const Value& y, const Value& addend) {
  return std::max({x.lanes(), y.lanes(), addend.lanes()}) > 1 ? elementwise("vector.fma", {x, y, addend})
                                                              : x * y + addend;
}

Value pick_lanes(const Value& x, const Value& y, const std::vector<int>& lanes) {
  return x.builder().emit({x.type().scalar, static_cast<int>(lanes.size())},
                          fmt::format("vector.shuffle {}, {} [{}] : {}, {}", x.name(), y.name(), fmt::join(lanes, ", "),
                                      x.type().text(), y.type().text()));
}

Value slice(const Value& x, int first, int lanes) {
  if (lanes == x.lanes()) return x;
  if (lanes > 1) return pick_lanes(x, x, consecutive(first, lanes));
  const ValueType result{x.type().scalar};
  return x.builder().emit(
      result, fmt::format("vector.extract {}[{}] : {} from {}", x.name(), first, result.text(), x.type().text()));
}

Value padded_with_zeros(const Value& x, int lanes) {
  std::vector<int> picked = consecutive(0, x.lanes());
  picked.resize(static_cast<std::size_t>(lanes), std::max(x.lanes(), 2));
  const Value vector = x.broadcast(picked.back());
  return pick_lanes(vector, x.builder().constant(0, x.type().scalar, vector.lanes()), picked);
}

Value vector_of(const std::vector<Value>& scalars) {
  Value vector = scalars[0].broadcast(static_cast<int>(scalars.size()));
  for (std::size_t lane = 1; lane < scalars.size(); ++lane) {
    vector = vector.builder().emit(
        vector.type(), fmt::format("vector.insert {}, {}[{}] : {} into {}", scalars[lane].name(), vector.name(), lane,
                                   scalars[lane].type().text(), vector.type().text()));
  }
  return vector;
}

Value reduce(Value x, Value (*fold)(const Value&, const Value&)) {
  for (int half = x.lanes() / 2; half > 0; half /= 2) x = fold(slice(x, 0, half), slice(x, half, half));
  return x;
}

Value any(const Value& condition) {
  if (condition.lanes() == 1) return condition;
  return condition.builder().emit(
      {Scalar::i1}, fmt::format("vector.reduction <or>, {} : {} into i1", condition.name(), condition.type().text()));
}

std::vector<Value> transpose(std::vector<Value> vectors) {
  const int lanes = vectors[0].lanes();
  // Each round swaps one bit of the vector's number with that bit of the lane's.
  for (int bit = 1; bit < lanes; bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : lanes + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (int i = 0; i < lanes; ++i) {
      if ((i & bit) != 0) continue;
      Value& first = vectors[static_cast<std::size_t>(i)];
      Value& second = vectors[static_cast<std::size_t>(i | bit)];
      const Value swapped = pick_lanes(first, second, low);
      second = pick_lanes(first, second, high);
      first = swapped;
    }
  }
  return vectors;
}

Pointer Pointer::operator+(const Value& elements) const {
  if (elements.is_literal() && elements.literal() == 0) return *this;
  Builder& builder = address_.builder();
  const Value offset = builder.coerce(elements, {Scalar::i64, elements.lanes()});
  const ValueType result{Scalar::ptr, std::max(address_.lanes(), offset.lanes())};
  return {builder.emit(result, fmt::format("llvm.getelementptr {}[{}] : ({}, {}) -> {}, {}", address_.name(),
                                           offset.name(), address_.type().text(), offset.type().text(), result.text(),
                                           ValueType{element_}.text())),
          element_};
}

// Every access has an alignment of one byte: callers' tensors may start anywhere, and no target is slower for it.
Value Pointer::load(int lanes) const {
  Builder& builder = address_.builder();
  if (address_.lanes() == 1) {
    const ValueType result{element_, lanes};
    return builder.emit(
        result, fmt::format("llvm.load {} {{alignment = 1 : i64}} : !llvm.ptr -> {}", address_.name(), result.text()));
  }
  const ValueType result{element_, address_.lanes()};
  const Value all = builder.coerce(1, {Scalar::i1, result.lanes});
  return builder.emit(
      result, fmt::format("llvm.intr.masked.gather {}, {} {{alignment = 1 : i32}} : ({}, {}) -> {}", address_.name(),
                          all.name(), address_.type().text(), all.type().text(), result.text()));
}

void Pointer::store(const Value& value) const {
  Builder& builder = address_.builder();
  const Value stored = builder.coerce(value, {element_, std::max(value.lanes(), address_.lanes())});
  if (address_.lanes() == 1) {
    builder.line(fmt::format("llvm.store {}, {} {{alignment = 1 : i64}} : {}, !llvm.ptr", stored.name(),
                             address_.name(), stored.type().text()));
    return;
  }
  const Value all = builder.coerce(1, {Scalar::i1, stored.lanes()});
  builder.line(fmt::format("llvm.intr.masked.scatter {}, {}, {} {{alignment = 1 : i32}} : {}, {} into {}",
                           stored.name(), address_.name(), all.name(), stored.type().text(), all.type().text(),
                           address_.type().text()));
}

void Pointer::prefetch() const {
  address_.builder().line(
      fmt::format("\"llvm.intr.prefetch\"({}) <{{cache = 1 : i32, hint = 2 : i32, rw = 0 : i32}}> : (!llvm.ptr) -> ()",
                  address_.name()));
}

}  // namespace attnjit::cpu
