#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/attnjit.h"
#include "generator/problem/binding.h"

namespace attnjit::python {

/// One spec's plans. Each serves sizes up to the next power of two, so a growing cache plans once for each doubling,
/// and is looked up in the tuning database near its size. No plan is freed while the cache lives.
/// Callers hold the GIL, which unlike a mutex is never left locked in a forked child.
class PlanCache {
 public:
  /// `outputs` are what each call returns; by default, those that the spec's kind requires.
  PlanCache(Spec spec, const std::optional<std::vector<std::string>>& outputs);

  const Spec& spec() const { return spec_; }
  const std::vector<std::string>& outputs() const { return outputs_; }
  /// The spec's tensors, as far as they are known before any is seen: names, uses and which axes are fixed.
  const std::vector<Operand>& operands() const { return operands_; }

  /// Adds a view without data for each output that `tensors` lacks. Null if there is no plan yet.
  const Plan* find(const Device& device, Tensors& tensors);
  /// The same, but it plans, and meanwhile releases the GIL.
  const Plan& create(const Device& device, Tensors& tensors, const Params& params);

  /// The same, but a plan made ahead will not do, since it was looked up at other sizes.
  const Plan& create_for_own_sizes(const Device& device, Tensors& tensors, const Params& params);
  /// Makes one plan for all tensors like these, up to `largest`. A bound of zero stands for the tensors' own size.
  void plan_ahead(const Device& device, const Tensors& tensors, const Sizes& largest, const Params& params);
  /// Makes later calls plan again, and so find what has been tuned since.
  void renew();
  /// Adds a view without data for each output that `tensors` lacks, and returns the sizes that they show.
  Sizes add_outputs(const Problem& problem, Tensors& tensors) const;

  /// For a CUDA graph, which holds a plan's kernels and memory without owning them, and does not say when it ends.
  void keep_for_ever();
  /// The kernels of every plan so far.
  std::vector<KernelChoice> choices() const;

 private:
  struct Entry {
    Problem problem;  ///< Of the given tensors alone.
    Plan plan;
  };

  struct Ahead {
    enum class State : std::uint8_t { current, stale, replaced };

    Entry entry;
    Tensors tensors;  ///< To plan again from. Their memory may be gone.
    PlanOptions options;
    State state = State::current;
  };

  enum class Key : std::uint8_t { with_sizes, without_sizes };

  std::string key_of(const Device& device, const Tensors& tensors, Key kind = Key::with_sizes) const;
  /// If so, it adds the outputs.
  bool accepts(const Entry& entry, Tensors& tensors) const;
  const Plan* find_for_own_sizes(const Device& device, Tensors& tensors) const;
  /// The smallest that accepts the tensors.
  Ahead* find_ahead(const Device& device, const Tensors& tensors, Ahead::State state);
  Sizes sizes_of(const Device& device, Tensors tensors) const;
  /// Releases the GIL.
  Entry make_entry(const Device& device, const Tensors& tensors, const PlanOptions& options) const;

  Spec spec_;
  std::vector<Operand> operands_;
  std::vector<std::string> outputs_;
  /// A key has several plans where its first does not accept all of its sizes.
  std::multimap<std::string, Entry> entries_;
  std::multimap<std::string, Entry> retired_;  ///< A running call or a CUDA graph may still use them.
  std::multimap<std::string, Ahead> ahead_;
  bool is_kept_ = false;
};

}  // namespace attnjit::python
