"""What a kernel's `explain`, `check` and `tune` return."""

from dataclasses import dataclass


class _Described:
    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Tiles:
    """How many tiles of one head of one sequence are skipped (empty), masked (partial) and unmasked (full)."""

    __module__ = "attnjit"

    sequence: int
    head: int
    queries: int  # In a tile.
    keys: int
    empty: int
    partial: int
    full: int
    estimated: bool  # From a sample of rows.


@dataclass(frozen=True, repr=False)
class Explanation(_Described):
    """Which kernel a call runs, and why. It prints as text, and a notebook shows it as a picture of the mask."""

    __module__ = "attnjit"

    spec: str
    dims: str
    device: str
    device_name: str
    phase: str
    family: str
    config: str
    config_source: str
    reasons: dict[str, str]  # Why each other family was not taken.
    tiles: Tiles | None  # None without queries and keys.
    notes: list[str]
    text: str
    svg: str

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True, repr=False)
class Check(_Described):
    """A kernel that agreed with the reference. `error` is the largest relative Euclidean error of a checked row."""

    __module__ = "attnjit"

    family: str
    config: str
    error: float
    tolerance: float
    checked_rows: int
    total_rows: int
    text: str


@dataclass(frozen=True, repr=False)
class Tuning(_Described):
    """The winner of a search, with its time and the default's. `trials` counts those of earlier searches too."""

    __module__ = "attnjit"

    family: str
    config: str
    ms: float
    default_ms: float
    trials: int
    candidates: int
    text: str
