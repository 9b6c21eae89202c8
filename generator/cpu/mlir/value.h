#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::cpu {

class Builder;

enum class Scalar : std::uint8_t { i1, i8, i16, i32, i64, bf16, f16, f32, ptr };
int bytes_of(Scalar scalar);

struct ValueType {
  Scalar scalar = Scalar::i64;
  int lanes = 1;  ///< One is a scalar.

  bool is_float() const { return scalar == Scalar::f16 || scalar == Scalar::f32; }
  std::string text() const;
  bool operator==(const ValueType&) const = default;
};

/// A value in the kernel being printed. Using an operator prints the operation.
/// A number takes the type of the other operand, a scalar is broadcast, and a narrower int is sign-extended.
class Value {
 public:
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): numbers are operands.
  template <std::integral Integer>
  Value(Integer literal) : literal_(static_cast<double>(literal)) {}
  Value(double literal) : type_{Scalar::f32}, literal_(literal) {}
  // NOLINTEND(google-explicit-constructor)
  Value(Builder& builder, std::string name, ValueType type) : builder_(&builder), name_(std::move(name)), type_(type) {}

  bool is_literal() const { return builder_ == nullptr; }
  Builder& builder() const { return *builder_; }
  const std::string& name() const { return name_; }
  ValueType type() const { return type_; }
  int lanes() const { return type_.lanes; }
  double literal() const { return literal_; }

  /// Converts the number. Ints count as signed, and floats must be in range.
  Value to(Scalar scalar) const;
  Value zero_extended(Scalar scalar) const;
  /// Elements of another size give a vector another count of lanes.
  Value bits_as(Scalar scalar) const;
  Value broadcast(int lanes) const;
  /// This scalar plus 0, 1, ... in successive lanes.
  Value ramp(int lanes) const;

 private:
  Builder* builder_ = nullptr;
  std::string name_;
  ValueType type_;
  double literal_ = 0;
};

/// Indices from `begin` to before `end`.
struct Span {
  Value begin, end;
};
/// Indices from `lo` to `hi`, both included.
struct Range {
  Value lo, hi;
};

Value operator+(const Value& x, const Value& y);
Value operator-(const Value& x, const Value& y);
Value operator*(const Value& x, const Value& y);
/// On ints, `/` and `%` are unsigned.
Value operator/(const Value& x, const Value& y);
Value operator%(const Value& x, const Value& y);
Value operator&(const Value& x, const Value& y);
Value operator|(const Value& x, const Value& y);
Value operator^(const Value& x, const Value& y);
Value operator~(const Value& x);
Value operator<<(const Value& x, const Value& y);
Value operator>>(const Value& x, const Value& y);
Value operator<(const Value& x, const Value& y);
Value operator<=(const Value& x, const Value& y);
inline Value operator>(const Value& x, const Value& y) { return y < x; }
inline Value operator>=(const Value& x, const Value& y) { return y <= x; }
Value equal(const Value& x, const Value& y);
Value select(const Value& condition, const Value& x, const Value& y);
/// On floats these give `y` if either is NaN, which is one instruction.
Value min(const Value& x, const Value& y);
Value max(const Value& x, const Value& y);
inline Value clamp(const Value& x, const Value& lo, const Value& hi) { return min(max(x, lo), hi); }
inline Value ceil_div(const Value& x, const Value& y) { return (x + y - 1) / y; }
Value abs(const Value& x);  ///< Of floats.
Value fma(const Value& x, const Value& y, const Value& addend);

/// An operation whose operands and result have one type, by its MLIR name.
Value elementwise(std::string_view operation, std::vector<Value> operands);
/// One of LLVM's, whose result has the type of its first operand.
Value intrinsic(std::string_view name, const std::vector<Value>& operands);
/// Picks from the lanes of `x` followed by those of `y`.
Value pick_lanes(const Value& x, const Value& y, const std::vector<int>& lanes);
Value slice(const Value& x, int first, int lanes);
Value padded_with_zeros(const Value& x, int lanes);
/// Has each scalar in a lane.
Value vector_of(const std::vector<Value>& scalars);
/// Folds the lanes with `fold`. Their count must be a power of two.
Value reduce(Value x, Value (*fold)(const Value&, const Value&));
/// Whether a condition holds in some lane.
Value any(const Value& condition);
/// Of a square: as many vectors as lanes.
std::vector<Value> transpose(std::vector<Value> vectors);

/// An address, and the type of the elements there.
class Pointer {
 public:
  Pointer() = default;
  Pointer(Value address, Scalar element) : address_(std::move(address)), element_(element) {}

  const Value& address() const { return address_; }
  Scalar element() const { return element_; }
  Pointer as(Scalar element) const { return {address_, element}; }
  /// A vector of offsets gives a vector of addresses, at which `load` gathers and `store` scatters.
  Pointer operator+(const Value& elements) const;
  Value operator[](const Value& index) const { return (*this + index).load(); }

  Value load(int lanes = 1) const;
  void store(const Value& value) const;
  /// Replaces `lanes` elements by their `map`.
  void update(int lanes, const std::invocable<Value> auto& map) const { store(map(load(lanes))); }
  void prefetch() const;

 private:
  Value address_;
  Scalar element_ = Scalar::i8;
};

}  // namespace attnjit::cpu
