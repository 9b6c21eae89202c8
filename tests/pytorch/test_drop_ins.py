import itertools

import pytest
import torch
from plain import assert_close, attention
from torch.nn.attention.bias import causal_lower_right

import attnjit
from attnjit.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from attnjit.torch import scaled_dot_product_attention


@pytest.fixture
def normal(device):
    dtype = torch.float32 if device == "cpu" else torch.float16
    return lambda *shape: torch.randn(shape, device=device, dtype=dtype)


def sdpa_in_f64(*tensors, attn_mask=None, **options):
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.double()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*(x.double() for x in tensors), attn_mask, **options)


@pytest.mark.parametrize(
    ("q_axes", "k_axes", "mask_axes", "options"),
    [
        ((2, 4, 20), (2, 4, 33), None, {"is_causal": True}),
        ((2, 4, 33), (2, 2, 20), None, {"is_causal": True, "enable_gqa": True, "scale": 0.3}),
        ((2, 4, 20), (2, 4, 33), (20, 33), {}),
        ((2, 4, 20), (1, 1, 33), (2, 1, 1, 33), {}),
        ((3, 2, 4, 20), (2, 4, 33), (3, 1, 4, 20, 33), {}),
        ((4, 20), (4, 33), None, {}),
        ((20,), (33,), None, {}),
    ],
)
def test_sdpa_matches_pytorch(normal, q_axes, k_axes, mask_axes, options):
    tensors = normal(*q_axes, 64), normal(*k_axes, 64), normal(*k_axes, 32)
    masks = [None] if mask_axes is None else [normal(*mask_axes), normal(*mask_axes) > 0]
    for mask in masks:
        out = scaled_dot_product_attention(*tensors, attn_mask=mask, **options)
        assert_close(out, sdpa_in_f64(*tensors, attn_mask=mask, **options))


def test_sdpa_takes_a_causal_bias_and_follows_autocast(normal, device):
    tensors = normal(2, 4, 20, 64), normal(2, 4, 33, 64), normal(2, 4, 33, 64)
    with torch.autocast(device, torch.bfloat16):
        out = scaled_dot_product_attention(*tensors, causal_lower_right(20, 33))
    assert out.dtype == torch.bfloat16
    assert_close(out, sdpa_in_f64(*tensors, attn_mask=torch.ones(20, 33, device=device).tril(13).bool()))


def test_sdpa_refuses_what_it_cannot_honour(normal):
    q, k = normal(1, 4, 8, 64), normal(1, 2, 8, 64)
    with pytest.raises(attnjit.UnsupportedError, match="dropout"):
        scaled_dot_product_attention(q, q, q, dropout_p=0.1)
    with pytest.raises(attnjit.InvalidInputError, match="enable_gqa"):
        scaled_dot_product_attention(q, k, k)
    with pytest.raises(attnjit.InvalidInputError, match="attn_mask"):
        scaled_dot_product_attention(q, q, q, normal(8, 9))


def test_flash_aligns_to_the_bottom_right_and_includes_both_ends_of_a_window(normal):
    v = torch.eye(5, 64).to(normal(1))[None, :, None]
    seen = flash_attn_func(0 * v[:, :2], 0 * v, v, causal=True, window_size=(1, 9))[0, :, 0, :5] > 0
    assert seen.int().tolist() == [[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]]


@pytest.mark.parametrize("is_paged", [False, True])
def test_flash_varlen(normal, device, is_paged):
    q_ends, k_ends = [0, 30, 30, 31, 45], [0, 32, 40, 60, 69]
    q, k, v, slopes = normal(45, 4, 64), normal(69, 2, 64), normal(69, 2, 64), torch.rand(4, device=device)
    offsets = [torch.tensor(ends, dtype=torch.int32, device=device) for ends in (q_ends, k_ends)]
    caches, table = (k, v), None
    if is_paged:
        caches, table = (k[:, None], v[:, None]), offsets[1][:-1, None] + torch.arange(32, device=device)
    options = {"window_size": (9, 2), "softcap": 3.0, "alibi_slopes": slopes, "block_table": table}
    out, lse, _ = flash_attn_varlen_func(q, *caches, *offsets, 30, 32, return_attn_probs=True, **options)
    for rows, keys in zip(*([slice(*pair) for pair in itertools.pairwise(e)] for e in (q_ends, k_ends)), strict=True):
        expected = attention(q[rows], k[keys], v[keys], (9, 2), 3.0, slopes)
        assert_close(out[rows], expected[0])
        assert_close(lse[:, rows].to(out.dtype), expected[1])


def turn(x, angles, interleaved):
    """Turns the leading 32 elements, as complex numbers."""
    order = torch.arange(32).view(16, 2) if interleaved else torch.arange(32).view(2, 16).T
    pairs = torch.view_as_complex(x.double()[..., order].contiguous()) * (1j * angles.double()).exp()[:, None]
    x = x.clone()
    x[..., order] = torch.view_as_real(pairs).to(x.dtype)
    return x


@pytest.mark.parametrize(
    ("layout", "causal", "interleaved"), [("dense", True, True), ("indexed", False, False), ("paged", True, False)]
)
def test_flash_kvcache_appends_turns_and_attends(normal, device, layout, causal, interleaved):
    q, k, v, caches = normal(2, 3, 4, 64), normal(2, 3, 2, 64), normal(2, 3, 2, 64), normal(2, 3, 32, 2, 64)
    lengths, pads, rows = [15, 7], [0, 2], [0, 1] if layout == "dense" else [2, 0]
    angles, before = normal(32, 16).float(), caches.clone()
    options = {"cache_seqlens": lengths, "cache_leftpad": pads}
    if layout == "indexed":
        options["cache_batch_idx"] = rows
    if layout == "paged":
        options["block_table"] = [[2 * row, 2 * row + 1] for row in rows]
    options = {name: torch.tensor(value, dtype=torch.int32, device=device) for name, value in options.items()}
    views = caches.view(2, 6, 16, 2, 64) if layout == "paged" else caches
    out = flash_attn_with_kvcache(
        q, *views, k, v, angles.cos(), angles.sin(), causal=causal, rotary_interleaved=interleaved, **options
    )
    for b, (row, length, pad) in enumerate(zip(rows, lengths, pads, strict=True)):
        new = slice(length, length + 3)
        before[0, row, new], before[1, row, new] = turn(k[b], angles[new], interleaved), v[b]
        turned = turn(q[b], angles[new] if causal else angles[length : length + 1], interleaved)
        assert_close(out[b], attention(turned, *before[:, row, pad : new.stop], (-1, 0 if causal else -1))[0])
    assert_close(caches, before)


def test_drop_ins_compile_whole(normal):
    def layer(q, k, v):
        out, lse = flash_attn_with_kvcache(q, k, v, cache_seqlens=20, softmax_scale=0.3, return_softmax_lse=True)
        return out, lse, scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=True)

    tensors = normal(2, 20, 4, 64), normal(2, 33, 4, 64), normal(2, 33, 4, 64)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*tensors), layer(*tensors), atol=0, rtol=0)
