"""Each operator in a mod gives what PyTorch gives, or is refused by name."""

import math
import operator
import random
import sys

import flex_reference
import pytest
import torch
from plain import IS_FULL
from torch.nn import functional

import attnjit
from attnjit._flex_graph import Graph
from attnjit._flex_tracer import scalar
from attnjit.torch import flex_attention

COUNT = 12
generator = torch.Generator().manual_seed(0)
TABLE = torch.randn(COUNT, COUNT, 3, generator=generator)
INTS = torch.randint(-9, 9, (COUNT, 3), generator=generator)
BYTES = torch.randint(200, (COUNT,), generator=generator, dtype=torch.uint8)
FLAGS = torch.arange(COUNT) % 3 == 0
ODD = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.5, 0.5, 1.5, 2.5, -1.5, -2.5, 0.49999997, 7.0])
HALF = torch.tensor(0.5)
TENTHS = (torch.arange(COUNT) / 10).bfloat16()


def aliased(i, j):
    total = i + j
    same = total
    same *= 3
    return total


def unpacked(i, j):
    first, _, last = INTS[i]
    return first - last * j


# Each takes the indices of a query and a key.
GROUPS = {
    "division": [
        lambda i, j: (i - j) // 3,
        lambda i, j: (i - j) // -3,
        lambda i, j: (i - j) % 5,
        lambda i, j: (i - j) % -5,
        lambda i, j: -17 // (j + 1) + 17 % (i + 1),
        lambda i, j: (i - j) / 7,
        lambda i, j: (i * j / 3).floor() + ((i - j) / 2).long(),
        lambda i, j: torch.div(i - j, 4, rounding_mode="trunc"),
        lambda i, j: torch.div(i - 5, -1 - j, rounding_mode="trunc"),
        lambda i, j: torch.div(i - j, 4, rounding_mode="floor"),
        lambda i, j: torch.fmod(i - j, -4),
        lambda i, j: (i - j) * 0.75 // 2 + (i - j) * 0.75 % 0.5 + torch.fmod((i - j) * 0.75, 2),
    ],
    "types": [
        lambda i, j: (i > 3) + (j > 3),
        lambda i, j: (i > 3) * (j > 3),
        lambda i, j: (i > 3) + 1 + (j > 3) * 0.5,
        lambda i, j: (i > 3) + True,
        lambda i, j: (i > 3).int() - (j > 3).long(),
        lambda i, j: ~(i > j) ^ FLAGS[j],
        lambda i, j: (i > 3) > (j > 3),
        lambda i, j: (i > 3) / 2,
        lambda i, j: torch.logical_xor(i % 2, j % 3) | torch.logical_not(i - j),
        lambda i, j: BYTES[i] - j * 30,
        lambda i, j: (BYTES[i] + 55) // 2,
        lambda i, j: i.clamp(2.5, 6) + torch.clamp(j, max=sys.maxsize),
        lambda i, j: (i - j < sys.maxsize) & (i < math.inf) & (j != 2.5),
        lambda i, j: torch.where(i > j, 1, 0.5) + torch.where(FLAGS[i], j, HALF),
        lambda i, j: i.masked_fill(j > 4, -2) + (j * 1.0).where(i > 4, 0.25),
        lambda i, j: i.new_full((), 2.7) + torch.full_like(j, 2.7, dtype=torch.float32) + torch.ones_like(i),
        lambda i, j: torch.add(i, j, alpha=2) - torch.sub(HALF, j, alpha=3) + (4 - i),
        lambda i, j: (TENTHS[i] == 0.3) + 2 * (TENTHS[j] > 0.1),
        aliased,
    ],
    "bits and powers": [
        lambda i, j: ~i & (j - 6) | (i ^ 5),
        lambda i, j: (i - j << 3) + (i - j >> 1) + (1 << j),
        lambda i, j: (i - j) ** 3 + 2**j + torch.square(i) + i**0,
        lambda i, j: (i - j + 0.5) ** -2 + (i - j) ** 2.0,
        lambda i, j: (i + j) ** 0.5 + 0.9 ** (i - j) + (i + 1.0) ** (j / 9),
        lambda i, j: (-1.0) ** i + (i - 5.0) ** (j % 3) + (j / 6 - 1) ** 65,
        lambda i, j: torch.sign(i - j) + abs(j - 5) * -i,
    ],
    "indexing": [
        lambda i, j: TABLE[i - j, -1 - j, -2],
        lambda i, j: TABLE[i][j][1] + TABLE[..., 2][j, i] + TABLE[i, ..., 0][j],
        lambda i, j: TABLE[INTS[i, 0], INTS[j, -1], 0],
        lambda i, j: TABLE[i, 2::2][j % 5, 1] + TABLE[:, j][i, 0] + TABLE[None, i, j, None][0, 0, 2],
        lambda i, j: TABLE[i, j].sum() + TABLE[j, i].mean() + TABLE[i, i].amax() - torch.min(TABLE[j, j]),
        lambda i, j: TABLE[i, 0] @ TABLE[j, 1] + torch.dot(TABLE[0, 0], TABLE[i, j]),
        lambda i, j: (INTS[i][:, None] > INTS[j]).sum(0)[1] + (INTS[i] == j).any() + (INTS[j] < i).all(-1),
        lambda i, j: (TABLE[i, :2] * torch.stack([i, j]).unsqueeze(1)).sum(1, keepdim=True)[1, 0],
        lambda i, j: TABLE[INTS[i], j, 0].sum(),
        unpacked,
    ],
    "special values": [
        lambda i, j: ODD[j].clamp(-1, 2),
        lambda i, j: torch.maximum(ODD[i], ODD[j]),
        lambda i, j: torch.min(ODD[i], ODD[j]),
        lambda i, j: ODD[j].round(),
        lambda i, j: ODD[j].trunc() + ODD[i].ceil(),
        lambda i, j: ODD[j].relu(),
        lambda i, j: ODD[j].bool(),
        lambda i, j: ODD[j].isnan() + 2 * ODD[j].isinf() + 4 * ODD[i].isfinite() + 8 * ODD[i].isneginf(),
        lambda i, j: torch.where(i > j, ODD[j], -math.inf),
    ],
    "functions": [
        *[
            lambda i, j, function=function: function(TABLE[i, j, 0] * 3)
            for function in (
                *(torch.exp, torch.exp2, torch.tanh, torch.sigmoid, torch.sin, torch.cos, torch.special.erf),
                *(functional.gelu, functional.silu, functional.mish, functional.elu, functional.leaky_relu),
                *(functional.softplus, functional.logsigmoid, functional.softsign, functional.relu, torch.nn.ReLU()),
                *(torch.nn.GELU("tanh"), torch.nn.Softplus(2, 3), torch.nn.LeakyReLU(0.2), torch.nn.ELU(2)),
            )
        ],
        *[
            lambda i, j, function=function: function(i + j + 1)
            for function in (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal)
        ],
        lambda i, j: torch.tan(i / 9),
    ],
}


