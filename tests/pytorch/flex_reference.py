"""FlexAttention without its compiler: the mods run on real tensors under vmap, and the rest is float64."""

import torch
from torch.overrides import TorchFunctionMode


class IndexingUnderVmap(TorchFunctionMode):
    """Plain indexing reads a scalar tensor as a Python int, which vmap cannot do."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.__getitem__:
            keys = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:]
            if all(isinstance(key, (int, torch.Tensor)) for key in keys):
                return torch.ops.aten.index(arguments[0], [torch.as_tensor(key) for key in keys])
        return function(*arguments, **(keywords or {}))


def on_every_pair(mod, shape, *scores):
    for axis in (3, 2, 1, 0):
        mod = torch.vmap(mod, (*[0] * len(scores), *[0 if i == axis else None for i in range(4)]))
    with IndexingUnderVmap():
        return mod(*scores, *map(torch.arange, shape))


def listed(counts, indices, block_mask):
    """Whether each pair lies in one of the blocks."""
    rows, columns = (
        torch.arange(n) // size for n, size in zip(block_mask.seq_lengths, block_mask.BLOCK_SIZE, strict=True)
    )
    used = torch.where(torch.arange(indices.shape[-1]) < counts[..., None], indices, -1)
    return (used[..., rows, None, :] == columns[:, None]).any(-1)


def scores_of(q, k, score_mod=None, block_mask=None, mask_mod=None, scale=None):
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q.double() @ k.double().mT * (scale or q.shape[-1] ** -0.5)
    shape = scores.shape
    if score_mod is not None:
        scores = on_every_pair(score_mod, shape, scores).double()
    mask_mod = block_mask.mask_mod if block_mask is not None else mask_mod
    if mask_mod is None:
        return scores
    visible = on_every_pair(mask_mod, shape)
    if block_mask is not None:
        visible = visible & listed(block_mask.kv_num_blocks, block_mask.kv_indices, block_mask)
        if block_mask.full_kv_indices is not None:
            visible = visible | listed(block_mask.full_kv_num_blocks, block_mask.full_kv_indices, block_mask)
    return scores.masked_fill(~visible, -torch.inf)


def attention(q, k, v, *arguments, **keywords):
    weights = torch._safe_softmax(scores_of(q, k, *arguments, **keywords), -1)
    return weights @ v.double().repeat_interleave(q.shape[1] // v.shape[1], 1)
