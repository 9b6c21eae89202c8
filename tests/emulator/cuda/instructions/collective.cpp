// Exchanges between the lanes of a warp. None of them orders memory.

#include <algorithm>

#include "instructions/lanewise.h"

namespace attnjit::emulator {
namespace {

enum class Shuffle : std::uint8_t { up, down, butterfly, index };
enum class Reduction : std::uint8_t { add, min, max, bit_and, bit_or, bit_xor };

template <Shuffle Kind>
void shuffle(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<u32>& values = warp.lanes<u32>(instruction.operands[2]);
  const Lanes<int>& selectors = warp.lanes<int>(instruction.operands[3]);
  const Lanes<int>& bounds = warp.lanes<int>(instruction.operands[4]);
  const Lanes<Mask>& members = warp.lanes<Mask>(instruction.operands[5]);
  Lanes<u32> result{};
  Lanes<u32> in_range{};
  for (int lane = 0; lane < warp_size; ++lane) {
    const int selector = selectors[lane] & 31;
    const int segment = (bounds[lane] >> 8) & 31;
    const int limit = (lane & segment) | (bounds[lane] & 31 & ~segment);
    int from = (lane & segment) | (selector & ~segment);
    if (Kind == Shuffle::up) from = lane - selector;
    if (Kind == Shuffle::down) from = lane + selector;
    if (Kind == Shuffle::butterfly) from = lane ^ selector;
    const bool valid = Kind == Shuffle::up ? from >= limit : from <= limit;
    if (!valid) from = lane;
    in_range[lane] = valid ? 1 : 0;
    // What an absent lane supplies is undefined, so it supplies a NaN.
    result[lane] = ((active & members[lane]) >> from & 1) != 0 ? values[from] : ~0U;
  }
  warp.commit(instruction.operands[0], result, active);
  warp.commit(instruction.operands[1], in_range, active);
}

void vote(Warp& warp, const Instruction& instruction, Mask active) {
  const Mask truth = warp.truth(instruction.operands[1]);
  for_each_lane(active, [&](int lane) {
    const Mask voters = active & warp.lanes<Mask>(instruction.operands[2])[lane];
    const Mask votes = truth & voters;
    const std::array<u32, 4> outcomes = {votes, votes != 0, votes == voters, votes == 0 || votes == voters};
    warp.set(instruction.operands[0], lane, outcomes.at(instruction.mode));
  });
}

std::int64_t reduced(Reduction reduction, std::int64_t a, std::int64_t b) {
  switch (reduction) {
    case Reduction::add:
      return a + b;
    case Reduction::min:
      return std::min(a, b);
    case Reduction::max:
      return std::max(a, b);
    case Reduction::bit_and:
      return a & b;
    case Reduction::bit_or:
      return a | b;
    case Reduction::bit_xor:
      return a ^ b;
  }
  return a;
}

void reduce(Warp& warp, const Instruction& instruction, Mask active) {
  const auto value = [&](int lane) {
    return static_cast<std::int64_t>(extend(warp.get(instruction.operands[1], lane), instruction.type));
  };
  for (Mask left = active; left != 0;) {
    const int first = std::countr_zero(left);
    const Mask group = left & warp.lanes<Mask>(instruction.operands[2])[first];
    std::int64_t total = value(first);
    for_each_lane(group & (group - 1),
                  [&](int lane) { total = reduced(static_cast<Reduction>(instruction.mode), total, value(lane)); });
    for_each_lane(group, [&](int lane) { warp.set(instruction.operands[0], lane, total); });
    left &= ~group;
  }
}

void match_any(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<Mask>& members = warp.lanes<Mask>(instruction.operands[2]);
  Lanes<Mask> result{};
  const auto value = [&](int lane) { return warp.get(instruction.operands[1], lane); };
  for_each_lane(active, [&](int lane) {
    for_each_lane(active & members[lane],
                  [&](int other) { result[lane] |= Mask{value(other) == value(lane)} << other; });
  });
  warp.commit(instruction.operands[0], result, active);
}

void active_mask(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) { warp.set(instruction.operands[0], lane, active); });
}

void elect(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) {
    const int leader = std::countr_zero(active & warp.lanes<Mask>(instruction.operands[2])[lane]);
    warp.set(instruction.operands[0], lane, leader);
    warp.set(instruction.operands[1], lane, lane == leader ? 1 : 0);
  });
}

}  // namespace

Handler decode_collective(Decoder& d) {
  Instruction& instruction = d.instruction;
  if (d.is("activemask")) {
    d.operands({b32});
    return active_mask;
  }
  if (!(d.is("shfl") || d.is("vote") || d.is("redux") || d.is("elect") || d.is("match")) || !d.take("sync"))
    return nullptr;
  instruction.flow = Flow::members;
  if (d.is("match")) {
    d.operands({b32, instruction.type, b32});
    return d.take("any") ? match_any : nullptr;
  }
  if (d.is("elect")) {
    d.require_sm(90);
    d.result_pair(b32);
    d.operands({b32});
    return elect;
  }
  if (d.is("shfl")) {
    d.result_pair(b32);
    d.operands({b32, b32, b32, b32});
    if (d.take("up")) return shuffle<Shuffle::up>;
    if (d.take("down")) return shuffle<Shuffle::down>;
    if (d.take("bfly")) return shuffle<Shuffle::butterfly>;
    return d.take("idx") ? shuffle<Shuffle::index> : nullptr;
  }
  const bool votes = d.is("vote");
  if (!votes) d.require_sm(80);
  const int mode =
      votes ? d.take_one_of({"ballot", "any", "all", "uni"}) : d.take_one_of({"add", "min", "max", "and", "or", "xor"});
  if (mode < 0 || instruction.type.is_float()) return nullptr;
  instruction.mode = mode;
  d.operands({instruction.type, votes ? pred : b32, b32});
  return votes ? vote : reduce;
}

}  // namespace attnjit::emulator
