#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "attnjit/tensor.h"

namespace attnjit {

/// How much work a launch holds. Zero stands for what the tensors given to `plan` show.
struct Sizes {
  std::int64_t batch = 0;
  std::int64_t query_tokens = 0;  ///< The token axis of `q`: per sequence if dense, in all if ragged.
  std::int64_t kv_len = 0;        ///< Keys in one sequence.
};

struct PlanOptions {
  Sizes largest{};       ///< Bounds on every launch.
  Sizes typical{};       ///< What to look up in the tuning database.
  std::string family{};  ///< Forces a kernel family; an error where it does not apply.
  std::string config{};  ///< Forces some or all of a family's knobs: "tile_q=96,tile_k=64".
  /// Typical values, for the tuner: $ATTNJIT_RECORD stores them. Each launch still gives its own.
  std::map<std::string, double, std::less<>> params{};
};

struct LaunchOptions {
  void* stream = nullptr;     ///< The caller's stream on a GPU. The CPU ignores it, and blocks.
  void* workspace = nullptr;  ///< `Plan::workspace_bytes()` of device memory, in any state, for this launch alone.
  std::map<std::string, double, std::less<>> params{};
};

/// The kernel that a plan took for one phase of inference.
struct KernelChoice {
  std::string phase;  ///< "prefill" or "decode".
  std::string family;
  std::string config;
  std::string source;  ///< "given", "tuned", "nearest" or "heuristic".
};

/// A batch whose mask summaries and split-KV schedules are in a workspace. Immutable, and cheap to copy.
class PreparedBatch {
 public:
  struct State;
  explicit PreparedBatch(std::shared_ptr<const State> state);

  /// `Plan::launch`, less the steps that were prepared. Throws unless the workspace, the sizes, and the tensors and
  /// params that the lengths, `mask` and `score` read are those given to `prepare`. Their contents must not change.
  void launch(const Tensors& tensors, const LaunchOptions& options) const;

 private:
  std::shared_ptr<const State> state_;
};

/// Compiled kernels for one spec, set of types and head sizes. Immutable, thread-safe and cheap to copy.
class Plan {
 public:
  struct State;
  explicit Plan(std::shared_ptr<const State> state);

  /// Never allocates, compiles or tunes. Throws, before it touches anything, if the tensors or params do not fit.
  void launch(const Tensors& tensors, const LaunchOptions& options) const;
  /// Does once what every layer's launch would repeat. It takes the arguments of any one layer, whose queries, keys and
  /// values need not be ready, and writes only the workspace. Nothing else may use that until the batch's last launch.
  PreparedBatch prepare(const Tensors& tensors, const LaunchOptions& options) const;
  /// Whether `launch` would take these tensors, and if not, why.
  bool accepts(const Tensors& tensors, std::string* reason = nullptr) const;
  /// Enough for every launch within the plan's bounds.
  std::size_t workspace_bytes() const;
  std::vector<KernelChoice> choices() const;

  /// Opaque outside the library.
  const std::shared_ptr<const State>& state() const { return state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace attnjit
