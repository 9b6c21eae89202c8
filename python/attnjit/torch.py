"""Drop-ins for PyTorch's attention. Importing them also registers the custom ops that an exported graph needs."""

import math
from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError, UnsupportedError
from ._flex import FlexSpec, flex_attention, flex_spec
from ._variant import Variant, autocast

__all__ = ["FlexSpec", "flex_attention", "flex_spec", "scaled_dot_product_attention"]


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
    variant = Variant("SDPA", scale, dropout_p)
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

    if query.is_nested or key.is_nested or value.is_nested:
        return _attend_jagged(variant, query, key, value, attn_mask, enable_gqa)

    batch = query.shape[:-3]
    if not (query.ndim == key.ndim == value.ndim == 4 and key.shape[:2] == value.shape[:2] == query.shape[:2]):
        query, key, value = (_with_rank(tensor, max(rank, 4)) for tensor in (query, key, value))
        batch = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
        query, key, value = (_fold(tensor, batch) for tensor in _match_heads(query, key, value, enable_gqa))
    if attn_mask is not None:
        attn_mask = _with_rank(attn_mask, len(batch) + 3)
        if attn_mask.shape[-2] not in (1, query.shape[2]) or attn_mask.shape[-1] not in (1, key.shape[2]):
            raise InvalidInputError(f"attn_mask does not fit {query.shape[2]} queries and {key.shape[2]} keys")
        variant.mask("attn_mask", attn_mask if len(batch) == 1 else _fold(attn_mask, batch))

    if rank == 4 and not query.is_contiguous():
        return _attend_in_query_order(variant, query, key, value)
    variant.lines.append("axes = bhsd")
    out: Tensor = variant.run(query, key, value)
    return out if rank == 4 else out.view((*batch, *out.shape[1:])[-rank:])


def _attend_in_query_order(variant: Variant, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Lays the output's axes out as the query's are, so that the view which undoes a transpose works."""
    strides = query.stride()
    out: Tensor
    if strides[2] > strides[1] > 0 and strides[3] == 1:
        order = [2, 1]
        out = variant.run(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)).transpose(1, 2)
    else:
        order = [1, 2]
        variant.lines.append("axes = bhsd")
        out = variant.run(query, key, value)
    outside_batch = len([axis for axis in order if strides[axis] > strides[0] > 0 and strides[3] == 1])
    if outside_batch == 0:
        return out
    order = [*order[:outside_batch], 0, *order[outside_batch:], 3]
    return out.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])


def _attend_jagged(
    variant: Variant, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> Tensor:
    tensors = (query, key, value)
    if not all(x.layout == torch.jagged and x.ndim == 4 and x._ragged_idx == 2 for x in tensors) or mask is not None:
        raise UnsupportedError(
            "attnjit takes nested tensors only if query, key and value all have the layout torch.jagged and the axes "
            "[batch, heads, ragged tokens, head_dim], and there is no attn_mask"
        )
    if key.offsets() is not value.offsets() or key.lengths() is not value.lengths():
        for part in ("offsets", "lengths"):
            of_key, of_value = getattr(key, part)(), getattr(value, part)()
            if (of_key is None) != (of_value is None) or (of_key is not None and not torch.equal(of_key, of_value)):
                raise InvalidInputError(f"the jagged key and value must have the same {part}")
    variant.lines += ["q_layout = ragged", "kv_layout = ragged"]
    variant.arguments.update(
        q_offsets=query.offsets(), q_lens=query.lengths(), kv_offsets=key.offsets(), kv_lens=key.lengths()
    )
    rows = [x.transpose(0, 1) for x in _match_heads(query.values(), key.values(), value.values(), enable_gqa)]
    known = {"min_seqlen": query._maybe_min_seqlen, "max_seqlen": query._maybe_max_seqlen}
    out = torch.nested.nested_tensor_from_jagged(variant.run(*rows), query.offsets(), query.lengths(), **known)
    return out.transpose(1, 2)


def _match_heads(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Gives key and value the same number of heads, which divides the query's."""
    k_heads, v_heads = key.shape[-3], value.shape[-3]
    heads = max(k_heads, v_heads) if query.shape[-3] == 1 else query.shape[-3]
    for name, count in (("key", k_heads), ("value", v_heads)):
        if count not in (1, heads) and (count == 0 or heads % count != 0):
            raise InvalidInputError(f"query has {heads} heads, which is no multiple of the {count} of {name}")
        if count not in (1, heads) and not enable_gqa:
            raise InvalidInputError(f"query has {heads} heads but {name} has {count}; pass enable_gqa=True")
    kv_heads = k_heads if k_heads == v_heads else math.lcm(int(k_heads), int(v_heads))
    return _with_heads(query, heads), _with_heads(key, kv_heads), _with_heads(value, kv_heads)


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    if tensor.shape[-3] == heads:
        return tensor
    if tensor.shape[-3] == 1:
        return tensor.expand(*tensor.shape[:-3], heads, -1, -1)
    return tensor.repeat_interleave(heads // tensor.shape[-3], -3)


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.ndim >= rank else tensor[(None,) * (rank - tensor.ndim)]


def _fold(tensor: Tensor, batch: torch.Size) -> Tensor:
    """Broadcasts the batch axes, and makes them one."""
    if tensor.shape[:-3] != batch:
        tensor = tensor.expand(*batch, -1, -1, -1)
    return tensor if tensor.ndim == 4 else tensor.flatten(0, -4)
