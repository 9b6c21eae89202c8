"""The mask of transformers' eager attention, built only if something other than attnjit reads it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._variant import Variant

_NOTHING = torch.empty(0, device="cpu")
_PROPERTIES = ("shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "is_meta", "layout", "requires_grad")
_DESCRIPTIONS = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point),
)
# What torch.compile asks of each input to a graph.
_STORAGE_PROPERTIES = ("_base", "grad", "is_leaf", "is_mkldnn", "is_nested", "is_quantized", "is_sparse")
_STORAGE_DESCRIPTIONS = (
    *(getattr(Tensor, name).__get__ for name in _STORAGE_PROPERTIES),
    *(Tensor._is_view, Tensor.is_conj, Tensor.is_neg, Tensor.storage_offset, Tensor.stride, Tensor.untyped_storage),
)


class DeferredMask(Tensor):  # type: ignore[misc]
    """To any code, a float tensor [batch, 1, queries, keys] that is 0 where a key is visible, and lowest elsewhere.

    The first operator on it builds that tensor, which then stands for it, so that a write in place counts too. Until
    then it holds only the rule, and a key is visible if it passes each part that is not None.
    """

    outline: Tensor  # The shape, type and device, over one element.
    visible: Tensor | None  # Bools that broadcast to the shape.
    q_start: int | Tensor | None  # The first query's index among the keys. No query sees beyond its own.
    window: int | None  # How many keys a query sees, its own included.
    built: Tensor | None

    def is_rule_for(self, queries: int, keys: int) -> bool:
        """Whether the rule holds as it is for a layer of these sizes. Else the tensor must broadcast."""
        hides_nothing = self.visible is None and self.q_start is None
        return self.built is None and (hides_nothing or bool(self.outline.shape[2:] == (queries, keys)))

    def add_to(self, variant: Variant) -> None:
        if isinstance(self.q_start, Tensor):
            variant.tensor("first_query", "int[1]", self.q_start.reshape(1))
            variant.lines.append("q_start = first_query[0]")
        elif self.q_start is not None:
            variant.param("first_query", "int", self.q_start)
            variant.lines.append("q_start = first_query")
        if self.q_start is not None:
            variant.window(None if self.window is None else self.window - 1, 0)
        if self.visible is not None:
            variant.mask("visible", self.visible)

    def build(self) -> Tensor:
        if self.built is None:
            shape, dtype, device = self.outline.shape, self.outline.dtype, self.outline.device
            seen = torch.ones((), dtype=torch.bool, device=device) if self.visible is None else self.visible
            if self.q_start is not None:
                q, k = (
                    torch.arange(shape[2], device=device)[:, None] + self.q_start,
                    torch.arange(shape[3], device=device),
                )
                seen = seen & (k <= q) if self.window is None else seen & (k <= q) & (k > q - self.window)
            zero = torch.zeros((), dtype=dtype, device=device)
            self.built = torch.where(seen.expand(shape), zero, torch.finfo(dtype).min)
        return self.built

    def copy_to(self, device: torch.device) -> "DeferredMask":
        visible, q_start = tree_map_only(Tensor, lambda part: part.to(device), (self.visible, self.q_start))
        return defer(self.outline.shape, self.outline.dtype, device, visible, q_start, self.window)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DESCRIPTIONS or (torch.compiler.is_compiling() and function in _STORAGE_DESCRIPTIONS):
            return function(args[0].outline, *args[1:], **kwargs)
        if args and isinstance(mask := args[0], DeferredMask) and mask.built is None:
            if function is Tensor.contiguous and len(args) == 1 and not kwargs:
                return mask
            if function is Tensor.__getitem__ and _takes_all(args[1], mask.outline.shape):
                return mask
            if function is Tensor.to and not any(isinstance(value, Tensor) for value in args[1:]):
                target = mask.outline.new_empty(0).to(*args[1:], **kwargs)
                if target.dtype == mask.outline.dtype:
                    is_same = target.device == mask.outline.device and not kwargs.get("copy")
                    return mask if is_same else mask.copy_to(target.device)
        args, kwargs = tree_map_only(DeferredMask, DeferredMask.build, (args, kwargs))
        return function(*args, **kwargs)


def defer(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device | str,
    visible: Tensor | None,
    q_start: int | Tensor | None = None,
    window: int | None = None,
) -> DeferredMask:
    # Native code that reads the memory itself finds NaN, and not a plausible mask.
    outline = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape).detach()
    mask: DeferredMask
    if torch.compiler.is_dynamo_compiling():
        mask = outline.as_subclass(DeferredMask)
    else:  # A tracer's own tensors cannot change class.
        mask = Tensor._make_subclass(DeferredMask, outline if type(outline) is Tensor else _NOTHING)
    mask.outline, mask.visible, mask.q_start, mask.window, mask.built = outline, visible, q_start, window, None
    return mask


def _takes_all(index: Any, shape: torch.Size) -> bool:
    """Many layers cut the mask to their keys, which is to cut nothing."""
    if not isinstance(index, tuple) or len(index) > len(shape):
        return False
    return all(
        isinstance(part, slice)
        and part.start is None
        and part.step is None
        and (part.stop is None or part.stop >= size)
        for part, size in zip(index, shape, strict=False)
    )
