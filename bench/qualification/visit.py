"""Works through the stages, and keeps the record and the reports up to date."""

import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from . import report
from .families import droppable, reason_to_drop
from .processes import OutOfTime
from .program import Program
from .record import Record, replace_file
from .servers import CannotStart
from .tasks import Outcome, Stage, Task

PUBLISH_SECONDS = 3  # The reports grow to megabytes, and hundreds of checks end each minute.
MOST_OF_A_CALL = 0.75


class Visit:
    def __init__(self, program: Program, record: Record, kept: list[str]) -> None:
        self._program = program
        self._record = record
        self._droppable = [family for family in droppable(program.device) if family not in kept]
        self._lock = threading.Lock()
        self._review_families()
        self.publish()

    def run(self, stage: Stage) -> None:
        if not (tasks := self._record.pending(stage.tasks)):
            return
        with ThreadPoolExecutor(stage.jobs) as pool:
            list(pool.map(self._carry_out, tasks))
        if stage.jobs > 1:
            self._program.batches.close()  # Each holds a context's worth of the device's memory.
        self.publish()

    def publish(self) -> None:
        self._record.save()
        replace_file(self._record.path.with_suffix(".md"), report.render(self._record))
        self._published = time.monotonic()

    def _carry_out(self, task: Task) -> None:
        without = sorted(self._program.dropped)
        if not (outcome := self._attempt(task)):
            return
        with self._lock:
            without = [] if task.family and task.family not in without else without
            self._record.results[task.name] = replace(outcome, without=without, device=self._program.device.name)
            if outcome.status == "failed" or task.group == "smoke":
                self._review_families()
            is_check = task.group in ("check", "conformance")
            if not is_check or outcome.status == "failed" or time.monotonic() > self._published + PUBLISH_SECONDS:
                self.publish()
            print(f"{outcome.status:<8}{task.name}", flush=True)

    def _attempt(self, task: Task) -> Outcome | None:
        """None leaves the task for the next call."""
        supervisor = self._program.supervisor
        began = time.monotonic()
        try:
            supervisor.check()
            if reason := self._program.dropped.get(task.family):
                return Outcome("skipped", f"{task.family} was dropped: {reason}")
            return task.work()
        except OutOfTime:
            # Or it would start again in every call, and nothing after it would ever run.
            if time.monotonic() - began > MOST_OF_A_CALL * supervisor.seconds:
                return Outcome("error", "it outlasted a call; give --retry and more --minutes")
        except CannotStart as error:
            # Every task from here on would meet the same broken device, and the next call may have another.
            print(f"qualify: stopping, since attnjit has ceased to start: {error}", file=sys.stderr)
            supervisor.stop()
        except Exception:
            return Outcome("error", traceback.format_exc())
        return None

    def _review_families(self) -> None:
        reasons = {each: reason_to_drop(each, self._record.plan, self._record.results) for each in self._droppable}
        self._program.dropped = self._record.dropped = {each: reason for each, reason in reasons.items() if reason}
