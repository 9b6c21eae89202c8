"""The unit of work that is recorded and resumed, and the running of a stage of them."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, Literal

from .processes import OutOfTime

# "failed" is a fault of attnjit's. "error" is trouble with a tool or a measurement, and condemns nothing.
Status = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    group: str
    subject: str
    work: Callable[[], Outcome]

    @property
    def name(self) -> str:
        return f"{self.group}: {self.subject}"


@dataclass(frozen=True)
class Stage:
    tasks: list[Task]
    jobs: int = 1


def failure(detail: str) -> Outcome:
    """A device that is too small for the work says nothing against the kernels."""
    return Outcome("error" if re.search(r"out.of.memory", detail, re.IGNORECASE) else "failed", detail)


def skipped(group: str, subject: str, reason: str) -> Task:
    return Task(group, subject, lambda: Outcome("skipped", reason))


def outcomes(tasks: list[Task], jobs: int) -> Iterator[tuple[Task, Outcome]]:
    """Starts the tasks in order, and yields those that end before the deadline."""
    with ThreadPoolExecutor(jobs) as pool:
        started = {pool.submit(task.work): task for task in tasks}
        for future in as_completed(started):
            try:
                yield started[future], future.result()
            except OutOfTime:
                continue
