"""Calls on PyTorch's tensors: straight to the library, or through custom ops when traced or differentiated."""

import ctypes
import functools
import json
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.utils.dlpack import to_dlpack

from . import _autograd, _dlpack
from ._core import Device
from ._devices import Site, open_device
from ._errors import InvalidInputError, UnsupportedError
from ._recipe import Recipe, plans_of

_DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "u16": torch.uint16,
    "i16": torch.int16,
    "u32": torch.uint32,
    "i32": torch.int32,
    "u64": torch.uint64,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_ROWS = ("q", "q_pe", "k", "k_pe", "v")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def call(recipe: Recipe, arguments: dict[str, Any]) -> Any:
    if recipe.follows_autocast and torch._C._is_any_autocast_enabled():
        arguments = _with_one_type(arguments)
    leader = _direct_leader(arguments)
    if leader is None:
        return _call_op(recipe, arguments)
    result = _launch(recipe, arguments, leader)
    for name in recipe.possible_outputs + recipe.updated:
        if isinstance(arguments.get(name), Tensor):
            torch.autograd.graph.increment_version(arguments[name])
    return result


def if_accepted(recipe: Recipe, arguments: dict[str, Any], token: Tensor) -> Tensor:
    """Raises what `call` would, and else returns `token`. Even in a graph, what reads that comes after the check."""
    if _direct_leader(arguments) is None:
        checked: Tensor = torch.ops.attnjit.check(
            recipe.text, recipe.options, *_flatten(arguments), " ".join(recipe.outputs), token
        )
        return checked
    _prepare(recipe, arguments, token)
    return token


def site_of(recipe: Recipe, arguments: dict[str, Any]) -> Site:
    """For whatever reads the tensors' memory itself, and so needs no gradient."""
    if recipe.follows_autocast and torch._C._is_any_autocast_enabled():
        arguments = _with_one_type(arguments)
    with torch.no_grad():
        leader = _direct_leader(arguments)
    if leader is None:
        raise UnsupportedError("this needs plain tensors with data, outside torch.compile, vmap and other transforms")
    device, stream = place_of(leader, leader.is_cuda and must_repeat(recipe))
    return Site(arguments, device, stream, _expose, lambda shape, dtype: leader.new_empty(shape, dtype=_DTYPES[dtype]))


def is_readable(value: Any) -> bool:
    """Whether Python can read a tensor's entries without waiting for a device or upsetting a tracer."""
    return not _is_transformed() and type(value) in _PLAIN_TYPES and value.is_cpu


def _with_one_type(arguments: dict[str, Any]) -> dict[str, Any]:
    """Under autocast, a norm or a rotation leaves queries and keys in f32 while the values have 16 bits."""
    rows = {name: arguments[name] for name in _ROWS if isinstance(arguments.get(name), Tensor)}
    dtypes = {x.dtype for x in rows.values()}
    if len(dtypes) < 2 or "q" not in rows or not torch.is_autocast_enabled(device := rows["q"].device.type):
        return arguments
    dtype = torch.get_autocast_dtype(device)
    return {**arguments, **{name: x.to(dtype) for name, x in rows.items() if x.dtype == torch.float32}}


def _direct_leader(arguments: dict[str, Any]) -> Tensor | None:
    """The tensor that decides the device, or None if the call must go through PyTorch's dispatcher."""
    leader = None
    is_plain = True
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            if value.is_nested or forward_ad._current_level >= 0:
                _check(name, value)
            if value.requires_grad and torch.is_grad_enabled():
                is_plain = False
            leader = value if leader is None else leader
            is_plain = is_plain and type(value) in _PLAIN_TYPES
    if leader is None:
        raise InvalidInputError("no argument is a tensor")
    return leader if is_plain and not _is_transformed() and not leader.is_meta else None


def refuse_nested(name: str, tensor: Tensor) -> None:
    if tensor.is_nested:
        raise UnsupportedError(
            f"attnjit takes no nested tensor here, but '{name}' is one; pass its values() and offsets() "
            "to flash_attn_varlen_func, or to a spec with ragged layouts"
        )


def _check(name: str, tensor: Tensor) -> None:
    refuse_nested(name, tensor)
    # The rule for vmap looks inside a batched tensor.
    may_be_dual = forward_ad._current_level >= 0 and not torch._C._functorch.is_batchedtensor(tensor)
    if may_be_dual and forward_ad.unpack_dual(tensor).tangent is not None:
        raise UnsupportedError(f"attnjit has no forward-mode derivative, but the tensor '{name}' has a tangent")


