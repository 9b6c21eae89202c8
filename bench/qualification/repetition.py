"""In deterministic mode, the backward pass gives the same bits in every run."""

import json
import math
import random
import struct
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .families import FUSED, Forced, families, forcing
from .program import Program
from .tasks import Outcome, Task, judge
from .workloads import BACKWARD, RELATIVE_BIAS

RUNS = 5
HEAD_DIM = 128
DISTANCES = 128
# Tokens, heads and KV heads. Many blocks must meet in each sum, or every order would give the same bits.
SIZES = (2000, 8, 2)
TINY_SIZES = (20, 2, 1)
HIGH_BYTES = bytes((0x3E, 0x3F, 0xBE, 0xBF) * 64)  # Of floats between 1/8 and 2, of either sign.

Stored = tuple[str, list[int], bytes]  # A type, a shape and the elements.


def noise(source: random.Random, dtype: str, shape: list[int]) -> Stored:
    width = {"BF16": 2, "F32": 4}[dtype]
    data = bytearray(source.randbytes(width * math.prod(shape)))
    data[width - 1 :: width] = data[width - 1 :: width].translate(HIGH_BYTES)
    return dtype, shape, bytes(data)


def make_inputs(tokens: int, heads: int, kv_heads: int, has_table: bool) -> tuple[dict[str, Stored], Stored]:
    """Those of the forward pass, and `grad_out`."""
    source = random.Random(0)
    counts = {"q": heads, "k": kv_heads, "v": kv_heads, "grad_out": heads}
    tensors = {name: noise(source, "BF16", [1, tokens, count, HEAD_DIM]) for name, count in counts.items()}
    if has_table:
        tensors["table"] = noise(source, "F32", [heads, DISTANCES])
    return tensors, tensors.pop("grad_out")


def save(tensors: dict[str, Stored], path: Path) -> None:
    """As safetensors, whose package the machine may lack."""
    entries, body = {}, bytearray()
    for name, (dtype, shape, data) in tensors.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(struct.pack("<Q", len(header)) + header + body)


def load(path: Path) -> dict[str, Stored]:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    entries, body = json.loads(content[8:start]), content[start:]
    entries.pop("__metadata__", None)
    return {name: (each["dtype"], each["shape"], body[slice(*each["data_offsets"])]) for name, each in entries.items()}


def repeat(program: Program, spec: str, sizes: tuple[int, int, int], forced: Forced, limit: float) -> Outcome:
    with tempfile.TemporaryDirectory(dir=program.scratch) as folder:
        inputs, outputs = Path(folder) / "inputs.safetensors", Path(folder) / "outputs.safetensors"

        def ask(command: str, *options: object) -> Outcome:
            return judge(program.ask(command, spec, "-i", inputs, *options, limit=limit))

        tensors, grad_out = make_inputs(*sizes, has_table=spec == RELATIVE_BIAS)
        save(tensors, inputs)
        if (ran := ask("run", "-o", outputs, *forcing(families(program.device)[-1]))).status != "passed":
            return Outcome("error", f"the forward pass: {ran.detail}")
        save(tensors | load(outputs) | {"grad_out": grad_out}, inputs)
        options = [BACKWARD, "--deterministic", *forced.options]
        # Zeros would be the same in every run too.
        if (checked := ask("check", *options)).status != "passed":
            return checked
        results = []
        for _ in range(RUNS):
            outputs.unlink()
            if (ran := ask("run", "-o", outputs, *options)).status != "passed":
                return ran
            results.append(load(outputs))
    unsteady = [name for name, first in results[0].items() if any(each[name] != first for each in results)]
    return Outcome("failed", f"{RUNS} runs gave different bits in {', '.join(unsteady)}") if unsteady else checked


def repetition_tasks(program: Program, rehearsal: bool, kernels: Sequence[Forced], limit: float) -> list[Task]:
    sizes = TINY_SIZES if rehearsal else SIZES
    return [
        Task("bits", f"backward, {name}, {each}", partial(repeat, program, spec, sizes, each, limit), each.family)
        for each in kernels
        if each != FUSED
        for name, spec in {"causal": "causal", "a learned bias": RELATIVE_BIAS}.items()
    ]
