// A serving loop: requests join and leave a batch that mixes prompts with single tokens. The cache is vLLM's,
// [2, blocks, block_size, kv_heads, head_dim], and is written and read in place by two plans that are made once.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "attnjit/attnjit.h"

namespace {

using attnjit::DType;

constexpr int heads = 4, kv_heads = 2, head_dim = 32;
constexpr int blocks = 16, block_size = 16, blocks_per_request = 5;
constexpr int most_requests = 3, most_tokens = 48;
constexpr int q_width = heads * head_dim, kv_width = kv_heads * head_dim;
/// A token's row of the fused projection holds q, then k, then v.
constexpr int row_width = q_width + 2 * kv_width;

struct Request {
  int prompt = 0;
  int total = 0;  ///< The prompt and what is generated.
  int cached = 0;
  std::vector<int> block_ids{};
  std::vector<float> rows{};  ///< Stands in for a model: the projection of every token.
};

/// What vLLM's scheduler hands to its attention back end, under the same names.
struct Batch {
  std::vector<float> qkv;
  std::vector<int> query_start_loc{0}, seq_lens, block_table;
  std::vector<std::int64_t> slot_mapping;

  int requests() const { return static_cast<int>(seq_lens.size()); }
  int tokens() const { return query_start_loc.back(); }

  void add(Request& request, int count, std::vector<int>& free_blocks) {
    for (const int end = request.cached + count; request.cached < end; ++request.cached) {
      if (request.cached % block_size == 0) {
        request.block_ids.push_back(free_blocks.back());
        free_blocks.pop_back();
      }
      slot_mapping.push_back(request.block_ids.back() * block_size + request.cached % block_size);
      const auto row = request.rows.begin() + request.cached * row_width;
      qkv.insert(qkv.end(), row, row + row_width);
    }
    query_start_loc.push_back(tokens() + count);
    seq_lens.push_back(request.cached);
    block_table.insert(block_table.end(), request.block_ids.begin(), request.block_ids.end());
    block_table.resize(seq_lens.size() * blocks_per_request);
  }
};

class AttentionLayer {
 public:
  /// Planning reads no data, so an empty batch shows the types and head sizes.
  explicit AttentionLayer(const attnjit::Device& device, Batch empty = {})
      : append_(device.plan(attnjit::Spec::load("paged", {{"kind", "append"}}), to_append(empty), bounds)),
        attend_(device.plan(attnjit::Spec::load("paged"), to_attend(empty), bounds)),
        workspace_(device.allocate(std::max(append_.workspace_bytes(), attend_.workspace_bytes()))) {}

  /// Returns [tokens, heads, head_dim].
  const float* forward(Batch& batch) {
    append_.launch(to_append(batch), {.workspace = workspace_.get()});
    attend_.launch(to_attend(batch), {.workspace = workspace_.get()});
    return out_.data();
  }

 private:
  static inline const attnjit::PlanOptions bounds{
      .largest = {most_requests, most_tokens, blocks_per_request* block_size},
      .typical = {most_requests, most_requests, blocks_per_request* block_size}};

  static attnjit::TensorView projection(Batch& batch, std::size_t first, int count) {
    return {batch.qkv.data(), DType::f32, {batch.tokens(), count, head_dim}, {row_width, head_dim, 1}, 4 * first};
  }

  attnjit::TensorView cache_half(std::size_t half) {
    return {kv_cache_.data() + half * kv_cache_.size() / 2, DType::f32, {blocks, block_size, kv_heads, head_dim}};
  }

  attnjit::Tensors to_append(Batch& batch) {
    return {{"k_new", projection(batch, q_width, kv_heads)},
            {"v_new", projection(batch, q_width + kv_width, kv_heads)},
            {"slots", {batch.slot_mapping.data(), DType::i64, {batch.tokens()}}},
            {"k", cache_half(0)},
            {"v", cache_half(1)}};
  }

  attnjit::Tensors to_attend(Batch& batch) {
    return {{"q", projection(batch, 0, heads)},
            {"k", cache_half(0)},
            {"v", cache_half(1)},
            {"q_offsets", {batch.query_start_loc.data(), DType::i32, {batch.requests() + 1}}},
            {"kv_lens", {batch.seq_lens.data(), DType::i32, {batch.requests()}}},
            {"page_table", {batch.block_table.data(), DType::i32, {batch.requests(), blocks_per_request}}},
            {"out", {out_.data(), DType::f32, {batch.tokens(), heads, head_dim}}}};
  }

  std::vector<float> kv_cache_ = std::vector<float>(2 * blocks * block_size * kv_width, NAN);
  std::vector<float> out_ = std::vector<float>(most_tokens * q_width);
  attnjit::Plan append_;
  attnjit::Plan attend_;
  attnjit::Buffer workspace_;
};

/// Whether `out` is the attention of a request's newest token, worked out plainly from its own rows.
bool is_right(const Request& request, const float* out) {
  const auto row = [&](int token) { return request.rows.data() + token * row_width; };
  for (int head = 0; head < heads; ++head) {
    const float* q = row(request.cached - 1) + head * head_dim;
    std::vector<double> sums(head_dim);
    double total = 0;
    for (int token = 0; token < request.cached; ++token) {
      const float* k = row(token) + q_width + head / (heads / kv_heads) * head_dim;
      const double weight = std::exp(std::inner_product(q, q + head_dim, k, 0.0) / std::sqrt(head_dim));
      total += weight;
      for (int d = 0; d < head_dim; ++d) sums[d] += weight * k[kv_width + d];
    }
    for (int d = 0; d < head_dim; ++d) {
      if (!(std::abs(sums[d] / total - out[head * head_dim + d]) < 1e-4)) return false;
    }
  }
  return true;
}

std::deque<Request> make_requests() {
  std::mt19937 random(0);
  std::deque<Request> requests;
  for (const auto& [prompt, generated] : {std::pair{40, 9}, {7, 30}, {60, 4}, {1, 20}, {33, 12}, {16, 17}}) {
    Request& request = requests.emplace_back(Request{prompt, prompt + generated});
    request.rows.resize(request.total * row_width);
    std::ranges::generate(request.rows, [&] { return std::normal_distribution<float>()(random); });
  }
  return requests;
}

}  // namespace

int main() try {
  AttentionLayer layer(attnjit::Device::open("cpu"));
  std::deque<Request> queue = make_requests();
  std::vector<int> free_blocks(blocks);
  std::iota(free_blocks.begin(), free_blocks.end(), 0);

  int steps = 0;
  for (; !queue.empty(); ++steps) {
    // The oldest requests run. A prompt takes what is left of the budget, in chunks if need be.
    Batch batch;
    for (Request& request : queue) {
      if (batch.requests() == most_requests || batch.tokens() == most_tokens) break;
      batch.add(request, std::clamp(request.prompt - request.cached, 1, most_tokens - batch.tokens()), free_blocks);
    }
    const float* out = layer.forward(batch);

    for (int i = 0; i < batch.requests(); ++i) {
      const Request& request = queue[i];
      if (!is_right(request, out + (batch.query_start_loc[i + 1] - 1) * q_width))
        throw std::runtime_error("an output differs from plain attention");
      if (request.cached == request.total)
        free_blocks.insert(free_blocks.end(), request.block_ids.begin(), request.block_ids.end());
    }
    std::erase_if(queue, [](const Request& request) { return request.cached == request.total; });
  }
  std::printf("Served every request in %d steps\n", steps);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
