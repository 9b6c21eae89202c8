"""Gradients through each entry point, against plain PyTorch in float64."""

import runpy
from pathlib import Path

import plain
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import attnjit
from attnjit import _torch_call
from attnjit.flash_attn import flash_attn_func, flash_attn_varlen_qkvpacked_func
from attnjit.torch import scaled_dot_product_attention

BIASED = attnjit.compile("tensor table: float[heads, 9]\nmask = k <= q\nscore = s + table[h, q - k]")


@pytest.fixture(autouse=True)
def training(inference):
    with torch.enable_grad():
        yield


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def biased_inputs():
    return leaves((2, 20, 4, 16), (2, 20, 2, 16), (2, 20, 2, 16), (4, 9))


def biased(q, k, v, table):
    return BIASED(q, k, v, table=table)


def plain_biased(q, k, v, table):
    distance = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    mask = table[:, distance.clamp(0, 8)].masked_fill(distance < 0, -torch.inf)
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, mask, enable_gqa=True).transpose(1, 2)


def gradients(function, inputs):
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum((x * torch.arange(x.numel()).sin().view(x.shape)).sum() for x in results)
    return torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])


def assert_same_gradients(ours, theirs, inputs, tolerance=2e-5):
    doubles = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    for actual, expected in zip(gradients(ours, inputs), gradients(theirs, doubles), strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm()


def test_a_kernel_trains_its_own_tensors():
    assert_same_gradients(biased, plain_biased, biased_inputs())


@pytest.mark.parametrize("wanted", range(4))
def test_only_the_gradients_that_are_needed_are_asked_for(wanted, tmp_path, monkeypatch):
    attnjit._recipe.forget_plans()
    monkeypatch.setenv("ATTNJIT_RECORD", str(tmp_path / "plans"))
    inputs = [x.requires_grad_(i == wanted) for i, x in enumerate(biased_inputs())]
    assert_same_gradients(biased, plain_biased, inputs)
    log = (tmp_path / "plans").read_text()
    assert [f'"grad_{name}"' in log for name in ("q", "k", "v", "table")] == [i == wanted for i in range(4)]


def test_grad_out_may_have_any_strides():
    inputs = biased_inputs()
    out = biased(*inputs)
    for grad in (torch.ones(()).expand_as(out), torch.randn(16, 4, 20, 2).permute(3, 2, 1, 0)):
        actual, expected = (torch.autograd.grad(out, inputs, g, retain_graph=True) for g in (grad, grad.contiguous()))
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)])
def test_sdpa_with_a_learned_mask(dtype, tolerance):
    inputs = leaves((3, 4, 11, 8), (3, 2, 17, 8), (1, 2, 17, 8), (4, 1, 17), dtype=dtype)
    ours, theirs = (
        lambda *x, attend=attend: attend(*x, enable_gqa=True)
        for attend in (scaled_dot_product_attention, F.scaled_dot_product_attention)
    )
    assert_same_gradients(ours, theirs, inputs, tolerance)


def test_flash_attn_with_its_lse_and_slopes():
    def ours(q, k, v, slopes):
        out, lse, _ = flash_attn_func(q[None], k[None], v[None], 0, None, True, (6, 0), 3, slopes, False, True)
        return out[0], lse[0]

    inputs = leaves((9, 4, 8), (14, 2, 8), (14, 2, 8), (4,))
    assert_same_gradients(ours, lambda q, k, v, slopes: plain.attention(q, k, v, (6, 0), 3, slopes), inputs)
    only_lse = [inputs[0], inputs[1], inputs[2].detach(), inputs[3]]
    assert_same_gradients(lambda *x: ours(*x)[1], lambda *x: plain.attention(*x[:3], (6, 0), 3, x[3])[1], only_lse)


def test_repeatable_gradients_are_asked_for_as_pytorch_and_flash_attn_ask(monkeypatch):
    asked = []
    launch = _torch_call._launch
    monkeypatch.setattr(
        _torch_call,
        "_launch",
        lambda recipe, *rest: asked.append(_torch_call.must_repeat(recipe)) or launch(recipe, *rest),
    )
    (q,) = leaves((1, 8, 2, 16))
    flash_attn_func(q, q, q).sum().backward()
    flash_attn_func(q, q, q, deterministic=True).sum().backward()
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    flash_attn_func(q, q, q).sum().backward()
    assert asked == [False, False, False, True, False, True]


