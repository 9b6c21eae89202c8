"""Calibration: a mistake shared by the emulator and this project's kernels would not be shared by Triton's compiler."""

import ctypes
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest

triton = pytest.importorskip("triton", reason="the calibration needs Triton")

HEADS, TOKENS, HEAD, ROWS, KEYS, WARPS = 2, 150, 128, 64, 32, 4


@pytest.fixture(scope="module")
def kernel() -> Any:
    from triton.backends.compiler import GPUTarget
    from triton_attention import attention

    sizes = {"HEAD": HEAD, "ROWS": ROWS, "KEYS": KEYS}
    signature = {"q": "*fp16", "k": "*fp16", "v": "*fp16", "out": "*fp32", "tokens": "i32", "scale": "fp32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    source = triton.compiler.ASTSource(attention, signature | dict.fromkeys(sizes, "constexpr"), sizes, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": WARPS, "num_stages": 3})


def launch(ptx: str, shared_bytes: int, inputs: Any) -> tuple[int, Any]:
    """Returns the result of the launch, and the output."""
    if "ATTNJIT_BUILD" not in os.environ:
        pytest.skip("ATTNJIT_BUILD does not name the build folder")
    cuda = ctypes.CDLL(str(Path(os.environ["ATTNJIT_BUILD"], "emulator/cuda/libcuda.so.1")))
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    out = np.full(inputs[0].shape, np.nan, np.float32)
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    try:
        assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"attention") == 0
        max_dynamic_shared_size = 8
        assert cuda.cuFuncSetAttribute(function, max_dynamic_shared_size, shared_bytes) == 0
        buffers = [ctypes.c_uint64() for _ in range(4)]
        for buffer, array in zip(buffers, [*inputs, out], strict=True):
            assert cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(array.nbytes)) == 0
            assert cuda.cuMemcpyHtoD_v2(buffer, array.ctypes, ctypes.c_size_t(array.nbytes)) == 0
        unused_scratch = ctypes.c_uint64()
        values = [*buffers, ctypes.c_int(TOKENS), ctypes.c_float(HEAD**-0.5), unused_scratch, unused_scratch]
        parameters = (ctypes.c_void_p * len(values))(*(ctypes.addressof(value) for value in values))
        shape = (-(-TOKENS // ROWS), HEADS, 1, 32 * WARPS, 1, 1)
        result = cuda.cuLaunchKernel(function, *shape, shared_bytes, None, parameters, None)
        assert cuda.cuMemcpyDtoH_v2(out.ctypes, buffers[3], ctypes.c_size_t(out.nbytes)) == result
        return result, out
    finally:
        cuda.cuCtxPopCurrent_v2(None)
        cuda.cuDevicePrimaryCtxRelease_v2(0)


@pytest.fixture(params=range(4))
def inputs(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Any:
    """Q, K and V, once for each schedule."""
    monkeypatch.setenv("ATTNJIT_EMULATE", "sm_80")
    monkeypatch.setenv("ATTNJIT_EMULATE_SCHEDULE", str(request.param))
    return np.random.default_rng(request.param).standard_normal((3, HEADS, TOKENS, HEAD)).astype(np.float16)


def test_attention_matches_numpy(kernel: Any, inputs: Any) -> None:
    for instruction in ("mma.sync", "ldmatrix", ".trans", "cp.async"):
        assert instruction in kernel.asm["ptx"]
    result, out = launch(kernel.asm["ptx"], kernel.metadata.shared, inputs)
    assert result == 0

    q, k, v = inputs.astype(np.float64)
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) * HEAD**-0.5))
    weights /= weights.sum(-1, keepdims=True)
    # The kernel rounds each weight to f16, an error of at most one part in 2**11.
    assert np.all(np.abs(out - weights @ v) <= 2**-11 * (weights @ np.abs(v)) + 1e-5)


@pytest.mark.parametrize("removed", ["cp.async.wait_group", "bar.sync"])
def test_missing_synchronisation_is_reported(
    kernel: Any, inputs: Any, removed: str, capfd: pytest.CaptureFixture[str]
) -> None:
    result, _ = launch(kernel.asm["ptx"].replace(removed, "//"), kernel.metadata.shared, inputs)
    assert result != 0
    assert "shared" in capfd.readouterr().err
