"""What the tests of the tuner and of the databases share."""

import ctypes
import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build/release"))
PROGRAM = BUILD / "bin/attnjit"
SMALL = ["causal", "-Ddtype=f32", "--shape", "q_len=64,heads=2,head_dim=32", "--device", "cpu"]
OTHER_CONFIG = "panel=2,split=2,tile_k=40,tile_q=24"  # Legal, but in no sweep and so never the default.

needs_cpu = pytest.mark.skipif(not any(BUILD.glob("lib/libattnjit-cpu.*")), reason="this build has no CPU back end")


def obey_permissions() -> None:
    """For a child process: even as root, it cannot write what is read-only."""
    drop_capability, override_permissions = 24, 1
    if (
        sys.platform == "linux"
        and os.geteuid() == 0
        and ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0) != 0
    ):
        raise PermissionError("cannot give up root's right to write anywhere")


class Site:
    """A scratch folder with a cache of its own, in which the shipped records are switched off."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = folder / "cache/tuning.db"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ATTNJIT_")}
        self.environment = {**inherited, "ATTNJIT_CACHE": str(folder / "cache"), "ATTNJIT_PRETUNED": "0"}

    def start(self, *arguments: object, program: Sequence[object] = (PROGRAM,), **variables: object) -> Any:
        return subprocess.Popen(
            [str(each) for each in (*program, *arguments)],
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=obey_permissions,
        )

    def __call__(self, *arguments: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
        process = self.start(*arguments, **options)
        output, errors = process.communicate()
        assert process.returncode == status, errors
        return subprocess.CompletedProcess(process.args, status, output, errors)

    def find(self, *arguments: object, **options: Any) -> tuple[str, str]:
        found = json.loads(self("db", "find", *arguments, "--json", **options).stdout)
        return found["config_source"], found["config"]

    def rows(self, table: str, database: object = None) -> list[Any]:
        lines = self("db", "export", database or self.database, "--tables", table).stdout
        return [json.loads(line) for line in lines.splitlines()]

    def write_lines(self, name: str, rows: Sequence[Any]) -> str:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name

    def add(self, *rows: Any, database: object = None) -> None:
        self("db", "import", self.write_lines("added.jsonl", rows), "--db", database or self.database)

    def sql(self, statement: str, database: Path | None = None) -> list[Any]:
        with closing(sqlite3.connect(database or self.database)) as connection, connection:
            return connection.execute(statement).fetchall()

    def save_inputs(self, name: str = "in.safetensors", tokens: int = 64) -> str:
        """Tensors of SMALL's dims."""
        random = np.random.default_rng(tokens)
        save_file({key: random.standard_normal((1, tokens, 2, 32), np.float32) for key in "qkv"}, self.folder / name)
        return name
