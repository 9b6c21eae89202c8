#pragma once

#include "generator/kernel/family.h"

namespace attnjit::cpu {

/// Query rows in the lanes, for work that is bound by arithmetic. It takes any head size and any strides.
const Family& blocked_family();
/// A head's elements in the lanes, for the few rows of the decode phase, which are bound by memory.
const Family& streaming_family();
/// `append`, `compressor` and `merge`.
const Family& rowwise_family();
/// `kind = weights`, on the scores of `blocked`.
const Family& weights_family();
/// The backward pass.
const Family& wavefront_family();

}  // namespace attnjit::cpu
