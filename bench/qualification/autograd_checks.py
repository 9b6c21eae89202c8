"""The Python package as a training loop uses it. Each check raises if it fails, and else says what it found.

A CPU has no streams, graphs or memory statistics, and rehearses the rest.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .gradients import Training, differentiate, make_training, worst_gradient
from .package_checks import captured
from .peer_timing import ROW_TOLERANCE
from .workloads import Kind, Workload

KINDS: tuple[Kind, ...] = ("prefill", "bias")  # On Hopper, one takes the fused kernel and one the separate ones.


def trainings(device: str) -> dict[str, Training]:
    with torch.device(device):
        return {kind: make_training(Workload(kind, 2, 300, heads=16, backward=True)) for kind in KINDS}


def step(training: Training) -> tuple[Tensor, ...]:
    return differentiate(training.with_attnjit, training.trained, training.grad_out)()


def require_right(gradients: tuple[Tensor, ...], training: Training, subject: str) -> str:
    worst = worst_gradient(gradients, tuple(x.to(gradients[0].device) for x in training.in_f32()))
    if not worst <= ROW_TOLERANCE:
        raise ArithmeticError(f"{subject}: a gradient is off by {worst:.2g} of a row's length")
    return f"{subject}: error {worst:.1e}"


def on_a_side_stream(device: str) -> str:
    """`q` and then `grad_out` arrive late on that stream, so either pass would read NaN on any other."""
    streams = torch.get_device_module(device)
    side = streams.Stream()
    ballast = torch.zeros(1 << (10 if device == "cpu" else 28), device=device)

    def deliver(late: Tensor, source: Tensor) -> None:
        for _ in range(100):
            ballast.add_(1)
        late.copy_(source)

    found = []
    for kind, training in trainings(device).items():
        q, grad_out = (torch.empty_like(training.grad_out) for _ in range(2))
        # The first round compiles, loads and allocates, which outlasts the delay or waits for the whole device.
        for _ in range(2):
            q.fill_(torch.nan)
            grad_out.fill_(torch.nan)
            streams.synchronize()
            with streams.stream(side):
                deliver(q, training.trained["q"])
                backward = differentiate(training.with_attnjit, training.trained | {"q": q}, grad_out)
                deliver(grad_out, training.grad_out)
                gradients = tuple(x.cpu() for x in backward())
        found.append(require_right(gradients, training, f"{kind}, on a side stream"))
    return "\n".join(found)


def from_the_allocator(device: str) -> str:
    found = []
    for kind, training in trainings(device).items():
        # Memory that PyTorch has only borrowed cannot be resized.
        if not all(x.untyped_storage().resizable() for x in step(training)):
            raise MemoryError(f"{kind}: a gradient is not in PyTorch's own memory")
        workspace = "" if device == "cpu" else f", as are {workspace_bytes(training)} bytes of workspace"
        found.append(f"{kind}: the gradients are PyTorch's{workspace}")
    return "\n".join(found)


def workspace_bytes(training: Training) -> int:
    """What the backward pass takes from PyTorch's allocator and gives back."""
    backward = differentiate(training.with_attnjit, training.trained, training.grad_out)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    gradients = backward()
    workspace: int = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del gradients
    if workspace <= 0:
        raise MemoryError("the backward pass took no workspace from PyTorch's allocator")
    if (kept := torch.cuda.memory_allocated() - before) > 0:
        raise MemoryError(f"the backward pass kept {kept} bytes")
    return workspace


def in_graphs(device: str) -> str:
    """A graph holds both passes. Every graph is captured before any is replayed, and each replay has new inputs."""

    def capture(training: Training) -> tuple[tuple[Tensor, ...], Callable[[], object]]:
        kept = tuple(torch.empty_like(x) for x in training.trained.values())
        return kept, captured(lambda: [x.copy_(new) for x, new in zip(kept, step(training), strict=True)], device)

    found = []
    for kind, training, gradients, replay in [(kind, x, *capture(x)) for kind, x in trainings(device).items()] * 2:
        for tensor in (*training.trained.values(), training.grad_out):
            tensor.normal_()
        for gradient in gradients:
            gradient.fill_(torch.nan)
        replay()
        found.append(require_right(gradients, training, f"{kind}, in a replay"))
    return "\n".join(found)


CHECKS = {"backward stream": on_a_side_stream, "backward allocator": from_the_allocator, "backward graph": in_graphs}
