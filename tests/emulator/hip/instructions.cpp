#include "tests/emulator/hip/instructions.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>

#include <immintrin.h>

#include "tests/emulator/hip/machine.h"
#include "tests/emulator/machine/block.h"

namespace attnjit::hip_emulator {
namespace {

using emulator::Block;
using emulator::Stop;
using u32 = std::uint32_t;

u32 lane() { return static_cast<u32>(Block::get().lane()); }
u32 lanes() { return static_cast<u32>(running_dispatch().gpu->warp_size()); }

/// Every lane's value.
template <class T>
const T* exchange(const T& value, int site) {
  static_assert(sizeof value <= Block::most_exchanged_bytes);
  return static_cast<const T*>(Block::get().exchange(&value, sizeof value, site));
}

// Products of 16 x 16 matrices, from AMD's matrix instruction calculator. Lane `l` holds row `l % 16` of A, and that
// column of B and of D. `g` is `l / 16`, and `e` counts the elements of a lane's vector.

struct Mfma {
  static constexpr u32 operands = 4, sums = 4;
  static constexpr u32 k(u32 g, u32 e) { return 4 * g + e; }
  static constexpr u32 row(u32 g, u32 e) { return 4 * g + e; }
};

struct WmmaGfx11 {
  static constexpr u32 operands = 16, sums = 8;
  static constexpr u32 k(u32 /*g*/, u32 e) { return e; }
  static constexpr u32 row(u32 g, u32 e) { return 2 * e + g; }
};

struct WmmaGfx12 {
  static constexpr u32 operands = 8, sums = 8;
  static constexpr u32 k(u32 g, u32 e) { return 8 * (e / 4) + 4 * g + e % 4; }
  static constexpr u32 row(u32 g, u32 e) { return 8 * g + e; }
};

template <class Layout, bool is_f16>
void multiply(Operands& operands, int site) {
  using Half = std::array<std::uint16_t, Layout::operands>;
  struct Held {
    Half a, b;
    bool operator==(const Held&) const = default;
  };
  static std::array<std::array<float, 16>, 16> product;  // By column, and then row.
  const Held* held = exchange(Held{operands.get<Half>(0), operands.get<Half>(1)}, site);
  // Lane 0 resumes first, and the others before it can meet them again.
  if (lane() == 0) {
    const bool flushes = running_dispatch().gpu->architecture == "gfx90a";
    const auto to_float = [&](u32 bits) {
      if (flushes && (bits & (is_f16 ? 0x7c00 : 0x7f80)) == 0) return 0.0F;
      return is_f16 ? _cvtsh_ss(static_cast<std::uint16_t>(bits)) : std::bit_cast<float>(bits << 16);
    };
    std::array<std::array<float, 16>, 16> a{};  // Both by `k`.
    std::array<std::array<float, 16>, 16> b{};
    for (u32 l = 0; l < 256 / Layout::operands; ++l) {
      if (Layout::operands == 16 && held[l] != held[l + 16])
        fault("the halves of a wave give WMMA different operands", site);
      for (u32 e = 0; e < Layout::operands; ++e) {
        a[Layout::k(l / 16, e)][l % 16] = to_float(held[l].a[e]);
        b[Layout::k(l / 16, e)][l % 16] = to_float(held[l].b[e]);
      }
    }
    product = {};
    for (u32 column = 0; column < 16; ++column) {
      for (u32 k = 0; k < 16; ++k) {
        for (u32 row = 0; row < 16; ++row) product[column][row] += a[k][row] * b[k][column];
      }
    }
  }
  auto sums = operands.get<std::array<float, Layout::sums>>(2);
  const u32 own = lane();
  for (u32 e = 0; e < Layout::sums; ++e) sums[e] += product[own % 16][Layout::row(own / 16, e)];
  operands.give(sums);
}

template <bool is_f16>
void mfma(Operands& operands, int site) {
  if ((operands.get<u32>(3) | operands.get<u32>(4) | operands.get<u32>(5)) != 0)
    fault("the emulator lacks MFMA's broadcasts", site);
  multiply<Mfma, is_f16>(operands, site);
}

// Other operations across lanes.

template <class Mask>
void ballot(Operands& operands, int site) {
  if (8 * sizeof(Mask) < lanes()) fault("a ballot is narrower than the wave", site);
  const u32* votes = exchange(operands.get<u32>(0), site);
  Mask mask = 0;
  for (u32 l = 0, count = lanes(); l < count; ++l) mask |= Mask{votes[l]} << l;
  operands.give(mask);
}

void backward_permute(Operands& operands, int site) {
  operands.give(exchange(operands.get<u32>(1), site)[operands.get<u32>(0) / 4 % lanes()]);
}

void permute_across_rows(Operands& operands, int site) {
  const u32 chosen = operands.get<u32>(lane() % 16 < 8 ? 2 : 3) >> 4 * (lane() % 8) & 15;
  operands.give(exchange(operands.get<u32>(1), site)[((lane() & ~15U) ^ 16) + chosen]);
}

template <Stop::Kind kind>
void barrier(Operands& operands, int site) {
  Block::get().wait({kind, operands.get<u32>(0) != 0, site});
}

// Arithmetic.

void permute_bytes(Operands& operands, int site) {
  const std::uint64_t bytes = std::uint64_t{operands.get<u32>(0)} << 32 | operands.get<u32>(1);
  u32 result = 0;
  for (u32 i = 0; i < 4; ++i) {
    const u32 chosen = operands.get<u32>(2) >> 8 * i & 0xff;
    if (chosen > 7) fault("the emulator lacks v_perm_b32's constants", site);
    result |= static_cast<u32>(bytes >> 8 * chosen & 0xff) << 8 * i;
  }
  operands.give(result);
}

/// The transcendental unit takes and gives no subnormal.
template <float (*function)(float)>
void transcendental(Operands& operands, int /*site*/) {
  const auto flushed = [](float x) { return std::abs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; };
  operands.give(flushed(function(flushed(operands.get<float>(0)))));
}

float reciprocal(float x) { return 1 / x; }

template <bool gives_exponent>
void split_float(Operands& operands, int /*site*/) {
  int exponent = 0;
  const auto x = operands.get<float>(0);
  const float mantissa = std::isfinite(x) ? std::frexp(x, &exponent) : x;
  gives_exponent ? operands.give(exponent) : operands.give(mantissa);
}

template <std::size_t axis>
void block_position(Operands& operands, int /*site*/) {
  operands.give(running_block()[axis]);
}

}  // namespace

Instruction find_instruction(std::string_view name) {
  static const std::map<std::string_view, Instruction> table = {
      {"workitem.id.x", [](Operands& operands, int) { operands.give(static_cast<u32>(Block::get().thread())); }},
      {"wave.id", [](Operands& operands, int) { operands.give(static_cast<u32>(Block::get().warp())); }},
      {"workgroup.id.x", block_position<0>},
      {"workgroup.id.y", block_position<1>},
      {"workgroup.id.z", block_position<2>},
      {"kernarg.segment.ptr", [](Operands& operands, int) { operands.give(running_dispatch().parameters.data()); }},
      {"s.barrier", barrier<Stop::Kind::block_barrier>},
      // gfx12's barrier has two halves. Waiting at the first, which follows the fence, is what a lone pair amounts to.
      {"s.barrier.signal", barrier<Stop::Kind::block_barrier>},
      {"s.barrier.wait", [](Operands&, int) {}},
      {"sched.barrier", [](Operands&, int) {}},
      {"wave.barrier", barrier<Stop::Kind::warp_barrier>},
      {"ballot.i32", ballot<u32>},
      {"ballot.i64", ballot<std::uint64_t>},
      {"readfirstlane.i32", [](Operands& operands, int site) { operands.give(*exchange(operands.get<u32>(0), site)); }},
      {"ds.bpermute", backward_permute},
      {"permlanex16.i32", permute_across_rows},
      {"mfma.f32.16x16x16f16", mfma<true>},
      {"mfma.f32.16x16x16bf16.1k", mfma<false>},
      {"wmma.f32.16x16x16.f16.v8f32.v16f16", multiply<WmmaGfx11, true>},
      {"wmma.f32.16x16x16.bf16.v8f32.v16i16", multiply<WmmaGfx11, false>},
      {"wmma.f32.16x16x16.f16.v8f32.v8f16", multiply<WmmaGfx12, true>},
      {"wmma.f32.16x16x16.bf16.v8f32.v8i16", multiply<WmmaGfx12, false>},
      {"perm", permute_bytes},
      {"exp2.f32", transcendental<exp2f>},
      {"rcp.f32", transcendental<reciprocal>},
      {"frexp.mant.f32", split_float<false>},
      {"frexp.exp.i32.f32", split_float<true>}};
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace attnjit::hip_emulator
