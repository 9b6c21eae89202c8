// The entry point that encodes a TMA descriptor, with the constraints that cuda.h gives.

#include <cstring>

#include "driver/state.h"
#include "machine/tensor_map.h"

using namespace attnjit::emulator;

namespace {

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

void check(bool condition, const std::string& rule, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) refuse(code, "cuTensorMapEncodeTiled: " + rule);
}

std::uint64_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
      return 4;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
      return 8;
    default:
      refuse(CUDA_ERROR_NOT_SUPPORTED, "tensor data type " + std::to_string(type) + " is not emulated");
  }
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return in_context([&](Context&) {
    check(driver().device->sm >= 90, "tensor maps need sm_90", CUDA_ERROR_NOT_SUPPORTED);
    check(rank >= 1 && rank <= TensorMap::most_axes, "the rank must be from 1 to 5");
    require(encoded != nullptr && sizes != nullptr && box != nullptr && steps != nullptr);
    require(strides != nullptr || rank == 1);
    check(reinterpret_cast<std::uintptr_t>(encoded) % TensorMap::alignment == 0, "the map must be aligned to 64 bytes");
    check(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE, "interleaving is not emulated", CUDA_ERROR_NOT_SUPPORTED);
    check(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "sm_90 has no such swizzle");
    check(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "there is no such L2 promotion");

    TensorMap map;
    map.address = reinterpret_cast<std::uintptr_t>(address);
    map.rank = static_cast<std::uint16_t>(rank);
    map.swizzle_width = static_cast<std::uint16_t>(16 << swizzle);
    map.fills_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    map.holds_f32 = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    check(map.address % 16 == 0, "the tensor must be aligned to 16 bytes");
    check(!map.fills_with_nan || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "only floats can be filled with NaN");
    for (cuuint32_t axis = 0; axis < rank; ++axis) {
      const std::string of_axis = " of axis " + std::to_string(axis);
      map.sizes[axis] = sizes[axis];
      map.strides[axis] = axis == 0 ? element_bytes(type) : strides[axis - 1];
      map.box[axis] = static_cast<std::uint16_t>(box[axis]);
      check(sizes[axis] >= 1 && sizes[axis] <= std::uint64_t{1} << 32,
            "the size" + of_axis + " must be from 1 to 2^32");
      check(axis == 0 || (map.strides[axis] % 16 == 0 && map.strides[axis] < std::uint64_t{1} << 40),
            "the stride" + of_axis + " must be a multiple of 16 below 2^40");
      check(box[axis] >= 1 && box[axis] <= 256, "the box side" + of_axis + " must be from 1 to 256");
      check(steps[axis] >= 1 && steps[axis] <= 8, "the element stride" + of_axis + " must be from 1 to 8");
      check(axis == 0 || steps[axis] == 1, "element strides are not emulated", CUDA_ERROR_NOT_SUPPORTED);
    }
    const std::uint64_t row_bytes = map.box[0] * map.strides[0];
    check(row_bytes % 16 == 0, "a row of the box must be a multiple of 16 bytes");
    if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
      check(row_bytes <= map.swizzle_width, "a row of the box must not be wider than the swizzle");
      // The driver allows these, but their layout in shared memory is not documented.
      check(row_bytes == map.swizzle_width, "rows narrower than the swizzle are not emulated",
            CUDA_ERROR_NOT_SUPPORTED);
    }
    *encoded = {};
    std::memcpy(encoded, &map, sizeof map);
  });
}
