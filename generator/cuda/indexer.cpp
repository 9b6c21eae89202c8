#include <algorithm>

#include "generator/cuda/attention.h"
#include "generator/cuda/families.h"
#include "generator/cuda/key_scores.h"
#include "generator/cuda/tensor_cores.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

struct IndexerBlocking {
  IndexerBlocking(const Request& request, const Config& config, bool on_tensor_cores)
      : threads(32 * config["warps"]),
        chunk_heads(largest_divisor(request.problem.geometry.group(), most_chunk_heads)) {
    constexpr int most_query_bytes = 32 << 10;
    const Geometry& geometry = request.problem.geometry;
    // No device holds as many ranks as this limit, which only keeps the sizes within an int.
    const int top_k = std::min(geometry.top_k, 1 << 20);
    buffered_ranks = top_k + std::clamp(top_k, threads, 2048) + threads;
    const int rank_bytes = 8 * (buffered_ranks + threads);
    const int room = std::min(most_query_bytes, request.target.shared_bytes - rank_bytes - 2048);
    const int chunks = std::max(room / (chunk_heads * query_bytes(geometry)), 1);
    resident_heads = chunk_heads * largest_divisor(geometry.group() / chunk_heads, chunks);
    const std::int64_t tile_bytes = on_tensor_cores ? 2 * (round_up(geometry.group(), 16) + threads) *
                                                          round_up(geometry.head_dim + geometry.pe_dim, slab_columns)
                                                    : std::int64_t{resident_heads} * query_bytes(geometry);
    shared_bytes = static_cast<int>(round_up(rank_bytes + tile_bytes, 16));
  }

  int threads;
  int chunk_heads;
  int resident_heads = 0;  ///< Whose queries are in shared memory at a time.
  int buffered_ranks = 0;
  int shared_bytes = 0;
};

void add_list_entry(Source& source, std::string_view name, std::string_view type) {
  const Problem& problem = source.context().problem;
  std::string address = "nullptr";
  if (problem.has(name)) {
    const int operand = problem.index_of(name);
    address = fmt::format("static_cast<{}*>({})", type, source.word({Argument::Kind::tensor, operand}));
    std::vector indices = {"token", "kv_head", "i"};
    if (problem.modes().q_layout == Layout::dense) indices.insert(indices.begin(), "b");
    for (int axis = 0; const char* index : indices)
      address += fmt::format(" + {} * {}", index, source.size(Size::stride(operand, axis++)));
  }
  source.add(fmt::format(
      "DEVICE {}* {}_entry(const Arguments& arguments, int b, int token, int kv_head, int i) {{ return {}; }}\n", type,
      name, address));
}

void add_top_k(Source& source, const IndexerBlocking& blocking) {
  const Problem& problem = source.context().problem;
  source.add_constant("top_k", problem.geometry.top_k);
  source.add_constant("buffered_ranks", blocking.buffered_ranks);
  source.add_flag("has_scores", problem.has("scores"));
  add_list_entry(source, "indices", "int");
  add_list_entry(source, "scores", "float");
  source.add_skeleton("block_reduction");
  source.add_skeleton("top_k");
}

class IndexerFamily final : public Family {
 public:
  explicit IndexerFamily(bool on_tensor_cores) : on_tensor_cores_(on_tensor_cores) {}

  std::string_view name() const override { return on_tensor_cores_ ? "indexer_mma" : "indexer"; }

  std::string objection(const Request& request) const override {
    if (request.problem.modes().kind != Kind::indexer) return "it is for kind = indexer";
    return on_tensor_cores_ ? tensor_core_objection(request) : "";
  }

  std::vector<Knob> knobs(const Request& request) const override {
    std::vector<Knob> knobs = splitting_knobs(request);
    knobs.front().swept.push_back(0);
    knobs.push_back(warps_knob());
    return knobs;
  }

  std::string objection(const Request& request, const Config& config) const override {
    const IndexerBlocking blocking(request, config, on_tensor_cores_);
    if (config["split"] > 0 && blocking.threads % request.problem.geometry.block != 0)
      return "keys are split only if a tile holds whole blocks";
    return shared_memory_objection(request.target, blocking.shared_bytes);
  }

  double cost(const Request& /*request*/, const Config& config) const override {
    return (on_tensor_cores_ ? 1 : 10) * (config["split"] > 0 ? 1 : 2) + 0.1 / config["warps"];
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    return {request.problem.geometry.group(), 1, 32 * config["warps"]};
  }

  Program build(const Request& request, const Config& config) const override {
    const IndexerBlocking blocking(request, config, on_tensor_cores_);
    const Geometry& geometry = request.problem.geometry;
    AttentionShape shape{{1, geometry.group()}, blocking.threads, blocking.threads, blocking.shared_bytes};
    shape.own_merge = {8 * (std::int64_t{geometry.top_k} + 1), [&](Source& source) {
                         add_top_k(source, blocking);
                         source.add_skeleton("indexer_merge");
                       }};
    return build_attention(request, config, std::string(name()), shape, [&](Source& source) {
      ExprPrinter printer = source.printer();
      const std::string kept = printer.print(source.context().hooks.keep);
      source.add(fmt::format(
          "DEVICE bool keep(const Arguments& arguments, int b, int h, int q_idx, int k_idx) {{\n{}  return {};\n}}\n",
          printer.lines(), kept));
      add_top_k(source, blocking);
      add_totals(source, blocking);
      source.add(fmt::format("#define INDEXER {}\n", name()));
      source.add_skeleton("indexer");
    });
  }

 private:
  void add_totals(Source& source, const IndexerBlocking& blocking) const {
    if (on_tensor_cores_) {
      add_tensor_core_skeletons(source, {.decoding_batch = 16});
      source.add_skeleton("block_loads");
      source.add_skeleton("indexer_mma_totals");
    } else {
      add_key_scores(source, blocking.chunk_heads, blocking.resident_heads);
      source.add_skeleton("indexer_totals");
    }
  }

  bool on_tensor_cores_;
};

}  // namespace

const Family& indexer_family() {
  static const IndexerFamily family(false);
  return family;
}

const Family& mma_indexer_family() {
  static const IndexerFamily family(true);
  return family;
}

}  // namespace attnjit::cuda
