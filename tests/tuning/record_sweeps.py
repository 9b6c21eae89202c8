"""Record exhaustive sweeps on this machine, for the test of the search: record_sweeps.py PROGRAM > data/sweeps.txt"""

import json
import os
import subprocess
import sys
import tempfile

# Noise only ever adds time, so each config keeps the least of its passes.
PASSES = 3
SWEEPS = {
    "prefill-f32": "causal -Ddtype=f32 --shape q_len=768,heads=4,kv_heads=1,head_dim=128",
    "window-bf16": "window-softcap -Dwindow=256 --shape q_len=1024,heads=4,kv_heads=2,head_dim=64",
    "mla-decode": "deepseek-v3-mla --shape q_len=1,kv_len=2048,heads=32",
}


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "ATTNJIT_CACHE": folder, "ATTNJIT_PRETUNED": "0"}

        def attnjit(line: str) -> str:
            command = [program, *line.split()]
            return subprocess.run(
                command, cwd=folder, env=environment, check=True, capture_output=True, text=True
            ).stdout

        for name, arguments in SWEEPS.items():
            trials = []
            for index in range(PASSES):
                attnjit(f"tune {arguments} --device cpu --threads 1 --budget 1h --db {name}{index}.db")
                trials += map(json.loads, attnjit(f"db export {name}{index}.db --tables trials").splitlines())
            fastest = {(each["family"], each["config"]): each for each in sorted(trials, key=lambda each: -each["ms"])}
            for (family, config), trial in sorted(fastest.items()):
                print(name, family, config, f"{trial['cost']:.6g}", f"{trial['ms']:.4g}", flush=True)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
