"""The tasks that hold the kernels against the float64 reference, bare and under compute-sanitizer."""

import re
from collections.abc import Callable
from functools import partial

from .families import families, forcing
from .processes import Finished
from .program import Program, find_cuda_tool
from .servers import START_LIMIT
from .tasks import Outcome, Task, judge, skipped
from .workloads import ODD_BATCHES

SANITIZER_LIMIT = 180

# No length is a multiple of a tile, and the keys of a decode outrun the widest built-in window.
SHAPES = {"prefill": "batch=2,q_len=700,kv_len=1300", "decode": "batch=2,q_len=1,kv_len=4500"}
SMALL_SHAPES = {
    "prefill": "q_len=150,kv_len=300,heads=4,kv_heads=1",
    "decode": "batch=2,q_len=1,kv_len=1100,heads=4,kv_heads=1",
}
TINY_SHAPES = {"prefill": "q_len=9,kv_len=40,heads=2,kv_heads=1", "decode": "q_len=1,kv_len=40,heads=2,kv_heads=1"}

# Made-up inputs are bf16 unless a spec says otherwise.
F32_QUERIES = "causal -Ddtype=f32 -Dkv_dtype=f16"
OTHER_TYPES = [
    "causal -Ddtype=f16",
    "paged -Ddtype=f16",
    "causal -Ddtype=f32",
    F32_QUERIES,
    "paged -Ddtype=f32 -Dkv_dtype=bf16",
    "causal -Ddtype=f32 -Dkv_dtype=q8_0",
    "causal -Ddtype=f32 -Dkv_dtype=q4_0",
    "deepseek-v3-mla -Ddtype=f32 -Dkv_dtype=f16",
]
SANITIZED = ["causal", "paged", "documents", "deepseek-v3-mla", "deepseek-v32-indexer", F32_QUERIES]
SANITIZER_FINDING = re.compile(r"Invalid __\w+__ |Race reported")
SANITIZER_TROUBLE = re.compile(r"Device not supported|before first instrumented API call|Internal Sanitizer Error")

Cases = dict[str, list[str]]  # The arguments of `attnjit check`, by name.
Check = Callable[[list[str]], Outcome]


def judge_sanitized(done: Finished) -> Outcome:
    if SANITIZER_FINDING.search(done.output):
        return Outcome("failed", done.complaint)
    summarised = re.search(r"(ERROR|RACECHECK) SUMMARY", done.output)
    if SANITIZER_TROUBLE.search(done.output) or not summarised:
        return Outcome("error", done.complaint)
    return judge(done)


def checker(program: Program, limit: float) -> Check:
    return lambda arguments: judge(program.ask("check", *arguments, limit=limit))


def cases_of(specs: list[str], shapes: dict[str, str]) -> Cases:
    return {f"{spec}, {phase}": [*spec.split(), "--shape", shape] for spec in specs for phase, shape in shapes.items()}


def forced(group: str, cases: Cases, family: str, check: Check) -> list[Task]:
    """No family is the default, which also covers the kinds that no attention family takes."""
    return [
        Task(group, f"{name}, {family or 'default'}", partial(check, [*arguments, *forcing(family)]), family)
        for name, arguments in cases.items()
    ]


def with_each_family(program: Program, group: str, cases: Cases, check: Check) -> list[Task]:
    return [task for family in ("", *families(program.device)) for task in forced(group, cases, family, check)]


def first_kernel(program: Program) -> Task:
    """Reads the compiler from a cold disk, which must not count against a smoke test's limit."""
    arguments = ["causal", "--shape", TINY_SHAPES["prefill"], *forcing(families(program.device)[-1])]
    return Task("start", "the first kernel", partial(checker(program, START_LIMIT), arguments))


def smoke_tasks(program: Program, rehearsal: bool, limit: float) -> list[Task]:
    def check(arguments: list[str]) -> Outcome:
        """A busy compiler must not be taken for a hung kernel."""
        compiled = checker(program, START_LIMIT)([*arguments, "--compile-only"])
        return checker(program, limit)(arguments) if compiled.status == "passed" else compiled

    shapes = TINY_SHAPES if rehearsal else SMALL_SHAPES
    tasks = []
    for family in families(program.device):
        wide = ",value_dim=512" if family == "wgmma_wide" else ""
        prompt, step = shapes["prefill"] + wide, shapes["decode"] + wide
        cases = {
            "prefill": ["causal", "--shape", prompt],
            "decode": ["paged", "--shape", step],
            "heads of 72": ["causal", "--shape", f"{prompt},head_dim=72"],
            "heads of 96": ["causal", "--shape", f"{prompt},head_dim=96"],
            "f32 queries": [*F32_QUERIES.split(), "--shape", prompt],
            "MLA": ["deepseek-v3-mla", "--shape", shapes["decode"]],
        }
        tasks += forced("smoke", cases, family, check)
    # With no family named, a plan runs the self-check first.
    return tasks + forced("smoke", cases_of(["paged"], shapes), "", checker(program, 4 * limit))


def reference_tasks(program: Program, rehearsal: bool, limit: float) -> list[Task]:
    shapes = TINY_SHAPES if rehearsal else SHAPES
    cases: Cases = {}
    for batch in ODD_BATCHES:
        resized = {phase: f"batch={batch},{shape.removeprefix('batch=2,')}" for phase, shape in shapes.items()}
        chosen = cases_of(["causal", "paged"], resized) | cases_of(["deepseek-v3-mla"], {"decode": resized["decode"]})
        cases |= {f"{name}, uneven batch of {batch}": [*arguments, "--uneven"] for name, arguments in chosen.items()}
    cases |= cases_of(OTHER_TYPES + program.builtin_specs(), shapes)
    return with_each_family(program, "check", cases, checker(program, limit))


def sanitizer_tasks(program: Program, rehearsal: bool) -> list[Task]:
    sanitizer = find_cuda_tool("compute-sanitizer")
    tools = ("memcheck", "racecheck")
    if not sanitizer or not program.device.is_cuda:
        reason = "compute-sanitizer was not found" if program.device.is_cuda else "the device is not a CUDA device"
        return [skipped(tool, "all", reason) for tool in tools]

    def sanitize(tool: str, arguments: list[str]) -> Outcome:
        under = (sanitizer, "--tool", tool, "--error-exitcode", 1, "--print-limit", 5)
        return judge_sanitized(program.run("check", *arguments, limit=SANITIZER_LIMIT, under=under))

    cases = cases_of(SANITIZED, TINY_SHAPES if rehearsal else SMALL_SHAPES)
    return [task for tool in tools for task in with_each_family(program, tool, cases, partial(sanitize, tool))]
