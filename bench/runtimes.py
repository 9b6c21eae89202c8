"""Attention in PyTorch, ONNX Runtime and OpenVINO, each prepared once on the layout that suits it."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx
import onnxruntime
import openvino
import torch
from openvino import opset13
from torch.nn.functional import scaled_dot_product_attention as sdpa

Call = Callable[[], torch.Tensor]


@dataclass
class Inputs:
    """As [batch, tokens, heads, dim], with as many heads in `q` as in `k`. `bias` is [queries, keys]."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    bias: torch.Tensor | None

    def heads_first(self, dtype: torch.dtype) -> list[torch.Tensor]:
        tensors = [tensor.transpose(1, 2) for tensor in (self.q, self.k, self.v)]
        return [tensor.to(dtype).contiguous() for tensor in tensors + ([] if self.bias is None else [self.bias])]


def pytorch(inputs: Inputs, dtype: torch.dtype) -> Call:
    tensors = inputs.heads_first(dtype)
    return lambda: sdpa(*tensors).transpose(1, 2)


def onnx_runtime(inputs: Inputs, threads: int) -> Call:
    """MultiHeadAttention, which has its flash attention. It takes K and V heads first."""
    _, k, v, *bias = inputs.heads_first(torch.float32)
    tensors = {"q": inputs.q.float().flatten(2), "k": k, "v": v} | ({"bias": bias[0][None, None]} if bias else {})
    names = ["q", "k", "v", "", "", "bias"] if bias else ["q", "k", "v"]
    node = onnx.helper.make_node("MultiHeadAttention", names, ["out"], domain="com.microsoft", num_heads=k.shape[1])
    typed = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in [*tensors, "out"]]
    domains = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "attention", typed[:-1], typed[-1:])
    model = onnx.helper.make_model(graph, opset_imports=domains, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would slow the next side.
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return lambda: torch.from_numpy(session.run(None, arrays)[0]).view(inputs.q.shape)


def open_vino(inputs: Inputs, threads: int) -> Call:
    """For 16-bit data it picks its own precision, which is bf16 where the processor has it."""
    arrays = [tensor.numpy() for tensor in inputs.heads_first(torch.float32)]
    parameters = [opset13.parameter(array.shape, openvino.Type.f32) for array in arrays]
    model = openvino.Model([opset13.scaled_dot_product_attention(*parameters)], parameters)
    precision = {"INFERENCE_PRECISION_HINT": "f32"} if inputs.q.dtype == torch.float32 else {}
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False, **precision}
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda: torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0]).transpose(1, 2)


def prepare_all(inputs: Inputs, threads: int) -> dict[str, Call]:
    """PyTorch is tried in f32 too, since its 16-bit paths are slow on some processors."""
    calls = {"PyTorch, f32": pytorch(inputs, torch.float32)} if inputs.q.dtype != torch.float32 else {}
    return calls | {
        "PyTorch": pytorch(inputs, inputs.q.dtype),
        "ONNX Runtime": onnx_runtime(inputs, threads),
        "OpenVINO": open_vino(inputs, threads),
    }


def versions() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__.split('-')[0]}"
