"""The conventions of the drop-in for FlexAttention: its arguments, block masks, captured values and spec."""

import inspect

import flex_reference
import pytest
import torch
from flex_variants import past
from plain import assert_close, full_only
from torch.nn.attention import flex_attention as pytorch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask

import attnjit
from attnjit._recipe import plans_of
from attnjit.torch import flex_attention, flex_spec


def inputs(queries=50, keys=60, kv_heads=4):
    return torch.randn(2, 4, queries, 16), torch.randn(2, kv_heads, keys, 16), torch.randn(2, kv_heads, keys, 16)


def check(qkv, *arguments, **keywords):
    assert_close(flex_attention(*qkv, *arguments, **keywords), flex_reference.attention(*qkv, *arguments, **keywords))


def test_the_signature_begins_as_pytorchs():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (flex_attention, pytorch.flex_attention)
    )
    assert ours[:-1] == theirs


def strictly_past(b, h, i, j):
    return j < i - h


def test_lse_is_natural_and_a_row_without_keys_gives_zeros():
    q, k, v = inputs(kv_heads=2)
    out, lse = flex_attention(q, k, v, scale=0.4, enable_gqa=True, return_lse=True, mask_mod=strictly_past)
    assert_close(out, flex_reference.attention(q, k, v, scale=0.4, mask_mod=strictly_past))
    assert_close(lse, flex_reference.scores_of(q, k, scale=0.4, mask_mod=strictly_past).logsumexp(-1))
    assert not out[:, :, 0].any()
    _, aux = flex_attention(q, k, v, None, None, 0.4, True, return_aux=AuxRequest(lse=True), mask_mod=strictly_past)
    assert torch.equal(aux.lse, lse) and aux.max_scores is None


@torch.enable_grad()
def test_max_scores_are_returned_while_training():
    q, k, v = inputs()
    q.requires_grad_()
    mods = {"score_mod": lambda s, b, h, i, j: s * 2 + h, "mask_mod": strictly_past}
    out, aux = flex_attention(q, k, v, **mods, return_aux=AuxRequest(max_scores=True))
    assert_close(aux.max_scores, flex_reference.scores_of(q, k, **mods).amax(-1))
    assert aux.lse is None and not aux.max_scores.requires_grad
    expected = flex_reference.attention(q, k, v, **mods)
    assert_close(*(torch.autograd.grad(x.sum(), q)[0] for x in (out, expected)))


def test_the_output_lies_as_the_query_does_and_one_cache_serves_a_batch():
    q, k, v = inputs()
    q = q.transpose(1, 2).contiguous().transpose(1, 2)
    out, lse = flex_attention(q, k[:1], v[:1], return_lse=True, mask_mod=past)
    assert out.stride() == q.stride()
    assert_close(out, flex_reference.attention(q, k[:1], v[:1], mask_mod=past))
    assert_close(lse, flex_reference.scores_of(q, k[:1], mask_mod=past).logsumexp(-1))


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_an_empty_sequence_gives_zeros(queries, keys):
    (q, k, v), bias = inputs(queries, keys), torch.randn(queries, keys)
    out = flex_attention(q, k, v, lambda s, b, h, i, j: s + bias[i, j], mask_mod=past)
    assert torch.equal(out, torch.zeros_like(q))


@full_only
@torch.enable_grad()
def test_it_runs_under_vmap_and_func_grad():
    qkv, biases = inputs(), torch.randn(3, 60)

    def loss(bias, attend=flex_attention):
        return attend(*qkv, lambda s, b, h, i, j: s + bias[j]).square().mean()

    expected = [
        torch.autograd.grad(loss(x.requires_grad_(), flex_reference.attention), x)[0] for x in map(torch.clone, biases)
    ]
    assert_close(torch.vmap(torch.func.grad(loss))(biases) * 100, torch.stack(expected) * 100)


