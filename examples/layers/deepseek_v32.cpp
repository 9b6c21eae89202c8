// DeepSeek V3.2: both fp8 caches are filled, the indexer picks 2,048 keys, and MLA reads just those 656-byte rows.

#include <algorithm>
#include <cmath>

#include "common.h"

namespace example {
namespace {

using attnjit::DType;
using attnjit::TensorView;

constexpr int page = 64, pages = 40, tokens = 2500, queries = 2;
constexpr int heads = 128, latent_dim = 512, pe_dim = 64, row_bytes = 656;
constexpr int index_heads = 64, index_dim = 128, top_k = 2048;

struct Inputs {
  Matrix q = random_matrix(queries * heads, latent_dim, 0.5);
  Matrix q_pe = random_matrix(queries * heads, pe_dim, 0.5);
  Matrix latent = random_matrix(tokens, latent_dim);
  Matrix k_pe = random_matrix(tokens, pe_dim);
  Matrix index_q = random_matrix(queries * index_heads, index_dim);
  Matrix index_k = random_matrix(tokens, index_dim);
  Matrix weights = random_matrix(queries, index_heads);
};

Matrix compute(Session& session, const Inputs& in) {
  const auto bf16 = [&](const Matrix& values, const attnjit::Dims& shape) {
    return session.upload(values, shape, DType::bf16);
  };
  // The sequence's pages lie in reverse order.
  Vector table;
  Vector places;
  for (int entry = 0; entry < pages; ++entry) table.push_back(pages - 1 - entry);
  for (int token = 0; token < tokens; ++token) places.push_back(table[token / page] * page + token % page);
  const TensorView page_table = session.upload({table}, {1, pages}, DType::i32);
  const TensorView slots = session.upload({places}, {tokens}, DType::i32);
  const TensorView kv_lens = session.upload({{tokens}}, {1}, DType::i32);

  void* rows = session.empty(DType::u8, {pages, page, row_bytes}).data;
  const TensorView k{rows, DType::e4m3, {pages, page, 1, latent_dim}, {page * row_bytes, row_bytes, 0, 1}};
  const TensorView scales{rows, DType::f32, {pages * page, 4}, {row_bytes / 4, 1}, 512};
  const TensorView k_pe{rows, DType::bf16, {pages, page, 1, pe_dim}, {page * row_bytes / 2, row_bytes / 2, 0, 1}, 528};
  session.run("deepseek-v32-mla",
              {{"k_new", bf16(in.latent, {tokens, 1, latent_dim})},
               {"k_pe_new", bf16(in.k_pe, {tokens, 1, pe_dim})},
               {"slots", slots},
               {"k", k},
               {"scales", scales},
               {"k_pe", k_pe}},
              {{"kind", "append"}, {"kv_layout", "paged"}});

  const TensorView index_k = session.empty(DType::e4m3, {pages, page, 1, index_dim});
  const TensorView index_scales = session.empty(DType::f32, {pages * page});
  session.run(
      "deepseek-v32-indexer",
      {{"k_new", bf16(in.index_k, {tokens, 1, index_dim})}, {"slots", slots}, {"k", index_k}, {"scales", index_scales}},
      {{"kind", "append"}, {"kv_layout", "paged"}, {"value", "k"}});

  const TensorView indices = session.empty(DType::i32, {1, queries, 1, top_k});
  session.run("deepseek-v32-indexer",
              {{"q", bf16(in.index_q, {1, queries, index_heads, index_dim})},
               {"weights", session.upload(in.weights, {1, queries, index_heads})},
               {"k", index_k},
               {"scales", index_scales},
               {"page_table", page_table},
               {"kv_lens", kv_lens},
               {"indices", indices}},
              {{"kv_layout", "paged"}});

  const TensorView out = session.empty(DType::f32, {1, queries, heads, latent_dim});
  session.run("deepseek-v32-mla",
              {{"q", bf16(in.q, {1, queries, heads, latent_dim})},
               {"q_pe", bf16(in.q_pe, {1, queries, heads, pe_dim})},
               {"k", k},
               {"scales", scales},
               {"k_pe", k_pe},
               {"page_table", page_table},
               {"kv_lens", kv_lens},
               {"indices", indices},
               {"out", out}},
              {{"kv_layout", "paged"}, {"out_dtype", "f32"}});
  return session.download(out);
}

/// What e4m3 keeps of each value, with an f32 scale for every 128.
Matrix through_fp8(const Matrix& values) {
  Matrix groups = reshaped(values, 128);
  for (Vector& group : groups) {
    const auto scale = static_cast<float>(std::max(std::ranges::max(group), -std::ranges::min(group)) / 448);
    for (double& value : group) {
      const double scaled = static_cast<float>(value) / scale;
      const double step = std::ldexp(1, std::max(std::ilogb(scaled), -6) - 3);
      value = std::nearbyint(scaled / step) * step * scale;
    }
  }
  return reshaped(groups, static_cast<int>(values[0].size()));
}

Matrix state_directly(const Inputs& in) {
  const Matrix latent = through_fp8(in.latent);
  const Matrix index_k = through_fp8(in.index_k);
  Matrix out;
  for (int query = 0; query < queries; ++query) {
    const Matrix index_q = slice(in.index_q, query * index_heads, index_heads);
    Vector totals;
    for (int key = 0; key <= tokens - queries + query; ++key)
      totals.push_back(lightning_score(index_q, in.weights[query], index_k[key]));
    const std::vector<int> chosen = best(totals, top_k);
    Matrix values;
    for (const int key : chosen) values.push_back(latent[key]);
    for (int row = query * heads; row < (query + 1) * heads; ++row) {
      Vector logits;
      for (const int key : chosen)
        logits.push_back(0.13523 * (dot(in.q[row], latent[key]) + dot(in.q_pe[row], in.k_pe[key])));
      out.push_back(attend(logits, values));
    }
  }
  return out;
}

Outcome layer(Session& session) {
  const Inputs inputs;
  return {compute(session, inputs), state_directly(inputs), 2e-2};  // A kernel may round to bf16.
}

}  // namespace
}  // namespace example

int main(int count, char** arguments) { return example::check_layer({arguments, arguments + count}, example::layer); }
