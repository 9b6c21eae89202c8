#pragma once

#include "generator/cpu/frame.h"

namespace attnjit::cpu {

/// The program of an attention or an indexer, around a family's algorithm.
Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm);

}  // namespace attnjit::cpu
