#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory_resource>
#include <string>
#include <vector>

#include "attnjit/plan.h"
#include "generator/problem/problem.h"

namespace attnjit {

using Params = decltype(LaunchOptions::params);

/// The tensors and params of one launch, checked against a problem. It reads no tensor's data, and stays off the heap
/// unless a spec has dozens of tensors. The problem and the tensors must outlive it.
class Binding {
 public:
  enum class Outputs : std::uint8_t { required, may_be_absent };

  Binding(const Problem& problem, const Tensors& tensors, Outputs outputs = Outputs::required);
  void bind_params(const Params& params);

  const Problem& problem() const { return *problem_; }
  /// Null for an absent operand.
  const TensorView* view(int operand) const { return views_[static_cast<std::size_t>(operand)]; }
  const TensorView* view(std::string_view name) const;
  double param(int index) const { return params_[static_cast<std::size_t>(index)]; }
  /// The shape that an output must have.
  Dims shape_for(const Operand& output) const;
  /// Of `weights` and `key_totals`. Unless one was given, as many as the cache can hold of a sequence.
  std::int64_t output_keys() const;
  /// What the shapes show. `kv_len` is the most keys that one sequence has room for.
  Sizes sizes() const;

  Symbols symbols;

 private:
  void check_view(const Operand& operand, const TensorView& view) const;
  void check_shape(const Operand& operand, const TensorView& view);
  void check_room(const ComputedScale& scale) const;
  bool fits(const Axis& axis, std::int64_t extent);
  std::int64_t least_extent(Axis::Rule rule) const;

  const Problem* problem_;
  std::array<std::byte, 1024> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};
  std::pmr::vector<const TensorView*> views_{&arena_};
  std::pmr::vector<double> params_{&arena_};
};

/// Rejects a param that the spec lacks, and a value that is not of its type.
void check_params(const Definition& definition, const Params& params);

/// The rows of the cache, over all its sequences or pages.
std::int64_t count_slots(const Problem& problem, const Symbols& symbols);

/// The shape of an operand whose axes are all fixed or symbols.
Dims shape_of(const Operand& operand, const Symbols& symbols);

}  // namespace attnjit
