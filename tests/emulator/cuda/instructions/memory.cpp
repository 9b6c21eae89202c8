// Loads, stores, atomics and address conversion.

#include <cstring>

#include "fault.h"
#include "instructions/formats.h"
#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

constexpr int widest_access = 16;

using Kind = GlobalRaceDetector::Kind;

template <class T, int Count>
void load(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  std::array<Lanes<T>, Count> values{};
  const Operand base = instruction.operands[Count];
  constexpr int bytes = Count * sizeof(T);
  const auto fetch = [&](int lane, const std::byte* place) {
    for (int i = 0; i < Count; ++i) std::memcpy(&values[i][lane], place + i * sizeof(T), sizeof(T));
  };
  if (instruction.space == Space::shared) {
    const Lanes<u32> offsets = block.read_shared(warp, instruction, base, active, bytes);
    const std::byte* const shared = block.shared.data();
    for (int lane = 0; lane < warp_size; ++lane) fetch(lane, shared + offsets[lane]);
  } else {
    Lanes<u32> offsets{};
    Lanes<u64> addresses;  // Those in global memory are set.
    Mask in_shared = 0;    // A generic address may lead anywhere.
    Mask in_global = 0;
    for_each_lane(active, [&](int lane) {
      Space space = instruction.space;
      u64 address = address_in(warp, base, instruction.offsets[0], lane);
      const std::byte* const place = block.locate(space, address, bytes, warp.thread(lane));
      fetch(lane, place);
      addresses[lane] = address;
      in_global |= Mask{space == Space::global} << lane;
      if (space != Space::shared) return;
      offsets[lane] = block.shared_offset(place);
      in_shared |= Mask{1} << lane;
    });
    if (in_shared != 0) block.races.read(warp.index, in_shared, offsets, bytes);
    if (in_global != 0) {
      const Kind kind = instruction.is_strong ? Kind::atomic_read : Kind::read;
      block.global_races.touch(block.global_races.access(warp, kind), in_global, addresses, bytes);
    }
  }
  for (int i = 0; i < Count; ++i) {
    const Operand target = instruction.operands[i];
    if constexpr (sizeof(T) >= 4) {
      if (target.wide == (sizeof(T) == 8)) {
        warp.commit(target, values[i], active);
        continue;
      }
    }
    for_each_lane(active, [&](int lane) { warp.set(target, lane, extend(values[i][lane], instruction.type)); });
  }
}

struct Target {
  std::byte* place;
  Space space;
  u64 address;
};

Target locate_writable(Warp& warp, const Instruction& instruction, Operand base, int bytes, int lane) {
  Space space = instruction.space;
  u64 address = address_in(warp, base, instruction.offsets[0], lane);
  std::byte* const place = warp.block->locate(space, address, bytes, warp.thread(lane));
  if (space == Space::param || space == Space::constant) {
    throw Fault(Fault::Kind::out_of_bounds, lane, "writes to read-only memory");
  }
  return {place, space, address};
}

template <class T, int Count>
void store(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  const auto access = block.global_races.access(warp, instruction.is_strong ? Kind::atomic_write : Kind::write);
  for_each_lane(active, [&](int lane) {
    std::array<T, Count> values{};
    for (int i = 0; i < Count; ++i) values[i] = static_cast<T>(warp.get(instruction.operands[i + 1], lane));
    const auto [place, space, address] =
        locate_writable(warp, instruction, instruction.operands[0], sizeof values, lane);
    if (space == Space::global)
      block.global_races.store(access, lane, address, sizeof values, place,
                               reinterpret_cast<const std::byte*>(values.data()));
    if (space == Space::shared) {
      const bool same = std::memcmp(place, values.data(), sizeof values) == 0;
      block.races.write(warp.thread(lane), block.shared_offset(place), sizeof values,
                        same ? RaceDetector::Write::same_value : RaceDetector::Write::plain);
    }
    std::memcpy(place, values.data(), sizeof values);
  });
}

template <class T>
Handler transfer(bool loads, int count) {
  if (count == 1) return loads ? load<T, 1> : store<T, 1>;
  if (count == 2) return loads ? load<T, 2> : store<T, 2>;
  if constexpr (4 * sizeof(T) <= widest_access) return loads ? load<T, 4> : store<T, 4>;
  return nullptr;
}

