"""The stand-in for a tensor that a `score_mod` or a `mask_mod` is called with, and what PyTorch's functions do to it.

torch.fx and Dynamo take milliseconds to seconds, and then need guards. This is cheap enough to run at every call.
"""

import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _flex_operators as operators
from ._errors import InvalidInputError
from ._flex_graph import Graph, Node, kind_of, refuse
from ._flex_operators import OPERATORS, Operator, cast

_MOST_ELEMENTS = 256  # Each is an expression of its own.
_AXIS_NAMES = {"b": "the batch", "h": "the head", "q": "the query", "k": "the key"}
_ALL = slice(None)


class Value:
    """A scalar, a few of them, or the part of a captured tensor that is still to be indexed."""

    __slots__ = ("_nodes", "graph", "indices", "shape", "tensor")
    __array_ufunc__ = None  # Makes NumPy's scalars defer to the reflected operators.

    def __init__(self, graph: Graph, nodes: list[Node] | None, shape: Sequence[int] = ()) -> None:
        self.graph, self._nodes, self.shape = graph, nodes, tuple(shape)
        self.tensor: Any = None
        self.indices: list[Node | None] = []  # One for each axis of `tensor`; None is still open.

    @staticmethod
    def part_of(graph: Graph, tensor: Tensor, indices: list[Node | None]) -> "Value":
        value = Value(graph, None, [size for size, i in zip(tensor.shape, indices, strict=True) if i is None])
        value.tensor, value.indices = tensor, indices
        graph.note_grad_mode(tensor.dtype)
        return value

    @property
    def nodes(self) -> list[Node]:
        if self._nodes is None:
            _check_size(self.shape)
            choices = [
                [index] if index is not None else [self.graph.literal(i, torch.int64) for i in range(size)]
                for size, index in zip(self.tensor.shape, self.indices, strict=True)
            ]
            self._nodes = [self.graph.read(self.tensor, list(place)) for place in itertools.product(*choices)]
        return self._nodes

    @property
    def dtype(self) -> torch.dtype:
        return self.nodes[0].dtype if self.tensor is None else self.tensor.dtype

    @property
    def device(self) -> torch.device:
        return self.graph.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if type(function).__name__ == "CustomFunctionHigherOrderOperator":
            _graph_in(arguments).alters_gradient = f"the autograd.Function {arguments[0].__name__}"
            return arguments[0].forward(*arguments[1:])
        if function not in _FUNCTIONS:
            refuse(f"the operator {torch.overrides.resolve_name(function) or function}")
        return _FUNCTIONS[function](*arguments, **(keywords or {}))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS and hasattr(Tensor, name):
            return functools.partial(_METHODS[name], self)
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"'Tensor' object has no attribute '{name}'")
        refuse(f"the operator torch.Tensor.{name}")

    def __iter__(self) -> Iterator["Value"]:
        if not self.shape:
            raise TypeError("iteration over a 0-d tensor")
        return (_index(self, i) for i in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        refuse("Python's if, and, or, not, min or max on an index or a score", "use torch.where, &, |, ~ or clamp")

    def __index__(self) -> NoReturn:
        refuse("an index or a score used as a Python number", "index tensors, not lists, and use torch, not math")

    def __setitem__(self, *_: Any) -> NoReturn:
        refuse("the operator torch.Tensor.__setitem__")

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of shape {list(self.shape)}>"

    __float__ = __int__ = __index__


def scalar(node: Node) -> Value:
    return Value(node.graph, [node])


def as_value(graph: Graph, x: Any) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, Tensor):
        return Value.part_of(graph, x, [None] * x.ndim)
    number = _plain(x)
    if not isinstance(number, (int, float)):
        raise InvalidInputError(f"a score_mod or a mask_mod needs a tensor or a number where it has {type(x).__name__}")
    return scalar(graph.number(number, operators.weak_type(number)))


def _plain(x: Any) -> Any:
    """Turns other libraries' numbers into Python's."""
    if type(x) in (bool, int, float, str) or x is None:
        return x
    if isinstance(x, (numbers.Integral, torch.SymInt)):
        return int(x)
    if isinstance(x, (numbers.Real, torch.SymFloat)):
        return float(x)
    refuse(f"an operand of the type {type(x).__name__}")


def _graph_in(arguments: Sequence[Any]) -> Graph:
    for x in arguments:
        for item in x if isinstance(x, (tuple, list)) else (x,):
            if isinstance(item, Value):
                return item.graph
    refuse("an index or a score inside a slice or a nested list")


def _check_size(shape: Sequence[int]) -> None:
    if not 0 < math.prod(shape) <= _MOST_ELEMENTS:
        refuse(f"arithmetic on a value of shape {list(shape)}", f"index it first, to 1 to {_MOST_ELEMENTS} elements")


