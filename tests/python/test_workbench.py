"""A kernel's explain, check, reference, source, tune and plan, on NumPy and plain DLPack."""

import os
import re
import subprocess
import sys
import uuid
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import PROGRAM
from test_python import WINDOW, Foreign, K, Q, V, normal, windowed

package = pytest.importorskip("attnjit", reason="this build has no Python package")
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def own_cache(cpu, cache, monkeypatch):
    monkeypatch.setenv("ATTNJIT_CACHE", str(cache))


def fresh(text, **options):
    """A kernel that shares its plans with no other."""
    return package.compile(f"{text}  # {uuid.uuid4()}", **options)


def blank(tokens, batch=1, heads=2):
    """Rows that take no memory."""
    return np.broadcast_to(np.zeros(16, np.float32), (batch, tokens, heads, 16))


def drawn(explanation, shape, panel=0):
    """The cells of a panel that show a visible pair."""
    group = ElementTree.fromstring(explanation.svg).findall(f".//{SVG}g[@class='mask']")[panel]
    cells = np.zeros(shape, bool)
    row = end = 0
    for move, x, y, length in re.findall(r"([Mm])(\d+) (\d+)(?:\.5)?h(\d+)", "".join(path.get("d") for path in group)):
        row, begin = (int(y), int(x)) if move == "M" else (row, end + int(x))
        end = begin + int(length)
        cells[row, begin:end] = True
    return cells


def test_the_picture_is_the_mask_of_the_chosen_head_and_sequence():
    kernel = package.compile("tensor allowed: bool[batch, heads, q_len, kv_len]\nmask = allowed[b, h, q_idx, k_idx]")
    allowed = (normal(2, 2, 20, 20) > 0).transpose(0, 1, 3, 2)
    explanation = kernel.explain(Q, K, V, allowed=allowed, kv_lens=np.array([20, 13]), sequence=1, head=1)
    np.testing.assert_array_equal(drawn(explanation, (20, 13)), allowed[1, 1, :, :13])
    assert explanation._repr_svg_() == explanation.svg
    assert (explanation.tiles.sequence, explanation.tiles.head) == (1, 1)


def test_the_picture_shows_listed_keys_and_scores_that_hide():
    indices = np.tile(np.array([1, 7], np.int32), (2, 20, 2, 1))
    listed = drawn(package.compile("sparse = true").explain(Q, K, V, indices=indices), (20, 20))
    np.testing.assert_array_equal(listed, np.tile(np.isin(np.arange(20), [1, 7]), (20, 1)))
    bias = np.where(np.arange(20) % 3 == 0, -np.inf, 0).astype(np.float32)
    hidden = package.compile("tensor bias: float[kv_len]\nscore = s + bias[k_idx]").explain(Q, K, V, bias=bias)
    np.testing.assert_array_equal(drawn(hidden, (20, 20)), np.tile(bias == 0, (20, 1)))


def test_tiles_are_counted_and_other_families_have_reasons():
    x = blank(1000)
    explanation = package.compile(WINDOW).explain(x, x, x, window=700)
    tiles, distance = explanation.tiles, np.arange(1000)[:, None] - np.arange(1000)
    visible = (distance >= 0) & (distance < 700)
    blocks = [
        visible[q : q + tiles.queries, k : k + tiles.keys]
        for q in range(0, 1000, tiles.queries)
        for k in range(0, 1000, tiles.keys)
    ]
    assert (tiles.empty, tiles.full) == (sum(not b.any() for b in blocks), sum(b.all() for b in blocks))
    assert tiles.empty + tiles.partial + tiles.full == len(blocks) and not tiles.estimated
    assert (explanation.family, explanation.phase) == ("blocked", "prefill")
    assert explanation.reasons["wavefront"] == "it is for kind = backward"
    assert f"config  {explanation.config} ({explanation.config_source})" in repr(explanation)


def test_a_long_sequence_keeps_a_thin_window_in_a_small_picture():
    x = blank(192 * 4096)
    explanation = package.compile(WINDOW).explain(x, x, x, window=3)
    assert len(explanation.svg) < 40_000
    assert drawn(explanation, (192, 192)).diagonal().all()
    assert drawn(explanation, (192, 192), panel=1).sum(1).max() == 3


def test_a_token_order_is_drawn_beside_the_tokens_own():
    x = blank(384)
    explanation = package.compile("mask = (q - k) % 8 == 0").explain(x, x, x)
    np.testing.assert_array_equal(drawn(explanation, (384, 384)), (np.arange(384)[:, None] - np.arange(384)) % 8 == 0)
    assert "kernel&#39;s order" in explanation.svg and "boxes of" in explanation.notes[0]


def test_a_specs_text_stays_text_in_the_picture():
    name = "</text><script>alert('é')</script> & " + "é" * 40
    picture = ElementTree.fromstring(package.compile(f"# {name}\nmask = k <= q").explain(Q, K, V).svg)
    assert picture.find(f"{SVG}title").text.startswith(name[:45])
    assert picture.find(f".//{SVG}script") is None


