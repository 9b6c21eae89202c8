"""The benchmark shapes beside PyTorch and the machine's peaks.

A shared machine's speed changes from second to second. So each round visits every case, the peer and the peaks, and the
best round of each counts.
"""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chart
import peers
import torch
from safetensors.torch import load_file, save_file
from timing import Attnjit, Peaks, median_ms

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
UNCHARTED = "decode f16"  # PyTorch's f16 can be so slow that the ratio says nothing of attnjit.


class Contest:
    def __init__(self, name: str, attnjit: Attnjit) -> None:
        self.name, self.attnjit, self.case = name, attnjit, CASES[name]()
        inputs, outputs = attnjit.scratch / f"{name}.safetensors", attnjit.scratch / "out.safetensors"
        save_file(self.case.tensors, inputs)
        self.arguments = [self.case.spec, "-i", inputs, *(f"-D{k}={v}" for k, v in self.case.defines.items())]
        attnjit("run", *self.arguments, "-o", outputs)
        torch.testing.assert_close(load_file(outputs)["out"].float(), self.case.peer().float(), atol=2e-2, rtol=2e-2)
        self.ours: list[Any] = []
        self.peer_ms: list[float] = []

    def play_round(self) -> None:
        self.ours.append(self.attnjit.bench(*self.arguments))
        self.peer_ms.append(median_ms(self.case.peer))

    @property
    def best(self) -> Any:
        return min(self.ours, key=lambda result: result["ms"])

    @property
    def speed_up(self) -> float:
        return min(self.peer_ms) / float(self.best["ms"])

    def row(self, peaks: Peaks) -> str:
        rate = peaks.rate(self.best)
        usual = statistics.median(theirs / ours["ms"] for ours, theirs in zip(self.ours, self.peer_ms, strict=True))
        peer = f"{self.case.peer_name} | {min(self.peer_ms):.1f}"
        return f"| {self.name} | {self.best['ms']:.1f} | {rate} | {peer} | {self.speed_up:.2f}x | {usual:.2f}x |"


def report(attnjit: Attnjit, names: list[str], rounds: int, chart_path: Path | None) -> None:
    contests = [Contest(name, attnjit) for name in names]
    peaks = Peaks(attnjit)
    for _ in range(rounds):
        peaks.measure()
        for contest in contests:
            contest.play_round()
    print(f"{peaks}\n")
    print("| Work | ms | Rate (share of peak) | Peer | Peer, ms | Speed-up | In the median round |")
    print("|---|---|---|---|---|---|---|")
    for contest in contests:
        print(contest.row(peaks), flush=True)
    if chart_path:
        bars = {f"{each.name} ({each.case.peer_name})": each.speed_up for each in contests if each.name != UNCHARTED}
        machine = f"{attnjit.threads} threads of {contests[0].best['device_name']}"
        chart.draw(bars, f"Speed-up over PyTorch {torch.__version__.split('+')[0]}, on {machine}", chart_path)
