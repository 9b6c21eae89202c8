"""The kernel families that are forced in turn, and which of them are too broken to spend more of a visit on."""

from collections.abc import Mapping
from dataclasses import dataclass

from .program import Device
from .tasks import Outcome, Task

STRIKES = 2
HOPPER_FAMILIES = ("wgmma", "wgmma_wide")


@dataclass(frozen=True)
class Forced:
    """No family is the default."""

    family: str = ""
    config: str = ""

    def __str__(self) -> str:
        return f"{self.family or 'default'} {self.config}".strip()

    @property
    def options(self) -> list[str]:
        return forcing(self.family) + (["--config", self.config] if self.config else [])


SEPARATE, FUSED = (Forced("wgmma_backward", f"fused={value}") for value in (0, 1))


def families(device: Device) -> tuple[str, ...]:
    if device.is_webgpu:
        return ("tiled", "streaming")
    if device.is_hip:
        return ("matrix", "portable")
    if not device.is_cuda:
        return ("blocked", "streaming")
    return (*(HOPPER_FAMILIES if device.is_hopper else ()), "mma", "portable")


def backward_rungs(device: Device) -> list[list[Forced]]:
    """The kernels of the backward pass, the safest first. Only Hopper's wait on barriers that may never open."""
    if not device.is_cuda:
        return [[Forced("wavefront" if device.id == "cpu" else "portable_backward")]]
    safe = [Forced("portable_backward"), Forced("mma_backward")]
    return [safe, [SEPARATE], [FUSED]] if device.is_hopper else [safe]


def droppable(device: Device) -> tuple[str, ...]:
    return (*families(device), *dict.fromkeys(each.family for rung in backward_rungs(device) for each in rung))


def forcing(family: str) -> list[str]:
    return ["--family", family] if family else []


def reason_to_drop(family: str, plan: list[Task], results: Mapping[str, Outcome]) -> str | None:
    outcomes = [(task, results.get(task.name)) for task in plan if task.family == family]
    if sum(outcome.hung for _, outcome in outcomes if outcome) >= STRIKES:
        return f"it timed out {STRIKES} times"
    # The watchdog turns a hang into an error, which costs seconds each time too.
    smoke = [outcome.status if outcome else "pending" for task, outcome in outcomes if task.group == "smoke"]
    if smoke.count("failed") >= STRIKES and not {"passed", "pending"} & set(smoke):
        return "it passed no smoke test"
    return None
