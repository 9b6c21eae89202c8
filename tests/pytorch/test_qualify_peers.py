"""The part of bench/qualify that needs PyTorch, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from qualification import autograd_checks, gradients
from qualification.peer_timing import ROW_TOLERANCE
from qualification.workloads import Workload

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

WIDENER = """
import sys
if "qualification.torch_server" in sys.orig_argv:
    import torch
    narrow = torch.nn.functional.scaled_dot_product_attention

    def wide(*qkv, **options):
        return narrow(*(x.float() for x in qkv), **options).to(qkv[0].dtype)

    torch.nn.functional.scaled_dot_product_attention = wide
"""


def rehearse(out, texts, status=0, **environment):
    command = [sys.executable, ROOT / "bench/qualify", "--rehearse", "--device=cpu", "--program", PROGRAM, "--out", out]
    command += [f"--only={text}" for text in texts]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((out / "report.json").read_text())["results"]


def test_the_package_is_timed_beside_the_peers_that_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SPOILER)
    texts = ["default: prefill", "decode 2x", "default: mla", "package: stream", "package: graph", "package: drop-in"]
    search = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    results = rehearse(tmp_path / "out", texts, status=1, PYTHONPATH=search)
    prefill, default, mla, _, tuned, *package = (each for each in results.values() if each["status"] != "skipped")
    assert list(prefill["figures"]["peer_ms"]) == ["flash"] and "cuDNN was left out: exit 7" in prefill["detail"]
    assert [each["figures"]["config_source"] for each in (default, tuned)] == ["heuristic", "tuned"]
    assert set(tuned["figures"]["turns_ms"]) == {"attnjit", "flash", "copy"}
    assert mla["status"] == "failed" and "no peer agrees" in mla["detail"]
    assert [each["status"] for each in package] == ["passed"] * 3


def test_the_backward_pass_is_timed_in_both_modes(tmp_path):
    # PyTorch's bf16 backward pass takes a second a call on a CPU without bf16 instructions, so this one works in f32.
    (tmp_path / "sitecustomize.py").write_text(WIDENER)
    search = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    texts = ["default: backward prefill", "deterministic", "tune: backward bias", "time: backward bias"]
    results = rehearse(tmp_path / "out", texts, PYTHONPATH=search, ATTNJIT_RECORD=str(tmp_path / "plans"))
    deterministic, usual, _, learned = (result["figures"] for result in results.values())
    assert list(usual["peer_ms"]) == list(deterministic["peer_ms"]) == ["flash"]
    assert learned["config_source"] == "tuned"
    plans = [json.loads(line) for line in (tmp_path / "plans").read_text().splitlines()]
    assert [plan["deterministic"] for plan in plans[:4]] == [True, True, False, False]


@pytest.mark.parametrize("kind", ["prefill", "window-softcap", "documents", "bias"])
def test_flexattention_is_given_the_same_problem(kind, monkeypatch):
    # FlexAttention has no backward kernel for a CPU, but its unfused form runs there.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    training = gradients.make_training(Workload(kind, 2, 48, heads=16, head_dim=16, backward=True))
    trained = {name: x.float() for name, x in training.trained.items()}
    training = replace(training, trained=trained, grad_out=training.grad_out.float())
    ours, theirs = training.kernel()[1](), training.peer(training.with_flex)
    for _ in range(2):
        assert gradients.worst_gradient(ours, theirs()) <= 1e-4


def test_one_wrong_row_of_any_gradient_shows():
    training = gradients.make_training(Workload("bias", 1, 200, heads=8, head_dim=64, backward=True))
    ours, expected = training.kernel()[1](), training.in_f32()
    assert gradients.worst_gradient(ours, expected) <= ROW_TOLERANCE
    for index, gradient in enumerate(ours):
        for factor in (0.8, torch.nan):
            spoilt = gradient.clone()
            spoilt.flatten(0, -2)[-1] *= factor  # The last key's rows are the shortest.
            found = (*ours[:index], spoilt, *ours[index + 1 :])
            assert not gradients.worst_gradient(found, expected) <= ROW_TOLERANCE, (index, factor)


@pytest.mark.parametrize("name", autograd_checks.CHECKS)
def test_the_checks_of_autograd_pass(name, device):
    assert [line[:4] for line in autograd_checks.CHECKS[name](device).splitlines()[:2]] == ["pref", "bias"]


def test_a_graph_that_replays_nothing_is_found(device, monkeypatch):
    monkeypatch.setattr(autograd_checks, "captured", lambda *_: lambda: None)
    with pytest.raises(ArithmeticError, match="in a replay"):
        autograd_checks.in_graphs(device)


@pytest.mark.skipif(not os.environ.get("ATTNJIT_FULL"), reason="FlexAttention compiles for minutes; set ATTNJIT_FULL")
def test_every_kind_of_workload_agrees_with_a_peer(tmp_path):
    results = rehearse(tmp_path, ["time: "])
    assert {result["status"] for result in results.values()} == {"passed"}
    alone = [name.split()[1:-4] for name, result in results.items() if not result["figures"].get("peer_ms")]
    # FlexAttention has no backward pass on a CPU.
    assert alone == [["backward", "bias"], ["backward", "window-softcap"], ["backward", "documents"], ["sparse"]]
