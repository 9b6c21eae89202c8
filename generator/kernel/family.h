#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "generator/analysis/mask_analysis.h"
#include "generator/kernel/config.h"
#include "generator/kernel/program.h"
#include "generator/kernel/target.h"

namespace attnjit {

/// Sequences with few query tokens and sequences with many want different kernels. Each can run the other's work.
enum class Phase : std::uint8_t { decode, prefill };
inline std::string_view name_of(Phase phase) { return phase == Phase::decode ? "decode" : "prefill"; }
/// The most query tokens of a sequence in decode.
inline int most_decode_tokens(const Problem& problem) { return std::max(1, 12 / problem.geometry.group()); }
inline SummaryBudget summary_budget(Phase phase) {
  return phase == Phase::prefill ? SummaryBudget::grids : SummaryBudget::lines;
}

/// What a kernel is wanted for. It holds no length, so that no length can cause a compile.
struct Request {
  const Problem& problem;
  const Target& target;
  Phase phase;
  /// A sequence's result must not depend on the rest of the batch. Its own `q_len` decides its phase, and its own keys
  /// where they are split. Such a decode kernel must be given no sequence beyond `most_decode_tokens`.
  bool batch_invariant = false;

  /// An analysis `T` of the problem that every config needs. It is made once, since a family has thousands of configs.
  template <class T>
  const T& analysis() const {
    std::shared_ptr<void>& made = analyses[typeid(T)];
    if (!made) made = std::make_shared<T>(problem);
    return *static_cast<const T*>(made.get());
  }

  mutable std::map<std::type_index, std::shared_ptr<void>> analyses{};
};

/// One way to compute a problem on one back end. An objection is a reason in words, or empty if there is none.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  /// It is asked about no problem of another pass.
  virtual Pass pass() const { return Pass::forward; }
  virtual std::string objection(const Request& request) const = 0;
  virtual std::vector<Knob> knobs(const Request& request) const = 0;
  /// To a config whose knobs are each within their range.
  virtual std::string config_objection(const Request& request, const Config& config) const = 0;
  /// An estimate of the time, comparable among the families of one back end.
  virtual double cost(const Request& request, const Config& config) const = 0;
  /// What a work item skips or visits as a whole.
  virtual TileExtents tile(const Request& request, const Config& config) const = 0;
  virtual Program build(const Request& request, const Config& config) const = 0;
  /// Whether it has yet to prove itself on real hardware, so that a device must check it before a plan takes it.
  virtual bool needs_self_check() const { return false; }
};

}  // namespace attnjit
