"""Carries the compiled kernels from call to call, as one file of bounded size among the results."""

import sys
import zipfile
import zlib
from pathlib import Path

ARCHIVE = "kernels.zip"
MOST_BYTES = 8 << 20


def restore(out: Path, kernels: Path) -> None:
    if not (out / ARCHIVE).exists():
        return
    try:
        with zipfile.ZipFile(out / ARCHIVE) as archive:
            archive.extractall(kernels)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        print(f"qualify: going on without {out / ARCHIVE}: {error}", file=sys.stderr)


def save(kernels: Path, out: Path) -> None:
    """Keeps the newest, since the tasks that were cut short need those."""
    files = sorted(kernels.glob("*"), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    if not files:
        return
    partial = out / f"{ARCHIVE}.partial"
    with partial.open("wb") as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for file in files:
            if stream.tell() + file.stat().st_size <= MOST_BYTES:
                archive.write(file, file.name)
    partial.replace(out / ARCHIVE)
