"""Capture one attention layer of SmolLM2-135M on real text. Run it as `./dev peers python examples/demo/capture.py`.

The model is Hugging Face's HuggingFaceTB/SmolLM2-135M, under the Apache License 2.0. The text is the start of that
licence, from this repository.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MODEL = "HuggingFaceTB/SmolLM2-135M"
LAYER = 15
TOKENS = 300
HERE = Path(__file__).parent


def capture(dtype: torch.dtype, suffix: str) -> None:
    captured: dict[str, torch.Tensor] = {}

    def record(module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = sdpa_attention_forward(module, q, k, v, *args, **kwargs)
        if module.layer_idx == LAYER:
            captured.update(q=q.transpose(1, 2), k=k.transpose(1, 2), v=v.transpose(1, 2), out=result[0])
        return result

    AttentionInterface.register("record", record)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, attn_implementation="record")
    text = " ".join((HERE.parents[1] / "LICENSE").read_text().split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :TOKENS]
    with torch.inference_mode():
        model(tokens)

    credit = {"source": f"layer {LAYER} of {MODEL} (Apache-2.0)"}
    save_file({name: captured[name].contiguous() for name in "qkv"}, HERE / f"inputs{suffix}.safetensors", credit)
    save_file({"out": captured["out"].contiguous()}, HERE / f"expected{suffix}.safetensors", credit)


if __name__ == "__main__":
    capture(torch.float32, "")
    # The whole model runs in f16. Rounding the f32 run's tensors would alone move a row by more than f16's tolerance.
    capture(torch.float16, "-f16")
