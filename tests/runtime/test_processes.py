"""What a process that lives long, forks, or runs on a full or shared machine needs."""

import json
import os
import resource
import subprocess
import sys

import pytest
from conftest import PROGRAM

pytestmark = pytest.mark.usefixtures("cpu")
SMALL = ["--shape", "q_len=64,heads=2,head_dim=32", "--device", "cpu"]
ON_LINUX = pytest.mark.skipif(
    sys.platform != "linux", reason="it reads /proc, or needs limits that only Linux enforces"
)


@pytest.fixture
def python(tmp_path, cache):
    """Runs a script in a process of its own."""
    pytest.importorskip("attnjit", reason="this build has no Python package")

    def run(script, **variables):
        environment = {**os.environ, "ATTNJIT_CACHE": str(cache), **variables}
        command = [sys.executable, "-c", "import attnjit, numpy\n" + script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def on_emulator(python):
    emulator = PROGRAM.parents[1] / "emulator/cuda"
    if not (emulator / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA emulator")
    return lambda script: python(GRAPHS + script, ATTNJIT_EMULATE="sm_80", LD_LIBRARY_PATH=str(emulator))


GRAPHS = """
import ctypes, weakref
from attnjit import _dlpack
from attnjit._devices import open_device
from attnjit._recipe import plans_of
driver, device, api = ctypes.CDLL("libcuda.so.1"), open_device("cuda:0"), ctypes.pythonapi
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxPushCurrent_v2(context)
driver.cuStreamCreate(ctypes.byref(stream), 1)
api.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_void_p)
kept = []  # As PyTorch's allocator keeps a graph's memory.

def empty(shape, dtype):
    kept.append(device.empty(shape, dtype))
    return kept[-1]

def address(array):
    capsule = array.__dlpack__()
    return ctypes.c_void_p(api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")[0])

def upload(host):
    array = empty(host.shape, host.dtype.kind + "32")
    assert driver.cuMemcpyHtoD_v2(address(array), ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(host.nbytes)) == 0
    return array

def call(text, arguments):
    return plans_of(text, ("out",), "{}").call(device, arguments, empty, _dlpack.expose, stream.value)

def capture(text, arguments):
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuStreamBeginCapture_v2(stream, 2) == 0
    out = call(text, arguments)
    assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0)) == 0
    return executable, out

def replay(executable, out, shape):
    host = numpy.empty(shape, "f4")
    assert driver.cuGraphLaunch(executable, stream) == 0
    assert driver.cuMemcpyDtoH_v2(ctypes.c_void_p(host.ctypes.data), address(out), ctypes.c_size_t(host.nbytes)) == 0
    return host
"""


def test_a_captured_graph_outlives_other_batches_and_specs(on_emulator):
    on_emulator("""
text = "q_layout = ragged\\nkv_layout = ragged"
x = numpy.random.default_rng(0).standard_normal((8, 1, 8), dtype="f4")
def batch_of(size):
    offsets = upload(numpy.arange(size + 1, dtype="i4"))
    return {"q": upload(x), "k": upload(x), "v": upload(x), "q_offsets": offsets, "kv_offsets": offsets}
graph = capture(text, batch_of(4))
call(text, batch_of(5))
numpy.testing.assert_allclose(replay(*graph, x.shape)[:4], x[:4], atol=1e-6)
call(text + "\\n# Never captured.", batch_of(4))
captured, uncaptured = (weakref.ref(plans_of(each, ("out",), "{}")) for each in (text, text + "\\n# Never captured."))
for number in range(200):
    attnjit.compile(f"mask = k < {number}")
assert captured() is not None and uncaptured() is None
numpy.testing.assert_allclose(replay(*graph, x.shape)[:4], x[:4], atol=1e-6)
""")


PLANNED = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
x = numpy.ones((16, 2, 16), "f4")

def is_planned(call):
    # Each plan goes to the log, if that is a new one.
    os.environ["ATTNJIT_RECORD"] = log = f"{len(os.listdir())}.jsonl"
    open(log, "w").close()
    call()
    return os.path.getsize(log) > 0
"""


@pytest.mark.parametrize("offsets", ["q_offsets", "kv_offsets", "page_offsets"])
def test_each_bucket_of_batches_is_planned_once(python, offsets):
    python(
        PLANNED
        + f"offsets = {offsets!r}"
        + """
layouts = {"q_offsets": "q_layout = ragged", "kv_offsets": "kv_layout = ragged", "page_offsets": "kv_layout = paged"}
kernel = attnjit.compile("q_layout = ragged\\n" * (offsets != "q_offsets") + layouts[offsets])
def attend(batch):
    steps = numpy.arange(batch + 1, dtype="i4")
    arguments = {"q_offsets": steps, offsets: steps}
    cache = {"q_offsets": numpy.ones((batch, 4, 2, 16), "f4"), "kv_offsets": x, "page_offsets": x.reshape(16, 1, 2, 16)}
    if offsets == "page_offsets":
        arguments |= {"page_table": numpy.arange(16, dtype="i4"), "kv_lens": numpy.ones(batch, "i4")}
    kernel(x, cache[offsets], cache[offsets], **arguments)
planned = [batch for batch in [*range(1, 17), *range(16, 0, -1)] if is_planned(lambda: attend(batch))]
assert planned == [1, 2, 3, 5, 9], planned
"""
    )


def test_flat_page_tables_of_any_types_and_sizes_keep_their_plans(python):
    python(
        PLANNED
        + """
kernel = attnjit.compile("kv_layout = paged")
def attend(dtype, entries):
    pages, table = x.reshape(1, 16, 2, 16).astype(dtype), numpy.zeros(entries, "i4")
    lengths = {"kv_lens": numpy.array([16 * entries]), "page_offsets": numpy.array([0, entries])}
    numpy.testing.assert_allclose(kernel(pages[:, :1], pages, pages, page_table=table, **lengths), 1, atol=1e-3)
cases = [("f4", 1), ("f2", 1), ("f4", 64)]
assert [is_planned(lambda: attend(*case)) for case in cases * 2] == [True] * 3 + [False] * 3
"""
    )


@ON_LINUX
def test_spec_texts_take_bounded_memory(python):
    python(
        PLANNED
        + """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
def use(numbers):
    for number in numbers:  # The comment spares the compiler.
        attnjit.compile(f"mask = k <= q  # {number} " + "x" * 100_000)(x[None], x[None], x[None])
held = attnjit.compile("mask = k < q")
assert is_planned(lambda: held(x[None], x[None], x[None]))
del os.environ["ATTNJIT_RECORD"]
use(range(100))
before = resident()
use(range(100, 300))
assert resident() - before < 5e6, resident() - before
assert not is_planned(lambda: held(x[None], x[None], x[None]))
"""
    )


def test_threads_that_race_share_one_device_and_one_set_of_plans(python):
    python(
        PLANNED
        + """
from attnjit._devices import open_device
ready, kernel, make_device = threading.Barrier(8), attnjit.compile("causal"), attnjit._core.Device
attnjit._core.Device = lambda *options: (make_device(*options), ready.wait())[0]
def attend(_):
    return open_device("cpu"), kernel(x[None], x[None], x[None])
with ThreadPoolExecutor(8) as pool:
    devices, outs = zip(*pool.map(attend, range(8)))
assert len(set(map(id, devices))) == 1
numpy.testing.assert_allclose(outs, 1, atol=1e-6)
assert not is_planned(lambda: kernel(x[None], x[None], x[None]))
"""
    )


def test_a_child_forked_during_other_threads_calls_works(python):
    python("""
import itertools, os, signal, threading
x = numpy.ones((1, 256, 2, 16), "f4")
kernel, is_over = attnjit.compile("causal"), False
kernel(x, x, x)
def launch():
    while not is_over:
        kernel(x, x, x)
def plan():
    for number in itertools.takewhile(lambda _: not is_over, itertools.count()):
        attnjit.compile(f"mask = k <= q + 1  # {number}")(x, x, x)
threads = [threading.Thread(target=target, daemon=True) for target in (launch, plan)]
for thread in threads:
    thread.start()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(60)  # Only to end a hang.
        os._exit(not numpy.allclose([kernel(x, x, x), attnjit.compile("mask = k <= q + 1")(x, x, x)], 1))
    assert os.waitpid(child, 0)[1] == 0
is_over = True
for thread in threads:
    thread.join()
""")


def test_openmp_threads_are_used_until_they_keep_a_launch_waiting(python):
    python("""
import ctypes, time
from attnjit._recipe import plans_of
Body, teams = ctypes.CFUNCTYPE(None, ctypes.c_void_p), []
@ctypes.CFUNCTYPE(None, Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
def gomp_parallel(body, job, threads, flags):
    teams.append(threads)
    body(job)
    time.sleep(0.3)  # For a thread that gets no core.
device = attnjit._core.Device("cpu", 2, ctypes.cast(gomp_parallel, ctypes.c_void_p).value, False)
plans, x = plans_of("mask = k <= q", ("out",), "{}"), numpy.ones((2, 64, 2, 16), "f4")
for _ in range(20):
    out = plans.call(device, {"q": x, "k": x, "v": x}, lambda shape, _: numpy.zeros(shape, "f4"), None, 0)
    numpy.testing.assert_allclose(out, 1, atol=1e-6)
assert set(teams) == {2} and 2 <= len(teams) < 20, teams
""")


def test_a_full_disk_leaves_the_log_whole(python, tmp_path):
    done = python(
        """
import os, resource
x = numpy.ones((1, 16, 2, 16), "f4")
def attend(number):
    attnjit.compile(f"mask = k <= q  # {number}")(x, x, x)
attend(0)
whole, limits = open("plans.jsonl").read(), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) + 50, limits[1]))
attend(1)
assert open("plans.jsonl").read() == whole
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
attend(2)
""",
        ATTNJIT_RECORD="plans.jsonl",
    )
    assert "cannot record plans in 'plans.jsonl'" in done.stderr
    assert [json.loads(line)["text"][-1] for line in (tmp_path / "plans.jsonl").read_text().splitlines()] == ["0", "2"]


def test_a_torn_log_opens_with_its_whole_records(attnjit, tmp_path, monkeypatch):
    log = tmp_path / "plans.jsonl"

    def record(length):
        with monkeypatch.context() as patch:
            patch.setenv("ATTNJIT_RECORD", str(log))
            shape = f"q_len=1,kv_len={length},heads=2,head_dim=32"
            attnjit("bench", "spec.attn", "-Dconfig=1", "--shape", shape, "--device", "cpu", "--time", "1ms")

    (tmp_path / "spec.attn").write_text("const config = 0\nmask = k <= q + config")
    for length in (10, 20, 40, 80):
        record(length)
    first, second, third, fourth = log.read_text().splitlines(keepends=True)
    to_overrides = first.index('"1"}') + 4
    log.write_text(first + first[:99] + second + first[:4] + third + first[:to_overrides] + "\n" + fourth + first[:-2])
    record(160)
    assert len(log.read_text().splitlines()) == 7

    warnings = attnjit("db", "pack", "packed.db", "--workload", log, "--device", "cpu").stderr
    assert [number for number in range(1, 8) if f"plans.jsonl:{number}: a record is cut" in warnings] == [2, 3, 4, 6]
    rows = attnjit("db", "export", "packed.db", "--tables", "plans").stdout.splitlines()
    assert sorted(json.loads(row)["record"]["sizes"][0]["kv_len"] for row in rows) == [10, 20, 40, 80, 160]


def test_omp_num_threads_sets_the_default_and_records_still_match(attnjit, monkeypatch):
    def tuned_for(database, *arguments):
        attnjit("tune", "causal", *SMALL, "--trials", 1, "--db", database, *arguments)
        return json.loads(attnjit("db", "export", database, "--tables", "winners").stdout)["workers"]

    def source(database, *arguments):
        found = attnjit("db", "find", "causal", *SMALL, "--db", database, "--json", *arguments)
        return json.loads(found.stdout)["config_source"]

    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert tuned_for("default.db") == 1
    assert tuned_for("given.db", "--threads", 2) == 2
    assert [source("default.db"), source("given.db", "--threads", 2), source("given.db")] == [
        "tuned",
        "tuned",
        "nearest",
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert "OMP_NUM_THREADS must be a positive number" in attnjit("devices").stderr


@ON_LINUX
@pytest.mark.skipif("sanitize" in PROGRAM.parents[1].name, reason="ASan reserves terabytes")
@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (["causal"], "full\n"),
        (["documents", "-Dkv_layout=paged"], "full\n"),
        (["deepseek-v32-mla"], "the map is for q_len="),
    ],
)
def test_explain_draws_a_million_tokens_in_a_gigabyte(cache, spec, words):
    done = subprocess.run(
        [PROGRAM, "explain", *spec, "--device", "cpu", "--shape", f"q_len={2**20}"],
        env={**os.environ, "ATTNJIT_CACHE": str(cache)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert words in done.stdout
