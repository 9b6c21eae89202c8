"""Times one workload in turns with PyTorch, on the same data. Takes a `TimingJob` and prints an `Outcome`, as JSON.

It is a process of its own so that a peer's crash, or its hold on the GPU's memory, ends with it.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import peers
import torch
from safetensors.torch import load_file, save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

from .performance import ANY_SDPA, CUDNN, FLASH, FLEX, TOP_K, TimingJob
from .tasks import Outcome, failure
from .workloads import DOCUMENTS, PLAIN_INDEXER, SKEW, Workload

ROUNDS = 3
SHORTEST_SAMPLE_MS = 2
ROW_TOLERANCE = 3e-2  # Of a row's length, since a long decode's elements are all near zero. bf16 rounds by 4e-3.


@dataclass(frozen=True)
class Contender:
    call: peers.Peer
    context: Callable[[], AbstractContextManager[object]] = nullcontext


def make_case(workload: Workload) -> peers.Case:
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[workload.dtype]
    batch, keys = workload.batch, workload.keys
    match workload.kind:
        case "prefill" | "unmasked":
            return peers.prefill(keys, dtype, batch, workload.head_dim, causal=workload.kind == "prefill")
        case "window-softcap":
            return peers.window_softcap(keys, dtype, workload.window)
        case "documents":
            return peers.documents(keys, dtype, DOCUMENTS)
        case "decode" | "skewed":
            return peers.decode(batch, keys, dtype, SKEW if workload.kind == "skewed" else 1)
        case "mla":
            return peers.mla(batch, keys, workload.heads, dtype)
        case "indexer":
            return replace(peers.indexer(batch, keys, workload.heads, dtype), defines=PLAIN_INDEXER)
        case "sparse":
            raise ValueError("PyTorch has no sparse attention")


def contenders(case: peers.Case, names: list[str]) -> dict[str, Contender]:
    known = {FLEX: Contender(case.flex), TOP_K: Contender(case.peer)}
    if case.sdpa:
        known[FLASH] = Contender(case.sdpa, partial(sdpa_kernel, SDPBackend.FLASH_ATTENTION))
        known[CUDNN] = Contender(case.sdpa, partial(sdpa_kernel, SDPBackend.CUDNN_ATTENTION))
        known[ANY_SDPA] = Contender(case.sdpa)
    return {name: known[name] for name in names if name in known}


def sample_ms(work: Callable[[], object], calls: int, on_gpu: bool) -> float:
    if not on_gpu:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - began) * 1e3 / calls
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()  # Keeps the GPU busy while Python reaches the first timed launch.
    start.record()
    for _ in range(calls):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / calls


def median_ms(work: Callable[[], object], total_ms: float, on_gpu: bool) -> float:
    """As `attnjit bench` does: launches back to back between two events, with no flush of the cache."""
    estimate = sample_ms(work, 1, on_gpu)
    calls = math.ceil(SHORTEST_SAMPLE_MS / estimate)
    samples = max(5, round(total_ms / (calls * estimate)))
    return statistics.median(sample_ms(work, calls, on_gpu) for _ in range(samples))


def objection(case: peers.Case, contender: Contender, ours: torch.Tensor) -> str | None:
    """Why this peer cannot be timed: it must run, and compute what attnjit computed."""
    try:
        with contender.context():
            theirs = case.comparable(contender.call())
    except Exception as error:  # A back end's refusal, or any of a compiler's troubles.
        return f"{type(error).__name__}: {str(error).strip()[:300]}"
    worst = ((theirs - ours).norm(dim=-1) / theirs.norm(dim=-1)).max().item()
    return None if worst <= ROW_TOLERANCE else f"its output differs from attnjit's by {worst:.2g} of a row's length"


class Comparison:
    def __init__(self, job: TimingJob) -> None:
        self.job = job
        self.on_gpu = job.device != "cpu"
        self.turn_ms = 10 if job.rehearsal else 200
        with torch.device(job.device):
            self.case = make_case(job.workload)
            self.copied = torch.randint(256, (2, 1 << (20 if job.rehearsal else 30)), dtype=torch.uint8)
        self.inputs = Path(job.folder) / "in.safetensors"
        save_file({name: tensor.cpu() for name, tensor in self.case.tensors.items()}, self.inputs)

    def outcome(self) -> Outcome:
        outputs = self.inputs.with_name("out.safetensors")
        if (done := self._attnjit("run", "-o", outputs)).returncode != 0:
            return failure(f"exit {done.returncode}: {done.stderr[:2000]}")
        ours = self.case.comparable(load_file(outputs)[self.case.output].to(self.job.device))
        wanted = contenders(self.case, self.job.peers)
        absent = {name: reason for name, peer in wanted.items() if (reason := objection(self.case, peer, ours))}
        present = {name: peer for name, peer in wanted.items() if name not in absent}
        # Where no peer vouches for the output, the float64 reference decides.
        if not present and (done := self._attnjit("check")).returncode != 0:
            return failure(f"exit {done.returncode}: {done.stderr[:2000]}")
        notes = "\n".join(f"{name} was left out: {reason}" for name, reason in absent.items())
        return Outcome("passed", notes, self._take_turns(present))

    def _take_turns(self, present: dict[str, Contender]) -> dict[str, Any]:
        ours, copies = [], []
        theirs: dict[str, list[float]] = {name: [] for name in present}
        source, destination = self.copied
        for _ in range(ROUNDS):
            done = self._attnjit("bench", "--json", "--time", f"{self.turn_ms}ms")
            if done.returncode != 0:
                raise RuntimeError(f"attnjit bench: exit {done.returncode}: {done.stderr}")
            ours.append(json.loads(done.stdout))
            for name, peer in present.items():
                with peer.context():
                    theirs[name].append(median_ms(peer.call, self.turn_ms, self.on_gpu))
            copies.append(median_ms(partial(destination.copy_, source), self.turn_ms / 4, self.on_gpu))
        middle = sorted(ours, key=lambda result: result["ms"])[ROUNDS // 2]
        cache_bytes = torch.cuda.get_device_properties(self.job.device).L2_cache_size if self.on_gpu else 0
        return {
            **middle,
            "peer_ms": {name: statistics.median(turns) for name, turns in theirs.items()},
            "turns_ms": {"attnjit": [result["ms"] for result in ours], **theirs},
            "copy_gbps": self.copied.numel() / statistics.median(copies) / 1e6,  # Bytes read and bytes written.
            "fits_in_cache": middle["gbps"] * middle["ms"] * 1e6 <= cache_bytes,
            "torch": torch.__version__,
        }

    def _attnjit(self, command: str, *options: object) -> subprocess.CompletedProcess[str]:
        job, case = self.job, self.case
        defines = [f"-D{name}={value}" for name, value in case.defines.items()]
        line = [job.program, command, case.spec, "-i", self.inputs, *defines, *options]
        line += ["--device", job.device, "--db", job.database]
        environment = {**os.environ, **job.environment}
        return subprocess.run([str(word) for word in line], env=environment, capture_output=True, text=True)


def main() -> None:
    fields = json.loads(sys.argv[1])
    job = TimingJob(**{**fields, "workload": Workload(**fields["workload"])})
    if job.device != "cpu":
        torch.cuda.set_device(job.device)
    torch.manual_seed(0)
    with torch.no_grad():
        print(json.dumps(asdict(Comparison(job).outcome())))


if __name__ == "__main__":
    main()
