// The last step of `kind = weights`: a thread adds up the strands' sums for one key of one head.
// Needs: heads, key_totals_rows, output_keys, strands, sums_memory.

#include "gpu/formats.h"

KERNEL(total_keys) {
  const i64 keys = output_keys(arguments);
  const i64 blocks = (keys + threads - 1) / threads;
  const i64 b = block_index() / blocks / heads;
  const i64 head = block_index() / blocks % heads;
  const i64 key = block_index() % blocks * threads + thread_index();
  if (key >= keys) return;
  const GLOBAL float* sums = reinterpret_cast<const GLOBAL float*>(sums_memory(arguments));
  float total = 0;
  for (int strand = 0; strand < strands(arguments); ++strand)
    total += sums[((b * strands(arguments) + strand) * heads + head) * keys + key];
  const auto totals = key_totals_rows(arguments);
  totals.store(totals.row(b, 0, head), int(key), total);
}
