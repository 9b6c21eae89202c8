"""Calibration: a mistake shared by the emulator and this project's kernels would not be shared by Triton's compiler."""

import ctypes
import functools
import re
from typing import Any

import numpy as np
import pytest
from triton_harness import build, described, launch

pytest.importorskip("triton", reason="the calibration needs Triton")

HEADS, TOKENS, HEAD = 2, 150, 128
# Rows, keys and warps of a block.
TILES = {"sm_80": (64, 32, 4), "sm_90a": (128, 64, 8)}
INSTRUCTIONS = {
    "sm_80": ["mma.sync", "ldmatrix", ".trans", "cp.async"],
    "sm_90a": ["m64n64k16", "m64n128k16", "mbarrier.try_wait", "cp.async.bulk.tensor.3d.global"],
}


@functools.cache
def attention(architecture: str) -> Any:
    rows, keys, warps = TILES[architecture]
    tensors = {"q": ("fp16", rows), "k": ("fp16", keys), "v": ("fp16", keys), "out": ("fp32", rows)}
    hopper = architecture == "sm_90a"
    types = {
        name: described(dtype, height, HEAD) if hopper else f"*{dtype}" for name, (dtype, height) in tensors.items()
    }
    types |= {"tokens": "i32", "scale": "fp32"}
    sizes = {"HEAD": HEAD, "ROWS": rows, "KEYS": keys}
    return build("hopper_attention" if hopper else "attention", architecture, types, sizes, warps)


def attend(architecture: str, ptx: str, inputs: Any) -> tuple[int, Any]:
    out = np.full(inputs[0].shape, np.nan, np.float32)
    grid = (-(-TOKENS // TILES[architecture][0]), HEADS)
    scalars = [ctypes.c_int(TOKENS), ctypes.c_float(HEAD**-0.5)]
    return launch(attention(architecture), ptx, grid, [*inputs, out], scalars), out


@pytest.fixture(params=range(4))
def inputs(architecture: str, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Any:
    """Q, K and V, once for each schedule."""
    monkeypatch.setenv("ATTNJIT_EMULATE", architecture)
    monkeypatch.setenv("ATTNJIT_EMULATE_SCHEDULE", str(request.param))
    return np.random.default_rng(request.param).standard_normal((3, HEADS, TOKENS, HEAD)).astype(np.float16)


@pytest.mark.parametrize("architecture", TILES)
def test_attention_matches_numpy(architecture: str, inputs: Any) -> None:
    ptx = attention(architecture).asm["ptx"]
    for instruction in INSTRUCTIONS[architecture]:
        assert instruction in ptx
    result, out = attend(architecture, ptx, inputs)
    assert result == 0

    q, k, v = inputs.astype(np.float64)
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) * HEAD**-0.5))
    weights /= weights.sum(-1, keepdims=True)
    # The kernel rounds each weight to f16, an error of at most one part in 2**11.
    assert np.all(np.abs(out - weights @ v) <= 2**-11 * (weights @ np.abs(v)) + 1e-5)


@pytest.mark.parametrize(
    ("architecture", "removed", "report"),
    [
        ("sm_80", "cp.async.wait_group", "shared"),
        ("sm_80", "bar.sync", "shared"),
        ("sm_90a", "bar.sync", "shared"),
        ("sm_90a", "wgmma.fence", "no wgmma.fence"),
        ("sm_90a", "wgmma.wait_group", "reads an accumulator"),
        ("sm_90a", "fence.proxy.async", "no fence.proxy.async"),
        ("sm_90a", "cp.async.bulk.wait_group", "before a bulk store"),
    ],
)
def test_missing_synchronisation_is_reported(
    architecture: str, inputs: Any, removed: str, report: str, capfd: pytest.CaptureFixture[str]
) -> None:
    result, _ = attend(architecture, attention(architecture).asm["ptx"].replace(removed, "//"), inputs)
    assert result != 0
    assert report in capfd.readouterr().err


def encode(values: Any, dtype: str) -> Any:
    """The bits of values that every type holds exactly."""
    if dtype == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if dtype == "fp8e4nv":
        bits = (values / 256).astype(np.float16).view(np.uint16)
        return (bits >> 8 & 0x80 | bits >> 7 & 0x7F).astype(np.uint8)
    bits = values.astype(np.float16).view(np.uint16)
    return bits if dtype == "fp16" else (bits >> 8).astype(np.uint8)


