"""The tasks that tune a workload and time it."""

import importlib.util
import json
import os
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from .processes import Finished, OutOfTime
from .program import HOME, Program
from .tasks import Outcome, Task, skipped
from .workloads import Workload

FLASH, CUDNN, FLEX, ANY_SDPA, TOP_K = "flash", "cuDNN", "FlexAttention", "SDPA", "matmul, topk"
# In seconds. All attempts at one timing must fit in one call, or a hang would never be recorded.
LOADING_LIMIT = 90
PEER_LIMIT = 180


def peers_of(workload: Workload) -> list[str]:
    if workload.kind == "indexer":
        return [TOP_K]
    # FlexAttention takes long to compile, so it is timed only where SDPA cannot skip what the mask hides.
    if workload.kind in ("window-softcap", "documents", "skewed"):
        return [FLEX]
    # Neither flash nor cuDNN is known to take MLA's heads, so there SDPA may also choose for itself.
    return [FLASH, CUDNN, *([ANY_SDPA] if workload.kind == "mla" else [])]


@dataclass(frozen=True)
class TimingJob:
    """What `peer_timing` is told, as JSON."""

    workload: Workload
    peers: list[str]
    program: str
    device: str
    database: str
    environment: dict[str, str]
    folder: str
    rehearsal: bool


@dataclass(frozen=True)
class Performance:
    program: Program
    database: Path
    tune_seconds: float
    rehearsal: bool

    def tasks(self, workloads: list[Workload]) -> list[Task]:
        steps = [("tune", self.tune, each) for each in workloads if each.arguments()]
        steps += [("time", self.time, each) for each in workloads]
        if self.program.device.is_emulated:
            return [skipped(group, each.name, "an emulator's timings mean nothing") for group, _, each in steps]
        return [Task(group, each.name, partial(work, each)) for group, work, each in steps]

    def tune(self, workload: Workload) -> Outcome:
        supervisor = self.program.supervisor
        if supervisor.seconds_left < self.tune_seconds:
            supervisor.stop()  # Or what comes next would be timed untuned.
            raise OutOfTime
        options = ["--db", self.database, "--budget", f"{self.tune_seconds}s"]
        done = self.program.run("tune", *workload.arguments() or [], *options, limit=self.tune_seconds + LOADING_LIMIT)
        trials = [line for line in done.stderr.splitlines() if line.startswith("[")]
        # The tuner steps over a config that is wrong or crashes, but a user can still ask for it.
        if faults := [trial for trial in trials if ": failed: " in trial]:
            return Outcome("failed", "\n".join(faults[:10]), {"trials": trials})
        if done.status != 0:
            return Outcome("error", done.complaint, {"trials": trials})
        return Outcome("passed", done.stdout.strip(), {"trials": trials})

    def time(self, workload: Workload) -> Outcome:
        """A peer can take its whole process down, so each further attempt has fewer."""
        if not workload.has_peer:
            return self._time_alone(workload, "PyTorch has no kernel for it")
        if self.program.device.is_webgpu:
            return self._time_alone(workload, "PyTorch has no WebGPU device")
        if not all(importlib.util.find_spec(module) for module in ("torch", "safetensors")):
            return self._time_alone(workload, "the peers need PyTorch and safetensors")
        peers = peers_of(workload)
        trouble = ""
        for attempt in (peers, [FLASH]):
            done = self._time_beside(workload, attempt)
            if done.status == 0:
                outcome = Outcome(**json.loads(done.stdout.splitlines()[-1]))
                return replace(outcome, detail=f"{outcome.detail}\n{trouble}".strip())
            trouble = trouble or f"timing beside {', '.join(attempt)} broke down: {done.complaint}"
        return self._time_alone(workload, trouble)

    def _time_beside(self, workload: Workload, peers: list[str]) -> Finished:
        program = self.program
        with tempfile.TemporaryDirectory(dir=program.scratch) as folder:
            job = TimingJob(
                workload=workload,
                peers=peers,
                program=str(program.path),
                device=program.device.id,
                database=str(self.database),
                environment=program.environment,
                folder=folder,
                rehearsal=self.rehearsal,
            )
            command = [sys.executable, "-m", "qualification.peer_timing", json.dumps(asdict(job))]
            search = os.pathsep.join(filter(None, [str(HOME), os.environ.get("PYTHONPATH")]))
            return program.supervisor.run(command, PEER_LIMIT, {"PYTHONPATH": search})

    def _time_alone(self, workload: Workload, reason: str) -> Outcome:
        arguments = workload.arguments()
        if not arguments:
            return Outcome("skipped", f"only PyTorch makes its inputs, and {reason}")
        options = ["--db", self.database, "--json", "--time", "10ms" if self.rehearsal else "500ms"]
        done = self.program.run("bench", *arguments, *options, limit=LOADING_LIMIT)
        if done.status != 0:
            return Outcome("error", done.complaint)
        return Outcome("passed", f"timed alone: {reason}", json.loads(done.stdout))
