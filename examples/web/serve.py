"""Emit WGSL for some specs, with inputs and the reference's answers, and serve the page that runs them on localhost."""

import argparse
import contextlib
import functools
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SPECS = ["causal", "window-softcap", "first-keys-window", "documents", "prefix-lm", "alibi", "gpt-oss-local"]
PAGE_SIZE = 16


def make_input(name: str, description: dict[str, Any], q_len: int, kv_len: int) -> NDArray[Any]:
    """One sequence, whose pages are in order."""
    pages = -(-kv_len // PAGE_SIZE)
    symbols = {"batch": 1, "q_tokens": q_len, "kv_tokens": kv_len, "pages": pages, "table": pages}
    shape = [
        symbols[axis["symbol"]] + axis["plus"] if "symbol" in axis else axis.get("extent", kv_len)
        for axis in description["axes"]
    ]
    random = np.random.default_rng(list(name.encode()))
    if description["dtype"] == "bool":
        return random.random(shape) < 0.7
    if description["dtype"] != "i32":
        return random.standard_normal(shape).astype({"f16": np.float16, "f32": np.float32}[description["dtype"]])
    known = {"q_offsets": [0, q_len], "kv_offsets": [0, kv_len], "kv_lens": [kv_len], "page_table": [range(pages)]}
    # Any other ints are a length, if there is one for each sequence, or else number three stretches of the tokens.
    other = np.full(shape, kv_len // 3) if shape == [1] else np.indices(shape)[-1] * 3 // shape[-1]
    return np.array(known.get(name, other), np.int32)


def add_case(
    program: Path, folder: Path, spec: str, q_len: int, kv_len: int, options: Sequence[str] = (), target: str = "wgsl"
) -> None:
    """`options` are those that both `emit` and `run` take."""

    def attnjit(command: str, *arguments: str | Path) -> None:
        subprocess.run([program, command, spec, "-Ddtype=f16", *options, *arguments], check=True)

    shape = f"q_len={q_len},kv_len={kv_len},heads=4,kv_heads=1"
    attnjit("emit", "--target", target, "--shape", shape, "-o", folder)
    tensors = json.loads((folder / "launch.json").read_text())["tensors"]
    inputs = {name: make_input(name, each, q_len, kv_len) for name, each in tensors.items() if not each["output"]}
    save_file(inputs, folder / "inputs.safetensors")
    attnjit("run", "--reference", "-i", folder / "inputs.safetensors", "-o", folder / "expected.safetensors")


def add_page(site: Path, cases: list[str]) -> None:
    for name in ("index.html", "page.js", "case.js"):
        shutil.copy(HERE / name, site)
    (site / "cases.json").write_text(json.dumps(cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=SPECS, help="names or paths of specs with f16 caches")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/attnjit")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as site:
        for spec in args.specs:
            # The built-in windows are longer than this sequence.
            built_in = ROOT / "specs" / f"{spec}.attn"
            has_window = built_in.is_file() and "const window" in built_in.read_text()
            options = [f"-Dwindow={args.tokens // 4}"] if has_window else []
            add_case(args.program, Path(site, Path(spec).stem), spec, args.tokens, args.tokens, options)
        add_page(Path(site), [Path(spec).stem for spec in args.specs])
        handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", args.port), handler) as server, contextlib.suppress(KeyboardInterrupt):
            print(f"Open http://localhost:{server.server_port}/", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    main()
