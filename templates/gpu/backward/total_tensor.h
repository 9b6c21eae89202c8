// Adds up the copies of a tensor's gradient in a fixed order, and rounds it. `parts` threads share an element.
// Needs: copies, copy_memory, parts, rank, store_total, total_elements, total_extents, total_strides.

#include "gpu/formats.h"

KERNEL(ENTRY_POINT) {
  SHARED_VARIABLE float partial[threads];
  const int width = threads / int(parts(arguments));
  const i64 element = block_index() * width + thread_index() % width;
  const bool exists = element < total_elements(arguments);
  const GLOBAL float* sums = reinterpret_cast<const GLOBAL float*>(copy_memory(arguments));
  float sum = 0;
  for (i64 copy = thread_index() / width; exists && copy < copies(arguments); copy += parts(arguments))
    sum += sums[copy * total_elements(arguments) + element];
  partial[thread_index()] = sum;
  block_barrier();
  if (!exists || thread_index() >= width) return;
  for (int other = thread_index() + width; other < threads; other += width) sum += partial[other];

  u64 rest = element;
  i64 offset = 0;
  for_each<rank>([&](int i) {
    const u64 extent = total_extents(arguments)[rank - 1 - i];
    offset += i64(rest % extent) * total_strides(arguments)[rank - 1 - i];
    rest /= extent;
  });
  store_total(arguments, offset, sum);
}
