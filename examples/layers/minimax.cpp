// MiniMax M3: each KV head's index query picks 16 blocks of 128 keys, and its group of heads attends to those.

#include <algorithm>
#include <cmath>
#include <limits>

#include "common.h"

namespace example {
namespace {

using attnjit::TensorView;

constexpr int tokens = 2818, queries = 4, heads = 64, kv_heads = 4, group = heads / kv_heads, dim = 128;
constexpr int block = 128, top_k = 16;

struct Inputs {
  Matrix q = random_matrix(queries * heads, dim);
  Matrix k = random_matrix(tokens * kv_heads, dim);
  Matrix v = random_matrix(tokens * kv_heads, dim);
  Matrix index_q = random_matrix(queries * kv_heads, dim);
  Matrix index_k = random_matrix(tokens, dim);
};

Matrix compute(Session& session, const Inputs& in) {
  // A stride of zero gives all the heads one index key.
  const TensorView index_k{
      session.upload(in.index_k, {tokens, dim}).data, attnjit::DType::f32, {1, tokens, kv_heads, dim}, {0, dim, 0, 1}};
  const TensorView indices = session.empty(attnjit::DType::i32, {1, queries, kv_heads, top_k});
  session.run("minimax-m3-indexer",
              {{"q", session.upload(in.index_q, {1, queries, kv_heads, dim})}, {"k", index_k}, {"indices", indices}});
  const TensorView out = session.empty(attnjit::DType::f32, {1, queries, heads, dim});
  session.run("minimax-m3", {{"q", session.upload(in.q, out.shape)},
                             {"k", session.upload(in.k, {1, tokens, kv_heads, dim})},
                             {"v", session.upload(in.v, {1, tokens, kv_heads, dim})},
                             {"indices", indices},
                             {"out", out}});
  return session.download(out);
}

std::vector<int> chosen_keys(const Inputs& in, const Vector& index_q, int position) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Vector totals(position / block + 1, -infinity);
  for (int key = 0; key <= position; ++key)
    totals[key / block] = std::max(totals[key / block], dot(index_q, in.index_k[key]));
  totals.back() = infinity;
  std::vector<int> keys;
  for (const int chosen : best(totals, top_k)) {
    for (int key = chosen * block; key < (chosen + 1) * block && key <= position; ++key) keys.push_back(key);
  }
  return keys;
}

Matrix state_directly(const Inputs& in) {
  Matrix out;
  for (int list = 0; list < queries * kv_heads; ++list) {
    const int kv_head = list % kv_heads;
    const std::vector<int> keys = chosen_keys(in, in.index_q[list], tokens - queries + list / kv_heads);
    Matrix values;
    for (const int key : keys) values.push_back(in.v[key * kv_heads + kv_head]);
    for (const Vector& q : slice(in.q, list * group, group)) {
      Vector logits;
      for (const int key : keys) logits.push_back(dot(q, in.k[key * kv_heads + kv_head]) / std::sqrt(dim));
      out.push_back(attend(logits, values));
    }
  }
  return out;
}

Outcome layer(Session& session) {
  const Inputs inputs;
  return {compute(session, inputs), state_directly(inputs)};
}

}  // namespace
}  // namespace example

int main(int count, char** arguments) { return example::check_layer({arguments, arguments + count}, example::layer); }