/// Blocks run one at a time and every access takes effect at once, so no ordering is left to ask for.
void ignore_ordering(Decoder& d) {
  d.ignore(
      {"volatile", "weak", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "gl", "sys"});
}

Handler decode_transfer(Decoder& d) {
  Instruction& instruction = d.instruction;
  const bool loads = !d.is("st");
  const int count = 1 << (d.take_one_of({"v2", "v4"}) + 1);
  const bool has_policy = d.take("L2::cache_hint");
  d.ignore_cache_hints();
  instruction.is_strong = d.take_one_of({"volatile", "relaxed", "acquire", "release"}) >= 0;
  ignore_ordering(d);
  if (loads) d.values(instruction.type, count);
  instruction.space = d.address(d.take_space());
  if (!loads) {
    d.values(instruction.type, count);
    d.note_write(instruction.space, count * instruction.type.bytes());
  }
  if (has_policy) d.operands({b64});
  switch (instruction.type.bytes()) {
    case 1:
      return transfer<std::uint8_t>(loads, count);
    case 2:
      return transfer<std::uint16_t>(loads, count);
    case 4:
      return transfer<u32>(loads, count);
    case 8:
      return transfer<u64>(loads, count);
    default:
      return nullptr;
  }
}

enum class Update : std::uint8_t {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_swap,
  increment,
  decrement
};

u64 add(u64 a, u64 b, Type type, Space space) {
  if (type == f64) return std::bit_cast<u64>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
  if (type != f32) return a + b;
  const auto x = std::bit_cast<float>(static_cast<u32>(a));
  const auto y = std::bit_cast<float>(static_cast<u32>(b));
  return std::bit_cast<u32>(space == Space::global ? add_in_global_memory(x, y) : x + y);
}

u64 updated(Update update, Type type, Space space, u64 old, u64 value, u64 replacement) {
  const bool is_less =
      type.is_signed() ? static_cast<std::int64_t>(value) < static_cast<std::int64_t>(old) : value < old;
  switch (update) {
    case Update::add:
      return add(old, value, type, space);
    case Update::min:
      return is_less ? value : old;
    case Update::max:
      return is_less ? old : value;
    case Update::bit_and:
      return old & value;
    case Update::bit_or:
      return old | value;
    case Update::bit_xor:
      return old ^ value;
    case Update::exchange:
      return value;
    case Update::compare_swap:
      return old == value ? replacement : old;
    case Update::increment:
      return old >= value ? 0 : old + 1;
    case Update::decrement:
      return old == 0 || old > value ? value : old - 1;
  }
  return old;
}

/// The operands are any results, the address, the values, and what a compare-and-swap puts in.
template <bool ReturnsOld, int Count>
void atomic(Warp& warp, const Instruction& instruction, Mask active) {
  const Type type = instruction.type;
  const int bytes = Count * type.bytes();
  const auto update = static_cast<Update>(instruction.mode);
  const Operand* const sources = &instruction.operands[ReturnsOld ? Count : 0];
  const auto access = warp.block->global_races.access(warp, Kind::atomic_write);
  for_each_lane(active, [&](int lane) {
    const auto [place, space, address] = locate_writable(warp, instruction, sources[0], bytes, lane);
    if (space == Space::global) warp.block->global_races.touch(access, lane, address, bytes);
    if (space == Space::shared) {
      if (Count > 1) throw Fault(Fault::Kind::illegal, lane, "an atomic on a vector needs global memory");
      warp.block->races.write(warp.thread(lane), warp.block->shared_offset(place), bytes, RaceDetector::Write::atomic);
    }
    const u64 replacement = update == Update::compare_swap ? warp.get(sources[2], lane) : 0;
    std::array<u64, Count> old{};
    for (int i = 0; i < Count; ++i) {
      std::memcpy(&old[i], place + i * type.bytes(), type.bytes());
      const u64 result =
          updated(update, type, space, extend(old[i], type), extend(warp.get(sources[1 + i], lane), type), replacement);
      std::memcpy(place + i * type.bytes(), &result, type.bytes());
    }
    for (int i = 0; ReturnsOld && i < Count; ++i) warp.set(instruction.operands[i], lane, old[i]);
  });
}

