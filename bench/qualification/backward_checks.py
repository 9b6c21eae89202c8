"""The first checks of the backward pass's kernels."""

from functools import partial

from .conformance import backward_conformance_tasks
from .correctness import SMALL_SHAPES, TINY_SHAPES, checker
from .families import HOPPER_FAMILIES, Forced
from .program import Program
from .repetition import repetition_tasks
from .servers import START_LIMIT
from .tasks import Outcome, Task, judge
from .workloads import BACKWARD, RELATIVE_BIAS

SMOKE = {
    "causal": ("causal", 128),
    "heads of 64": ("causal", 64),
    "heads of 72": ("causal", 72),
    "heads of 256": ("causal", 256),
    "documents": ("documents", 128),
    "a learned bias": (RELATIVE_BIAS, 128),
}


def smoke(program: Program, problem: list[str], forced: Forced, limit: float) -> Outcome:
    """`check` runs the forward pass first. Neither a fault of Hopper's there nor a busy compiler must be blamed."""
    backward = [*problem, BACKWARD, *forced.options]
    calls = [([*each, "--compile-only"], START_LIMIT) for each in (backward, problem)] + [(backward, limit)]
    for arguments, seconds in calls:
        outcome = judge(program.ask("check", *arguments, limit=seconds, excluding=HOPPER_FAMILIES))
        if outcome.status != "passed":
            break
    return outcome


def problems(rehearsal: bool) -> dict[str, list[str]]:
    shape = (TINY_SHAPES if rehearsal else SMALL_SHAPES)["prefill"]
    return {name: [spec, "--shape", f"{shape},head_dim={dim}"] for name, (spec, dim) in SMOKE.items()}


def steps(program: Program, rehearsal: bool, rung: list[Forced], hang_seconds: float, limit: float) -> list[list[Task]]:
    """Each must end before the next starts."""
    first = [
        Task("smoke", f"backward, {name}, {each}", partial(smoke, program, problem, each, hang_seconds), each.family)
        for each in rung
        for name, problem in problems(rehearsal).items()
    ]
    bits = repetition_tasks(program, rehearsal, rung, limit)
    return [first, bits + backward_conformance_tasks(program, rehearsal, rung, limit)]


def default_task(program: Program, rehearsal: bool, limit: float) -> Task:
    """With no family named, a plan runs the self-check first."""
    arguments = [*problems(rehearsal)["causal"], BACKWARD]
    return Task("smoke", "backward, causal, default", partial(checker(program, limit), arguments))
