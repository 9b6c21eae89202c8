import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from safetensors.numpy import save_file

sys.path.insert(0, str(ROOT / "bench"))
from qualification import correctness, report
from qualification.processes import Finished, OutOfTime, Supervisor
from qualification.program import unpack
from qualification.record import Record, Subject
from qualification.tasks import Outcome, skipped

BUILD = PROGRAM.parents[1]
EMULATOR = BUILD / "emulator/cuda"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="qualify and its packer are for Linux")

# Stands in for a conformance suite's runner, but compares nothing.
RUNNER = """
import subprocess, sys, tempfile
program, _, case, _, *options = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    files = [f"{case}/spec.attn", "-i", f"{case}/inputs.safetensors", "-o", f"{scratch}/out"]
    sys.exit(subprocess.run([program, "run", *files, *options]).returncode)
"""


def pack(*arguments):
    command = [sys.executable, ROOT / "bench/pack.py", BUILD, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A pack with a sound case and a broken one, moved from where it was made."""
    folder = tmp_path_factory.mktemp("pack")
    random = np.random.default_rng(0)
    for name, spec in {"core/sound": "mask = k <= q", "edge/broken": "mask = k <="}.items():
        case = folder / "suite/cases" / name
        case.mkdir(parents=True)
        (case / "spec.attn").write_text(spec)
        save_file({key: random.standard_normal((1, 2, 1, 8), np.float32) for key in "qkv"}, case / "inputs.safetensors")
    (folder / "suite/run").write_text(RUNNER)
    done = pack("--out", folder / "made", "--cases", folder / "suite/cases")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(folder / "suite")
    return (folder / "made").rename(folder / "moved")


class Qualify:
    def __init__(self, entry, out, *options, **environment):
        self.out = out
        self.command = [sys.executable, entry, "--out", out, "--jobs", "1", *options]
        self.environment = {**os.environ, **environment}

    def start(self, *arguments):
        pipe = subprocess.PIPE
        return subprocess.Popen([*self.command, *arguments], env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def __call__(self, *arguments, status=0):
        process = self.start(*arguments)
        output = "".join(process.communicate())
        assert process.returncode == status, output
        return output

    def results(self):
        return json.loads((self.out / "report.json").read_text())["results"]

    def statuses(self):
        return {name: result["status"] for name, result in self.results().items()}


@pytest.fixture
def emulated(packed, tmp_path):
    if not (EMULATOR / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA emulator")
    return Qualify(packed / "qualify", tmp_path / "out", ATTNJIT_EMULATE="sm_80", LD_LIBRARY_PATH=str(EMULATOR))


def only(*texts):
    return [f"--only={text}" for text in texts]


def test_the_packed_program_needs_only_glibc(packed, tmp_path, monkeypatch):
    assert sum(path.stat().st_size for path in packed.rglob("*")) < 50e6
    monkeypatch.setattr("qualification.program.HOME", packed)
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    listing = subprocess.run(["ldd", unpack(tmp_path)], env=environment, capture_output=True, text=True, check=True)
    outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing.stdout) if str(tmp_path) not in path}
    assert "libc.so.6" in outside
    assert all(re.search(r"ld-linux|lib(c|m|mvec|dl|rt|pthread)\.so", name) for name in outside), outside
    assert not [path for path in (tmp_path / "lib").iterdir() if re.search("LLVM|MLIR|attnjit-cpu|nvrtc", path.name)]


def test_the_packer_refuses_without_touching_its_folder(tmp_path):
    done = pack("--out", tmp_path / "out", "--limit-mb", "0.5")
    assert done.returncode == 2 and "must stay under 0.5 MB" in done.stderr
    assert not (tmp_path / "out").exists()
    assert "not a folder of conformance cases" in pack("--out", tmp_path / "out", "--cases", tmp_path).stderr
    (tmp_path / "notes").write_text("mine")
    assert "other than an earlier pack" in pack("--out", tmp_path).stderr
    assert (tmp_path / "notes").read_text() == "mine"


def test_an_interrupted_rehearsal_resumes_and_never_times_the_emulator(emulated):
    first, second = "check: causal, decode, mma", "conformance: core/sound, default"
    arguments = ["--rehearse", *only(first, second, "tune:", "time:")]
    process = emulated.start(*arguments)
    assert process.stdout.readline().split(maxsplit=1) == ["passed", first + "\n"]
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 3
    assert second not in emulated.statuses()

    output = emulated(*arguments)
    assert f"passed  {second}" in output and f"passed  {first}" not in output
    statuses = emulated.statuses()
    assert (statuses.pop(first), statuses.pop(second)) == ("passed", "passed")
    assert set(statuses.values()) == {"skipped"}
    assert {path.name for path in emulated.out.iterdir()} == {"report.json", "report.md"}
    assert "needs --rehearse" in emulated(status=2)


def test_a_failure_leads_the_report_and_a_broken_tool_is_only_noted(emulated, tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text("#!/bin/sh\necho '========= Error: Device not supported'\nexit 1\n")
    sanitizer.chmod(0o755)
    emulated.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    names = [
        "check: causal -Ddtype=f32, decode, mma",
        "conformance: edge/broken, default",
        "memcheck: paged, decode, mma",
    ]
    emulated("--rehearse", *only(*names), status=1)
    assert emulated.statuses() == dict(zip(names, ["skipped", "failed", "error"], strict=True))
    page = (emulated.out / "report.md").read_text()
    assert page.splitlines()[2].startswith("**CORRECTNESS FAILED in 1 task.**")
    assert "Device not supported" in page

    emulated.environment["ATTNJIT_EMULATE"] = "sm_75"
    assert "give another --out" in emulated("--rehearse", status=2)


@pytest.mark.usefixtures("cpu")
def test_timing_uses_the_tuned_config_and_outlives_its_peers(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('this PyTorch is broken')")
    options = ["--rehearse", "--device", "cpu", "--program", PROGRAM, "--tune-seconds", "0.01"]
    qualify = Qualify(ROOT / "bench/qualify", tmp_path / "out", *options, PYTHONPATH=str(tmp_path))
    qualify(*only("decode 2x"))
    tuned, timed = qualify.results().values()
    assert tuned["figures"]["trials"] and (qualify.out / "tuning.db").exists()
    assert timed["figures"]["config_source"] == "tuned"
    assert "timed alone" in timed["detail"] and "this PyTorch is broken" in timed["detail"]


def test_a_hang_is_a_result_but_the_deadline_is_not():
    hang = ["sh", "-c", "sleep 20 & wait"]  # The child would hold the pipes open.
    start = time.monotonic()
    assert correctness.judge(Supervisor(20).run(hang, 0.1, {})).status == "failed"
    with pytest.raises(OutOfTime):
        Supervisor(0.1).run(hang, 20, {})
    assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (0, "========= ERROR SUMMARY: 0 errors", "passed"),
        (1, "attnjit: error: mma differs from the reference\n========= ERROR SUMMARY: 0 errors", "failed"),
        (None, "========= Invalid __global__ write of size 4 bytes", "failed"),
        (0, "========= Warning: Race reported between Write access\n========= RACECHECK SUMMARY: 1 hazard", "failed"),
        (1, "========= Error: Device not supported\n========= ERROR SUMMARY: 2 errors", "error"),
        (None, "========= COMPUTE-SANITIZER", "error"),
    ],
)
def test_a_sanitizers_findings_are_told_from_its_troubles(status, output, expected):
    assert correctness.judge_sanitized(Finished(status, output, "")).status == expected


def test_targets_are_judged_by_the_worst_shape_measured(tmp_path):
    record = Record(tmp_path, Subject("0", "an invented device", "sm_90a", False), [skipped("conformance", "all", "")])
    assert report.targets(record).count("not measured") == 8
    kernel = {"family": "mma", "config": "", "config_source": "tuned", "ms": 2, "tflops": 1}
    for work, figures in {
        "prefill 4x4k": {"peer_ms": {"flash": 3}},
        "prefill 16x1k": {"peer_ms": {"flash": 1, "cuDNN": 9}},
        "decode 16x8k": {"gbps": 90, "copy_gbps": 100},
        "decode 1x8k": {"gbps": 10, "copy_gbps": 100},
    }.items():
        record.results[f"time: {work} bf16 h32 d128"] = Outcome("passed", "", kernel | figures)
    page = report.render(record)
    assert "flash back end | MISSED | 0.500x at worst, over 2 of 8 shapes" in page
    assert "8k keys | met so far | 90.0% at worst, over 1 of 4 shapes" in page
