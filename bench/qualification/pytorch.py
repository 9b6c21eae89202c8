"""The process that holds PyTorch and the Python package, as its client sees it."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import partial

from .program import HOME, Program
from .servers import CannotStart, Pool, Server
from .tasks import Outcome, Task, judge

LIMIT = 120  # For one request. FlexAttention compiles for most of a minute on a cold machine.
PACKAGE_CHECKS = ("stream", "graph", "drop-in", "backward stream", "backward allocator", "backward graph")


class NoPyTorch(Exception):
    pass


class PyTorch:
    def __init__(self, program: Program) -> None:
        self._program = program
        command = [sys.executable, "-m", "qualification.torch_server", program.device.in_pytorch]
        self.pool = Pool(command, {"do": "describe"}, program.supervisor)
        self._obstacle = ""
        if program.device.is_webgpu or program.device.is_emulated:
            self._obstacle = "PyTorch cannot use this device"
        elif not importlib.util.find_spec("torch"):
            self._obstacle = "PyTorch is not installed"

    @contextlib.contextmanager
    def server(self, deterministic: bool = False) -> Iterator[Server]:
        """The package reads its mode once, so a change of mode takes a new process."""
        if self._obstacle:
            raise NoPyTorch(self._obstacle)
        search = [HOME, self._program.path.parents[1] / "python", os.environ.get("PYTHONPATH")]
        # The program's library path also puts the packed libstdc++, which the package needs, before an older one.
        environment = self._program.environment | {
            "PYTHONPATH": os.pathsep.join(str(folder) for folder in search if folder),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A pool of compilers would start up during the timings.
            "ATTNJIT_DETERMINISTIC": str(int(deterministic)),
        }
        try:
            with self.pool.lend(environment) as server:
                yield server
        except CannotStart as error:
            self._obstacle = f"PyTorch and the package did not start: {error}"
            raise NoPyTorch(self._obstacle) from error

    def start_task(self) -> Task:
        return Task("start", "PyTorch", partial(self._ask, do="describe"))

    def package_tasks(self) -> list[Task]:
        return [Task("package", name, partial(self._ask, do="check_package", name=name)) for name in PACKAGE_CHECKS]

    def _ask(self, **request: str) -> Outcome:
        try:
            with self.server() as server:
                return judge(server.ask(request, LIMIT))
        except NoPyTorch as error:
            return Outcome("error" if error.__cause__ else "skipped", str(error))
