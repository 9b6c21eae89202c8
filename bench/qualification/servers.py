"""Processes that take many cases each: `attnjit batch`, and `torch_server`.

A request is a line of JSON, and its reply a line with `status` and `output`. A process has one request at a time, so a
crash or a hang is that request's.
"""

import contextlib
import json
import os
import select
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .processes import DYING_SECONDS, Child, Finished, Supervisor

START_LIMIT = 120
REFUSED = 2  # The status of wrong usage, which leaves the device untouched.

Request = Mapping[str, Any]


class CannotStart(Exception):
    """No case is to blame."""


class Server:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str], supervisor: Supervisor) -> None:
        self.environment = environment
        self.child = Child(command, environment, subprocess.PIPE, subprocess.PIPE)
        self.is_sound = True  # After a kernel's fault, CUDA fails every call until the process ends.
        self._supervisor = supervisor

    def ask(self, request: Request, limit: float) -> Finished:
        self._supervisor.check()
        self.is_sound = False
        line = self._exchange(json.dumps(request).encode() + b"\n", limit)
        if line is None:
            return Finished(None, "", self.child.errors.news())
        if not line.endswith(b"\n"):
            self.child.ends_within(DYING_SECONDS)
            return Finished(self.child.process.returncode or 1, "", self.child.errors.news())
        reply = json.loads(line)
        self.is_sound = reply["status"] in (0, REFUSED)
        return Finished(reply["status"], reply["output"], self.child.errors.news())

    def _exchange(self, request: bytes, limit: float) -> bytes | None:
        """A whole line, less if the process has ended, or None at the limit."""
        requests, replies = self.child.process.stdin, self.child.process.stdout
        assert requests and replies
        with contextlib.suppress(BrokenPipeError):
            requests.write(request)
        line = bytearray()

        def is_complete_within(seconds: float) -> bool:
            if not select.select([replies], [], [], seconds)[0]:
                return False
            piece = os.read(replies.fileno(), 1 << 16)
            line.extend(piece)
            return not piece or piece.endswith(b"\n")

        return bytes(line) if self._supervisor.wait(is_complete_within, limit) else None


class Pool:
    """Lends sound servers, and starts one when none is idle. Thread-safe but for `close`."""

    def __init__(self, command: Sequence[object], greeting: Request, supervisor: Supervisor) -> None:
        self._command = command
        self._greeting = greeting
        self._supervisor = supervisor
        self._idle: list[Server] = []

    @contextlib.contextmanager
    def lend(self, environment: Mapping[str, str]) -> Iterator[Server]:
        self._supervisor.check()
        idle = self._take_idle(environment)
        server = idle or Server(self._command, environment, self._supervisor)
        try:
            # Starting has a limit of its own, so that a cold machine is not taken for a hung kernel.
            if not idle and (greeted := server.ask(self._greeting, START_LIMIT)).status != 0:
                raise CannotStart(greeted.complaint)
            yield server
        except BaseException:
            server.is_sound = False
            raise
        finally:
            if server.is_sound:
                self._idle.append(server)
            else:
                server.child.close()

    def close(self) -> None:
        for server in self._idle:
            server.child.kill()  # They then die side by side.
        while self._idle:
            self._idle.pop().child.close()

    def _take_idle(self, environment: Mapping[str, str]) -> Server | None:
        with contextlib.suppress(IndexError):
            while (server := self._idle.pop()).environment != environment:
                server.child.close()
            return server
        return None
