#pragma once

#include "generator/cpu/work_item.h"

namespace attnjit::cpu {

/// Elements of a dot product: `head_dim`, then `pe_dim`.
inline int dot_length(const Geometry& geometry) { return geometry.head_dim + geometry.pe_dim; }

/// Writes the row's query to `prepared` as `dot_length` floats: normalised, turned and multiplied by `scale`.
void prepare_query(Kernel& kernel, const WorkItem& item, const Row& row, const Pointer& prepared);

}  // namespace attnjit::cpu
