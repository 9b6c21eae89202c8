"""Drop-ins for flash-attn 2, with its arguments and conventions.

Tokens come before heads, causal masks align to the bottom right, and `window_size` includes both its ends.
`num_splits` and the `max_seqlen` arguments are accepted, and not needed.
"""

from typing import Any

import torch
from torch import Tensor

from . import _kv_cache
from ._errors import InvalidInputError, UnsupportedError
from ._variant import Variant

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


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
    variant.deterministic = deterministic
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
    variant.deterministic = deterministic
    variant.lines.append("q_layout = ragged")
    variant.arguments["q_offsets"] = cu_seqlens_q
    _check_offsets("cu_seqlens_q", cu_seqlens_q, q)
    _check_offsets("cu_seqlens_k", cu_seqlens_k, k if block_table is None else None)
    if block_table is None:
        variant.lines.append("kv_layout = ragged")
        variant.arguments["kv_offsets"] = cu_seqlens_k
    else:
        variant.lines.append("kv_layout = paged")
        lengths = cu_seqlens_k.diff()
        _kv_cache.Cache(k, v, cu_seqlens_q.shape[0] - 1, block_table, None).check_reads("cu_seqlens_k", lengths)
        variant.arguments.update(page_table=block_table, kv_lens=lengths)
    return (*_with_lse(variant, q, k, v), None) if return_attn_probs else variant.run(q, k, v)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on `qkv [batch, tokens, 3, heads, head_dim]`."""
    q, k, v = _unpack("qkv", qkv, 5)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *options)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on `kv [batch, tokens, 2, kv_heads, head_dim]`."""
    k, v = _unpack("kv", kv, 5)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_varlen_func` on `qkv [tokens, 3, heads, head_dim]`."""
    q, k, v = _unpack("qkv", qkv, 4)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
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
) -> Any:
    """`flash_attn_varlen_func` on `kv [tokens, 2, kv_heads, head_dim]`."""
    k, v = _unpack("kv", kv, 4)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *options)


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
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        _kv_cache.check_rank(name, tensor, 4)
    cache = _kv_cache.Cache(k_cache, v_cache, q.shape[0], block_table, cache_batch_idx)
    if cache.pages is not None:
        variant.lines.append("kv_layout = paged")
        variant.arguments["page_table"] = cache.pages
    if cache_leftpad is not None:
        variant.tensor("leftpad", "int[batch]", cache_leftpad)
        variant.conditions.append("k_idx >= leftpad[b]")

    if k is None or v is None or cache_seqlens is None:
        if cache_seqlens is not None or cache.pages is not None:
            lengths = cache.capacity if cache_seqlens is None else cache_seqlens
            cache.check_reads("cache_seqlens", lengths)
            variant.arguments["kv_lens"] = cache.per_request(lengths)
    else:
        if k.shape[0] != q.shape[0] or k.shape[:2] != v.shape[:2]:
            raise InvalidInputError(f"k and v must have the same tokens, for each of q's {q.shape[0]} sequences")
        if any(isinstance(reach, float) and min(reach, 2**31) % 1 for reach in window_size):
            raise InvalidInputError("window_size must hold two ints")
        room = None
        # Without an order, every query is rotated as the first new key is.
        rotated = q.shape[1] if causal or max(window_size) >= 0 else 1
        if rotary_cos is not None and rotary_sin is not None:
            room = _rotary_room(rotary_cos, rotary_sin, q, k, cache_seqlens, max(rotated, k.shape[1]))
        starts = cache.per_request(cache_seqlens)
        slots, variant.arguments["kv_lens"] = cache.place(cache_seqlens, k.shape[1], room)
        if rotary_cos is not None and rotary_sin is not None:
            q = _rotate(q, rotary_cos, rotary_sin, starts, rotated, rotary_interleaved)
            k = _rotate(k, rotary_cos, rotary_sin, starts, k.shape[1], rotary_interleaved)
        outputs = ("out", "lse") if return_softmax_lse else ("out",)
        cache.store(k, v, variant.if_accepted(q, cache.k, cache.v, outputs, slots))
    return _with_lse(variant, q, cache.k, cache.v) if return_softmax_lse else variant.run(q, cache.k, cache.v)


def _unpack(name: str, packed: Tensor, rank: int) -> tuple[Tensor, ...]:
    """Views of one tensor for each letter of `name`."""
    _kv_cache.check_rank(name, packed, rank)
    if packed.shape[-3] != len(name):
        raise InvalidInputError(
            f"{name} must have {len(name)} entries on the axis before its heads, not {packed.shape[-3]}"
        )
    return tuple(packed.unbind(-3))


def _check_offsets(name: str, offsets: Tensor, rows: Tensor | None) -> None:
    """A kernel would clamp them."""
    if known := _kv_cache.known_values(name, offsets):
        ends = [0, *known]
        if ends != sorted(ends):
            raise InvalidInputError(f"{name} must not be negative or decrease")
        if rows is not None and rows.ndim == 3 and not rows.is_nested and ends[-1] > rows.shape[0]:
            raise InvalidInputError(f"{name} ends at {ends[-1]}, but there are only {rows.shape[0]} tokens")


def _variant(
    dropout: float, scale: float | None, causal: bool, window: tuple[int, int], softcap: float, slopes: Tensor | None
) -> Variant:
    variant = Variant("flash-attn", scale, dropout)
    left, right = window[0], 0 if causal else window[1]
    variant.window(left if left >= 0 else None, right if right >= 0 else None)
    variant.softcap(softcap if softcap and softcap > 0 else None)
    if slopes is not None:
        variant.tensor("slopes", "float[batch, heads]", slopes[None] if slopes.ndim == 1 else slopes)
        variant.score += " - slopes[b, h] * abs(q - k)"
    return variant


def _with_lse(variant: Variant, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = variant.run(q, k, v, ("out", "lse"))
    return out, lse.transpose(-1, -2).contiguous()


def _rotary_room(cos: Tensor, sin: Tensor, q: Tensor, k: Tensor, starts: int | Tensor, count: int) -> int:
    """The last start from which the tables can turn `count` tokens."""
    if cos.ndim != 2 or cos.shape != sin.shape or 2 * cos.shape[1] > min(q.shape[-1], k.shape[-1]):
        raise InvalidInputError("rotary_cos and rotary_sin must both have the shape [positions, head_dim / 2 or fewer]")
    needed = max([0, *_kv_cache.known_values("cache_seqlens", starts)]) + count
    if needed > cos.shape[0]:
        raise InvalidInputError(f"rotary_cos and rotary_sin have {cos.shape[0]} positions, but {needed} are needed")
    last: int = cos.shape[0] - count
    return last


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, starts: Tensor, count: int, interleaved: bool) -> Tensor:
    """The caller's tables may hold any angles, which the language's `rope` cannot read."""
    positions = (starts[:, None] + torch.arange(count, device=starts.device)).clamp(0, cos.shape[0] - 1)[..., None]
    width = 2 * cos.shape[-1]
    cos, sin, rotated = cos[positions].float(), sin[positions].float(), x[..., :width].float()
    first, second = (rotated[..., 0::2], rotated[..., 1::2]) if interleaved else rotated.chunk(2, -1)
    pair = (first * cos - second * sin, first * sin + second * cos)
    rotated = torch.stack(pair, -1 if interleaved else -2).flatten(-2)
    return torch.cat([rotated.to(x.dtype), x[..., width:]], -1)
