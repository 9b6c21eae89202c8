# %% [markdown]
# From a `mask_mod` to a picture, a check, a tuned kernel and a training step. Run it whole, or a cell at a time.

# %% Packed documents, each causal, with a learnt decay for each head.
import torch
from torch import Tensor

import attnjit
from attnjit.torch import flex_attention, flex_spec

torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 4, 1024, 64)  # batch, heads, tokens, head_dim
document = torch.repeat_interleave(torch.tensor([300, 524, 200]))
decay = torch.nn.Parameter(torch.full((4,), 0.02))


def mask_mod(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return (document[q_idx] == document[kv_idx]) & (kv_idx <= q_idx)


def score_mod(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return score - decay[h] * (q_idx - kv_idx)


# %% The spec that they trace to, and its kernel.
spec = flex_spec(q, k, v, score_mod, mask_mod=mask_mod)
kernel = attnjit.compile(spec.text)
print(spec)

# %% The picture. A notebook draws it; `explanation.svg` is its text, to write to a file.
explanation = kernel.explain(**spec.arguments)
print(explanation)
explanation  # noqa: B018

# %% The check, against a float64 reference.
print(kernel.check(**spec.arguments))

# %% Tuning. The winner is stored, and later calls of either `kernel` or `flex_attention` use it.
print(kernel.tune(**spec.arguments, budget=2))

# %% A training step, towards the same attention with no decay.
target = flex_attention(q, k, v, mask_mod=mask_mod)


def loss() -> Tensor:
    return torch.nn.functional.mse_loss(flex_attention(q, k, v, score_mod, mask_mod=mask_mod), target)


optimiser = torch.optim.Adam([decay], lr=0.005)
before = loss()
before.backward()
optimiser.step()
after = loss()
print(f"The loss went from {before.item():.4f} to {after.item():.4f}")
