"""Attention kernels, generated at run time from a few lines that state the variant."""

from . import _core
from ._errors import Error, InvalidInputError, MismatchError, UnsupportedError
from ._kernel import Kernel, compile
from ._results import Check, Explanation, Tiles, Tuning

__all__ = [
    "Check",
    "Error",
    "Explanation",
    "InvalidInputError",
    "Kernel",
    "MismatchError",
    "Tiles",
    "Tuning",
    "UnsupportedError",
    "compile",
]
__version__: str = _core.version
