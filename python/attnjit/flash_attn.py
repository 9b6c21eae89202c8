"""Drop-ins for the forward pass of flash-attn 2, with its arguments and conventions.

Tokens come before heads, causal masks align to the bottom right, and `window_size` includes both its ends.
`deterministic`, `num_splits` and the `max_seqlen` arguments are accepted, and not needed.
"""

from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError, UnsupportedError
from ._variant import Variant

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """With `return_attn_probs`, returns `(out, lse [batch, heads, tokens], None)`."""
    variant = _variant(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return (*_with_lse(variant, q, k, v), None) if return_attn_probs else variant.run(q, k, v)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """With `return_attn_probs`, returns `(out, lse [heads, tokens], None)`. Pages may have any size."""
    variant = _variant(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    variant.lines.append("q_layout = ragged")
    variant.arguments["q_offsets"] = cu_seqlens_q
    if block_table is None:
        variant.lines.append("kv_layout = ragged")
        variant.arguments["kv_offsets"] = cu_seqlens_k
    else:
        variant.lines.append("kv_layout = paged")
        variant.arguments.update(page_table=block_table, kv_lens=cu_seqlens_k.diff())
    return (*_with_lse(variant, q, k, v), None) if return_attn_probs else variant.run(q, k, v)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v`, if given, into the caches at `cache_seqlens`, and then attends to the caches."""
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise InvalidInputError("k and v come together, and so do rotary_cos and rotary_sin")
    if k is not None and cache_seqlens is None:
        raise InvalidInputError("k and v need cache_seqlens, which says where they go")
    if k is None and rotary_cos is not None:
        raise InvalidInputError("rotary_cos and rotary_sin need k and v")
    if block_table is not None and cache_batch_idx is not None:
        raise UnsupportedError("cache_batch_idx cannot be used with block_table")

    variant = _variant(0.0, softmax_scale, causal, window_size, softcap, alibi_slopes)
    batch, page_size = q.shape[0], k_cache.shape[1]
    # A row of an unpaged cache is one page.
    pages = block_table if cache_batch_idx is None else cache_batch_idx[:, None]
    if cache_seqlens is None and pages is not None:
        cache_seqlens = pages.shape[1] * page_size
    lengths = q.new_full([batch], cache_seqlens, dtype=torch.int32) if isinstance(cache_seqlens, int) else cache_seqlens

    if k is not None and v is not None and lengths is not None:
        first = lengths[:, None].long()
        positions = first + torch.arange(k.shape[1], device=q.device)
        if rotary_cos is not None and rotary_sin is not None:
            is_ordered = causal or max(window_size) >= 0
            q_positions = first + torch.arange(q.shape[1], device=q.device) if is_ordered else first
            q = _rotate(q, rotary_cos[q_positions], rotary_sin[q_positions], rotary_interleaved)
            k = _rotate(k, rotary_cos[positions], rotary_sin[positions], rotary_interleaved)
        if block_table is not None:
            place = (block_table.gather(1, positions // page_size), positions % page_size)
        else:
            place = (torch.arange(batch, device=q.device)[:, None] if pages is None else pages, positions)
        k_cache[place], v_cache[place] = k, v
        lengths = lengths + k.shape[1]

    variant.arguments["kv_lens"] = lengths
    if pages is not None:
        variant.lines.append("kv_layout = paged")
        variant.arguments["page_table"] = pages
    elif k_cache.shape[0] > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    if cache_leftpad is not None:
        variant.tensor("leftpad", "int[batch]", cache_leftpad)
        variant.conditions.append("k_idx >= leftpad[b]")
    return _with_lse(variant, q, k_cache, v_cache) if return_softmax_lse else variant.run(q, k_cache, v_cache)


def _variant(
    dropout: float, scale: float | None, causal: bool, window: tuple[int, int], softcap: float, slopes: Tensor | None
) -> Variant:
    variant = Variant(scale, dropout)
    left, right = window[0], 0 if causal else window[1]
    variant.window(left if left >= 0 else None, right if right >= 0 else None)
    variant.softcap(softcap)
    if slopes is not None:
        variant.tensor("slopes", "float[batch, heads]", slopes[None] if slopes.ndim == 1 else slopes)
        variant.score += " - slopes[b, h] * abs(q - k)"
    return variant


def _with_lse(variant: Variant, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = variant.run(q, k, v, ("out", "lse"))
    return out, lse.transpose(-1, -2).contiguous()


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """The caller's tables may hold any angles, which the language's `rope` cannot read."""
    width = 2 * cos.shape[-1]
    cos, sin, turned = cos[:, :, None].float(), sin[:, :, None].float(), x[..., :width].float()
    first, second = (turned[..., 0::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pair = (first * cos - second * sin, first * sin + second * cos)
    turned = torch.stack(pair, -1 if interleaved else -2).flatten(-2)
    return torch.cat([turned.to(x.dtype), x[..., width:]], -1)
