#pragma once

#include <functional>
#include <string>

#include "generator/cxx/source.h"
#include "generator/kernel/splitting.h"

// The steps around a family's kernel: summaries and the schedule before it, and the merge after it.

namespace attnjit::cxx {

/// For a kernel whose parts leave something other than softmax states. Its merge gets the same threads and memory.
struct OwnMerge {
  std::int64_t state_bytes = 0;  ///< Of a work item.
  std::function<void(Source&)> add_kernel;
};

struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int threads;
  int shared_bytes = 0;  ///< What the launch provides, beyond what the kernel declares.
  OwnMerge own_merge{};
};

/// `add_kernel` adds the family's constants and skeletons, whose entry point is `name`.
Program build_attention(const Language& language, const Request& request, const Config& config, const std::string& name,
                        const AttentionShape& shape, const std::function<void(Source&)>& add_kernel);

}  // namespace attnjit::cxx
