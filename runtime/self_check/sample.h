#pragma once

#include <string>
#include <vector>

#include "generator/candidates.h"
#include "runtime/backend/side_stream.h"
#include "runtime/plan_state.h"

namespace attnjit {

/// The spec of a self-check: causal attention with the pass, types, head sizes and GQA group size of `problem`.
std::string sample_spec(const Problem& problem);

/// A small problem on which `candidate` has several tiles of rows and of keys, and ragged edges.
class Sample {
 public:
  using Rows = std::vector<std::vector<double>>;

  Sample(const Request& request, const Candidate& candidate);

  /// The candidate's program. Throws if it does not apply to the sample.
  Program suspect() const;
  /// That of the best family that needs no check.
  Program trusted() const;

  /// Made-up inputs and room for the outputs, on a device. The sample and the stream must outlive it.
  class Placed {
   public:
    Placed(const Sample& sample, const Device& device, SideStream& stream, const std::vector<Program>& programs);

    Plan load(const Program& program) const;
    /// Launches on poisoned outputs. Gives their rows, and for `lse` each sum of weights as a row of its own.
    Rows run(const Plan& plan) const;

   private:
    const Sample& sample_;
    Device device_;
    SideStream& stream_;
    Tensors tensors_;
    std::vector<Buffer> buffers_;
    std::int64_t workspace_bytes_ = 0;
    Buffer workspace_;
  };

 private:
  Request request() const { return {problem_, target_, phase_, batch_invariant_}; }

  const Target& target_;
  Phase phase_;
  bool batch_invariant_;
  Candidate candidate_;
  Problem problem_;
  Tensors shapes_;
};

}  // namespace attnjit
