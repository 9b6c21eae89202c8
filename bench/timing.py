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


def median_ms(work: Callable[[], object], samples: int = 3) -> float:
    times = []
    for _ in range(samples):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)
