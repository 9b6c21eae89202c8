import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from . import _core

PROGRAM = Path(__file__).parent / "bin" / "attnjit"


class Site(NamedTuple):
    """Where a call would run, and how its framework shares and makes arrays."""

    arguments: dict[str, Any]
    device: _core.Device
    stream: int
    expose: Callable[[Any, int], Any]
    allocate: Callable[[list[int], str], Any]
    adopt: Callable[[Any], Any] = lambda array: array  # From what `allocate` gives to the framework's own type.


def _offer(variable: str, packages: list[str], pattern: str) -> None:
    """Tells the library, and any child process, where pip has put a file. It imports none of the packages."""
    found = filter(None, map(importlib.util.find_spec, packages))
    roots = [root for package in found for root in package.submodule_search_locations or []]
    folders = sorted({str(library.parent) for root in roots for library in Path(root).glob(pattern)})
    if folders:
        os.environ.setdefault(variable, os.pathsep.join(folders))


@functools.cache
def offer_nvrtc() -> None:
    _offer("ATTNJIT_NVRTC_PATH", ["nvidia"], "*/lib/libnvrtc.so.*")


@functools.cache
def offer_rocm() -> None:
    _offer("ATTNJIT_ROCM_PATH", ["torch", "_rocm_sdk_core"], "lib/libamdhip64.so*")


_devices: dict[tuple[str, int, int, bool], _core.Device] = {}


def open_device(name: str, threads: int = 0, gomp_parallel: int = 0, deterministic: bool = False) -> _core.Device:
    """Threads that race get the same device, since plans are found by it."""
    key = (name, threads, gomp_parallel, deterministic)
    if key not in _devices:
        if name.startswith("cuda"):
            offer_nvrtc()
        if name.startswith("hip"):
            offer_rocm()
        _devices.setdefault(key, _core.Device(*key))
    return _devices[key]
