"""For transformers models that attend by themselves, or keep arguments from their attention function.

Their base class has no hooks, so its methods are wrapped.
"""

import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel


class _Packing(threading.local):
    is_honoured = False  # Whether a layer has passed `cu_seq_lens_q` on since a model was given it.


packing = _Packing()


def install() -> None:
    _after("__init__", _watch_packing, _extend_class_tables)
    _after("post_init", _warn_if_unused)
    _after("set_attn_implementation", _watch_packing, _warn_if_unused)


def _after(name: str, *actions: Callable[[PreTrainedModel], None]) -> None:
    method = getattr(PreTrainedModel, name)

    @functools.wraps(method)
    def wrapper(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if self.config._attn_implementation == "attnjit":
            for action in actions:
                action(self)
        return result

    setattr(PreTrainedModel, name, wrapper)


def _extend_class_tables(model: PreTrainedModel) -> None:
    """Some models look a layer's class up by the implementation's name. The eager class suits the mask."""
    for base in type(model).__mro__:
        for table in getattr(sys.modules.get(base.__module__), "__dict__", {}).values():
            if (
                type(table) is dict
                and isinstance(layer := table.get("eager"), type)
                and issubclass(layer, torch.nn.Module)
            ):
                table.setdefault("attnjit", layer)


def _watch_packing(model: PreTrainedModel) -> None:
    if _expect_packing not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_expect_packing, with_kwargs=True)
        model.register_forward_hook(_warn_if_packing_is_lost, with_kwargs=True)


def _is_packed(model: PreTrainedModel, kwargs: dict[str, Any]) -> bool:
    is_given = kwargs.get("cu_seq_lens_q") is not None
    return is_given and not torch.compiler.is_compiling() and model.config._attn_implementation == "attnjit"


def _expect_packing(model: PreTrainedModel, args: Any, kwargs: dict[str, Any]) -> None:
    if _is_packed(model, kwargs) and not _is_part(model, "forward"):
        packing.is_honoured = False


def _warn_if_packing_is_lost(model: PreTrainedModel, args: Any, kwargs: dict[str, Any], output: Any) -> None:
    if _is_packed(model, kwargs) and not packing.is_honoured and not _is_part(model, "forward"):
        warnings.warn(
            f"{type(model).__name__} does not pass cu_seq_lens_q on to attnjit, so the packed sequences see each "
            "other, as they do under eager attention; give them as a padded batch",
            stacklevel=1,
        )


def _warn_if_unused(model: PreTrainedModel) -> None:
    layers = {base for module in model.modules() for base in type(module).__mro__} - {PreTrainedModel}
    if not any(map(_uses_interface, layers)) and not _is_part(model, "__init__"):
        warnings.warn(
            f"attnjit never runs in {type(model).__name__}, since none of its layers uses transformers' "
            "AttentionInterface; it runs as with attn_implementation='eager'",
            stacklevel=3,
        )


def _uses_interface(layer: type) -> bool:
    """Whether a method names a global that is the registry of attention functions."""
    methods = (inspect.unwrap(member) for member in vars(layer).values() if inspect.isfunction(member))
    return any(
        isinstance(method.__globals__.get(name), AttentionInterface)
        for method in filter(inspect.isfunction, methods)
        for name in method.__code__.co_names
    )


def _is_part(model: PreTrainedModel, method: str) -> bool:
    """Whether that method of another model is building or running this one. That model is judged as a whole."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == method else None
        if isinstance(owner, PreTrainedModel) and owner is not model:
            return True
    return False
