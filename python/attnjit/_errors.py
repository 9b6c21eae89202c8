class Error(RuntimeError):
    """What attnjit raises. Itself, it stands for a failure such as a missing library or a lost device."""

    __module__ = "attnjit"


class InvalidInputError(Error, ValueError):
    """A wrong spec, tensor or option."""

    __module__ = "attnjit"


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond what attnjit or this device runs."""

    __module__ = "attnjit"


class MismatchError(Error, AssertionError):
    """A kernel's result differs from the reference."""

    __module__ = "attnjit"
