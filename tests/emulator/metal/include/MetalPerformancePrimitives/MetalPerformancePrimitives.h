#pragma once

// matmul2d for one SIMD-group, with a cooperative destination.

#include <metal_tensor>

namespace mpp::tensor_ops {

struct matmul2d_descriptor {
  enum class mode { multiply, multiply_accumulate };

  constexpr matmul2d_descriptor(int rows, int columns, int depth, bool left = false, bool right = false,
                                bool /*relaxed_precision*/ = false, mode how = mode::multiply)
      : m(rows), n(columns), k(depth), transpose_left(left), transpose_right(right), matmul_mode(how) {}

  int m, n, k;
  bool transpose_left, transpose_right;
  mode matmul_mode;
};

template <matmul2d_descriptor shape, class Scope>
class matmul2d {
  static_assert(__is_same(Scope, metal::execution_simdgroup), "cooperative inputs need a single SIMD-group");

  static constexpr int left_width = shape.transpose_left ? shape.m : shape.k;
  static constexpr int left_height = shape.transpose_left ? shape.k : shape.m;
  static constexpr int right_width = shape.transpose_right ? shape.k : shape.n;
  static constexpr int right_height = shape.transpose_right ? shape.n : shape.k;

  template <class Tensor>
  static Tensor make() {
    return Tensor(typename Tensor::Key{});
  }

 public:
  template <class Left, class Right, class Destination>
  auto get_left_input_cooperative_tensor() const {
    return make<metal::cooperative_tensor<Left, left_width, left_height, 0>>();
  }

  template <class Left, class Right, class Destination>
  auto get_right_input_cooperative_tensor() const {
    return make<metal::cooperative_tensor<Right, right_width, right_height, 1>>();
  }

  // Unlike the two above, it takes the types of the operands rather than of their elements.
  template <class Left, class Right, class Destination>
  auto get_destination_cooperative_tensor() const {
    constexpr auto is_small = [](int size) { return size == 16 || size == 32; };
    static_assert(!Left::is_cooperative || !Right::is_cooperative ||
                      (is_small(shape.m) && is_small(shape.n) && is_small(shape.k) && shape.m + shape.n + shape.k > 48),
                  "two cooperative inputs need sizes of 16 or 32, and one of 32");
    return make<metal::cooperative_tensor<Destination, shape.n, shape.m, 2>>();
  }

  template <class Left, class Right, class Destination>
  void run(Left& left, Right& right, Destination& destination, int site = __builtin_LINE()) const {
    float* rows = emulator_scratch((shape.m + shape.n) * shape.k);
    float* columns = rows + shape.m * shape.k;
    emulator::exchange(0, site);  // The last product has been read.
    left.for_each(left_width, left_height, [&](int x, int y, float value) {
      rows[shape.transpose_left ? x * shape.k + y : y * shape.k + x] = value;
    });
    right.for_each(right_width, right_height, [&](int x, int y, float value) {
      columns[shape.transpose_right ? y * shape.k + x : x * shape.k + y] = value;
    });
    emulator::exchange(0, site);
    // Layout 2 misplaces the results, for the self-check to find.
    const int flip = emulator_layout() == 2;
    destination.for_each(shape.n, shape.m, [&](int x, int y, auto& element) {
      float4 sums = 0;
      const float4* row = reinterpret_cast<const float4*>(rows + y * shape.k);
      const float4* column = reinterpret_cast<const float4*>(columns + (x ^ flip) * shape.k);
      for (int i = 0; i < shape.k / 4; ++i) sums += row[i] * column[i];
      const bool accumulates = shape.matmul_mode == matmul2d_descriptor::mode::multiply_accumulate;
      element = (accumulates ? float(element) : 0) + sums[0] + sums[1] + sums[2] + sums[3];
    });
  }
};

}  // namespace mpp::tensor_ops
