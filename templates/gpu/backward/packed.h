// The backward pass's operands in the workspace. A packed row is Q and then dO, or K and then V, each padded with zeros
// to whole slabs. Rows that take no part are zeros too, so a tile is read without a bound, a stride or a conversion.
// Needs: depth_slabs, grain, group, is_plain, owned_grain, owned_memory, owned_places, owned_sum_memory,
// owned_sum_slabs, owns_keys, packed_slabs, PackedFormat, pe_dim, rotary_column, slab_columns, statistics_memory,
// swizzles, walked_grain, walked_memory, walked_places, walked_sum_memory, walked_sum_slabs.

#pragma once

#include "gpu/backward/item.h"

CONSTEXPR int depth = rotary_column + pe_dim;
CONSTEXPR int value_column = depth_slabs * slab_columns;

// Of one query. Its weights are exp(score - offset), and the score's gradient is the weight times (dP - delta).
struct alignas(8) Statistics {
  // `lse`, in units of `offset_unit`. It is +inf for a row without a gradient, and NaN for one whose own numbers are
  // not finite. Both have rows of zeros, so that a NaN reaches only the keys that the row sees.
  float offset;
  float delta;
};

CONSTEXPR float offset_unit = is_plain ? log2_e : 1;
// A score below this may hide its key, and an f32 `lse` beside it has lost the sum of the weights.
CONSTEXPR float hiding_score = -1e38f;

// One head's rows of one sequence. A slab's rows follow each other. For tensor cores they are swizzled as in shared
// memory, so that a tile's slab is one plain copy.
template <class T>
struct Packed {
  INLINE GLOBAL T* at(int position, int column) const THREAD {
    const u32 within = u32(column) % slab_columns ^ (swizzles ? u32(position) % 8 * 8 : 0);
    return base + (column / slab_columns * places + position) * slab_columns + within;
  }

  GLOBAL T* base;
  i64 places;  // Of all sequences.
};

template <class T, int slabs>
INLINE Packed<T> packed_in(GLOBAL u8* memory, i64 places, int head, int first_grain) {
  return {reinterpret_cast<GLOBAL T*>(memory) + (head * places * slabs + i64(first_grain) * grain) * slab_columns,
          places};
}

using PackedRows = Packed<PackedFormat::Stored>;

INLINE PackedRows owned_rows(CONSTANT Arguments& arguments, const THREAD Item& item) {
  return packed_in<PackedFormat::Stored, packed_slabs>(owned_memory(arguments), owned_places(arguments), item.head,
                                                       owned_grain(arguments, item.sequence));
}

// `h` is the query head, on either side.
INLINE PackedRows walked_rows(CONSTANT Arguments& arguments, const THREAD Item& item, int h) {
  return packed_in<PackedFormat::Stored, packed_slabs>(walked_memory(arguments), walked_places(arguments),
                                                       owns_keys ? h : h / group,
                                                       walked_grain(arguments, item.sequence));
}

// Where gradients meet, they are summed in f32 in the same layout.
INLINE Packed<float> owned_sums(CONSTANT Arguments& arguments, const THREAD Item& item, int head) {
  return packed_in<float, owned_sum_slabs>(owned_sum_memory(arguments), owned_places(arguments), head,
                                           owned_grain(arguments, item.sequence));
}

INLINE Packed<float> walked_sums(CONSTANT Arguments& arguments, const THREAD Item& item, int head) {
  return packed_in<float, walked_sum_slabs>(walked_sum_memory(arguments), walked_places(arguments), head,
                                            walked_grain(arguments, item.sequence));
}

// Those of the sequence's queries in head `h`.
INLINE GLOBAL Statistics* statistics_of(CONSTANT Arguments& arguments, const THREAD Item& item, int h) {
  const i64 places = owns_keys ? walked_places(arguments) : owned_places(arguments);
  const i64 first_grain = owns_keys ? walked_grain(arguments, item.sequence) : owned_grain(arguments, item.sequence);
  return reinterpret_cast<GLOBAL Statistics*>(statistics_memory(arguments)) + h * places + first_grain * grain;
}
