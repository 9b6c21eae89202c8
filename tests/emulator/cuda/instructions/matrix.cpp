// ldmatrix, stmatrix and mma.sync. In a fragment, lane 4g + t holds columns 2t and 2t + 1 of row g of each 8x8 piece.

#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "instructions/formats.h"
#include "instructions/lanewise.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

constexpr int side = 8;

using Matrix = std::array<std::array<std::uint16_t, side>, side>;
constexpr int row_bytes = sizeof(Matrix) / side;

Matrix transposed(const Matrix& matrix) {
  Matrix result;  // Every element is set.
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) result[row][column] = matrix[column][row];
  }
  return result;
}

/// In both of these, `mode` is the number of matrices.
template <bool Transposed>
void load_matrices(Warp& warp, const Instruction& instruction, Mask) {
  Block& block = *warp.block;
  const auto count = static_cast<int>(instruction.mode);
  std::array<Matrix, 4> matrices;  // Those used are filled.
  const Mask suppliers = all_lanes >> (warp_size - count * side);
  const Lanes<u32> offsets = block.read_shared(warp, instruction, instruction.operands[count], suppliers, row_bytes);
  for (int lane = 0; lane < count * side; ++lane) {
    std::memcpy(&matrices[lane / side][lane % side], &block.shared[offsets[lane]], row_bytes);
  }
  for (int i = 0; i < count; ++i) {
    const Matrix matrix = Transposed ? transposed(matrices[i]) : matrices[i];
    warp.lanes<u32>(instruction.operands[i]) = std::bit_cast<Lanes<u32>>(matrix);
  }
}

template <bool Transposed>
void store_matrices(Warp& warp, const Instruction& instruction, Mask) {
  Block& block = *warp.block;
  for (int i = 0; i < static_cast<int>(instruction.mode); ++i) {
    const auto held = std::bit_cast<Matrix>(warp.lanes<u32>(instruction.operands[i + 1]));
    const Matrix matrix = Transposed ? transposed(held) : held;
    for (int row = 0; row < side; ++row) {
      const int lane = i * side + row;
      const u64 address = address_in(warp, instruction.operands[0], instruction.offsets[0], lane);
      const u32 offset = block.locate_shared(instruction.space, address, row_bytes, row_bytes, warp.thread(lane));
      block.races.write(warp.thread(lane), offset, row_bytes, RaceDetector::Write::plain);
      std::memcpy(&block.shared[offset], &matrix[row], row_bytes);
    }
  }
}

/// An 8x8 matrix, by rows.
using Piece = std::array<float, side * side>;

template <float (*Decode)(u32)>
Piece unpack(const Lanes<u32>& words) {
  const auto halves = std::bit_cast<std::array<std::uint16_t, side * side>>(words);
  Piece piece;  // Every element is set.
#ifdef __F16C__
  if constexpr (Decode == from_f16) {
    for (int i = 0; i < side * side; i += side) {
      _mm256_storeu_ps(&piece[i], _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(&halves[i]))));
    }
    return piece;
  }
#endif
  for (int i = 0; i < side * side; ++i) piece[i] = Decode(halves[i]);
  return piece;
}

/// The operands are four of D, two of A for each of B, `Steps` of B, and four of C.
template <float (*Decode)(u32), int Steps>
void multiply(Warp& warp, const Instruction& instruction, Mask) {
  using Row [[gnu::vector_size(side * sizeof(float))]] = float;
  const Operand* const d = instruction.operands.data();
  const Operand* const a = d + 4;
  const Operand* const b = a + 2 * Steps;
  const Operand* const c = b + Steps;

  Piece sums[2];  // The upper and lower eight rows.
  for (int half = 0; half < 2; ++half) {
    const float* const even = warp.lanes<float>(c[2 * half]).data();
    const float* const odd = warp.lanes<float>(c[2 * half + 1]).data();
    for (int lane = 0; lane < warp_size; ++lane) {
      sums[half][2 * lane] = even[lane];
      sums[half][2 * lane + 1] = odd[lane];
    }
  }
  for (int step = 0; step < Steps; ++step) {
    const Piece columns = unpack<Decode>(warp.lanes<u32>(b[step]));
    Row right[side];
    for (int k = 0; k < side; ++k) {
      const float* const at = &columns[k];
      right[k] =
          Row{at[0], at[side], at[2 * side], at[3 * side], at[4 * side], at[5 * side], at[6 * side], at[7 * side]};
    }
    for (int half = 0; half < 2; ++half) {
      const Piece left = unpack<Decode>(warp.lanes<u32>(a[2 * step + half]));
      for (int row = 0; row < side; ++row) {
        Row sum;
        std::memcpy(&sum, &sums[half][row * side], sizeof sum);
#pragma GCC unroll 8
        for (int k = 0; k < side; ++k) sum += left[row * side + k] * right[k];
        std::memcpy(&sums[half][row * side], &sum, sizeof sum);
      }
    }
  }
  for (int i = 0; i < 4; ++i) {
    Lanes<float>& result = warp.lanes<float>(d[i]);
    for (int lane = 0; lane < warp_size; ++lane) result[lane] = sums[i / 2][2 * lane + i % 2];
  }
}

Handler decode_transfer(Decoder& d) {
  const int choice = d.take_one_of({"x1", "x2", "x4"});
  if (choice < 0 || !d.take("m8n8") || d.instruction.type.width != 16) return nullptr;
  d.instruction.mode = 1 << choice;
  if (d.is("stmatrix")) {
    d.require_sm(90);
    d.instruction.space = d.address(d.take_space());
    d.values({Type::Kind::ieee, 16, 2}, d.instruction.mode);
    return d.take("trans") ? store_matrices<true> : store_matrices<false>;
  }
  d.values({Type::Kind::ieee, 16, 2}, d.instruction.mode);
  d.instruction.space = d.address(d.take_space());
  return d.take("trans") ? load_matrices<true> : load_matrices<false>;
}

Handler decode_product(Decoder& d) {
  const int steps = d.take_one_of({"m16n8k8", "m16n8k16"}) + 1;
  if (steps == 0 || !d.take("row") || !d.take("col") || d.types().size() != 4) return nullptr;
  const Type input = d.types()[1];
  if ((input != f16 && input != bf16) || d.types() != std::vector{f32, input, input, f32}) return nullptr;
  if (steps == 2 || input == bf16) d.require_sm(80);
  d.values(f32, 4);
  d.values(input, 2 * static_cast<std::size_t>(steps));
  d.values(input, steps);
  d.values(f32, 4);
  if (input == f16) return steps == 1 ? multiply<from_f16, 1> : multiply<from_f16, 2>;
  return steps == 1 ? multiply<from_bf16, 1> : multiply<from_bf16, 2>;
}

}  // namespace

Handler decode_matrix(Decoder& d) {
  if (!(d.is("ldmatrix") || d.is("stmatrix") || d.is("mma")) || !d.take("sync") || !d.take("aligned")) return nullptr;
  d.require_sm(75);
  d.instruction.flow = Flow::whole_warp;
  return d.is("mma") ? decode_product(d) : decode_transfer(d);
}

}  // namespace attnjit::emulator