def _is_transformed() -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


@functools.cache
def _gomp_parallel() -> int:
    """The address of that function in PyTorch's own OpenMP runtime, or zero."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


def _expose(value: Any, stream: int) -> Any:
    if not isinstance(value, Tensor):
        return _dlpack.expose(value, stream)
    if value.is_neg():
        raise BufferError("its negation is still to be applied; call resolve_neg()")
    # Tensor.__dlpack__ takes several times as long, and refuses parameters.
    return to_dlpack(value)


def place_of(leader: Tensor, deterministic: bool = False) -> tuple[Device, int]:
    """The device and its current stream."""
    if leader.is_cpu:
        return open_device("cpu", torch.get_num_threads(), _gomp_parallel()), 0
    if leader.is_cuda:  # A ROCm build of PyTorch names AMD's GPUs "cuda".
        ordinal = leader.get_device()
        name = f"{'hip' if torch.version.hip else 'cuda'}:{ordinal}"
        return open_device(name, deterministic=deterministic), torch._C._cuda_getCurrentRawStream(ordinal)
    raise UnsupportedError(
        f"from PyTorch, attnjit runs on the CPU and on NVIDIA's and AMD's GPUs, not on {leader.device}"
    )


def must_repeat(recipe: Recipe) -> bool:
    """Whether it is a backward pass whose bits may not vary from run to run. No other pass's ever do."""
    if plans_of(recipe.text, recipe.outputs, recipe.options).kind != "backward":
        return False
    return bool(torch.are_deterministic_algorithms_enabled() or json.loads(recipe.options).get("deterministic"))


def _launch(recipe: Recipe, arguments: dict[str, Any], leader: Tensor) -> Any:
    plans = plans_of(recipe.text, recipe.outputs, recipe.options)
    device, stream = place_of(leader, leader.is_cuda and must_repeat(recipe))
    launch = device, arguments, lambda shape, dtype: leader.new_empty(shape, dtype=_DTYPES[dtype]), _expose, stream
    if not profiler._is_profiler_enabled:  # A range costs microseconds even with no profiler.
        return plans.call(*launch)
    with profiler.record_function(f"attnjit {plans.kind}: {plans.name}"):
        return plans.call(*launch)


def _prepare(recipe: Recipe, arguments: dict[str, Any], leader: Tensor) -> None:
    device, stream = place_of(leader)
    plans_of(recipe.text, recipe.outputs, recipe.options).prepare(device, arguments, _expose, stream)


def _flatten(arguments: dict[str, Any]) -> tuple[str, list[Tensor], list[int], list[float]]:
    """As the custom ops take them: all names, and then the values by type."""
    given = {name: value for name, value in arguments.items() if value is not None}
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    ints = {name: value for name, value in given.items() if isinstance(value, (int, torch.SymInt))}
    floats = {name: float(value) for name, value in given.items() if name not in tensors and name not in ints}
    return " ".join([*tensors, *ints, *floats]), list(tensors.values()), list(ints.values()), list(floats.values())


def _call_op(recipe: Recipe, arguments: dict[str, Any]) -> Any:
    given = {name: value for name, value in arguments.items() if value is not None}
    trained = [
        name for name, x in given.items() if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()
    ]
    written = {name: given.pop(name) for name in recipe.possible_outputs + recipe.updated if name in given}
    names, tensors, ints, floats = _flatten(given)
    if recipe.updated and trained:
        raise UnsupportedError(
            f"attnjit has no backward pass for writing into a cache, but the tensor '{trained[0]}' needs a gradient; "
            "call it under torch.no_grad() or torch.inference_mode()"
        )
    if recipe.updated:
        caches = " ".join(written), list(written.values())
        torch.ops.attnjit.update(recipe.text, recipe.options, names, tensors, ints, floats, *caches)
        return None
    outputs = [*recipe.outputs, *[name for name in written if name not in recipe.outputs]]
    if trained and "lse" in recipe.possible_outputs and "lse" not in outputs:
        outputs.append("lse")
    made = _autograd.run(recipe.text, recipe.options, names, tensors, ints, floats, " ".join(outputs))
    results = [written[name].copy_(made[i]) if name in written else made[i] for i, name in enumerate(outputs)]
    return results[0] if len(recipe.outputs) == 1 else tuple(results[: len(recipe.outputs)])


