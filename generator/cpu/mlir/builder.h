#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "generator/cpu/mlir/value.h"

namespace attnjit::cpu {

/// A mutable local of the kernel. Assigning prints a store, and reading a load; LLVM turns both into registers.
class Variable {
 public:
  Variable(Pointer slot, int lanes) : slot_(std::move(slot)), lanes_(lanes) {}
  Variable(const Variable&) = default;
  ~Variable() = default;

  Variable& operator=(const Value& value);
  Variable& operator=(const Variable& other) { return *this = other.get(); }  // NOLINT(*-self-assignment)
  Value get() const { return slot_.load(lanes_); }
  operator Value() const { return get(); }  // NOLINT(google-explicit-constructor): it reads as any other operand.

 private:
  Pointer slot_;
  int lanes_;
};

/// Prints a module of MLIR. Control flow takes its bodies as C++ lambdas, and runs each exactly once.
/// Every function has the kernel's argument words as a hidden first parameter.
class Builder {
 public:
  using Block = std::function<void()>;
  using Parameters = std::vector<Value>;
  /// Calls a subroutine.
  using Callable = std::function<Value(const Parameters&)>;

  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  /// Parameters and results are i64.
  void entry_point(const std::string& name, int parameters, const std::function<void(const Parameters&)>& body);
  Callable subroutine(const std::string& name, int parameters, const std::function<Value(const Parameters&)>& body);
  const std::string& text() const { return module_; }

  /// Loaded once, at the top of the current function.
  Value argument_word(std::size_t position, Scalar scalar);
  Value constant(double value, Scalar scalar, int lanes = 1);
  Value coerce(const Value& value, ValueType type);
  Variable variable(const Value& initial);

  void loop(const Value& begin, const Value& end, int step, const std::function<void(const Value&)>& body);
  void loop(const Value& end, const std::function<void(const Value&)>& body) { loop(0, end, 1, body); }
  void loop_while(const std::function<Value()>& condition, const Block& body);
  void when(const Value& condition, const Block& then, const Block& otherwise = {});

  Value emit(ValueType type, std::string_view operation);
  void line(std::string_view text);

 private:
  struct Function {
    std::string prologue;
    std::string body;
    std::map<std::size_t, Value> words;
    std::map<std::string, Value> constants;
    int next_name = 0;
    std::size_t depth = 1;
    bool in_prologue = false;
  };

  void define(std::string_view head, int parameters, std::string_view tail,
              const std::function<void(const Parameters&)>& body);
  Value in_prologue(const std::function<Value()>& print);
  void nested(std::string_view opening, const Block& body);

  std::string module_;
  Function current_;
};

}  // namespace attnjit::cpu
