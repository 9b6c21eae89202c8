"""Time tuned against untuned kernels on the CPU, and a look-up in a large database. Prints Markdown.

The best of the interleaved rounds counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

F32 = "plain -Ddtype=f32 --shape "
CASES = {
    "prefill bf16, 1,024 tokens": "llama3 --shape q_len=1024",
    "window 512 + softcap, 1,024 tokens": "window-softcap -Dwindow=512 --shape q_len=1024",
    "paged decode bf16, 8 x 8k keys": "llama3 -Dkv_layout=paged --shape batch=8,q_len=1,kv_len=8192",
    "mla 16 heads, 8 x 8k keys": "deepseek-v3-mla --shape batch=8,q_len=1,kv_len=8192,heads=16",
    "ViT": f"{F32}batch=8,q_len=197,heads=12,kv_heads=12,head_dim=64",
    "BERT": f"{F32}batch=16,q_len=128,heads=12,kv_heads=12,head_dim=64",
    "Swin": f"{F32}batch=256,q_len=49,heads=3,kv_heads=3,head_dim=32",
    "cross-attention on 77 keys": f"{F32}batch=2,q_len=4096,kv_len=77,heads=8,kv_heads=8,head_dim=40",
    "long, unmasked": f"{F32}q_len=4096,heads=4,kv_heads=4,head_dim=64",
    **{f"{tokens} tokens on 32k keys": f"llama3 --shape q_len={tokens},kv_len=32768" for tokens in (3, 4, 8)},
    "decode, heads of 100": "causal --shape batch=8,q_len=1,kv_len=8192,heads=32,kv_heads=8,head_dim=100",
    "decode from 32k keys in q4_0": "llama3 -Dkv_dtype=q4_0 --shape q_len=1,kv_len=32768",
}


class Attnjit:
    def __init__(self, program: Path, threads: int, scratch: Path) -> None:
        self.program, self.scratch = program.resolve(), scratch
        self.device = f"--device cpu --threads {threads}"

    def __call__(self, line: str) -> str:
        environment = {**os.environ, "ATTNJIT_CACHE": str(self.scratch), "ATTNJIT_PRETUNED": "0", "ATTNJIT_DB": ""}
        command = [str(self.program), *line.split()]
        return subprocess.run(
            command, cwd=self.scratch, env=environment, check=True, capture_output=True, text=True
        ).stdout

    def measure(self, line: str) -> Any:
        return json.loads(self(f"{line} {self.device} --json"))


def speed_ups(attnjit: Attnjit, rounds: int, budget: str) -> None:
    print(f"\n| Work, tuned for {budget} | Untuned, ms | Tuned, ms | Speed-up | Winner |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        attnjit(f"tune {case} {attnjit.device} --budget {budget} --db tuned.db")
        turns = [[attnjit.measure(f"bench {case} --db {db}") for db in ("none.db", "tuned.db")] for _ in range(rounds)]
        before, after = (min(turn[side]["ms"] for turn in turns) for side in range(2))
        default, winner = (f"{each['family']} {each['config']}" for each in turns[0])
        label = "the default" if winner == default else winner
        print(f"| {name} | {before:.1f} | {after:.1f} | {before / after:.2f}x | {label} |", flush=True)


def look_up(attnjit: Attnjit) -> None:
    """1,000 problems have 100 buckets each. Each look-up opens the file."""
    attnjit(f"tune causal --shape q_len=64 {attnjit.device} --trials 0 --db large.db")
    real = json.loads(attnjit("db export large.db --tables winners"))
    with (attnjit.scratch / "large.jsonl").open("w") as lines:
        for meaning in [real["meaning"], *(f"{problem:032x}" for problem in range(999))]:
            for bucket in range(100):
                sizes = {"batch": 1 << bucket // 10, "kv_len": 64 << bucket % 10}
                print(json.dumps(real | sizes | {"meaning": meaning}), file=lines)
    attnjit("db import large.jsonl --db large.db")
    print("\n| Look-up among 100,000 records | ms | First in a process, ms |\n|---|---|---|")
    for label, shape in {"exact": "q_len=64", "nearest": "q_len=128"}.items():
        runs = [attnjit.measure(f"db find causal --shape {shape} --db large.db") for _ in range(21)]
        usual, first = (statistics.median(run[field] for run in runs) for field in ("lookup_ms", "first_lookup_ms"))
        print(f"| {label} | {usual:.2f} | {first:.2f} |", flush=True)


def report(program: Path, threads: int, rounds: int, budget: str = "20s") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        attnjit = Attnjit(program, threads, Path(scratch))
        look_up(attnjit)
        speed_ups(attnjit, rounds, budget)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--budget", default="20s")
    report(**vars(parser.parse_args()))
