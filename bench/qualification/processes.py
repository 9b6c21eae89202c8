"""Runs commands so that none outlives its own limit or the call's deadline."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

POLL_SECONDS = 0.1
DYING_SECONDS = 3  # A process can be stuck in a GPU's driver, beyond the reach of any signal.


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
        if self.status is None:
            ending = "no answer within its time limit"
        else:
            ending = f"exit {self.status}" if self.status >= 0 else f"died: {signal.strsignal(-self.status)}"
        return f"{ending}: {excerpt}" if excerpt else ending


class Log:
    """A file for a child's output. Unlike a pipe it never fills, and no grandchild can hold it open."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offset = 0

    def news(self) -> str:
        text = os.pread(self.file.fileno(), os.fstat(self.file.fileno()).st_size - self._offset, self._offset)
        self._offset += len(text)
        return text.decode(errors="replace")


class Child:
    """A process and all that it starts. `environment` adds to this process's own."""

    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str], stdin: int, stdout: int | IO[bytes]
    ) -> None:
        self.errors = Log()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **environment},
            stdin=stdin,
            stdout=stdout,
            stderr=self.errors.file,
            bufsize=0,
            start_new_session=True,
        )

    def ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.kill()
        self.ends_within(DYING_SECONDS)
        for file in filter(None, (self.process.stdin, self.process.stdout, self.errors.file)):
            file.close()


class Supervisor:
    """Thread-safe."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds

    def stop(self) -> None:
        self._deadline = time.monotonic()

    def check(self) -> None:
        if time.monotonic() >= self._deadline:
            raise OutOfTime

    def wait(self, happens_within: Callable[[float], bool], limit: float) -> bool:
        """False if the limit passes first."""
        give_up = time.monotonic() + limit
        while not happens_within(POLL_SECONDS):
            self.check()
            if time.monotonic() >= give_up:
                return False
        return True

    def run(self, command: Sequence[object], limit: float, environment: Mapping[str, str]) -> Finished:
        self.check()
        output = Log()
        with output.file, Child(command, environment, subprocess.DEVNULL, output.file) as child:
            self.wait(child.ends_within, limit)
            return Finished(child.process.returncode, output.news(), child.errors.news())
