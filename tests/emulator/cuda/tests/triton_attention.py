"""Causal attention in Triton, whose compiler supplies PTX that this project did not write."""

import triton
import triton.language as tl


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
        scores = tl.where(keys[None, :] <= rows[:, None], tl.dot(query, tl.trans(key)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(value.dtype), value, result * decay[:, None])
        peak = new_peak
    tl.store(out + rows[:, None] * HEAD + channels, result / total[:, None], mask=rows[:, None] < tokens)
