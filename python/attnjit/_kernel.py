import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays, _core
from ._recipe import Recipe, make_recipe, plans_of

_POSITIONAL = {
    "attention": ("q", "k", "v"),
    "backward": ("q", "k", "v"),
    "weights": ("q", "k"),
    "indexer": ("q", "k"),
    "compressor": ("x", "gate", "bias"),
    "merge": ("outs", "lses"),
    "append": ("k_new", "v_new"),
}


class Kernel:
    """What `compile` returns. It is thread-safe, and can be pickled."""

    __module__ = "attnjit"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._plans = plans_of(recipe.text, recipe.outputs, recipe.options)  # They last as long as the kernel.
        self._positional = _POSITIONAL[self._plans.kind]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_plans"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._plans = plans_of(self._recipe.text, self._recipe.outputs, self._recipe.options)

    def __call__(self, /, *tensors: Any, **arguments: Any) -> Any:
        """Takes tensors and params by the names that the spec gives them; `q`, `k` and `v` also by position.

        An output that is passed is written in place. Returns one output, a tuple of several, or None.
        """
        arguments = self._by_name(tensors, arguments)
        for value in arguments.values():
            if not isinstance(value, (int, float)) and hasattr(value, "__torch_function__"):
                import attnjit._torch_call

                return attnjit._torch_call.call(self._recipe, arguments)
        return _arrays.call(self._recipe, arguments)

    def _by_name(self, tensors: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        if len(tensors) > len(self._positional):
            raise TypeError(f"only {', '.join(self._positional)} can be passed by position")
        for name, tensor in zip(self._positional, tensors, strict=False):
            if name in arguments:
                raise TypeError(f"'{name}' is passed both by position and by name")
            arguments[name] = tensor
        return arguments


def compile(
    spec: str | os.PathLike[str],
    /,
    *,
    defines: Mapping[str, str | int | float | bool] | None = None,
    outputs: Sequence[str] | None = None,
) -> Kernel:
    """Checks a spec. Its kernels are generated at the first call with each kind of tensors.

    Args:
        spec: The text itself, a path, or the name of a built-in spec. A str with a `=` or a line break is text.
        defines: Replacements for consts and settings, such as `{"window": 1024, "kv_layout": "paged"}`.
        outputs: What each call returns, such as `("out", "lse")`. By default, the outputs that are not optional;
            with `kind = backward` every gradient, and with `kind = weights` the weights.
    """
    overrides = {name: str(value) for name, value in (defines or {}).items()}
    if isinstance(spec, str) and (not spec or "=" in spec or "\n" in spec):
        name, text = "<spec>", spec
    else:
        name, text = _core.read_spec(os.fspath(spec), overrides)
    if isinstance(outputs, str):
        outputs = [outputs]
    return Kernel(make_recipe(text, name, overrides, None if outputs is None else tuple(outputs)))
