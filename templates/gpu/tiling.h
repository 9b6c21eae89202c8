// What tilings along either axis share. generator/kernel/tiling.h describes how tiles are numbered.
// Needs: batch, owned_begin, owned_is_ragged, owned_tokens.

#pragma once

#include "gpu/basics.h"

enum class TileClass { empty, partial, full };

// Binary search for the last of `count` ranges whose `start` is at most `index`, or else the first.
template <class Index, class Start>
INLINE int range_holding(Index index, int count, Start start) {
  int found = 0;
  for (int end = count; found + 1 < end;) {
    const int middle = found + (end - found) / 2;
    (start(middle) <= index ? found : end) = middle;
  }
  return found;
}

// A tile of the axis that work items own: its sequence, and its number within that.
struct TilePlace {
  int b, number;
};

template <int extent>
INLINE TilePlace locate_tile(CONSTANT Arguments& arguments, int index) {
  if constexpr (owned_is_ragged) {
    const auto first_tile = [&](int b) { return owned_begin(arguments, b) / extent + (extent == 1 ? 0 : b); };
    const int b = range_holding(index, int(batch(arguments)), first_tile);
    return {b, index - first_tile(b)};
  }
  const int per_sequence = ceil_div(int(owned_tokens(arguments)), extent);
  return {index / per_sequence, index % per_sequence};
}

// Of the tiles from `begin` up to `end` of the axis that is walked, whose tokens run from `first` to `last`.
// `classify(lo, hi)` judges a range of those. A tile that sticks out of them is never full.
template <int extent, class Classify>
INLINE TileClass classify_tiles(int begin, int end, int first, int last, Classify classify) {
  const int lo = begin * extent;
  const int hi = min(u32(end) * extent - 1, u32(int_max));
  const TileClass found = TileClass(classify(max(lo, first), min(hi, last)));
  return found == TileClass::full && (lo < first || hi > last) ? TileClass::partial : found;
}
