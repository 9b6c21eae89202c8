"""The benchmark workloads, each with the PyTorch call that it is timed against."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
PAGE = 16


@dataclass
class Case:
    """The same data for both sides. The peer gets the layout that suits it, and returns `out` as attnjit does."""

    spec: str
    tensors: dict[str, torch.Tensor]
    peer_name: str
    peer: Callable[[], torch.Tensor]
    defines: dict[str, object] = field(default_factory=dict)


def prompt(tokens: int, dtype: torch.dtype) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
    heads = {"q": HEADS, "k": KV_HEADS, "v": KV_HEADS}
    tensors = {name: torch.randn(1, tokens, count, HEAD_DIM, dtype=dtype) for name, count in heads.items()}
    return tensors, [tensor.transpose(1, 2).contiguous() for tensor in tensors.values()]


def prefill(tokens: int, dtype: torch.dtype) -> Case:
    tensors, qkv = prompt(tokens, dtype)
    return Case("causal", tensors, "SDPA", lambda: sdpa(*qkv, is_causal=True, enable_gqa=True).transpose(1, 2))


def flex(qkv: list[torch.Tensor], mask: Callable[..., Any], score: Callable[..., Any] | None = None) -> Any:
    tokens = qkv[0].shape[2]
    blocks = create_block_mask(mask, None, None, tokens, tokens, device=qkv[0].device)
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda: compiled(*qkv, score_mod=score, block_mask=blocks, enable_gqa=True).transpose(1, 2)


def window_softcap(tokens: int, dtype: torch.dtype, window: int) -> Case:
    tensors, qkv = prompt(tokens, dtype)
    peer = flex(qkv, lambda b, h, q, k: (k <= q) & (q - k < window), lambda s, b, h, q, k: 50 * torch.tanh(s / 50))
    return Case("window-softcap", tensors, "FlexAttention", peer, {"window": window})


def documents(tokens: int, dtype: torch.dtype, count: int) -> Case:
    tensors, qkv = prompt(tokens, dtype)
    doc = (torch.arange(tokens) * count // tokens).int()
    peer = flex(qkv, lambda b, h, q, k: (k <= q) & (doc[q] == doc[k]))
    return Case("documents", {**tensors, "doc": doc[None]}, "FlexAttention", peer)


def decode(batch: int, keys: int, dtype: torch.dtype) -> Case:
    """attnjit reads shuffled pages; SDPA reads a dense cache, with grouped heads folded into its query rows."""
    q = torch.randn(batch, 1, HEADS, HEAD_DIM, dtype=dtype)
    table = torch.randperm(batch * keys // PAGE).view(batch, -1)
    k, v = (torch.randn(table.numel(), PAGE, KV_HEADS, HEAD_DIM, dtype=dtype) for _ in "kv")
    dense = [cache[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in (k, v)]
    folded = q.view(batch, KV_HEADS, -1, HEAD_DIM)
    tensors = {"q": q, "k": k, "v": v, "page_table": table.int(), "kv_lens": torch.full((batch,), keys).int()}
    return Case(
        "causal", tensors, "SDPA, folded", lambda: sdpa(folded, *dense).reshape(q.shape), {"kv_layout": "paged"}
    )


def mla(batch: int, keys: int, heads: int, dtype: torch.dtype) -> Case:
    """Fused SDPA wants V as wide as K, so the peer computes 64 columns that are then dropped."""
    q = torch.randn(batch, 1, heads, 576, dtype=dtype)
    k = torch.randn(batch, keys, 1, 576, dtype=dtype)
    cache = k.transpose(1, 2)
    defines: dict[str, object] = {"value": "k", "value_dim": 512}
    return Case("causal", {"q": q, "k": k}, "SDPA, folded", lambda: sdpa(q, cache, cache)[..., :512], defines)
