"""Kernels in Triton, whose compiler supplies PTX that this project did not write."""

import triton
import triton.language as tl


@triton.jit
def attend(query, key, value, rows, keys, scale, peak, total, result):
    scores = tl.where(keys[None, :] <= rows[:, None], tl.dot(query, tl.trans(key)) * scale, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp(scores - new_peak[:, None])
    decay = tl.exp(peak - new_peak)
    return new_peak, total * decay + tl.sum(weights, 1), tl.dot(weights.to(value.dtype), value, result * decay[:, None])


@triton.jit
def attention(q, k, v, out, tokens, scale, HEAD: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    channels = tl.program_id(1) * tokens * HEAD + tl.arange(0, HEAD)[None, :]
    query = tl.load(q + rows[:, None] * HEAD + channels, mask=rows[:, None] < tokens, other=0.0)
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    result = tl.zeros([ROWS, HEAD], tl.float32)
    for first in range(0, tl.minimum(tokens, (tl.program_id(0) + 1) * ROWS), KEYS):
        keys = first + tl.arange(0, KEYS)
        key = tl.load(k + keys[:, None] * HEAD + channels, mask=keys[:, None] < tokens, other=0.0)
        value = tl.load(v + keys[:, None] * HEAD + channels, mask=keys[:, None] < tokens, other=0.0)
        peak, total, result = attend(query, key, value, rows, keys, scale, peak, total, result)
    tl.store(out + rows[:, None] * HEAD + channels, result / total[:, None], mask=rows[:, None] < tokens)


@triton.jit
def hopper_attention(q, k, v, out, tokens, scale, HEAD: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    """The same, through tensor maps of [heads, tokens, HEAD], which fill and clip the tails."""
    head, first_row = tl.program_id(1), tl.program_id(0) * ROWS
    rows = first_row + tl.arange(0, ROWS)
    query = q.load([head, first_row, 0]).reshape(ROWS, HEAD)
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    result = tl.zeros([ROWS, HEAD], tl.float32)
    for first in range(0, tl.minimum(tokens, first_row + ROWS), KEYS):
        key = k.load([head, first, 0]).reshape(KEYS, HEAD)
        value = v.load([head, first, 0]).reshape(KEYS, HEAD)
        peak, total, result = attend(query, key, value, rows, first + tl.arange(0, KEYS), scale, peak, total, result)
    out.store([head, first_row, 0], (result / total[:, None]).reshape(1, ROWS, HEAD))


@triton.jit
def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, MN_MAJOR: tl.constexpr):
    """One product of whole tensors, whose widths choose the swizzle."""
    left, right = a.load([0, 0, 0]), b.load([0, 0, 0])
    if MN_MAJOR:
        result = tl.dot(left.reshape(K, M).T, right.reshape(K, N))
    else:
        result = tl.dot(left.reshape(M, K), right.reshape(N, K).T)
    out.store([0, 0, 0], result.to(out.dtype).reshape(1, M, N))


@triton.jit
def chained_product(a, b, c, out, M: tl.constexpr, N: tl.constexpr):
    """The first product's result is rounded, and stays in registers as the A of the second."""
    first = tl.dot(a.load([0, 0, 0]).reshape(M, N), b.load([0, 0, 0]).reshape(N, N).T)
    right = c.load([0, 0, 0]).reshape(N, N)
    out.store([0, 0, 0], tl.dot(first.to(right.dtype), right.T).reshape(1, M, N))


@triton.jit
def halves(a, b, out, N: tl.constexpr):
    at = tl.arange(0, N)
    x, y = tl.load(a + at, eviction_policy="evict_first"), tl.load(b + at)
    tl.store(out + at, (x - y) * y)
