#include "generator/hip/families.h"

#include "generator/gpu/backward/portable.h"
#include "generator/gpu/cxx_source.h"
#include "generator/gpu/portable.h"
#include "generator/gpu/rowwise.h"
#include "generator/gpu/weights.h"
#include "generator/hip/matrix.h"

namespace attnjit::hip {
namespace {

gpu::Platform make_platform(int warp_size) {
  return {.name = "HIP",
          .folder = "hip",
          .skeletons = "gpu/{}.h",
          .make_source = gpu::make_cxx_source,
          .warp_size = warp_size,
          .resident_bytes = std::int64_t{64} << 20,  // In the Infinity Cache.
          .has_dynamic_shared = false,
          .skips_zero_biases = true,
          .adds_atomically = true};
}

}  // namespace

const gpu::Platform& platform(int warp_size) {
  static const gpu::Platform wave32 = make_platform(32);
  static const gpu::Platform wave64 = make_platform(64);
  return warp_size == 64 ? wave64 : wave32;
}

template <int warp_size>
std::vector<const Family*> families() {
  const gpu::Platform& hip = platform(warp_size);
  static const MatrixFamily matrix(hip);
  static const gpu::PortableFamily portable(hip);
  static const gpu::RowwiseFamily rowwise(hip, {"warps", {4, 2}, 4}, warp_size);
  static const gpu::IndexerFamily indexer(hip);
  static const gpu::SparsemaxFamily sparsemax(hip);
  static const gpu::WeightsFamily weights(hip);
  static const gpu::PortableBackwardFamily portable_backward(hip);
  return {&matrix, &portable, &rowwise, &indexer, &sparsemax, &portable_backward, &weights};
}

template std::vector<const Family*> families<32>();
template std::vector<const Family*> families<64>();

}  // namespace attnjit::hip
