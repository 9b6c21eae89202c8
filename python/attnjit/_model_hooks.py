"""For transformers models that attend by themselves. Their base class has no hooks, so its methods are wrapped."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel


def install() -> None:
    _after("__init__", _extend_class_tables)
    _after("post_init", _warn_if_unused)
    _after("set_attn_implementation", _warn_if_unused)


def _after(name: str, action: Callable[[PreTrainedModel], None]) -> None:
    method = getattr(PreTrainedModel, name)

    @functools.wraps(method)
    def wrapper(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if self.config._attn_implementation == "attnjit":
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


def _warn_if_unused(model: PreTrainedModel) -> None:
    layers = {base for module in model.modules() for base in type(module).__mro__} - {PreTrainedModel}
    if not any(map(_uses_interface, layers)) and not _is_part(model):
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


def _is_part(model: PreTrainedModel) -> bool:
    """Whether another model's constructor is building this one. That model is judged as a whole."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(owner, PreTrainedModel) and owner is not model:
            return True
    return False
