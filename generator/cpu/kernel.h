#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "generator/cpu/mlir/builder.h"
#include "generator/kernel/context.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {

inline constexpr int cache_line = 64;
/// For loops that do little but copy, whose own instructions would outnumber the body's.
inline constexpr int copy_unroll = 4;

/// The builder of one step, which collects the step's arguments as the code asks for them.
class Kernel : public Builder {
 public:
  /// Adds a step that runs `body` for each item of `grid`.
  static void add_step(Context& context, const std::string& name, const Size& grid,
                       const std::function<void(Kernel&, const Value& item)>& body);

  const Context& context() const { return *context_; }
  const Problem& problem() const { return context_->problem; }
  const Hooks& hooks() const { return context_->hooks; }
  int lanes() const { return context_->target.lanes; }
  /// The number of the running thread, which is below the step's grid. Only for the entry point.
  const Value& worker() const { return worker_; }

  Value word(const Argument& argument, Scalar scalar) {
    return argument_word(position_of(arguments_, argument), scalar);
  }
  Value size(const Size& value);
  /// A word that only sizes of this name share. So a size that follows the thread count never changes the source.
  Argument own_word(const std::string& name, const Size& value);
  Value own_size(const std::string& name, const Size& value) { return word(own_word(name, value), Scalar::i64); }
  Value param(int index, Type type);
  /// An operand or a summary.
  Pointer tensor(int index);
  /// The element at `position`, which is not clamped. Missing trailing indices are zero.
  Pointer element(int index, const std::vector<Value>& position);
  const TensorAccess& access(int index) const { return context_->tensors[static_cast<std::size_t>(index)]; }
  Pointer workspace(const Size& offset, Scalar element);
  /// An uninitialised array, aligned to a cache line, that belongs to the running thread. Only for the entry point.
  Pointer local(Scalar element, std::int64_t count);
  Pointer floats(std::int64_t rows, std::int64_t columns) { return local(Scalar::f32, rows * columns); }

  /// A whole vector of f32.
  Value splat(const Value& value) { return coerce(value, {Scalar::f32, lanes()}); }
  int whole_vectors(int count) const { return static_cast<int>(round_up(count, lanes())); }
  /// Covers `count` elements with pieces of `length`, and then one shorter one. `first` is an i64.
  void for_pieces(int count, int length, const std::function<void(const Value& first, int length)>& body);
  /// The same with vectors.
  void for_vectors(int count, const std::function<void(const Value& first, int lanes)>& body, int unroll = 1);
  /// The sum of `count` floats, which `terms` gives a vector at a time, or at the end one at a time.
  Value sum(int count, const std::function<Value(const Value& first, int lanes)>& terms);
  /// Sets `count` floats, which are whole vectors, to zero.
  void clear(const Pointer& array, const Value& count);
  /// Replaces each vector of `count` floats by its `map`.
  void update(const Pointer& row, int count, const std::function<Value(const Value& x, const Value& first)>& map);

 private:
  explicit Kernel(Context& context) : context_(&context) {}

  Context* context_;
  std::vector<Argument> arguments_;
  Value worker_;
  Pointer locals_;
  std::int64_t local_bytes_ = 0;
  std::map<std::string, int> own_words_;
};

}  // namespace attnjit::cpu
