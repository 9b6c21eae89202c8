"""The scalar expressions that one run of a `score_mod` and a `mask_mod` builds, and the values that they capture."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._errors import InvalidInputError, UnsupportedError
from ._torch_call import is_readable

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
_FLOAT_MAX = 3.4028235677973362e38  # The last that rounds to a finite f32.
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_NARROW = {torch.uint8: (0, 255), torch.int8: (-128, 127), torch.int16: (-(2**15), 2**15 - 1)}
_INTS = (*_NARROW, torch.int32, torch.int64)

Number = bool | int | float
# A template over `{0}`, `{1}` and so on, and the steps that fill them. A captured value's template is its role.
Step = tuple[str, tuple[int, ...]]
NUMBER, SHAPING_NUMBER, TENSOR = "#number", "#shaping", "#tensor"


def refuse(what: str, advice: str = "") -> NoReturn:
    raise UnsupportedError(f"attnjit's flex_attention cannot translate {what}{advice and '; '}{advice}")


def kind_of(dtype: torch.dtype) -> str:
    """The spec's type for it."""
    if dtype in _INTS:
        return "int"
    if dtype in _FLOATS:
        return "float"
    if dtype != torch.bool:
        refuse(f"values of {dtype}", "its floats and ints have 32 bits")
    return "bool"


def limits_of(dtype: torch.dtype) -> tuple[int, int]:
    """The ints that both PyTorch's type and a spec hold."""
    return _NARROW.get(dtype, (INT_MIN, INT_MAX))


def spell(number: Number) -> str:
    if isinstance(number, bool):
        return "true" if number else "false"
    if math.isnan(number):
        return "inf - inf"
    return f"{INT_MIN + 1} - 1" if number == INT_MIN and isinstance(number, int) else repr(number)


class Node:
    """A scalar with PyTorch's type. An int's bounds hold for this call, and are infinite where nothing is known."""

    __slots__ = ("dtype", "graph", "high", "kind", "low", "reads_score", "step")

    def __init__(self, graph: "Graph", step: int, dtype: torch.dtype, low: float, high: float) -> None:
        self.graph, self.step, self.dtype, self.low, self.high = graph, step, dtype, low, high
        self.kind = kind_of(dtype)
        self.reads_score = False

    @property
    def template(self) -> str:
        return self.graph.steps[self.step][0]


class Graph:
    """`steps` holds no captured value, so calls that differ only in those have equal steps."""

    def __init__(self, query: Tensor, pairs: int) -> None:
        self.steps: list[Step] = []
        self.captured: dict[int, Any] = {}  # By step.
        self.originals: dict[int, Any] = {}  # The same as the caller has them, by which their names are found.
        self.own_names: dict[int, str] = {}  # By identity.
        self.dtype, self.device = query.dtype, query.device
        self.alters_gradient = ""  # What did, if anything.
        # How many entries of a tensor are worth reading for its bounds: a step of decoding may use few of a table's.
        self._most_read = max(4 * pairs, 2**18) if is_readable(query) else 0
        self._has_grad = torch.is_grad_enabled()
        self._known: dict[Step, int] = {}
        self._tensors: dict[int, Node] = {}

    def node(
        self, template: str, dtype: torch.dtype, *operands: Node, low: float = -math.inf, high: float = math.inf
    ) -> Node:
        step = (template, tuple([operand.step for operand in operands]))
        index = self._known.setdefault(step, len(self.steps))
        if index == len(self.steps):
            self.steps.append(step)
        node = Node(self, index, dtype, low, high)
        for operand in operands:
            if operand.graph is not self:
                refuse("a value that was kept from an earlier call of a score_mod or a mask_mod")
            node.reads_score |= operand.reads_score
        if node.kind == "bool":
            node.low, node.high = 0, 1
        self.note_grad_mode(dtype)
        return node

    def note_grad_mode(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point and self._has_grad and not torch.is_grad_enabled():
            self.alters_gradient = "torch.no_grad()"

    def literal(self, value: Number, dtype: torch.dtype) -> Node:
        return self.node(spell(value), dtype, low=value, high=value)

    def number(self, given: Number, dtype: torch.dtype, shaping: bool = False) -> Node:
        """A shaping number, such as a divisor, is one whose value the choice of tiles rests on."""
        kind = kind_of(dtype)
        if kind == "bool":
            return self.literal(bool(given), dtype)
        value = float(given) if kind == "float" else int(given)
        if kind == "float" and not abs(value) <= _FLOAT_MAX:
            return self.literal(value * math.inf, dtype)
        if kind == "int" and not limits_of(dtype)[0] <= value <= limits_of(dtype)[1]:
            refuse(f"the number {value} beside {dtype}", "it must fit both that type and 32 bits")
        step = self._capture(SHAPING_NUMBER if shaping else NUMBER, kind, value)
        self.originals[step] = given
        return Node(self, step, dtype, value, value)

    def read(self, tensor: Tensor, indices: list[Node]) -> Node:
        whole = self._tensors.get(id(tensor)) or self._tensors.setdefault(id(tensor), self._tensor(tensor))
        places = ", ".join([f"{{{axis + 1}}}" for axis in range(len(indices))]) or "0"
        return self.node(f"{{0}}[{places}]", whole.dtype, whole, *indices, low=whole.low, high=whole.high)

    def own_tensor(self, tensor: Tensor, low: int, high: int, name: str) -> None:
        """Takes the bounds of a tensor that attnjit made, without reading it."""
        self._tensors[id(tensor)] = self._tensor(tensor, (low, high))
        self.own_names[id(tensor)] = name

    def _tensor(self, tensor: Tensor, bounds: tuple[float, float] | None = None) -> Node:
        kind = kind_of(tensor.dtype)
        if tensor.is_nested or tensor.layout != torch.strided:
            refuse("a captured tensor that is nested or sparse")
        if tensor.device != self.device and not (tensor.ndim == 0 and tensor.is_cpu):
            raise InvalidInputError(f"a captured tensor is on {tensor.device}, but query is on {self.device}")
        value = tensor if tensor.ndim else tensor.to(self.device)[None]
        axes = ", ".join(["1" if extent == 1 else "_" for extent in value.shape])
        step = self._capture(TENSOR, f"{kind}[{axes}]", value)
        self.originals[step] = tensor
        low, high = bounds or (self._bounds_of(tensor) if kind == "int" else (-math.inf, math.inf))
        return Node(self, step, tensor.dtype, low, high)

    def _bounds_of(self, tensor: Tensor) -> tuple[float, float]:
        if not (
            self._most_read and type(tensor) in (Tensor, torch.nn.Parameter) and 0 < tensor.numel() <= self._most_read
        ):
            return _NARROW.get(tensor.dtype, (-math.inf, math.inf))
        low, high = map(int, tensor.aminmax())
        if low < INT_MIN or high > INT_MAX:
            refuse(
                f"a captured tensor with entries from {low} to {high}",
                "its ints have 32 bits, so number them from 0, as torch.unique(x, return_inverse=True)[1] does",
            )
        return low, high

    def _capture(self, role: str, declaration: str, value: Any) -> int:
        self.captured[len(self.steps)] = value
        self.steps.append((f"{role} {declaration}", ()))
        return len(self.steps) - 1
