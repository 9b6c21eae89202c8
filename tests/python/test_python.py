"""The Python package on NumPy and plain DLPack. tests/pytorch has the rest."""

import ctypes
import gc
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM, ROOT

package = pytest.importorskip("attnjit", reason="this build has no Python package")


@pytest.fixture(autouse=True)
def own_cache(cpu, cache, monkeypatch):
    monkeypatch.setenv("ATTNJIT_CACHE", str(cache))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def windowed(q, k, v, window=2**30):
    distance = np.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1] - np.arange(k.shape[1])
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5) * ((distance >= 0) & (distance < window))
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


Q, K, V = normal(3, 2, 20, 2, 16)
WINDOW = "param window: int\nmask = 0 <= q - k < window"


class Foreign:
    """A framework that has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.filterwarnings("error")
def test_ints_that_saturate_are_warned_of():
    kernel = package.compile("tensor doc: int[kv_len]\nmask = doc[q] == doc[k]")
    rare = np.zeros(100_000, np.int64)
    rare[54_321] = -(2**31) - 1
    for doc in (rare, np.arange(20) + 5_000_000_001, np.full(20, 2**31, np.uint32)):
        with pytest.warns(RuntimeWarning, match="'doc'.*saturate"):
            kernel(Q, K, V, doc=doc)
    # A planned call reads a sample, which includes the last entry.
    with pytest.raises(RuntimeWarning, match="'doc'"):
        kernel(Q, K, V, doc=np.roll(rare, -54_322))
    limits = np.array([[2**31 - 1, 2**40], [-(2**31), 2**40]] * 10)
    assert_close(kernel(Q, K, V, doc=limits[::-1, 0]), kernel(Q, K, V, doc=np.arange(20) % 2))


def test_the_backward_pass_is_a_kernel_too():
    spec, table = "tensor table: float[5]\nscore = s + table[q - k]", np.arange(5, dtype=np.float32) / 4
    forward = package.compile(spec, outputs=("out", "lse"))
    out, lse = forward(Q, K, V, table=table)
    given = {"table": table, "out": out, "lse": lse, "grad_out": out}
    gradients = package.compile(spec, defines={"kind": "backward"})(Q, K, V, **given)
    assert [x.shape for x in gradients] == [x.shape for x in (Q, K, V, table)]
    step = np.float32([0, 0.01, 0, 0, 0])
    after, before = (np.sum(forward(Q, K, V, table=x)[0] * out, dtype=float) for x in (table + step, table - step))
    assert gradients[3][1] == pytest.approx((after - before) / 0.02, rel=1e-3)


def test_the_example_runs():
    runpy.run_path(str(ROOT / "examples/new_variant.py"))


def test_a_spec_is_text_a_name_or_a_path(tmp_path):
    path = tmp_path / "a=b.attn"
    path.write_text("const window = 9\nmask = 0 <= q - k < window", encoding="utf-16")
    for spec in ("window", path, path.read_text("utf-16")):
        kernel = pickle.loads(pickle.dumps(package.compile(spec, defines={"window": 5})))
        assert_close(kernel(Q, K, V), windowed(Q, K, V, 5))


def test_outputs_are_returned_in_order_or_written_in_place():
    out = np.full_like(Q, np.nan)
    lse, returned = package.compile(WINDOW, outputs=("lse", "out"))(Q, K, V, out=out, window=np.int64(1), kv_lens=None)
    assert returned is out
    assert_close(out, V)
    assert_close(lse, (Q * K).sum(-1) / 4)


def test_views_are_read_in_place():
    k, v = np.broadcast_to(K[:1], K.shape), normal(2, 20, 2, 32)[:, ::-1, :, ::2]
    assert_close(package.compile(WINDOW)(Q, k, v, window=5), windowed(Q, k, v, 5))


def test_any_dlpack_array_works():
    out = package.compile(WINDOW)(Foreign(Q), Foreign(K), Foreign(V), window=5)
    assert_close(np.from_dlpack(out), windowed(Q, K, V, 5))


def test_a_producer_of_the_first_protocol_works():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    out = np.zeros_like(Q)
    package.compile(WINDOW)(Old(Q), Old(K), Old(V), out=Old(out), window=5)
    assert_close(out, windowed(Q, K, V, 5))


class Reluctant(Foreign):
    """Shares only copies, as the protocol allows unless it is told not to."""

    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("its tiles cannot be described by strides")
        return self.array.copy().__dlpack__(**options)


class Heedless(Foreign):
    def __dlpack__(self, **_):
        return self.array.__dlpack__(max_version=(1, 0), copy=True)


def test_a_later_major_version_is_refused_and_released():
    class Later(Foreign):
        def __dlpack__(self, **_):
            capsule = self.array.__dlpack__(max_version=(1, 0))
            signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint32), ctypes.py_object, ctypes.c_char_p)
            signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")[0] = 2
            return capsule

    k = K.copy()
    references = sys.getrefcount(k)
    with pytest.raises(package.UnsupportedError, match="'k' comes in version 2 of DLPack"):
        package.compile(WINDOW)(Q, Later(k), V, window=5)
    gc.collect()
    assert sys.getrefcount(k) == references


@pytest.mark.parametrize(
    ("device", "stream", "named"), [(2, 77, 77), (13, 77, 77), (10, 77, 77), (2, 0, None), (3, 77, None)]
)
def test_a_gpus_producer_is_told_the_stream(device, stream, named):
    class Producer:
        def __dlpack__(self, *, stream=None, **_):
            return stream

        def __dlpack_device__(self):
            return device, 0

    assert package._dlpack.expose(Producer(), stream) == named


def test_the_other_kinds_have_their_own_outputs():
    indices, scores = package.compile("kind = indexer\ntop_k = 3", outputs=("indices", "scores"))(Q, K)
    totals = np.einsum("bqhd,bkhd->bqhk", Q, K) / 4
    assert indices.dtype == np.int32
    assert (np.sort(indices) == np.sort(np.argsort(-totals)[..., :3])).all()
    assert_close(scores, np.take_along_axis(totals, indices, -1))

    assert_close(package.compile("merge")(V, np.zeros(V.shape[:-1], np.float32)), V.mean(0))
    x = V[:, :, 0]
    assert_close(
        package.compile("kind = compressor\nblock = 8")(x, x * 0, x[0, :8] * 0), x[:, :16].reshape(2, 2, 8, 16).mean(2)
    )
    k, v = np.zeros((2, 5, 4, 2, 16), np.float32)
    assert package.compile("paged", defines={"kind": "append"})(K[0], V[0], k=k, v=v, slots=np.arange(20)) is None
    assert (v.reshape(V[0].shape) == V[0]).all()


def test_a_growing_cache_plans_once_for_each_doubling(tmp_path):
    script = """