def test_there_are_no_tiles_without_keys():
    explanation = package.compile("causal").explain(Q, K, V, kv_lens=np.array([0, 5]))
    assert explanation.tiles is None and explanation.notes == ["Sequence 0 has no keys."]
    assert package.compile("merge").explain(normal(2, 3, 16), normal(2, 3)).tiles is None


def test_a_name_that_the_spec_declares_is_the_specs():
    kernel = package.compile("param head: int\ntensor sequence: int[batch]\nmask = k < head + h + sequence[b]")
    explanation = kernel.explain(Q, K, V, head=3, sequence=np.array([0, 10]), head_=1, sequence_=1)
    assert drawn(explanation, (20, 20)).sum(1).tolist() == [14] * 20


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("explain", {"head": 2}, "head must be from 0 to 1, but is 2"),
        ("explain", {"sequence": -1}, "sequence must be an int from 0"),
        ("explain", {"window": None}, "'window' has no default"),
        ("check", {"windw": 3}, "did you mean 'window'"),
        ("reference", {"kv_lens": np.zeros(3, np.int32)}, "'kv_lens' must have the shape"),
        ("source", {"kv_len": np.zeros(2, np.int32)}, "did you mean 'kv_lens'"),
        ("tune", {"budget": "1m"}, "budget must be a positive number of seconds"),
        ("tune", {"budget": 0}, "budget must be a positive number of seconds"),
        ("tune", {"kv_lens": np.array([99, 1])}, r"kv_lens\[0\] is 99"),
        ("plan", {"max_q_len": 5}, "max_q_len is 5, but the arguments have 20"),
        ("plan", {"max_batch": 2.5}, "max_batch must be an int"),
    ],
)
def test_a_mistake_is_named(method, changes, cause):
    with pytest.raises(package.InvalidInputError, match=cause):
        getattr(package.compile(WINDOW), method)(Q, K, V, **{"window": 4} | changes)


def test_check_and_reference_take_any_strides_and_write_nothing():
    kernel, out = package.compile(WINDOW), np.zeros_like(Q)
    q, k, v = Q[:, ::-1], np.asfortranarray(K), np.broadcast_to(V[:1], V.shape)
    check = kernel.check(q, k, v, window=4, out=out)
    assert 0 < check.error < check.tolerance == 1e-4 and check.checked_rows == check.total_rows == 80
    np.testing.assert_allclose(kernel.reference(q, k, v, window=4, out=out), windowed(q, k, v, 4), atol=1e-6)
    assert not out.any()
    foreign = kernel.reference(Foreign(Q), Foreign(K), Foreign(V), window=4, kv_lens=np.array([99, 20]))
    np.testing.assert_allclose(np.from_dlpack(foreign), windowed(Q, K, V, 4), atol=1e-6)


def test_check_raises_where_f32_is_not_enough():
    with pytest.raises(package.MismatchError, match=r"differs from the reference: out\["):
        package.compile("param big: float\nscore = (s + big) - big").check(Q, K, V, big=1e7)


def test_an_append_is_checked_on_copies_of_its_caches():
    kernel = package.compile("kind = append")
    k, v = np.zeros((2, 1, 8, 2, 16), np.float32)
    arguments = {"k_new": K[0, :2], "v_new": V[0, :2], "k": k, "v": v, "slots": np.array([5, 2], np.int32)}
    assert kernel.check(**arguments).error == 0
    new_k, new_v = kernel.reference(**arguments)
    assert not k.any() and not v.any()
    kernel(**arguments)
    np.testing.assert_array_equal([new_k, new_v], [k, v])


def test_an_indexer_and_a_backward_pass_are_checked():
    assert package.compile("kind = indexer\ntop_k = 4\nmask = k <= q").check(Q, K).checked_rows > 0
    out, lse = package.compile("causal", outputs=("out", "lse"))(Q, K, V)
    backward = package.compile("causal", defines={"kind": "backward"})
    assert backward.check(Q, K, V, out=out, lse=lse, grad_out=Q).family == "wavefront"


def test_the_reference_gives_the_outputs_that_the_call_would():
    kernel = package.compile("causal", outputs=("out", "max_scores"))
    assert kernel.check(Q, K, V).checked_rows == 80
    np.testing.assert_allclose(kernel.reference(Q, K, V)[1], kernel(Q, K, V)[1], atol=1e-5)


def test_source_is_what_emit_prints(attnjit, monkeypatch):
    monkeypatch.setenv("ATTNJIT_PRETUNED", "0")
    shape = ["--shape", "batch=2,q_len=20,heads=2,kv_heads=2,head_dim=16", "-Ddtype=f32", "--device=cpu"]
    source = fresh("mask = k <= q", outputs=("out", "lse")).source(Q, K, V)
    assert "func.func" in source and source == attnjit("emit", "causal", *shape).stdout


def test_repr_names_the_spec_and_its_arguments():
    assert repr(package.compile("window", defines={"window": 8})) == (
        "<attnjit.Kernel 'window' window=8: attention(q, k, v) -> out>"
    )
    assert repr(package.compile("\n    # Local\n    " + WINDOW, outputs=("out", "lse"))) == (
        "<attnjit.Kernel 'Local': attention(q, k, v, window) -> out, lse>"
    )


