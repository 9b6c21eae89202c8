"""Tune and run one attention layer of SmolLM2-135M through the command line, and compare with the model's output."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

HERE = Path(__file__).parent
TOLERANCE = 1e-4
ROUNDS = 5


def main(program: str, budget: str = "4s") -> int:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def attnjit(command: str, database: str, *extra: str) -> str:
            inputs = str(HERE / "inputs.safetensors")
            line = [program, command, "smollm2", "-i", inputs, "--db", str(scratch / database), *extra]
            return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

        def bench(database: str) -> Any:
            return json.loads(attnjit("bench", database, "--json", "--time", "100ms"))

        print("Tuning layer 15 of SmolLM2-135M: 300 tokens of text, 9/3 heads of 64, f32", flush=True)
        attnjit("tune", "tuned.db", "--budget", budget)
        attnjit("run", "tuned.db", "-o", str(scratch / "out.safetensors"))
        out = load_file(scratch / "out.safetensors")["out"]
        rounds = [{"untuned": bench("empty.db"), "tuned": bench("tuned.db")} for _ in range(ROUNDS)]

    expected = load_file(HERE / "expected.safetensors")["out"]
    error = float((np.linalg.norm(out - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())
    print(f"device   {rounds[0]['tuned']['device_name']}")
    print(f"error    {error:.1e} against the model's own output (relative, worst row; limit {TOLERANCE:.0e})")
    for label, first in rounds[0].items():
        ms, tflops = (statistics.median(each[label][field] for each in rounds) for field in ("ms", "tflops"))
        print(f"{label:<8} {ms:.3f} ms, {tflops * 1e3:.0f} GFLOP/s ({first['family']} {first['config']})")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
