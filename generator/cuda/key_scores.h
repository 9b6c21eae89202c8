#pragma once

#include "generator/cuda/language.h"

// For the families that choose among a row's scores, which key_scores.cuh computes in plain f32.

namespace attnjit::cuda {

inline constexpr int most_chunk_heads = 8;

inline int query_bytes(const Geometry& geometry) { return 4 * (geometry.head_dim + geometry.pe_dim); }

inline Knob warps_knob() { return {"warps", {4, 8, 2}, 8}; }

inline void add_key_scores(Source& source, int chunk_heads, int resident_heads) {
  source.add_constant("chunk_heads", chunk_heads);
  source.add_constant("resident_heads", resident_heads);
  for (const char* skeleton : {"queries", "float_queries", "key_scores"}) source.add_skeleton(skeleton);
}

}  // namespace attnjit::cuda
