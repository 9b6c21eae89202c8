"""What the CPU benchmarks time both sides with."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Attnjit:
    def __init__(self, program: str, threads: int, scratch: Path) -> None:
        self.program, self.threads, self.scratch = program, threads, scratch

    def __call__(self, *arguments: object, cache: str = "cache") -> str:
        line = [self.program, *map(str, arguments), "--device", "cpu", "--threads", str(self.threads)]
        environment = {**os.environ, "ATTNJIT_CACHE": str(self.scratch / cache)}
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout

    def bench(self, *arguments: object, cache: str = "cache") -> Any:
        return json.loads(self("bench", *arguments, "--json", "--time", "200ms", cache=cache))


class Peaks:
    """The machine's FMA rate and read bandwidth. They vary on a shared machine, and the best counts."""

    def __init__(self, attnjit: Attnjit) -> None:
        self.command = [str(Path(attnjit.program).with_name("roofline")), str(attnjit.threads)]
        self.gflops: list[float] = []
        self.gbps: list[float] = []

    def measure(self) -> None:
        peaks = json.loads(subprocess.run(self.command, check=True, stdout=subprocess.PIPE).stdout)
        self.gflops.append(peaks["gflops"])
        self.gbps.append(peaks["gbps"])

    def rate(self, result: Any) -> str:
        """Against the lower roofline."""
        gflops, gbps = result["tflops"] * 1e3, result["gbps"]
        arithmetic, memory = gflops / max(self.gflops), gbps / max(self.gbps)
        return f"{gflops:.0f} GFLOP/s ({arithmetic:.0%})" if arithmetic > memory else f"{gbps:.1f} GB/s ({memory:.0%})"

    def __str__(self) -> str:
        arithmetic = f"{min(self.gflops):.0f} to {max(self.gflops):.0f} GFLOP/s of FMA"
        return f"Peaks: {arithmetic}, {min(self.gbps):.1f} to {max(self.gbps):.1f} GB/s of reads"


def median_ms(work: Callable[[], object], samples: int = 3) -> float:
    times = []
    for _ in range(samples):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)
