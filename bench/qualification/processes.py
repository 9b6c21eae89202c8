"""Runs commands so that none outlives its own limit or the call's deadline."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

POLL_SECONDS = 0.1


class OutOfTime(Exception):
    """The call is over. The work that was cut short says nothing, and is left for the next call."""


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if it ran past its own limit.
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def complaint(self) -> str:
        """How it ended, with both ends of what it printed: compilers put the cause first, and Python last."""
        text = self.output.strip()
        excerpt = text if len(text) <= 2000 else f"{text[:1000]}\n[...]\n{text[-1000:]}"
        ending = "no answer within its time limit" if self.status is None else f"exit {self.status}"
        return f"{ending}: {excerpt}" if excerpt else ending


class Supervisor:
    """Thread-safe."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def stop(self) -> None:
        self._deadline = time.monotonic()

    def run(self, command: Sequence[object], limit: float, environment: Mapping[str, str]) -> Finished:
        """`environment` adds to this process's own."""
        if self.seconds_left <= 0:
            raise OutOfTime
        give_up = time.monotonic() + limit
        with subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,  # So that its children can be ended with it.
        ) as process:
            while time.monotonic() < min(give_up, self._deadline):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    stdout, stderr = process.communicate(timeout=POLL_SECONDS)
                    return Finished(process.returncode, stdout, stderr)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if self.seconds_left <= 0:
                raise OutOfTime
            return Finished(None, *process.communicate())
