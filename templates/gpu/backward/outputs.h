// The gradients of the owned rows, two neighbouring columns at a time.
// Needs: grad_head_is_aligned, grad_head_rows, grad_rotary_is_aligned, grad_rotary_rows, grad_value_is_aligned,
// grad_value_rows, has_grad_head, has_grad_rotary, has_grad_value, head_dim, pe_dim, rotary_column, value_dim.

#pragma once

#include "gpu/backward/packed.h"
#include "gpu/runs.h"

using Couple = Array<float, 2>;

INLINE Couple if_active(const THREAD Item& item, int r, Couple sums) { return item.is_active(r) ? sums : Couple{}; }

// dQ or dK, at a column of the packed rows.
INLINE void store_product_gradients(CONSTANT Arguments& arguments, const THREAD Item& item, int r, int column,
                                    Couple sums) {
  const auto head = grad_head_rows(arguments);
  const auto rotary = grad_rotary_rows(arguments);
  if (has_grad_head && column < rotary_column)
    store_run<head_dim, grad_head_is_aligned>(head, item.row_in(arguments, head, r), column, if_active(item, r, sums));
  if (has_grad_rotary && column >= rotary_column)
    store_run<pe_dim, grad_rotary_is_aligned>(rotary, item.row_in(arguments, rotary, r), column - rotary_column,
                                              if_active(item, r, sums));
}

INLINE void store_value_gradients(CONSTANT Arguments& arguments, const THREAD Item& item, int r, int d, Couple sums) {
  const auto value = grad_value_rows(arguments);
  if (has_grad_value)
    store_run<value_dim, grad_value_is_aligned>(value, item.row_in(arguments, value, r), d, if_active(item, r, sums));
}
