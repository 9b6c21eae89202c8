"""Check, tune and time attnjit on a GPU. Each call resumes where the last one stopped.

Exit status: 3 while tasks are pending; then 0, or 1 after a correctness failure. 2 is wrong usage.
"""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from . import kernel_cache, report
from .families import droppable
from .plan import plan_stages
from .processes import OutOfTime, Supervisor
from .program import Program, UsageError, unpack
from .pytorch import PyTorch
from .record import Record, Subject
from .servers import CannotStart
from .tasks import Stage, Task
from .visit import Visit

EXIT_FAILED, EXIT_USAGE, EXIT_UNFINISHED = 1, 2, 3
WORKING_SHARE = 0.97  # Of a call; the rest is for ending processes and saving the kernels.
CARRIED = ("tuning.db", "tuning.db-journal", kernel_cache.ARCHIVE, "report.json")


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="qualify", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("qualify-results"), help="for the reports and the database (%(default)s)")
    add("--from", dest="earlier", type=Path, metavar="DIR", help="earlier results to go on from, if DIR exists")
    add("--minutes", type=positive, default=8, help="the most that this call takes (%(default)s)")
    add("--device", default="cuda", help="cuda[:N], hip[:N], webgpu[:N], or cpu in a rehearsal (%(default)s)")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="checks at once (%(default)s)")
    add("--tune-seconds", type=positive, help="the tuner's budget for each shape (20; 0.1 in a rehearsal)")
    add("--hang-seconds", type=positive, help="the limit of a smoke test or a tuning trial (15; 120 in a rehearsal)")
    add("--keep", action="append", default=[], metavar="FAMILY", help="never drop this family; repeatable")
    add("--only", action="append", metavar="TEXT", help="run the tasks whose names hold this; repeatable")
    add("--retry", action="store_true", help="run again whatever failed, was in error or was skipped")
    add("--rehearse", action="store_true", help="tiny shapes, for the emulator or the CPU")
    add("--program", type=Path, help="an attnjit to use in place of the packed one and its cases")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def select(tasks: list[Task], texts: list[str] | None) -> list[Task]:
    return [task for task in tasks if not texts or any(text in task.name for text in texts)]


def carry_in(earlier: Path, out: Path) -> None:
    """Results that are in `out` already are the later ones. A copy is writable, whatever the original is."""
    if not earlier.exists():
        print(f"qualify: there is no {earlier}, so it adds nothing", file=sys.stderr)
    elif not (out / "report.json").exists():
        for file in filter(Path.exists, (earlier / name for name in CARRIED)):
            shutil.copyfile(file, out / file.name)


def open_program(args: argparse.Namespace, scratch: Path, supervisor: Supervisor) -> Program:
    program = Program(args.program or unpack(scratch), args.device, scratch, supervisor)
    device = program.device
    if not args.rehearse and (device.is_emulated or device.id == "cpu" or device.architecture == "webgpu-software"):
        raise UsageError(f"{device.name} is not a GPU, so it needs --rehearse")
    if device.id == "cpu" and not args.program:
        raise UsageError("a pack leaves out the CPU back end; name a full build's attnjit with --program")
    if unknown := [family for family in args.keep if family not in droppable(device)]:
        raise UsageError(f"--keep takes one of {', '.join(droppable(device))}, not {unknown[0]}")
    return program


def qualify(args: argparse.Namespace, program: Program, torch: PyTorch) -> int:
    stages = plan_stages(program, torch, args)
    plan = [task for stage in stages for task in stage.tasks]
    if not (chosen := select(plan, args.only)):
        raise UsageError(f"no task's name holds {' or '.join(map(repr, args.only))}")
    with program.batches.lend(program.environment):
        pass  # Without the device or its compiler, no task is worth recording.

    args.out.mkdir(parents=True, exist_ok=True)
    if args.earlier:
        carry_in(args.earlier, args.out)
    device = program.device
    record = Record(args.out, Subject(program.digest, device.name, device.architecture, args.rehearse), plan)
    if args.retry:
        record.forget_all_but_passes(chosen)
    kernels = program.scratch / "cache/kernels"
    kernel_cache.restore(args.out, kernels)
    visit = Visit(program, record, args.keep)
    for stage in stages:
        visit.run(Stage(select(stage.tasks, args.only), stage.jobs))
    kernel_cache.save(kernels, args.out)

    print(f"\n{report.summary(record)}\n{report.headline(record)} The reports are in {args.out}.")
    if record.pending(chosen):
        return EXIT_UNFINISHED
    return EXIT_FAILED if record.having("failed") else 0


def main() -> int:
    args = parse_arguments()
    supervisor = Supervisor(args.minutes * 60 * WORKING_SHARE)
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, lambda *_: supervisor.stop())
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="qualify-", ignore_cleanup_errors=True))
        try:
            program = open_program(args, Path(scratch), supervisor)
            torch = PyTorch(program)
            for pool in (program.batches, torch.pool):
                stack.callback(pool.close)
            return qualify(args, program, torch)
        except (UsageError, OSError, CannotStart) as error:
            cause = "attnjit does not start: " if isinstance(error, CannotStart) else ""
            print(f"qualify: error: {cause}{error}", file=sys.stderr)
            return EXIT_USAGE
        except OutOfTime:
            print("qualify: the call ended before any task could start", file=sys.stderr)
            return EXIT_UNFINISHED
