"""A variant that no library ships: a window plus every 64th key, with a learnt decay for each head."""

import numpy as np

import attnjit

attention = attnjit.compile("""
    param window: int
    tensor decay: float[heads]

    mask  = k <= q and (q - k < window or k % 64 == 0)
    score = s - decay[h] * log(1 + q - k)
""")

random = np.random.default_rng(0)
q, k, v = random.standard_normal((3, 1, 512, 4, 64), dtype=np.float32)  # batch, tokens, heads, head_dim
decay = random.random(4, dtype=np.float32)
out = attention(q, k, v, decay=decay, window=100)

# The same, with every score in memory.
distance = np.arange(512)[:, None] - np.arange(512)
visible = (distance >= 0) & ((distance < 100) | (np.arange(512) % 64 == 0))
scores = np.einsum("bqhd,bkhd->bhqk", q, k) / 8 - decay[:, None, None] * np.log1p(np.abs(distance))
weights = np.exp(scores) * visible
expected = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
np.testing.assert_allclose(out, expected, atol=1e-5)
print(f"The largest difference from NumPy is {np.abs(out - expected).max():.1e}")