@pytest.mark.parametrize("group", GROUPS if IS_FULL else list(GROUPS)[:-1])
def test_operators_give_what_pytorch_gives(group):
    """One kernel serves a group: a head has one function, a sequence one `j`, and a row's `lse` is its only score."""
    functions = GROUPS[group]

    def score(s, b, h, i, j):
        for head, function in enumerate(functions):
            s = torch.where(h == head, function(i, b).float(), s)
        return torch.where(s.isfinite(), s, torch.where(s.isnan(), 1234, torch.sign(s) * 4321))

    q = torch.zeros(COUNT, len(functions), COUNT, 8)
    arguments = (q, q[:, :, :1], q[:, :, :1], score)
    actual = flex_attention(*arguments, return_lse=True)[1]
    expected = flex_reference.on_every_pair(score, (*q.shape[:3], 1), q[..., :1])[..., 0]
    for head in range(len(functions)):
        torch.testing.assert_close(actual[:, head], expected[:, head], msg=lambda text, n=head: f"number {n}: {text}")


BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor),
    *(torch.minimum, torch.maximum),
    *(lambda a, b: a // (b | 1), lambda a, b: a % (b | 1), lambda a, b: torch.fmod(a, b | 1)),
    *(lambda a, b: a // (abs(b) + 1), lambda a, b: a % (abs(b) + 1), lambda a, b: a.div(b | 1, rounding_mode="trunc")),
    *(lambda a, b: a << b % 3, lambda a, b: a >> b % 3, lambda a, b: torch.where(a > 0, ~a, -b)),
    *(lambda a, b: a**2 - b**3, lambda a, b: a.sign() * abs(b), lambda a, b: a.clamp(-3, 4) + (b > 1)),
]


def test_an_int_keeps_within_its_bounds():
    """They decide whether an index wraps, and whether 32 bits will do."""
    chance = random.Random(0)
    graph = Graph(torch.zeros(()), 0)
    grids = torch.meshgrid(torch.arange(9), torch.arange(14), indexing="ij")
    leaves = [
        (scalar(graph.node(x, torch.int64, low=0, high=n)), g) for x, n, g in zip("qk", (8, 13), grids, strict=True)
    ]
    for _ in range(1000):
        pool = [(traced + shift, real + shift) for traced, real in leaves for shift in (0, chance.randint(-20, 5))]
        for functions in (BINARY, BINARY[:-3], BINARY[:-3]):  # More powers would overflow.
            operands = chance.sample([pool[-1], chance.choice(pool[:4])], 2)
            traced, real = map(chance.choice(functions), *operands)
            assert traced.nodes[0].low <= real.min() and real.max() <= traced.nodes[0].high
            pool.append((traced, real))


@torch.library.custom_op("flex_test::tanh", mutates_args=())
def not_quite_tanh(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-1, 1)


WIDE = torch.tensor([5_000_000_001, 5_000_000_002] * 6)
REFUSED = {
    "torch.lgamma": lambda s, i, j: torch.lgamma(s),
    "torch.Tensor.erfinv": lambda s, i, j: s.erfinv(),
    "torch.Tensor.add_": lambda s, i, j: s.add_(1),
    "torch.rand_like": lambda s, i, j: torch.rand_like(s),
    "flex_test.tanh": lambda s, i, j: torch.ops.flex_test.tanh(s),
    "round with these arguments": lambda s, i, j: s.round(decimals=2),
    "sum with these arguments": lambda s, i, j: TABLE[i, j].sum(dtype=torch.int32),
    "Python's if": lambda s, i, j: s if i > j else -s,
    "as a Python number": lambda s, i, j: s + [1, 2][i],
    "multiplication, whose result may reach": lambda s, i, j: i * 1_000_000_007 % 5,
    "power, whose result may reach": lambda s, i, j: (i - j) ** 10,
    "the number 4294967296": lambda s, i, j: i + 2**32,
    "entries from 5000000001": lambda s, i, j: WIDE[i] == WIDE[j],
    "overflow torch.uint8": lambda s, i, j: BYTES[i] - BYTES[j],
    "the number -1 beside torch.uint8": lambda s, i, j: BYTES[i] == -1,
    "an index of torch.uint8": lambda s, i, j: ODD[BYTES[i]],
    "floor division of floats": lambda s, i, j: i // 0.1,
    "pow of ints": lambda s, i, j: 2**-i,
    "outside 0 to 31": lambda s, i, j: i >> j * 4,
    "torch.float64": lambda s, i, j: s + ODD.double()[i],
    "rounding to torch.bfloat16": lambda s, i, j: s.bfloat16(),
    "value of shape": lambda s, i, j: (TABLE * i).sum(),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_translated_is_named(words):
    q = torch.zeros(1, 1, COUNT, 8)
    with pytest.raises(attnjit.UnsupportedError, match=words):
        flex_attention(q, q, q, lambda s, b, h, i, j: REFUSED[words](s, i, j))


INVALID = {
    "subtraction of bools": lambda i, j: (i > 1) - (j > 1) > 0,
    "by zero": lambda i, j: i // 0 > j,
    "must return a bool": lambda i, j: i - j,
    "must return one value": lambda i, j: INTS[i] > j,
    "where it has NoneType": lambda i, j: None,
    "the key runs to 11, but indexes an axis of 3": lambda i, j: INTS[i, j] > 0,
    "the index -4 is beyond": lambda i, j: INTS[i, -4] > 0,
    "too few axes": lambda i, j: FLAGS[i, j],
}


@pytest.mark.parametrize("words", INVALID)
def test_what_pytorch_rejects_is_rejected(words):
    q = torch.zeros(1, 1, COUNT, 8)
    with pytest.raises(attnjit.InvalidInputError, match=words):
        flex_attention(q, q, q, mask_mod=lambda b, h, i, j: INVALID[words](i, j))


def test_a_random_number_is_not_taken_for_a_captured_one():
    q = torch.zeros(1, 1, COUNT, 8)
    with pytest.raises(RuntimeError, match="random"):
        flex_attention(q, q, q, lambda s, b, h, i, j: s + torch.rand(()))
