#pragma once

// What the layers share: tensors on a device, and float64 mathematics that knows nothing of attnjit.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "attnjit/attnjit.h"

namespace example {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;  ///< By row.

/// Seeded values of about this size, which bf16 holds exactly.
Matrix random_matrix(int rows, int columns, double size = 1);
Matrix product(const Matrix& left, const Matrix& right);
/// The same values in rows of another length.
Matrix reshaped(const Matrix& matrix, int columns);
Matrix slice(const Matrix& matrix, int first_row, int rows);
double dot(const Vector& x, const Vector& y);
/// The softmax of `logits` times `values`. A sink joins the denominator only.
Vector attend(const Vector& logits, const Matrix& values, const Vector& sinks = {});
/// The places of the `count` largest totals.
std::vector<int> best(const Vector& totals, int count);
/// DeepSeek's indexer: the weighted sum, over one token's heads, of the positive logits.
double lightning_score(const Matrix& heads, const Vector& weights, const Vector& key);

/// Owns the tensors that it makes.
class Session {
 public:
  explicit Session(const std::string& device) : device_(attnjit::Device::open(device)) {}

  attnjit::TensorView empty(attnjit::DType dtype, const attnjit::Dims& shape);
  /// `dtype` is f32, bf16 or i32.
  attnjit::TensorView upload(const Matrix& values, const attnjit::Dims& shape,
                             attnjit::DType dtype = attnjit::DType::f32);
  /// The rows of a whole f32 tensor.
  Matrix download(const attnjit::TensorView& tensor) const;
  /// An application would plan once, and launch at every step.
  void run(const std::string& spec, const attnjit::Tensors& tensors, const attnjit::Overrides& overrides = {});

 private:
  attnjit::Device device_;
  std::vector<attnjit::Buffer> buffers_;
};

/// Two attentions over separate keys, which write into the tensors that `merge` reads.
class Parts {
 public:
  /// `shape` is that of the queries.
  Parts(Session& session, const attnjit::Dims& shape);

  /// Adds `out` and `lse` to `tensors`.
  void run(int part, const std::string& spec, attnjit::Tensors tensors);
  Matrix merge();

 private:
  Session* session_;
  attnjit::Dims shape_;
  attnjit::TensorView outs_, lses_;
};

struct Outcome {
  Matrix actual;
  Matrix expected;
  double tolerance = 1e-4;  ///< Of a row's relative Euclidean error.
};

/// Runs `layer` on the device that the first argument names, or the CPU. Prints the error, and returns an exit status.
int check_layer(std::span<char*> arguments, const std::function<Outcome(Session&)>& layer);

}  // namespace example
