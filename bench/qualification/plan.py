"""The order of a visit: what would waste it, then the headline figures, then correctness, then the other shapes."""

import argparse

from . import conformance, correctness, profiles, suites
from .performance import Performance
from .program import Program
from .pytorch import PyTorch
from .tasks import Stage
from .workloads import tiers


def plan_stages(program: Program, torch: PyTorch, args: argparse.Namespace) -> list[Stage]:
    rehearsal = args.rehearse
    hang_seconds = args.hang_seconds or (120 if rehearsal else 15)
    check_limit = 4 * hang_seconds
    database = args.out.resolve() / "tuning.db"
    tune_seconds = args.tune_seconds or (0.1 if rehearsal else 20)
    performance = Performance(program, torch, database, tune_seconds, hang_seconds, rehearsal)
    first, second, *later = tiers(rehearsal)
    checks = suites.hopper_tasks(program, rehearsal)  # They take longest, so they start first.
    checks += conformance.conformance_tasks(program, rehearsal, check_limit)
    checks += correctness.reference_tasks(program, rehearsal, check_limit)
    return [
        Stage([correctness.first_kernel(program), torch.start_task()], min(args.jobs, 2)),
        Stage(correctness.smoke_tasks(program, rehearsal, hang_seconds), args.jobs),
        Stage(performance.defaults(first + second) + performance.watchdog(first[0])),
        Stage(performance.tuned(first)),
        Stage([*torch.package_tasks(), suites.demo_task(program)]),
        Stage(performance.tuned(second) + profiles.profile_tasks(program, database, first + second)),
        Stage(checks, args.jobs),
        Stage(correctness.sanitizer_tasks(program, rehearsal), args.jobs),
        *(Stage(performance.tuned(tier)) for tier in later),
    ]
