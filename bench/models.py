"""Time what Python adds to a call, and SmolLM2-135M end to end beside SDPA, in turns. Prints Markdown."""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch
import transformers

import attnjit
import attnjit.transformers
from attnjit.torch import scaled_dot_product_attention

MODEL = "HuggingFaceTB/SmolLM2-135M"


def report_calls() -> None:
    """One query on one key leaves the kernel next to nothing to do, so the whole call bounds what Python adds."""
    kernel, tensor = attnjit.compile("causal"), torch.ones(1, 1, 1, 64)
    array = tensor.numpy()
    calls: dict[str, Callable[[], object]] = {
        "NumPy": lambda: kernel(array, array, array),
        "PyTorch": lambda: kernel(tensor, tensor, tensor),
        "The drop-in for SDPA": lambda: scaled_dot_product_attention(tensor, tensor, tensor),
        "PyTorch's own SDPA": lambda: torch.nn.functional.scaled_dot_product_attention(tensor, tensor, tensor),
    }
    print("\n| Whole call on one token | µs |\n|---|---|")
    for name, call in calls.items():
        call()
        print(f"| {name} | {statistics.median(timeit.repeat(call, number=50, repeat=200)) / 50 * 1e6:.1f} |")


def generate(model: Any, prompt: torch.Tensor, count: int) -> tuple[float, float, list[int]]:
    """Returns the seconds of the prompt and of the `count` steps after it, and the greedy tokens."""
    cache, ids, times, tokens = transformers.DynamicCache(config=model.config), prompt, [time.perf_counter()], []
    for _ in range(count + 1):
        ids = model(ids, None, None, cache, logits_to_keep=1).logits.argmax(-1)
        tokens.append(int(ids))
        times.append(time.perf_counter())
    return times[1] - times[0], times[-1] - times[1], tokens


def report_generation(context: int, count: int, rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = torch.randint(model.config.vocab_size, (1, context))
    runs: dict[str, list[tuple[float, float, list[int]]]] = {"attnjit": [], "sdpa": []}
    for name in runs:
        model.set_attn_implementation(name)
        generate(model, prompt[:, :64], 2)
    for name in [*runs] * rounds:
        model.set_attn_implementation(name)
        runs[name].append(generate(model, prompt, count))

    print(f"\n| SmolLM2-135M, f32, tokens a second | Prompt of {context} | Next {count} | Both |\n|---|---|---|---|")
    for name, results in runs.items():
        first, rest = (statistics.median(times) for times in list(zip(*results, strict=True))[:2])
        print(f"| {name} | {context / first:.0f} | {count / rest:.1f} | {(context + count) / (first + rest):.0f} |")
    print(f"\nThe greedy tokens {'match' if runs['attnjit'][0][2] == runs['sdpa'][0][2] else 'DIFFER'}.")


def report(rounds: int, context: int = 4096, count: int = 32) -> None:
    with torch.inference_mode():
        report_calls()
        report_generation(context, count, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")
    report(args.rounds, args.context, args.tokens)


if __name__ == "__main__":
    main()