def _rearranged(value: Value, arrange: Callable[[Tensor], Tensor]) -> Value:
    """PyTorch moves the elements' numbers, so its rules for shapes hold."""
    nodes = value.nodes
    places = arrange(torch.arange(len(nodes), device="cpu").view(value.shape))
    _check_size(places.shape)
    return Value(value.graph, [nodes[place] for place in places.flatten().tolist()], places.shape)


def _pointwise(name: str, operator: Operator) -> Callable[..., Value]:
    def apply(*arguments: Any, **keywords: Any) -> Value:
        if not arguments and "input" in keywords and name != "where":
            arguments = (keywords.pop("input"),)
        given = [*arguments, *keywords.values()]
        graph = _graph_in(given)
        operands = [as_value(graph, x) if isinstance(x, (Value, Tensor)) else _plain(x) for x in given]
        shapes = [x.shape for x in operands if isinstance(x, Value) and x.shape]
        shape = torch.broadcast_shapes(*shapes) if len(set(shapes)) > 1 else shapes[0] if shapes else ()
        if shapes:
            rows = list(zip(*_broadcast(operands, shape, promotes=name != "__getitem__"), strict=True))
        else:
            rows = [tuple([x.nodes[0] if isinstance(x, Value) else x for x in operands])]
        count = len(arguments)
        try:
            nodes = [operator(*row[:count], **dict(zip(keywords, row[count:], strict=True))) for row in rows]
        except TypeError:
            _check_arguments(name, operator, arguments, keywords)
            raise
        return Value(graph, nodes, shape)

    return apply


