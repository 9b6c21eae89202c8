"""Time the benchmark shapes on the CPU beside PyTorch, interleaved, on the same data and threads. Prints Markdown."""

import argparse
import statistics
import tempfile
from pathlib import Path

import field
import headline
import masks
import models
import sparse
import torch
import training
import tuning
from timing import Attnjit


def scaling(attnjit: Attnjit, rounds: int) -> None:
    """Each pair is interleaved, and the best round counts."""
    alone = Attnjit(attnjit.program, 1, attnjit.scratch)
    prefill = "causal -Ddtype=f32 --shape head_dim=128,"
    decode = "causal -Dkv_layout=paged -Ddtype=bf16 --shape head_dim=128,heads=32,kv_heads=8,batch=2,q_len=1,"
    pairs = {
        f"prefill f32, 1 and {attnjit.threads} threads": [
            (side, f"{prefill}heads=32,kv_heads=8,q_len=2048") for side in (alone, attnjit)
        ],
        "prefill f32, 4/1 heads, 2k and 20k tokens": [
            (attnjit, f"{prefill}heads=4,kv_heads=1,q_len={tokens}") for tokens in (2048, 20480)
        ],
        "paged decode bf16, 2 x 8k and 80k keys": [(attnjit, f"{decode}kv_len={keys}") for keys in (8192, 81920)],
    }
    print("\n| Work | GFLOP/s | Ratio | Workspace, KiB |\n|---|---|---|---|")
    for label, pair in pairs.items():
        turns = [[side.bench(*line.split()) for side, line in pair] for _ in range(rounds)]
        before, after = (max(turn[i]["tflops"] for turn in turns) * 1e3 for i in range(2))
        workspaces = " and ".join(f"{each['workspace_bytes'] / 1024:,.0f}" for each in turns[0])
        print(f"| {label} | {before:.1f} and {after:.1f} | {after / before:.2f} | {workspaces} |", flush=True)


def skipping(attnjit: Attnjit) -> None:
    shape = ["--shape", "q_len=16384,heads=8,kv_heads=2,head_dim=128", "-Ddtype=f32"]
    causal = attnjit.bench("causal", *shape)["ms"]
    print(f"\n| 16k tokens, 8/2 heads | ms | Share of causal |\n|---|---|---|\n| causal | {causal:.0f} | 100% |")
    for label, spec in {"window of 512": ["window", "-Dwindow=512"], "16 documents": ["documents"]}.items():
        ms = attnjit.bench(*spec, *shape)["ms"]
        print(f"| {label} | {ms:.0f} | {ms / causal:.1%} |", flush=True)


def readiness(attnjit: Attnjit, rounds: int) -> None:
    print("\n| Plan | New, ms | Cached, ms |\n|---|---|---|")
    plans = {
        "causal, prefill and decode": ["causal", "--shape", "q_len=128"],
        "window + softcap, prefill and decode": ["window-softcap", "--shape", "q_len=128"],
        "documents, prefill and decode": ["documents", "--shape", "q_len=128"],
        "paged decode": ["causal", "-Dkv_layout=paged", "--shape", "q_len=1,kv_len=1024"],
    }
    for label, arguments in plans.items():
        new, cached = (
            statistics.median(attnjit.bench(*arguments, cache=f"{label} {i}")["compile_ms"] for i in range(rounds))
            for _ in range(2)
        )
        print(f"| {label} | {new:.0f} | {cached:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--only",
        default="",
        help="a case, or headline, field, scaling, sparse, skipping, masks, training, readiness, models or tuning",
    )
    parser.add_argument("--chart", type=Path, default=Path(__file__).parents[1] / "docs" / "speed-ups.svg")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {args.threads} threads")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        attnjit = Attnjit(str(args.program), args.threads, Path(scratch))
        if names := [name for name in headline.CASES if args.only in name or args.only == "headline"]:
            headline.report(attnjit, names, args.rounds, args.chart if names == list(headline.CASES) else None)
        if args.only in "field":
            field.report(attnjit, args.rounds)
        if args.only in "scaling":
            scaling(attnjit, min(args.rounds, 3))
        if args.only in "sparse":
            sparse.report(attnjit, args.rounds)
        if args.only in "skipping":
            skipping(attnjit)
        if args.only in "masks":
            masks.report(attnjit, min(args.rounds, 3))
        if args.only in "training":
            training.report(attnjit, args.rounds)
        if args.only in "readiness":
            readiness(attnjit, args.rounds)
    if args.only in "models":
        models.report(min(args.rounds, 3))
    if args.only in "tuning":
        tuning.report(args.program, args.threads, args.rounds)


if __name__ == "__main__":
    main()
