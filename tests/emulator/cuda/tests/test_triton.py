"""Calibration: a mistake shared by the emulator and this project's kernels would not be shared by Triton's compiler."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest

triton = pytest.importorskip("triton", reason="the calibration needs Triton")

HEADS, TOKENS, HEAD = 2, 150, 128
# Rows, keys and warps of a block.
TILES = {"sm_80": (64, 32, 4), "sm_90a": (128, 64, 8)}
INSTRUCTIONS = {
    "sm_80": ["mma.sync", "ldmatrix", ".trans", "cp.async"],
    "sm_90a": ["m64n64k16", "m64n128k16", "mbarrier.try_wait", "cp.async.bulk.tensor.3d.global"],
}


@functools.cache
def compiled(architecture: str) -> Any:
    from triton.backends.compiler import GPUTarget
    from triton_attention import attention, hopper_attention

    rows, keys, warps = TILES[architecture]
    sizes = {"HEAD": HEAD, "ROWS": rows, "KEYS": keys}
    rest = {"tokens": "i32", "scale": "fp32"} | dict.fromkeys(sizes, "constexpr")
    if architecture == "sm_80":
        tensors = {"q": "*fp16", "k": "*fp16", "v": "*fp16", "out": "*fp32"}
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
        source = triton.compiler.ASTSource(attention, tensors | rest, sizes, aligned)
    else:
        boxes = {"q": ("fp16", rows), "k": ("fp16", keys), "v": ("fp16", keys), "out": ("fp32", rows)}
        tensors = {name: f"tensordesc<{dtype}[1,{height},{HEAD}]>" for name, (dtype, height) in boxes.items()}
        source = triton.compiler.ASTSource(hopper_attention, tensors | rest, sizes)
    target = GPUTarget("cuda", int(architecture[3:5]), 32)
    return triton.compile(source, target=target, options={"num_warps": warps, "num_stages": 3})


def descriptor(cuda: Any, address: ctypes.c_uint64, array: Any, layout: dict[str, Any]) -> list[Any]:
    """Triton passes a tensor map, then the shape and the strides."""
    storage = ctypes.create_string_buffer(256)
    encoded = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 128)
    sizes = (ctypes.c_uint64 * 3)(*array.shape[::-1])
    strides = (ctypes.c_uint64 * 2)(*array.strides[1::-1])
    box, steps = (ctypes.c_uint32 * 3)(*layout["block_size"][::-1]), (ctypes.c_uint32 * 3)(1, 1, 1)
    shape = (3, address, sizes, strides, box, steps)
    assert cuda.cuTensorMapEncodeTiled(encoded, layout["elem_type"], *shape, 0, layout["swizzle"], 0, 0) == 0
    return [encoded, *map(ctypes.c_int, array.shape), *(ctypes.c_int64(s // array.itemsize) for s in array.strides)]


def launch(architecture: str, ptx: str, inputs: Any) -> tuple[int, Any]:
    """Returns the result of the launch, and the output."""
    if "ATTNJIT_BUILD" not in os.environ:
        pytest.skip("ATTNJIT_BUILD does not name the build folder")
    metadata = compiled(architecture).metadata
    cuda = ctypes.CDLL(str(Path(os.environ["ATTNJIT_BUILD"], "emulator/cuda/libcuda.so.1")))
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    out = np.full(inputs[0].shape, np.nan, np.float32)
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    try:
        assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(function), module, metadata.name.encode()) == 0
        max_dynamic_shared_size = 8
        assert cuda.cuFuncSetAttribute(function, max_dynamic_shared_size, metadata.shared) == 0
        buffers = [ctypes.c_uint64() for _ in range(4)]
        for buffer, array in zip(buffers, [*inputs, out], strict=True):
            assert cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(array.nbytes)) == 0
            assert cuda.cuMemcpyHtoD_v2(buffer, array.ctypes, ctypes.c_size_t(array.nbytes)) == 0
        tensors = buffers
        if architecture == "sm_90a":
            described = zip(buffers, [*inputs, out], metadata.tensordesc_meta, strict=True)
            tensors = [value for tensor in described for value in descriptor(cuda, *tensor)]
        unused_scratch = ctypes.c_uint64()
        values = [*tensors, ctypes.c_int(TOKENS), ctypes.c_float(HEAD**-0.5), unused_scratch, unused_scratch]
        parameters = (ctypes.c_void_p * len(values))(*(ctypes.addressof(value) for value in values))
        rows, _, warps = TILES[architecture]
        shape = (-(-TOKENS // rows), HEADS, 1, 32 * warps, 1, 1)
        result = cuda.cuLaunchKernel(function, *shape, metadata.shared, None, parameters, None)
        assert cuda.cuMemcpyDtoH_v2(out.ctypes, buffers[3], ctypes.c_size_t(out.nbytes)) == result
        return result, out
    finally:
        cuda.cuCtxPopCurrent_v2(None)
        cuda.cuDevicePrimaryCtxRelease_v2(0)


@pytest.fixture(params=range(4))
def inputs(architecture: str, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Any:
    """Q, K and V, once for each schedule."""
    monkeypatch.setenv("ATTNJIT_EMULATE", architecture)
    monkeypatch.setenv("ATTNJIT_EMULATE_SCHEDULE", str(request.param))
    return np.random.default_rng(request.param).standard_normal((3, HEADS, TOKENS, HEAD)).astype(np.float16)


@pytest.mark.parametrize("architecture", TILES)
def test_attention_matches_numpy(architecture: str, inputs: Any) -> None:
    ptx = compiled(architecture).asm["ptx"]
    for instruction in INSTRUCTIONS[architecture]:
        assert instruction in ptx
    result, out = launch(architecture, ptx, inputs)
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
    result, _ = launch(architecture, compiled(architecture).asm["ptx"].replace(removed, "//"), inputs)
    assert result != 0
    assert report in capfd.readouterr().err
