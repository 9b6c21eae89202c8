"""Counts the machine instructions that a warp issues for one full tile, in the CUDA kernels of the benchmark shapes.

usage: ./dev exec python bench/cuda_loops.py build/release/bin/attnjit

It needs NVRTC and nvdisasm, but no GPU.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROMPT = "batch=4,q_len=4096,kv_len=4096,heads=32,kv_heads=8,head_dim="
STEP = "batch=64,q_len=1,kv_len=8192,page_size=16"
PAGED = ["-D", "kv_layout=paged"]
WORK = {
    "Causal, 128": ["causal", "--shape", PROMPT + "128"],
    "Causal, 64": ["causal", "--shape", PROMPT + "64"],
    "Causal, 256": ["causal", "--shape", PROMPT + "256"],
    "Window + softcap": ["window-softcap", "--shape", PROMPT + "128"],
    "Additive mask": ["additive-mask", "--shape", PROMPT + "128"],
    "T5": ["t5", "--shape", PROMPT + "128"],
    "Causal in e4m3": ["causal", "-Dkv_dtype=e4m3", "-Dcompute=e4m3", "--shape", PROMPT + "128"],
    "Paged decode, e4m3": ["causal", *PAGED, "-Dkv_dtype=e4m3", "--shape", STEP + ",heads=32,kv_heads=8,head_dim=128"],
    "Paged decode": ["causal", *PAGED, "--shape", STEP + ",heads=32,kv_heads=8,head_dim=128"],
    "MLA, 16 heads": ["deepseek-v3-mla", *PAGED, "-D", "heads=16", "--shape", STEP],
    "MLA, 128 heads": ["deepseek-v3-mla", *PAGED, "--shape", STEP],
    "Backward, causal, 128": ["causal", "-Dkind=backward", "--shape", PROMPT + "128"],
}
# An opcode is of the first class that matches its start.
CLASSES = {
    "Products": r"[HQ]G?MMA",
    "Control": r"BRA|BAR|BSSY|BSYNC|WARP|(LDG)?DEPBAR|SYNCS|VOTE|NOP",
    "Memory": r"LD|ST|SHFL",
    "Float": r"F(ADD|MUL|FMA|MNMX|SEL|SETP|2F)|MUFU",
    "Integer": r"",
}


class Instruction(NamedTuple):
    opcode: str
    successors: list[int]

    @property
    def kind(self) -> str:
        return next(name for name, pattern in CLASSES.items() if re.match(pattern, self.opcode))


def compile_cubin(source: bytes, architecture: str) -> bytes:
    nvrtc = ctypes.CDLL(str(next(Path(sys.prefix, "lib").glob("libnvrtc.so.??"))))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"attnjit.cu", 0, None, None)
    options = [f"-arch={architecture}".encode(), b"-std=c++20", b"-default-device", b"--no-cache"]
    if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) != 0:
        sys.exit(f"NVRTC could not compile a kernel for {architecture}")
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return cubin.raw


def disassemble(cubin: Path) -> list[Instruction]:
    text = subprocess.check_output(["nvdisasm", "-c", cubin], text=True)
    labels: dict[str, int] = {}
    statements: list[tuple[str, str, str]] = []
    for label, guard, opcode, operands in re.findall(r"^(\.L_x_\d+):|\*/\s+(@\S+\s+)?([A-Z][\w.]*)(.*);", text, re.M):
        if label:
            labels[label] = len(statements)
        else:
            statements.append((guard, opcode, operands))

    def successors(index: int, guard: str, opcode: str, operands: str) -> list[int]:
        if opcode == "BRA":
            target = labels[re.findall(r"\.L_x_\d+", operands)[0]]
            return [target, index + 1] if guard or "," in operands else [target]
        return [] if opcode.startswith(("EXIT", "RET")) and not guard else [index + 1]

    return [Instruction(each[1], successors(index, *each)) for index, each in enumerate(statements)]


def steady_path(code: list[Instruction], first: int, last: int) -> list[Instruction]:
    """The shortest way through a loop among those that take all of its products and copies."""
    best: dict[int, tuple[int, int, int]] = {first: (0, 0, -1)}  # Work, minus the length, and the instruction before.
    for index in range(first, last):
        if index not in best:
            continue
        is_work = code[index].kind == "Products" or code[index].opcode.startswith("LDGSTS")
        way = (best[index][0] + is_work, best[index][1] - 1, index)
        for successor in code[index].successors:
            if successor > index:
                best[successor] = max(best.get(successor, way), way)
    path = []
    while last in best:
        path.append(code[last])
        last = best[last][2]
    return path


def main_loops(code: list[Instruction]) -> Iterator[Counter[str]]:
    """The innermost loops that hold products."""
    inner_first = -1
    for last, instruction in enumerate(code):
        for first in instruction.successors:
            if inner_first < first <= last:
                counts = Counter(each.kind for each in steady_path(code, first, last))
                if counts["Products"] > 0:
                    inner_first = first
                    yield counts


def main(attnjit: str) -> None:
    print("| Target | Work |", " | ".join(CLASSES), "| All |")
    print("|---" * (len(CLASSES) + 3) + "|")
    for architecture in ("sm_80", "sm_90a"):
        for name, arguments in WORK.items():
            if "-Dcompute=e4m3" in arguments and architecture == "sm_80":
                continue
            with tempfile.TemporaryDirectory() as folder:
                options = ["-D", "dtype=bf16", "--target", f"cuda:{architecture}", "-o", folder]
                subprocess.run([attnjit, "emit", *arguments, *options], check=True, stdout=subprocess.DEVNULL)
                cubin = Path(folder, "kernel.cubin")
                for kernel in sorted([*Path(folder).glob("*mma*.cu"), *Path(folder).glob("*_gradients.cu")]):
                    cubin.write_bytes(compile_cubin(kernel.read_bytes(), architecture))
                    label = f"{name}: `{kernel.stem}`" if kernel.stem.endswith("_gradients") else name
                    for counts in main_loops(disassemble(cubin)):
                        cells = [architecture, label, *(counts[kind] for kind in CLASSES), counts.total()]
                        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
