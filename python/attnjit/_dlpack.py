"""The consumer's side of the array API's `__dlpack__`."""

import sys
from typing import Any

CPU, CUDA, CUDA_PINNED, ROCM, ROCM_PINNED, CUDA_MANAGED = 1, 2, 3, 10, 11, 13


def is_numpy(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def expose(value: Any, stream: int) -> Any:
    """The array's own memory, never a copy, once its producer has made it ready for a CUDA or HIP stream.

    NumPy neither copies nor has streams, and the extension reads its arrays faster itself.
    """
    if is_numpy(value) or not hasattr(value, "__dlpack__"):
        return value
    # On CUDA the protocol forbids the number 0. It takes the default stream where none is named.
    options = {"stream": stream} if stream and value.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED, ROCM) else {}
    try:
        return value.__dlpack__(**options, max_version=(1, 0), copy=False)
    except (TypeError, NotImplementedError):  # The producer predates these two keywords.
        return value.__dlpack__(**options)
