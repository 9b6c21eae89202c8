"""Time quantised decode, sparse decode and the indexer on the CPU, each interleaved with its baseline."""

import statistics
from collections.abc import Callable
from functools import partial

import torch
from safetensors.torch import load_file, save_file
from timing import Attnjit, median_ms

TOP_K, INDEX_HEADS, INDEX_DIM = 2048, 64, 128

SCALED = """
tensor scales: float[_, kv_heads, 2] = 1
k_scale = scales[slot, kv_h, 0]
v_scale = scales[slot, kv_h, 1]
"""
INDEXER = f"""
kind = indexer
tensor w: float[batch, q_len, heads]
scale = 1
score = w[b, q_idx, h] * max(s, 0)
top_k = {TOP_K}
"""


def in_turns(timers: list[Callable[[], float]], rounds: int) -> list[float]:
    samples = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def timer(attnjit: Attnjit, *arguments: object) -> Callable[[], float]:
    return lambda: float(attnjit.bench(*arguments)["ms"])


def spec_file(attnjit: Attnjit, name: str, text: str) -> str:
    path = attnjit.scratch / f"{name}.attn"
    path.write_text(text)
    return str(path)


def quantised_decode(attnjit: Attnjit, rounds: int, kv_heads: int) -> None:
    shape = [
        "--shape",
        f"q_len=1,kv_len=32768,heads=32,kv_heads={kv_heads},head_dim=128",
        "-Ddtype=f16",
        "-Dkv_layout=paged",
    ]
    scaled = spec_file(attnjit, "scaled", SCALED)
    caches = {
        "f16": ["plain"],
        "q8_0": ["plain", "-Dkv_dtype=q8_0"],
        "q4_0": ["plain", "-Dkv_dtype=q4_0"],
        "i8, a scale for each token and head": [scaled, "-Dkv_dtype=i8"],
        "e4m3, the same": [scaled, "-Dkv_dtype=e4m3"],
    }
    times = in_turns([timer(attnjit, *arguments, *shape) for arguments in caches.values()], rounds)
    print(f"\n| Paged decode, 32/{kv_heads} heads, 32k keys | ms | Speed-up |\n|---|---|---|")
    for label, ms in zip(caches, times, strict=True):
        print(f"| {label} | {ms:.1f} | {times[0] / ms:.2f}x |", flush=True)


def sparse_decode(attnjit: Attnjit, rounds: int) -> None:
    print(f"\n| Paged decode of {TOP_K} listed keys | From 16k, ms | From 128k, ms | Ratio |\n|---|---|---|---|")
    specs = {"32/8 heads, bf16": ["causal", "-Dsparse=true"], "DeepSeek V3.2, fp8": ["deepseek-v32-mla"]}
    for label, spec in specs.items():
        shapes = [f"q_len=1,kv_len={keys}" for keys in (16384, 131072)]
        near, far = in_turns([timer(attnjit, *spec, "-Dkv_layout=paged", "--shape", each) for each in shapes], rounds)
        print(f"| {label} | {near:.2f} | {far:.2f} | {far / near:.2f} |", flush=True)


def torch_indexer(q: torch.Tensor, k: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """The weighted sum over the heads is a second matrix product, which is the fastest way to write it."""
    logits = torch.matmul(q.flatten(0, 1), k.T).view(*w.shape, -1).relu_()
    return torch.matmul(w[:, None], logits)[:, 0].topk(TOP_K, sorted=False).indices


def indexer(attnjit: Attnjit, rounds: int) -> None:
    print(f"\n| Indexer, {INDEX_HEADS} heads, top {TOP_K} | ms | ns a query and key ", end="")
    print("| PyTorch bf16, ms | Speed-up | PyTorch f32, ms | Speed-up |\n|---|---|---|---|---|---|---|")
    inputs, outputs = attnjit.scratch / "in.safetensors", attnjit.scratch / "out.safetensors"
    arguments = [spec_file(attnjit, "indexer", INDEXER), "-i", inputs]
    for queries, keys in ((1, 16384), (1, 65536), (1, 262144), (16, 16384)):
        shapes = ((queries, INDEX_HEADS, INDEX_DIM), (keys, INDEX_DIM), (queries, INDEX_HEADS))
        q, k, w = narrow = [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]
        wide = [tensor.float() for tensor in narrow]
        save_file({"q": q[None], "k": k[None, :, None], "w": w[None]}, inputs)
        attnjit("run", *arguments, "-o", outputs)
        for ours, theirs in zip(load_file(outputs)["indices"][0, :, 0], torch_indexer(*wide), strict=True):
            assert torch.isin(ours, theirs).sum() >= TOP_K - 1, "the choices differ by more than a near tie"
        peers = [partial(median_ms, partial(torch_indexer, *tensors)) for tensors in (narrow, wide)]
        ms, *peer_times = in_turns([timer(attnjit, *arguments), *peers], rounds)
        against = " | ".join(f"{peer_ms:.1f} | {peer_ms / ms:.2f}x" for peer_ms in peer_times)
        print(f"| {queries} x {keys // 1024}k | {ms:.2f} | {ms * 1e6 / queries / keys:.0f} | {against} |", flush=True)


def report(attnjit: Attnjit, rounds: int) -> None:
    for kv_heads in (32, 8):
        quantised_decode(attnjit, rounds, kv_heads)
    sparse_decode(attnjit, rounds)
    indexer(attnjit, rounds)
