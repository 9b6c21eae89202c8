"""A drop-in for PyTorch's attention. Importing it also registers the custom ops that an exported graph needs."""

from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError
from ._variant import Variant, autocast

__all__ = ["scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`: heads before tokens, and causal from the top left."""
    variant = Variant(scale, dropout_p)
    variant.lines.append("axes = bhsd")
    query, key, value = autocast(query, key, value)
    rank = max(query.ndim, key.ndim, value.ndim)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise InvalidInputError("query, key and value must each have at least 2 axes")

    from_top_left = is_causal
    if type(attn_mask).__name__ == "CausalBias":  # It holds no data, and importing its module is slow.
        bias: Any = attn_mask
        attn_mask, is_causal, from_top_left = None, True, bias.variant.name == "UPPER_LEFT"
    if is_causal:
        variant.window(None, 0)
    if from_top_left:
        variant.lines.append("q_start = 0")

    batch = query.shape[:-3]
    if not (query.ndim == key.ndim == value.ndim == 4 and key.shape[:2] == value.shape[:2] == query.shape[:2]):
        query, key, value = (_with_rank(tensor, max(rank, 4)) for tensor in (query, key, value))
        batch = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
        kv_heads = max(key.shape[-3], value.shape[-3])
        heads = kv_heads if query.shape[-3] == 1 else query.shape[-3]
        if kv_heads not in (1, heads) and not enable_gqa:
            raise InvalidInputError(f"query has {heads} heads but key has {kv_heads}; pass enable_gqa=True")
        query, key, value = _fold(query, batch, heads), _fold(key, batch, kv_heads), _fold(value, batch, kv_heads)
    if attn_mask is not None:
        attn_mask = _with_rank(attn_mask, len(batch) + 3)
        if attn_mask.shape[-2] not in (1, query.shape[2]) or attn_mask.shape[-1] not in (1, key.shape[2]):
            raise InvalidInputError(f"attn_mask does not fit {query.shape[2]} queries and {key.shape[2]} keys")
        variant.mask("attn_mask", attn_mask if len(batch) == 1 else _fold(attn_mask, batch, -1))

    out: Tensor = variant.run(query, key, value)
    return out if rank == 4 else out.view((*batch, *out.shape[1:])[-rank:])


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.ndim >= rank else tensor[(None,) * (rank - tensor.ndim)]


def _fold(tensor: Tensor, batch: torch.Size, heads: int) -> Tensor:
    """Broadcasts the batch axes, and makes them one."""
    if tensor.shape[:-2] != (*batch, heads):
        tensor = tensor.expand(*batch, heads, -1, -1)
    return tensor if tensor.ndim == 4 else tensor.flatten(0, -4)
