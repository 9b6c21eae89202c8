#include "generator/metal/families.h"

#include "generator/gpu/backward/portable.h"
#include "generator/gpu/cxx_source.h"
#include "generator/gpu/rowwise.h"
#include "generator/gpu/skeletons.h"
#include "generator/gpu/weights.h"

namespace attnjit::metal {

const gpu::Platform& platform() {
  static const gpu::Platform metal = {.name = "Metal",
                                      .folder = "metal",
                                      .skeletons = "gpu/{}.h",
                                      .make_source = gpu::make_cxx_source,
                                      .has_dynamic_shared = false};
  return metal;
}

std::vector<const Family*> families() {
  static const gpu::RowwiseFamily rowwise(platform(), {"simds", {4, 2}, 8}, platform().warp_size);
  static const gpu::WeightsFamily weights(platform());
  static const gpu::PortableBackwardFamily portable_backward(platform());
  return {&tensor_family(),
          &simdgroup_family(),
          &vector_family(),
          &portable_family(),
          &sparsemax_family(),
          &indexer_family(),
          &rowwise,
          &simdgroup_backward_family(),
          &portable_backward,
          &weights};
}

std::string fill_source() {
  return gpu::resolve_includes("#include \"metal/fill.metal\"", platform().folder, gpu::cxx().line_marker);
}

}  // namespace attnjit::metal
