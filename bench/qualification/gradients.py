"""A workload's backward pass as attnjit and PyTorch compute it, on the same tensors, and how the two are compared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import peers
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attnjit

from .workloads import DOCUMENTS, RELATIVE_BIAS, Workload

Tensors = dict[str, Tensor]
Attend = Callable[[Tensors], Tensor]  # In attnjit's layout, both ways.
Backward = Callable[[], tuple[Tensor, ...]]


def is_causal(b: Any, h: Any, q: Any, k: Any) -> Any:
    return k <= q


@dataclass(frozen=True)
class Training:
    spec: str
    trained: Tensors  # Gradients come in this order.
    grad_out: Tensor
    mask: Callable[..., Any] = is_causal
    score: Callable[[Tensors], Any] = lambda _: None  # Makes FlexAttention's function from the trained tensors.
    fixed: Tensors = field(default_factory=dict)
    defines: dict[str, int] = field(default_factory=dict)

    def with_attnjit(self, trained: Tensors) -> Tensor:
        return attnjit.compile(self.spec, defines=self.defines)(**trained, **self.fixed)

    def with_sdpa(self, trained: Tensors) -> Tensor:
        """For the plain causal case alone."""
        return sdpa(*heads_first(trained), is_causal=True, enable_gqa=True).transpose(1, 2)

    def with_flex(self, trained: Tensors) -> Tensor:
        return peers.flex(heads_first(trained), self.mask, self.score(trained))().transpose(1, 2)

    def in_f32(self) -> tuple[Tensor, ...]:
        """The gradients, from the whole matrix of scores."""

        def attend(trained: Tensors) -> Tensor:
            q, k, v = heads_first(trained)
            k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
            head, token = (torch.arange(extent, device=q.device) for extent in q.shape[1:3])
            place = None, head[:, None, None], token[:, None], token
            scores = q @ k.mT / q.shape[-1] ** 0.5
            scores = score(scores, *place) if (score := self.score(trained)) else scores
            return (scores.masked_fill(~self.mask(*place), -torch.inf).softmax(-1) @ v).transpose(1, 2)

        return differentiate(attend, {name: x.float() for name, x in self.trained.items()}, self.grad_out.float())()

    def kernel(self) -> tuple[attnjit.Kernel, Backward]:
        """attnjit's backward pass, and a call of it. The first call also runs the forward pass."""
        inputs = self.trained | self.fixed
        forward = attnjit.compile(self.spec, defines=self.defines, outputs=("out", "lse"))
        saved = cache(lambda: dict(zip(("out", "lse"), forward(**inputs), strict=True)))
        outputs = [f"grad_{name}" for name in self.trained]
        kernel = attnjit.compile(self.spec, defines={**self.defines, "kind": "backward"}, outputs=outputs)
        return kernel, lambda: kernel(**inputs, **saved(), grad_out=self.grad_out)

    def peer(self, attend: Attend) -> Backward:
        """The forward pass waits for the first call, which is made under the peer's choice of back end."""
        prepared = cache(lambda: differentiate(attend, self.trained, self.grad_out))
        return lambda: prepared()()


def heads_first(tensors: Tensors) -> list[Tensor]:
    """Views, as a model passes them. SDPA's flash back end would copy `out` and `grad_out` in any other layout."""
    return [tensors[name].transpose(1, 2) for name in "qkv"]


def differentiate(attend: Attend, trained: Tensors, grad_out: Tensor) -> Backward:
    """Runs the forward pass, and returns its backward pass, which may be called many times."""
    leaves = {name: x.detach().requires_grad_() for name, x in trained.items()}
    with torch.enable_grad():
        out = attend(leaves)
    return partial(torch.autograd.grad, out, list(leaves.values()), grad_out, retain_graph=True)


def make_training(workload: Workload) -> Training:
    tokens, dtype = workload.keys, {"bf16": torch.bfloat16, "f16": torch.float16}[workload.dtype]
    heads = {"q": workload.heads, "k": workload.kv_heads, "v": workload.kv_heads}
    qkv = {name: torch.randn(workload.batch, tokens, n, workload.head_dim, dtype=dtype) for name, n in heads.items()}
    grad_out = torch.randn_like(qkv["q"])
    match workload.kind:
        case "prefill":
            return Training("causal", qkv, grad_out)
        case "window-softcap":
            window = workload.window
            return Training(
                "window-softcap",
                qkv,
                grad_out,
                mask=lambda b, h, q, k: (k <= q) & (q - k < window),
                score=lambda _: lambda s, b, h, q, k: 50 * torch.tanh(s / 50),
                defines={"window": window},
            )
        case "documents":
            doc = (torch.arange(tokens) * DOCUMENTS // tokens).int()
            fixed = {"doc": doc.repeat(workload.batch, 1)}
            return Training("documents", qkv, grad_out, lambda b, h, q, k: (k <= q) & (doc[q] == doc[k]), fixed=fixed)
        case "bias":
            trained = qkv | {"table": torch.randn(workload.heads, tokens)}
            return Training(RELATIVE_BIAS, trained, grad_out, score=relative_bias, defines={"distances": tokens})
    raise ValueError(f"{workload.kind} has no backward pass to time")


def relative_bias(trained: Tensors) -> Callable[..., Any]:
    table = trained["table"]
    # Clamping would send the atomic adds of all hidden pairs to one entry.
    return lambda s, b, h, q, k: s + table[h, (q - k).abs()]


def worst_gradient(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> float:
    """The largest difference, as a share of a row's length. It is NaN if any row holds one.

    A gradient's terms can cancel, as they do wholly for a query with one key, while their rounding errors do not. So a
    row counts as no shorter than is usual for its own token and the two beside it.
    """
    shares = []
    for found, expected in zip(ours, theirs, strict=True):
        squares = expected.float().square().sum(-1)
        if expected.ndim == 4:
            usual = avg_pool1d(squares.mean(-1), 3, stride=1, padding=1, count_include_pad=False)
            squares = squares.maximum(usual[..., None])
        shares.append(((found.float() - expected.float()).norm(dim=-1) / squares.sqrt()).max())
    return float(torch.stack(shares).max())
