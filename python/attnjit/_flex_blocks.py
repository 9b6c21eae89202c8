"""A BlockMask's lists of blocks. They need not agree with its mask_mod, so they are part of the mask."""

from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError
from ._flex_graph import Node
from ._flex_operators import OPERATORS, floor_divide

_EMPTY, _PARTIAL, _FULL = range(3)
_ANY_LENGTH = 2**30  # The block size of the mask that PyTorch makes when it is given none.


def check(block_mask: Any, query: Tensor, key: Tensor) -> None:
    if getattr(block_mask.mask_mod, "__name__", "") == "_sliced_mask_mod_error":
        raise InvalidInputError("a sliced BlockMask has no mask_mod; set one that adds the offset of its first query")
    lengths = (query.shape[2], key.shape[2])
    if tuple(block_mask.BLOCK_SIZE) != (_ANY_LENGTH, _ANY_LENGTH) and tuple(block_mask.seq_lengths) != lengths:
        made = tuple(block_mask.seq_lengths)
        raise InvalidInputError(f"block_mask was made for the lengths {made}, but query and key have {lengths}")
    if block_mask.kv_indices.device != query.device:
        raise InvalidInputError(f"block_mask is on {block_mask.kv_indices.device}, but query is on {query.device}")


def restrict(mask: Node, block_mask: Any, indices: list[Node], sizes: list[int]) -> Node:
    """As in PyTorch's kernels, `mask` decides in partial blocks only: full ones are visible, and the rest hidden."""
    graph = mask.graph
    b, h, q, k = indices
    rows, columns = (-(-size // block) for size, block in zip(sizes[2:], block_mask.BLOCK_SIZE, strict=True))
    table = _table(block_mask, sizes[0], sizes[1], rows, columns)
    graph.own_tensor(table, _EMPTY, _FULL, "blocks")
    places = [b, h, floor_divide(q, block_mask.BLOCK_SIZE[0]), floor_divide(k, block_mask.BLOCK_SIZE[1])]
    for axis in (0, 1):
        if table.shape[axis] == 1:
            places[axis] = graph.literal(0, torch.int64)
    state = graph.read(table, places)
    if block_mask.full_kv_indices is not None and mask.template != "true":
        mask = OPERATORS["logical_or"](graph.node(f"{{0}} >= {_FULL}", torch.bool, state), mask)
    return OPERATORS["logical_and"](graph.node(f"{{0}} >= {_PARTIAL}", torch.bool, state), mask)


def _table(block_mask: Any, batch: int, heads: int, rows: int, columns: int) -> Tensor:
    lists = [(_PARTIAL, block_mask.kv_num_blocks, block_mask.kv_indices)]
    if block_mask.full_kv_indices is not None:
        lists.append((_FULL, block_mask.full_kv_num_blocks, block_mask.full_kv_indices))
    shapes = [(1, 1, *indices.shape[:-1])[-3:] for _, _, indices in lists]
    for shape, (_, _, indices) in zip(shapes, lists, strict=True):
        if indices.ndim > 4 or shape[0] not in (1, batch) or shape[1] not in (1, heads) or shape[2] < rows:
            raise InvalidInputError(
                f"block_mask has lists of blocks for {list(indices.shape[:-1])}, which does not broadcast to "
                f"{batch} sequences, {heads} heads and {rows} blocks of queries"
            )
    extents = [max(shape[axis] for shape in shapes) for axis in (0, 1)]
    # Entries that are unused or out of range land in a spare column on either side.
    table = block_mask.kv_indices.new_zeros((*extents, rows, columns + 2), dtype=torch.uint8)
    for state, counts, indices in lists:
        is_used = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
        places = (indices.clamp(-1, columns).long() + 1) * is_used
        table.scatter_(-1, places[..., :rows, :].expand(*extents, -1, -1), state)
    return table[..., 1:-1]
