// The search for a row's sparsemax threshold, by Michelot's method. No score is stored.
//
// A key's gap is how far its score lies below the row's peak, and its weight is what the gap leaves of the margin. One
// pass over the keys finds the peak. Each further one sets the margin to `(1 + sum of gaps) / count` over the keys
// within it, until it stops falling. The last weighs the values. The passes must share one copy of the scores' code, so
// that each sees the same bits.

#pragma once

#include "gpu/block.h"

enum class Pass { peak, margin, values, done };

// A row's threshold, and what this thread has seen of the row in the current pass.
struct RowSearch {
  // Takes a visible key. Returns its weight, which means something only in the last pass.
  INLINE float visit(Pass pass, float logit) THREAD {
    const float gap = peak - at_least(logit, lowest_score());
    const float weight = at_least(margin - gap, 0);
    if (pass == Pass::peak) peak = max(peak, logit);
    if (pass == Pass::margin && gap < margin) sum += gap, ++count;
    if (pass == Pass::values) sum += weight;
    return weight;
  }

  // Takes `sum` and `count` over all the row's threads. Returns whether the margin fell.
  INLINE bool tighten(float row_sum, int row_count) THREAD {
    const float bound = (1 + row_sum) / max(row_count, 1);
    const bool fell = bound < margin;
    if (fell) margin = bound;
    sum = count = 0;
    return fell;
  }

  // Ends a pass in which all threads of a block shared the row. Returns whether it must be repeated.
  INLINE bool join(Pass pass, SHARED float* floats, SHARED int* ints) THREAD {
    if (pass == Pass::peak) peak = block_max(peak, floats);
    return pass == Pass::margin && tighten(block_sum(sum, floats), block_sum(count, ints));
  }

  float peak = initial_row_max;
  float margin = 1;
  // Of gaps, and in the last pass of weights. Dividing by the latter removes the margin's rounding, which all share.
  float sum = 0;
  int count = 0;
};
