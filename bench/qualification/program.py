"""The attnjit program under test: unpacking it, what it needs in its environment, and calling it."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .processes import Finished, Supervisor
from .servers import Pool

HOME = Path(__file__).resolve().parents[1]
PAYLOAD = "payload.tar.xz"
LISTING_LIMIT = 60


class UsageError(Exception):
    pass


def unpack(scratch: Path) -> Path:
    """Returns the packed program, in a tree that is laid out like a build folder."""
    if not (HOME / PAYLOAD).is_file():
        raise UsageError("this is not a packed folder: run ./dev pack, or name a program with --program")
    with tarfile.open(HOME / PAYLOAD) as archive:
        archive.extractall(scratch, filter="data")
    return scratch / "bin/attnjit"


def nvrtc_folders() -> list[Path]:
    """Where this Python keeps NVRTC: in pip's nvidia packages, which PyTorch brings, or in its conda environment."""
    copies = [path for entry in sys.path for path in Path(entry).glob("nvidia/*/lib/libnvrtc.so.*")]
    copies += Path(sys.base_prefix).glob("lib/libnvrtc.so.*")
    return list(dict.fromkeys(path.parent for path in copies))


def rocm_folders() -> list[Path]:
    """Where PyTorch's wheels for ROCm keep the HIP runtime and hiprtc."""
    folders = [Path(entry, package, "lib") for entry in sys.path for package in ("torch", "_rocm_sdk_core")]
    return [folder for folder in folders if any(folder.glob("libamdhip64.so*"))]


def find_cuda_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin")


def environment_for(scratch: Path) -> dict[str, str]:
    # A search path, not ATTNJIT_NVRTC: attnjit then picks the version that suits the driver, and NVRTC finds its
    # built-ins.
    search = [scratch / "lib", os.environ.get("LD_LIBRARY_PATH"), *nvrtc_folders(), *rocm_folders()]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in search if folder),
        "ATTNJIT_CACHE": str(scratch / "cache"),
        "ATTNJIT_PRETUNED": "0",  # A default is then the cost model's, whatever a build has installed.
        "TMPDIR": str(scratch),
    }


@dataclass(frozen=True)
class Device:
    id: str
    name: str
    architecture: str

    @property
    def is_cuda(self) -> bool:
        return self.id.startswith("cuda")

    @property
    def is_hip(self) -> bool:
        return self.id.startswith("hip")

    @property
    def is_webgpu(self) -> bool:
        return self.id.startswith("webgpu")

    @property
    def is_hopper(self) -> bool:
        return self.architecture == "sm_90a"

    @property
    def in_pytorch(self) -> str:
        return self.id.replace("hip", "cuda")

    @property
    def is_emulated(self) -> bool:
        return "emulator" in self.name


class Program:
    def __init__(self, path: Path, device_id: str, scratch: Path, supervisor: Supervisor) -> None:
        if not path.is_file() or not os.access(path, os.X_OK):
            raise UsageError(f"{path} is not a program that can be run")
        self.path = path.resolve()
        self.scratch = scratch
        self.supervisor = supervisor
        self.dropped: dict[str, str] = {}  # The families that nothing may use, and why.
        self._environment = environment_for(scratch)
        self.digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        self.device = self._find_device(f"{device_id}:0" if device_id in ("cuda", "hip") else device_id)
        batch = [self.path, "batch", "--device", self.device.id]
        self.batches = Pool(batch, {"arguments": ["--version"]}, supervisor)

    @property
    def environment(self) -> dict[str, str]:
        return self._excluding(())

    def _excluding(self, families: Sequence[str]) -> dict[str, str]:
        excluded = filter(None, [os.environ.get("ATTNJIT_EXCLUDE"), *sorted({*self.dropped, *families})])
        return {**self._environment, "ATTNJIT_EXCLUDE": ",".join(excluded)}

    def ask(self, *arguments: object, limit: float, excluding: Sequence[str] = ()) -> Finished:
        """Runs a subcommand on the device, in a process that serves many. `excluding` adds to the dropped families."""
        with self.batches.lend(self._excluding(excluding)) as batch:
            return batch.ask({"arguments": [*map(str, arguments), "--device", self.device.id]}, limit)

    def run(self, *arguments: object, limit: float, under: tuple[object, ...] = ()) -> Finished:
        """The same in a process of its own; `under` is a tool that launches it."""
        command = [*under, self.path, *arguments, "--device", self.device.id]
        return self.supervisor.run(command, limit, self.environment)

    def builtin_specs(self) -> list[str]:
        return [line.split()[0] for line in self._listing("specs").splitlines()]

    def _find_device(self, wanted: str) -> Device:
        listed = json.loads(self._listing("devices", "--json"))
        for entry in listed:
            if entry["id"] == wanted:
                return Device(wanted, entry["name"], entry["architecture"])
        raise UsageError(f"attnjit sees no {wanted}; it lists: {', '.join(entry['id'] for entry in listed) or 'none'}")

    def _listing(self, *arguments: str) -> str:
        done = self.supervisor.run([self.path, *arguments], LISTING_LIMIT, self.environment)
        if done.status != 0:
            raise UsageError(f"'attnjit {arguments[0]}' does not work here: {done.complaint}")
        return done.stdout
