// Moves, logic, shifts, bit fields, and conversions between integers.

#include <algorithm>
#include <bit>

#include "instructions/lanewise.h"

namespace attnjit::emulator {
namespace {

u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

/// `mode` is the width of a part.
void pack(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) {
    u64 whole = 0;
    for (std::size_t part = instruction.operands.size() - 1; part > 0; --part) {
      whole = whole << instruction.mode | (warp.get(instruction.operands[part], lane) & low_bits(instruction.mode));
    }
    warp.set(instruction.operands[0], lane, whole);
  });
}

void unpack(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) {
    u64 whole = warp.get(instruction.operands.back(), lane);
    for (std::size_t part = 0; part + 1 < instruction.operands.size(); ++part, whole >>= instruction.mode) {
      warp.set(instruction.operands[part], lane, whole);
    }
  });
}

template <class U>
void copy(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<U> values = warp.lanes<U>(instruction.operands[1]);
  warp.commit(instruction.operands[0], values, active);
}

Handler decode_move(Decoder& d) {
  const Type type = d.instruction.type;
  Handler handler = type.width == 64 ? copy<u64> : copy<u32>;
  for (const Handler split : {unpack, pack}) {
    const std::size_t parts = std::max<std::size_t>(d.peek().items.size(), 1);
    if (parts == 1) {
      d.operands({type});
    } else {
      d.instruction.mode = type.width / parts;
      d.values({Type::Kind::bits, static_cast<std::uint8_t>(d.instruction.mode)}, parts);
      handler = split;
    }
  }
  if (handler == copy<u32>) d.instruction.role = Role::move;
  return handler;
}

template <class Result, class Source>
void convert_integer(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<Source>& source = warp.lanes<Source>(instruction.operands[1]);
  const Type from = instruction.source_type;
  const Type to = instruction.type;
  Lanes<Result> result{};
  for (int lane = 0; lane < warp_size; ++lane)
    result[lane] = static_cast<Result>(extend(extend(source[lane], from), to));
  if (instruction.saturate) {
    const __int128_t highest = low_bits(to.width - (to.is_signed() ? 1 : 0));
    const __int128_t lowest = to.is_signed() ? -highest - 1 : 0;
    for (int lane = 0; lane < warp_size; ++lane) {
      const u64 bits = extend(source[lane], from);
      const __int128_t value = from.is_signed() ? __int128_t{static_cast<std::int64_t>(bits)} : __int128_t{bits};
      result[lane] = static_cast<Result>(std::clamp(value, lowest, highest));
    }
  }
  warp.commit(instruction.operands[0], result, active);
}

Handler decode_conversion(Decoder& d) {
  d.instruction.saturate = d.take("sat");
  d.values(d.instruction.type);
  d.values(d.instruction.source_type);
  const bool wide_source = d.instruction.operands[1].wide;
  if (d.instruction.operands[0].wide) return wide_source ? convert_integer<u64, u64> : convert_integer<u64, u32>;
  return wide_source ? convert_integer<u32, u64> : convert_integer<u32, u32>;
}

template <class T>
u64 extract_field(T value, u32 start, u32 length) {
  constexpr u32 top = width_of<T> - 1;
  const u32 inside = start > top ? 0 : std::min(length, top + 1 - start);
  const u64 field = static_cast<u64>(value >> std::min(start, top)) & low_bits(inside);
  const bool negative = std::is_signed_v<T> && length > 0 && ((value >> std::min(start + length - 1, top)) & 1) != 0;
  return negative ? field | ~low_bits(inside) : field;
}

/// The position of the highest bit that differs from the sign, or -1.
template <class T>
int highest_bit(T value) {
  auto bits = static_cast<std::make_unsigned_t<T>>(value);
  if (std::is_signed_v<T> && (bits >> (width_of<T> - 1)) != 0) bits = ~bits;
  return static_cast<int>(std::bit_width(bits)) - 1;
}

u32 permute(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> (4 * i);
    const u32 byte = ((selector & 4) != 0 ? high : low) >> (8 * (selector & 3)) & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
  }
  return result;
}

u32 look_up(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c) & -((table >> row) & 1);
  }
  return result;
}

template <bool Left, bool Clamp>
Handler funnel_shift(Decoder& d) {
  return lanewise<u32, u32, u32, u32>(d, [](u32 low, u32 high, u32 amount) {
    const u32 by = Clamp ? std::min(amount, 32U) : amount & 31;
    return (u64{high} << 32 | low) >> (Left ? 32 - by : by);
  });
}

