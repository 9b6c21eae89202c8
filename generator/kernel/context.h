#pragma once

#include <string>
#include <vector>

#include "generator/kernel/family.h"
#include "generator/kernel/interface.h"

namespace attnjit {

/// What the steps of one program share.
struct Context {
  Context(const Request& request, TileExtents tile);

  const Problem& problem;
  const Target& target;
  Hooks hooks;
  MaskAnalysis mask;
  Program program;
  std::vector<TensorAccess> tensors;
};

/// For the families that compute attention over ranges of keys, in one pass.
std::string dense_attention_objection(const Problem& problem);

/// For those that also take their keys from lists.
std::string one_pass_attention_objection(const Problem& problem);

std::string shared_memory_objection(const Target& target, int bytes);

}  // namespace attnjit
