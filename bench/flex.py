"""attnjit's flex_attention beside PyTorch's compiled one, on the CPU. Rounds are interleaved, and the best counts.

./dev peers python bench/flex.py
"""

import argparse
import functools
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from timing import median_ms
from torch.nn.attention.flex_attention import flex_attention as torch_flex_attention

from attnjit.torch import flex_attention

GYM = runpy.run_path(str(Path(__file__).parents[1] / "tests/pytorch/flex_variants.py"))
HEADS, HEAD_DIM, SIDE = 4, 128, 64
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2}


def prepare(name: str, dtype: str, side: int) -> tuple[Any, tuple[torch.Tensor, torch.Tensor, torch.Tensor], Any]:
    torch.manual_seed(0)
    size = GYM["Size"](1, HEADS, side)
    variant = GYM["VARIANTS"][name](size)
    q, k, v = (torch.randn(1, HEADS, size.tokens, HEAD_DIM, dtype=DTYPES[dtype]) for _ in "qkv")
    return variant, (q, k, v), variant.block_mask(size)


def first_call_ms(name: str, dtype: str, side: int) -> float:
    """What a new process with an empty kernel cache spends on its first call, beyond what its second takes."""
    with tempfile.TemporaryDirectory() as cache:
        line = [sys.executable, __file__, name, "--first-call", "--dtype", dtype, "--side", str(side)]
        line += ["--threads", str(torch.get_num_threads())]
        environment = {**os.environ, "ATTNJIT_CACHE": cache}
        return float(subprocess.run(line, check=True, stdout=subprocess.PIPE, env=environment).stdout)


def sides_of(name: str, dtype: str, side: int) -> dict[str, Callable[[], torch.Tensor]]:
    """Those that run, once their outputs agree."""
    variant, qkv, blocks = prepare(name, dtype, side)
    sides: dict[str, Callable[[], torch.Tensor]] = {
        "ours": functools.partial(flex_attention, *qkv, variant.score, blocks)
    }
    if blocks is not None and variant.blocks is None:
        sides["bare"] = functools.partial(flex_attention, *qkv, variant.score, mask_mod=variant.mask)
    torch.compiler.reset()  # Past a few recompilations, Dynamo would fall back to the eager code.
    compiled = torch.compile(torch_flex_attention, dynamic=False, fullgraph=True)
    try:
        expected = compiled(*qkv, variant.score, blocks).float()
    except Exception as error:  # Inductor has many kinds.
        print(f"{name}: PyTorch cannot compile it: {str(error).strip().splitlines()[0][:200]}", file=sys.stderr)
        return sides
    for label, attend in sides.items():
        difference = (attend().float() - expected).norm() / expected.norm()
        if not difference < TOLERANCES[dtype]:
            raise SystemExit(f"{name}: the outputs of '{label}' and PyTorch differ by {difference:.2g}")
    return sides | {"theirs": functools.partial(compiled, *qkv, variant.score, blocks)}


def report(names: list[str], dtype: str, side: int, rounds: int, first_calls: int) -> None:
    shape = f"{side**2} tokens, {HEADS} heads of {HEAD_DIM}"
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {shape}\n")
    print(f"| Variant, {dtype} | ms | PyTorch, ms | Speed-up | With `mask_mod=`, ms | Speed-up |\n{'|---' * 6}|")
    speed_ups: dict[str, list[float]] = {"ours": [], "bare": []}
    for name in names:
        sides = sides_of(name, dtype, side)
        turns = [{label: median_ms(attend, 1) for label, attend in sides.items()} for _ in range(rounds + 1)]
        best = {label: min(turn[label] for turn in turns[1:]) for label in sides}
        best.setdefault("bare", best["ours"])
        cells = {label: f"{ms:.1f}" for label, ms in best.items()}
        gains = dict.fromkeys(speed_ups, "")
        for label in speed_ups if "theirs" in best else ():
            speed_ups[label].append(best["theirs"] / best[label])
            gains[label] = f"{speed_ups[label][-1]:.2f}x"
        row = [name.replace("_", " "), cells["ours"], cells.get("theirs", "fails"), gains["ours"], cells["bare"]]
        print(f"| {' | '.join(row)} | {gains['bare']} |", flush=True)
    if speed_ups["ours"]:
        ours, bare = (statistics.geometric_mean(each) for each in speed_ups.values())
        print(f"| Geometric mean of {len(speed_ups['ours'])} | | | {ours:.2f}x | | {bare:.2f}x |")
    if first_calls:
        times = {name: first_call_ms(name, dtype, side) for name in names[:: -(-len(names) // first_calls)]}
        listed = ", ".join(f"{name} {ms:.0f}" for name, ms in times.items())
        print(f"\nA first call, beyond the time of a second: at most {max(times.values()):.0f} ms ({listed})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="VARIANT", help=f"default: all of {', '.join(GYM['VARIANTS'])}")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--side", type=int, default=SIDE, help="its square is the number of tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--first-calls", type=int, default=10, help="how many of the variants get a process for that")
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(GYM["VARIANTS"]):
        parser.error(f"there is no variant {', '.join(sorted(unknown))}")
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    if options.first_call:
        variant, qkv, blocks = prepare(options.names[0], options.dtype, options.side)
        first, second = (median_ms(lambda: flex_attention(*qkv, variant.score, blocks), 1) for _ in range(2))
        print(first - second)
    else:
        report(options.names or list(GYM["VARIANTS"]), options.dtype, options.side, options.rounds, options.first_calls)


if __name__ == "__main__":
    main()
