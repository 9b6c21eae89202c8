"""A kernel's methods on PyTorch's tensors. tests/python/test_workbench.py has the rest."""

import runpy
from pathlib import Path

import pytest
import torch

import attnjit


def test_the_methods_take_tensors_that_train(device):
    kernel = attnjit.compile("tensor slope: float[heads]\nmask = k <= q\nscore = s - slope[h] * (q - k)")
    q, k, v = torch.randn(3, 1, 2, 40, 16, device=device, dtype=torch.bfloat16).transpose(2, 3)
    slope = torch.nn.Parameter(torch.rand(2, device=device))
    with torch.enable_grad():
        assert kernel.check(q, k, v, slope=slope).tolerance == 2e-2
        assert kernel.explain(q, k, v, slope=slope, head=1).tiles.partial > 0
        expected = kernel.reference(q, k, v, slope=slope)
    torch.testing.assert_close(kernel(q, k, v, slope=slope), expected, atol=2e-2, rtol=2e-2)


def test_tensors_without_data_are_refused():
    x = torch.empty(1, 8, 2, 16, device="meta")
    with pytest.raises(attnjit.UnsupportedError, match="plain tensors with data"):
        attnjit.compile("causal").check(x, x, x)


def test_the_profiler_names_each_pass(device):
    kernel, x = attnjit.compile("causal"), torch.randn(1, 8, 2, 16, device=device, requires_grad=True)
    with torch.profiler.profile() as profile:
        kernel(x, x, x)
        with torch.enable_grad():
            kernel(x, x, x).sum().backward()
    counts = {event.key: event.count for event in profile.key_averages() if event.cpu_time_total > 0}
    assert (counts["attnjit attention: causal"], counts["attnjit backward: causal"]) == (2, 1)


def test_the_example_goes_from_a_mask_mod_to_a_training_step():
    with torch.enable_grad():
        example = runpy.run_path(str(Path(__file__).parents[2] / "examples/workbench.py"))
    assert example["explanation"].tiles.empty > 0
    assert example["kernel"].explain(**example["spec"].arguments).config_source == "tuned"
    trained = [plans for plans in attnjit._recipe._alive.values() if "decay" in plans.name and "lse" in plans.outputs]
    assert [plans.choices[-1]["config_source"] for plans in trained] == ["tuned"]
    assert example["after"] < example["before"]