template <bool ReturnsOld>
Handler atomic_of(int count) {
  return count == 1 ? atomic<ReturnsOld, 1> : count == 2 ? atomic<ReturnsOld, 2> : atomic<ReturnsOld, 4>;
}

Handler decode_atomic(Decoder& d) {
  const Type type = d.instruction.type;
  const int update = d.take_one_of({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  const int count = 1 << (d.take_one_of({"v2", "v4"}) + 1);
  if (update < 0 || (type.is_float() && type.width < 32)) return nullptr;
  if (count > 1 && (type != f32 || static_cast<Update>(update) != Update::add)) return nullptr;
  if (count > 1) d.require_sm(90);
  d.instruction.mode = update;
  ignore_ordering(d);
  if (d.is("atom")) d.values(type, count);
  d.instruction.space = d.address(d.take_space());
  d.values(type, count);
  if (static_cast<Update>(update) == Update::compare_swap) d.operands({type});
  if (d.take("L2::cache_hint")) d.operands({b64});
  d.note_write(d.instruction.space, type.bytes());
  return d.is("atom") ? atomic_of<true>(count) : atomic_of<false>(count);
}

template <u64 Start>
Handler convert_address(Decoder& d) {
  if (d.take("to")) return lanewise<u64, u64>(d, [](u64 address) { return address - Start; });
  return lanewise<u64, u64>(d, [](u64 address) { return address + Start; });
}

Handler decode_address_conversion(Decoder& d) {
  switch (d.take_space()) {
    case Space::shared:
      return convert_address<u64{shared_window} << window_bits>(d);
    case Space::local:
      return convert_address<u64{local_window} << window_bits>(d);
    case Space::param:
      return convert_address<u64{param_window} << window_bits>(d);
    default:
      return convert_address<0>(d);
  }
}

template <u64 First, u64 Last = First>
Handler test_window(Decoder& d) {
  return lanewise<u32, u64>(d, [](u64 address) { return (address >> window_bits) - First <= Last - First; });
}

Handler decode_space_test(Decoder& d) {
  switch (d.take_space()) {
    case Space::shared:
      return test_window<shared_window>(d);
    case Space::local:
      return test_window<local_window>(d);
    case Space::global:
      return test_window<first_allocation_window, ~u64{0}>(d);
    default:
      return nullptr;
  }
}

void fence_proxy(Warp& warp, const Instruction&, Mask) { warp.block->races.fence_proxy(warp.index); }

Handler decode_fence(Decoder& d) {
  ignore_ordering(d);
  if (d.take("mbarrier_init")) d.require_sm(90);
  if (!d.take("proxy")) return no_effect;
  d.require_sm(90);
  if (!d.take("async")) return nullptr;
  return d.take_space() == Space::global ? no_effect : fence_proxy;
}

/// A cache policy means nothing here.
Handler decode_policy(Decoder& d) {
  d.ignore_cache_hints();
  d.operands({b64});
  if (d.arguments_left() > 0) d.operands({f32});
  return d.take("fractional") ? no_effect : nullptr;
}

}  // namespace

Handler decode_memory(Decoder& d) {
  if (d.is("ld") || d.is("ldu") || d.is("st")) return decode_transfer(d);
  if (d.is("atom") || d.is("red")) return decode_atomic(d);
  if (d.is("cvta")) return decode_address_conversion(d);
  if (d.is("isspacep")) return decode_space_test(d);
  if (d.is("membar") || d.is("fence")) return decode_fence(d);
  if (d.is("createpolicy")) return decode_policy(d);
  if (d.is("griddepcontrol")) {  // PDL: here a launch starts only when the one before it has ended.
    d.require_sm(90);
    return d.take_one_of({"wait", "launch_dependents"}) < 0 ? nullptr : no_effect;
  }
  if (d.is("prefetch")) {
    d.ignore({"L1", "L2", "tensormap"});
    d.ignore_cache_hints();
    d.address(d.take_space());
    return no_effect;
  }
  if (d.is("nanosleep")) {
    d.operands({b32});
    return no_effect;
  }
  return nullptr;
}

}  // namespace attnjit::emulator
