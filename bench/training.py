"""The backward pass beside SDPA and the peak FMA rate. Rounds are interleaved, and the best of each counts."""

from collections.abc import Callable
from typing import Any

import peers
import torch
from timing import Attnjit, Peaks, median_ms
from torch.nn.functional import scaled_dot_product_attention as sdpa

from attnjit.torch import scaled_dot_product_attention

Case = tuple[Any, ...]  # Who runs it, the spec, the shape and other options.

TOKENS = 2048
RELATIVE_BIAS = "tensor table: float[heads, 2 * {0} + 1]\nmask = k <= q\nscore = s + table[h, k - q + {0}]"


def training_step(attend: Callable[..., Any], qkv: list[torch.Tensor], grad_out: torch.Tensor) -> Callable[[], Any]:
    def step() -> Any:
        with torch.enable_grad():
            return torch.autograd.grad(attend(*qkv, is_causal=True, enable_gqa=True), qkv, grad_out)

    return step


def beside_sdpa(rounds: int) -> None:
    print("\n| Forward and backward, from PyTorch | ms | SDPA, ms | Speed-up |\n|---|---|---|---|")
    for name, dtype in {"f32": torch.float32, "bf16": torch.bfloat16}.items():
        qkv = [x.requires_grad_() for x in peers.prompt(TOKENS, dtype)[1]]
        grad_out = torch.randn_like(qkv[0])
        steps = [training_step(attend, qkv, grad_out) for attend in (scaled_dot_product_attention, sdpa)]
        for ours, theirs in zip(*(step() for step in steps), strict=True):
            assert (ours - theirs).float().norm() < 2e-2 * theirs.float().norm()
        times = [[median_ms(step, 1) for step in steps] for _ in range(rounds)]
        our_ms, their_ms = (min(side) for side in zip(*times, strict=True))
        print(f"| {name} | {our_ms:.0f} | {their_ms:.0f} | {their_ms / our_ms:.2f}x |", flush=True)


def variants(attnjit: Attnjit, rounds: int) -> None:
    def biased(reach: int) -> str:
        path = attnjit.scratch / f"relative-{reach}.attn"
        path.write_text(RELATIVE_BIAS.format(reach))
        return str(path)

    usual, long, narrow = f"q_len={TOKENS}", "q_len=16384,heads=4,kv_heads=1", "q_len=4096,heads=4,kv_heads=1"
    alone = Attnjit(attnjit.program, 1, attnjit.scratch)
    # Each group's first case is what the others are compared with.
    groups: list[dict[str, Case]] = [
        {
            "causal": (attnjit, "causal", usual),
            "a learned bias of 128 distances": (attnjit, biased(128), usual),
            "a learned bias of every distance": (attnjit, biased(TOKENS), usual),
            "dropout": (attnjit, "causal", usual, "-Ddropout=0.1"),
        },
        {
            "16k tokens, 4/1 heads": (attnjit, "causal", long),
            "the same with a window of 512": (attnjit, "window", long, "-Dwindow=512"),
        },
        {
            "4k tokens, 4/1 heads, 1 thread": (alone, "causal", narrow),
            f"the same on {attnjit.threads}": (attnjit, "causal", narrow),
        },
    ]
    peaks = Peaks(attnjit)
    best: dict[str, Any] = {}
    for _ in range(rounds):
        peaks.measure()
        for label, (side, spec, shape, *more) in (case for group in groups for case in group.items()):
            result = side.bench(spec, "-Dkind=backward", "-Ddtype=f32", "--shape", shape, *more)
            best[label] = min(best.get(label, result), result, key=lambda each: each["ms"])
    print(f"\n{peaks}\n")
    print("| Backward, f32 | ms | GFLOP/s (share of peak) | Relative time | Workspace, MiB |\n|---|---|---|---|---|")
    for group in groups:
        first = best[next(iter(group))]["ms"]
        for label in group:
            ms, gflops, workspace = best[label]["ms"], best[label]["tflops"] * 1e3, best[label]["workspace_bytes"]
            rate = f"{gflops:.0f} ({gflops / max(peaks.gflops):.0%})"
            print(f"| {label} | {ms:.0f} | {rate} | {ms / first:.3f} | {workspace / 2**20:.0f} |", flush=True)


def report(attnjit: Attnjit, rounds: int) -> None:
    variants(attnjit, min(rounds, 3))
    beside_sdpa(rounds)
