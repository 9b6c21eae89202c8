"""Tune and run one attention layer of SmolLM2-135M, in f32 and in f16, and compare with the model's own output."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

HERE = Path(__file__).parent
ROUNDS = 5


@dataclass(frozen=True)
class Capture:
    """The layer's tensors, from the model run in one type."""

    dtype: str
    inputs: Path
    expected: Path
    tolerance: float


CAPTURES = [
    Capture("f32", HERE / "inputs.safetensors", HERE / "expected.safetensors", 1e-4),
    Capture("f16", HERE / "inputs-f16.safetensors", HERE / "expected-f16.safetensors", 2.5e-3),
]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def find_device(program: str, wanted: str | None) -> dict[str, str]:
    devices: list[dict[str, str]] = json.loads(output_of(program, "devices", "--json"))
    for device in devices:
        if wanted is None or device["id"].removesuffix(":0") == wanted.removesuffix(":0"):
            return device
    sys.exit(f"there is no {wanted or 'device'}; attnjit lists: {', '.join(each['id'] for each in devices) or 'none'}")


def worst_row_error(found: Path, expected: Path) -> float:
    out, wanted = (load_file(path)["out"].astype(np.float64) for path in (found, expected))
    return float((np.linalg.norm(out - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max())


def run_layer(program: str, device: str, capture: Capture, budget: str | None, scratch: Path) -> bool:
    """Without a budget, nothing is tuned or timed. Returns whether the output is the model's."""

    def attnjit(command: str, database: str, *extra: object) -> str:
        options = ["-i", capture.inputs, "--device", device, "--db", scratch / f"{database}.db"]
        return output_of(program, command, "smollm2", *options, *extra)

    def bench(database: str) -> Any:
        return json.loads(attnjit("bench", database, "--json", "--time", "100ms"))

    if budget:
        attnjit("tune", "tuned", "--budget", budget)
    attnjit("run", "tuned", "-o", scratch / "out.safetensors")
    error = worst_row_error(scratch / "out.safetensors", capture.expected)
    limit = f"relative, worst row; limit {capture.tolerance:.1e}"
    print(f"\n{capture.dtype}\nerror    {error:.1e} against the model's own output ({limit})")
    if budget:
        rounds = [{label: bench(label) for label in ("untuned", "tuned")} for _ in range(ROUNDS)]
        for label, first in rounds[0].items():
            ms, tflops = (statistics.median(each[label][field] for each in rounds) for field in ("ms", "tflops"))
            print(f"{label:<8} {ms:.3f} ms, {tflops * 1e3:.0f} GFLOP/s ({first['family']} {first['config']})")
    else:
        print("kernel  ", *re.findall(r"^(?:family|config) +(\S+)", attnjit("explain", "tuned"), re.MULTILINE))
    return error <= capture.tolerance


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("budget", nargs="?", default="4s", help="for tuning each type (default: %(default)s)")
    parser.add_argument("--device", help="default: the best present")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    device = find_device(args.program, args.device)
    is_emulated = "emulator" in device["name"]
    print(f"Layer 15 of SmolLM2-135M, on 300 tokens of text: 9/3 heads of 64\ndevice   {device['name']}")
    if is_emulated:
        print("An emulator's timings mean nothing, so the default configs run, untimed.")
    with tempfile.TemporaryDirectory() as scratch:
        budget = None if is_emulated else args.budget
        matches = [run_layer(args.program, device["id"], capture, budget, Path(scratch)) for capture in CAPTURES]
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
