"""The tasks that tune a workload and time it."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from . import pytorch
from .processes import Finished
from .program import Program
from .pytorch import NoPyTorch, PyTorch
from .servers import Server
from .tasks import Outcome, Task, failure, judge, skipped
from .workloads import Workload

LOADING_LIMIT = 90
ROUNDS = 3


@dataclass(frozen=True)
class Performance:
    program: Program
    torch: PyTorch
    database: Path
    tune_seconds: float
    hang_seconds: float
    rehearsal: bool

    def defaults(self, workloads: list[Workload]) -> list[Task]:
        return self._tasks("default", partial(self.time, tuned=False), workloads)

    def tuned(self, workloads: list[Workload]) -> list[Task]:
        workloads = [each for each in workloads if not each.deterministic]  # That mode reads no record.
        tunable = [each for each in workloads if each.arguments()]
        return self._tasks("tune", self.tune, tunable) + self._tasks("time", partial(self.time, tuned=True), workloads)

    def watchdog(self, workload: Workload) -> list[Task]:
        if not self.program.device.is_hopper:
            return [skipped("watchdog", workload.name, "the device is not sm_90")]
        compare = partial(self.compare, family="wgmma", configs=("watchdog=1", "watchdog=0"))
        return [replace(task, family="wgmma") for task in self._tasks("watchdog", compare, [workload])]

    def tune(self, workload: Workload) -> Outcome:
        options = ["--db", self.database, "--budget", self.tune_seconds, "--timeout", self.hang_seconds, "--json"]
        limit = self.tune_seconds + 10 * self.hang_seconds + LOADING_LIMIT  # What the tuner allows its first trial.
        done = self.program.run("tune", *workload.arguments() or [], *options, limit=limit)
        if not done.stdout.endswith("\n"):
            return Outcome("error", done.complaint)
        (job,) = json.loads(done.stdout)["jobs"]
        # The tuner steps over a config that is wrong, crashes or hangs, but a user can still ask for it.
        bad = [trial for trial in job["trials"] if trial["status"] != "ok"]
        faults = [failure("{family} {config}: {status}: {detail:.300}".format(**trial)) for trial in bad]
        if faults:
            worst = min(faults, key=lambda fault: fault.status != "failed")
            lines = [f"{len(faults)} of {len(job['trials'])} configs", *(fault.detail for fault in faults[:10])]
            return Outcome(worst.status, "\n".join(lines), job)
        return Outcome("passed" if job["winner"] else "error", job["failure"], job)

    def time(self, workload: Workload, tuned: bool) -> Outcome:
        """A peer can take its whole process down, so each further attempt goes without one more."""
        database = self.database if tuned and self.database.exists() else None
        if not workload.peers:
            return self._time_alone(workload, database, "PyTorch has no kernel for it")
        absent: dict[str, str] = {}
        outcome = None
        try:
            while not outcome:
                with self.torch.server(workload.deterministic) as server:
                    outcome = self._time_beside(server, workload, database, absent)
                    if server.is_sound:
                        server.ask({"do": "close"}, pytorch.LIMIT)
        except NoPyTorch as error:
            return self._time_alone(workload, database, str(error))
        if outcome.status == "error":
            return self._time_alone(workload, database, f"timing beside PyTorch broke down: {outcome.detail}")
        if outcome.status != "passed" or outcome.figures["peer_ms"]:
            return outcome
        if not workload.arguments():
            return replace(outcome, detail=f"{outcome.detail}\nno peer ran, so this output is unchecked")
        return self._objection(workload, database) or outcome

    def compare(self, workload: Workload, family: str, configs: Sequence[str]) -> Outcome:
        """Times the configs, interleaved."""
        turns: dict[str, list[float]] = {config: [] for config in configs}
        for config in [*configs] * ROUNDS:
            timed = self._bench(workload, "--family", family, "--config", config)
            if timed.status != "passed":
                return replace(timed, detail=f"{config}: {timed.detail}")
            turns[config].append(timed.figures["ms"])
        ms = {config: statistics.median(times) for config, times in turns.items()}
        found = (f"{family} {config}: {each:.4g} ms ({each / ms[configs[-1]]:.3f}x)" for config, each in ms.items())
        return Outcome("passed", "\n".join(found), {"turns_ms": turns})

    def _tasks(self, group: str, work: Callable[[Workload], Outcome], workloads: list[Workload]) -> list[Task]:
        if self.program.device.is_emulated:
            return [skipped(group, each.name, "an emulator's timings mean nothing") for each in workloads]
        return [Task(group, each.name, partial(work, each)) for each in workloads]

    def _time_beside(
        self, server: Server, workload: Workload, database: Path | None, absent: dict[str, str]
    ) -> Outcome | None:
        """None if a peer broke the process. `absent` gains each peer that cannot run, and why."""

        def ask(do: str, **arguments: object) -> Outcome:
            return figures_of(server.ask({"do": do, **arguments}, pytorch.LIMIT))

        opened = ask("open", workload=asdict(workload), database=str(database or ""), rehearsal=self.rehearsal)
        if opened.status != "passed":
            return replace(opened, status="error")
        if (kernel := ask("run_attnjit")).status != "passed":
            return kernel
        wanted = [peer for peer in workload.peers if peer not in absent]
        differing = {}
        for peer in wanted:
            if (verdict := ask("admit", peer=peer)).status != "passed":
                absent[peer] = verdict.detail
                return None
            if "refusal" in verdict.figures:
                absent[peer] = verdict.figures["refusal"]
            if "difference" in verdict.figures:
                differing[peer] = verdict.figures["difference"]
        notes = "\n".join(f"{peer} was left out: {reason}" for peer, reason in (differing | absent).items())
        if differing and all(peer in differing or peer in absent for peer in wanted):
            return Outcome("failed", f"no peer agrees with {kernel.figures['family']}\n{notes}")
        # Every side has run once, so nothing tells whose fault a later breakdown is.
        if (timed := ask("take_turns")).status != "passed":
            return replace(timed, status="error")
        return Outcome("passed", f"{kernel.detail}\n{notes}".strip(), kernel.figures | timed.figures)

    def _time_alone(self, workload: Workload, database: Path | None, reason: str) -> Outcome:
        if not workload.arguments():
            return Outcome("skipped", f"only PyTorch makes its inputs, and {reason}")
        timed = self._objection(workload, database) or self._bench(workload, *database_options(database))
        return replace(timed, detail=f"{timed.detail}\ntimed alone: {reason}".strip())

    def _objection(self, workload: Workload, database: Path | None) -> Outcome | None:
        """Where no peer vouches for the output, the float64 reference decides."""
        arguments = workload.arguments() or []
        checked = judge(self.program.ask("check", *arguments, *database_options(database), limit=LOADING_LIMIT))
        return None if checked.status == "passed" else checked

    def _bench(self, workload: Workload, *options: object) -> Outcome:
        options += ("--json", "--time", "10ms" if self.rehearsal else "200ms")
        return figures_of(self.program.ask("bench", *workload.arguments() or [], *options, limit=LOADING_LIMIT))


def figures_of(done: Finished) -> Outcome:
    """A warning, such as that of a failed self-check, is passed on and costs no timing."""
    if done.status != 0:
        return judge(done)
    warnings = [line for line in done.stderr.splitlines() if line.startswith("attnjit: warning: ")]
    return Outcome("passed", "\n".join(warnings), json.loads(done.stdout) or {})


def database_options(database: Path | None) -> list[object]:
    return ["--db", database] if database else []
