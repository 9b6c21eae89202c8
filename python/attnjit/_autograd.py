"""The derivative of the op `attnjit::run`, which is the same op on the spec with `kind = backward`."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidInputError, UnsupportedError
from ._recipe import plans_of


def run(
    text: str, options: str, names: str, tensors: list[Tensor], ints: list[int], floats: list[float], outputs: str
) -> Sequence[Tensor]:
    """The op, also under `torch.func.grad`, which does not take an op's own derivative."""
    made: Sequence[Tensor]
    if torch.is_grad_enabled() and not torch.compiler.is_compiling() and _is_under_func_grad():
        made = _Run.apply(_Call(text, options, names, ints, floats, outputs), *tensors)
    else:
        made = torch.ops.attnjit.run(text, options, names, tensors, ints, floats, outputs)
    return made


def _is_under_func_grad() -> bool:
    functorch = torch._C._functorch
    return any(level.key() == functorch.TransformType.Grad for level in functorch.get_interpreter_stack() or [])


def save(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    text, options, names, tensors, ints, floats, outputs = inputs
    _Call(text, options, names, ints, floats, outputs).save(ctx, tensors, output)


def backward(ctx: Any, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
    _, _, _, tensors, *rest = ctx.needs_input_grad
    # To PyTorch, an empty list of numbers is a list of tensors.
    return None, None, None, ctx.call.gradients(ctx, grads, tensors), *[[] if x == [] else None for x in rest]


class _Call:
    """The op's arguments, but for the tensors."""

    def __init__(self, text: str, options: str, names: str, ints: list[int], floats: list[float], outputs: str) -> None:
        self.text, self.options, self.names, self.outputs = text, options, names.split(), outputs.split()
        self.numbers = ints, floats

    def run(self, tensors: Sequence[Tensor], outputs: Sequence[str]) -> Sequence[Tensor]:
        return run(self.text, self.options, " ".join(self.names), list(tensors), *self.numbers, " ".join(outputs))

    def save(self, ctx: Any, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        ctx.call = self
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *results)
        if "max_scores" in self.outputs:
            ctx.mark_non_differentiable(results[self.outputs.index("max_scores")])

    def gradients(self, ctx: Any, grads: Sequence[Tensor | None], needed: Sequence[bool]) -> list[Tensor | None]:
        saved = ctx.saved_tensors
        tensors = saved[: len(needed)]
        wanted = [name for name, is_needed in zip(self.names, needed, strict=False) if is_needed]
        options = self._backward_options(wanted)
        given = dict(zip(self.outputs, saved[len(needed) :], strict=True))
        given.pop("max_scores", None)
        if "lse" not in given and "lse" in plans_of(self.text, None, self.options).possible_outputs:
            # The call did not know that it would be differentiated, as in an exported graph or under vmap.
            given["lse"] = self.run(tensors, ("out", "lse"))[1]
        given |= {f"grad_{name}": grad for name, grad in zip(self.outputs, grads, strict=True) if grad is not None}
        if "grad_out" not in given:
            given["grad_out"] = given["out"].new_zeros(()).expand_as(given["out"])
        names, outputs = " ".join([*given, *self.names]), " ".join([f"grad_{name}" for name in wanted])
        made = iter(run(self.text, options, names, [*given.values(), *tensors], *self.numbers, outputs))
        return [next(made) if is_needed else None for is_needed in needed]

    def _backward_options(self, wanted: list[str]) -> str:
        kind = plans_of(self.text, None, self.options).kind
        if kind == "backward":
            raise UnsupportedError("attnjit has no double backward: its gradients cannot be differentiated again")
        if kind != "attention":
            raise UnsupportedError(f"attnjit has no backward pass for kind = {kind}")
        given = json.loads(self.options)
        options = json.dumps({**given, "defines": {**given.get("defines", {}), "kind": "backward"}}, sort_keys=True)
        try:
            possible = plans_of(self.text, None, options).possible_outputs
        except InvalidInputError as error:
            raise UnsupportedError(str(error)) from None
        for name in wanted:
            if f"grad_{name}" not in possible:
                raise UnsupportedError(f"the param '{name}' has no gradient; declare it as 'tensor {name}: float[1]'")
        return options


class _Run(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(call.run(tensors, call.outputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        inputs[0].save(ctx, inputs[1:], output)

    @staticmethod
    def jvp(*_: Any) -> None:
        raise UnsupportedError("attnjit has no forward-mode derivative")

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.call.gradients(ctx, grads, ctx.needs_input_grad[1:])
