import os

import pytest
import torch

IS_FULL = bool(os.environ.get("ATTNJIT_FULL"))
full_only = pytest.mark.skipif(not IS_FULL, reason="it is slow; set ATTNJIT_FULL=1")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


def attention(q, k, v, window=(-1, -1), softcap=0, slopes=None):
    """One sequence [tokens, heads, dim] in float64, aligned bottom right. Returns out, and lse [heads, tokens]."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / q.shape[-1] ** 0.5
    distance = (torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))).to(q.device)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if slopes is not None:
        scores -= slopes[:, None, None] * distance.abs()
    for limit, reach in zip(window, (distance, -distance), strict=True):
        if limit >= 0:
            scores = scores.masked_fill(reach > limit, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v), scores.logsumexp(-1)


def assert_close(actual, expected):
    tolerance = {torch.float32: 2e-5, torch.float16: 2.5e-3, torch.bfloat16: 2e-2}[actual.dtype]
    torch.testing.assert_close(actual.double(), expected.double(), atol=tolerance, rtol=tolerance)
