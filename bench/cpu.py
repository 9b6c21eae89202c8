"""Time the benchmark shapes on the CPU beside PyTorch, in turns, on the same data and threads. Prints Markdown."""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import models
import peers
import sparse
import torch
import tuning
from safetensors.torch import load_file, save_file
from timing import Attnjit, median_ms

CASES: dict[str, Callable[[], peers.Case]] = {
    "prefill f32": lambda: peers.prefill(2048, torch.float32),
    "prefill bf16": lambda: peers.prefill(2048, torch.bfloat16),
    "window 512 + softcap f32": lambda: peers.window_softcap(2048, torch.float32, 512),
    "4 documents f32": lambda: peers.documents(2048, torch.float32, 4),
    "decode f16": lambda: peers.decode(8, 8192, torch.float16),
    "decode bf16": lambda: peers.decode(8, 8192, torch.bfloat16),
    "mla 16 heads, 8 x 8k keys": lambda: peers.mla(8, 8192, 16, torch.bfloat16),
    "mla 128 heads, 1 x 32k keys": lambda: peers.mla(1, 32768, 128, torch.bfloat16),
}


def compare(name: str, attnjit: Attnjit, rounds: int, peak: dict[str, float]) -> None:
    case = CASES[name]()
    inputs, outputs = attnjit.scratch / "in.safetensors", attnjit.scratch / "out.safetensors"
    save_file(case.tensors, inputs)
    arguments = [case.spec, "-i", inputs, *(f"-D{key}={value}" for key, value in case.defines.items())]
    attnjit("run", *arguments, "-o", outputs)
    torch.testing.assert_close(load_file(outputs)["out"].float(), case.peer().float(), atol=2e-2, rtol=2e-2)

    pairs = [(attnjit.bench(*arguments), median_ms(case.peer)) for _ in range(rounds)]
    ms, tflops, gbps = (statistics.median(ours[field] for ours, _ in pairs) for field in ("ms", "tflops", "gbps"))
    peer_ms = statistics.median(theirs for _, theirs in pairs)
    arithmetic, memory = tflops * 1e3 / peak["gflops"], gbps / peak["gbps"]
    rate = (
        f"{tflops * 1e3:.0f} GFLOP/s ({arithmetic:.0%})" if arithmetic > memory else f"{gbps:.1f} GB/s ({memory:.0%})"
    )
    print(f"| {name} | {ms:.1f} | {rate} | {case.peer_name} | {peer_ms:.1f} | {peer_ms / ms:.2f}x |", flush=True)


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
    parser.add_argument("--only", default="", help="a case, or one of sparse, skipping, readiness, models and tuning")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    roofline = [str(args.program.with_name("roofline")), str(args.threads)]
    peak = json.loads(subprocess.run(roofline, check=True, stdout=subprocess.PIPE).stdout)
    print(f"PyTorch {torch.__version__}, {args.threads} threads")
    print(f"Measured peaks: {peak['gflops']:.0f} GFLOP/s of FMA, {peak['gbps']:.1f} GB/s of reads\n")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        attnjit = Attnjit(str(args.program), args.threads, Path(scratch))
        names = [name for name in CASES if args.only in name]
        if names:
            print("| Work | ms | Rate (share of peak) | Peer | Peer, ms | Speed-up |\n|---|---|---|---|---|---|")
        for name in names:
            compare(name, attnjit, args.rounds, peak)
        if args.only in "sparse":
            sparse.report(attnjit, args.rounds)
        if args.only in "skipping":
            skipping(attnjit)
        if args.only in "readiness":
            readiness(attnjit, args.rounds)
    if args.only in "models":
        models.report(min(args.rounds, 3))
    if args.only in "tuning":
        tuning.report(args.program, args.threads, args.rounds)


if __name__ == "__main__":
    main()