template <class U>
Handler decode_unsigned(Decoder& d) {
  if (d.is("and")) return lanewise<U, U, U>(d, [](U a, U b) { return a & b; });
  if (d.is("or")) return lanewise<U, U, U>(d, [](U a, U b) { return a | b; });
  if (d.is("xor")) return lanewise<U, U, U>(d, [](U a, U b) { return a ^ b; });
  if (d.is("not")) return lanewise<U, U>(d, [](U a) { return ~a; });
  if (d.is("selp")) return lanewise<U, U, U, u32>(d, [](U a, U b, u32 first) { return first != 0 ? a : b; });
  if (d.is("shl")) return lanewise<U, U, u32>(d, [](U a, u32 by) { return by < width_of<U> ? a << by : 0; });
  if (d.is("popc")) return lanewise<u32, U>(d, [](U a) { return std::popcount(a); });
  if (d.is("clz")) return lanewise<u32, U>(d, [](U a) { return std::countl_zero(a); });
  if (d.is("brev")) {
    return lanewise<U, U>(d, [](U a) {
      U reversed = 0;
      for (int bit = 0; bit < width_of<U>; ++bit, a >>= 1) reversed = reversed << 1 | (a & 1);
      return reversed;
    });
  }
  if (d.is("bfi")) {
    return lanewise<U, U, U, u32, u32>(d, [](U field, U base, u32 start, u32 length) -> u64 {
      if ((start & 0xFF) >= width_of<U>) return base;
      const u64 mask = low_bits(length & 0xFF) << (start & 0xFF);
      return (base & ~mask) | ((field << (start & 0xFF)) & mask);
    });
  }
  return nullptr;
}

template <class T>
Handler decode_typed(Decoder& d) {
  if (d.is("shr")) {
    return lanewise<T, T, u32>(d, [](T a, u32 by) {
      return by < width_of<T> || std::is_signed_v<T> ? a >> std::min<u32>(by, width_of<T> - 1) : 0;
    });
  }
  if constexpr (sizeof(T) >= 4) {
    if (d.is("bfe")) {
      return lanewise<T, T, u32, u32>(d,
                                      [](T a, u32 at, u32 size) { return extract_field(a, at & 0xFF, size & 0xFF); });
    }
    if (d.is("bfind") && d.take("shiftamt")) {
      return lanewise<u32, T>(d, [](T a) { return highest_bit(a) < 0 ? -1 : width_of<T> - 1 - highest_bit(a); });
    }
    if (d.is("bfind")) return lanewise<u32, T>(d, [](T a) { return highest_bit(a); });
  }
  return nullptr;
}

}  // namespace

Handler decode_bits(Decoder& d) {
  const Type type = d.instruction.type;
  if (d.is("cvt")) {
    return d.types().size() != 2 || type.is_float() || d.types()[1].is_float() ? nullptr : decode_conversion(d);
  }
  if (d.types().size() != 1) return nullptr;
  if (d.is("mov")) return decode_move(d);
  if (d.is("not") && type == pred) return lanewise<u32, u32>(d, [](u32 a) { return a ^ 1; });
  if (d.is("prmt")) return lanewise<u32, u32, u32, u32>(d, [](u32 a, u32 b, u32 c) { return permute(a, b, c); });
  if (d.is("lop3")) {
    return lanewise<u32, u32, u32, u32, u32>(d, [](u32 a, u32 b, u32 c, u32 table) { return look_up(a, b, c, table); });
  }
  if (d.is("bmsk") && d.take("clamp")) {
    return lanewise<u32, u32, u32>(d, [](u32 start, u32 length) { return start < 32 ? low_bits(length) << start : 0; });
  }
  if (d.is("shf")) {
    const bool clamp = d.take_one_of({"wrap", "clamp"}) == 1;
    if (d.take("l")) return clamp ? funnel_shift<true, true>(d) : funnel_shift<true, false>(d);
    if (d.take("r")) return clamp ? funnel_shift<false, true>(d) : funnel_shift<false, false>(d);
  }
  if (const Handler handler = type.width == 64 ? decode_unsigned<u64>(d) : decode_unsigned<u32>(d)) return handler;
  return with_integer(type, [&]<class T>(T) { return decode_typed<T>(d); });
}

}  // namespace attnjit::emulator
