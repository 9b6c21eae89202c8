// The families whose threads each score one key of a tile: `indexer`, `sparsemax` and `weights`.

#include <algorithm>

#include "generator/webgpu/attention.h"
#include "generator/webgpu/families.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

/// In the terms of key_scores.wgsl.
struct KeyScores {
  static constexpr int block_bytes = 4 * chunk_size * 4;
  static constexpr int most_query_bytes = 8192;

  KeyScores(const Problem& problem, int rows)
      : quads(static_cast<int>(ceil_div(rows, 4))),
        slice_chunks(std::min(depth_chunks(problem), most_query_bytes / (quads * block_bytes))) {}

  /// `own_bytes` is the family's own workgroup memory.
  gpu::AttentionShape shape(RowTile rows, int threads, int own_bytes) const {
    constexpr int agreed_bytes = 16;
    return {rows, threads, threads, agreed_bytes + quads * slice_chunks * block_bytes + own_bytes};
  }

  void add(gpu::Source& source) const {
    source.add_constant("quads", quads);
    source.add_constant("slice_chunks", slice_chunks);
  }

  int quads, slice_chunks;
};

class IndexerFamily final : public AttentionFamily {
 public:
  std::string_view name() const override { return "indexer"; }

  std::string objection(const Request& request) const override {
    constexpr int most = 1 << 20;  // Within this, the buffers of a few workgroups fit in one binding.
    if (std::string objection = indexer_objection(request.problem); !objection.empty()) return objection;
    return request.problem.geometry.top_k > most ? fmt::format("top_k must be at most {}", most) : "";
  }

  std::vector<Knob> knobs(const Request& request) const override {
    std::vector<Knob> knobs = common_knobs(request, gpu::split_kv_knobs(request), false);
    knobs.front().swept.push_back(0);
    knobs.insert(knobs.end(), {{"tile_k", {128, 64, 256}, 256, 64}, {"quads", {4, 2, 8}, 8}});
    return knobs;
  }

  std::string config_objection(const Request& request, const Config& config) const override {
    if (config["tile_k"] % 64 != 0) return "tile_k must be a multiple of 64";
    if (config["split"] > 0 && config["tile_k"] % request.problem.geometry.block != 0)
      return "keys are split only if a tile holds whole blocks";
    return AttentionFamily::config_objection(request, config);
  }

  double cost(const Request& request, const Config& config) const override {
    return (config["split"] > 0 ? 1 : 2) * portability_penalty(request, config);
  }

 private:
  static KeyScores scores(const Request& request, const Config& config) {
    return {request.problem, std::min(request.problem.geometry.group(), 4 * config["quads"])};
  }

  /// The ranks' buffers lie in the workspace. To bound that, a fixed number of workgroups take the work items in turn.
  gpu::AttentionShape shape(const Request& request, const Config& config) const override {
    constexpr int most_buffer_bytes = 32 << 20;
    constexpr int selection_bytes = 32 + 1024;  // `votes` and `histogram`.
    const Geometry& geometry = request.problem.geometry;
    const int threads = config["tile_k"];
    const int pooling_bytes = 8 * threads + 16;
    auto result = scores(request, config).shape({1, geometry.group()}, threads, selection_bytes + pooling_bytes);
    result.buffered_ranks = geometry.top_k + std::max(geometry.top_k, threads) + threads;
    result.block_memory_bytes = std::int64_t{8} * result.buffered_ranks;
    result.most_blocks = std::clamp(most_buffer_bytes / 8 / result.buffered_ranks, 1, 4 * request.target.workers);
    return result;
  }

  void add_kernel(gpu::Source& source, const Request& request, const Config& config) const override {
    scores(request, config).add(source);
    source.add_flag("pools_keys", request.problem.geometry.block > 1);
    source.include("webgpu/kinds/indexer.wgsl");
  }
};

/// For the skeletons on sweeps.wgsl.
class SweepingFamily : public AttentionFamily {
 public:
  std::vector<Knob> knobs(const Request& request) const final {
    std::vector<Knob> knobs = common_knobs(request, gpu::unsplit_knobs(), false);
    knobs.push_back({"tile_k", {128, 64, 256}, 256, 8});
    return knobs;
  }

  double cost(const Request& request, const Config& config) const final { return portability_penalty(request, config); }

 private:
  static constexpr int rows = 4;

  virtual std::string_view skeleton() const = 0;

  gpu::AttentionShape shape(const Request& request, const Config& config) const final {
    const int threads = config["tile_k"];
    return KeyScores(request.problem, rows).shape(row_tile(request.problem, rows), threads, 2 * threads * 16);
  }

  void add_kernel(gpu::Source& source, const Request& request, const Config& /*config*/) const final {
    KeyScores(request.problem, rows).add(source);
    source.include(skeleton());
  }
};

class SparsemaxFamily final : public SweepingFamily {
 public:
  std::string_view name() const override { return "sparsemax"; }
  std::string objection(const Request& request) const override { return sparsemax_objection(request.problem); }

  std::string config_objection(const Request& request, const Config& config) const override {
    const int columns = value_chunks(request.problem);
    if (config["tile_k"] < columns) return fmt::format("tile_k must be at least {} for values of this size", columns);
    return AttentionFamily::config_objection(request, config);
  }

 private:
  std::string_view skeleton() const override { return "webgpu/attention/sparsemax.wgsl"; }
};

class WeightsFamily final : public SweepingFamily {
 public:
  std::string_view name() const override { return "weights"; }
  Pass pass() const override { return Pass::weights; }
  std::string objection(const Request& /*request*/) const override { return {}; }

 private:
  std::string_view skeleton() const override { return "webgpu/kinds/weights.wgsl"; }
  std::string entry_point() const override { return "weigh_rows"; }
};

}  // namespace

const Family& indexer_family() {
  static const IndexerFamily family;
  return family;
}

const Family& weights_family() {
  static const WeightsFamily family;
  return family;
}

const Family& sparsemax_family() {
  static const SparsemaxFamily family;
  return family;
}

}  // namespace attnjit::webgpu