import attnjit, numpy
kernel, x = attnjit.compile("causal"), numpy.ones((1, 256, 2, 16), "float32")
for length in [*range(33, 257), 40]:
    kernel(x[:, :1], x[:, :length], x[:, :length])
"""
    log = tmp_path / "plans.jsonl"
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "ATTNJIT_RECORD": str(log)}, check=True)
    assert len(log.read_text().splitlines()) == 3


def test_threads_share_a_kernel():
    kernel = package.compile(WINDOW)

    def attend(tokens):
        q, k, v = Q[:, :tokens], K[:, :tokens], V[:, :tokens]
        assert_close(kernel(q, k, v, window=tokens // 2 + 1), windowed(q, k, v, tokens // 2 + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attend, [*range(1, 21)] * 5))


def test_the_gil_is_released():
    kernel, x = package.compile(WINDOW), np.ones((1, 2048, 2, 16), np.float32)
    out = kernel(x, x, x, window=2048)
    is_calling, seen, start = False, [], threading.Event()
    watcher = threading.Thread(target=lambda: start.wait() and seen.append(is_calling))
    watcher.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the watcher runs only when this thread lets go.
    try:
        start.set()
        is_calling = True
        for _ in range(1000):
            if not seen:
                kernel(x, x, x, window=2048, out=out)
        is_calling = False
    finally:
        sys.setswitchinterval(interval)
    watcher.join()
    assert seen == [True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"q": Q.astype(np.float64)}, "'q' is f64"),
        ({"q": Q.tolist()}, "'q' must be an array"),
        ({"k": K[:, :5]}, "'v' must have the shape"),
        ({"k": None}, "'k' is missing"),
        ({"out": np.broadcast_to(Q, Q.shape)}, "'out' is written, but is read-only"),
        ({"out": Foreign(np.broadcast_to(Q, Q.shape))}, "'out' is written, but is read-only"),
        ({"out": Reluctant(Q.copy())}, "'out' must be an array.*its tiles cannot be described"),
        ({"out": Heedless(Q.copy())}, "'out' is written, but its framework shares only a copy"),
        ({"k": K.astype(">f4")}, "'k' must be an array"),
        ({"k": np.zeros(K.shape, "f4,u1")["f0"]}, "'k' must be an array"),
        ({"kvlens": np.zeros(2, np.int32)}, "did you mean 'kv_lens'"),
        ({"window": "5"}, "'window' must be a number"),
        ({"window": None}, "'window' has no default"),
        ({"windw": 5}, "did you mean 'window'"),
    ],
)
def test_wrong_arguments_name_the_cause(arguments, words):
    with pytest.raises(package.InvalidInputError, match=words):
        package.compile(WINDOW)(**{"q": Q, "k": K, "v": V, "window": 5, **arguments})


def test_wrong_specs_fail_at_once():
    with pytest.raises(ValueError, match="<spec>:1:8: error"):
        package.compile("mask = kk <= q")
    with pytest.raises(package.Error, match="did you mean 'causal'"):
        package.compile("causel")
    with pytest.raises(package.Error, match="no output 'lse'"):
        package.compile("normalize = none", outputs=("out", "lse"))
    with pytest.raises(TypeError, match="both by position and by name"):
        package.compile("causal")(Q, K, V, q=Q)


def test_the_package_holds_the_command_line():
    done = subprocess.run([sys.executable, "-m", "attnjit", "--version"], capture_output=True, text=True, check=True)
    assert package.__version__ in done.stdout


EMULATED = """
import ctypes, attnjit, numpy
from attnjit._devices import open_device
driver, device = ctypes.CDLL("libcuda.so.1"), open_device("cuda:0")
context, api = ctypes.c_void_p(), ctypes.pythonapi
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxPushCurrent_v2(context)
api.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_void_p)
def address(array):
    capsule = array.__dlpack__()
    return ctypes.c_void_p(api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")[0])
host = numpy.random.default_rng(0).standard_normal((1, 8, 2, 16), dtype="float32")
x, back, size = device.empty(host.shape, "f32"), numpy.empty_like(host), ctypes.c_size_t(host.nbytes)
assert driver.cuMemcpyHtoD_v2(address(x), ctypes.c_void_p(host.ctypes.data), size) == 0
out = attnjit.compile("causal")(x, x, x)
assert driver.cuMemcpyDtoH_v2(ctypes.c_void_p(back.ctypes.data), address(out), size) == 0
numpy.testing.assert_allclose(back, attnjit.compile("causal")(host, host, host), atol=1e-5)
print(open("/proc/self/maps").read())
"""


def test_cuda_arrays_run_with_the_nvrtc_that_pip_installed(tmp_path):
    emulator = PROGRAM.parents[1] / "emulator/cuda"
    if not (emulator / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA emulator")
    folder = tmp_path / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    for name in ("libnvrtc.so.13", "libnvrtc-builtins.so.13.0"):
        shutil.copy(Path(sys.prefix) / "lib" / name, folder)
    environment = {**os.environ, "ATTNJIT_EMULATE": "sm_80", "LD_LIBRARY_PATH": str(emulator)}
    done = subprocess.run(
        [sys.executable, "-c", EMULATED], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    shutil.rmtree(folder)
    assert done.returncode == 0, done.stderr
    assert str(folder / "libnvrtc.so.13") in done.stdout
