import functools
import json
import weakref
from typing import NamedTuple

from . import _core


class Recipe(NamedTuple):
    """A kernel as plain strings, which a tracer can keep in a graph and load in another process."""

    text: str
    outputs: tuple[str, ...]
    options: str = "{}"  # JSON, with the spec's `name` and `defines`, and `deterministic` for its backward pass.
    possible_outputs: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    follows_autocast: bool = False  # Whether q, k and v must have one type, which the spec leaves open.


# Besides the specs used last, these are the ones that a Kernel, a running call or a CUDA graph still holds.
_alive: weakref.WeakValueDictionary[tuple[str, tuple[str, ...] | None, str], _core.Plans] = (
    weakref.WeakValueDictionary()
)


@functools.lru_cache(maxsize=64)
def plans_of(text: str, outputs: tuple[str, ...] | None, options: str) -> _core.Plans:
    key = (text, outputs, options)
    if (plans := _alive.get(key)) is not None:
        return plans
    given = json.loads(options)
    return _alive.setdefault(key, _core.Plans(text, given.get("defines", {}), given.get("name", "<spec>"), outputs))


def forget_plans() -> None:
    """Makes later calls plan again, and so look in the tuning database again."""
    plans_of.cache_clear()
    _alive.clear()


def renew_plans() -> None:
    """Makes later calls find what has been tuned since. Specs of equal meaning share winners, so this is for all."""
    for reference in _alive.valuerefs():
        if (plans := reference()) is not None:
            plans.renew()


def make_recipe(text: str, name: str, defines: dict[str, str], outputs: tuple[str, ...] | None) -> Recipe:
    options = json.dumps({"name": name, "defines": defines}, sort_keys=True)
    plans = plans_of(text, outputs, options)
    names = tuple(plans.possible_outputs), tuple(plans.updated)
    return Recipe(text, tuple(plans.outputs), options, *names, follows_autocast=not plans.states_types)
