"""The unit of work that is recorded and resumed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .processes import Finished
from .servers import REFUSED

# "failed" is a fault of attnjit's. "error" is trouble with a tool or a measurement, and condemns nothing.
Status = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    hung: bool = False
    without: list[str] = field(default_factory=list)  # The families that had been dropped.
    device: str = ""  # The model that it ran on.


@dataclass(frozen=True)
class Task:
    group: str
    subject: str
    work: Callable[[], Outcome]
    family: str = ""  # The one that it forces.

    @property
    def name(self) -> str:
        return f"{self.group}: {self.subject}"

    @property
    def holds_for_architecture(self) -> bool:
        """Models of one architecture run the same code, so only measurements are made on each."""
        return self.group not in ("start", "smoke", "default", "watchdog", "tune", "time", "ncu")


@dataclass(frozen=True)
class Stage:
    tasks: list[Task]
    jobs: int = 1


def failure(detail: str) -> Outcome:
    """A device that is too small for the work says nothing against the kernels."""
    return Outcome("error" if re.search(r"out.of.memory", detail, re.IGNORECASE) else "failed", detail)


def judge(done: Finished) -> Outcome:
    if done.status is None:
        return Outcome("failed", done.complaint, hung=True)
    if done.status == REFUSED and "does not apply" in done.stderr:
        return Outcome("skipped", "the family does not apply")
    # After a failed self-check the answer is right, but it is another family's.
    if done.status != 0 or "failed its self-check" in done.stderr:
        return failure(done.complaint)
    return Outcome("passed", done.stdout.strip())


def skipped(group: str, subject: str, reason: str) -> Task:
    return Task(group, subject, lambda: Outcome("skipped", reason))
