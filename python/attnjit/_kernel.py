import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays, _core
from ._recipe import Recipe, make_recipe, plans_of
from ._results import Check, Explanation, Tuning
from ._workbench import Workbench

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
    """What `compile` returns. It is thread-safe, and can be pickled.

    Its methods take a call's own arguments, and write to none of them. Where the spec declares a name that is also a
    method's keyword, that name is the spec's, and the method's own ends in an underscore, as in `head_=2`.
    """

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

    def __repr__(self) -> str:
        plans = self._plans
        defines = json.loads(self._recipe.options).get("defines", {})
        name = " ".join([repr(plans.name), *[f"{name}={value}" for name, value in defines.items()]])
        inputs = ", ".join([*self._positional, *plans.tensors, *plans.params])
        return f"<attnjit.Kernel {name}: {plans.kind}({inputs}) -> {', '.join(plans.outputs) or None}>"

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

    def explain(self, /, *tensors: Any, sequence: Any = None, head: Any = None, **arguments: Any) -> Explanation:
        """Which kernel this call runs and why, with the tiles and a picture of the mask.

        `sequence` and `head` choose what is counted and drawn; by default, the first of each.
        """
        own = self._own_keywords(arguments, sequence=sequence, head=head)
        return self._workbench(tensors, arguments).explain(**own)

    def check(self, /, *tensors: Any, **arguments: Any) -> Check:
        """Compares this call with the float64 reference, on a sample of rows if it is large. Raises `MismatchError`."""
        return self._workbench(tensors, arguments).check()

    def reference(self, /, *tensors: Any, **arguments: Any) -> Any:
        """What this call should return, computed slowly in float64 and rounded to the outputs' types.

        For `kind = append`, it returns updated copies of the caches and of any scales that the spec computes.
        """
        return self._workbench(tensors, arguments).reference()

    def source(self, /, *tensors: Any, **arguments: Any) -> str:
        """The generated source of the kernels that this call runs."""
        return self._workbench(tensors, arguments).source()

    def tune(self, /, *tensors: Any, budget: Any = None, progress: Any = None, **arguments: Any) -> Tuning:
        """Searches for this call's fastest config for about `budget` seconds, by default 60.

        The winner goes into the tuning database, and later calls use it. Trials show on stderr, unless `progress` is
        False.
        """
        own = self._own_keywords(arguments, budget=budget, progress=progress)
        seconds = 60 if own["budget"] is None else own["budget"]
        return self._workbench(tensors, arguments).tune(seconds, own["progress"] is None or bool(own["progress"]))

    def plan(
        self, /, *tensors: Any, max_batch: Any = None, max_q_len: Any = None, max_kv_len: Any = None, **arguments: Any
    ) -> None:
        """Compiles now one plan for every call like this one, up to these sizes. Each defaults to the arguments' own.

        In a ragged layout, a length counts the tokens of all sequences together.
        """
        own = self._own_keywords(arguments, max_batch=max_batch, max_q_len=max_q_len, max_kv_len=max_kv_len)
        self._workbench(tensors, arguments).plan(**own)

    def _workbench(self, tensors: tuple[Any, ...], arguments: dict[str, Any]) -> Workbench:
        return Workbench(self._recipe, self._by_name(tensors, arguments))

    def _own_keywords(self, arguments: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        """Hands those that the spec declares over to `arguments`, and takes their stand-ins from there."""
        declared = {*self._plans.params, *self._plans.tensors}
        for name in keywords:
            stand_in = name + "_"
            while stand_in in declared:
                stand_in += "_"
            if name in declared:
                arguments[name], keywords[name] = keywords[name], None
            keywords[name] = arguments.pop(stand_in, keywords[name])
        return keywords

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
