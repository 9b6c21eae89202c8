import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from safetensors.numpy import save_file

sys.path.insert(0, str(ROOT / "bench"))
from qualification import correctness, kernel_cache, repetition, report
from qualification.families import Forced, reason_to_drop
from qualification.performance import Performance
from qualification.processes import Finished, OutOfTime, Supervisor
from qualification.program import Program, unpack
from qualification.record import Record, Subject
from qualification.servers import CannotStart, Pool
from qualification.tasks import Outcome, Stage, Task, judge, skipped
from qualification.visit import Visit
from qualification.workloads import DETERMINISTIC_TRAINING, RELATIVE_BIAS, TRAINING, tiers

BUILD = PROGRAM.parents[1]
EMULATOR = BUILD / "emulator/cuda"
PREFILL, DECODE, *_ = WORKLOADS = [each for tier in tiers(rehearsal=True) for each in tier]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="qualify and its packer are for Linux")

# Stands in for a conformance suite's runner, but compares nothing.
RUNNER = """
import subprocess, sys, tempfile
program, _, case, _, *options = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    files = [f"{case}/spec.attn", "-i", f"{case}/inputs.safetensors", "-o", f"{scratch}/out"]
    sys.exit(subprocess.run([program, "run", *files, *options]).returncode)
"""


# Stands in for ncu, with the columns that version 2025.3 prints.
NCU = r"""#!/bin/sh
case "$*" in "--clock-control none "*) ;; *) exit 9 ;; esac
while [ "$1" != --log-file ]; do shift; done
cat >"$2" <<END
==PROF== Connected to process 1
"ID","Kernel Name","Section Name","Body Item Label","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","attend","GPU Speed Of Light Throughput","","Duration","us","1,234.50",
"0","attend","Warp State Statistics","Warp State (All Cycles)","Stall Barrier","inst","2.5",
"0","attend","SpeedOfLight","","","","","SOLBottleneck"
"1","attend","GPU Speed Of Light Throughput","","Duration","us","7",
END
shift 2
while [ "$1" = --section ]; do shift 2; done
exec "$@"
"""


