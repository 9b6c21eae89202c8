"""Attention kernels, generated at run time from a few lines that state the variant."""

from . import _core
from ._errors import Error, InvalidInputError, UnsupportedError
from ._kernel import Kernel, compile

__all__ = ["Error", "InvalidInputError", "Kernel", "UnsupportedError", "compile"]
__version__: str = _core.version
