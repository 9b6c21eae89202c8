"""Importing this module lets a transformers model take `attn_implementation="attnjit"`.

Eager attention is the one form that every model supports. So a model gets eager's masks, and only the function that
attends is replaced.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function, sdpa_mask
from transformers.utils.import_utils import is_tracing
from transformers.utils.output_capturing import _active_collector

from . import _continuous_batching, _model_hooks
from ._deferred_mask import DeferredMask, defer
from ._errors import InvalidInputError, UnsupportedError
from ._torch_call import is_readable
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
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    step = _continuous_batching.step_of(
        module, {"cu_seq_lens_q": cu_seq_lens_q, "cu_seq_lens_k": cu_seq_lens_k, **others}
    )
    for name in _UNSUPPORTED:
        if others.get(name) is not None and (step is None or name != "cache"):
            raise UnsupportedError(f"attn_implementation='attnjit' cannot honour this model's '{name}'")
    variant = Variant("transformers", scaling, dropout)
    variant.softcap(softcap)
    if position_bias is not None:
        variant.mask("position_bias", position_bias)
    sinks = sinks if s_aux is None else s_aux
    if sinks is not None and sinks.ndim == 4:
        variant.tensor("sinks", "float[batch, heads, q_len]", sinks[..., 0])
        variant.lines.append("sink = sinks[b, h, q_idx]")
    elif sinks is not None:
        variant.tensor("sinks", "float[heads]", sinks.reshape(-1))
        variant.lines.append("sink = sinks[h]")

    if step is not None:
        # transformers' own masks know nothing of the cache, and the step's lengths replace them.
        has_own_mask = attention_mask is not None and not isinstance(attention_mask, DeferredMask)
        if has_own_mask or position_bias is not None or (sinks is not None and sinks.ndim == 4):
            raise UnsupportedError("attnjit's continuous batching cannot honour this model's own mask or bias")
        if _wants_weights(others):
            raise UnsupportedError("attnjit's continuous batching cannot honour output_attentions")
        if not torch.compiler.is_compiling():
            _model_hooks.packing.is_honoured = True
        return step.attend(variant, query, key, value), None

    q_length, kv_length = query.shape[2], key.shape[2]
    if isinstance(attention_mask, DeferredMask) and not attention_mask.is_rule_for(q_length, kv_length):
        attention_mask = attention_mask.build()
    may_hide_rows = False
    if isinstance(attention_mask, DeferredMask):
        attention_mask.add_to(variant)
        may_hide_rows = attention_mask.visible is not None
        if cu_seq_lens_q is None and not may_hide_rows and attention_mask.q_start is not None:
            _warn_if_packed(others.get("position_ids"), q_length)
    elif attention_mask is not None:
        _check_mask(attention_mask)
        variant.mask("attention_mask", attention_mask)
        may_hide_rows = attention_mask.is_floating_point()
    else:
        # A layer without a mask may state one. As with SDPA, several queries are the first tokens, and one the last.
        causal = _states_causal(module) if is_causal is None else is_causal
        reach = sliding_window - 1 if isinstance(sliding_window, int) else None
        if q_length > 1:
            variant.lines.append("q_start = 0")
        variant.window(reach, 0 if causal else reach)
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        _keep_documents_apart(variant, query, key, cu_seq_lens_q, cu_seq_lens_k)

    query, key, value = autocast(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    weights = variant.weights(query, key).transpose(1, 2) if _wants_weights(others) else None
    if q_length == 1 or not may_hide_rows:
        return variant.run(query, key, value), weights
    out, lse = variant.run(query, key, value, ("out", "lse"))
    return _fill_hidden_rows(out, lse, value, attention_mask), weights


def _paged_attention(*arguments: Any, **keywords: Any) -> tuple[Tensor, Tensor | None]:
    """Under this name a model gets no mask, and so would lose its padding."""
    if "read_index" not in keywords:
        raise UnsupportedError("'paged|attnjit' is for continuous batching alone; 'attnjit' serves every call")
    return _attention(*arguments, **keywords)


def _wants_weights(keywords: dict[str, Any]) -> bool:
    """Not every model passes the flag on to its layers. Those that do not have their outputs collected by hooks."""
    collected = _active_collector.get() or ()
    return bool(keywords.get("output_attentions")) or any(name.endswith("attentions") for name in collected)


def _states_causal(module: torch.nn.Module) -> bool:
    """Eager attention never reads a layer's flag, so it can be wrong. A config that has `is_decoder` overrules it."""
    config: Any = getattr(module, "config", None)
    is_encoder = hasattr(type(config), "is_decoder") and not config.is_decoder
    return getattr(module, "is_causal", False) and not is_encoder


