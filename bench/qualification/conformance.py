"""The conformance cases. Their runner starts a program for each, so it gets a relay to a process that serves many."""

import importlib.util
import json
import socket
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .families import Forced, families
from .processes import Finished
from .program import Program
from .servers import START_LIMIT
from .tasks import Outcome, Task, judge, skipped

SUITES = ("core", "edge", "onnx", "cache", "sparse")

RELAY = f"""#!{sys.executable} -S
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as line:
    line.connect(os.environ["QUALIFY_RELAY"])
    line.sendall(json.dumps(sys.argv[1:]).encode() + b"\\n")
    sys.exit(int(line.makefile().readline() or 1))
"""


def conformance_cases(folder: Path, names: Sequence[str], rehearsal: bool) -> list[Path]:
    suites = [sorted(spec.parent for spec in (folder / name).rglob("spec.attn")) for name in names]
    if rehearsal:
        return [min(cases, key=lambda case: (case / "inputs.safetensors").stat().st_size) for cases in suites if cases]
    return [case for cases in suites for case in cases]


def serve_relay(listener: socket.socket, program: Program, limit: float) -> list[Finished]:
    """Runs each command that the relay sends, until the listener is shut down."""
    answers: list[Finished] = []
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return answers
        with connection, connection.makefile("rw") as line:
            answers.append(done := program.ask(*json.loads(line.readline()), limit=limit))
            line.write(f"{1 if done.status is None else done.status}\n")


def conform(program: Program, case: Path, forced: Forced, limit: float) -> Outcome:
    suite = program.scratch / "conformance"
    command = [sys.executable, suite / "run", suite / "relay", "--cases", case, "--", *forced.options]
    with (
        tempfile.TemporaryDirectory(dir=program.scratch) as folder,
        socket.socket(socket.AF_UNIX) as listener,
        ThreadPoolExecutor(1) as background,
    ):
        listener.bind(address := f"{folder}/relay")
        listener.listen()
        serving = background.submit(serve_relay, listener, program, limit)
        try:
            environment = {"QUALIFY_RELAY": address, "TMPDIR": folder, "OMP_NUM_THREADS": "1"}
            compared = program.supervisor.run(command, limit + START_LIMIT, environment)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
        answers = serving.result()
    if not answers:
        return Outcome("error", f"the runner ran no command: {compared.complaint}")
    outcomes = [judge(done) for done in (*answers, compared)]
    return next((outcome for outcome in outcomes if outcome.status != "passed"), Outcome("passed"))


def tasks_of(
    program: Program, suites: Sequence[str], rehearsal: bool, kernels: Sequence[Forced], limit: float
) -> list[Task]:
    folder, relay = program.scratch / "conformance/cases", program.scratch / "conformance/relay"
    cases = conformance_cases(folder, suites, rehearsal)
    everything = "all" if suites == SUITES else ", ".join(map(str, (*suites, *kernels)))
    if not cases:
        return [skipped("conformance", everything, f"no cases of {', '.join(suites)} were packed")]
    if not importlib.util.find_spec("numpy"):
        return [skipped("conformance", everything, "the runner needs numpy")]
    relay.write_text(RELAY)
    relay.chmod(0o700)
    return [
        Task(
            "conformance",
            f"{case.relative_to(folder)}, {forced}",
            partial(conform, program, case, forced, limit),
            forced.family,
        )
        for forced in kernels
        for case in cases
    ]


def conformance_tasks(program: Program, rehearsal: bool, limit: float) -> list[Task]:
    return tasks_of(program, SUITES, rehearsal, [Forced(), *map(Forced, families(program.device))], limit)


def backward_conformance_tasks(
    program: Program, rehearsal: bool, kernels: Sequence[Forced], limit: float
) -> list[Task]:
    return tasks_of(program, ["backward"], rehearsal, kernels, limit)
