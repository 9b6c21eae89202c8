"""attention-gym's variants through the drop-in for FlexAttention."""

import flex_reference
import pytest
import torch
from flex_variants import VARIANTS, Size
from plain import IS_FULL, assert_close, full_only
from torch.nn.attention.flex_attention import flex_attention as torch_flex_attention

from attnjit.torch import flex_attention

SIZE = Size(batch=2, heads=2, side=16)
QUICK = ("documents", "neighbourhood", "chosen_tiles", "chosen_tiles_as_blocks", "pages", "gelu_weights")


def sample(quick, names=VARIANTS):
    return pytest.mark.parametrize("name", list(names) if IS_FULL else quick)


def inputs():
    return [torch.randn(SIZE.batch, SIZE.heads, SIZE.tokens, 16) for _ in "qkv"]


@sample(QUICK)
def test_a_variant_with_its_block_mask(name):
    variant, qkv = VARIANTS[name](SIZE), inputs()
    blocks = variant.block_mask(SIZE, 16)
    assert_close(flex_attention(*qkv, variant.score, blocks), flex_reference.attention(*qkv, variant.score, blocks))


@sample(("text_to_images", "neighbourhood_in_morton_order", "alibi"))
def test_a_variant_with_a_bare_mask_mod(name):
    variant, qkv = VARIANTS[name](SIZE), inputs()
    expected = flex_reference.attention(*qkv, variant.score, mask_mod=variant.mask)
    assert_close(flex_attention(*qkv, variant.score, mask_mod=variant.mask), expected)


@sample(("sandwich", "graph_edges"))
@torch.enable_grad()
def test_a_variant_trains(name):
    variant, qkv = VARIANTS[name](SIZE), inputs()
    leaves = [x.requires_grad_() for x in (*qkv, *variant.learned)]
    arguments, weights = (*qkv, variant.score, variant.block_mask(SIZE, 16)), torch.randn_like(qkv[0])
    ours, theirs = (
        torch.autograd.grad((attend(*arguments) * weights).sum(), leaves)
        for attend in (flex_attention, flex_reference.attention)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual / expected.abs().max(), expected / expected.abs().max())


@full_only
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "chosen_tiles_as_blocks"])
def test_a_variant_matches_pytorchs_own(name):
    """Its eager code ignores the lists of blocks, so the variant that rests on them is left out."""
    variant, qkv = VARIANTS[name](SIZE), inputs()
    arguments = (*qkv, variant.score, variant.block_mask(SIZE, 16))
    torch.compiler.reset()
    assert_close(flex_attention(*arguments), torch_flex_attention(*arguments))
