"""Times one workload interleaved with PyTorch: on the same tensors and stream, and through the same function."""

import math
import os
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import peers
import torch
import torch._functorch.config
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnjit
from attnjit._recipe import forget_plans

from .gradients import make_training, worst_gradient
from .workloads import CUDNN, DOCUMENTS, FLASH, FLEX, PLAIN_INDEXER, Workload

ROUNDS = 3
SHORTEST_SAMPLE_MS = 2
HOST_BOUND = 0.8  # The share of a sample that Python may take to issue its launches.
ROW_TOLERANCE = 3e-2  # Of a row's length, since a long decode's elements are all near zero. bf16 rounds by 4e-3.


@dataclass(frozen=True)
class Contender:
    call: Callable[[], Any]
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
        case "ragged":
            return peers.ragged(workload.lengths, dtype)
        case "decode":
            return peers.decode(batch, keys, dtype)
        case "skewed" | "uneven":
            return peers.decode(batch, keys, dtype, workload.lengths)
        case "mla":
            return peers.mla(batch, keys, workload.heads, dtype)
        case "indexer":
            return replace(peers.indexer(batch, keys, workload.heads, dtype), defines=PLAIN_INDEXER)
        case "sparse" | "bias":
            raise ValueError(f"the forward pass of {workload.kind} has no peer")


def kernel_for(case: peers.Case) -> attnjit.Kernel:
    defines = {name: str(value) for name, value in case.defines.items()}
    return attnjit.compile(case.spec, defines=defines, outputs=None if case.output == "out" else ("indices", "scores"))


def worst_row(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest difference, as a share of a row's length. It is NaN if any row holds one."""
    return float(((theirs - ours).norm(dim=-1) / theirs.norm(dim=-1)).max())


@dataclass(frozen=True)
class Sides:
    kernel: attnjit.Kernel
    ours: Callable[[], Any]
    flex: Callable[[], Any]
    peer: Callable[[], Callable[[], Any]]  # Makes any other peer's call.
    difference: Callable[[Any, Any], float]  # Between our result and a peer's.

    def contender(self, name: str) -> Contender:
        backends = {FLASH: SDPBackend.FLASH_ATTENTION, CUDNN: SDPBackend.CUDNN_ATTENTION}
        if name in backends:
            return Contender(self.peer(), partial(sdpa_kernel, backends[name]))
        return Contender(self.flex if name == FLEX else self.peer())


def forward_sides(workload: Workload) -> Sides:
    case = make_case(workload)
    kernel = kernel_for(case)

    def difference(ours: Any, theirs: torch.Tensor) -> float:
        return worst_row(case.comparable(ours[-1] if isinstance(ours, tuple) else ours), case.comparable(theirs))

    return Sides(kernel, partial(kernel, **case.tensors), case.flex, lambda: case.peer, difference)


def backward_sides(workload: Workload) -> Sides:
    """Each side differentiates its own forward pass, which runs once and is not timed."""
    training = make_training(workload)
    flex, sdpa = training.peer(training.with_flex), partial(training.peer, training.with_sdpa)
    return Sides(*training.kernel(), flex, sdpa, worst_gradient)


class Sample(NamedTuple):
    """Of one call."""

    ms: float
    host_ms: float = 0


def take_sample(work: Callable[[], object], calls: int, on_gpu: bool) -> Sample:
    def issue() -> float:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - began) * 1e3 / calls

    if not on_gpu:
        return Sample(issue())
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()  # Keeps the GPU busy while Python reaches the first timed launch.
    start.record()
    host_ms = issue()
    end.record()
    end.synchronize()
    return Sample(start.elapsed_time(end) / calls, host_ms)


def take_turn(contender: Contender, total_ms: float, on_gpu: bool) -> Sample:
    """The median of samples of launches back to back, with no flush of the cache."""
    with contender.context():
        estimate = max(min(take_sample(contender.call, 1, on_gpu).ms for _ in range(2)), 1e-3)
        calls = math.ceil(SHORTEST_SAMPLE_MS / estimate)
        count = max(5, round(total_ms / (calls * estimate)))
        return statistics.median_low(take_sample(contender.call, calls, on_gpu) for _ in range(count))


class Comparison:
    """Each step is a request of its own, so that a crash or a hang is pinned on attnjit or on one peer."""

    def __init__(self, workload: Workload, device: str, database: str, rehearsal: bool) -> None:
        os.environ["ATTNJIT_DB"] = database
        forget_plans()
        torch.compiler.reset()  # After a few shapes, torch.compile would fall back to eager code.
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(workload.deterministic)
        torch.utils.deterministic.fill_uninitialized_memory = False  # It would be timed.
        torch._functorch.config.donated_buffer = False  # Or a compiled backward pass could run only once.
        self.workload = workload
        self.device = device
        self.on_gpu = device != "cpu"
        self.turn_ms = 10 if rehearsal else 200
        with torch.device(device):
            self.sides = (backward_sides if workload.backward else forward_sides)(workload)
            self.copied = torch.randint(256, (2, 1 << (20 if rehearsal else 30)), dtype=torch.uint8)
        self.peers: dict[str, Contender] = {}

    def run_attnjit(self) -> dict[str, str]:
        """Returns which kernel ran."""
        self.result = self.sides.ours()
        return self.sides.kernel._plans.choices[0 if self.workload.is_decode else -1]

    def admit(self, peer: str) -> dict[str, str]:
        """A peer must run, and compute what attnjit computed."""
        contender = self.sides.contender(peer)
        try:
            with contender.context():
                theirs = contender.call()
        except Exception as error:  # A back end's refusal, or any of a compiler's troubles.
            return {"refusal": f"{type(error).__name__}: {str(error).strip()[:300]}"}
        if not (worst := self.sides.difference(self.result, theirs)) <= ROW_TOLERANCE:
            return {"difference": f"its output differs from attnjit's by {worst:.2g} of a row's length"}
        self.peers[peer] = contender
        return {}

    def take_turns(self) -> dict[str, Any]:
        source, destination = self.copied
        copy = Contender(partial(destination.copy_, source))
        sides = {"attnjit": Contender(self.sides.ours), **self.peers, "copy": copy}
        turns: dict[str, list[Sample]] = {name: [] for name in sides}
        for _ in range(ROUNDS):
            for name, side in sides.items():
                turns[name].append(take_turn(side, self.turn_ms, self.on_gpu))
        middle = {name: statistics.median_low(samples) for name, samples in turns.items()}
        ms = middle["attnjit"].ms
        flops, moved = self.workload.work()
        return {
            "ms": ms,
            "tflops": flops / ms / 1e9,
            "gbps": moved / ms / 1e6,
            "peer_ms": {name: middle[name].ms for name in self.peers},
            "turns_ms": {name: [sample.ms for sample in samples] for name, samples in turns.items()},
            "host_bound": [name for name, sample in middle.items() if sample.host_ms > HOST_BOUND * sample.ms],
            "copy_gbps": self.copied.numel() / middle["copy"].ms / 1e6,  # Bytes read and bytes written.
            "fits_in_cache": self.on_gpu and moved <= torch.cuda.get_device_properties(self.device).L2_cache_size,
            "torch": torch.__version__,
        }