def test_the_next_call_runs_the_winner(capsys):
    kernel, (q, k, v) = fresh("mask = 0 <= q - k < 37"), normal(3, 1, 100, 2, 16)
    kernel.plan(q[:, :30], k, v, max_q_len=500, max_kv_len=500)
    kernel(q, k, v)
    assert kernel.explain(q, k, v).config_source != "tuned"
    tuning = kernel.tune(q, k, v, budget=0.5)
    assert 0 < tuning.ms <= tuning.default_ms
    assert len(re.findall(r"^\[\d+/\d+\] .* ms$", capsys.readouterr().err, re.MULTILINE)) == tuning.trials
    np.testing.assert_allclose(kernel(q, k, v), windowed(q, k, v, 37), atol=1e-5)
    explanation = kernel.explain(q, k, v)
    assert (explanation.config, explanation.config_source) == (tuning.config, "tuned")

    for tokens in (20, 50, 400):  # The plan made ahead is made again, once.
        kernel(*normal(3, 1, tokens, 2, 16))
    sources = [choice["config_source"] for choice in kernel._plans.choices if choice["phase"] == "prefill"]
    assert sources == ["tuned", "nearest"]
    assert kernel.tune(q, k, v, budget=0.01, progress=False).trials == tuning.trials
    assert not capsys.readouterr().err


def test_an_interrupt_ends_the_search(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(package._workbench._Progress, "show", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fresh("mask = 0 <= q - k < 5").tune(Q, K, V, budget=600)


def test_strided_rows_are_not_tuned():
    with pytest.raises(package.UnsupportedError, match="strided=k"):
        package.compile("causal").tune(Q, np.asfortranarray(K), V)


def test_one_plan_made_ahead_serves_random_batches():
    kernel = fresh("tensor doc: int[batch, kv_len]\nmask = k <= q and doc[b, q] == doc[b, k]")
    for _ in range(2):
        kernel.plan(Q, K, V, doc=np.zeros((2, 20), np.int32), max_batch=8, max_q_len=300, max_kv_len=300)
    planned = kernel._plans.choices
    assert len(planned) == 2  # Decode and prefill.
    random = np.random.default_rng(0)
    for _ in range(30):
        batch, kv_len = random.integers(1, [9, 301])
        q, (k, v) = normal(batch, random.integers(1, kv_len + 1), 2, 16), normal(2, batch, kv_len, 2, 16)
        np.testing.assert_allclose(
            kernel(q, k, v, doc=np.zeros((batch, kv_len), np.int32)), windowed(q, k, v), atol=1e-5
        )
    assert kernel._plans.choices == planned
    larger = normal(9, 20, 2, 16)
    kernel(larger, larger, larger, doc=np.zeros((9, 20), np.int32))
    assert len(kernel._plans.choices) == 4


EMULATED = """
import ctypes, attnjit, numpy, pytest
from attnjit._devices import open_device
device, api = open_device("cuda:0"), ctypes.pythonapi
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxPushCurrent_v2(context)
api.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_void_p)
def copy(function, array, host):
    capsule = array.__dlpack__()
    ends = [api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")[0], host.ctypes.data]
    ends = ends if "HtoD" in function else ends[::-1]
    assert getattr(driver, function)(*map(ctypes.c_void_p, ends), ctypes.c_size_t(host.nbytes)) == 0
x, doc = numpy.random.default_rng(0).standard_normal((1, 8, 2, 16), dtype="f4"), numpy.arange(8, dtype="i4") // 3
gpu_x, gpu_doc, back = device.empty(x.shape, "f32"), device.empty(doc.shape, "i32"), numpy.empty_like(x)
copy("cuMemcpyHtoD_v2", gpu_x, x), copy("cuMemcpyHtoD_v2", gpu_doc, doc)
kernel = attnjit.compile("tensor doc: int[kv_len]\\nmask = doc[q] == doc[k]")
on_gpu = {"q": gpu_x, "k": gpu_x, "v": gpu_x, "doc": gpu_doc}
def mask(explanation):
    return explanation.svg.split('class="mask"')[1].split("</g>")[0]
assert kernel.explain(**on_gpu).device == "cuda:0"
assert mask(kernel.explain(**on_gpu)) == mask(kernel.explain(x, x, x, doc=doc))
assert kernel.check(**on_gpu).checked_rows == 16 and "__global__" in kernel.source(**on_gpu)
copy("cuMemcpyDtoH_v2", kernel.reference(**on_gpu), back)
numpy.testing.assert_array_equal(back, kernel.reference(x, x, x, doc=doc))
with pytest.raises(attnjit.Error, match="an emulator's timings"):
    kernel.tune(**on_gpu)
"""


def test_cuda_arrays_are_explained_and_checked():
    emulator = PROGRAM.parents[1] / "emulator/cuda"
    if not (emulator / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA emulator")
    environment = {**os.environ, "ATTNJIT_EMULATE": "sm_80", "LD_LIBRARY_PATH": f"{emulator}:{sys.prefix}/lib"}
    done = subprocess.run(
        [sys.executable, "-c", EMULATED], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
