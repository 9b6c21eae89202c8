// setp, set and testp.

#include <cmath>

#include "instructions/formats.h"
#include "instructions/lanewise.h"

namespace attnjit::emulator {
namespace {

/// The low bits of `mode` are the outcomes for which a comparison holds. A Combination sits above them.
enum Outcome : std::uint8_t { less = 1, equal = 2, more = 4, unordered = 8 };
enum class Combination : std::uint8_t { none, both, either, one };
constexpr int combination_shift = 4;

template <class T, class Values>
Lanes<u32> holds(const Values& a, const Values& b, u32 accepted) {
  Lanes<u32> result;  // Every lane is set.
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto x = static_cast<T>(a[lane]);
    const auto y = static_cast<T>(b[lane]);
    const u32 ordered = (x < y ? less : 0) | (x == y ? equal : 0) | (x > y ? more : 0);
    result[lane] = ((ordered == 0 ? u32{unordered} : ordered) & accepted) != 0 ? 1 : 0;
  }
  return result;
}

void combine(Warp& warp, const Instruction& instruction, Lanes<u32>& values) {
  const auto combination = static_cast<Combination>(instruction.mode >> combination_shift);
  if (combination == Combination::none) return;
  const Mask other = warp.truth(instruction.operands.back());
  for (int lane = 0; lane < warp_size; ++lane) {
    const u32 bit = (other >> lane) & 1;
    if (combination == Combination::both) values[lane] &= bit;
    if (combination == Combination::either) values[lane] |= bit;
    if (combination == Combination::one) values[lane] ^= bit;
  }
}

void finish(Warp& warp, const Instruction& instruction, Mask active, Lanes<u32>& result) {
  Lanes<u32> opposite = result;
  for (u32& value : opposite) value ^= 1;
  combine(warp, instruction, result);
  combine(warp, instruction, opposite);
  if (instruction.type != pred) {
    for (u32& value : result) value *= instruction.type == f32 ? std::bit_cast<u32>(1.0F) : ~0U;
  }
  warp.commit(instruction.operands[0], result, active);
  warp.commit(instruction.operands[1], opposite, active);
}

template <class T>
void compare(Warp& warp, const Instruction& instruction, Mask active) {
  Lanes<u32> result =
      holds<T>(warp.lanes<T>(instruction.operands[2]), warp.lanes<T>(instruction.operands[3]), instruction.mode);
  finish(warp, instruction, active, result);
}

void compare_any_floats(Warp& warp, const Instruction& instruction, Mask active) {
  const auto read = [&](int index) {
    return read_floats(warp, instruction.operands[index], instruction.source_type, 0, instruction.flush);
  };
  Lanes<u32> result = holds<double>(read(2), read(3), instruction.mode);
  finish(warp, instruction, active, result);
}

Handler decode_set(Decoder& d) {
  Instruction& instruction = d.instruction;
  const Type type = instruction.source_type;
  if (d.is("setp")) instruction.type = pred;
  if (type.packed != 1 || (d.is("set") && instruction.type.width != 32)) return nullptr;
  // In this order, a comparison's position plus one is the set of its outcomes.
  int position =
      d.take_one_of({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (position < 0) position = d.take_one_of({"lo", "eq", "ls", "hi", "ne", "hs"});
  if (position < 0) return nullptr;
  const int combination = d.take_one_of({"and", "or", "xor"}) + 1;
  instruction.mode = (position + 1) | combination << combination_shift;
  instruction.flush = d.take("ftz");
  d.result_pair(instruction.type);
  d.operands({type, type});
  if (combination != 0) d.operands({pred});
  if (type.is_float()) return type == f32 && !instruction.flush ? compare<float> : compare_any_floats;
  return with_integer(type, []<class T>(T) -> Handler { return compare<T>; });
}

template <class T>
Handler decode_class_test(Decoder& d) {
  if (d.take("finite")) return lanewise<u32, T>(d, [](T a) { return std::isfinite(a); });
  if (d.take("infinite")) return lanewise<u32, T>(d, [](T a) { return std::isinf(a); });
  if (d.take("number")) return lanewise<u32, T>(d, [](T a) { return !std::isnan(a); });
  if (d.take("notanumber")) return lanewise<u32, T>(d, [](T a) { return std::isnan(a); });
  return nullptr;
}

}  // namespace

Handler decode_comparison(Decoder& d) {
  if (d.is("setp") || d.is("set")) return decode_set(d);
  if (d.is("testp")) return d.instruction.type == f64 ? decode_class_test<double>(d) : decode_class_test<float>(d);
  return nullptr;
}

}  // namespace attnjit::emulator
