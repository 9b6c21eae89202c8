"""Calls on NumPy's arrays, and on those of any other framework that speaks DLPack."""

import sys
from types import NoneType
from typing import Any

from . import _dlpack
from ._devices import Site, open_device
from ._errors import InvalidInputError, UnsupportedError
from ._recipe import Recipe, plans_of

_NUMPY_TYPES = {"f32": "float32", "f16": "float16", "i32": "int32", "i8": "int8", "u8": "uint8"}


def _numpy_empty(shape: list[int], dtype: str) -> Any:
    if dtype not in _NUMPY_TYPES:
        raise InvalidInputError(f"NumPy has no {dtype}; choose another out_dtype")
    return sys.modules["numpy"].empty(shape, _NUMPY_TYPES[dtype])


def _device_name(array: Any) -> str:
    kind, ordinal = array.__dlpack_device__()
    if kind in (_dlpack.CPU, _dlpack.CUDA_PINNED, _dlpack.ROCM_PINNED):
        return "cpu"
    if kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED):
        return f"cuda:{ordinal}"
    if kind == _dlpack.ROCM:
        return f"hip:{ordinal}"
    raise UnsupportedError(
        f"from Python, attnjit runs on the CPU, CUDA and HIP, but not on DLPack device type {int(kind)}"
    )


def _in_framework_of(leader: Any, output: Any) -> Any:
    if hasattr(leader, "__array_namespace__"):
        return leader.__array_namespace__().from_dlpack(output)
    package = sys.modules.get(type(leader).__module__.partition(".")[0])
    return getattr(package, "from_dlpack", lambda array: array)(output)


def _leader_of(arguments: dict[str, Any]) -> Any:
    for value in arguments.values():
        if hasattr(value, "__dlpack_device__"):
            return value
    raise InvalidInputError("no argument is an array that DLPack can share")


def site_of(arguments: dict[str, Any]) -> Site:
    leader = _leader_of(arguments)
    if _dlpack.is_numpy(leader):
        return Site(arguments, open_device("cpu"), 0, _dlpack.expose, _numpy_empty)
    device = open_device(_device_name(leader))
    return Site(arguments, device, 0, _dlpack.expose, device.empty, lambda array: _in_framework_of(leader, array))


def call(recipe: Recipe, arguments: dict[str, Any]) -> Any:
    plans = plans_of(recipe.text, recipe.outputs, recipe.options)
    leader = _leader_of(arguments)
    if _dlpack.is_numpy(leader):
        is_plain = {type(leader), int, float, NoneType}.issuperset(map(type, arguments.values()))
        return plans.call(open_device("cpu"), arguments, _numpy_empty, None if is_plain else _dlpack.expose, 0)

    device = open_device(_device_name(leader))
    result = plans.call(device, arguments, device.empty, _dlpack.expose, None)
    if result is None:
        return None
    outputs = [
        output if arguments.get(name) is not None else _in_framework_of(leader, output)
        for name, output in zip(recipe.outputs, result if isinstance(result, tuple) else [result], strict=True)
    ]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
