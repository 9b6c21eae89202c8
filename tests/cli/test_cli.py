import json
import struct
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from safetensors.numpy import load_file, save, save_file

pytestmark = pytest.mark.usefixtures("cpu")
SMALL = ["--shape", "q_len=200,heads=4,kv_heads=2,head_dim=32"]


def inputs(**changes):
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal((2, 8, 2, 16), np.float32) for name in "qkv"} | changes
    return {name: np.asarray(value) for name, value in tensors.items() if value is not None}


def with_header(header, data=b"\0" * 4):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(**changes):
    return {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes


def test_run_writes_every_output(attnjit, tmp_path):
    save_file(inputs(), tmp_path / "in.st")
    attnjit("run", "causal", "-i", "in.st", "-o", "kernel.st")
    attnjit("run", "causal", "-i", "in.st", "-o", "reference.st", "--reference")
    kernel, reference = load_file(tmp_path / "kernel.st"), load_file(tmp_path / "reference.st")
    assert set(kernel) == {"out", "lse"}
    for name, value in kernel.items():
        np.testing.assert_allclose(value, reference[name], atol=1e-5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (save(inputs())[:-5], "truncated"),
        (save(inputs()) + b"x", "belong to no tensor"),
        (b"\xff" * 64, "header claims"),
        (with_header(b"{nope"), "not a JSON object"),
        (with_header(b"[" * 100_000), "nested too deeply"),
        (with_header(b'{"q": 1, "q": 2}'), "names 'q' twice"),
        (with_header({"q": 3}), "no valid 'dtype'"),
        (with_header({"q": entry(dtype="F64")}), "F64"),
        (with_header({"q": entry(shape=[2])}), "needs 8"),
        (with_header({"q": entry(shape=[-1])}), "no valid 'shape'"),
        (with_header({"q": entry(shape=[2**62, 4])}), "too large"),
        (with_header({"q": entry(), "k": entry()}), "overlaps"),
        (save(inputs(v=None)), "'v' is missing"),
        (save(inputs(kv_len=[8, 8])), "did you mean 'kv_lens'?"),
        (save(inputs(page_table=[[0], [1]])), "no use for a tensor 'page_table'"),
        (save(inputs(out=np.zeros((2, 8, 2, 16), np.float32))), "is an output"),
        (save(inputs(k=np.zeros((2, 8, 2, 12), np.float32))), "head_dim = 16], but has [2, 8, 2, 12]"),
        (save(inputs(k=np.zeros((2, 8, 2, 16), np.float16))), "kv_dtype"),
        (save(inputs(q=np.zeros((2, 8, 3, 16), np.float32))), "multiple of kv_heads"),
        (save(inputs(kv_lens=[8, 9])), "kv_lens[1] is 9, beyond the cache"),
        (save(inputs(q_lens=[-1, 8])), "q_lens[0] is negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_loses_nothing(attnjit, tmp_path, content, cause):
    (tmp_path / "in.st").write_bytes(content)
    (tmp_path / "out.st").write_text("earlier")
    assert cause in attnjit("run", "causal", "-i", "in.st", "-o", "out.st", status=2).stderr
    assert (tmp_path / "out.st").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [(save(inputs()), ""), (save(inputs())[:-5], "truncated"), (save(inputs()) + b"x", "belong to no tensor")],
    ids=["whole", "short", "long"],
)
def test_input_from_a_pipe(tmp_path, content, cause):
    command = [PROGRAM, "run", "causal", "-i", "/dev/stdin", "-o", tmp_path / "out.st", "--reference"]
    done = subprocess.run(command, input=content, capture_output=True, check=False)
    assert done.returncode == (2 if cause else 0)
    assert cause in done.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "casual"], "did you mean 'causal'?"),
        (["check", "causal", "--shape", "qlen=4"], "did you mean 'q_len'?"),
        (["check", "causal", "--shape", "head_dim=0"], "from 1 to 1024"),
        (["check", "window", "-D", "windw=4"], "did you mean 'window'?"),
        (["check", "causal", "--device", "cup"], "did you mean 'cpu'?"),
        (["tune", "causal", "--budget", "soon"], "not a duration"),
        (["emit", "causal", "--target", "spirv"], "unknown target"),
        (["run", "causal", "-i", "absent.st", "-o", "out.st"], "absent.st"),
        (["frobnicate"], "--help"),
    ],
)
def test_wrong_usage(attnjit, arguments, cause):
    assert cause in attnjit(*arguments, status=2).stderr


