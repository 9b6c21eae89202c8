// The walk along the other side, and from a pair's products S and dP to its weight P and the product's gradient dS.
// Needs: classify_tile, grad_core, group, kept, mask, Owned, owns_keys, score, uses_softmax, walked_tile.

#include "webgpu/backward/packed.wgsl"
#include "webgpu/tile_walk.wgsl"

// A workgroup that owns keys takes each tile with every head of its group.
const walked_heads = select(1, group, owns_keys);

fn walked_positions() -> vec2i {
  return select(vec2i(sequence.first_key, sequence.kv_len), vec2i(0, sequence.q_len), owns_keys);
}

fn walked_tiles() -> Range {
  let has_pairs = item.lo <= item.hi && walked_positions().x < walked_positions().y;
  let begin = quotient(walked_positions().x, walked_tile);
  return Range(begin, select(begin, ceil_div(walked_positions().y, walked_tile), has_pairs));
}

// By the mask alone: a full tile may stick out of the sequence.
fn classify_walked(tiles: Range) -> i32 {
  let lo = max(tiles.begin * walked_tile, walked_positions().x);
  let hi = i32(min(u32(tiles.end) * u32(walked_tile), u32(walked_positions().y))) - 1;
  let h = item.head * walked_heads;
#if owns_keys
  return classify_tile(h, h + group - 1, lo, hi, item.lo, item.hi);
#else
  return classify_tile(h, h, item.lo, item.hi, lo, hi);
#end
}

// All are zero for a hidden pair.
struct PairGradients {
  weight: f32,
  grad_score: f32,
  grad_product: f32,
}

fn differentiate(owned: Owned, position: i32, h: i32, index: i32, is_full: bool, s: f32, dp: f32) -> PairGradients {
  let at = statistics_at(h, select(position, index, owns_keys));
  let k_idx = select(index, position, owns_keys);
  let logit = score(owned, h, index, s);
  let is_kept = kept(owned, h, index);
  var counts = (sequence.first_key <= k_idx) & (k_idx < sequence.kv_len) & (workspace[at] != infinity_bits);
  counts &= select(is_kept, is_nan(logit) | (logit >= hiding_score), uses_softmax);
  if !is_full { counts &= mask(owned, h, index); }

  let offset = from_bits(workspace[at]);
  let grad_weight = select(0, dp, is_kept);
#if uses_softmax
  // The score may round otherwise than it did on the way to `lse`.
  let weight = select(from_bits(nan_bits), exp2(clamp(logit - offset, -200, 0) * log2_e), are_numbers(logit, offset));
  let grad = weight * (grad_weight - from_bits(workspace[at + 1]));
#else
  let weight = logit - offset;
  let grad = grad_weight - offset;
#end
  return PairGradients(select(0, weight, counts & is_kept), select(0, grad, counts),
                       select(0, grad_core(owned, h, index, s, grad), counts));
}
