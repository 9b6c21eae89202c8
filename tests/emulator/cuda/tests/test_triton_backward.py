"""Calibration on the code that Triton's compiler makes of attention's backward pass."""

import ctypes
import functools
import re
from typing import Any

import numpy as np
import pytest
from triton_harness import build, described, launch

pytest.importorskip("triton", reason="the calibration needs Triton")

HEADS, TOKENS, HEAD, TILE = 2, 150, 64, 64
SCALE = HEAD**-0.5
BOTH_TRANSPOSED = r"wgmma.mma_async\S* \{[^}]*\}, %rd\d+, %rd\d+, \S+, 1, 1, 1, 1;"
# What the PTX must hold, for each architecture and way of summing dQ.
FORMS = {
    ("sm_80", "owned"): ["mma.sync", r"ldmatrix\S*trans"],
    ("sm_80", "atomic"): ["mma.sync", r"(atom|red)\.global\S*add\.f32"],
    ("sm_90a", "owned"): ["wgmma.mma_async", "stmatrix"],
    ("sm_90a", "atomic"): ["wgmma.mma_async", r"(atom|red)\.global\S*add\.v[24]\.f32"],
    ("sm_90a", "bulk"): [BOTH_TRANSPOSED, "cp.reduce.async.bulk.tensor"],
}


@functools.cache
def backward(architecture: str, form: str) -> Any:
    tensors = dict.fromkeys(["q", "k", "v", "grad_out"], "fp16") | dict.fromkeys(["grad_q", "grad_k", "grad_v"], "fp32")
    types = {"lse": "*fp32", "delta": "*fp32"}
    types |= {name: described(dtype, TILE, HEAD) if form == "bulk" else f"*{dtype}" for name, dtype in tensors.items()}
    types |= {"tokens": "i32", "scale": "fp32"}
    sizes = {"HEAD": HEAD, "TILE": TILE}
    if form == "bulk":
        return build("hopper_backward", architecture, types, sizes, 4)
    return build("backward", architecture, types, sizes | {"DQ": form}, 4)


class Problem:
    """Causal attention in float64, as far as the gradients of the products."""

    def __init__(self, seed: int) -> None:
        self.inputs = np.random.default_rng(seed).standard_normal((4, HEADS, TOKENS, HEAD)).astype(np.float16)
        q, k, v, grad_out = self.inputs.astype(np.float64)
        powers = np.tril(np.exp(q @ k.mT * SCALE))
        self.lse = np.log(powers.sum(-1))
        self.weights = powers / powers.sum(-1, keepdims=True)
        self.delta = (self.weights @ v * grad_out).sum(-1)
        self.slopes = self.weights * (grad_out @ v.mT - self.delta[..., None]) * SCALE

    def run(self, kernel: Any, ptx: str, adds_to_dq: bool = True) -> tuple[int, Any]:
        gradients = np.full((3, HEADS, TOKENS, HEAD), np.nan, np.float32)
        if adds_to_dq:
            gradients[0] = 0
        arrays = [self.lse.astype(np.float32), self.delta.astype(np.float32), *self.inputs, *gradients]
        scalars = [ctypes.c_int(TOKENS), ctypes.c_float(SCALE)]
        return launch(kernel, ptx, (-(-TOKENS // TILE), HEADS), arrays, scalars, outputs=3), gradients


@pytest.fixture(params=range(4))
def problem(architecture: str, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Problem:
    """One for each schedule."""
    monkeypatch.setenv("ATTNJIT_EMULATE", architecture)
    monkeypatch.setenv("ATTNJIT_EMULATE_SCHEDULE", str(request.param))
    return Problem(request.param)


@pytest.mark.parametrize(("architecture", "form"), FORMS)
def test_gradients_match_numpy(architecture: str, form: str, problem: Problem) -> None:
    kernel = backward(architecture, form)
    for pattern in FORMS[architecture, form]:
        assert re.search(pattern, kernel.asm["ptx"]), pattern
    result, gradients = problem.run(kernel, kernel.asm["ptx"], adds_to_dq=form != "owned")
    assert result == 0

    q, k, _, grad_out = problem.inputs.astype(np.float64)
    factors = [(problem.slopes, k), (problem.slopes.mT, q), (problem.weights.mT, grad_out)]
    for found, (left, right) in zip(gradients, factors, strict=True):
        # The kernel rounds the left factor to f16, an error of at most one part in 2**11.
        assert np.all(np.abs(found - left @ right) <= 2**-11 * (np.abs(left) @ np.abs(right)) + 1e-5)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_summing_dq_without_atomics_is_reported(
    architecture: str, problem: Problem, capfd: pytest.CaptureFixture[str]
) -> None:
    kernel = backward(architecture, "racy")
    assert problem.run(kernel, kernel.asm["ptx"])[0] != 0
    assert "global-memory race" in capfd.readouterr().err


@pytest.mark.parametrize("architecture", ["sm_90a"])
def test_storing_dq_in_place_of_reducing_it_is_reported(
    architecture: str, problem: Problem, capfd: pytest.CaptureFixture[str]
) -> None:
    kernel = backward(architecture, "bulk")
    ptx = re.sub(r"cp\.reduce(\.async\S*)\.add", r"cp\1", kernel.asm["ptx"])
    assert problem.run(kernel, ptx)[0] != 0
    assert "global-memory race" in capfd.readouterr().err