@pytest.mark.parametrize(
    ("dtype", "n", "k", "mn_major"),
    [
        ("fp16", 32, 16, False),
        ("bf16", 256, 32, False),
        ("fp16", 16, 32, True),
        ("bf16", 32, 64, True),
        ("bf16", 256, 32, True),
        ("fp8e4nv", 64, 128, False),
        ("fp8e5", 64, 32, False),
    ],
)
def test_wgmma_layouts(dtype: str, n: int, k: int, mn_major: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    m = 128
    random = np.random.default_rng(0)
    a, b = random.integers(-7, 8, (m, k)), random.integers(-7, 8, (n, k))
    stored = [
        np.ascontiguousarray(encode(x.T if mn_major else x, dtype)).reshape(1, -1, len(x) if mn_major else k)
        for x in (a, b)
    ]
    types = {name: described(dtype, *x.shape[1:]) for name, x in zip("ab", stored, strict=True)}
    sizes = {"M": m, "N": n, "K": k, "MN_MAJOR": mn_major}
    kernel = build("product", "sm_90a", types | {"out": described("fp32", m, n)}, sizes, 4)
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    out = np.full((1, m, n), np.nan, np.float32)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [*stored, out], []) == 0
    assert np.array_equal(out[0], a @ b.T)


def test_stmatrix(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    n = 64
    a, b = np.random.default_rng(0).integers(-5, 6, (2, 1, n, n)).astype(np.float16)
    types = dict.fromkeys(["a", "b", "out"], described("fp16", n, n))
    kernel = build("product", "sm_90a", types, {"M": n, "N": n, "K": n, "MN_MAJOR": False}, 4)
    assert "stmatrix.sync.aligned.m8n8.x4" in kernel.asm["ptx"]
    out = np.full_like(a, np.nan)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [a, b, out], []) == 0
    assert np.array_equal(out[0], a[0] @ b[0].T)


def test_transposing_stmatrix(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    n = 64
    a, b = np.random.default_rng(0).integers(-5, 6, (2, 1, n, n)).astype(np.float16)
    types = dict.fromkeys(["a", "b", "out"], described("fp16", n, n))
    kernel = build("transposed_product", "sm_90a", types, {"N": n}, 4)
    assert "stmatrix.sync.aligned.m8n8.x4.trans" in kernel.asm["ptx"]
    out = np.full_like(a, np.nan)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [a, b, out], []) == 0
    assert np.array_equal(out[0], (a[0] @ b[0]).T)


def test_a_of_8_bits_in_registers(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    m, n = 64, 128
    random = np.random.default_rng(0)
    a, c = random.integers(-7, 8, (m, n)), random.integers(-7, 8, (n, n))
    b = random.permutation(np.eye(n))  # So that e4m3 holds the first product.
    stored = [encode(x, "fp8e4nv")[None] for x in (a, b, c)]
    types = {name: described("fp8e4nv", *x.shape[1:]) for name, x in zip("abc", stored, strict=True)}
    kernel = build("chained_product", "sm_90a", types | {"out": described("fp32", m, n)}, {"M": m, "N": n}, 4)
    assert re.search(r"wgmma.mma_async\S*e4m3 \{[^}]*\}, \{", kernel.asm["ptx"])
    out = np.full((1, m, n), np.nan, np.float32)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [*stored, out], []) == 0
    assert np.array_equal(out[0], a @ b.T @ c.T)


def test_a_sum_of_8_bit_products_keeps_14_bits(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    m, n, k = 128, 64, 128
    a, b = np.ones((m, k)), np.ones((n, k))
    a[:, 0], b[0, 0], b[1, 0] = 128, 64, 128
    stored = [encode(x, "fp8e4nv")[None] for x in (a, b)]
    types = {name: described("fp8e4nv", *x.shape[1:]) for name, x in zip("ab", stored, strict=True)}
    sizes = {"M": m, "N": n, "K": k, "MN_MAJOR": False}
    kernel = build("product", "sm_90a", types | {"out": described("fp32", m, n)}, sizes, 4)
    out = np.full((1, m, n), np.nan, np.float32)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [*stored, out], []) == 0
    assert list(out[0, 0, :2]) == [2**13 + k - 1, 2**14]


def test_pairs_of_halves_and_eviction_policies(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_90a")
    a, b = np.random.default_rng(0).standard_normal((2, 1024)).astype(np.float16)
    kernel = build("halves", "sm_90a", dict.fromkeys(["a", "b", "out"], "*fp16"), {"N": len(a)}, 4)
    for instruction in ("sub.f16x2", "mul.f16x2", "createpolicy.fractional.L2::evict_first"):
        assert instruction in kernel.asm["ptx"]
    out = np.full_like(a, np.nan)
    assert launch(kernel, kernel.asm["ptx"], (1, 1), [a, b, out], []) == 0
    assert np.array_equal(out, (a - b) * b)
