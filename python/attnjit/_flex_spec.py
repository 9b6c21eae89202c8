"""Writes a traced graph as a spec's statements, and decides which of its numbers are params."""

import contextlib
import functools
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ._flex_graph import NUMBER, SHAPING_NUMBER, TENSOR, Graph, Number, Step, spell

# How many sets of shaping numbers get kernels of their own. Later ones share a kernel that takes them as params.
_MOST_SPECIALISED = 8
_PLACE = re.compile(r"\{(\d+)\}")
_ATOM = re.compile(r"[\w.]+|(\w+|\{0\})[(\[][^()\[\]]*[)\]]")

Mods = Sequence[Callable[..., Any] | None]


class Statements(NamedTuple):
    lines: list[str]
    score: str
    mask: str
    names: dict[int, str]  # Of the params and tensors, by step.
    fixed: dict[int, Number]  # The numbers that are written into it, by step.


def statements_of(graph: Graph, score: int, mask: int, mods: Mods, fresh: bool = False) -> Statements:
    """Params' defaults are the values of the first call, or of this one if `fresh`."""
    written = _written_for(tuple(graph.steps), score, mask)
    for statements in written:
        if all(graph.captured[step] == value for step, value in statements.fixed.items()):
            return _write(graph, score, mask, statements.fixed, statements.names) if fresh else statements
    scope = _Scope(mods)
    fixed = {}
    for step, value in graph.captured.items():
        role = graph.steps[step][0].split()[0]
        if role == SHAPING_NUMBER and len(written) < _MOST_SPECIALISED:
            fixed[step] = value
        elif role != TENSOR:
            was_steady = all(statements.fixed.get(step) == value for statements in written)
            if was_steady and (role != NUMBER or scope.is_literal(graph.originals[step])):
                fixed[step] = value
    known = scope.names | graph.own_names
    names = {step: known.get(id(graph.originals[step]), "") for step in graph.captured}
    statements = _write(graph, score, mask, fixed, _numbered(graph, names, fixed, _uses(graph.steps, score, mask)))
    written.append(statements)
    return statements


@functools.lru_cache(maxsize=256)
def _written_for(steps: tuple[Step, ...], score: int, mask: int) -> list[Statements]:
    return []


def _uses(steps: list[Step], *roots: int) -> Counter[int]:
    uses = Counter(roots)
    for step in reversed(range(len(steps))):
        template, operands = steps[step]
        if step in uses:
            uses.update(operands[int(place)] for place in _PLACE.findall(template))
    return uses


def _numbered(graph: Graph, names: dict[int, str], fixed: dict[int, Number], uses: Counter[int]) -> dict[int, str]:
    """The number keeps a name apart from the others, and from the language's own."""
    numbered: dict[int, str] = {}
    for step, name in names.items():
        if step in uses and step not in fixed:
            usual = "table" if graph.steps[step][0].startswith(TENSOR) else "number"
            numbered[step] = f"{name if re.fullmatch('[A-Za-z][A-Za-z0-9_]*', name) else usual}_{len(numbered)}"
    return numbered


def _write(graph: Graph, score: int, mask: int, fixed: dict[int, Number], names: dict[int, str]) -> Statements:
    uses = _uses(graph.steps, score, mask)
    declarations: list[str] = []
    lets: list[str] = []
    texts: dict[int, str] = {}
    atoms = set(names)
    for step in sorted(uses):
        template, operands = graph.steps[step]
        if step in names:
            role, _, declaration = template.partition(" ")
            texts[step] = names[step]
            if role == TENSOR:
                declarations.append(f"tensor {names[step]}: {declaration}")
            else:
                declarations.append(f"param {names[step]}: {declaration} = {spell(graph.captured[step])}")
            continue
        template = spell(fixed[step]) if step in fixed else template
        texts[step] = _fill(template, [(texts[operand], operand in atoms) for operand in operands])
        if operands and uses[step] > 1:
            lets.append(f"let x{len(lets)} = {texts[step]}")
            texts[step] = f"x{len(lets) - 1}"
            atoms.add(step)
        elif _ATOM.fullmatch(template):
            atoms.add(step)
    live = {step: value for step, value in fixed.items() if step in uses}
    return Statements(declarations + lets, texts[score], texts[mask], names, live)


def _fill(template: str, operands: list[tuple[str, bool]]) -> str:
    def operand(place: re.Match[str]) -> str:
        text, is_atom = operands[int(place[1])]
        before, after = template[: place.start()], template[place.end() :]
        is_enclosed = before.endswith(("(", "[", ", ")) and after.startswith((")", "]", ","))
        return text if is_atom or is_enclosed else f"({text})"

    return _PLACE.sub(operand, template)


class _Scope:
    """What the mods' code can reach. It is a guess: a number that is taken for a literal and then changes costs one
    compilation, and never a wrong result."""

    def __init__(self, mods: Mods) -> None:
        self.names: dict[int, str] = {}
        self._literals: list[Any] = []
        self._seen: dict[int, Any] = {}
        for mod in mods:
            self._visit("", mod, 0)

    def is_literal(self, number: Number) -> bool:
        # Equal small ints are one object, so a literal may be mistaken for a captured value, which is harmless.
        is_written = any(number is literal for literal in self._literals)
        return isinstance(number, bool) or (is_written and id(number) not in self._seen)

    def _visit(self, name: str, value: Any, depth: int) -> None:
        if id(value) in self._seen or depth > 8:
            return
        self._seen[id(value)] = value
        self.names[id(value)] = name.lstrip("_")
        for inner_name, inner in self._inside(name, value):
            self._visit(inner_name, inner, depth + 1)

    def _inside(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, (tuple, list)):
            yield from ((name, item) for item in value[:64])
        elif isinstance(value, functools.partial):
            yield from (("", value.func), ("", value.args), *value.keywords.items())
        elif inspect.ismethod(value):
            yield "", value.__func__
            yield from _attributes(value.__self__, value.__func__)
        elif inspect.isfunction(value):
            code = value.__code__
            self._literals += code.co_consts
            yield from ((name, value.__globals__[name]) for name in code.co_names if name in value.__globals__)
            yield from zip(
                reversed(code.co_varnames[: code.co_argcount]), reversed(value.__defaults__ or ()), strict=False
            )
            for free_name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is empty.
                    yield free_name, cell.cell_contents
                    yield from _attributes(cell.cell_contents, value)


def _attributes(owner: Any, function: Any) -> Iterator[tuple[str, Any]]:
    """Those that the function names, without running a property."""
    held = getattr(owner, "__dict__", {})
    for members in (held, held.get("_parameters") or {}, held.get("_buffers") or {}):
        yield from ((name, members[name]) for name in function.__code__.co_names if name in members)
