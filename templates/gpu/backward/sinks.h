// The gradient of each row's sink is its weight times -delta.
// Needs: lse_rows, owned_tile, row_terms, sink.

#include "gpu/backward/packed.h"
#include "gpu/backward/scatter.h"

INLINE float sink_gradient(CONSTANT Arguments& arguments, const THREAD Item& item, int r) {
  if (!item.is_active(r)) return 0;
  const float lse = *item.row_in(arguments, lse_rows(arguments), r);
  if (lse < hiding_score) return 0;
  const float exponent = sink(arguments, item.sequence, item.head, item.first + r) - lse;
  const float weight = exponent > 0 ? 1 : precise::exp(exponent);
  return weight == 0 ? 0 : -weight * statistics_of(arguments, item, item.head)[item.first + r].delta;
}

KERNEL(ENTRY_POINT) {
  SHARED_VARIABLE Strip strip;
  const Item item(arguments, block_index());
  if (!item.has_active_rows()) return;
  for (int r = thread_index(); r < owned_tile; r += threads) put(strip, r, 0, sink_gradient(arguments, item, r));
  scatter<0, row_terms>(arguments, item, 0, 1, strip, [] { memory_barrier(); });
}
