// Three requests share a prefix in a paged cache. Their queries read it together, then each its own pages, and the
// two results are merged.

#include <cmath>

#include "common.h"

namespace example {
namespace {

using attnjit::DType;
using attnjit::TensorView;

constexpr int heads = 8, kv_heads = 2, dim = 64, page = 16, requests = 3, prefix_pages = 20,
              prefix = prefix_pages * page;
constexpr int pages = prefix_pages + requests;  // Each request has one of its own, after the prefix's.

struct Inputs {
  Vector own_keys = {5, 16, 9};
  Matrix q = random_matrix(requests * heads, dim);
  Matrix k = random_matrix(pages * page * kv_heads, dim);
  Matrix v = random_matrix(pages * page * kv_heads, dim);
};

Matrix compute(Session& session, const Inputs& in) {
  const auto ints = [&](const Vector& values) { return session.upload({values}, {std::ssize(values)}, DType::i32); };
  const auto page_table = [&](int first_page, int sequences, int each) {
    Vector table;
    for (int entry = 0; entry < sequences * each; ++entry) table.push_back(first_page + entry);
    return session.upload({table}, {sequences, each}, DType::i32);
  };
  const TensorView q = session.upload(in.q, {requests, heads, dim});
  const TensorView k = session.upload(in.k, {pages, page, kv_heads, dim});
  const TensorView v = session.upload(in.v, k.shape);
  Parts parts(session, q.shape);
  parts.run(0, "shared-prefix",
            {{"q", q},
             {"k", k},
             {"v", v},
             {"q_offsets", ints({0, requests})},
             {"kv_lens", ints({prefix})},
             {"page_table", page_table(0, 1, prefix_pages)}});
  parts.run(1, "paged",
            {{"q", q},
             {"k", k},
             {"v", v},
             {"q_offsets", ints({0, 1, 2, 3})},
             {"kv_lens", ints(in.own_keys)},
             {"page_table", page_table(prefix_pages, requests, 1)}});
  return parts.merge();
}

Matrix state_directly(const Inputs& in) {
  Matrix out;
  for (int row = 0; row < requests * heads; ++row) {
    const int request = row / heads;
    Vector logits;
    Matrix values;
    for (int key = 0; key < prefix + in.own_keys[request]; ++key) {
      const int slot = key < prefix ? key : key + request * page;
      const int stored = slot * kv_heads + row % heads / (heads / kv_heads);
      logits.push_back(dot(in.q[row], in.k[stored]) / std::sqrt(dim));
      values.push_back(in.v[stored]);
    }
    out.push_back(attend(logits, values));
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
