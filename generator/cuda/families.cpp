#include "generator/cuda/families.h"

#include "generator/cuda/tensor_cores.h"
#include "generator/gpu/backward/portable.h"
#include "generator/gpu/cxx_source.h"
#include "generator/gpu/portable.h"
#include "generator/gpu/rowwise.h"
#include "generator/gpu/weights.h"
#include "support/arithmetic.h"

namespace attnjit::cuda {
namespace {

class MmaIndexerFamily final : public gpu::IndexerFamily {
 public:
  using IndexerFamily::IndexerFamily;

  std::string_view name() const override { return "indexer_mma"; }

  std::string objection(const Request& request) const override {
    const std::string objection = indexer_objection(request.problem);
    return objection.empty() ? tensor_core_objection(request) : objection;
  }

  double cost(const Request& request, const Config& config) const override {
    return IndexerFamily::cost(request, config) / 10;
  }

 private:
  std::int64_t score_bytes(const Geometry& geometry, int keys, int /*room*/) const override {
    return 2 * (round_up(geometry.group(), 16) + keys) * round_up(geometry.head_dim + geometry.pe_dim, slab_columns);
  }

  void add_kernel(gpu::Source& source, const Request& request, const Config& /*config*/) const override {
    source.add_constant("block_rows", static_cast<int>(round_up(request.problem.geometry.group(), 16)));
    add_tensor_core_names(source, {.dequantise_batch = 16});
    source.include("cuda/sm80/indexer.cuh");
  }
};

}  // namespace

const gpu::Platform& platform() {
  static const gpu::Platform cuda = {.name = "CUDA",
                                     .folder = "cuda",
                                     .skeletons = "gpu/{}.h",
                                     .make_source = gpu::make_cxx_source,
                                     .resident_bytes = std::int64_t{16} << 20,
                                     .skips_zero_biases = true,
                                     .adds_atomically = true};
  return cuda;
}

std::vector<const Family*> families() {
  static const gpu::PortableFamily portable(platform());
  static const gpu::RowwiseFamily rowwise(platform(), {"warps", {4, 2}, 4}, platform().warp_size);
  static const MmaIndexerFamily mma_indexer(platform());
  static const gpu::IndexerFamily indexer(platform());
  static const gpu::SparsemaxFamily sparsemax(platform());
  static const gpu::WeightsFamily weights(platform());
  static const gpu::PortableBackwardFamily portable_backward(platform());
  return {&wgmma_family(),
          &wide_wgmma_family(),
          &mma_family(),
          &portable,
          &rowwise,
          &mma_indexer,
          &indexer,
          &sparsemax,
          &wgmma_backward_family(),
          &mma_backward_family(),
          &portable_backward,
          &weights};
}

}  // namespace attnjit::cuda
