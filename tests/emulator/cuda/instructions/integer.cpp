// Integer arithmetic.

#include <algorithm>

#include "instructions/lanewise.h"

namespace attnjit::emulator {
namespace {

template <class T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, __int128_t, std::conditional_t<sizeof(T) == 4, std::int64_t, std::int32_t>>,
    std::conditional_t<sizeof(T) == 8, __uint128_t, std::conditional_t<sizeof(T) == 4, u64, u32>>>;

template <class T>
Doubled<T> full_product(T a, T b) {
  return Doubled<T>{a} * b;
}

template <class T>
u64 high_product(T a, T b) {
  return static_cast<u64>(full_product(a, b) >> width_of<T>);
}

enum CarryMode : std::uint8_t { carry_in = 1, carry_out = 2, subtracts = 4, low_half = 8, high_half = 16 };

void add_with_carry(Warp& warp, const Instruction& instruction, Mask active) {
  const Type type = instruction.type;
  const Type raw{Type::Kind::bits, type.width};
  const u32 mode = instruction.mode;
  for_each_lane(active, [&](int lane) {
    u32& carry = warp.rows[carry_row].words[lane];
    const auto factor = [&](int index) -> __uint128_t {
      const u64 value = extend(warp.get(instruction.operands[index], lane), type);
      return type.is_signed() ? static_cast<__uint128_t>(static_cast<std::int64_t>(value)) : value;
    };
    __uint128_t first = factor(1);
    if ((mode & (low_half | high_half)) != 0) first = first * factor(2) >> ((mode & high_half) != 0 ? type.width : 0);
    first = extend(static_cast<u64>(first), raw);
    const __uint128_t second =
        __uint128_t{extend(warp.get(instruction.operands.back(), lane), raw)} + ((mode & carry_in) != 0 ? carry : 0);
    const __uint128_t total = (mode & subtracts) != 0 ? first - second : first + second;
    warp.set(instruction.operands[0], lane, static_cast<u64>(total));
    if ((mode & carry_out) != 0) carry = static_cast<u32>(total >> type.width) & 1;
  });
}

Handler decode_carry(Decoder& d) {
  u32 mode = d.is("addc") || d.is("subc") || d.is("madc") ? carry_in : 0;
  if (d.take("cc")) mode |= carry_out;
  if (mode == 0) return nullptr;
  const Type type = d.instruction.type;
  d.operands({type, type, type});
  if (d.is("sub") || d.is("subc")) mode |= subtracts;
  if (d.is("mad") || d.is("madc")) {
    mode |= d.take_one_of({"lo", "hi"}) == 1 ? high_half : low_half;
    d.operands({type});
  }
  d.instruction.mode = mode;
  return add_with_carry;
}

/// Operations whose low bits depend on neither the sign nor the bits above.
template <class U>
Handler decode_wrapping(Decoder& d) {
  if (d.is("add")) return lanewise<U, U, U>(d, [](U a, U b) { return a + b; });
  if (d.is("sub")) return lanewise<U, U, U>(d, [](U a, U b) { return a - b; });
  if (d.is("neg")) return lanewise<U, U>(d, [](U a) { return -a; });
  if (d.is("mul") && d.take("lo")) return lanewise<U, U, U>(d, [](U a, U b) { return a * b; });
  if (d.is("mad") && d.take("lo")) return lanewise<U, U, U, U>(d, [](U a, U b, U c) { return a * b + c; });
  return nullptr;
}

template <class T>
Handler decode_typed(Decoder& d) {
  using U = std::make_unsigned_t<Stored<T>>;
  if (d.is("min")) return lanewise<T, T, T>(d, [](T a, T b) { return a < b ? a : b; });
  if (d.is("max")) return lanewise<T, T, T>(d, [](T a, T b) { return a < b ? b : a; });
  if (d.is("mul") && d.take("hi")) return lanewise<T, T, T>(d, [](T a, T b) { return high_product(a, b); });
  if (d.is("mad") && d.take("hi")) {
    return lanewise<T, T, T, T>(d, [](T a, T b, T c) { return high_product(a, b) + static_cast<u64>(c); });
  }
  // The quotient by zero is unspecified, and the lowest value over -1 wraps. Neither may stop the host.
  if (d.is("div")) {
    return lanewise<T, T, T>(d, [](T a, T b) {
      if (std::is_signed_v<T> && b == T(-1)) return -static_cast<U>(a);
      return b == 0 ? ~U{0} : static_cast<U>(a / b);
    });
  }
  if (d.is("rem")) {
    return lanewise<T, T, T>(d, [](T a, T b) {
      if (std::is_signed_v<T> && b == T(-1)) return U{0};
      return b == 0 ? ~U{0} : static_cast<U>(a % b);
    });
  }
  if constexpr (std::is_signed_v<T>) {
    if (d.is("abs")) return lanewise<T, T>(d, [](T a) { return a < 0 ? -static_cast<U>(a) : static_cast<U>(a); });
  }
  if constexpr (sizeof(T) < 8) {
    using W = std::make_unsigned_t<Doubled<T>>;
    if (d.is("mul") && d.take("wide")) return lanewise<W, T, T>(d, [](T a, T b) { return full_product(a, b); });
    if (d.is("mad") && d.take("wide")) {
      return lanewise<W, T, T, W>(d, [](T a, T b, W c) { return static_cast<W>(full_product(a, b)) + c; });
    }
  }
  if constexpr (sizeof(T) == 4) {
    if (d.is("mul24") && d.take("lo")) {
      return lanewise<T, T, T>(d, [](T a, T b) { return full_product<T>((a << 8) >> 8, (b << 8) >> 8); });
    }
    if (d.is("sad")) {
      return lanewise<U, T, T, U>(d, [](T a, T b, U c) { return c + U(std::max(a, b)) - U(std::min(a, b)); });
    }
  }
  return nullptr;
}

}  // namespace

Handler decode_integer(Decoder& d) {
  const Type type = d.instruction.type;
  if (d.types().size() != 1 || type.is_float() || type.width < 16) return nullptr;
  if (const Handler handler = decode_carry(d)) return handler;
  if (const Handler handler = type.width == 64 ? decode_wrapping<u64>(d) : decode_wrapping<u32>(d)) return handler;
  return with_integer(type, [&]<class T>(T) { return decode_typed<T>(d); });
}

}  // namespace attnjit::emulator
