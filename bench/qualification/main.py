"""Check, tune and time attnjit on a GPU. Each call resumes where the last one stopped.

Exit status: 0 when done, 1 after a correctness failure, 2 for wrong usage, 3 when another call is needed.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from . import correctness, report
from .performance import Performance
from .processes import OutOfTime, Supervisor
from .program import Program, UsageError, unpack
from .record import Record, Subject, replace_file
from .tasks import Stage, Task, outcomes
from .workloads import tiers

EXIT_FAILED, EXIT_USAGE, EXIT_UNFINISHED = 1, 2, 3
WORKING_SHARE = 0.98  # Of a call; the rest is for ending processes and deleting their files.


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="qualify", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("qualify-results"), help="for the reports and the database (%(default)s)")
    add("--minutes", type=positive, default=8, help="the most that this call takes (%(default)s)")
    add("--device", default="cuda", help="cuda[:N], webgpu[:N], or cpu in a rehearsal (%(default)s)")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="checks at once (%(default)s)")
    add("--tune-seconds", type=positive, help="the tuner's budget for each shape (20; 0.1 in a rehearsal)")
    add("--only", action="append", metavar="TEXT", help="run the tasks whose names hold this; repeatable")
    add("--retry", action="store_true", help="run again whatever failed, was in error or was skipped")
    add("--rehearse", action="store_true", help="tiny shapes, for the emulator or the CPU")
    add("--program", type=Path, help="an attnjit to use in place of the packed one and its cases")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def plan_stages(program: Program, args: argparse.Namespace) -> list[Stage]:
    checks = correctness.reference_tasks(program, args.rehearse) + correctness.conformance_tasks(program, args.rehearse)
    tune_seconds = args.tune_seconds or (0.1 if args.rehearse else 20)
    performance = Performance(program, args.out.resolve() / "tuning.db", tune_seconds, args.rehearse)
    return [
        Stage(checks, args.jobs),
        Stage(correctness.sanitizer_tasks(program, args.rehearse), args.jobs),
        *(Stage(performance.tasks(tier)) for tier in tiers(args.rehearse)),
    ]


def select(tasks: list[Task], texts: list[str] | None) -> list[Task]:
    return [task for task in tasks if not texts or any(text in task.name for text in texts)]


def publish(record: Record) -> None:
    record.save()
    replace_file(record.path.with_suffix(".md"), report.render(record))


def qualify(args: argparse.Namespace, scratch: Path, supervisor: Supervisor) -> int:
    program = Program(args.program or unpack(scratch), args.device, scratch, supervisor)
    device = program.device
    if not args.rehearse and (device.is_emulated or device.id == "cpu" or device.architecture == "webgpu-software"):
        raise UsageError(f"{device.name} is not a GPU, so it needs --rehearse")
    if device.id == "cpu" and not args.program:
        raise UsageError("a pack leaves out the CPU back end; name a full build's attnjit with --program")
    stages = plan_stages(program, args)
    plan = [task for stage in stages for task in stage.tasks]
    if not (chosen := select(plan, args.only)):
        raise UsageError(f"no task's name holds {' or '.join(map(repr, args.only))}")

    args.out.mkdir(parents=True, exist_ok=True)
    record = Record(args.out, Subject(program.digest, device.name, device.architecture, args.rehearse), plan)
    if args.retry:
        record.forget_all_but_passes(chosen)
    publish(record)
    for stage in stages:
        for task, outcome in outcomes(record.pending(select(stage.tasks, args.only)), stage.jobs):
            record.results[task.name] = outcome
            publish(record)
            print(f"{outcome.status:<8}{task.name}", flush=True)

    print(f"\n{report.render(record)}\n{report.headline(record)} The reports are in {args.out}.")
    if record.having("failed"):
        return EXIT_FAILED
    return EXIT_UNFINISHED if record.pending(chosen) else 0


def main() -> int:
    args = parse_arguments()
    supervisor = Supervisor(args.minutes * 60 * WORKING_SHARE)
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, lambda *_: supervisor.stop())
    with tempfile.TemporaryDirectory(prefix="qualify-") as scratch:
        try:
            return qualify(args, Path(scratch), supervisor)
        except (UsageError, OSError) as error:
            print(f"qualify: error: {error}", file=sys.stderr)
            return EXIT_USAGE
        except OutOfTime:
            print("qualify: the call ended before any task could start", file=sys.stderr)
            return EXIT_UNFINISHED
        finally:
            supervisor.stop()
