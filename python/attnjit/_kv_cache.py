"""flash-attn's KV caches: where each request's keys lie, and where new ones go.

Lengths and tables are checked where the host can read them. Where it cannot, as on a GPU or in a graph, a request whose
new keys do not all have a place stores none and sees no key.
"""

import torch
from torch import Tensor

from ._errors import InvalidInputError
from ._recipe import Recipe
from ._torch_call import call, is_readable, refuse_nested

# To both layouts, a slot is the cache's first two axes made one.
_APPEND = Recipe("kind = append", (), updated=("k", "v"))


class Cache:
    """A row of an unpaged cache counts as one page. A negative entry of a table stands for no page."""

    def __init__(self, k: Tensor, v: Tensor, batch: int, block_table: Tensor | None, rows: Tensor | None) -> None:
        check_rank("k_cache", k, 4)
        check_rank("v_cache", v, 4)
        self.batch, self.page_size = batch, k.shape[1]
        self.table_name, table = ("block_table", block_table) if rows is None else ("cache_batch_idx", rows)
        if table is not None:
            check_rank(self.table_name, table, 2 if rows is None else 1)
            self._check_requests(self.table_name, table)
        elif k.shape[0] > batch:
            k, v = k[:batch], v[:batch]
        self.k, self.v = k, v
        self.pages = block_table if rows is None else rows[:, None]
        self.capacity: int = self.page_size * (1 if self.pages is None else self.pages.shape[1])

    def per_request(self, lengths: int | Tensor) -> Tensor:
        if not isinstance(lengths, Tensor):
            return self.k.new_full([self.batch], lengths, dtype=torch.int32)
        check_rank("cache_seqlens", lengths, 1)
        self._check_requests("cache_seqlens", lengths)
        return lengths

    def check_reads(self, name: str, lengths: int | Tensor, added: int = 0) -> None:
        """A kernel would clamp such lengths, and hide the keys of such pages."""
        if not (known := known_values(name, lengths)):
            return
        if min(known) < 0:
            raise InvalidInputError(f"{name} gives a sequence {min(known)} keys")
        if max(known) + added > self.capacity:
            raise InvalidInputError(
                f"{name} gives a sequence {max(known) + added} keys{', the new ones included' if added else ''}, "
                f"but {'the cache' if self.pages is None else self.table_name} has room for {self.capacity}"
            )
        pages, count = self.pages, self.k.shape[0]
        if pages is None or not is_readable(pages) or pages.numel() == 0 or int(pages.max()) < count:
            return
        is_live = torch.arange(pages.shape[1]) * self.page_size < torch.tensor(known)[:, None] + added
        if beyond := pages[is_live & (pages >= count)].tolist():
            raise InvalidInputError(f"{self.table_name} holds {beyond[0]}, but the cache's first axis has {count}")

    def place(self, starts: int | Tensor, count: int, last_start: int | None) -> tuple[Tensor, Tensor]:
        """The slots of each request's `count` new keys, or -1, and its length with them."""
        self.check_reads("cache_seqlens", starts, count)
        if count > self.capacity:
            raise InvalidInputError(f"k has {count} tokens, but a sequence has room for {self.capacity}")
        last_start = self.capacity - count if last_start is None else min(last_start, self.capacity - count)
        first = self.per_request(starts)
        is_checked = not isinstance(starts, Tensor) or is_readable(starts)
        kept = first if is_checked else first.clamp(0, last_start)
        positions = kept[:, None] + torch.arange(count, device=first.device)
        fits = None if is_checked else kept == first
        if self.pages is None:
            slots = positions.add(torch.arange(self.batch, device=first.device)[:, None], alpha=self.page_size)
        else:
            pages = self.pages.gather(1, positions // self.page_size)
            slots = (positions % self.page_size).add(pages, alpha=self.page_size)
            if not (is_checked and is_readable(pages) and self._has_every_page(pages)):
                is_mapped = ((pages >= 0) & (pages < self.k.shape[0])).all(1)
                fits = is_mapped if fits is None else fits & is_mapped
        if fits is None:
            return slots.flatten(), first + count
        return torch.where(fits[:, None], slots, -1).flatten(), torch.where(fits, first + count, 0)

    def store(self, k: Tensor, v: Tensor, slots: Tensor) -> None:
        call(_APPEND, {"k_new": k.flatten(0, 1), "v_new": v.flatten(0, 1), "slots": slots, "k": self.k, "v": self.v})

    def _has_every_page(self, pages: Tensor) -> bool:
        """A request with no page at all pads the batch. One that lacks only some would lose its new keys."""
        if self.pages is None or pages.numel() == 0 or int(pages.min()) >= 0:
            return True
        if lacking := ((pages < 0).any(1) & (self.pages >= 0).any(1)).nonzero().tolist():
            raise InvalidInputError(f"{self.table_name} has no page for the new keys of sequence {lacking[0][0]}")
        return False

    def _check_requests(self, name: str, tensor: Tensor) -> None:
        if tensor.shape[0] != self.batch or tensor.is_floating_point():
            raise InvalidInputError(
                f"{name} must hold ints for each of {self.batch} sequences, but is {tensor.dtype} {list(tensor.shape)}"
            )


def known_values(name: str, lengths: int | Tensor) -> list[int]:
    """Empty where the host cannot read them."""
    if not isinstance(lengths, Tensor):
        return [lengths]
    check_rank(name, lengths, 1)
    return lengths.tolist() if is_readable(lengths) else []


def check_rank(name: str, tensor: Tensor | None, rank: int) -> None:
    if tensor is not None and (tensor.is_nested or tensor.ndim != rank):
        refuse_nested(name, tensor)
        raise InvalidInputError(f"{name} must have {rank} {'axis' if rank == 1 else 'axes'}, but has {tensor.ndim}")