def pack(*arguments):
    command = [sys.executable, ROOT / "bench/pack.py", BUILD, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A pack with a sound case and a broken one, and one of the backward pass, moved from where it was made."""
    folder = tmp_path_factory.mktemp("pack")
    random = np.random.default_rng(0)
    backward = "kind = backward\nnormalize = none"
    specs = {"cases/core/sound": "mask = k <= q", "cases/edge/broken": "mask = k <=", "extended/backward/f32": backward}
    for name, spec in specs.items():
        case = folder / "suite" / name
        case.mkdir(parents=True)
        (case / "spec.attn").write_text(spec)
        keys = [*"qkv", "out", "grad_out"] if spec == backward else "qkv"
        save_file({key: random.standard_normal((1, 2, 1, 8), np.float32) for key in keys}, case / "inputs.safetensors")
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


@pytest.fixture
def program(cpu, tmp_path):
    opened = Program(PROGRAM, "cpu", tmp_path, Supervisor(600))
    yield opened
    opened.batches.close()


def add_tool(qualify, folder, name, script):
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    qualify.environment["PATH"] = f"{folder}:{os.environ['PATH']}"


def only(*texts):
    return [f"--only={text}" for text in texts]


def test_the_pack_needs_only_glibc(packed, tmp_path, monkeypatch):
    assert sum(path.stat().st_size for path in packed.rglob("*")) < 50e6
    monkeypatch.setattr("qualification.program.HOME", packed)
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path / "python")}
    for binary in (unpack(tmp_path), tmp_path / "bin/attnjit_tests", *tmp_path.glob("python/attnjit/*.so")):
        listing = subprocess.run(["ldd", binary], env=environment, capture_output=True, text=True, check=True)
        outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing.stdout) if str(tmp_path) not in path}
        assert "libc.so.6" in outside
        assert all(re.search(r"ld-linux|lib(c|m|mvec|dl|rt|pthread)\.so", name) for name in outside), outside
    if (BUILD / "python").exists():
        script = f"import attnjit; attnjit.compile('causal'); assert attnjit.__file__.startswith('{tmp_path}')"
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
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
    first, second = "conformance: core/sound, default", "check: causal, decode, mma"
    arguments = ["--rehearse", *only(first, second, "tune:", "time:")]
    process = emulated.start(*arguments)
    assert next(line for line in process.stdout if not line.startswith("skipped")) == f"passed  {first}\n"
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 3
    assert second not in emulated.statuses()

    # The next machine has only a read-only copy of the results.
    earlier = emulated.out.rename(emulated.out.with_name("earlier"))
    with zipfile.ZipFile(earlier / "kernels.zip") as archive:
        compiled = set(archive.namelist())
    for file in earlier.iterdir():
        file.chmod(0o444)
    output = emulated(*arguments, "--from", earlier)
    with zipfile.ZipFile(emulated.out / "kernels.zip") as archive:
        assert compiled and compiled < set(archive.namelist())
    assert f"passed  {second}" in output and f"passed  {first}" not in output
    statuses = emulated.statuses()
    assert (statuses.pop(first), statuses.pop(second)) == ("passed", "passed")
    assert set(statuses.values()) == {"skipped"}
    assert {path.name for path in emulated.out.iterdir()} == {"report.json", "report.md", "kernels.zip"}
    assert "needs --rehearse" in emulated(status=2)


def test_a_failure_leads_the_report_and_a_broken_tool_is_only_noted(emulated, tmp_path):
    add_tool(emulated, tmp_path, "compute-sanitizer", "#!/bin/sh\necho '===== Error: Device not supported'\nexit 1\n")
    statuses = {
        "conformance: edge/broken, default": "failed",
        "check: causal -Ddtype=f32, decode, mma": "skipped",
        "memcheck: paged, decode, mma": "error",
    }
    emulated("--rehearse", *only(*statuses), status=1)
    assert emulated.statuses() == statuses
    page = (emulated.out / "report.md").read_text()
    assert page.splitlines()[2].startswith("**CORRECTNESS FAILED in 1 task.**")
    assert "Device not supported" in page and "spec.attn:1:" in page


def test_hopper_has_its_suite_and_its_profiles(emulated, tmp_path):
    emulated.environment["ATTNJIT_EMULATE"] = "sm_90a"
    add_tool(emulated, tmp_path, "ncu", NCU)
    names = [f"ncu: {DECODE.name}", "hopper: the self-check passes, and leaves a capture intact"]
    emulated("--rehearse", *only(*names))
    assert emulated.statuses() == dict.fromkeys(names, "passed")
    metrics = {"Duration": "1,234.50 us", "Warp State (All Cycles): Stall Barrier": "2.5 inst"}
    assert emulated.results()[names[0]]["figures"] == {"attend": metrics}
    assert "attend: Duration 1,234.50 us" in (emulated.out / "report.md").read_text()


def test_an_amd_gpu_has_its_own_families_and_suites(packed, tmp_path, emulated_hip):
    qualify = Qualify(packed / "qualify", tmp_path / "out", "--device", "hip", "--rehearse", **emulated_hip("gfx1201"))
    names = [
        "start: the first kernel",
        "smoke: decode, matrix",
        "smoke: backward, heads of 64, portable_backward",
        "conformance: core/sound, default",
        "driver: a captured graph gives the new answer when the lengths change",
    ]
    qualify(*only(*names, "memcheck"))
    assert qualify.statuses() == dict.fromkeys(names, "passed") | {"memcheck: all": "skipped"}
    assert "# Rehearsal on attnjit emulator gfx1201" in (qualify.out / "report.md").read_text()
    targets = report.targets(Record(tmp_path, Subject("0", "", "gfx942", False), [skipped("conformance", "all", "")]))
    assert "flash back end" in targets and not re.search("H100|cuDNN|TFLOP", targets)


def test_the_backward_kernels_are_checked_safest_first(emulated):
    emulated.environment["ATTNJIT_EMULATE"] = "sm_90a"
    statuses = {
        "conformance: backward/f32, portable_backward": "passed",
        "conformance: backward/f32, mma_backward": "skipped",
        "bits: backward, causal, wgmma_backward fused=0": "passed",
        "default: deterministic backward prefill 2x128 bf16 h64 d128": "skipped",
        "smoke: backward, a learned bias, wgmma_backward fused=1": "skipped",
        "backward suites: hopper_backward, the fused sweep is the default, but not in deterministic mode": "passed",
    }
    emulated("--rehearse", *only(*statuses))
    assert list(emulated.statuses().items()) == list(statuses.items())
    assert "wgmma_backward fused=0" in emulated.results()["bits: backward, causal, wgmma_backward fused=0"]["detail"]


def test_a_backward_family_that_hangs_is_dropped(cpu, tmp_path):
    (faults := tmp_path / "faults").mkdir()
    (faults / "hang").write_text("func.func @wavefront(")
    options = ["--rehearse", "--device", "cpu", "--program", BUILD / "bin/faulty_attnjit", "--hang-seconds", "1"]
    qualify = Qualify(ROOT / "bench/qualify", tmp_path / "out", *options, ATTNJIT_TEST_FAULTS=str(faults))
    qualify(*only("smoke: backward, heads of", "bits: backward, causal"), status=1)
    hung, dropped = "no answer within its time limit", "wavefront was dropped: it timed out 2 times"
    assert [result["detail"] for result in qualify.results().values()] == [hung, hung, dropped, dropped]


def test_one_bit_that_differs_in_one_run_is_a_failure(program, monkeypatch):
    sound, runs = program.ask, []

    def unsteady(*arguments, limit):
        done = sound(*arguments, limit=limit)
        if arguments[0] == "run" and "--deterministic" in arguments:
            runs.append(path := arguments[arguments.index("-o") + 1])
            if len(runs) == repetition.RUNS:
                tensors = repetition.load(path)
                dtype, shape, data = tensors["grad_table"]
                repetition.save(tensors | {"grad_table": (dtype, shape, bytes([data[0] ^ 1]) + data[1:])}, path)
        return done

    monkeypatch.setattr(program, "ask", unsteady)
    outcome = repetition.repeat(program, RELATIVE_BIAS, repetition.TINY_SIZES, Forced("wavefront"), 60)
    assert outcome == Outcome("failed", "5 runs gave different bits in grad_table")


def test_a_missing_compiler_records_nothing(emulated):
    emulated.environment["ATTNJIT_NVRTC"] = "/nowhere/libnvrtc.so"
    assert "NVRTC" in emulated("--rehearse", status=2)
    assert not emulated.out.exists()


def test_planted_faults_are_reported_and_the_timings_still_come(attnjit, cpu, tmp_path):
    faults = tmp_path / "faults"
    faults.mkdir()
    (faults / "hang").write_text("func.func @streaming(")
    (tmp_path / "torch.py").write_text("raise ImportError('this PyTorch is broken')")
    options = ["--rehearse", "--device", "cpu", "--program", BUILD / "bin/faulty_attnjit", "--hang-seconds", "3"]
    environment = {"ATTNJIT_TEST_FAULTS": str(faults), "PYTHONPATH": str(tmp_path)}
    qualify = Qualify(ROOT / "bench/qualify", tmp_path / "out", *options, **environment)

    def plant(fault, *arguments):
        attnjit("emit", *arguments, "--device", "cpu", "--family", "blocked", "-o", "emitted")
        shutil.copy(tmp_path / "emitted/blocked.mlir", faults / fault)

    plant("compiler-crash", "causal", "--shape", correctness.TINY_SHAPES["prefill"] + ",head_dim=96")
    # However short its budget, the tuner tries the stored winner, so those are the ones to spoil.
    qualify.out.mkdir()
    for fault, workload in {"idle": PREFILL, "crash": DECODE}.items():
        plant(fault, *workload.arguments(), "--config", "tile_k=40")
        attnjit("tune", *workload.arguments(), "--device", "cpu", "--trials", "1", "--db", fault)
        (winner,) = attnjit("db", "export", fault, "--tables", "winners").stdout.splitlines()
        (tmp_path / "winner").write_text(json.dumps(json.loads(winner) | {"family": "blocked", "config": "tile_k=40"}))
        attnjit("db", "import", "winner", "--db", qualify.out / "tuning.db")

    smoke = only("smoke: prefill", "smoke: decode", "smoke: heads of 96", "smoke: f32 queries")
    qualify(*smoke, *only(PREFILL.name, DECODE.name), status=1)
    results = qualify.results()
    failures = {name: result["detail"] for name, result in results.items() if result["status"] == "failed"}
    assert ": wrong: " in failures.pop(f"tune: {PREFILL.name}")
    assert ": crashed: " in failures.pop(f"tune: {DECODE.name}")
    assert failures == {
        "smoke: heads of 96, blocked": "died: Segmentation fault",
        "smoke: prefill, streaming": "no answer within its time limit",
        "smoke: decode, streaming": "no answer within its time limit",
    }
    assert results["smoke: f32 queries, blocked"]["status"] == "passed"
    assert results["smoke: heads of 96, streaming"]["detail"] == "streaming was dropped: it timed out 2 times"
    page = (qualify.out / "report.md").read_text()
    assert "`streaming`: it timed out 2 times" in page
    for workload in (PREFILL, DECODE):
        assert page.count(f"| {workload.name} | ") == 2
        for group, source in {"default": "heuristic", "time": "tuned"}.items():
            timed = results[f"{group}: {workload.name}"]
            assert (timed["figures"]["family"], timed["figures"]["config_source"]) == ("blocked", source)
            assert "timed alone" in timed["detail"] and "this PyTorch is broken" in timed["detail"]

    # The failures end the loop only once nothing is pending, and a mended family runs again.
    qualify(*only("check: "), "--minutes", "0.03", status=3)
    (faults / "hang").unlink()
    qualify(*smoke, *only(f"default: {DECODE.name}"), "--retry", status=1)
    assert qualify.statuses()["smoke: heads of 96, streaming"] == "passed"
    assert qualify.results()[f"default: {DECODE.name}"]["figures"]["family"] == "streaming"


def test_a_family_that_fails_only_some_smoke_tests_stays():
    plan = [Task("smoke", name, None, "wgmma") for name in "abcd"]

    def reason(*statuses):
        return reason_to_drop("wgmma", plan, {t.name: Outcome(s) for t, s in zip(plan, statuses, strict=False)})

    assert reason("failed", "failed", "failed", "passed") is None
    assert reason("failed", "failed", "failed") is None
    assert reason("failed", "failed", "skipped", "skipped") == "it passed no smoke test"


def test_a_process_serves_until_a_case_fails():
    script = """
import json, os, sys
for line in sys.stdin:
    print(json.dumps({"status": json.loads(line)["status"], "output": str(os.getpid())}), flush=True)
"""
    pool = Pool([sys.executable, "-c", script], {"status": 0}, Supervisor(60))
    servers = []
    for status in (0, 2, 1, 0):
        with pool.lend({}) as server:
            servers.append(server.ask({"status": status}, 60).stdout)
    pool.close()
    assert servers[0] == servers[1] == servers[2] != servers[3]


def test_no_task_ends_or_blocks_the_visit(program, tmp_path):
    def endless():
        return judge(program.supervisor.run(["sleep", "60"], 60, {}))

    def unstartable():
        raise CannotStart("the device is gone")

    works = {"buggy": lambda: 1 / 0, "endless": endless, "late": lambda: Outcome("passed"), "unstartable": unstartable}
    plan = [Task("conformance", name, work) for name, work in works.items()]
    record = Record(tmp_path, Subject("0", "a CPU", "any", True), plan)
    visit = Visit(program, record, [])
    program.supervisor = Supervisor(1)
    visit.run(Stage(plan))
    assert ["ZeroDivisionError" in each.detail for each in record.having("error").values()] == [True, False]
    assert record.pending(plan) == plan[2:]
    program.supervisor = Supervisor(60)
    visit.run(Stage(plan))
    assert record.pending(plan) == plan[3:]


def test_another_model_or_program_adds_to_the_results(tmp_path):
    plan = [skipped(group, "all", "") for group in ("conformance", "time")]

    def visit(program, model):
        record = Record(tmp_path, Subject(program, model, "sm_90a", False), plan)
        pending = record.pending(plan)
        record.results |= {task.name: Outcome("failed", f"{program} on {model}", device=model) for task in pending}
        record.save()
        return [task.group for task in pending], report.render(record)

    assert visit("old", "A")[0] == ["conformance", "time"]
    pending, page = visit("old", "B")
    assert pending == ["time"] and "Some checks ran on A." in page
    assert visit("new", "B")[0] == ["conformance", "time"]
    pending, page = visit("old", "A")
    assert not pending and all(text in page for text in ("old on A", "old on B", "new on B"))


def test_the_kernels_that_are_carried_are_the_newest_that_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "MOST_BYTES", 2500)
    (tmp_path / "made").mkdir()
    for age, name in enumerate("bca"):
        (tmp_path / "made" / name).write_bytes(os.urandom(1000))
        os.utime(tmp_path / "made" / name, (0, 1e9 - age))
    kernel_cache.save(tmp_path / "made", tmp_path)
    kernel_cache.restore(tmp_path, tmp_path / "restored")
    assert {file.name for file in (tmp_path / "restored").iterdir()} == {"b", "c"}
    (tmp_path / "kernels.zip").write_text("cut short")
    kernel_cache.restore(tmp_path, tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_configs_are_timed_interleaved(program, tmp_path):
    performance = Performance(program, None, tmp_path / "tuning.db", 1, 1, rehearsal=True)
    turns = performance.compare(PREFILL, "blocked", ["tile_k=32", "tile_k=64"]).figures["turns_ms"]
    assert {config: len(times) for config, times in turns.items()} == {"tile_k=32": 3, "tile_k=64": 3}


def test_work_is_counted_as_the_command_line_counts_it(program):
    for workload in (each for each in WORKLOADS if each.peers and each.arguments()):
        timed = json.loads(program.ask("bench", *workload.arguments(), "--json", "--time=1ms", limit=60).stdout)
        counted = (timed["tflops"] * timed["ms"] * 1e9, timed["gbps"] * timed["ms"] * 1e6)
        assert workload.work() == pytest.approx(counted), workload.name


def test_a_hang_is_a_result_but_the_deadline_is_not():
    hang = ["sh", "-c", "sleep 20 & wait"]  # The child would hold a pipe open.
    start = time.monotonic()
    assert judge(Supervisor(20).run(hang, 0.1, {})).status == "failed"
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
    assert report.targets(record).count("not measured") == 13
    kernel = {"family": "mma", "config": "", "config_source": "tuned", "ms": 2, "tflops": 1}
    for work, figures in {
        "prefill 4x4k": {"peer_ms": {"flash": 3}},
        "prefill 16x1k": {"peer_ms": {"flash": 1, "cuDNN": 9}},
        "decode 16x8k": {"gbps": 90, "copy_gbps": 100},
        "decode 1x8k": {"gbps": 10, "copy_gbps": 100},
    }.items():
        record.results[f"time: {work} bf16 h32 d128"] = Outcome("passed", "", kernel | figures)
    for name, figures in {
        f"default: {TRAINING.name}": {"tflops": 400, "peer_ms": {"flash": 0.2, "cuDNN": 1}},
        f"time: {TRAINING.name}": {"tflops": 540, "peer_ms": {"flash": 0.2, "cuDNN": 2.2}},
        f"default: {DETERMINISTIC_TRAINING.name}": {"tflops": 440, "peer_ms": {"flash": 4}},
        "time: backward bias 4x4k bf16 h32 d128": {"peer_ms": {"FlexAttention": 2.9}},
    }.items():
        record.results[name] = Outcome("passed", "", kernel | figures)
    page = report.render(record)
    assert "The backward pass at least matches cuDNN | met | 1.100x" in page
    assert "543 TFLOP/s | MISSED | 540 TFLOP/s" in page and "438 TFLOP/s | met | 440 TFLOP/s" in page
    assert "deterministic backward pass at least matches cuDNN | not measured" in page
    assert "1.5x FlexAttention | MISSED | 1.450x" in page
    assert "flash back end | MISSED | 0.500x at worst, over 2 of 8 shapes" in page
    assert "8k keys | met so far | 90.0% at worst, over 1 of 6 shapes" in page
