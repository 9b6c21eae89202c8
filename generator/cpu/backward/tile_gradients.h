#pragma once

#include "generator/cpu/backward/key_gradients.h"
#include "generator/cpu/backward/tensor_gradients.h"
#include "generator/cpu/backward/wavefront.h"

namespace attnjit::cpu {

/// What all tiles of a backward pass share.
struct BackwardPass {
  const BackwardBlocking& blocking;
  const GradientHooks& gradients;
  const Needs& needs;
  const Wavefront& wavefront;
  const KeyGradients& keys;
  const TensorGradients& tensors;
  Program& program;
};

/// Takes each of a block's query tiles through its keys.
void add_block_gradients(Kernel& kernel, const BackwardPass& pass, const Wavefront::Block& block);

}  // namespace attnjit::cpu
