#pragma once

// What DeepSeek V4's two kinds of layer share. The norms and RoPE, which act on the projections, are left out.

#include <cmath>

#include "common.h"

namespace example::v4 {

inline constexpr int hidden_dim = 32, heads = 64, head_dim = 512, window = 128, queries = 2;

/// A plain matrix product with weights of its own.
inline Matrix project(const Matrix& hidden, int columns) {
  return product(hidden, random_matrix(hidden_dim, columns, 1 / std::sqrt(hidden_dim)));
}

/// The inputs of a compressor: one stream, and with `overlap` a second that is read a block earlier.
class Compressor {
 public:
  Compressor(const Matrix& hidden, int dim, int block, bool overlap)
      : tokens_(std::ssize(hidden)), dim_(dim), block_(block) {
    for (int stream = 0; stream < (overlap ? 2 : 1); ++stream)
      streams_.push_back({project(hidden, dim), project(hidden, dim), random_matrix(block, dim)});
  }

  /// Gives a cache of one head.
  attnjit::TensorView compute(Session& session) const {
    const attnjit::TensorView out = session.empty(attnjit::DType::f32, {1, tokens_ / block_, dim_});
    attnjit::Tensors tensors = {{"out", out}};
    for (const auto& [x, gate, bias] : streams_) {
      const std::string suffix = tensors.find("x") == nullptr ? "" : "_prev";
      tensors.set("x" + suffix, session.upload(x, {1, tokens_, dim_}));
      tensors.set("gate" + suffix, session.upload(gate, {1, tokens_, dim_}));
      tensors.set("bias" + suffix, session.upload(bias, {block_, dim_}));
    }
    session.run("deepseek-v4-pool", tensors,
                {{"block", std::to_string(block_)}, {"overlap", streams_.size() > 1 ? "true" : "false"}});
    return {out.data, out.dtype, {1, tokens_ / block_, 1, dim_}};
  }

  Matrix state_directly() const {
    Matrix pooled(tokens_ / block_);
    for (int entry = 0; entry < std::ssize(pooled); ++entry) {
      for (int d = 0; d < dim_; ++d) {
        double weighted = 0;
        double sum = 0;
        for (int back = 0; back < std::ssize(streams_) && back <= entry; ++back) {
          const auto& [x, gate, bias] = streams_[back];
          for (int member = 0; member < block_; ++member) {
            const int token = (entry - back) * block_ + member;
            const double weight = std::exp(gate[token][d] + bias[member][d]);
            weighted += weight * x[token][d];
            sum += weight;
          }
        }
        pooled[entry].push_back(weighted / sum);
      }
    }
    return pooled;
  }

 private:
  struct Stream {
    Matrix x, gate, bias;
  };

  std::int64_t tokens_;
  int dim_;
  int block_;
  std::vector<Stream> streams_;
};

/// One softmax, with sinks, over compressed entries and a window of tokens. The queries are the last tokens.
class Attention {
 public:
  explicit Attention(const Matrix& hidden)
      : tokens_(static_cast<int>(hidden.size())),
        q_(reshaped(project(slice(hidden, tokens_ - queries, queries), heads * head_dim), head_dim)),
        keys_(project(hidden, head_dim)),
        sinks_(random_matrix(1, heads, 3)) {}

  /// `compressed` has what `spec` takes beside the queries and the sinks.
  Matrix compute(Session& session, const std::string& spec, attnjit::Tensors compressed) const {
    const attnjit::TensorView q = session.upload(q_, {1, queries, heads, head_dim});
    compressed.set("q", q);
    compressed.set("sinks", session.upload(sinks_, {heads}));
    Parts parts(session, q.shape);
    parts.run(0, spec, compressed);
    parts.run(1, "deepseek-v4-window", {{"q", q}, {"k", session.upload(keys_, {1, tokens_, 1, head_dim})}});
    return parts.merge();
  }

  /// Adds the heads of one query to `out`.
  void state_directly(int query, Matrix entries, Matrix& out) const {
    const int position = tokens_ - queries + query;
    for (int key = position - window + 1; key <= position; ++key) entries.push_back(keys_[key]);
    for (int head = 0; head < heads; ++head) {
      Vector logits;
      for (const Vector& entry : entries) logits.push_back(dot(q_[query * heads + head], entry) / std::sqrt(head_dim));
      out.push_back(attend(logits, entries, {sinks_[0][head]}));
    }
  }

 private:
  int tokens_;
  Matrix q_, keys_, sinks_;
};

}  // namespace example::v4
