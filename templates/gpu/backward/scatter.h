// The gradients of the spec's own tensors. A term is one load of such a tensor. A block that owns queries puts a tile's
// gradients in shared memory, sums each line of pairs that read the same element, and adds only those sums to memory.
// Needs: adds_in_order, owned_tile, strips, team_threads, term_copy_strides, term_gradients, term_lines,
// term_lines_differ, term_offsets, term_sums, walked_tile.

#pragma once

#include "gpu/backward/item.h"

enum class Lines { pairs, rows, columns, diagonals };

// The odd length of a row spreads every kind of line over the banks.
struct Strip {
  i64 offsets[strips > 0 ? team_threads : 1];
  float sums[strips > 0 ? team_threads : 1];
  float values[larger(strips * owned_tile * (walked_tile + 1), 1)];
};

INLINE int strip_index(int r, int column) { return r * (walked_tile + 1) + column; }

// The score's gradient, and the product where a term needs it.
INLINE void put(SHARED Strip& strip, int r, int column, float grad, float product = 0) {
  strip.values[strip_index(r, column)] = grad;
  if constexpr (strips == 2) strip.values[strip_index(owned_tile + r, column)] = product;
}

INLINE float product_at(const SHARED Strip& strip, int r, int column) {
  return strips == 2 ? float(strip.values[strip_index(owned_tile + r, column)]) : 0;
}

// The threads that compute. A warp-specialised kernel has others before them.
INLINE int team_index() { return thread_index() - (threads - team_threads); }

// A diagonal may start above the tile.
struct Line {
  INLINE Line(Lines kind, int number) THREAD {
    row_step = kind == Lines::columns || kind == Lines::diagonals;
    column_step = kind == Lines::rows || kind == Lines::diagonals;
    length = column_step ? walked_tile : row_step ? owned_tile : 1;
    r = kind == Lines::pairs     ? number / walked_tile
        : kind == Lines::columns ? 0
                                 : number - row_step * (walked_tile - 1);
    column = column_step ? 0 : number % walked_tile;
  }

  static INLINE int count(Lines kind) {
    if (kind == Lines::pairs) return owned_tile * walked_tile;
    return kind == Lines::rows ? owned_tile : kind == Lines::columns ? walked_tile : owned_tile + walked_tile - 1;
  }

  int r, column, row_step, column_step, length;
};

struct LineSum {
  i64 offset;
  float sum;
};

// The tile's columns stand for the keys, or the elements, from `first_column`. A gradient of zero adds nothing,
// whatever the term's own arithmetic gives.
INLINE LineSum sum_line(CONSTANT Arguments& arguments, const THREAD Item& item, int term, int first_column, Line line,
                        const SHARED Strip& strip) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < line.length; ++i) {
    const int r = line.r + i * line.row_step;
    const int column = line.column + i * line.column_step;
    const float grad = u32(r) < owned_tile ? float(strip.values[strip_index(r, column)]) : 0;
    if (grad == 0) continue;
    sum += term_gradients(arguments, item.sequence, item.head, item.first + r, first_column + column,
                          product_at(strip, r, column), grad)[term];
  }
  const float product = line.length == 1 ? product_at(strip, line.r, line.column) : 0;
  return {
      term_offsets(arguments, item.sequence, item.head, item.first + line.r, first_column + line.column, product)[term],
      sum};
}

// Of the team's lines that meet in an element, the first gets the sum of all, and the others 0.
template <class Barrier>
INLINE float join_in_order(LineSum own, SHARED Strip& strip, Barrier barrier) {
  barrier();
  strip.offsets[team_index()] = own.offset;
  strip.sums[team_index()] = own.sum;
  barrier();
  float sum = 0;
  bool is_first = true;
  for (int other = 0; other < team_threads; ++other) {
    if (strip.offsets[other] != own.offset) continue;
    sum += strip.sums[other];
    is_first &= other >= team_index();
  }
  return is_first ? sum : 0;
}

// Atomic adds need no such thing. But a slope, or a clamped distance, would have a whole warp queue for one element.
INLINE float join_in_warp(LineSum own) {
  const u32 low = u32(own.offset);
  const u32 high = u32(own.offset >> 32);
  const bool meets_first = (low == shuffle(low, 0)) & (high == shuffle(high, 0));
  const float sum = warp_sum(meets_first ? own.sum : 0);
  return lane_index() == 0 ? sum : meets_first ? 0 : own.sum;
}

// The whole team calls it once the strip is written, and may then write it again. `barrier` is the team's, and orders
// global memory too. The first `columns` of the tile take part.
template <int first_term, int terms, class Barrier>
INLINE void scatter(CONSTANT Arguments& arguments, const THREAD Item& item, int first_column, int columns,
                    SHARED Strip& strip, Barrier barrier) {
  if constexpr (terms == 0) return;
  barrier();
#pragma unroll
  for (int term = first_term; term < first_term + terms; ++term) {
    const Lines kind = Lines(term_lines(arguments)[term]);
    const bool differ = term_lines_differ(arguments, item.sequence, item.head, item.lo(), item.hi(), first_column,
                                          first_column + columns - 1)[term];
    GLOBAL float* sums = reinterpret_cast<GLOBAL float*>(term_sums(arguments)[term]);
    for_each<3>([&](int axis) { sums += item.strand[axis] * term_copy_strides(arguments)[3 * term + axis]; });
#pragma unroll 1
    for (int first = 0; first < Line::count(kind); first += team_threads) {
      const int number = first + team_index();
      LineSum own = {};
      if (number < Line::count(kind)) own = sum_line(arguments, item, term, first_column, Line(kind, number), strip);
      const float sum = differ ? own.sum : adds_in_order ? join_in_order(own, strip, barrier) : join_in_warp(own);
      if (sum != 0) add_to(sums + own.offset, sum);
    }
    barrier();
  }
}
