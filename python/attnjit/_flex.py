"""The drop-in for FlexAttention. Each call runs its mods on stand-ins, so it sees what they capture now."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.vmap import vmap_increment_nesting
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

from . import _flex_blocks
from ._errors import InvalidInputError, UnsupportedError
from ._flex_graph import Graph, Node, refuse
from ._flex_operators import cast
from ._flex_spec import statements_of
from ._flex_tracer import as_value, scalar
from ._torch_call import refuse_nested
from ._variant import Variant, autocast

Mod = Callable[..., Any]


class FlexSpec(NamedTuple):
    """`attnjit.compile(text)(**arguments)` is the same attention. It prints as its text."""

    text: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return self.text


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
    mask_mod: Mod | None = None,
) -> Any:
    """As `torch.nn.attention.flex_attention.flex_attention`, compiled. `mask_mod` takes the place of a `block_mask`.

    `kernel_options` tunes PyTorch's kernels, and is ignored.
    """
    attend = _attend
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(
            msg="attnjit's flex_attention runs outside the graph. For fullgraph=True, call attnjit.compile on the "
            "text of attnjit.torch.flex_spec beforehand, and use that kernel."
        )
        attend = _attend_outside_graph
    return attend(query, key, value, score_mod, block_mask, mask_mod, scale, enable_gqa, return_lse, return_aux)


def flex_spec(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    mask_mod: Mod | None = None,
) -> FlexSpec:
    """The spec that `flex_attention` runs for these arguments, and the tensors and params that it passes."""
    query, key, value = _checked(query, key, value, enable_gqa)
    variant = _translate(query, key, score_mod, block_mask, mask_mod, scale, fresh=True)
    variant.lines.append("axes = bhsd")
    return FlexSpec(variant.text(), {"q": query, "k": key, "v": value, **variant.arguments})


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None,
    block_mask: BlockMask | None,
    mask_mod: Mod | None,
    scale: float | None,
    enable_gqa: bool,
    return_lse: bool,
    return_aux: AuxRequest | None,
) -> Any:
    if return_lse and return_aux is not None:
        raise InvalidInputError("pass return_lse or return_aux, but not both")
    query, key, value = _checked(query, key, value, enable_gqa)
    variant = _translate(query, key, score_mod, block_mask, mask_mod, scale)
    request = AuxRequest(lse=return_lse) if return_aux is None else return_aux
    extras = [name for name, is_wanted in request._asdict().items() if is_wanted]
    # As in PyTorch, the view that undoes a transpose of the query works on the output.
    tokens_first = not query.is_contiguous() and query.stride(2) > query.stride(1) > 0
    if tokens_first:
        query, key, value = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    else:
        variant.lines.append("axes = bhsd")
    made = variant.run(query, key, value, ("out", *extras))
    out, *rest = made if extras else (made,)
    if tokens_first:
        out, rest = out.transpose(1, 2), [x.transpose(1, 2).contiguous() for x in rest]
    if return_aux is None:
        return (out, *rest) if return_lse else out
    return out, AuxOutput(**{name: x if name == "lse" else x.detach() for name, x in zip(extras, rest, strict=True)})


_attend_outside_graph = torch._disable_dynamo(_attend)  # Unlike torch.compiler.disable, it imports Dynamo on use.


def _checked(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        refuse_nested(name, tensor)
        if tensor.ndim != 4:
            raise UnsupportedError(f"{name} must be [batch, heads, tokens, head_dim], but has {tensor.ndim} axes")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise InvalidInputError(f"query has {query.shape[1]} heads but key has {key.shape[1]}; pass enable_gqa=True")
    query, key, value = autocast(query, key, value)
    if key.shape[0] == value.shape[0] == 1 != query.shape[0]:
        key, value = key.expand(query.shape[0], -1, -1, -1), value.expand(query.shape[0], -1, -1, -1)
    return query, key, value


def _translate(
    query: Tensor,
    key: Tensor,
    score_mod: Mod | None,
    block_mask: BlockMask | None,
    mask_mod: Mod | None,
    scale: float | None,
    fresh: bool = False,
) -> Variant:
    if block_mask is not None:
        if mask_mod is not None:
            raise InvalidInputError("pass block_mask or mask_mod, but not both")
        if not isinstance(block_mask, BlockMask):
            raise InvalidInputError(f"block_mask is a {type(block_mask).__name__}; pass a function as mask_mod=")
        _flex_blocks.check(block_mask, query, key)
        mask_mod = block_mask.mask_mod

    sizes = [int(size) for size in (*query.shape[:3], key.shape[2])]
    graph = Graph(query, math.prod(sizes))
    indices = [graph.node(x, torch.int64, low=0, high=max(n - 1, 0)) for x, n in zip("bhqk", sizes, strict=True)]
    score = graph.node("s", torch.float32)
    score.reads_score = True
    mask = graph.literal(True, torch.bool)
    if mask_mod is not None:
        mask = _trace("mask_mod", mask_mod, indices)
        if mask.kind != "bool":
            raise InvalidInputError(f"mask_mod must return a bool, but returns a {mask.dtype}")
        graph.alters_gradient = ""  # None flows through a mask.
    if block_mask is not None:
        mask = _flex_blocks.restrict(mask, block_mask, indices, sizes)
    if score_mod is not None:
        score = cast(_trace("score_mod", score_mod, [score, *indices]), torch.float32)
    if graph.alters_gradient and torch.is_grad_enabled():
        sources = (query, key, *graph.captured.values())
        if any(isinstance(x, Tensor) and x.requires_grad for x in sources):
            refuse(f"the gradient of a score_mod that uses {graph.alters_gradient}")

    statements = statements_of(graph, score.step, mask.step, (mask_mod, score_mod), fresh)
    variant = Variant("FlexAttention", scale)
    variant.lines += [*statements.lines, "q_start = 0"]
    variant.arguments.update({name: graph.captured[step] for step, name in statements.names.items()})
    variant.score, variant.conditions = statements.score, [statements.mask]
    return variant


def _trace(name: str, mod: Mod, inputs: list[Node]) -> Node:
    # PyTorch runs a mod under vmap. That refuses random numbers, which would here be drawn once for all pairs, and
    # hands an autograd.Function to the stand-ins, which would else see only its forward pass.
    with vmap_increment_nesting(1, "error"):
        result = mod(*[scalar(node) for node in inputs])
    value = as_value(inputs[0].graph, result)
    if any(size != 1 for size in value.shape):
        raise InvalidInputError(f"{name} must return one value, but returns the shape {list(value.shape)}")
    if value.graph is not inputs[0].graph:
        refuse("a value that was kept from an earlier call of a score_mod or a mask_mod")
    return value.nodes[0]