@full_only
def test_autocast_decides_the_type():
    qkv, bias = inputs(), torch.randn(4, 60)
    with torch.autocast("cpu", torch.bfloat16):
        out = flex_attention(*qkv, lambda s, b, h, i, j: s + bias[h, j])
    assert out.dtype == torch.bfloat16
    assert_close(out, flex_reference.attention(*qkv, lambda s, b, h, i, j: s + bias[h, j]))


def test_bad_arguments_are_rejected():
    q, k, v = inputs(kv_heads=2)
    blocks = create_block_mask(past, None, None, 50, 60, "cpu", 16)
    wrong = {
        "enable_gqa=True": {"enable_gqa": False},
        "return_lse or return_aux": {"return_lse": True, "return_aux": AuxRequest()},
        "block_mask or mask_mod": {"block_mask": blocks, "mask_mod": past},
        "pass a function as mask_mod": {"block_mask": past},
        "made for the lengths": {"block_mask": create_block_mask(past, None, None, 64, 64, "cpu")},
        "does not broadcast": {"block_mask": create_block_mask(past, 3, None, 50, 60, "cpu")},
        "a sliced BlockMask": {"block_mask": blocks[:, :, 1]},
        "is on meta": {"score_mod": lambda s, b, h, i, j: s + q.to("meta")[b, h, i, 0]},
    }
    for words, keywords in wrong.items():
        with pytest.raises(attnjit.InvalidInputError, match=words):
            flex_attention(q, k, v, **{"enable_gqa": True} | keywords)


def test_lists_of_blocks_overrule_the_mask_mod():
    order = torch.rand(2, 4, 4, 8).argsort().int()
    counts = torch.randint(4, (2, 2, 4, 4), dtype=torch.int32)
    lists = counts[0], order, counts[1], order.flip(-1)
    qkv = inputs()
    blocks = BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=(16, 8), mask_mod=past, seq_lengths=(50, 60))
    check(qkv, None, blocks)
    blocks.kv_num_blocks.data[0] = 0
    check(qkv, None, blocks)
    check(qkv, None, BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=(16, 8), seq_lengths=(50, 60)))


def test_blocks_that_were_made_for_one_head_serve_all():
    check(inputs(), None, create_block_mask(lambda b, h, i, j: j <= i + 9 * h - 7 * b, None, None, 50, 60, "cpu", 16))


