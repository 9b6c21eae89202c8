"""Nsight Compute's summary of a workload's kernels."""

import csv
import json
import tempfile
from functools import partial
from pathlib import Path

from .program import Program, find_cuda_tool
from .tasks import Outcome, Task, skipped
from .workloads import Workload

LIMIT = 90
MOST_STEPS = 4  # Of one launch.
SECTIONS = (
    "SpeedOfLight",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "WarpStateStats",
    "LaunchStats",
    "Occupancy",
)
SUMMARY = (
    "Duration",
    "SM Frequency",
    "Compute (SM) Throughput",
    "Compute Throughput Breakdown: SM: Pipe Tensor Cycles Active",
    "DRAM Throughput",
    "Registers Per Thread",
    "Achieved Occupancy",
)


def metrics_by_kernel(log: str) -> dict[str, dict[str, str]]:
    """Reads the CSV of the details page, keeping each kernel's first launch."""
    kernels: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if name := row.get("Metric Name"):
            label = ": ".join(filter(None, [row.get("Body Item Label"), name]))
            value = f"{row['Metric Value']} {row['Metric Unit']}".strip()
            kernels.setdefault(row["Kernel Name"], {}).setdefault(label, value)
    return kernels


def profile(ncu: str, program: Program, database: Path, workload: Workload) -> Outcome:
    arguments = workload.arguments() or []
    found = program.ask("db", "find", *arguments, "--db", database, "--json", limit=LIMIT)
    if found.status != 0:
        return Outcome("error", found.complaint)
    # A family that is named skips its self-check, whose kernels would be profiled in its place.
    family, config = (json.loads(found.stdout)[field] for field in ("family", "config"))
    with tempfile.TemporaryDirectory(dir=program.scratch) as folder:
        log = Path(folder) / "log.csv"
        # By default ncu locks the clocks, and the GPU may be someone else's.
        options = ["--clock-control", "none", "--launch-count", MOST_STEPS, "--csv", "--print-details", "all"]
        under = (ncu, *options, "--log-file", log, *(word for each in SECTIONS for word in ("--section", each)))
        done = program.run("check", *arguments, "--family", family, "--config", config, limit=LIMIT, under=under)
        text = log.read_text(errors="replace") if log.exists() else ""
    if done.status != 0 or not (kernels := metrics_by_kernel(text)):
        return Outcome("error", f"{done.complaint}\n{text[:1000]}".strip())
    lines = [f"{family} {config}"]
    for kernel, metrics in kernels.items():
        shown = (f"{name.rpartition(': ')[2]} {metrics[name]}" for name in SUMMARY if name in metrics)
        lines.append(f"{kernel}: {', '.join(shown)}")
    return Outcome("passed", "\n".join(lines), kernels)


def profile_tasks(program: Program, database: Path, workloads: list[Workload]) -> list[Task]:
    if not (ncu := find_cuda_tool("ncu")) or not program.device.is_cuda:
        reason = "ncu was not found" if program.device.is_cuda else "the device is not a CUDA device"
        return [skipped("ncu", each.name, reason) for each in workloads]
    return [Task("ncu", each.name, partial(profile, ncu, program, database, each)) for each in workloads]
