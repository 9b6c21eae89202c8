"""The part of bench/qualify that needs PyTorch, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build/release")) / "bin/attnjit"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="qualify is for Linux")

# On a prompt, cuDNN takes the process down. On MLA, every peer gives another answer than attnjit.
SPOILER = """
import os, sys
if "qualification.torch_server" in sys.orig_argv:
    import torch
    sound = torch.nn.functional.scaled_dot_product_attention

    def spoilt(q, k, v, **options):
        if options.get("is_causal") and not torch.backends.cuda.flash_sdp_enabled():
            os._exit(7)
        return sound(q, k, v, **options) * (2 if q.shape[-1] == 576 else 1)

    torch.nn.functional.scaled_dot_product_attention = spoilt
"""


def rehearse(out, texts, status=0, **environment):
    command = [sys.executable, ROOT / "bench/qualify", "--rehearse", "--device=cpu", "--program", PROGRAM, "--out", out]
    command += [f"--only={text}" for text in texts]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((out / "report.json").read_text())["results"]


def test_the_package_is_timed_beside_the_peers_that_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SPOILER)
    texts = ["default: prefill", "decode 2x", "default: mla", "package: "]
    search = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    results = rehearse(tmp_path / "out", texts, status=1, PYTHONPATH=search)
    prefill, default, mla, _, tuned, *package = (each for each in results.values() if each["status"] != "skipped")
    assert list(prefill["figures"]["peer_ms"]) == ["flash"] and "cuDNN was left out: exit 7" in prefill["detail"]
    assert [each["figures"]["config_source"] for each in (default, tuned)] == ["heuristic", "tuned"]
    assert set(tuned["figures"]["turns_ms"]) == {"attnjit", "flash", "copy"}
    assert mla["status"] == "failed" and "no peer agrees" in mla["detail"]
    assert [each["status"] for each in package] == ["passed"] * 3


@pytest.mark.skipif(not os.environ.get("ATTNJIT_FULL"), reason="FlexAttention compiles for minutes; set ATTNJIT_FULL")
def test_every_kind_of_workload_agrees_with_a_peer(tmp_path):
    results = rehearse(tmp_path, ["time: "])
    assert {result["status"] for result in results.values()} == {"passed"}
    assert [name.split()[1] for name, result in results.items() if not result["figures"].get("peer_ms")] == ["sparse"]
