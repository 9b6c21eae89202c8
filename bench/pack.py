"""Gather what bench/qualify needs on a machine with no network and no build tools, in one relocatable folder."""

import argparse
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from qualification.program import PAYLOAD

BENCH = Path(__file__).resolve().parent
SCRIPTS = ("qualify", "qualification", "peers.py")
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|util|pthread|resolv))\.so")
# Loaded on first use, so ldd does not show them. A machine with a Vulkan driver often lacks the loader.
WEBGPU_LIBRARIES = ("libwgpu_native.so", "libvulkan.so.1")
COMPANIONS = ("bin/attnjit_tests", "bin/webgpu_bench", "python/attnjit/_core.abi3.so")


class Refusal(Exception):
    pass


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_beyond_glibc(program: Path) -> dict[str, Path]:
    found = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", output_of("ldd", program), re.MULTILINE))
    if missing := [name for name, path in found.items() if path == "not found"]:
        raise Refusal(f"{program} needs {', '.join(missing)}, which this machine lacks")
    return {name: Path(path) for name, path in found.items() if not GLIBC.match(Path(name).name)}


def search_paths(program: Path) -> list[str]:
    return re.findall(r"\(R(?:UN)?PATH\).*\[(.+)\]", output_of("readelf", "--dynamic", program))


def webgpu_libraries(program: Path) -> dict[str, Path]:
    """Those that the program would find by its own search path."""
    folders = [Path(folder) for path in search_paths(program) for folder in path.split(":") if folder]
    return {name: each / name for name in WEBGPU_LIBRARIES for each in reversed(folders) if (each / name).is_file()}


def redirect_search_path(program: Path, name: str) -> None:
    """The build's RPATH outranks LD_LIBRARY_PATH, so a rehearsal would use the build's libraries and prove nothing."""
    new = b"$ORIGIN/" + b"../" * name.count("/") + b"lib\0"
    image = program.read_bytes()
    for path in search_paths(program):
        old = path.encode() + b"\0"
        if len(old) < len(new):
            raise Refusal(f"the library search path of {name}, {path}, is too short to rewrite in place")
        # The tail stays, since the linker may have let another string share it.
        image = image.replace(b"\0" + old, b"\0" + new + old[len(new) :])
    program.write_bytes(image)


def add_binaries(archive: tarfile.TarFile, program: Path) -> None:
    """The program, and whichever of its companions have been built. All keep their places in the build folder."""
    build = program.parents[1]
    programs = {name: build / name for name in ("bin/attnjit", *COMPANIONS) if (build / name).is_file()}
    needed = webgpu_libraries(program)
    for binary in programs.values():
        needed |= libraries_beyond_glibc(binary)
    libraries = {f"lib/{name}": path for name, path in needed.items()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in (programs | libraries).items():
            stripped = Path(scratch) / source.name
            output_of("strip", "--strip-unneeded", "-o", stripped, source)
            if name in programs:
                redirect_search_path(stripped, name)
            archive.add(stripped, name)


def add_conformance(archive: tarfile.TarFile, folder: Path) -> None:
    """Takes the cases' folder, or the one above it that holds the runner."""
    cases = folder / "cases" if (folder / "run").is_file() else folder
    runner = cases.parent / "run"
    if not runner.is_file() or not any(cases.rglob("spec.attn")):
        raise Refusal(f"{folder} is not a folder of conformance cases with a script named 'run' beside it")
    for script in (runner, *sorted(runner.parent.glob("*.py"))):
        archive.add(script, f"conformance/{script.name}")
    archive.add(cases, "conformance/cases")
    if (backward := runner.parent / "extended/backward").is_dir():
        archive.add(backward, "conformance/cases/backward")


def assemble(folder: Path, program: Path, cases: Path | None) -> None:
    for name in SCRIPTS:
        if (BENCH / name).is_dir():
            shutil.copytree(BENCH / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(BENCH / name, folder)
    # With the conformance cases, gzip does not fit under the default limit.
    with tarfile.open(folder / PAYLOAD, "w:xz", preset=0, dereference=True) as archive:
        if cases:
            add_conformance(archive, cases.resolve())
        add_binaries(archive, program)
        for module in sorted(program.parents[1].glob("python/attnjit/*.py")):
            archive.add(module, f"python/attnjit/{module.name}")
        for file in sorted(filter(Path.is_file, (BENCH.parent / "examples/demo").iterdir())):
            archive.add(file, f"examples/demo/{file.name}")


def pack(program: Path, out: Path, cases: Path | None, limit_mb: float) -> float:
    """Returns the size in megabytes. A refusal leaves `out` as it was."""
    if not program.is_file():
        raise Refusal(f"there is no {program}; build it first")
    if out.exists():
        entries = {entry.name for entry in out.iterdir()} - {"__pycache__"}
        if entries and entries != {*SCRIPTS, PAYLOAD}:
            raise Refusal(f"{out} holds something other than an earlier pack, so it is not replaced")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "pack"
        folder.mkdir()
        assemble(folder, program, cases)
        megabytes = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
        if megabytes >= limit_mb:
            raise Refusal(f"the pack would take {megabytes:.1f} MB, but must stay under {limit_mb:g} MB")
        if out.exists():
            shutil.rmtree(out)
        shutil.copytree(folder, out)
    return megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--out", type=Path, default=BENCH.parent / "build/qualify", help="default: build/qualify")
    parser.add_argument("--cases", type=Path, help="a folder of conformance cases, with its runner beside it")
    parser.add_argument("--limit-mb", type=float, default=50, help="refuse a pack of this size (default: 50)")
    args = parser.parse_args()
    try:
        megabytes = pack(args.build / "bin/attnjit", args.out, args.cases, args.limit_mb)
    except (Refusal, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2 if isinstance(error, Refusal) else 1, f"pack: error: {error}\n")
    print(f"Packed {megabytes:.1f} MB. Copy {args.out} to the machine, and run its 'qualify'.")


if __name__ == "__main__":
    main()
