"""Importing this module lets a transformers model take `attn_implementation="attnjit"`."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, sdpa_mask

from ._errors import UnsupportedError
from ._variant import Variant, autocast

__all__: list[str] = []

# Passing over one of these would change the result without a word.
_UNSUPPORTED = ("indices", "block_indices", "cache", "head_mask")


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise UnsupportedError(f"attn_implementation='attnjit' cannot honour this model's '{name}'")
    variant = Variant(scaling, dropout)
    variant.softcap(softcap)
    if position_bias is not None:
        variant.mask("position_bias", position_bias)
    if (sinks := sinks if s_aux is None else s_aux) is not None:
        variant.tensor("sinks", "float[heads]", sinks.reshape(-1))
        variant.lines.append("sink = sinks[h]")

    if attention_mask is None:
        # As with SDPA, several queries without a mask are the first tokens, and one is the last.
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        reach = None if sliding_window is None else sliding_window - 1
        if query.shape[2] > 1:
            variant.lines.append("q_start = 0")
        variant.window(reach, 0 if causal else reach)
    elif attention_mask.ndim != 4:
        raise UnsupportedError(f"attn_implementation='attnjit' needs a mask of 4 axes, not {attention_mask.ndim}")
    elif attention_mask.dtype == torch.int32:
        variant.tensor("first", "int[batch, kv_len]", attention_mask[:, 0, 0])
        variant.tensor("last", "int[batch, kv_len]", attention_mask[:, 0, 1])
        variant.conditions.append("first[b, k_idx] <= q_idx <= last[b, k_idx]")
    else:
        variant.mask("attention_mask", attention_mask)

    query, key, value = autocast(query, key, value)
    return variant.run(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)), None


def _mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Tensor | None:
    """For a causal or sliding mask, the first and last query that see each key: int32 [batch, 1, 2, keys].

    That takes linear memory. Any other pattern, and one query, gets SDPA's boolean mask.
    """
    window = others.get("local_size")
    if q_length == 1 or not _is_causal_band(window, others):
        mask: Tensor | None = sdpa_mask(
            batch_size, q_length, kv_length, q_offset, kv_offset, attention_mask=attention_mask, **others
        )
        return mask
    is_whole = window is None and isinstance(q_offset, int) and q_offset == kv_offset == 0
    if is_whole and (attention_mask is None or (not torch.compiler.is_compiling() and attention_mask.all())):
        return None

    first = torch.arange(kv_length, device=others.get("device")) + (kv_offset - q_offset)
    last = torch.full_like(first, q_length) if window is None else first + (window - 1)
    first, last = first.expand(batch_size, -1), last.expand(batch_size, -1)
    if attention_mask is not None:
        real = attention_mask[:, kv_offset : kv_offset + kv_length]
        real = torch.nn.functional.pad(real, (0, kv_length - real.shape[1]))
        last = torch.where(real.bool(), last, -1)
    return torch.stack([first, last], 1)[:, None].int()


def _is_causal_band(window: int | None, others: dict[str, Any]) -> bool:
    # transformers forbids the skip whenever it lays another pattern over the causal one.
    if not others.get("allow_is_causal_skip", True):
        return False
    if window is None:
        return others.get("mask_function", causal_mask_function) is causal_mask_function
    config = others.get("config")
    return window == getattr(config, "sliding_window", None) and window != getattr(config, "attention_chunk_size", None)


AttentionInterface.register("attnjit", _attention)
AttentionMaskInterface.register("attnjit", _mask)
