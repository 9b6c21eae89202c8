#include "common.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

namespace example {
namespace {

using attnjit::Dims;
using attnjit::DType;
using attnjit::TensorView;

std::size_t count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies<std::size_t>());
}

std::uint32_t bits_of(double value) { return std::bit_cast<std::uint32_t>(static_cast<float>(value)); }

/// Of two tensors with the leading `axes` of `shape`.
Dims stacked(const Dims& shape, std::size_t axes) {
  Dims result = {2};
  for (std::size_t axis = 0; axis < axes; ++axis) result.push_back(shape[axis]);
  return result;
}

TensorView part_of(const TensorView& whole, int part) {
  TensorView view{whole.data, whole.dtype};
  for (std::size_t axis = 1; axis < whole.shape.size(); ++axis) view.shape.push_back(whole.shape[axis]);
  view.byte_offset = static_cast<std::size_t>(part) * count_of(view.shape) * size_of(view.dtype);
  return view;
}

}  // namespace

Matrix random_matrix(int rows, int columns, double size) {
  static std::mt19937 random(1);
  Matrix matrix(static_cast<std::size_t>(rows), Vector(static_cast<std::size_t>(columns)));
  for (Vector& row : matrix) {
    for (double& value : row) {
      const double uniform = std::ldexp(static_cast<double>(random()), -31) - 1;
      value = std::bit_cast<float>(bits_of(uniform * std::sqrt(3) * size) & 0xffff0000);
    }
  }
  return matrix;
}

Matrix product(const Matrix& left, const Matrix& right) {
  Matrix result(left.size(), Vector(right[0].size()));
  for (std::size_t row = 0; row < left.size(); ++row) {
    for (std::size_t inner = 0; inner < right.size(); ++inner) {
      for (std::size_t column = 0; column < right[0].size(); ++column)
        result[row][column] += left[row][inner] * right[inner][column];
    }
  }
  return result;
}

Matrix reshaped(const Matrix& matrix, int columns) {
  Matrix result;
  for (const Vector& row : matrix) {
    for (const double value : row) {
      if (result.empty() || std::ssize(result.back()) == columns) result.emplace_back();
      result.back().push_back(value);
    }
  }
  return result;
}

Matrix slice(const Matrix& matrix, int first_row, int rows) {
  return {matrix.begin() + first_row, matrix.begin() + first_row + rows};
}

double dot(const Vector& x, const Vector& y) { return std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0); }

Vector attend(const Vector& logits, const Matrix& values, const Vector& sinks) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double sink : sinks) sum += std::exp(sink - largest);
  Vector weights;
  for (const double logit : logits) sum += weights.emplace_back(std::exp(logit - largest));
  for (double& weight : weights) weight /= sum;
  return product({weights}, values)[0];
}

std::vector<int> best(const Vector& totals, int count) {
  std::vector<int> places(totals.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, std::greater(), [&](int place) { return totals[static_cast<std::size_t>(place)]; });
  places.resize(std::min(places.size(), static_cast<std::size_t>(count)));
  return places;
}

double lightning_score(const Matrix& heads, const Vector& weights, const Vector& key) {
  double total = 0;
  for (std::size_t h = 0; h < heads.size(); ++h) total += weights[h] * std::max(dot(heads[h], key), 0.0);
  return total;
}

TensorView Session::empty(DType dtype, const Dims& shape) {
  return {buffers_.emplace_back(device_.allocate(count_of(shape) * size_of(dtype))).get(), dtype, shape};
}

TensorView Session::upload(const Matrix& values, const Dims& shape, DType dtype) {
  std::vector<std::uint32_t> words;
  std::vector<std::uint16_t> halves;
  for (const Vector& row : values) {
    for (const double value : row) {
      words.push_back(dtype == DType::i32 ? static_cast<std::uint32_t>(value) : bits_of(value));
      halves.push_back(static_cast<std::uint16_t>(words.back() >> 16));
    }
  }
  const TensorView tensor = empty(dtype, shape);
  const void* host = dtype == DType::bf16 ? static_cast<const void*>(halves.data()) : words.data();
  device_.upload(tensor.data, host, words.size() * size_of(dtype));
  return tensor;
}

Matrix Session::download(const TensorView& tensor) const {
  std::vector<float> values(count_of(tensor.shape));
  device_.download(values.data(), tensor.data, values.size() * sizeof(float));
  return reshaped({{values.begin(), values.end()}}, static_cast<int>(tensor.shape[tensor.shape.size() - 1]));
}

void Session::run(const std::string& spec, const attnjit::Tensors& tensors, const attnjit::Overrides& overrides) {
  const attnjit::Plan plan = device_.plan(attnjit::Spec::load(spec, overrides), tensors);
  plan.launch(tensors, {.workspace = buffers_.emplace_back(device_.allocate(plan.workspace_bytes())).get()});
}

Parts::Parts(Session& session, const Dims& shape)
    : session_(&session),
      shape_(shape),
      outs_(session.empty(DType::f32, stacked(shape, shape.size()))),
      lses_(session.empty(DType::f32, stacked(shape, shape.size() - 1))) {}

void Parts::run(int part, const std::string& spec, attnjit::Tensors tensors) {
  tensors.set("out", part_of(outs_, part));
  tensors.set("lse", part_of(lses_, part));
  session_->run(spec, tensors);
}

Matrix Parts::merge() {
  const TensorView out = session_->empty(DType::f32, shape_);
  session_->run("merge", {{"outs", outs_}, {"lses", lses_}, {"out", out}});
  return session_->download(out);
}

int check_layer(std::span<char*> arguments, const std::function<Outcome(Session&)>& layer) try {
  Session session(arguments.size() > 1 ? arguments[1] : "cpu");
  const auto [actual, expected, tolerance] = layer(session);
  double worst = 0;
  for (std::size_t row = 0; row < expected.size(); ++row) {
    Vector difference = actual.at(row);
    std::ranges::transform(difference, expected[row], difference.begin(), std::minus());
    const double error = std::sqrt(dot(difference, difference) / dot(expected[row], expected[row]));
    if (std::isnan(error) || error > worst) worst = error;
  }
  std::printf("%zu rows, the worst with an error of %.1e against float64 (limit %.0e)\n", expected.size(), worst,
              tolerance);
  return worst <= tolerance ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace example
