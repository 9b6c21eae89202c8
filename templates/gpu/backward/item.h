// Work distribution for the backward pass. A block owns a tile of one head of one side: the queries or the keys.
// Needs: item_counts, load_sequence, owned_span, owned_tile, owns_keys, round_number, section_heads, Sequence,
// strand_counts.

#pragma once

#include "gpu/formats.h"
#include "gpu/tiling.h"

// Positions count from a sequence's first token to the end of its span, and then through any gap before it. So every
// row of a gradient has one writer.
struct Item {
  INLINE Item(CONSTANT Arguments& arguments, i64 block) THREAD {
    const auto counts = item_counts(arguments);
    const auto strands = strand_counts(arguments);
    // The heads of all sequences go in sections, each of which takes its tiles in order.
    const u32 heads = u32(strands[0] * strands[1]);
    const u32 width = min(heads, u32(section_heads));
    const u32 step = u32(block) / width;
    const u32 own_head = step / u32(strands[2]) * width + u32(block) % width;
    strand[0] = own_head % u32(strands[0]);
    strand[1] = own_head / u32(strands[0]);
    strand[2] = step % u32(strands[2]);

    int at[3];
    bool exists = own_head < heads;
    u32 rest = u32(round_number(arguments));
    for_each<3>([&](int axis) {
      const u32 rounds = ceil_div(int(counts[axis]), int(strands[axis]));
      at[axis] = rest % rounds * int(strands[axis]) + strand[axis];
      rest /= rounds;
      exists &= at[axis] < counts[axis];
    });
    // Under a causal mask, the first keys and the last queries have the most work, and so start first.
    const int tile = at[1] * int(counts[2]) + (owns_keys ? at[2] : int(counts[2]) - 1 - at[2]);
    const TilePlace found = locate_tile<owned_tile>(arguments, exists ? tile : 0);
    sequence = load_sequence(arguments, found.b);
    head = at[0];
    const auto span = owned_span(arguments, sequence);
    exists &= 0 <= found.number && found.number < ceil_div(span[1] - span[0], owned_tile);
    first = exists ? found.number * owned_tile : 0;
    tokens = exists ? min(span[1] - span[0] - first, int(owned_tile)) : 0;
  }

  // The positions that take part. Other rows are written as zeros.
  INLINE int lo() const THREAD { return max(first, owns_keys ? sequence.first_key : 0); }
  INLINE int hi() const THREAD { return min(first + tokens, owns_keys ? sequence.kv_len : sequence.q_len) - 1; }
  INLINE bool has_active_rows() const THREAD { return lo() <= hi(); }
  INLINE bool is_active(int r) const THREAD { return lo() <= first + r && first + r <= hi(); }

  // For `r` below `tokens`.
  template <class Format>
  INLINE GLOBAL typename Format::Stored* row_in(CONSTANT Arguments& arguments, Rows<Format> tensor,
                                                int r) const THREAD {
    const auto span = owned_span(arguments, sequence);
    const u32 token = u32(span[2]) + first + r;
    return tensor.row(sequence.b, token < u32(span[1]) ? token : token - (span[1] - span[0]), head);
  }

  Sequence sequence;
  int strand[3];  // Along the heads, the sequences and the tiles: see generator/kernel/tensor_sums.h.
  int head;
  int first;   // The position of row 0.
  int tokens;  // 0 if there is nothing to do.
};