def _check_arguments(name: str, function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        refuse(f"the operator {name} with these arguments ({error})")


def _broadcast(operands: list[Any], shape: Sequence[int], promotes: bool) -> Iterator[list[Any]]:
    _check_size(shape)
    ints = [x.dtype for x in operands if isinstance(x, Value) and x.shape and kind_of(x.dtype) == "int"]
    for x in operands:
        if not isinstance(x, Value):
            yield [x] * math.prod(shape)
        elif x.shape:
            yield (x if x.shape == tuple(shape) else _rearranged(x, lambda places: places.expand(shape))).nodes
        else:
            node = x.nodes[0]
            if promotes and ints and node.kind == "int":  # In PyTorch, a tensor with axes decides the type.
                node = cast(node, functools.reduce(torch.promote_types, ints))
            yield [node] * math.prod(shape)


def _position(graph: Graph, index: Node | int, size: int) -> Node:
    """Wraps a negative index, but only if it can be one: a select blurs the bounds by which tiles are skipped."""
    if not isinstance(index, Node):
        if not -size <= index < size:
            raise InvalidInputError(f"the index {index} is beyond an axis of {size} of a captured tensor")
        return graph.number(index % size, torch.int64, shaping=True)
    if index.dtype not in (torch.int32, torch.int64):
        refuse(f"an index of {index.dtype}", "convert it with .long()")
    if index.template in _AXIS_NAMES and index.high >= max(size, 1):
        axis = _AXIS_NAMES[index.template]
        raise InvalidInputError(f"{axis} runs to {index.high}, but indexes an axis of {size} of a captured tensor")
    if size == 1:
        return graph.literal(0, torch.int64)
    if index.low >= 0:
        return index
    return graph.node("{0} + {1} if {0} < 0 else {0}", torch.int64, index, graph.number(size, torch.int64))


def _index(indexed: Any, key: Any) -> Value:
    keys = list(key) if isinstance(key, tuple) else [key]
    graph = _graph_in([indexed, keys])
    value = as_value(graph, indexed)
    if any(isinstance(k, (bool, list)) for k in keys):
        refuse("indexing with a bool or a list")
    if value.tensor is None:
        if any(isinstance(k, (Value, Tensor)) for k in keys):
            refuse("indexing a computed value with a tensor", "index the captured tensors, and then compute")
        return _rearranged(value, lambda places: places[key])
    spare = value.ndim - len([k for k in keys if k is not None and k is not ...])
    if spare < 0:
        raise InvalidInputError(f"a captured tensor has too few axes for its indices: {value.ndim}")
    at = next((i for i, k in enumerate(keys) if k is ...), len(keys))
    keys[at : at + 1] = [_ALL] * spare
    keys = [as_value(graph, k) if isinstance(k, Tensor) else k for k in keys]
    if not any(isinstance(k, Value) and k.shape for k in keys):
        return _select(value, [k.nodes[0] if isinstance(k, Value) else k for k in keys])
    if any(k is None or isinstance(k, slice) for k in keys):
        refuse("an index that has axes, unless every axis of the tensor is indexed")
    return _pointwise("__getitem__", lambda *each: _select(value, list(each)).nodes[0])(*keys)


def _select(value: Value, keys: list[Any]) -> Value:
    """Takes a key for each open axis, and None for each new one."""
    view: list[Any] = []
    indices: list[Node | None] = []
    for size, index in zip(value.tensor.shape, value.indices, strict=True):
        while index is None and keys[0] is None:
            view.append(keys.pop(0))
            indices.append(None)
        key: Any = keys.pop(0) if index is None else _ALL
        is_slice = isinstance(key, slice)
        view.append(key if is_slice else _ALL)
        if not is_slice and not isinstance(key, (Node, numbers.Integral, torch.SymInt)):
            raise InvalidInputError(f"an index must be an int, but is a {type(key).__name__}")
        if not is_slice:
            index = _position(value.graph, key if isinstance(key, Node) else int(key), int(size))
        indices.append(index)
    view += keys
    tensor = value.tensor if view.count(_ALL) == len(view) else value.tensor[tuple(view)]
    return Value.part_of(value.graph, tensor, indices + keys)


def _reduction(combine: Operator, dtype_of: Callable[[Node], torch.dtype]) -> Callable[..., Value]:
    def fold(nodes: list[Node]) -> Node:  # By halves, since a spec limits nesting.
        half = len(nodes) // 2
        return combine(fold(nodes[:half]), fold(nodes[half:])) if half else cast(nodes[0], dtype_of(nodes[0]))

    def reduce(value: Value, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Value:
        if not value.shape:
            return scalar(fold(value.nodes))
        axes = [dim] if isinstance(dim, int) else list(dim or range(value.ndim))
        shape = torch.empty(value.shape, device="meta").sum(axes, keepdim).shape
        nodes = _rearranged(value, lambda places: places.movedim(axes, list(range(-len(axes), 0)))).nodes
        count = len(nodes) // math.prod(shape)
        return Value(value.graph, [fold(nodes[i : i + count]) for i in range(0, len(nodes), count)], shape)

    return reduce


_sum = _reduction(operators.add, lambda x: x.dtype if x.kind == "float" else torch.int64)


def _mean(value: Value, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Value:
    total = _sum(value, dim, keepdim)
    return _POINTWISE["div"](total, len(value.nodes) // len(total.nodes))


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(value: Any, other: Any = None, **keywords: Any) -> Any:
        if keywords or isinstance(other, int):
            refuse(f"the operator {name} along an axis", f"use a{name}")
        return _NAMED[f"a{name}"](value) if other is None else _POINTWISE[f"{name}imum"](value, other)

    return extreme


def _dot(a: Any, b: Any) -> Value:
    if a.ndim != 1 or tuple(a.shape) != tuple(b.shape):
        refuse(f"a product of the shapes {list(a.shape)} and {list(b.shape)}", "it takes two vectors of one length")
    return _sum(_POINTWISE["mul"](a, b))


def _stack(tensors: Sequence[Any], dim: int = 0) -> Value:
    graph = _graph_in(tensors)
    values = [as_value(graph, x) for x in tensors]
    if len({x.shape for x in values}) > 1:
        raise InvalidInputError("torch.stack needs tensors of one shape")
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in values])
    stacked = Value(graph, [cast(node, dtype) for x in values for node in x.nodes], (len(values), *values[0].shape))
    return _rearranged(stacked, lambda places: places.movedim(0, dim))


def _view(name: str) -> Callable[..., Value]:
    def view(value: Value, *arguments: Any, **keywords: Any) -> Value:
        if any(isinstance(x, torch.dtype) for x in (*arguments, *keywords.values())):
            refuse("a view as another type")
        return _rearranged(value, lambda places: getattr(places, name)(*arguments, **keywords))

    return view


def _to(value: Any, *arguments: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    for x in arguments:
        dtype = x if isinstance(x, torch.dtype) else x.dtype if isinstance(x, (Value, Tensor)) else dtype
    if isinstance(value, Tensor):
        return value.to(dtype)
    if dtype is None or dtype == value.dtype:
        return value
    # Rounding to the type of the query is within the error of the result. Any other is meant to show.
    if kind_of(dtype) == "float" and dtype not in (torch.float32, value.graph.dtype):
        refuse(f"rounding to {dtype}", "it computes in float32")
    return Value(value.graph, [cast(node, dtype) for node in value.nodes], value.shape)


def _filled(like: Value, size: Sequence[int], fill_value: Any, dtype: torch.dtype | None = None, **_: Any) -> Value:
    _check_size(size)
    dtype = dtype or like.dtype
    is_traced = isinstance(fill_value, (Value, Tensor))
    node = as_value(like.graph, fill_value).nodes[0] if is_traced else like.graph.number(_plain(fill_value), dtype)
    return Value(like.graph, [cast(node, dtype)] * math.prod(size), size)


def _new(fill: bool) -> Callable[..., Value]:
    def new(like: Value, *sizes: Any, size: Sequence[int] = (), **keywords: Any) -> Value:
        size = sizes[0] if sizes and not isinstance(sizes[0], int) else sizes or size
        return _filled(like, size, fill, **keywords)

    return new


def _new_tensor(like: Value, data: Any, dtype: torch.dtype | None = None, **_: Any) -> Value:
    if isinstance(data, (list, tuple)):
        return as_value(like.graph, torch.tensor(data, dtype=dtype or like.dtype, device=like.device))
    return _filled(like, (), _plain(data), dtype)


def _copy(value: Value, **_: Any) -> Value:
    return Value(value.graph, value.nodes, value.shape)


def _detach(value: Value) -> Value:
    if kind_of(value.dtype) == "float":
        value.graph.alters_gradient = "detach"
    return _copy(value)


def _checking_arguments(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError:
            _check_arguments(name, function, arguments, keywords)
            raise

    return call


def _reflected(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, b: function(b, a)


def _in_place(function: Callable[..., Value]) -> Callable[..., Value]:
    """Other names for the same value see the change, as they do in PyTorch."""

    def update(value: Value, other: Any) -> Value:
        result = function(value, other)
        if value.shape or result.shape:
            refuse("an in-place operator on a value with axes")
        if not torch.can_cast(result.dtype, value.dtype):
            raise InvalidInputError(f"a result of {result.dtype} cannot be stored in a tensor of {value.dtype}")
        value._nodes, value.tensor = [cast(result.nodes[0], value.dtype)], None
        return value

    return update


_POINTWISE = {name: _pointwise(name, operator) for name, operator in OPERATORS.items()}
_CONVERSIONS = {"float": torch.float32, "double": torch.float64, "half": torch.float16, "bfloat16": torch.bfloat16}
_CONVERSIONS |= {"long": torch.int64, "int": torch.int32, "short": torch.int16, "bool": torch.bool}
_SHAPED: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "any": _reduction(OPERATORS["logical_or"], lambda _: torch.bool),
    "all": _reduction(OPERATORS["logical_and"], lambda _: torch.bool),
    "amax": _reduction(operators.maximum, lambda x: x.dtype),
    "amin": _reduction(operators.minimum, lambda x: x.dtype),
    "max": _extreme("max"),
    "min": _extreme("min"),
    **dict.fromkeys(("dot", "inner", "matmul"), _dot),
    "stack": _stack,
    **{name: _view(name) for name in ("unsqueeze", "squeeze", "view", "reshape", "flatten", "expand")},
    **dict.fromkeys(("to", "type_as"), _to),
    **{name: functools.partial(_to, dtype=dtype) for name, dtype in _CONVERSIONS.items()},
    "new_zeros": _new(False),
    "new_ones": _new(True),
    "new_full": _filled,
    "new_tensor": _new_tensor,
    "zeros_like": lambda like, **keywords: _filled(like, like.shape, False, **keywords),
    "ones_like": lambda like, **keywords: _filled(like, like.shape, True, **keywords),
    "full_like": lambda like, fill_value, **keywords: _filled(like, like.shape, fill_value, **keywords),
    **dict.fromkeys(("clone", "contiguous"), _copy),
    "detach": _detach,
    "dim": lambda value: value.ndim,
    "size": lambda value, dim=None: value.shape if dim is None else value.shape[dim],
}
_NAMED = _POINTWISE | {name: _checking_arguments(name, function) for name, function in _SHAPED.items()}
_METHODS = _NAMED | {"where": lambda value, condition, other: _POINTWISE["where"](condition, value, other)}

_SYMBOLS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
_SYMBOLS |= {"pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "matmul": "matmul"}
_SYMBOLS |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{f"__{symbol}__": _NAMED[name] for symbol, name in _SYMBOLS.items()},
    **{f"__r{symbol}__": _reflected(_NAMED[name]) for symbol, name in _SYMBOLS.items()},
    **{f"__{name}__": _NAMED[name] for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")},
    "__pos__": _NAMED["positive"],
    "__invert__": _NAMED["bitwise_not"],
    "__getitem__": _index,
}
for _name, _method in (_SPECIAL | {f"__i{s}__": _in_place(_NAMED[name]) for s, name in _SYMBOLS.items()}).items():
    setattr(Value, _name, _method)

# By the function itself: another library's operator may share a name with one of PyTorch's.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(home, name): function
    for home, functions in (
        (torch, _NAMED),
        (torch.special, _POINTWISE),
        (torch.nn.functional, _POINTWISE),
        (Tensor, _METHODS | _SPECIAL),
    )
    for name, function in functions.items()
    if callable(getattr(home, name, None))
}
