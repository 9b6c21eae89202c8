// Rounds the f32 sums that a sweep left to dQ or dK. Where V is K, it adds dV. Where heads share one `k_pe`, the first
// takes the sum of all.
// Needs: grad_factor, joins_values, owned_heads, rotary_column, rotary_heads, value_dim.

#include "gpu/backward/outputs.h"

CONSTEXPR int row_couples = ceil_div(depth, 2);

KERNEL(ENTRY_POINT) {
  const Item item(arguments, block_index());
  for (int at = thread_index(); at < item.tokens * row_couples; at += threads) {
    const int r = at / row_couples;
    const int column = at % row_couples * 2;
    const int heads = column < rotary_column ? 1 : owned_heads / int(rotary_heads(arguments));
    if (heads > 1 && item.head > 0) continue;
    Couple total = {};
    const auto add = [&](int head, int first, int end, float factor) {
      const Couple sums = load_run<F32, 2>(owned_sums(arguments, item, head).at(item.first + r, first + column));
      for_each<2>([&](int i) { total.elements[i] += column + i < end ? sums[i] * factor : 0; });
    };
    if (item.is_active(r)) {
      for (int head = item.head; head < item.head + heads; ++head) add(head, 0, depth, grad_factor(arguments));
      if (joins_values && column < value_dim) add(item.head, value_column, value_dim, 1);
    }
    store_product_gradients(arguments, item, r, column, total);
  }
}
