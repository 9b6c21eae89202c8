#pragma once

#include "generator/problem/signature.h"

namespace attnjit {

/// Beside a key that dominates its row, an f32 sum can lose 2^-24 of itself to every later one. So a kernel carries its
/// running sums over to totals every so many keys, which keeps that loss within the type's tolerance.
inline int keys_between_carries(const Signature& signature) {
  return signature.operand_format() == Format::f32 ? 1024 : 8192;
}

}  // namespace attnjit
