"""The masks and scores that attention-gym collects, restated as FlexAttention's users write them.

Each function takes a `Size` and gives a `Variant`. bench/flex.py times the same ones.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, and_masks, create_block_mask, or_masks


class Size(NamedTuple):
    batch: int
    heads: int
    side: int  # Of a square image with one token for each pixel: a power of two, from 16.

    @property
    def tokens(self):
        return self.side**2


class Variant(NamedTuple):
    mask: Callable | None = None
    score: Callable | None = None
    learned: tuple = ()  # The captured tensors that have gradients.
    blocks: BlockMask | None = None  # Where the mask is more than a mask_mod.

    def block_mask(self, size, block=128, device="cpu"):
        if self.mask is None or self.blocks is not None:
            return self.blocks
        return create_block_mask(self.mask, None, None, size.tokens, size.tokens, device, block)


VARIANTS = {}


def variant(make):
    VARIANTS[make.__name__] = make
    return make


def past(b, h, i, j):
    return j <= i


def cut(size, parts):
    """Where each of some unequal documents starts, then the end; and each token's document."""
    shares = torch.arange(parts) % 3 + 2
    edges = functional.pad(shares.cumsum(0) * size.tokens // shares.sum(), (1, 0))
    return edges, torch.bucketize(torch.arange(size.tokens), edges[1:], right=True).int()


def near(centre, other, reach, extent):
    """A window that slides inward at the borders, so that it keeps its size."""
    return (other - centre.clamp(reach, extent - reach - 1)).abs() <= reach


@variant
def causal(size):
    return Variant(past)


@variant
def window(size):
    width = size.tokens // 8
    return Variant(and_masks(past, lambda b, h, i, j: i - j <= width))


@variant
def dilated_window(size):
    width, step = size.tokens // 8, 4
    return Variant(lambda b, h, i, j: (torch.abs(j - i) % step == 0) & (torch.abs(j - i) <= width))


@variant
def window_with_global_tokens(size):
    width, seen_by_all = size.tokens // 16, torch.arange(size.tokens) % (size.tokens // 2) < 3
    return Variant(or_masks(lambda b, h, i, j: seen_by_all[j] | seen_by_all[i], lambda b, h, i, j: abs(j - i) <= width))


@variant
def prefix(size):
    prompt = size.tokens // 5
    return Variant(or_masks(past, lambda b, h, i, j: j < prompt))


@variant
def chunks(size):
    length = size.tokens // 4
    return Variant(lambda b, h, i, j: past(b, h, i % length, j % length) & (j // length == i // length))


@variant
def documents(size):
    edges, owner = cut(size, 7)

    def mask(b, h, i, j):
        mine, theirs = owner[i], owner[j]
        return (mine == theirs) & past(b, h, i - edges[mine], j - edges[theirs])

    return Variant(mask)


@variant
def documents_by_start(size):
    edges, owner = cut(size, 7)
    return Variant(lambda b, h, i, j: (edges[owner[i]] <= j) & (j <= i))


@variant
def shared_prompts(size):
    edges, owner = cut(size, 8)
    prompt_of = torch.arange(8) // 4 * 4

    def mask(b, h, i, j):
        prompt = prompt_of[owner[i]]
        in_prompt = (edges[prompt] <= j) & (j < edges[prompt + 1]) & (prompt != owner[i])
        return in_prompt | ((edges[owner[i]] <= j) & (j <= i))

    return Variant(mask)


@variant
def block_diffusion(size):
    half, length = size.tokens // 2, 16  # The noisy copy comes first, and then the clean one.

    def mask(b, h, i, j):
        mine, theirs = i % half // length, j % half // length
        i_clean, j_clean = i >= half, j >= half
        return ((mine == theirs) & (i_clean == j_clean)) | (j_clean & (theirs < mine))

    return Variant(mask)


@variant
def text_to_images(size):
    image_of = torch.arange(size.tokens) // (size.tokens // 4)
    spans = torch.tensor([[1, 4], [4, 9], [4, 9], [9, 15]]) * (size.tokens // 16)

    def mask(b, h, i, j):
        span = spans[image_of[j]]
        return (span[0] <= i) & (i < span[1])

    return Variant(mask)


@variant
def draft_tree(size):
    prompt = size.tokens // 4
    nodes = torch.arange(1, size.tokens + 1)  # A binary heap.
    above = torch.stack([nodes[:, None] >> up == nodes[:-prompt] for up in range(size.tokens.bit_length())]).any(0)
    return Variant(lambda b, h, i, j: (j < prompt) | above[i, (j - prompt).clamp(min=0)])


@variant
def draft_blocks(size):
    prompt, length = size.tokens // 4, 16

    def mask(b, h, i, j):
        drafted = j - prompt
        return (drafted < 0) | ((drafted // length == i // length) & (drafted % length <= i % length))

    return Variant(mask)


def neighbours(size, place):
    side, reach = size.side, size.side // 10 + 1

    def mask(b, h, i, j):
        (row, column), (other_row, other_column) = place(i), place(j)
        return near(row, other_row, reach, side) & near(column, other_column, reach, side)

    return Variant(mask)


@variant
def neighbourhood(size):
    side = size.side
    return neighbours(size, lambda n: (n // side, n % side))


@variant
def neighbourhood_in_tiles(size):
    across = size.side // 8
    return neighbours(size, lambda n: (n // 64 // across * 8 + n % 64 // 8, n // 64 % across * 8 + n % 8))


@variant
def neighbourhood_in_morton_order(size):
    def even_bits(n):
        n = n & 0x55555555
        for shift, kept in ((1, 0x33333333), (2, 0x0F0F0F0F), (4, 0x00FF00FF), (8, 0xFFFF)):
            n = (n | n >> shift) & kept
        return n

    return neighbours(size, lambda n: (even_bits(n >> 1), even_bits(n)))


def sliding_tiles(size, grid):
    """Whole tiles see the tiles around them. The last row of tiles is text, which sees and is seen by all."""
    area = size.tokens // math.prod(grid)
    picture = size.tokens - size.tokens // grid[0] // 4
    strides = [area * math.prod(grid[axis + 1 :]) for axis in range(len(grid))]

    def mask(b, h, i, j):
        close = i < picture
        for stride, extent in zip(strides, grid, strict=True):
            close = close & near(i // stride % extent, j // stride % extent, 1, extent)
        return close | (i >= picture) | (j >= picture)

    return Variant(mask)


@variant
def sliding_tiles_2d(size):
    return sliding_tiles(size, (8, 8))


@variant
def sliding_tiles_3d(size):
    return sliding_tiles(size, (4, 4, 4))


@variant
def video_nearby_frames(size):
    text, width = size.tokens // 20, size.tokens // 6
    return Variant(lambda b, h, i, j: (torch.minimum(i, j) < text) | ((j - i).abs() < width))


@variant
def video_same_place(size):
    text, frame, width = size.tokens // 20, size.tokens // 7, size.tokens // 50
    return Variant(lambda b, h, i, j: (i < text) | (j < text) | (abs((i - text) % frame - (j - text) % frame) < width))


def choices(size, count):
    """For each tile of queries, a quarter of the tiles of keys."""
    return torch.rand(count, count).argsort()[:, : count // 4].contiguous()


@variant
def chosen_tiles(size):
    tile = size.tokens // 32
    chosen = choices(size, 32)
    return Variant(lambda b, h, i, j: (chosen[i // tile] == (j // tile).unsqueeze(-1)).any(dim=-1))


@variant
def chosen_tiles_as_blocks(size):
    """Only the lists of blocks say which tiles were chosen. The mask_mod hides each tile's padding."""
    tile = size.tokens // 32
    lists = functional.pad(choices(size, 32), (0, 24)).int()[None, None]
    used = torch.randint(tile // 2, tile + 1, (32,))

    def mask(b, h, i, j):
        return j % tile < used[j // tile]

    counts = torch.full((1, 1, 32), 8, dtype=torch.int32)
    return Variant(mask, blocks=BlockMask.from_kv_blocks(counts, lists, BLOCK_SIZE=tile, mask_mod=mask))


@variant
def pages(size):
    page = size.tokens // 16
    order = torch.randperm(16) - 2  # Each stored page's place in the sequence; a negative one is free.

    def mask(b, h, i, j):
        place = order[j // page]
        return torch.where(place >= 0, past(b, h, i, place * page + j % page), False)

    return Variant(mask)


@variant
def alibi(size):
    heads = size.heads
    return Variant(past, lambda s, b, h, i, j: s - torch.exp2((h + 1) * -8.0 / heads) * (i - j))


@variant
def softcap(size):
    cap = 3
    return Variant(past, lambda s, b, h, i, j: torch.tanh(s / cap) * cap)


@variant
def gelu_weights(size):
    floor = 1.0
    return Variant(score=lambda s, b, h, i, j: (functional.gelu(s) + floor).log())


@variant
def sandwich(size):
    middle = size.tokens - 1
    curve = torch.outer(torch.arange(-middle, middle + 2.0), torch.logspace(0, -4, 16)).cos().sum(1)
    strength = 1 / torch.arange(2.0, size.heads + 2)
    return Variant(past, lambda s, b, h, i, j: s + strength[h] * curve[middle + i - j], (curve, strength))


@variant
def graph_distances(size):
    hops = torch.randint(6, (size.batch, size.tokens, size.tokens), dtype=torch.int32)
    by_hops = torch.randn(size.heads, 6)
    return Variant(score=lambda s, b, h, i, j: s + by_hops[h, hops[b, i, j]], learned=(by_hops,))


@variant
def graph_edges(size):
    hops = torch.randint(4, (size.batch, size.tokens, size.tokens), dtype=torch.int32)
    kinds = torch.randint(5, (size.batch, size.tokens, size.tokens, 3), dtype=torch.int32)
    by_step = [torch.randn(size.heads, 5) for _ in range(3)]

    def score(s, b, h, i, j):
        count = hops[b, i, j]
        terms = [torch.where(n < count, table[h, kinds[b, i, j, n]], 0.0) for n, table in enumerate(by_step)]
        return s + sum(terms) / count.clamp(min=1)

    return Variant(score=score, learned=tuple(by_step))


@variant
def latent_rope(size):
    heads, weight = size.heads, 0.2
    turned_q, turned_k = torch.randn(size.batch, heads, size.tokens, 16), torch.randn(size.batch, 1, size.tokens, 16)

    def score(s, b, h, i, j):
        return s + weight * torch.dot(turned_q[b, h, i], turned_k[b, h // heads, j])

    return Variant(past, score, (turned_q, turned_k))
