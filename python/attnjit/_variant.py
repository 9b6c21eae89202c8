from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError
from ._recipe import Recipe
from ._torch_call import call, if_accepted


class Variant:
    """Builds the spec for one call of a drop-in. Numbers become params, so that a new value never recompiles."""

    def __init__(self, caller: str, scale: float | None = None, dropout: float = 0.0) -> None:
        if dropout and not 0 <= dropout <= 1:
            raise InvalidInputError(f"the dropout probability must be from 0 to 1, but is {dropout}")
        self.caller = caller
        self.lines: list[str] = []
        self.conditions: list[str] = []
        self.score = "s"
        self.deterministic = False
        self.arguments: dict[str, Any] = {}
        if scale is not None:
            self.param("softmax_scale", "float", scale)
            self.lines.append("scale = softmax_scale")
        if dropout:
            self.param("dropout_p", "float", dropout)
            self.lines += ["tensor seed: int[1]", "dropout = dropout_p", "dropout_seed = seed[0]"]

    def param(self, name: str, kind: str, value: float) -> None:
        self.lines.append(f"param {name}: {kind}")
        self.arguments[name] = value

    def tensor(self, name: str, declaration: str, value: Tensor) -> None:
        self.lines.append(f"tensor {name}: {declaration}")
        self.arguments[name] = value

    def window(self, left: int | None, right: int | None) -> None:
        """Both bounds are inclusive, and None is no bound."""
        if left is not None:
            self.param("left", "int", min(left, 2**31 - 1))
            self.conditions.append("q - k <= left")
        if right == 0:
            self.conditions.append("k <= q")
        elif right is not None:
            self.param("right", "int", min(right, 2**31 - 1))
            self.conditions.append("k - q <= right")

    def softcap(self, cap: float | None) -> None:
        if cap:
            self.param("cap", "float", cap)
            self.score = f"cap * tanh(({self.score}) * (1 / cap))"

    def mask(self, name: str, mask: Tensor) -> None:
        """Takes [batch, heads, queries, keys], where 1 broadcasts: true is visible, and a float is added."""
        # Stating a broadcast axis as 1 lets the kernel read the mask once for all heads or queries.
        axes = [("batch", "b"), ("heads", "h"), ("q_len", "q_idx"), ("kv_len", "k_idx")]
        for axis in (1, 2):
            if mask.shape[axis] == 1:
                axes[axis] = ("1", "0")
        extents, indices = ", ".join([axis[0] for axis in axes]), ", ".join([axis[1] for axis in axes])
        if mask.dtype == torch.bool:
            self.tensor(name, f"bool[{extents}]", mask)
            self.conditions.append(f"{name}[{indices}]")
        else:
            self.tensor(name, f"float[{extents}]", mask)
            self.score += f" + {name}[{indices}]"

    def run(self, q: Tensor, k: Tensor, v: Tensor, outputs: tuple[str, ...] = ("out",)) -> Any:
        arguments = {"q": q, "k": k, "v": v, **self.arguments}
        if "dropout_p" in arguments:  # Drawn on the device, so that a graph draws again at each replay.
            arguments["seed"] = torch.randint(-(2**31), 2**31 - 1, (1,), dtype=torch.int32, device=q.device)
        return call(self._recipe(outputs), arguments)

    def if_accepted(self, q: Tensor, k: Tensor, v: Tensor, outputs: tuple[str, ...], token: Tensor) -> Tensor:
        """Raises what `run` would, and else returns `token`."""
        return if_accepted(self._recipe(outputs), {"q": q, "k": k, "v": v, **self.arguments}, token)

    def text(self) -> str:
        # The first comment names the spec in a record of plans.
        features = ["causal"] if "k <= q" in self.conditions else []
        features += [name for name in self.arguments if name != "softmax_scale"]
        title = f"# {', '.join([self.caller, *features])}"
        lines = [title, *self.lines, f"score = {self.score}", f"mask = {' and '.join(self.conditions) or 'true'}"]
        return "\n".join(lines)

    def _recipe(self, outputs: tuple[str, ...]) -> Recipe:
        options = '{"deterministic": true}' if self.deterministic else "{}"
        return Recipe(self.text(), outputs, options, possible_outputs=("out", "lse"), follows_autocast=True)


def autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What torch.autocast does to the inputs of PyTorch's own attention."""
    device = "cuda" if q.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return q, k, v
    dtype = torch.get_autocast_dtype(device)
    q, k, v = [x if x.dtype == torch.float64 else x.to(dtype) for x in (q, k, v)]
    return q, k, v
