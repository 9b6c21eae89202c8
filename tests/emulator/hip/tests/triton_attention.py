"""Runs Triton's attention for AMD GPUs on the emulator, and prints how each build fared, as JSON.

Its arguments are the emulator's library, and then builds such as gfx942:fp16 or gfx1100:bf16:no-barriers.
"""

import ctypes
import functools
import json
import os
import re
import struct
import sys

import numpy as np
import triton
import triton_kernels
from triton.backends.compiler import GPUTarget

HEADS, TOKENS, HEAD, ROWS, WARPS = 2, 150, 64, 64, 4
ARCHITECTURES = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
FAULTS = {
    "no-barriers": (r".*call void @llvm.amdgcn.s.barrier.*", ""),
    "swapped-operands": (r"(call .*@llvm.amdgcn.(?:mfma|wmma)[^(]*\()([^,]+), ([^,]+),", r"\1\3, \2,"),
}


@functools.cache
def build(architecture, dtype):
    types = dict.fromkeys("qkv", f"*{dtype}") | {"out": "*fp32", "tokens": "i32", "scale": "fp32"}
    sizes = {"HEAD": HEAD, "ROWS": ROWS, "KEYS": 32}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    source = triton.compiler.ASTSource(
        triton_kernels.attention, types | dict.fromkeys(sizes, "constexpr"), sizes, aligned
    )
    target = GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)
    return triton.compile(
        source, target=target, options={"num_warps": WARPS, "num_stages": 1, "matrix_instr_nonkdim": 16}
    )


def for_our_llvm(ir):
    """Triton's is newer: it has other spellings of floats, and other attributes."""

    def as_double(match):
        return "0x" + struct.pack(">d", *struct.unpack(">f", bytes.fromhex(match[1]))).hex()

    ir = re.sub(r"f0x([0-9A-F]{8})", as_double, ir).replace("-inf", "0xFFF0000000000000")
    ir = ir.replace("bfloat +nan(0x3F)", "bfloat 0xR7FFF")
    return re.sub(r"^(target|attributes) .*| #\d+", "", ir, flags=re.MULTILINE)


def stored(values, dtype):
    """The elements, and what they are worth."""
    if dtype == "fp16":
        return values.astype(np.float16), values.astype(np.float16).astype(np.float64)
    bits = values.astype(np.float32).view(np.uint32) >> 16
    return bits.astype(np.uint16), (bits << 16).view(np.float32).astype(np.float64)


def launch(hip, kernel, ir, inputs):
    def call(name, *arguments):
        if status := getattr(hip, name)(*arguments):
            raise RuntimeError(hip.hipGetErrorString(status).decode())

    module, function, out = ctypes.c_void_p(), ctypes.c_void_p(), np.empty(inputs[0].shape, np.float32)
    call("hipModuleLoadData", ctypes.byref(module), ir.encode())
    call("hipModuleGetFunction", ctypes.byref(function), module, b"attention")
    buffers = [ctypes.c_void_p() for _ in range(4)]
    for buffer, array in zip(buffers, [*inputs, out], strict=True):
        call("hipMalloc", ctypes.byref(buffer), ctypes.c_size_t(array.nbytes))
    for buffer, array in zip(buffers, inputs, strict=False):
        call("hipMemcpyHtoD", buffer, array.ctypes, ctypes.c_size_t(array.nbytes))
    unused_scratch = ctypes.c_void_p()
    values = [*buffers, ctypes.c_int(TOKENS), ctypes.c_float(HEAD**-0.5), unused_scratch, unused_scratch]
    parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = (-(-TOKENS // ROWS), HEADS, 1, WARPS * kernel.metadata.warp_size, 1, 1)
    call("hipModuleLaunchKernel", function, *shape, kernel.metadata.shared, None, parameters, None)
    call("hipMemcpyDtoH", out.ctypes, buffers[-1], ctypes.c_size_t(out.nbytes))
    return out


def outcome(hip, architecture, dtype, fault=None):
    kernel = build(architecture, dtype)
    ir = for_our_llvm(kernel.asm["llir"])
    inputs, (q, k, v) = stored(np.random.default_rng(0).standard_normal((3, HEADS, TOKENS, HEAD)), dtype)
    hip.hipSetDevice(ARCHITECTURES.index(architecture))
    try:
        out = launch(hip, kernel, re.sub(*FAULTS[fault], ir) if fault else ir, inputs)
    except RuntimeError as error:
        return {"fault": str(error)}
    weights = np.tril(np.exp(q @ k.mT * HEAD**-0.5))
    weights /= weights.sum(-1, keepdims=True)
    products = re.findall(r"declare .*@llvm.amdgcn.((?:mfma|wmma)[^(]*)", ir)
    return {"products": products, "error": float((abs(out - weights @ v) / (weights @ abs(v))).max())}


if __name__ == "__main__":
    os.environ["ATTNJIT_EMULATE"] = ",".join(ARCHITECTURES)
    library = ctypes.CDLL(sys.argv[1])
    library.hipGetErrorString.restype = ctypes.c_char_p
    print(json.dumps({each: outcome(library, *each.split(":")) for each in sys.argv[2:]}))