def _fill_hidden_rows(out: Tensor, lse: Tensor, value: Tensor, mask: Any) -> Tensor:
    """Eager gives a row that sees no key the mean of all values, which a recurrent layer carries to real tokens."""
    is_hidden = lse.isneginf()
    is_known = is_readable(out)
    if is_known and not is_hidden.any():
        return out
    if not isinstance(mask, DeferredMask):  # Under a row of -inf, eager gives NaN, and SDPA zeros.
        is_hidden = is_hidden & mask.amax(-1).isfinite().transpose(1, 2)
    mean = value.mean(1, keepdim=True).repeat_interleave(out.shape[2] // value.shape[2], 2)
    if not is_known or out.requires_grad:
        return torch.where(is_hidden[..., None], mean, out)
    sequence, token, head = is_hidden.nonzero(as_tuple=True)
    out[sequence, token, head] = mean[sequence, 0, head]
    return out


def _check_mask(mask: Any) -> None:
    if not isinstance(mask, Tensor):
        raise UnsupportedError(f"attn_implementation='attnjit' needs a tensor as its mask, not a {type(mask).__name__}")
    if mask.ndim != 4:
        raise UnsupportedError(f"attn_implementation='attnjit' needs a mask of 4 axes, not {mask.ndim}")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise InvalidInputError(
            f"attn_implementation='attnjit' cannot tell what a mask of 4 axes and {mask.dtype} means; "
            "pass bools that are true where a key is visible, or floats to add to the scores"
        )


def _keep_documents_apart(
    variant: Variant, query: Tensor, key: Tensor, q_offsets: Tensor | None, k_offsets: Tensor | None
) -> None:
    """The offsets count through the batch, as they do for flash-attn."""
    if q_offsets is None or k_offsets is None or q_offsets.ndim != 1 or q_offsets.shape != k_offsets.shape:
        raise InvalidInputError("attnjit needs both cu_seq_lens_q and cu_seq_lens_k, of one axis and the same length")
    batch, q_length, kv_length = query.shape[0], query.shape[2], key.shape[2]
    if not is_tracing(q_offsets):
        q_ends, k_ends = q_offsets.tolist(), k_offsets.tolist()
        is_ordered = all(ends[:1] == [0] and ends == sorted(ends) for ends in (q_ends, k_ends))
        # A static cache has more keys than the prompt fills.
        has_all_keys = k_ends[-1:] == [batch * kv_length] or (batch == 1 and k_ends == q_ends and q_length < kv_length)
        if not (is_ordered and q_ends[-1] == batch * q_length and has_all_keys):
            raise InvalidInputError(
                f"attnjit needs cu_seq_lens_q and cu_seq_lens_k to rise from 0 to this layer's {batch * q_length} "
                f"queries and {batch * kv_length} keys, padding included"
            )
    for side, axis, offsets, length in (("q", "q_len", q_offsets, q_length), ("k", "kv_len", k_offsets, kv_length)):
        tokens = torch.arange(batch * length, device=query.device).view(batch, length)
        documents = torch.bucketize(tokens, offsets.to(tokens), right=True, out_int32=True)
        variant.tensor(f"{side}_document", f"int[batch, {axis}]", documents)
    variant.conditions.append("q_document[b, q_idx] == k_document[b, k_idx]")
    if not torch.compiler.is_compiling():
        _model_hooks.packing.is_honoured = True


def _warn_if_packed(positions: Any, q_length: int) -> None:
    """For a plain causal mask. It looks only where that needs no wait for a GPU."""
    if q_length == 1 or not is_readable(positions):
        return
    if positions.shape[1:] == (q_length,) and ((positions[:, 1:] == 0) & (positions[:, :-1] > 0)).any():
        warnings.warn(
            "position_ids restart, but this model's mask lets the sequences see each other, with attnjit as with eager "
            "attention; pass use_cache=False and no attention_mask, or cu_seq_lens_q and cu_seq_lens_k",
            stacklevel=1,
        )


def _mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    **others: Any,
) -> Tensor | None:
    """What `eager_mask` gives. Causal, sliding and padding masks take linear memory, and others a bool a pair."""
    shape, device = (batch_size, 1, q_length, kv_length), others.get("device", "cpu")
    dtype = dtype if dtype.is_floating_point else torch.float32  # Token ids may stand in for the embeddings.
    window = others.get("local_size")
    if _is_causal_band(window, others):
        return defer(
            shape, dtype, device, _real_keys(attention_mask, kv_offset, kv_length), q_offset - kv_offset, window
        )

    # Without a causal part, one row serves every query.
    rows = 1 if others.get("mask_function") is bidirectional_mask_function else q_length
    others["allow_is_causal_skip"] = False
    visible = sdpa_mask(batch_size, rows, kv_length, q_offset, kv_offset, attention_mask=attention_mask, **others)
    # Never None, which would leave the choice to the layer's `is_causal`: some layers state that wrongly.
    return defer(shape, dtype, device, visible)


def _is_causal_band(window: int | None, others: dict[str, Any]) -> bool:
    if window is None:
        return others.get("mask_function", causal_mask_function) is causal_mask_function
    # transformers forbids the skip whenever it lays another pattern over the causal one.
    if not others.get("allow_is_causal_skip", True):
        return False
    config = others.get("config")
    return window == getattr(config, "sliding_window", None) and window != getattr(config, "attention_chunk_size", None)


def _real_keys(padding: Tensor | None, kv_offset: int, kv_length: int) -> Tensor | None:
    """Bools [batch, 1, 1, keys], or None if no key is padding."""
    if padding is None:
        return None
    real = padding[:, kv_offset : kv_offset + kv_length].bool()
    real = torch.nn.functional.pad(real, (0, kv_length - real.shape[1]))
    return None if not is_tracing(real) and real.all() else real[:, None, None]


AttentionInterface.register("attnjit", _attention)
AttentionMaskInterface.register("attnjit", _mask)
AttentionInterface.register(_continuous_batching.PAGED_NAME, _paged_attention)
_model_hooks.install()
_continuous_batching.install()
