"""What a kernel does with a call's arguments, other than making the call."""

import json
import math
import numbers
import operator
import os
import sys
import tempfile
from typing import Any

from . import _arrays, _core
from ._devices import PROGRAM, Site
from ._errors import InvalidInputError, MismatchError
from ._recipe import Recipe, plans_of, renew_plans
from ._results import Check, Explanation, Tiles, Tuning


def _site_of(recipe: Recipe, arguments: dict[str, Any]) -> Site:
    if any(hasattr(value, "__torch_function__") for value in arguments.values()):
        from . import _torch_call

        return _torch_call.site_of(recipe, arguments)
    return _arrays.site_of(arguments)


def _whole_number(name: str, value: Any, least: int) -> int:
    """Zero for None."""
    if value is None:
        return 0
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 2**31:
        raise InvalidInputError(f"{name} must be an int from {least} to 2^31 - 1, but is {value!r}")
    return operator.index(value)


class _Progress:
    """On a terminal or in a notebook, trials rewrite one line; elsewhere each has its own. Failures always stay."""

    def __init__(self, is_shown: bool) -> None:
        self.stream = sys.stderr if is_shown else None
        self.rewrites = self.stream is not None and (self.stream.isatty() or "ipykernel" in sys.modules)
        self.width = 0

    def show(self, line: str, passed: bool) -> None:
        self.erase()
        if self.stream is not None:
            self.width = len(line) if self.rewrites and passed else 0
            print(line, end="" if self.width else "\n", file=self.stream, flush=True)

    def erase(self) -> None:
        if self.width:
            print("", " " * self.width, "", sep="\r", end="", file=self.stream, flush=True)
        self.width = 0


class Workbench:
    def __init__(self, recipe: Recipe, arguments: dict[str, Any]) -> None:
        self._site = site = _site_of(recipe, arguments)
        plans = plans_of(recipe.text, recipe.outputs, recipe.options)
        self._native = _core.Workbench(plans, site.device, site.arguments, site.expose, site.stream)

    def explain(self, sequence: Any, head: Any) -> Explanation:
        summary, text, svg = self._native.explain(
            _whole_number("sequence", sequence, 0), _whole_number("head", head, 0)
        )
        fields = json.loads(summary)
        return Explanation(**fields | {"tiles": fields["tiles"] and Tiles(**fields["tiles"])}, text=text, svg=svg)

    def source(self) -> str:
        return self._native.source()

    def check(self) -> Check:
        fields = self._native.check()
        if not fields.pop("passed"):
            raise MismatchError(fields["text"])
        return Check(text=f"ok: {fields.pop('text')}", **fields)

    def reference(self) -> Any:
        results = [self._site.adopt(array) for array in self._native.reference(self._site.allocate)]
        return results[0] if len(results) == 1 else tuple(results)

    def tune(self, budget: Any, shows_progress: bool) -> Tuning:
        if not isinstance(budget, numbers.Real) or not 0 < float(budget) < math.inf:
            raise InvalidInputError(f"budget must be a positive number of seconds, but is {budget!r}")
        progress = _Progress(shows_progress)
        try:
            with tempfile.TemporaryDirectory(prefix="attnjit-") as folder:
                fields = self._native.tune(float(budget), os.fspath(PROGRAM), folder, progress.show)
        finally:
            progress.erase()
        renew_plans()
        self._native.plan()
        return Tuning(**fields)

    def plan(self, **bounds: Any) -> None:
        self._native.plan_ahead(*[_whole_number(name, value, 1) for name, value in bounds.items()])
