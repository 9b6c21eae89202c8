"""`kind = weights` and `max_scores`, on PyTorch's tensors."""

import pytest
import torch

import attnjit

CAUSAL = "mask = k <= q"


def scores_of(q, k):
    """As [batch, queries, heads, keys]."""
    scores = torch.einsum("bqhd,bkhd->bqhk", q, k) / q.shape[-1] ** 0.5
    visible = torch.ones(q.shape[1], k.shape[1], device=q.device).tril(k.shape[1] - q.shape[1]).bool()
    return scores.masked_fill(~visible[:, None], -torch.inf)


def test_weights_and_their_totals_compile_for_any_length(device):
    kernel = attnjit.compile(CAUSAL, defines={"kind": "weights"}, outputs=("weights", "key_totals"))
    compiled = torch.compile(lambda q, k: kernel(q, k), backend="aot_eager", fullgraph=True, dynamic=True)
    for keys in (9, 40):
        q, k = torch.randn(2, 5, 3, 8, device=device), torch.randn(2, keys, 3, 8, device=device)
        expected = scores_of(q, k).softmax(-1)
        for run in (kernel, compiled):
            torch.testing.assert_close(run(q, k), (expected, expected.sum(1)))


def test_the_workbench_checks_both(device):
    q, k, v = torch.randn(3, 2, 30, 2, 8, device=device)
    kernel = attnjit.compile(CAUSAL, defines={"kind": "weights"}, outputs=("key_totals",))
    kernel.check(q, k)
    torch.testing.assert_close(kernel.reference(q, k), scores_of(q, k).softmax(-1).sum(1))
    attnjit.compile(CAUSAL, outputs=("out", "max_scores")).check(q, k, v)


def test_a_paged_cache_gives_the_keys_that_its_table_could_hold(device):
    kernel = attnjit.compile(CAUSAL, defines={"kind": "weights", "kv_layout": "paged"})
    q, pages = torch.randn(1, 2, 1, 8, device=device), torch.randn(3, 4, 1, 8, device=device)
    lengths = {"page_table": torch.tensor([[2, 0]], device=device), "kv_lens": torch.tensor([6], device=device)}
    expected = scores_of(q, pages[[2, 0]].view(1, 8, 1, 8)[:, :6]).softmax(-1)
    torch.testing.assert_close(kernel(q, pages, **lengths), torch.nn.functional.pad(expected, (0, 2)))
    assert kernel(q.to("meta"), pages.to("meta"), **{n: x.to("meta") for n, x in lengths.items()}).shape[-1] == 8


def test_a_ring_needs_its_output_passed(device):
    kernel = attnjit.compile("", defines={"kind": "weights", "kv_layout": "ring"})
    q, k = torch.zeros(1, 1, 1, 8, device=device), torch.zeros(1, 4, 1, 8, device=device)
    kv_lens = torch.tensor([6], device=device)
    with pytest.raises(attnjit.InvalidInputError, match="pass 'weights' itself"):
        kernel(q, k, kv_lens=kv_lens)
    weights = kernel(q, k, kv_lens=kv_lens, weights=torch.empty(1, 1, 1, 6, device=device))
    assert weights.flatten().tolist() == [0, 0, 0.25, 0.25, 0.25, 0.25]


def test_a_param_may_be_named_max_scores(device):
    q = torch.randn(1, 4, 1, 8, device=device)
    kernel = attnjit.compile("param max_scores: float\nout_scale = max_scores")
    with torch.enable_grad():
        assert not kernel(q.requires_grad_(), q, q, max_scores=0.0).any()


@torch.enable_grad()
def test_a_gradient_through_the_weights_is_refused(device):
    q = torch.randn(1, 4, 1, 8, device=device, requires_grad=True)
    weights = attnjit.compile(CAUSAL, defines={"kind": "weights"})(q, q)
    with pytest.raises(attnjit.UnsupportedError, match="no backward pass for kind = weights"):
        weights.sum().backward()


@torch.enable_grad()
def test_max_scores_comes_with_a_training_step(device):
    q, k, v = torch.randn(3, 2, 30, 2, 8, device=device, requires_grad=True).unbind()
    out, max_scores = attnjit.compile(CAUSAL, outputs=("out", "max_scores"))(q, k, v)
    assert not max_scores.requires_grad
    torch.testing.assert_close(max_scores, scores_of(q, k).amax(-1))
    expected = torch.einsum("bqhk,bkhd->bqhd", scores_of(q, k).softmax(-1), v)
    torch.testing.assert_close(*[torch.autograd.grad(x.square().sum(), (q, k, v)) for x in (out, expected)])
