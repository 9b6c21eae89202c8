#pragma once

#include <array>
#include <span>
#include <vector>

#include "generator/expr/graph.h"

namespace attnjit {

double round_to_float(double value);

/// The meaning of each operation on arguments of `type`. A unary one ignores `y`. Floats come back unrounded.
double compute(Op op, Type type, double x, double y);

/// What an expression reads besides its variables.
class Environment {
 public:
  virtual ~Environment() = default;
  virtual double param(int index) const = 0;
  virtual std::int64_t extent(int tensor, int axis) const = 0;
  /// `indices` are within the tensor.
  virtual double element(int tensor, std::span<const std::int64_t> indices) const = 0;
};

class Variables {
 public:
  double& operator[](Var var) { return values_[static_cast<std::size_t>(var)]; }
  double operator[](Var var) const { return values_[static_cast<std::size_t>(var)]; }
  void set(Var var, std::int64_t value) { (*this)[var] = static_cast<double>(value); }

 private:
  std::array<double, var_count> values_{};
};

/// Interprets one expression on the host. What depends on `s` keeps float64; every other float is rounded to f32
/// after each operation, so that masks and indices come out as they do in a kernel. Not thread-safe.
class Evaluator {
 public:
  Evaluator(Expr root, const Environment& environment);
  double operator()(const Variables& variables);

 private:
  struct Instruction {
    Expr node;
    std::vector<std::size_t> args;
  };

  double load(const Instruction& instruction) const;

  const Environment* environment_;
  std::vector<Instruction> instructions_;
  std::vector<double> results_;
};

}  // namespace attnjit
