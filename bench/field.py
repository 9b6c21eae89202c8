"""A field of shapes, untuned, beside the best of PyTorch, ONNX Runtime and OpenVINO, and the machine's roofline.

Each round visits every side of a shape, and the best round of each counts.
"""

import statistics
from dataclasses import dataclass
from typing import Any

import runtimes
import torch
from safetensors.torch import load_file, save_file
from timing import Attnjit, Peaks, median_ms


@dataclass(frozen=True)
class Shape:
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    head_dim: int
    dtype: torch.dtype = torch.float32
    spec: str = "plain"

    def __str__(self) -> str:
        dtype = "f32" if self.dtype == torch.float32 else "bf16"
        return f"{self.batch} x {self.queries} x {self.keys}, {self.heads}/{self.kv_heads} of {self.head_dim}, {dtype}"


def decode(batch: int, tokens: int, keys: int, heads: tuple[int, int] = (32, 8), head_dim: int = 128) -> Shape:
    return Shape(batch, tokens, keys, *heads, head_dim, torch.bfloat16, "causal")


SHAPES = [
    ("ViT", Shape(8, 197, 197, 12, 12, 64)),
    ("BERT", Shape(16, 128, 128, 12, 12, 64)),
    ("Swin", Shape(256, 49, 49, 3, 3, 32)),
    ("Cross-attention", Shape(2, 4096, 77, 8, 8, 40)),
    ("Long, unmasked", Shape(1, 4096, 4096, 4, 4, 64)),
    *(("Decode", decode(8, 1, 8192, head_dim=head_dim)) for head_dim in (128, 72, 100)),
    *(("Decode", decode(4, 1, 8192, (16, 16), head_dim)) for head_dim in (128, 72)),
    *(("Speculative", decode(1, tokens, 32768)) for tokens in (1, 2, 3, 4, 5, 7, 8, 16, 32, 64)),
]


def fold(rows: torch.Tensor, kv_heads: int) -> torch.Tensor:
    """Turns each GQA group into query rows, so that a peer reads every key once."""
    return rows.unflatten(2, (kv_heads, -1)).transpose(2, 3).flatten(1, 2).contiguous()


def causal_bias(shape: Shape) -> torch.Tensor | None:
    if shape.spec != "causal" or shape.queries == 1:
        return None
    bias = torch.full((shape.queries, shape.keys), -torch.inf).triu(shape.keys - shape.queries + 1)
    return bias.repeat_interleave(shape.heads // shape.kv_heads, 0)


@dataclass
class Outcome:
    ours: Any
    peer_ms: float
    peer: str

    @property
    def speed_up(self) -> float:
        return self.peer_ms / float(self.ours["ms"])


def play(attnjit: Attnjit, shape: Shape, rounds: int) -> Outcome:
    q = torch.randn(shape.batch, shape.queries, shape.heads, shape.head_dim, dtype=shape.dtype)
    k, v = (torch.randn(shape.batch, shape.keys, shape.kv_heads, shape.head_dim, dtype=shape.dtype) for _ in "kv")
    inputs, outputs = attnjit.scratch / "field.safetensors", attnjit.scratch / "out.safetensors"
    save_file({"q": q, "k": k, "v": v}, inputs)
    attnjit("run", shape.spec, "-i", inputs, "-o", outputs)
    out = fold(load_file(outputs)["out"], shape.kv_heads).float()
    calls = runtimes.prepare_all(runtimes.Inputs(fold(q, shape.kv_heads), k, v, causal_bias(shape)), attnjit.threads)
    for call in calls.values():
        torch.testing.assert_close(out, call().float(), atol=2e-2, rtol=2e-2)

    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(attnjit.bench(shape.spec, "-i", inputs))
        theirs += [(median_ms(call, 5), peer) for peer, call in calls.items()]
    return Outcome(min(ours, key=lambda result: result["ms"]), *min(theirs))


def report(attnjit: Attnjit, rounds: int) -> None:
    peaks = Peaks(attnjit)
    outcomes = []
    for _, shape in SHAPES:
        peaks.measure()
        outcomes.append(play(attnjit, shape, rounds))
    print(f"\n{runtimes.versions()}. {peaks}\n")
    print("| Work | Batch x queries x keys, heads | ms | GFLOP/s | GB/s | Best peer | Peer, ms | Speed-up |")
    print("|---" * 8 + "|")
    for (name, shape), each in zip(SHAPES, outcomes, strict=True):
        peer = f"{each.peer} | {each.peer_ms:.1f} | {each.speed_up:.2f}x"
        ours = f"{each.ours['ms']:.1f} | {each.ours['tflops'] * 1e3:.0f} | {each.ours['gbps']:.1f}"
        print(f"| {name} | {shape} | {ours} | {peer} |")
    print(f"\nGeometric mean: {statistics.geometric_mean(each.speed_up for each in outcomes):.2f}x", flush=True)