def test_a_sliced_block_mask_decodes():
    q, k, v = inputs(60, 60)
    whole, expected = (
        create_block_mask(past, None, None, 60, 60, "cpu", 16),
        flex_reference.attention(q, k, v, mask_mod=past),
    )
    for position in (0, 15, 16, 59):
        row = whole[:, :, position // 16]
        row.mask_mod = lambda b, h, i, j, offset=position: past(b, h, i + offset, j)
        row.seq_lengths = (1, 60)
        assert_close(flex_attention(q[:, :, position, None], k, v, block_mask=row), expected[:, :, position, None])


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.by_distance = torch.nn.Parameter(torch.randn(4, 120))
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.width, self.cap = 20, 5.0

    def score(self, s, b, h, i, j):
        return self.cap * torch.tanh(s * self.gain / self.cap) + self.by_distance.sin()[h, i - j]

    def mask(self, b, h, i, j):
        return (i - j).abs() < self.width


def test_captured_values_are_read_at_each_call_and_compile_nothing():
    layer, qkv = Layer(), inputs()
    check(qkv, layer.score, mask_mod=layer.mask)
    specs = plans_of.cache_info().misses
    for width, cap in ((3, 2), (0, 0.5), (41, 30.0)):
        layer.width, layer.cap = width, cap
        layer.gain.data += 0.25
        layer.by_distance = torch.nn.Parameter(torch.randn(4, 64 + width))
        check(qkv, layer.score, mask_mod=layer.mask)
    assert plans_of.cache_info().misses == specs


@torch.enable_grad()
def test_parameters_train_through_out_and_lse():
    layer, (q, k, v) = Layer(), inputs()
    mods = {"score_mod": layer.score, "mask_mod": layer.mask}
    ours = flex_attention(q, k, v, **mods, return_lse=True)
    theirs = flex_reference.attention(q, k, v, **mods), flex_reference.scores_of(q, k, **mods).logsumexp(-1)
    grads = [
        torch.autograd.grad(out.square().mean() + lse.mean(), list(layer.parameters())) for out, lse in (ours, theirs)
    ]
    for actual, expected in zip(*grads, strict=True):
        assert_close(actual * 100, expected * 100)


def test_a_number_that_looked_like_a_literal_may_change():
    qkv, settings = inputs(), {"shift": 2}
    for settings["shift"] in (2, 5):
        check(qkv, mask_mod=lambda b, h, i, j: j + 2 <= i + settings["shift"])


def test_divisors_are_constants_until_there_have_been_many():
    qkv = inputs()

    def chunks(length):
        return lambda b, h, i, j: i // length >= j // length + b

    texts = [flex_spec(*qkv, mask_mod=chunks(length)).text for length in range(2, 20)]
    assert "q // 2" in texts[0] and "param" not in texts[0]
    assert all("q // length_0" in text for text in texts[8:])
    check(qkv, mask_mod=chunks(21))


def test_an_index_wraps_only_if_it_can_be_negative():
    qkv, table, places = inputs(), torch.randn(128), torch.arange(60)

    def score(s, b, h, i, j):
        return s + table[places[j]] + table[i - j + 59]

    assert " if " not in flex_spec(*qkv, score).text
    places[7] = -3
    assert flex_spec(*qkv, score).text.count(" if ") == 1
    check(qkv, score)


def test_the_printed_spec_is_the_same_attention():
    layer, qkv = Layer(), inputs()
    layer.width = 7
    spec = flex_spec(*qkv, layer.score, mask_mod=layer.mask)
    assert "param width_0: int = 7" in str(spec).splitlines()
    assert_close(attnjit.compile(str(spec))(**spec.arguments), flex_attention(*qkv, layer.score, mask_mod=layer.mask))


def test_the_names_of_captured_values_do_not_disturb_the_spec():
    mask, größe, _ = torch.randn(60), torch.randn(50), 0.5
    check(inputs(), lambda s, b, h, i, j: s * größe[i] + mask[j] * _)


class Reversed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad


@pytest.mark.parametrize(
    ("words", "alter"),
    [("Reversed", Reversed.apply), ("detach", lambda s: s.detach()), ("no_grad", torch.no_grad()(abs))],
)
@torch.enable_grad()
def test_a_gradient_that_the_spec_cannot_state_is_refused(words, alter):
    q, k, v = inputs()
    assert "score = " in flex_spec(q, k, v, lambda s, *_: alter(s)).text
    with pytest.raises(attnjit.UnsupportedError, match=words):
        flex_attention(q.requires_grad_(), k, v, lambda s, *_: alter(s))


def test_torch_compile_runs_it_outside_the_graph():
    layer, qkv = Layer(), inputs()

    def model(q, k, v):
        return flex_attention(q * 2, k, v, layer.score, mask_mod=layer.mask) + 1

    compiled = torch.compile(model, backend="eager")
    for layer.width in (5, 9):
        assert torch.equal(compiled(*qkv), model(*qkv))
    assert torch.equal(torch.compile(flex_attention, backend="eager")(*qkv), flex_attention(*qkv))
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="runs outside the graph"):
        torch.compile(model, backend="eager", fullgraph=True)(*qkv)


def test_it_exports():
    class Model(Layer):
        def forward(self, q, k, v):
            return flex_attention(q, k, v, self.score, mask_mod=self.mask)

    model, qkv = Model(), inputs()
    assert_close(torch.export.export(model, inputs()).module()(*qkv), model(*qkv))