def test_flash_attn_varlen():
    offsets = torch.tensor([0, 5, 5, 19], dtype=torch.int32)

    def theirs(qkv):
        return torch.cat([plain.attention(*part.unbind(1), (-1, 0))[0] for part in qkv.split([5, 14])])

    inputs = leaves((19, 3, 2, 8))
    assert_same_gradients(lambda qkv: flash_attn_varlen_qkvpacked_func(qkv, offsets, 14, causal=True), theirs, inputs)


def test_dropout_follows_the_generator_and_its_backward_drops_the_same_weights():
    q, k = leaves((2, 3, 64, 8), (2, 3, 64, 8))
    identity = torch.eye(64).expand(2, 3, 64, 64)

    def attend(q, k, v, seed=1):
        torch.manual_seed(seed)
        return scaled_dot_product_attention(q, k, v, dropout_p=0.25)

    kept = attend(q, k, identity) != 0
    assert abs(kept.float().mean() - 0.75) < 0.01
    assert not torch.equal(kept, scaled_dot_product_attention(q, k, identity, dropout_p=0.25) != 0)
    assert not torch.equal(kept, attend(q, k, identity, 2) != 0)
    inputs = [q, k, *leaves((2, 3, 64, 64))]
    assert_same_gradients(attend, lambda q, k, v: ((q @ k.mT / 8**0.5).softmax(-1) * kept / 0.75) @ v, inputs)
    assert not scaled_dot_product_attention(q, k, k, dropout_p=1).any()
    with pytest.raises(attnjit.InvalidInputError, match="from 0 to 1"):
        scaled_dot_product_attention(q, k, k, dropout_p=1.5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    def run(wrap):
        torch.manual_seed(1)
        inputs = leaves(*[(2, 20, 2, 8)] * 3)
        wrap(lambda *x: flash_attn_func(*x, 0.5), *inputs).square().sum().backward()
        return [x.grad for x in inputs]

    expected = run(lambda function, *x: function(*x))
    torch.testing.assert_close(run(lambda *x: checkpoint(*x, use_reentrant=reentrant)), expected, atol=0, rtol=0)


def test_autocast_gives_mixed_inputs_one_type():
    def ours(q, k, v, table):
        with torch.autocast("cpu", torch.bfloat16):
            out = biased(q, k, v.bfloat16(), table)
        assert out.dtype == torch.bfloat16
        return out

    assert_same_gradients(ours, plain_biased, biased_inputs(), 2e-2)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=plain.full_only)])
def test_a_whole_graph_compiles(backend):
    compiled = torch.compile(biased, fullgraph=True, dynamic=True, backend=backend)
    for tokens in (20, 13):
        assert_same_gradients(compiled, plain_biased, leaves(*[(2, tokens, 4, 16)] * 3, (4, 9)))
    dropping = torch.compile(lambda x: flash_attn_func(x, x, x, 0.5), fullgraph=True, backend=backend)
    inputs = leaves((1, 20, 2, 8))
    assert not torch.equal(*gradients(dropping, inputs), *gradients(dropping, inputs))


def test_a_graph_that_was_exported_for_inference_trains():
    class Layer(torch.nn.Module):
        def forward(self, q, k, v, table):
            return biased(q, k, v, table)

    inputs = biased_inputs()
    layer = torch.export.export(Layer(), tuple(x.detach() for x in inputs)).module()
    assert_same_gradients(layer, plain_biased, inputs)


def test_gradients_for_each_sample():
    q, k, v, table = (x.detach() for x in biased_inputs())

    def each(attend):
        gradient = torch.func.grad(lambda table, *x: attend(*(part[None] for part in x), table).square().sum())
        return torch.vmap(gradient, (None, 0, 0, 0))(table, q, k, v)

    torch.testing.assert_close(each(biased), each(plain_biased), atol=1e-4, rtol=1e-4)


def test_what_has_no_gradient_runs_forward_and_is_refused_backward():
    (q,) = leaves((1, 5, 2, 8))
    (first,) = torch.autograd.grad(flash_attn_func(q, q, q).sum(), q, create_graph=True)
    results = {
        "double backward": first,
        "'rope'": attnjit.compile("rope = half")(q, q, q),
        "kind = merge": attnjit.compile("merge")(q[None], torch.zeros(1, 1, 5, 2)),
        "the param 'c'": attnjit.compile("param c: float\nscale = c")(*[q.detach()] * 3, c=leaves(())[0]),
    }
    for cause, result in results.items():
        with pytest.raises(attnjit.UnsupportedError, match=cause):
            result.sum().backward()


def test_the_example_learns_its_bias():
    runpy.run_path(str(Path(__file__).parents[2] / "examples/learned_bias.py"))
