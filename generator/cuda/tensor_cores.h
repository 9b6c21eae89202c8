#pragma once

#include <string>

#include "generator/cuda/staged_terms.h"

// What the families on tensor cores have in common.

namespace attnjit::cuda {

/// Of a tile in shared memory: see `SharedTile`.
inline constexpr int slab_columns = 64;
/// How far a row max may lag, in doublings. Weights of up to 2^8 still suit f16.
inline constexpr int usual_rescale_threshold = 8;

/// Whether Q must be rounded to the type of the products on its way into a tile.
bool converts_queries(const Problem& problem);
/// Whether K or V must be dequantised or scaled on its way into a tile. Otherwise it is copied, 16 bytes at a time.
bool dequantises_keys(const Problem& problem);
bool dequantises_values(const Problem& problem);

/// Those caches of bytes whose scale is the same along a row, and so can be applied apart from their elements.
FoldedScales foldable_scales(const Problem& problem);

/// To the types alone. The next is also to the rows that a kernel copies from the caller's tensors.
std::string operand_objection(const Request& request);
std::string tensor_core_objection(const Request& request);

/// `stage_terms` and those of a token order, where they apply.
void add_tensor_core_knobs(const Request& request, std::vector<Knob>& knobs);

struct TensorCoreOptions {
  int dequantise_batch;  ///< Chunks of eight elements that a thread has in flight.
  int rescale_threshold = usual_rescale_threshold;
  bool keys_stay_e4m3 = false, values_stay_e4m3 = false;
  Staging staging{};
};

/// `MMA_TYPE` and `OperandFormat`.
void add_operand_type(gpu::Source& source);
/// Adds the generated names that their shared skeletons need.
void add_tensor_core_names(gpu::Source& source, const TensorCoreOptions& options);

}  // namespace attnjit::cuda
