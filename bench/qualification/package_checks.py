"""The Python package as a server uses it. Each check raises if it fails, and else says what it found.

A CPU has neither streams nor graphs, and rehearses the rest.
"""

from collections.abc import Callable

import peers
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attnjit.torch

from .peer_timing import ROW_TOLERANCE, kernel_for, worst_row
from .workloads import ODD_BATCHES

KEYS = 1024


def require_close(ours: Tensor, expected: Tensor, subject: str) -> str:
    worst = worst_row(ours.float(), expected)
    if not worst <= ROW_TOLERANCE:
        raise ArithmeticError(f"{subject}: the output is off by {worst:.2g} of a row's length")
    return f"{subject}: error {worst:.1e}"


def uneven_decode(batch: int, device: str) -> peers.Case:
    with torch.device(device):
        return peers.decode(batch, KEYS, torch.bfloat16, torch.randint(1, KEYS + 1, (batch,)).tolist())


def decode_in_f32(q: Tensor, k: Tensor, v: Tensor, page_table: Tensor, kv_lens: Tensor) -> Tensor:
    keys, values = (pages[page_table.long()].flatten(1, 2).transpose(1, 2).float() for pages in (k, v))
    scores = q.float().view(len(q), peers.KV_HEADS, -1, peers.HEAD_DIM) @ keys.mT / peers.HEAD_DIM**0.5
    hidden = torch.arange(KEYS, device=q.device) >= kv_lens[:, None, None, None]
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values).view(q.shape)


def on_a_side_stream(device: str) -> str:
    """The queries arrive late on that stream, so a launch on any other would read NaN."""
    streams = torch.get_device_module(device)
    case = uneven_decode(ODD_BATCHES[0], device)
    attention, q = kernel_for(case), case.tensors["q"]
    attention(**case.tensors)  # Compiling would outlast the delay.
    late = torch.full_like(q, torch.nan)
    ballast = torch.zeros(1 << (10 if device == "cpu" else 28), device=device)
    # The first use of a kernel, or of a stream's own memory, can wait for the whole device and so hide a fault.
    side = streams.Stream()
    for _ in range(2):
        late.fill_(torch.nan)
        streams.synchronize()
        with streams.stream(side):
            for _ in range(100):
                ballast += 1
            late.copy_(q)
            out = attention(**case.tensors | {"q": late}).cpu()
    return require_close(out, decode_in_f32(**case.tensors).cpu(), "on a side stream")


def captured(work: Callable[[], object], device: str) -> Callable[[], object]:
    work()
    if device == "cpu":
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    replay: Callable[[], object] = graph.replay
    return replay


def in_graphs(device: str) -> str:
    """Every graph is captured before any is replayed, and each replay has new queries and lengths."""

    def capture(case: peers.Case) -> tuple[dict[str, Tensor], Tensor, Callable[[], object]]:
        attention, out = kernel_for(case), torch.empty_like(case.tensors["q"])
        return case.tensors, out, captured(lambda: out.copy_(attention(**case.tensors)), device)

    found = []
    for tensors, out, replay in [capture(uneven_decode(batch, device)) for batch in ODD_BATCHES] * 2:
        tensors["q"].normal_()
        tensors["kv_lens"].random_(1, KEYS + 1)
        out.fill_(torch.nan)
        replay()
        found.append(require_close(out, decode_in_f32(**tensors), f"a replay at batch {len(out)}"))
    return "\n".join(found)


def as_a_drop_in(device: str) -> str:
    with torch.device(device):
        _, (q, k, v) = peers.prompt(300, torch.float16, batch=2)
    ours = attnjit.torch.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    expected = sdpa(q.float(), k.float(), v.float(), is_causal=True, enable_gqa=True)
    return require_close(ours, expected, "in place of SDPA")


CHECKS = {"stream": on_a_side_stream, "graph": in_graphs, "drop-in": as_a_drop_in}
