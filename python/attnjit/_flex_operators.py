"""PyTorch's pointwise operators on a graph's scalars. Each gives what PyTorch gives, or refuses."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ._errors import InvalidInputError
from ._flex_graph import INT_MAX, INT_MIN, Graph, Node, Number, kind_of, limits_of, refuse

Operand = Node | Number
Operator = Callable[..., Node]

_WEAK_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}
_RANKS = {"bool": 0, "int": 1, "float": 2}


def weak_type(number: Number) -> torch.dtype:
    return _WEAK_TYPES[type(number)]


def cast(x: Node, dtype: torch.dtype) -> Node:
    if x.dtype == dtype:
        return x
    kind = kind_of(dtype)
    if kind == "bool":
        return x.graph.node("{0} != 0", dtype, x)
    if kind != x.kind:
        bounds = (-math.inf, math.inf) if x.kind == "float" else (x.low, x.high)
        x = x.graph.node(kind + "({0})", dtype, x, low=bounds[0], high=bounds[1])
    result = Node(x.graph, x.step, dtype, x.low, x.high)
    result.reads_score = x.reads_score
    return _checked(f"the conversion to {dtype}", result) if kind == "int" else result


def _checked(name: str, x: Node) -> Node:
    """An int that cannot be bounded is trusted to fit in 32 bits, but not in fewer."""
    least, most = limits_of(x.dtype)
    for bound in (x.low, x.high):
        if not least <= bound <= most and (most < INT_MAX or math.isfinite(bound)):
            room = "32 bits" if most == INT_MAX else str(x.dtype)
            refuse(f"{name}, whose result may reach {bound} and so overflow {room}", "compute it in floats")
    return x


def _int(name: str, template: str, operands: tuple[Node, ...], ends: Iterable[float]) -> Node:
    ends = list(ends)
    node = operands[0].graph.node(template, operands[0].dtype, *operands, low=min(ends), high=max(ends))
    return _checked(name, node)


def _like(template: str, *operands: Node) -> Node:
    return operands[0].graph.node(template, operands[0].dtype, *operands)


def _graph_of(operands: Iterable[Operand]) -> Graph:
    return next(x.graph for x in operands if isinstance(x, Node))


def _converted(graph: Graph, x: Operand, dtype: torch.dtype, shaping: bool = False) -> Node:
    return cast(x, dtype) if isinstance(x, Node) else graph.number(x, dtype, shaping)


def _common_type(a: Operand, b: Operand) -> torch.dtype:
    """A Python number decides the type only if it is of a higher kind than the tensor."""
    if not isinstance(a, Node):
        if not isinstance(b, Node):
            return torch.promote_types(weak_type(a), weak_type(b))
        a, b = b, a
    if isinstance(b, Node):
        return a.dtype if a.dtype == b.dtype else torch.promote_types(a.dtype, b.dtype)
    return weak_type(b) if _RANKS[type(b).__name__] > _RANKS[a.kind] else a.dtype


def _pair(a: Operand, b: Operand, shaping: bool = False) -> tuple[Node, Node]:
    graph, dtype = _graph_of((a, b)), _common_type(a, b)
    return _converted(graph, a, dtype, shaping), _converted(graph, b, dtype, shaping)


def _floats(*operands: Operand) -> list[Node]:
    graph = _graph_of(operands)
    return [_converted(graph, x, torch.float32) for x in operands]


def _no_bools(name: str, x: Node) -> None:
    if x.kind == "bool":
        raise InvalidInputError(f"PyTorch has no {name} of bools")


def add(a: Operand, other: Operand, *, alpha: Number = 1) -> Node:
    a, b = _pair(a, _scaled(other, alpha))
    if a.kind == "int":
        return _int("an addition", "{0} + {1}", (a, b), (a.low + b.low, a.high + b.high))
    return _logic("or", a, b) if a.kind == "bool" else _like("{0} + {1}", a, b)


def sub(a: Operand, other: Operand, *, alpha: Number = 1) -> Node:
    if any(x.kind == "bool" if isinstance(x, Node) else isinstance(x, bool) for x in (a, other)):
        raise InvalidInputError("PyTorch has no subtraction of bools")
    a, b = _pair(a, _scaled(other, alpha))
    if a.kind == "int":
        return _int("a subtraction", "{0} - {1}", (a, b), (a.low - b.high, a.high - b.low))
    return _like("{0} - {1}", a, b)


def _scaled(x: Operand, factor: Number) -> Operand:
    if factor == 1:
        return x
    return mul(x, factor) if isinstance(x, Node) else x * factor


def mul(a: Operand, other: Operand) -> Node:
    a, b = _pair(a, other)
    if a.kind == "int":
        ends = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
        return _int("a multiplication", "{0} * {1}", (a, b), ends)
    return _logic("and", a, b) if a.kind == "bool" else _like("{0} * {1}", a, b)


def div(a: Operand, other: Operand, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode == "floor":
        return floor_divide(a, other)
    if rounding_mode == "trunc":
        return _toward_zero(a, other)
    if rounding_mode is not None:
        raise InvalidInputError(f"rounding_mode must be None, 'floor' or 'trunc', but is {rounding_mode!r}")
    # A score has been rounded already, whereas floor(q / 3) needs the exact quotient.
    if isinstance(a, Node) and a.reads_score and not isinstance(other, Node) and 1e-30 < abs(other) < 1e30:
        return _like("{0} * (1 / {1})", *_floats(a, other))
    return _like("{0} / {1}", *_floats(a, other))


def _division(name: str, a: Operand, b: Operand) -> tuple[Node, Node]:
    x, y = _pair(a, b, shaping=True)
    _no_bools(name, x)
    if x.kind == "int" and not isinstance(b, Node) and b == 0:
        raise InvalidInputError(f"{name} of an int by zero")
    # PyTorch's rests on an exact remainder: 1.0 // 0.1 is 9, though 1.0 / 0.1 rounds to 10.
    if x.kind == "float" and (isinstance(b, Node) or math.frexp(b)[0] != 0.5):
        refuse(f"{name} of floats by anything but a power of two", "use ints, or torch.floor(a / b)")
    return x, y


def floor_divide(a: Operand, other: Operand) -> Node:
    a, b = _division("floor division", a, other)
    if a.kind == "float":
        return _like("floor({0} / {1})", a, b)
    if b.low > 0:
        ends = [x if math.isinf(x) else x // y for x in (a.low, a.high) for y in (b.low, min(b.high, INT_MAX))]
    else:
        ends = [0 if min(a.low, b.low) >= 0 else -_magnitude(a), _magnitude(a)]
    return _int("a floor division", "{0} // {1}", (a, b), ends)


def remainder(a: Operand, other: Operand) -> Node:
    a, b = _division("the remainder", a, other)
    if a.kind == "float":
        return _like("{0} - floor({0} / {1}) * {1}", a, b)
    high = max(b.high - 1, 0)
    ends = min(b.low + 1, 0), min(high, a.high) if a.low >= 0 else high
    return _int("a remainder", "{0} % {1}", (a, b), ends)


def _toward_zero(a: Operand, b: Operand) -> Node:
    a, b = _pair(a, b, shaping=True)
    if a.kind == "float":
        return trunc(div(a, b))
    if min(a.low, b.low) >= 0:
        return floor_divide(a, b)
    size = floor_divide(absolute(a), absolute(b))
    return where(a.graph.node("({0} < 0) != ({1} < 0)", torch.bool, a, b), neg(size), size)


def fmod(a: Operand, other: Operand) -> Node:
    x = _pair(a, other)[0]
    size = remainder(absolute(x), absolute(other) if isinstance(other, Node) else abs(other))
    return where(x.graph.node("{0} < 0", torch.bool, x), neg(size), size)


def _magnitude(x: Node) -> float:
    return max(-x.low, x.high)


def power(base: Operand, exponent: Operand) -> Node:
    dtype = _common_type(base, exponent)
    is_whole = not isinstance(exponent, Node) and abs(exponent) <= 64 and exponent == int(exponent)
    if kind_of(dtype) == "float":
        if isinstance(exponent, Node) or not is_whole:
            return _like("{0} ** {1}", *_floats(base, exponent))
        return _like(("1 / " if exponent < 0 else "") + f"{{0}} ** {abs(int(exponent))}", *_floats(base))
    if isinstance(base, Node) and not isinstance(exponent, Node) and is_whole and exponent >= 0:
        base = cast(base, dtype)
        _no_bools("power", base)
        ends = [end**exponent for end in (base.low, base.high, min(max(base.low, 0), base.high))]
        return _int("a power", f"{{0}} ** {int(exponent)}", (base,), ends)
    if not isinstance(base, Node) and base == 2 and isinstance(exponent, Node) and exponent.low >= 0:
        return left_shift(1, exponent)
    refuse("pow of ints with an exponent that varies or is negative", "make the base a float")


def neg(x: Node) -> Node:
    _no_bools("negation", x)
    return _int("a negation", "-{0}", (x,), (-x.low, -x.high)) if x.kind == "int" else _like("-{0}", x)


def absolute(x: Node) -> Node:
    _no_bools("abs", x)
    if x.kind == "float":
        return _like("abs({0})", x)
    return _int("abs", "abs({0})", (x,), (max(x.low, -x.high, 0), _magnitude(x)))


def sign(x: Node) -> Node:
    if x.kind == "bool":
        return x
    signs = x.graph.node("int({0} > 0) - int({0} < 0)", torch.int64, x, low=-1, high=1)
    return cast(signs, x.dtype)


def _extreme(pick: Callable[[float, float], float], a: Operand, other: Operand) -> Node:
    a, b = _pair(a, other)
    if a.kind == "bool":
        return _logic("or" if pick is max else "and", a, b)
    name = pick.__name__
    if a.kind == "int":
        return _int(name, name + "({0}, {1})", (a, b), (pick(a.low, b.low), pick(a.high, b.high)))
    # A spec's min and max would drop a NaN.
    beats = "{1} > {0}" if pick is max else "{1} < {0}"
    return _like(f"{{1}} if {beats}{' or {1} != {1}' if isinstance(other, Node) else ''} else {{0}}", a, b)


def maximum(a: Operand, other: Operand) -> Node:
    return _extreme(max, a, other)


def minimum(a: Operand, other: Operand) -> Node:
    return _extreme(min, a, other)


def clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    if min is not None and not (x.kind == "int" and isinstance(min, int) and min < INT_MIN):
        x = maximum(x, min)
    if max is not None and not (x.kind == "int" and isinstance(max, int) and max > INT_MAX):
        x = minimum(x, max)
    return x


def where(condition: Node, input: Operand, other: Operand) -> Node:
    if condition.kind != "bool":
        raise InvalidInputError(f"the condition of torch.where must be a bool, but is a {condition.dtype}")
    dtype = _common_type(input, other)
    a, b = (_converted(condition.graph, x, dtype) for x in (input, other))
    if a.kind == "bool" and b.template == "false":  # The analysis finds windows in a conjunction.
        return _logic("and", condition, a)
    return a.graph.node("{1} if {0} else {2}", dtype, condition, a, b, low=min(a.low, b.low), high=max(a.high, b.high))


def masked_fill(x: Node, mask: Node, value: Operand) -> Node:
    return where(mask, _converted(x.graph, value, x.dtype), x)


def _comparison(symbol: str, test: Callable[[Any, Any], bool]) -> Operator:
    def compare(a: Operand, other: Operand) -> Node:
        # A limit such as sys.maxsize stands for none.
        if isinstance(a, Node) and a.dtype == torch.int64 and type(other) is int and not INT_MIN <= other <= INT_MAX:
            return a.graph.literal(test(0, other), torch.bool)
        if isinstance(a, Node) and a.dtype in (torch.float16, torch.bfloat16) and not isinstance(other, Node):
            other = torch.tensor(other, dtype=a.dtype, device="cpu").item()
        a, b = _pair(a, other)
        if a.kind == "bool":
            a, b = cast(a, torch.int64), cast(b, torch.int64)
        return a.graph.node(f"{{0}} {symbol} {{1}}", torch.bool, a, b)

    return compare


def _logic(word: str, a: Node, b: Node) -> Node:
    neutral = "true" if word == "and" else "false"  # and_masks and or_masks start from it.
    if neutral in (a.template, b.template):
        return b if a.template == neutral else a
    return _like(f"{{0}} {word} {{1}}", a, b)


def _logical(word: str) -> Operator:
    def combine(a: Node, other: Node) -> Node:
        return _logic(word, cast(a, torch.bool), cast(other, torch.bool))

    return combine


def logical_not(x: Node) -> Node:
    return _like("not {0}", cast(x, torch.bool))


def _bitwise(symbol: str, word: str) -> Operator:
    def combine(a: Operand, other: Operand) -> Node:
        a, b = _pair(a, other, shaping=True)
        if a.kind == "bool":
            return _logic(word, a, b)
        _no_floats(symbol, a)
        size = max(a.high, b.high, -a.low - 1, -b.low - 1)
        full = size if math.isinf(size) else 2 ** int(size).bit_length() - 1
        highs = [x.high for x in (a, b) if x.low >= 0]
        ends = (0, min(highs)) if symbol == "&" and highs else (0 if len(highs) == 2 else -full - 1, full)
        return _int(symbol, f"{{0}} {symbol} {{1}}", (a, b), ends)

    return combine


def _no_floats(name: str, x: Node) -> None:
    if x.kind == "float":
        raise InvalidInputError(f"PyTorch has no {name} of floats")


def bitwise_not(x: Node) -> Node:
    _no_floats("~", x)
    return logical_not(x) if x.kind == "bool" else _int("~", "~{0}", (x,), (-x.low - 1, -x.high - 1))


def _shift(symbol: str, move: Callable[[int, int], int]) -> Operator:
    def shift(a: Operand, other: Operand) -> Node:
        a, b = _pair(a, other, shaping=True)
        _no_floats(symbol, a)
        _no_bools(symbol, a)
        if b.low < 0 or b.high > 31:
            refuse(f"{symbol} by a count that may lie outside 0 to 31", "clamp the count")
        ends = [x if math.isinf(x) else move(int(x), int(n)) for x in (a.low, a.high) for n in (b.low, b.high)]
        return _int(symbol, f"{{0}} {symbol} {{1}}", (a, b), ends)

    return shift


def _of_floats(template: str) -> Operator:
    return lambda x: _like(template, *_floats(x))


def _rounding(template: str) -> Operator:
    return lambda x: _like(template, x) if x.kind == "float" else x


def _test(template: str, otherwise: bool) -> Operator:
    return lambda x: (
        x.graph.node(template, torch.bool, x) if x.kind == "float" else x.graph.literal(otherwise, torch.bool)
    )


def _activation(function: Operator) -> Operator:
    def activate(x: Node, *arguments: Any, inplace: bool = False, **keywords: Any) -> Node:
        if inplace:
            refuse("an activation with inplace=True")
        return function(x, *arguments, **keywords)

    return activate


def _relu(x: Node) -> Node:
    return _like("0.0 if {0} <= 0 else {0}", x) if x.kind == "float" else maximum(x, x.graph.literal(0, x.dtype))


def _gelu(x: Node, approximate: str = "none") -> Node:
    inner = {
        "none": "erf({0} * 0.7071067811865476)",
        "tanh": "tanh(0.7978845608028654 * ({0} + 0.044715 * {0} ** 3))",
    }
    if approximate not in inner:
        raise InvalidInputError(f"gelu's approximate must be 'none' or 'tanh', but is {approximate!r}")
    return _like(f"0.5 * {{0}} * (1 + {inner[approximate]})", *_floats(x))


def _softplus(x: Node, beta: Number = 1, threshold: Number = 20) -> Node:
    if beta == 1 and threshold >= 20:  # Beyond that, f32 cannot tell the two branches apart.
        return _like("softplus({0})", *_floats(x))
    return _like("{0} if {0} * {1} > {2} else softplus({0} * {1}) / {1}", *_floats(x, beta, threshold))


def _leaky_relu(x: Node, negative_slope: Number = 0.01) -> Node:
    return _like("{0} if {0} > 0 else {0} * {1}", *_floats(x, negative_slope))


def _elu(x: Node, alpha: Number = 1.0) -> Node:
    return _like("{0} if {0} > 0 else {1} * (exp({0}) - 1)", *_floats(x, alpha))


left_shift = _shift("<<", operator.lshift)
trunc = _rounding("ceil({0}) if {0} < 0 else floor({0})")
_HALF_TO_EVEN = "2 * floor({0} / 2 + 0.5) if {0} - floor({0}) == 0.5 else floor({0}) + float({0} - floor({0}) > 0.5)"
_SAME_NAME = ("exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "sin", "cos", "erf")

# By the names that PyTorch gives its functions and methods.
_OPERATORS: dict[str, Operator] = {
    "add": add,
    "sub subtract": sub,
    "mul multiply": mul,
    "div divide true_divide": div,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": fmod,
    "pow": power,
    "square": functools.partial(power, exponent=2),
    "neg negative": neg,
    "positive": lambda x: x,
    "abs absolute": absolute,
    "sign sgn": sign,
    "maximum": maximum,
    "minimum": minimum,
    "clamp clip": clamp,
    "clamp_min": lambda x, min: clamp(x, min=min),
    "clamp_max": lambda x, max: clamp(x, max=max),
    "where": where,
    "masked_fill": masked_fill,
    "eq": _comparison("==", operator.eq),
    "ne not_equal": _comparison("!=", operator.ne),
    "lt less": _comparison("<", operator.lt),
    "le less_equal": _comparison("<=", operator.le),
    "gt greater": _comparison(">", operator.gt),
    "ge greater_equal": _comparison(">=", operator.ge),
    "logical_and": _logical("and"),
    "logical_or": _logical("or"),
    "logical_xor": _logical("^"),
    "logical_not": logical_not,
    "bitwise_and": _bitwise("&", "and"),
    "bitwise_or": _bitwise("|", "or"),
    "bitwise_xor": _bitwise("^", "^"),
    "bitwise_not": bitwise_not,
    "bitwise_left_shift": left_shift,
    "bitwise_right_shift": _shift(">>", operator.rshift),
    "floor": _rounding("floor({0})"),
    "ceil": _rounding("ceil({0})"),
    "trunc fix": trunc,
    "round": _rounding(_HALF_TO_EVEN),
    "isnan": _test("{0} != {0}", False),
    "isinf": _test("abs({0}) == inf", False),
    "isneginf": _test("{0} == -inf", False),
    "isposinf": _test("{0} == inf", False),
    "isfinite": _test("abs({0}) < inf", True),
    **{name: _of_floats(name + "({0})") for name in _SAME_NAME},
    "expit": _of_floats("sigmoid({0})"),
    "reciprocal": _of_floats("1 / {0}"),
    "log10": _of_floats("log({0}) * 0.4342944819032518"),
    "tan": _of_floats("sin({0}) / cos({0})"),
    "logsigmoid": _of_floats("-softplus(-{0})"),
    "softsign": _of_floats("{0} / (1 + abs({0}))"),
    "softplus": _softplus,
    "gelu": _gelu,
    "relu": _activation(_relu),
    "leaky_relu": _activation(_leaky_relu),
    "elu": _activation(_elu),
    "silu": _activation(_of_floats("{0} * sigmoid({0})")),
    "mish": _activation(_of_floats("{0} * tanh(softplus({0}))")),
}
OPERATORS = {name: function for names, function in _OPERATORS.items() for name in names.split()}
