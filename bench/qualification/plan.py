"""The order of a visit: what would waste it, then the headline figures, then correctness, then the other shapes."""

import argparse

from . import backward_checks, conformance, correctness, profiles, suites
from .families import FUSED, Forced, backward_rungs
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
    first, second, training, *later = tiers(rehearsal)
    backward = [each for tier in (training, *later) for each in tier if each.backward]

    def backward_stages(fused: bool) -> list[Stage]:
        rungs = [rung for rung in backward_rungs(program.device) if (FUSED in rung) == fused]
        steps = (backward_checks.steps(program, rehearsal, rung, hang_seconds, check_limit) for rung in rungs)
        return [Stage(tasks, args.jobs) for each in steps for tasks in each]

    checks = suites.hopper_tasks(program, rehearsal)  # They take longest, so they start first.
    checks += suites.hip_tasks(program, rehearsal)
    checks += conformance.conformance_tasks(program, rehearsal, check_limit)
    checks += conformance.backward_conformance_tasks(program, rehearsal, [Forced()], check_limit)
    checks += correctness.reference_tasks(program, rehearsal, check_limit)
    return [
        Stage([correctness.first_kernel(program), torch.start_task()], min(args.jobs, 2)),
        Stage(correctness.smoke_tasks(program, rehearsal, hang_seconds), args.jobs),
        Stage(performance.defaults(first + second) + performance.watchdog(first[0])),
        *backward_stages(fused=False),
        # A fused kernel that hangs gets its family dropped, and with it the kernels that this mode takes.
        Stage(performance.defaults([each for each in backward if each.deterministic])),
        *backward_stages(fused=True),
        Stage([backward_checks.default_task(program, rehearsal, check_limit)]),
        Stage(performance.defaults([each for each in backward if not each.deterministic])),
        Stage(performance.tuned(first)),
        Stage([*torch.package_tasks(), suites.demo_task(program)]),
        Stage(suites.backward_tasks(program, rehearsal), args.jobs),
        Stage(performance.tuned(training)),
        Stage(performance.tuned(second) + profiles.profile_tasks(program, database, first + second)),
        Stage(checks, args.jobs),
        Stage(correctness.sanitizer_tasks(program, rehearsal), args.jobs),
        *(Stage(performance.tuned(tier)) for tier in later),
    ]
