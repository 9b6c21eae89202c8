// wgmma.mma_async. Each warp computes its own 16 rows. Both operands are made of core matrices, 8 rows of one chunk
// each, and a register of A holds one such matrix.

#include <algorithm>
#include <cstring>
#include <span>
#include <string>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "fault.h"
#include "instructions/formats.h"
#include "instructions/lanewise.h"
#include "machine/block.h"
#include "machine/tensor_map.h"

namespace attnjit::emulator {
namespace {

constexpr int side = 8;
constexpr u32 chunk_bytes = RaceDetector::chunk_bytes;
constexpr int depth_chunks = 2;
constexpr int band_chunks = depth_chunks * side;  ///< A band is 8 rows of A, or 8 columns of B, through all of K.
constexpr int a_bands = 2;
constexpr int most_bands = 32;
constexpr int a_registers = a_bands * depth_chunks;

enum Mode : std::uint8_t { a_in_registers = 1, a_transposed = 2, b_transposed = 4, negated = 8 };

using Vector [[gnu::vector_size(side * sizeof(float))]] = float;

/// For each k, a value from each row or column of the band.
struct Band {
  Vector at[4 * side];
};

/// Lists the chunks of an operand's bands from `first_band` on, as offsets into shared memory.
void find_chunks(Warp& warp, u64 descriptor, bool transposed, u32 first_band, std::span<u32> chunks) {
  const auto field = [&](int bit) { return static_cast<u32>(descriptor >> bit & 0x3FFF) << 4; };
  if ((descriptor >> 49 & 7) != 0) throw Fault(Fault::Kind::illegal, 0, "a descriptor's base offset is not emulated");
  const u32 width = std::array{16, 128, 64, 32}[descriptor >> 62];
  const u32 leading = field(16);
  const u32 stride = field(32);
  u32 highest = 0;
  for (u32 core = 0; core < chunks.size() / side; ++core) {
    const u32 band = first_band + core / depth_chunks;
    const u32 step = core % depth_chunks;
    u32 start = field(0) - shared_base;
    if (width == chunk_bytes) {
      start += band * stride + step * leading;
    } else if (transposed) {
      start += band * chunk_bytes / width * leading + band * chunk_bytes % width + step * stride;
    } else {
      start += band * stride + step * chunk_bytes;
    }
    for (u32 row = 0; row < side; ++row) {
      highest = std::max(highest, chunks[core * side + row] = swizzled(start + row * width, width));
    }
  }
  Block& block = *warp.block;
  if (u64{highest} + chunk_bytes > block.shared.size()) {
    block.reject_access(Space::shared, highest + shared_base, chunk_bytes, warp.thread(0));
  }
  block.races.read_chunks(warp.thread(0), RaceDetector::Unit::wgmma, chunks);
}

template <class Bits, float (*Decode)(u32)>
void widen(const std::byte* source, Vector& values) {
#ifdef __F16C__
  if constexpr (Decode == from_f16) {
    values = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
    return;
  }
#endif
  using Narrow [[gnu::vector_size(side * sizeof(Bits))]] = Bits;
  using Words [[gnu::vector_size(sizeof(Vector))]] = u32;
  Narrow narrow;
  std::memcpy(&narrow, source, sizeof narrow);
  const Words words = __builtin_convertvector(narrow, Words);
  if constexpr (Decode == from_bf16) {
    values = reinterpret_cast<Vector>(words << 16);
  } else {
    for (int i = 0; i < side; ++i) values[i] = Decode(words[i]);
  }
}

inline void transpose(Vector* rows) {
  Vector pairs[side];
  Vector quads[side];
#pragma GCC unroll 4
  for (int i = 0; i < side; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < side; i += 2) {
    const int from = i / 4 * 4 + i / 2 % 2;
    quads[i] = __builtin_shufflevector(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[i + 1] = __builtin_shufflevector(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < side / 2; ++i) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

template <class Bits, float (*Decode)(u32)>
void unpack(const std::byte* memory, const u32* chunks, bool transposed, Band& band) {
  for (u32 byte = 0; byte < depth_chunks * chunk_bytes; byte += side * sizeof(Bits)) {
    Vector* const rows = &band.at[byte / sizeof(Bits)];
#pragma GCC unroll 8
    for (int row = 0; row < side; ++row) {
      widen<Bits, Decode>(memory + chunks[byte / chunk_bytes * side + row] + byte % chunk_bytes, rows[row]);
    }
    if (!transposed) transpose(rows);
  }
}

void unpack(Type type, const std::byte* memory, const u32* chunks, bool transposed, Band& band) {
  switch (type.kind) {
    case Type::Kind::ieee:
      return unpack<std::uint16_t, from_f16>(memory, chunks, transposed, band);
    case Type::Kind::bfloat:
      return unpack<std::uint16_t, from_bf16>(memory, chunks, transposed, band);
    case Type::Kind::e4m3:
      return unpack<std::uint8_t, from_e4m3>(memory, chunks, transposed, band);
    default:
      return unpack<std::uint8_t, from_e5m2>(memory, chunks, transposed, band);
  }
}

/// Hopper aligns a sum and the 32 products of 8-bit operands to the largest of them, keeps 14 bits of each, and then 14
/// of their total.
void add_with_few_bits(Vector& sums, const Band& a, int row, const Band& b) {
  using Words [[gnu::vector_size(sizeof(Vector))]] = std::int32_t;
  constexpr std::int32_t exponent_bits = 0x7f800000;
  constexpr int kept_fraction = 13;
  Words largest = reinterpret_cast<Words>(sums) & exponent_bits;
  Vector plain = sums;
  Vector products[4 * side];
  for (int k = 0; k < 4 * side; ++k) {
    plain += products[k] = a.at[k][row] * b.at[k];
    const Words exponent = reinterpret_cast<Words>(products[k]) & exponent_bits;
    largest = exponent > largest ? exponent : largest;
  }
  const Vector unit = reinterpret_cast<Vector>(largest) / (1 << kept_fraction);
  const Vector inverse = 1 / unit;
  Words total = __builtin_convertvector(sums * inverse, Words);
  for (const Vector& product : products) total += __builtin_convertvector(product * inverse, Words);
  const Words kept =
      reinterpret_cast<Words>(__builtin_convertvector(total, Vector) * unit) & -(1 << (23 - kept_fraction));
  sums = largest == 0 || largest == exponent_bits ? plain : reinterpret_cast<Vector>(kept);
}

/// Updates an 8x8 piece, whose even and odd columns are a register each. Eight lanes hold two of its rows.
void accumulate(const Band& a, const Band& b, int depth, bool adds, Vector* even, Vector* odd) {
  Vector sums[side] = {};
#pragma GCC unroll 4
  for (int pair = 0; pair < side / 2; ++pair) {
    if (!adds) continue;
    sums[2 * pair] = __builtin_shufflevector(even[pair], odd[pair], 0, 8, 1, 9, 2, 10, 3, 11);
    sums[2 * pair + 1] = __builtin_shufflevector(even[pair], odd[pair], 4, 12, 5, 13, 6, 14, 7, 15);
  }
  const bool is_8_bit = depth == 4 * side;
  for (int row = 0; is_8_bit && row < side; ++row) add_with_few_bits(sums[row], a, row, b);
  for (int k = 0; !is_8_bit && k < depth; ++k) {
    const auto* const factors = reinterpret_cast<const float*>(&a.at[k]);
#pragma GCC unroll 8
    for (int row = 0; row < side; ++row) sums[row] += factors[row] * b.at[k];
  }
#pragma GCC unroll 4
  for (int pair = 0; pair < side / 2; ++pair) {
    even[pair] = __builtin_shufflevector(sums[2 * pair], sums[2 * pair + 1], 0, 2, 4, 6, 8, 10, 12, 14);
    odd[pair] = __builtin_shufflevector(sums[2 * pair], sums[2 * pair + 1], 1, 3, 5, 7, 9, 11, 13, 15);
  }
}

u64 uniform_descriptor(Warp& warp, Operand operand) {
  const Lanes<u64>& values = warp.lanes<u64>(operand);
  u64 differences = 0;
  for (const u64 value : values) differences |= value ^ values[0];
  if (differences != 0) throw Fault(Fault::Kind::illegal, 0, "the lanes of a warp disagree on a descriptor");
  return values[0];
}

/// The operands are D, A's registers or descriptor, B's descriptor, and whether to add to D.
/// `type` is that of A, and `source_type` that of B.
void multiply(Warp& warp, const Instruction& instruction, Mask) {
  const auto has = [&](Mode mode) { return (instruction.mode & mode) != 0; };
  const std::span operands(instruction.operands);
  const std::span d = operands.first(instruction.results);
  const std::span a_fragments = operands.subspan(d.size(), has(a_in_registers) ? a_registers : 0);
  const u64 a_descriptor = has(a_in_registers) ? 0 : uniform_descriptor(warp, operands[d.size()]);
  const u64 b_descriptor = uniform_descriptor(warp, operands[operands.size() - 2]);
  const Mask adds = warp.truth(operands.back());
  if (adds != 0 && adds != all_lanes) throw Fault(Fault::Kind::illegal, 0, "the lanes of a warp disagree on scale-d");
  warp.block->warpgroups.agree(warp, {a_descriptor, b_descriptor});
  warp.products.issue(instruction, d, a_fragments);

  const std::byte* const shared = warp.block->shared.data();
  const int depth = depth_chunks * static_cast<int>(chunk_bytes) / instruction.type.bytes();
  std::array<u32, most_bands * band_chunks> chunks;  // Those used are set.
  if (has(a_in_registers)) {
    for (u32 i = 0; i < a_bands * band_chunks; ++i) {
      const Operand fragment = a_fragments[i / band_chunks + i / side % depth_chunks * a_bands];
      chunks[i] = fragment.row * u32{sizeof(Warp::Row)} + i % side * chunk_bytes;
    }
  } else {
    find_chunks(warp, a_descriptor, has(a_transposed), warp.index % warpgroup_warps * a_bands,
                {chunks.data(), a_bands * band_chunks});
  }
  const std::byte* const a_memory = has(a_in_registers) ? reinterpret_cast<std::byte*>(warp.rows.data()) : shared;
  Band a[a_bands];
  for (int half = 0; half < a_bands; ++half) {
    unpack(instruction.type, a_memory, &chunks[half * band_chunks], has(a_transposed), a[half]);
    for (int k = 0; has(negated) && k < depth; ++k) a[half].at[k] = -a[half].at[k];
  }

  const std::size_t bands = d.size() / 4;
  find_chunks(warp, b_descriptor, has(b_transposed), 0, {chunks.data(), bands * band_chunks});
  const auto accumulator = [&](std::size_t i) { return reinterpret_cast<Vector*>(&warp.rows[d[i].row]); };
  for (std::size_t band = 0; band < bands; ++band) {
    Band b;
    unpack(instruction.source_type, shared, &chunks[band * band_chunks], has(b_transposed), b);
    for (std::size_t half = 0; half < a_bands; ++half) {
      accumulate(a[half], b, depth, adds != 0, accumulator(4 * band + 2 * half), accumulator(4 * band + 2 * half + 1));
    }
  }
}

/// Returns N, or 0.
int take_shape(Decoder& d, int depth) {
  for (int n = side; n <= most_bands * side; n += side) {
    if (d.take("m64n" + std::to_string(n) + "k" + std::to_string(depth))) return n;
  }
  return 0;
}

}  // namespace

Handler decode_warpgroup_product(Decoder& d) {
  if (!d.is("wgmma") || !d.take("mma_async")) return nullptr;
  d.require_sm(90);
  if (!d.take("sync") || !d.take("aligned") || d.types().size() != 3 || d.types()[0] != f32) d.fail("unknown form of");
  Instruction& instruction = d.instruction;
  const Type a = instruction.type = d.types()[1];
  const Type b = instruction.source_type;
  const bool halves = a == b && (a == f16 || a == bf16);
  const bool quarters = a.is_float() && b.is_float() && a.bytes() == 1 && b.bytes() == 1;
  const int n = take_shape(d, halves ? 16 : 32);
  if (n == 0 || !(halves || quarters)) d.fail("unknown form of");

  d.values(f32, n / 2);
  const bool in_registers = d.peek().kind == Argument::Kind::list;
  if (in_registers) {
    instruction.mode |= a_in_registers;
    d.values(f32, a_registers);
  } else {
    d.operands({b64});
  }
  d.operands({b64, pred});
  const auto flag = [&](int off, int on, Mode mode) {
    const auto value = static_cast<int>(d.immediate());
    if (value != off && value != on) d.fail("a scale or transpose flag is not allowed in");
    if (value == on) instruction.mode ^= mode;
  };
  flag(1, -1, negated);
  flag(1, -1, negated);
  if (halves && !in_registers) flag(0, 1, a_transposed);
  if (halves) flag(0, 1, b_transposed);

  instruction.flow = Flow::whole_warp;
  instruction.role = Role::product;
  d.program().has_asynchronous_units = d.program().has_products = true;
  return multiply;
}

}  // namespace attnjit::emulator
