#include "generator/webgpu/families.h"

#include "generator/webgpu/source.h"

namespace attnjit::webgpu {

const gpu::Platform& platform() {
  static const gpu::Platform webgpu = {
      .name = "WebGPU",
      .folder = "webgpu",
      .skeletons = "webgpu/{}.wgsl",
      .make_source = [](const gpu::Platform&, const Context& context) -> std::unique_ptr<gpu::Source> {
        return std::make_unique<Source>(context);
      },
      .chunk_size = chunk_size,
      .most_helper_threads = 128,
      .least_workspace_bytes = workspace_alignment,  // Every shader binds it.
      .has_pointers = false};
  return webgpu;
}

std::vector<const Family*> families() {
  return {&tiled_family(),   &streaming_family(), &indexer_family(), &sparsemax_family(),
          &rowwise_family(), &backward_family(),  &weights_family()};
}

}  // namespace attnjit::webgpu
