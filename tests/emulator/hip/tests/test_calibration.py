"""A mistake shared by the emulator and this project's kernels would not be shared by Triton's compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PRODUCTS = {
    "gfx90a:bf16": "mfma.f32.16x16x16bf16.1k",
    "gfx942:fp16": "mfma.f32.16x16x16f16",
    "gfx1100:fp16": "wmma.f32.16x16x16.f16.v8f32.v16f16",
    "gfx1100:bf16": "wmma.f32.16x16x16.bf16.v8f32.v16i16",
    "gfx1201:fp16": "wmma.f32.16x16x16.f16.v8f32.v8f16",
    "gfx1201:bf16": "wmma.f32.16x16x16.bf16.v8f32.v8i16",
}
ONE_OF_EACH = ["gfx942:fp16", "gfx1100:fp16", "gfx1201:fp16"]


@pytest.fixture(scope="module")
def outcomes(hip_emulator, triton_folder, cache):
    faulty = [f"{build}:{fault}" for build in ONE_OF_EACH for fault in ("no-barriers", "swapped-operands")]
    search = os.pathsep.join(map(str, [triton_folder, HERE.parents[1] / "cuda/tests"]))
    environment = {**os.environ, "PYTHONPATH": search, "TRITON_CACHE_DIR": str(cache / "triton")}
    command = [sys.executable, HERE / "triton_attention.py", hip_emulator, *PRODUCTS, *faulty]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("build", PRODUCTS)
def test_tritons_attention_matches_numpy(outcomes, build):
    assert "fault" not in outcomes[build]
    assert outcomes[build]["products"] == [PRODUCTS[build]]
    # The kernel rounds each weight to the type of the products.
    assert outcomes[build]["error"] < (2**-11 if build.endswith("fp16") else 2**-8)


@pytest.mark.parametrize("build", ONE_OF_EACH)
def test_faults_planted_in_it_are_found(outcomes, build):
    assert "shared memory" in outcomes[f"{build}:no-barriers"]["fault"]
    assert not outcomes[f"{build}:swapped-operands"]["error"] < 0.1
