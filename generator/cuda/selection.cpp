// The two families that choose among a row's scores, on the skeleton key_scores.cuh.

#include <algorithm>

#include "generator/cuda/attention.h"
#include "generator/cuda/families.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

constexpr int most_chunk_heads = 8;

int query_bytes(const Geometry& geometry) { return 4 * (geometry.head_dim + geometry.pe_dim); }

Knob warps_knob() { return {"warps", {4, 8, 2}, 8}; }

void add_key_scores(Source& source, int chunk_heads, int resident_heads) {
  source.add_constant("chunk_heads", chunk_heads);
  source.add_constant("resident_heads", resident_heads);
  for (const char* skeleton : {"queries.cuh", "float_queries.cuh", "key_scores.cuh"}) source.add_skeleton(skeleton);
}

struct IndexerBlocking {
  IndexerBlocking(const Request& request, const Config& config)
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
    shared_bytes = static_cast<int>(round_up(rank_bytes + resident_heads * query_bytes(geometry), 8));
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
  add_key_scores(source, blocking.chunk_heads, blocking.resident_heads);
  source.add_skeleton("top_k.cuh");
}

class IndexerFamily final : public Family {
 public:
  std::string_view name() const override { return "indexer"; }

  std::string objection(const Request& request) const override {
    return request.problem.modes().kind == Kind::indexer ? "" : "it is for kind = indexer";
  }

  std::vector<Knob> knobs(const Request& request) const override {
    std::vector<Knob> knobs = splitting_knobs(request);
    knobs.front().swept.push_back(0);
    knobs.push_back(warps_knob());
    return knobs;
  }

  std::string objection(const Request& request, const Config& config) const override {
    const IndexerBlocking blocking(request, config);
    if (config["split"] > 0 && blocking.threads % request.problem.geometry.block != 0)
      return "keys are split only if a tile holds whole blocks";
    return shared_memory_objection(request.target, blocking.shared_bytes);
  }

  double cost(const Request& /*request*/, const Config& config) const override {
    return (config["split"] > 0 ? 1 : 2) + 0.1 / config["warps"];
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    return {request.problem.geometry.group(), 1, IndexerBlocking(request, config).threads};
  }

  Program build(const Request& request, const Config& config) const override {
    const IndexerBlocking blocking(request, config);
    const Geometry& geometry = request.problem.geometry;
    AttentionShape shape{{1, geometry.group()}, blocking.threads, blocking.threads, blocking.shared_bytes};
    shape.own_merge = {8 * (std::int64_t{geometry.top_k} + 1), [&](Source& source) {
                         add_top_k(source, blocking);
                         source.add_skeleton("indexer_merge.cuh");
                       }};
    return build_attention(request, config, "indexer", shape, [&](Source& source) {
      ExprPrinter printer = source.printer();
      const std::string kept = printer.print(source.context().hooks.keep);
      source.add(fmt::format(
          "DEVICE bool keep(const Arguments& arguments, int b, int h, int q_idx, int k_idx) {{\n{}  return {};\n}}\n",
          printer.lines(), kept));
      add_top_k(source, blocking);
      source.add_skeleton("indexer.cuh");
    });
  }
};

AttentionShape sparsemax_shape(const Request& request, const Config& config) {
  const Geometry& geometry = request.problem.geometry;
  const int heads = largest_divisor(geometry.group(), config["tile_q"]);
  const int threads = 32 * config["warps"];
  return {{1, heads}, threads, threads, heads * (query_bytes(geometry) + 4 * threads)};
}

class SparsemaxFamily final : public Family {
 public:
  std::string_view name() const override { return "sparsemax"; }

  std::string objection(const Request& request) const override {
    const Modes& modes = request.problem.modes();
    return modes.kind == Kind::attention && modes.normalize == Normalize::sparsemax ? ""
                                                                                    : "it is for normalize = sparsemax";
  }

  /// A row needs all its keys before it can weigh one, so they are never split.
  std::vector<Knob> knobs(const Request& /*request*/) const override {
    return {{"split", {0}, 0, 0}, {"part_keys", {0}, 0, 0}, {"tile_q", {8, 4, 1}, most_chunk_heads}, warps_knob()};
  }

  std::string objection(const Request& request, const Config& config) const override {
    return shared_memory_objection(request.target, sparsemax_shape(request, config).shared_bytes);
  }

  double cost(const Request& request, const Config& config) const override {
    return 1 + 1.0 / sparsemax_shape(request, config).rows.heads;
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    const AttentionShape shape = sparsemax_shape(request, config);
    return {shape.rows.heads, 1, shape.tile_keys};
  }

  Program build(const Request& request, const Config& config) const override {
    const AttentionShape shape = sparsemax_shape(request, config);
    return build_attention(request, config, "sparsemax", shape, [&](Source& source) {
      add_key_scores(source, shape.rows.heads, shape.rows.heads);
      source.add_skeleton("sparsemax.cuh");
    });
  }
};

}  // namespace

const Family& indexer_family() {
  static const IndexerFamily family;
  return family;
}

const Family& sparsemax_family() {
  static const SparsemaxFamily family;
  return family;
}

}  // namespace attnjit::cuda
