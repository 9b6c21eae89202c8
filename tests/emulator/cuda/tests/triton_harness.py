"""Compiles the kernels of triton_kernels.py, and launches their PTX on the emulator."""

import ctypes
import os
from pathlib import Path
from typing import Any

import pytest


def build(name: str, architecture: str, types: dict[str, str], sizes: dict[str, int], warps: int) -> Any:
    import triton
    import triton_kernels
    from triton.backends.compiler import GPUTarget

    aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(types.values()) if kind[0] == "*"}
    signature = types | dict.fromkeys(sizes, "constexpr")
    source = triton.compiler.ASTSource(getattr(triton_kernels, name), signature, sizes, aligned)
    target = GPUTarget("cuda", int(architecture[3:5]), 32)
    return triton.compile(source, target=target, options={"num_warps": warps, "num_stages": 3})


def described(dtype: str, height: int, width: int) -> str:
    return f"tensordesc<{dtype}[1,{height},{width}]>"


def descriptor(cuda: Any, address: ctypes.c_uint64, array: Any, layout: dict[str, Any]) -> list[Any]:
    """Triton passes a tensor map, then the shape and the strides."""
    from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

    dtype = TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]]
    storage = ctypes.create_string_buffer(256)
    encoded = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 128)
    sizes = (ctypes.c_uint64 * 3)(*array.shape[::-1])
    strides = (ctypes.c_uint64 * 2)(*array.strides[1::-1])
    box, steps = (ctypes.c_uint32 * 3)(*layout["block_size"][::-1]), (ctypes.c_uint32 * 3)(1, 1, 1)
    shape = (3, address, sizes, strides, box, steps)
    assert cuda.cuTensorMapEncodeTiled(encoded, dtype, *shape, 0, layout["swizzle"], 0, 0) == 0
    return [encoded, *map(ctypes.c_int, array.shape), *(ctypes.c_int64(s // array.itemsize) for s in array.strides)]


def launch(
    kernel: Any, ptx: str, grid: tuple[int, int], arrays: list[Any], scalars: list[Any], outputs: int = 1
) -> int:
    """Fills the last `outputs` arrays, and returns the result of the launch."""
    if "ATTNJIT_BUILD" not in os.environ:
        pytest.skip("ATTNJIT_BUILD does not name the build folder")
    metadata = kernel.metadata
    cuda = ctypes.CDLL(str(Path(os.environ["ATTNJIT_BUILD"], "emulator/cuda/libcuda.so.1")))
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    try:
        assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(function), module, metadata.name.encode()) == 0
        max_dynamic_shared_size = 8
        assert cuda.cuFuncSetAttribute(function, max_dynamic_shared_size, metadata.shared) == 0
        buffers = [ctypes.c_uint64() for _ in arrays]
        for buffer, array in zip(buffers, arrays, strict=True):
            assert cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(array.nbytes)) == 0
            assert cuda.cuMemcpyHtoD_v2(buffer, array.ctypes, ctypes.c_size_t(array.nbytes)) == 0
        layouts = metadata.tensordesc_meta or []
        plain = len(arrays) - len(layouts)  # Pointers come before descriptors.
        mapped = zip(buffers[plain:], arrays[plain:], layouts, strict=True)
        tensors = [*buffers[:plain], *(value for tensor in mapped for value in descriptor(cuda, *tensor))]
        unused_scratch = ctypes.c_uint64()
        values = [*tensors, *scalars, unused_scratch, unused_scratch]
        parameters = (ctypes.c_void_p * len(values))(*(ctypes.addressof(value) for value in values))
        shape = (*grid, 1, 32 * metadata.num_warps, 1, 1)
        result = cuda.cuLaunchKernel(function, *shape, metadata.shared, None, parameters, None)
        for buffer, out in zip(buffers[-outputs:], arrays[-outputs:], strict=True):
            assert cuda.cuMemcpyDtoH_v2(out.ctypes, buffer, ctypes.c_size_t(out.nbytes)) == result
        return result
    finally:
        cuda.cuCtxPopCurrent_v2(None)
        cuda.cuDevicePrimaryCtxRelease_v2(0)