@torch.library.custom_op("attnjit::run", mutates_args=())
def _run(
    text: str, options: str, names: str, tensors: list[Tensor], ints: list[int], floats: list[float], outputs: str
) -> list[Tensor]:
    arguments = dict(zip(names.split(), [*tensors, *ints, *floats], strict=True))
    if forward_ad._current_level >= 0:  # A graph calls this op itself.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
            _direct_leader(arguments)
    result = _launch(Recipe(text, tuple(outputs.split()), options), arguments, tensors[0])
    return list(result) if isinstance(result, tuple) else [result]


_run.register_autograd(_autograd.backward, setup_context=_autograd.save)


@torch.library.custom_op("attnjit::update", mutates_args=("caches",))
def _update(
    text: str,
    options: str,
    names: str,
    tensors: list[Tensor],
    ints: list[int],
    floats: list[float],
    cache_names: str,
    caches: list[Tensor],
) -> None:
    arguments = dict(zip(names.split() + cache_names.split(), [*tensors, *ints, *floats, *caches], strict=True))
    _launch(Recipe(text, (), options), arguments, tensors[0])


@torch.library.custom_op("attnjit::check", mutates_args=())
def _check_call(
    text: str,
    options: str,
    names: str,
    tensors: list[Tensor],
    ints: list[int],
    floats: list[float],
    outputs: str,
    token: Tensor,
) -> Tensor:
    arguments = dict(zip(names.split(), [*tensors, *ints, *floats], strict=True))
    _prepare(Recipe(text, tuple(outputs.split()), options), arguments, token)
    return token.clone()


@_check_call.register_fake
def _describe_token(*arguments: Any) -> Tensor:
    return torch.empty_like(arguments[-1])


@_run.register_vmap
def _run_each(
    info: Any, axes: tuple[Any, ...], text: str, options: str, names: str, tensors: list[Tensor], *rest: Any
) -> tuple[list[Tensor], list[int]]:
    """One launch for each entry: a spec may read `b`, so the mapped axis cannot join the batch."""
    for name, tensor in zip(names.split(), tensors, strict=False):
        _check(name, tensor)
    if info.batch_size == 0:
        raise UnsupportedError("attnjit cannot run under a vmap over no entries")
    results = []
    for index in range(info.batch_size):
        entry = [x if axis is None else x.select(axis, index) for x, axis in zip(tensors, axes[3], strict=True)]
        results.append(torch.ops.attnjit.run(text, options, names, entry, *rest))
    return [torch.stack(parts) for parts in zip(*results, strict=True)], [0] * len(results[0])


def _refuse_vmap(*_: Any) -> None:
    raise UnsupportedError("attnjit cannot write into a cache under vmap")


_update.register_vmap(_refuse_vmap)
_check_call.register_vmap(_refuse_vmap)


def _example_of(name: str, tensor: Tensor) -> tuple[str, list[int]]:
    """Reads symbolic sizes without making the graph depend on them."""
    if tensor.dtype not in _DTYPE_NAMES:
        raise InvalidInputError(f"the tensor '{name}' has a type that attnjit lacks: {tensor.dtype}")
    sizes: list[Any] = list(tensor.shape)
    return _DTYPE_NAMES[tensor.dtype], [size if isinstance(size, int) else int(size.node.hint or 1) for size in sizes]


@_run.register_fake
def _describe_outputs(
    text: str, options: str, names: str, tensors: list[Tensor], ints: list[int], floats: list[float], outputs: str
) -> list[Tensor]:
    inputs = dict(zip(names.split(), tensors, strict=False))
    plans = plans_of(text, tuple(outputs.split()), options)
    layouts = plans.layouts({name: _example_of(name, tensor) for name, tensor in inputs.items()})
    if plans.kind == "backward":
        sources = [inputs[name.removeprefix("grad_")] for name in outputs.split()]
        return [source.new_empty(source.shape) for source in sources]
    symbols: dict[int, Any] = {-1: 0}
    for name, tensor in inputs.items():
        for size, rule in zip(tensor.shape, layouts[name][1], strict=False):
            if rule is None:
                continue
            symbol, _, _, offset = rule
            if symbol < 0:
                int(size)  # The outputs' shapes rest on this one, so the graph must specialise on it.
            else:
                symbols.setdefault(symbol, size - offset)
    results = []
    for name in outputs.split():
        dtype, rules = layouts[name]
        shape = [
            symbols[symbol] * factor // divisor + offset for symbol, factor, divisor, offset in filter(None, rules)
        ]
        results.append(tensors[0].new_empty(shape, dtype=_DTYPES[dtype]))
    return results