def test_a_broken_spec_gets_a_caret(attnjit, tmp_path):
    (tmp_path / "a.attn").write_text("mask = k <= qq\n")
    lines = attnjit("check", "a.attn", status=2).stderr.splitlines()
    assert lines == ["a.attn:1:13: error: unknown name 'qq'; did you mean 'q'?", "mask = k <= qq", " " * 12 + "^"]


def test_options_may_stand_before_the_spec(attnjit):
    assert attnjit("check", "-D", "window=9", *SMALL, "window").stdout.count("ok ") == 2


def test_bench_counts_visible_pairs_and_uses_what_was_tuned(attnjit):
    def bench(*arguments):
        return json.loads(attnjit("bench", "causal", "--db", "t.db", "--json", "--time", "1ms", *arguments).stdout)

    untuned = bench(*SMALL)
    assert untuned["config_source"] == "heuristic"
    assert untuned["tflops"] * untuned["ms"] * 1e9 == pytest.approx(4 * (200 * 201 / 2) * 4 * 32)
    assert "\r" not in attnjit("tune", "causal", *SMALL, "--db", "t.db", "--budget", "1s").stderr
    [winner] = json.loads(attnjit("db", "list", "--db", "t.db", "--json").stdout)
    tuned = bench(*SMALL)
    assert (tuned["config_source"], tuned["config"]) == ("tuned", winner["config"])
    assert bench("--shape", "q_len=600,heads=4,kv_heads=2,head_dim=32")["config_source"] == "nearest"
    assert bench(*SMALL, "--config", "tile_k=32")["config_source"] == "given"


def test_a_batch_answers_each_line_and_goes_on(cache, monkeypatch):
    monkeypatch.setenv("ATTNJIT_CACHE", str(cache))
    check = ["check", "paged", "--shape", "batch=5,q_len=20,heads=2,head_dim=32", "--device", "cpu"]
    commands = [[*check, "--family", "none"], [*check, "--uneven"], check, ["--version"], ["devices", "--json"]]
    lines = "".join(json.dumps({"arguments": command}) + "\n" for command in commands) + '{"arguments": "specs"}\n'
    done = subprocess.run([PROGRAM, "batch", "--device=cpu"], input=lines, capture_output=True, text=True, check=False)
    refused, uneven, even, version, devices = map(json.loads, done.stdout.splitlines())
    assert refused == {"status": 2, "output": ""} and "no kernel family 'none'" in done.stderr
    assert {reply["status"] for reply in (uneven, even, version, devices)} == {0}
    assert "on 200 of 200 rows" in even["output"] and "of 200 rows" not in uneven["output"]
    assert version["output"].count("\n") == 1 and json.loads(devices["output"])
    assert done.returncode == 2 and "line 6 must be like" in done.stderr


def test_compile_only_leaves_what_a_check_needs(attnjit):
    check = ["check", "causal", "--shape", "q_len=20,heads=3,head_dim=24", "--device", "cpu"]
    refusal = attnjit(*check, "--strict", status=1).stderr
    assert "'causal' (heads=3/3 dim=24/24 bf16) at batch=1,q_len=20,kv_len=20: strict mode forbids" in refusal
    assert attnjit(*check, "--compile-only").stdout == ""
    attnjit(*check, "--strict")


def test_an_excluded_family_is_never_taken(attnjit, monkeypatch):
    step = ["causal", "--shape", "q_len=1,kv_len=200", "--device", "cpu"]
    assert "family  streaming" in attnjit("explain", *step).stdout
    monkeypatch.setenv("ATTNJIT_EXCLUDE", "wgmma,streaming")
    explained = attnjit("explain", *step).stdout
    assert "family  blocked" in explained and "not streaming: ATTNJIT_EXCLUDE names it" in explained
    assert "ATTNJIT_EXCLUDE names it" in attnjit("check", *step, "--family", "streaming", status=2).stderr
    monkeypatch.setenv("ATTNJIT_EXCLUDE", "streamin")
    assert "did you mean 'streaming'" in attnjit("check", *step, status=2).stderr


