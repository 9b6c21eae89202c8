#pragma once

#include <string>

#include "generator/cuda/language.h"

// What the families on tensor cores have in common.

namespace attnjit::cuda {

/// Of a tile in shared memory: see `SharedTile`.
inline constexpr int slab_columns = 64;
/// In doublings. Weights of up to 2^8 still suit f16.
inline constexpr int usual_reference_slack = 8;

/// Whether Q must be rounded to the type of the products on its way into a tile.
bool converts_queries(const Problem& problem);
/// Whether K or V must be decoded or scaled on its way into a tile. Otherwise it is copied, 16 bytes at a time.
bool decodes_keys(const Problem& problem);
bool decodes_values(const Problem& problem);

std::string tensor_core_objection(const Request& request);

struct TensorCoreOptions {
  int decoding_batch;  ///< Chunks of eight elements that a thread has in flight.
  int reference_slack = usual_reference_slack;
  bool keys_stay_e4m3 = false;
};

/// Adds the skeletons that they share.
void add_tensor_core_skeletons(Source& source, const TensorCoreOptions& options);

}  // namespace attnjit::cuda
