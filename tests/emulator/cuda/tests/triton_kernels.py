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
def differentiate(query, key, value, upstream, lse, delta, rows, keys, tokens, scale):
    """The weights and the gradients of the products, with keys down and rows across."""
    exists = rows < tokens
    scores = tl.dot(key, tl.trans(query)) * scale - tl.load(lse + rows, mask=exists, other=0.0)[None, :]
    weights = tl.where((keys[:, None] <= rows[None, :]) & exists[None, :], tl.exp(scores), 0.0)
    grad_weights = tl.dot(value, tl.trans(upstream)) - tl.load(delta + rows, mask=exists, other=0.0)[None, :]
    return weights.to(value.dtype), (weights * grad_weights * scale).to(key.dtype)


@triton.jit
def backward(
    lse, delta, q, k, v, grad_out, grad_q, grad_k, grad_v, tokens, scale,
    HEAD: tl.constexpr, TILE: tl.constexpr, DQ: tl.constexpr,
):  # fmt: skip
    """A block owns a tile of keys. DQ says how it treats dQ: "atomic" adds its share, "racy" does so with a load and a
    store, and with "owned" it also owns a tile of rows, for which it walks the keys."""
    head, first = tl.program_id(1) * tokens, tl.program_id(0) * TILE
    lse, delta = lse + head, delta + head
    channels = head * HEAD + tl.arange(0, HEAD)[None, :]
    own = first + tl.arange(0, TILE)
    at_own, has_own = own[:, None] * HEAD + channels, own[:, None] < tokens
    key, value = tl.load(k + at_own, mask=has_own, other=0.0), tl.load(v + at_own, mask=has_own, other=0.0)
    key_sum, value_sum = tl.zeros([TILE, HEAD], tl.float32), tl.zeros([TILE, HEAD], tl.float32)
    for start in range(first, tokens, TILE):
        rows = start + tl.arange(0, TILE)
        at, has = rows[:, None] * HEAD + channels, rows[:, None] < tokens
        query, upstream = tl.load(q + at, mask=has, other=0.0), tl.load(grad_out + at, mask=has, other=0.0)
        weights, slopes = differentiate(query, key, value, upstream, lse, delta, rows, own, tokens, scale)
        value_sum, key_sum = tl.dot(weights, upstream, value_sum), tl.dot(slopes, query, key_sum)
        if DQ == "atomic":
            tl.atomic_add(grad_q + at, tl.dot(tl.trans(slopes), key), mask=has, sem="relaxed")
        if DQ == "racy":
            tl.store(grad_q + at, tl.load(grad_q + at, mask=has) + tl.dot(tl.trans(slopes), key), mask=has)
    tl.store(grad_k + at_own, key_sum, mask=has_own)
    tl.store(grad_v + at_own, value_sum, mask=has_own)
    if DQ == "owned":
        query, upstream = (
            tl.load(q + at_own, mask=has_own, other=0.0),
            tl.load(grad_out + at_own, mask=has_own, other=0.0),
        )
        query_sum = tl.zeros([TILE, HEAD], tl.float32)
        for start in range(0, first + TILE, TILE):
            keys = start + tl.arange(0, TILE)
            at, has = keys[:, None] * HEAD + channels, keys[:, None] < tokens
            key, value = tl.load(k + at, mask=has, other=0.0), tl.load(v + at, mask=has, other=0.0)
            _, slopes = differentiate(query, key, value, upstream, lse, delta, own, keys, tokens, scale)
            query_sum = tl.dot(tl.trans(slopes), key, query_sum)
        tl.store(grad_q + at_own, query_sum, mask=has_own)


@triton.jit
def hopper_backward(
    lse, delta, q, k, v, grad_out, grad_q, grad_k, grad_v, tokens, scale, HEAD: tl.constexpr, TILE: tl.constexpr
):
    """The same through tensor maps, one of which adds up dQ."""
    head, first = tl.program_id(1), tl.program_id(0) * TILE
    lse, delta = lse + head * tokens, delta + head * tokens
    keys = first + tl.arange(0, TILE)
    key, value = k.load([head, first, 0]).reshape(TILE, HEAD), v.load([head, first, 0]).reshape(TILE, HEAD)
    key_sum, value_sum = tl.zeros([TILE, HEAD], tl.float32), tl.zeros([TILE, HEAD], tl.float32)
    for start in range(first, tokens, TILE):
        rows = start + tl.arange(0, TILE)
        query = q.load([head, start, 0]).reshape(TILE, HEAD)
        upstream = grad_out.load([head, start, 0]).reshape(TILE, HEAD)
        weights, slopes = differentiate(query, key, value, upstream, lse, delta, rows, keys, tokens, scale)
        value_sum, key_sum = tl.dot(weights, upstream, value_sum), tl.dot(slopes, query, key_sum)
        # As a transpose, this product has both operands in shared memory, and wgmma transposes both.
        grad_q.atomic_add([head, start, 0], tl.dot(tl.trans(key), slopes).T.reshape(1, TILE, HEAD))
    grad_k.store([head, first, 0], key_sum.reshape(1, TILE, HEAD))
    grad_v.store([head, first, 0], value_sum.reshape(1, TILE, HEAD))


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
def transposed_product(a, b, out, N: tl.constexpr):
    result = tl.dot(a.load([0, 0, 0]).reshape(N, N), b.load([0, 0, 0]).reshape(N, N))
    out.store([0, 0, 0], result.to(out.dtype).T.reshape(1, N, N))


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
