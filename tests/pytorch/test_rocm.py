"""PyTorch's tensors on an emulated AMD GPU. No ROCm build runs without one, so a CPU build poses as such."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EMULATOR = Path(os.environ.get("ATTNJIT_BUILD", "build/release"), "emulator/hip").resolve()

SCRIPT = """
import ctypes, math, torch, attnjit.torch
from attnjit import _torch_call
from torch.nn.functional import scaled_dot_product_attention as sdpa
hip, stream, graph, executable = ctypes.CDLL("libamdhip64.so.7"), *(ctypes.c_void_p() for _ in range(3))
assert hip.hipSetDevice(1) == hip.hipStreamCreateWithFlags(ctypes.byref(stream), 0) == 0
assert hip.hipSetDevice(0) == 0

def on_gpu(shape, dtype):  # The emulator's memory is the host's, and starts as NaN.
    memory, size = ctypes.c_void_p(), math.prod(shape) * dtype.itemsize
    hip.hipThreadExchangeStreamCaptureMode(ctypes.byref(mode := ctypes.c_int(2)))  # Relaxed, as PyTorch allocates.
    assert hip.hipMalloc(ctypes.byref(memory), ctypes.c_size_t(size + 1)) == 0
    hip.hipThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    raw = torch.frombuffer((ctypes.c_char * (size + 1)).from_address(memory.value), dtype=torch.uint8)
    return torch.empty(0, dtype=dtype).set_(raw.untyped_storage(), 0, shape)

def as_rocm(tensor):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    ctypes.pythonapi.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_int)
    fields = ctypes.pythonapi.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")
    fields[2], fields[3] = 10, 1  # kDLROCM, and the ordinal.
    return capsule

q, k, v, upstream = (on_gpu((1, 2, 40, 32), torch.float16).normal_() for _ in range(4))
inputs = [x.float().requires_grad_() for x in (q, k, v)]
expected = sdpa(*inputs, is_causal=True)
expected_gradients = torch.autograd.grad(expected, inputs, upstream.float())

torch.version.hip = "7.1"
torch.Tensor.is_cpu, torch.Tensor.is_cuda, torch.Tensor.get_device = False, True, lambda _: 1
torch.Tensor.new_empty = lambda self, shape, dtype=None: on_gpu(shape, dtype or self.dtype)
torch._C._cuda_getCurrentRawStream = {1: stream.value}.get
_torch_call.to_dlpack = as_rocm

inputs = [x.requires_grad_() for x in (q, k, v)]
out = attnjit.torch.scaled_dot_product_attention(*inputs, is_causal=True)
for ours, theirs in zip([out, *torch.autograd.grad(out, inputs, upstream)], [expected, *expected_gradients]):
    torch.testing.assert_close(ours.float(), theirs, atol=1e-2, rtol=1e-2)

# A launch on the current stream becomes part of its graph, and writes nothing before that is replayed.
assert hip.hipStreamBeginCapture(stream, 0) == 0
with torch.no_grad():
    out = attnjit.torch.scaled_dot_product_attention(q, k, v, is_causal=True)
assert hip.hipStreamEndCapture(stream, ctypes.byref(graph)) == 0
assert out.isnan().all()
assert hip.hipGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0)) == 0
assert hip.hipGraphLaunch(executable, stream) == 0
torch.testing.assert_close(out.float(), expected.detach(), atol=1e-2, rtol=1e-2)
"""


@pytest.mark.skipif(
    "ATTNJIT_HIPRTC" not in os.environ or not EMULATOR.exists(), reason="it needs the HIP emulator and ./dev rocm"
)
def test_both_passes_run_on_the_tensors_own_gpu_and_its_current_stream():
    environment = {**os.environ, "ATTNJIT_EMULATE": "gfx1100,gfx942", "LD_LIBRARY_PATH": str(EMULATOR)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
