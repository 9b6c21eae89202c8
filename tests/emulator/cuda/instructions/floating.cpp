// Floating-point arithmetic, and conversions to or from floats.

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "instructions/formats.h"
#include "instructions/lanewise.h"

namespace attnjit::emulator {
namespace {

/// The indirect call keeps the compiler from moving arithmetic across the change of mode.
void run_rounded(Warp& warp, const Instruction& instruction, Mask active) {
  std::fesetround(instruction.rounding);
  instruction.rounded(warp, instruction, active);
  std::fesetround(FE_TONEAREST);
}

/// `choice` counts through nearest, zero, down and up.
Handler with_rounding(Decoder& d, int choice, Handler handler) {
  if (choice <= 0) return handler;
  d.instruction.rounding = std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}.at(choice);
  d.instruction.rounded = handler;
  return run_rounded;
}

void apply_limits(Lanes<double>& values, const Instruction& instruction) {
  if (instruction.saturate) {
    for (double& value : values) value = value > 0 ? std::min(value, 1.0) : 0;
  }
  if (instruction.relu) {
    for (double& value : values) value = value < 0 ? 0 : value;
  }
}

void write_bits(Warp& warp, Operand operand, const Lanes<u64>& bits, Mask active) {
  if (operand.wide) return warp.commit(operand, bits, active);
  Lanes<u32> narrow{};
  for (int lane = 0; lane < warp_size; ++lane) narrow[lane] = static_cast<u32>(bits[lane]);
  warp.commit(operand, narrow, active);
}

/// Writes a result whose elements come from `compute(element)`.
template <class Compute>
void write_floats(Warp& warp, const Instruction& instruction, Mask active, bool flush, bool keep_finite,
                  const Compute& compute) {
  const Type type = instruction.type;
  Lanes<u64> bits{};
  for (int element = 0; element < type.packed; ++element) {
    Lanes<double> values = compute(element);
    apply_limits(values, instruction);
    const Lanes<u64> part = encode_floats(values, type, flush, keep_finite);
    for (int lane = 0; lane < warp_size; ++lane) bits[lane] |= part[lane] << (element * type.width);
  }
  write_bits(warp, instruction.operands[0], bits, active);
}

template <class Operation, class T>
T call(T a, T b, T c) {
  if constexpr (std::is_invocable_v<Operation, T>) {
    return Operation()(a);
  } else if constexpr (std::is_invocable_v<Operation, T, T>) {
    return Operation()(a, b);
  } else {
    return Operation()(a, b, c);
  }
}

/// An operation's source operand; one that it does not have repeats the last.
Operand source(const Instruction& instruction, std::size_t index) {
  return instruction.operands[std::min(index, instruction.operands.size() - 1)];
}

/// Every type but f32 is computed in double precision, then rounded.
void run_in_double(Warp& warp, const Instruction& instruction, Mask active,
                   double (*operation)(double, double, double)) {
  write_floats(warp, instruction, active, instruction.flush, false, [&](int element) {
    const auto read = [&](std::size_t index) {
      return read_floats(warp, source(instruction, index), instruction.type, element, instruction.flush);
    };
    Lanes<double> a = read(1);
    const Lanes<double> b = read(2);
    const Lanes<double> c = read(3);
    for_each_lane(active, [&](int lane) { a[lane] = operation(a[lane], b[lane], c[lane]); });
    return a;
  });
}

template <class Operation, bool Flush>
void run_in_single(Warp& warp, const Instruction& instruction, Mask active) {
  const float* const a = warp.lanes<float>(source(instruction, 1)).data();
  const float* const b = warp.lanes<float>(source(instruction, 2)).data();
  const float* const c = warp.lanes<float>(source(instruction, 3)).data();
  Lanes<float> result;  // Every lane is set.
  for (int lane = 0; lane < warp_size; ++lane) {
    result[lane] = Flush ? flushed(call<Operation>(flushed(a[lane]), flushed(b[lane]), flushed(c[lane])))
                         : call<Operation>(a[lane], b[lane], c[lane]);
  }
  if (instruction.saturate) {
    for (float& value : result) value = value > 0 ? std::min(value, 1.0F) : 0;
  }
  warp.commit(instruction.operands[0], result, active);
}

template <class Operation>
Handler arithmetic(Decoder& d, Operation) {
  const Type type = d.instruction.type;
  d.operands({type, type});
  if (!std::is_invocable_v<Operation, float>) d.operands({type});
  if (std::is_invocable_v<Operation, float, float, float>) d.operands({type});
  d.instruction.flush = d.take("ftz");
  d.instruction.saturate = d.take("sat");
  d.instruction.relu = type.width == 16 && d.take("relu");
  d.ignore({"approx", "full"});
  Handler handler = [](Warp& warp, const Instruction& instruction, Mask active) {
    run_in_double(warp, instruction, active, call<Operation, double>);
  };
  if (type == f32) handler = d.instruction.flush ? run_in_single<Operation, true> : run_in_single<Operation, false>;
  return with_rounding(d, d.take_one_of({"rn", "rz", "rm", "rp"}), handler);
}

/// Unlike fmax, this orders -0 below +0.
template <class T>
T greater(T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
  const auto tie = std::bit_cast<T>(std::bit_cast<Bits>(a) & std::bit_cast<Bits>(b));
  const T larger = a > b || std::isnan(b) ? a : b;
  return a == b ? tie : larger;
}

Handler decode_arithmetic(Decoder& d) {
  if (d.is("add")) return arithmetic(d, [](auto a, auto b) { return a + b; });
  if (d.is("sub")) return arithmetic(d, [](auto a, auto b) { return a - b; });
  if (d.is("mul")) return arithmetic(d, [](auto a, auto b) { return a * b; });
  if (d.is("div")) return arithmetic(d, [](auto a, auto b) { return a / b; });
  if (d.is("fma") || d.is("mad")) return arithmetic(d, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (d.is("neg")) return arithmetic(d, [](auto a) { return -a; });
  if (d.is("abs")) return arithmetic(d, [](auto a) { return std::abs(a); });
  if (d.is("copysign")) return arithmetic(d, [](auto sign, auto size) { return std::copysign(size, sign); });
  if (d.is("max") && d.take("NaN")) {
    return arithmetic(d, [](auto a, auto b) { return std::isunordered(a, b) ? a + b : greater(a, b); });
  }
  if (d.is("min") && d.take("NaN")) {
    return arithmetic(d, [](auto a, auto b) { return std::isunordered(a, b) ? a + b : -greater(-a, -b); });
  }
  if (d.is("max")) return arithmetic(d, [](auto a, auto b) { return greater(a, b); });
  if (d.is("min")) return arithmetic(d, [](auto a, auto b) { return -greater(-a, -b); });
  if (d.is("rcp")) return arithmetic(d, [](auto a) { return 1 / a; });
  if (d.is("sqrt")) return arithmetic(d, [](auto a) { return std::sqrt(a); });
  if (d.is("rsqrt")) return arithmetic(d, [](auto a) { return 1 / std::sqrt(a); });
  if (d.is("ex2")) return arithmetic(d, [](auto a) { return std::exp2(a); });
  if (d.is("lg2")) return arithmetic(d, [](auto a) { return std::log2(a); });
  if (d.is("sin")) return arithmetic(d, [](auto a) { return std::sin(a); });
  if (d.is("cos")) return arithmetic(d, [](auto a) { return std::cos(a); });
  if (d.is("tanh")) {
    d.require_sm(75);
    return arithmetic(d, [](auto a) { return std::tanh(a); });
  }
  return nullptr;
}

enum ConversionMode : std::uint8_t { to_whole_number = 1, keeps_finite = 2 };

double integer_to_double(u64 bits, Type from, Type to) {
  const bool negative = from.is_signed() && static_cast<std::int64_t>(bits) < 0;
  // Rounding to odd first keeps the later rounding to a narrower type correct.
  if (to != f64 && (negative ? -bits : bits) >> 53 != 0 && (bits & 0x7FF) != 0) bits = (bits & ~u64{0x7FF}) | 0x800;
  return negative ? static_cast<double>(static_cast<std::int64_t>(bits)) : static_cast<double>(bits);
}

Lanes<double> read_conversion_source(Warp& warp, const Instruction& instruction, int element) {
  const Type from = instruction.source_type;
  // Of two sources, the first fills the high element.
  const Operand operand = instruction.operands[from.packed == 2 ? 1 : instruction.operands.size() - 1 - element];
  Lanes<double> values{};
  if (from.is_float()) {
    values = read_floats(warp, operand, from, from.packed == 2 ? element : 0, instruction.flush && from == f32);
  } else {
    for (int lane = 0; lane < warp_size; ++lane) {
      values[lane] = integer_to_double(extend(warp.get(operand, lane), from), from, instruction.type);
    }
  }
  if ((instruction.mode & to_whole_number) != 0) {
    for (double& value : values) value = std::nearbyint(value);
  }
  return values;
}

void convert_to_float(Warp& warp, const Instruction& instruction, Mask active) {
  write_floats(warp, instruction, active, instruction.flush && instruction.type == f32,
               (instruction.mode & keeps_finite) != 0,
               [&](int element) { return read_conversion_source(warp, instruction, element); });
}

void convert_to_integer(Warp& warp, const Instruction& instruction, Mask active) {
  const Type to = instruction.type;
  const int value_bits = to.width - (to.is_signed() ? 1 : 0);
  const double limit = std::ldexp(1.0, value_bits);
  const u64 of_nan = to.width == 64 || instruction.source_type == f64 ? extend(u64{1} << (to.width - 1), to) : 0;
  const Lanes<double> values = read_conversion_source(warp, instruction, 0);
  const auto saturated = [&](double value) {
    if (std::isnan(value)) return of_nan;
    if (value >= limit) return ~u64{0} >> (64 - value_bits);
    if (value >= 0) return static_cast<u64>(value);
    return to.is_signed() ? static_cast<u64>(static_cast<std::int64_t>(std::max(value, -limit))) : 0;
  };
  for_each_lane(active, [&](int lane) { warp.set(instruction.operands[0], lane, saturated(values[lane])); });
}

template <float (*Decode)(u32)>
Handler widen(Decoder& d) {
  return lanewise<float, u32>(d, [](u32 bits) { return Decode(bits); });
}

Handler decode_conversion(Decoder& d) {
  Instruction& instruction = d.instruction;
  const Type to = instruction.type;
  const Type from = instruction.source_type;
  for (const Type type : {to, from}) {
    if (type.is_float() && type.width == 8) d.require_sm(89);
  }
  if (to.kind == Type::Kind::bfloat || to.packed == 2) d.require_sm(80);
  instruction.flush = d.take("ftz");
  instruction.saturate = d.take("sat");
  if (to == f32 && from.is_float() && from.width == 16 && !instruction.saturate && !instruction.flush) {
    return from == f16 ? widen<from_f16>(d) : widen<from_bf16>(d);
  }
  d.values(to);
  d.values(from);
  if (to.packed > from.packed) d.values(from);
  instruction.relu = d.take("relu");
  if (d.take("satfinite")) instruction.mode |= keeps_finite;
  int rounding = d.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (rounding >= 0) {
    instruction.mode |= to_whole_number;
  } else {
    rounding = d.take_one_of({"rn", "rz", "rm", "rp"});
  }
  return with_rounding(d, rounding, to.is_float() ? convert_to_float : convert_to_integer);
}

}  // namespace

Handler decode_floating(Decoder& d) {
  if (d.is("cvt") && d.types().size() == 2) return decode_conversion(d);
  if (d.types().size() != 1 || !d.instruction.type.is_float()) return nullptr;
  if (d.instruction.type.kind == Type::Kind::bfloat) d.require_sm(80);
  return decode_arithmetic(d);
}

}  // namespace attnjit::emulator
