"""Attention over more keys than one device holds, on `torch.distributed`."""

import json
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._kernel import Kernel
from ._recipe import make_recipe

__all__ = ["context_parallel"]

_POSITIONS = "tensor attnjit_k_start: int[batch]\ntensor attnjit_q_start: int[batch]\n"


def context_parallel(kernel: Kernel, group: dist.ProcessGroup | None = None) -> Callable[..., Any]:
    """Spreads a softmax attention over the ranks of `group`, each of which holds a run of every sequence's keys.

    Every rank calls the result with the same queries, its own keys and values, and two more arguments: `k_start`, the
    position of its first key, and `q_start`, that of the first query. Each is an int or a tensor `[batch]`. Every rank
    gets the whole result. Keys never travel: the ranks exchange one output and two numbers for each row.
    """
    recipe = kernel._recipe
    options = json.loads(recipe.options)
    defines = {**options["defines"], "k_start": "attnjit_k_start[b]", "q_start": "attnjit_q_start[b]"}
    if dist.get_rank(group) != 0:
        defines["sink"] = "-inf"  # A sink joins the denominator once.
    share = Kernel(make_recipe(_POSITIONS + recipe.text, options["name"], defines, ("out", "lse")))

    def attend(*tensors: Tensor, k_start: int | Tensor, q_start: int | Tensor, **arguments: Any) -> Any:
        device = (tensors[0] if tensors else arguments["q"]).device
        for name, start in {"attnjit_k_start": k_start, "attnjit_q_start": q_start}.items():
            arguments[name] = torch.as_tensor(start, device=device).reshape(-1)
        out, lse = share(*tensors, **arguments)
        _join(out, lse, group)
        results = tuple({"out": out, "lse": lse}[name] for name in recipe.outputs)
        return results[0] if len(results) == 1 else results

    return attend


def _join(out: Tensor, lse: Tensor, group: dist.ProcessGroup | None) -> None:
    """Replaces each rank's partial result with the whole."""
    largest = lse.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(largest, dist.ReduceOp.MAX, group)
    largest.clamp_(min=torch.finfo(largest.dtype).min)  # A row that sees no key on any rank.
    weight = (lse - largest).exp()[..., None]
    sums = torch.cat([weight * out, weight], -1).contiguous()
    dist.all_reduce(sums, dist.ReduceOp.SUM, group)
    # The largest part weighs 1, so a smaller total is such a row's 0.
    out.copy_(sums[..., :-1] / sums[..., -1:].clamp(min=1))
    lse.copy_(largest + sums[..., -1].log())
