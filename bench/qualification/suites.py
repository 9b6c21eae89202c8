"""The project's own programs that judge themselves: the test suites and the demo."""

import importlib.util
import re
import sys
import xml.etree.ElementTree as ElementTree
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from .families import FUSED, HOPPER_FAMILIES
from .processes import Finished
from .program import HOME, LISTING_LIMIT, Program
from .tasks import Outcome, Task, judge, skipped

LIMIT = 240
SAMPLED = "every knob's other values"  # Whole, it compiles one kernel after another for longer than the limit.
BACKWARD_GROUP = "backward suites"
SEEDS = 32


@dataclass(frozen=True)
class Suite:
    """One of attnjit_tests."""

    program: Program
    name: str
    rehearsal: bool
    group: str
    hopper_families: Sequence[str] = ()  # Those that it forces.

    def tasks(self, seeds: Sequence[str] = ()) -> list[Task]:
        """One for each test, or for each test and range of seeds."""
        prefix = "" if self.group == self.name else f"{self.name}, "
        if self.hopper_families and not self.program.device.is_hopper:
            return [skipped(self.group, f"{prefix}all", "the device is not sm_90")]
        if not self.program.path.with_name("attnjit_tests").is_file():
            return [skipped(self.group, f"{prefix}all", "there is no attnjit_tests beside the program")]
        listed = self._call(["--list-test-cases", "--reporters=xml"], LISTING_LIMIT, {})
        if listed.status != 0:
            return [Task(self.group, f"{prefix}all", lambda: Outcome("error", listed.complaint))]
        tests = [case.attrib["name"] for case in ElementTree.fromstring(listed.stdout).iter("TestCase")]
        parts = {f", seeds {each}": {"ATTNJIT_SEEDS": each} for each in seeds} or {"": {}}
        tasks = [
            Task(self.group, prefix + test + suffix, partial(self._run, test, variables))
            for test in tests
            for suffix, variables in parts.items()
        ]
        return tasks or [skipped(self.group, f"{prefix}all", "the tests were built without it")]

    def _run(self, test: str, variables: Mapping[str, str]) -> Outcome:
        if dropped := [family for family in self.hopper_families if family in self.program.dropped]:
            return Outcome("skipped", f"{dropped[0]} was dropped")
        whole = "" if self.rehearsal or test == SAMPLED else "1"
        variables = {**variables, "ATTNJIT_TEST_DEVICE": self.program.device.id, "ATTNJIT_FULL": whole}
        done = self._call(["--test-case=" + test.replace(",", r"\,")], LIMIT, variables)
        if (selected := re.search(r"test cases: +(\d+) \|", done.stdout)) and selected[1] != "1":
            return Outcome("error", f"its name selects no single test: {done.complaint}")
        return judge(done)

    def _call(self, options: list[str], limit: float, variables: Mapping[str, str]) -> Finished:
        suite = [self.program.path.with_name("attnjit_tests"), f"--test-suite={self.name}", "--no-intro", "--no-colors"]
        return self.program.supervisor.run([*suite, *options], limit, {**self.program.environment, **variables})


def hopper_tasks(program: Program, rehearsal: bool) -> list[Task]:
    return Suite(program, "hopper", rehearsal, "hopper", HOPPER_FAMILIES).tasks()


def hip_tasks(program: Program, rehearsal: bool) -> list[Task]:
    names = ("driver", "matrix") if program.device.is_hip else ()
    return [task for name in names for task in Suite(program, name, rehearsal, name).tasks()]


def backward_tasks(program: Program, rehearsal: bool) -> list[Task]:
    suite = partial(Suite, program, rehearsal=rehearsal, group=BACKWARD_GROUP)
    on_gpu = program.device.id != "cpu"
    # A seed that is run alone is described in full, so they go in pairs.
    seeds = [f"{first}-{first + 1}" for first in range(0, 2 if rehearsal else SEEDS, 2)]
    return [
        *suite("backward").tasks(),
        *(suite("sweeps").tasks() if on_gpu else [skipped(BACKWARD_GROUP, "sweeps, all", "the device is not a GPU")]),
        *suite("hopper_backward", hopper_families=[FUSED.family]).tasks(),
        *suite("differential_backward").tasks(seeds),
    ]


def demo_task(program: Program) -> Task:
    scripts = [root / "examples/demo/demo.py" for root in (program.scratch, HOME.parent)]
    script = next((script for script in scripts if script.is_file()), None)
    if not script or not all(importlib.util.find_spec(module) for module in ("numpy", "safetensors")):
        return skipped("demo", "SmolLM2", "the demo needs its script, numpy and safetensors")
    command = [sys.executable, script, program.path, "--device", program.device.id]
    return Task("demo", "SmolLM2", lambda: judge(program.supervisor.run(command, LIMIT, program.environment)))