def test_tune_json_lists_the_trials_of_a_job_with_no_winner(tmp_path, cache, monkeypatch):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults/idle").write_text("func.func")
    monkeypatch.setenv("ATTNJIT_TEST_FAULTS", str(tmp_path / "faults"))
    monkeypatch.setenv("ATTNJIT_CACHE", str(cache))
    command = [PROGRAM.with_name("faulty_attnjit"), "tune", "causal", *SMALL, "--device=cpu", "--trials=1", "--json"]
    for count in (1, 2):  # The second run lists the first's trial too.
        done = subprocess.run([*command, "--db", tmp_path / "db"], capture_output=True, text=True, check=False)
        (job,) = json.loads(done.stdout)["jobs"]
        assert done.returncode == 1 and job["winner"] is None and "no config gave the right answer" in job["failure"]
        assert [(trial["status"], trial["ms"]) for trial in job["trials"]] == [("wrong", None)] * count


def test_emit(attnjit, tmp_path):
    assert "vector<16xf32>" in attnjit("emit", "causal", "--target", "mlir:avx512").stdout
    attnjit("emit", "documents", "--target", "mlir", "-o", "folder")
    steps = json.loads((tmp_path / "folder/launch.json").read_text())["steps"]
    assert {"tensor": "doc", "dtype": "i32"} in steps[0]["arguments"]
    for step in steps:
        assert f"func.func @{step['name']}(" in (tmp_path / f"folder/{step['name']}.mlir").read_text()


def test_explain_draws_the_tiles(attnjit):
    shape = ["--shape", "q_len=128,heads=1,head_dim=5", "--config", "tile_q=32,tile_k=32"]
    text = attnjit("explain", "window", "-D", "window=64", *shape).stdout
    assert [line.split()[1] for line in text.splitlines()[-5:-1]] == ["+...", "#+..", "+#+.", ".+#+"]
    assert "not wavefront: it is for kind = backward" in text


@pytest.mark.usefixtures("cpu")
def test_explain_names_a_token_order_and_what_the_analysis_missed(attnjit):
    def explain(mask):
        return attnjit("explain", "plain", f"-Dmask={mask}", "--device", "cpu", "--shape", "q_len=2048,heads=2").stdout

    dilated = explain("(q - k) % 8 == 0")
    assert "boxes of 384 x 1, on a grid of n x 8" in dilated
    assert "gave up" not in dilated
    assert "gave up" in explain("(q - k + 0.5) ** 0.5 < 9")


def test_explain_gives_json_and_a_picture(attnjit, tmp_path):
    shape = ["--shape", "q_len=128,heads=2,kv_heads=2", "--config", "tile_q=32,tile_k=32", "--device", "cpu"]
    done = attnjit("explain", "plain", "-Dmask=h == 0 or k <= q", *shape, "--head=1", "--json", "--svg", "mask.svg")
    explained = json.loads(done.stdout)
    assert (explained["family"], explained["config_source"]) == ("blocked", "given")
    assert [explained["tiles"][kind] for kind in ("empty", "partial", "full")] == [6, 4, 6]
    assert "6 empty, 4 partial, 6 full" in "".join(ElementTree.parse(tmp_path / "mask.svg").getroot().itertext())


def test_specs_prints_a_spec(attnjit):
    assert attnjit("specs", "gemma2-local").stdout == (ROOT / "specs/gemma2-local.attn").read_text()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["specs", "Gemma_2"], "did you mean 'gemma2-global' or 'gemma2-local'?"),
        (["check", "sliding-window"], "did you mean 'window'?"),
        (["tune", "--suite", "llm", "gpt-oss"], "did you mean 'gpt-oss-global' or 'gpt-oss-local'?"),
        (["bench", "zzzzzz"], "`attnjit specs` lists"),
        (["check", "causal", "--dtype", "f16"], "write -D dtype=f16"),
        (["tune", "causal", "--dtype=f16"], "write -D dtype=f16"),
        (["db", "find", "causal", "--head-dim", "64"], "write --shape head_dim=64"),
        (["bench", "causal", "--shap", "q_len=8"], "did you mean '--shape'?"),
        (["check", "window", "--window", "8"], "-D window=8"),
        (["check", "own.attn"], "give it with -P width=VALUE"),
        (["explain", "own.attn"], "give it with -P width=VALUE"),
        (["tune", "own.attn"], "give it with -P width=VALUE"),
        (["explain", "causal", "--head", "32"], "head must be from 0 to 31"),
    ],
)
def test_a_mistake_points_to_the_right_spelling(attnjit, tmp_path, arguments, hint):
    (tmp_path / "own.attn").write_text("param width: int\nmask = q - k < width")
    assert hint in attnjit(*arguments, status=2).stderr
