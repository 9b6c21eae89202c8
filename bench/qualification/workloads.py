"""The benchmark shapes of a GPU, the most telling first."""

from dataclasses import dataclass, replace
from typing import Literal

K = 1024
BATCH_TOKENS = 16 * K
DOCUMENTS = 16
SKEW = 16

Kind = Literal["prefill", "unmasked", "window-softcap", "documents", "decode", "skewed", "mla"]


@dataclass(frozen=True)
class Workload:
    kind: Kind
    batch: int
    keys: int
    dtype: str = "bf16"
    heads: int = 32
    head_dim: int = 128

    @property
    def name(self) -> str:
        keys = f"{self.keys // K}k" if self.keys >= K else self.keys
        return f"{self.kind} {self.batch}x{keys} {self.dtype} h{self.heads} d{self.head_dim}"

    @property
    def is_decode(self) -> bool:
        return self.kind in ("decode", "skewed", "mla")

    @property
    def needs_flex(self) -> bool:
        return self.kind in ("window-softcap", "documents", "skewed")

    @property
    def window(self) -> int:
        return self.keys // 4

    def arguments(self) -> list[str] | None:
        """What makes attnjit invent the inputs that `peers` makes for it; None if it cannot."""
        if self.kind == "skewed":
            return None
        spec = {
            "prefill": ["causal"],
            "unmasked": ["plain"],
            "window-softcap": ["window-softcap", f"-Dwindow={self.window}"],
            "documents": ["documents", f"-Ddocuments={DOCUMENTS}"],
            "decode": ["causal", "-Dkv_layout=paged"],
            "mla": ["causal", "-Dvalue=k", "-Dvalue_dim=512"],
        }[self.kind]
        lengths = f"batch={self.batch},q_len={1 if self.is_decode else self.keys},kv_len={self.keys}"
        heads = f"heads={self.heads},kv_heads={1 if self.kind == 'mla' else 8},head_dim={self.head_dim}"
        return [*spec, f"-Ddtype={self.dtype}", "--shape", f"{lengths},{heads}"]


def prompts(kind: Kind, tokens: int, head_dim: int = 128) -> Workload:
    return Workload(kind, BATCH_TOKENS // tokens, tokens, head_dim=head_dim)


def mla(batch: int, keys: int, heads: int) -> Workload:
    return Workload("mla", batch, keys, heads=heads, head_dim=576)


# A tier is tuned, then timed, before the next starts, so that a short visit to a GPU still leaves figures.
TIERS = [
    [prompts("prefill", 4 * K), Workload("decode", 16, 8 * K)],
    [
        prompts("prefill", K),
        prompts("prefill", 16 * K),
        Workload("decode", 64, 8 * K),
        prompts("window-softcap", 16 * K),
    ],
    [prompts("documents", 16 * K), mla(32, 4 * K, 128), Workload("skewed", 16, 32 * K), prompts("unmasked", 4 * K)],
    [prompts("prefill", 4 * K, 64), prompts("prefill", 4 * K, 256), Workload("decode", 16, 8 * K, "f16")],
    [Workload("decode", 1, 128 * K), Workload("decode", 1, 8 * K), Workload("decode", 4, 8 * K), mla(32, 4 * K, 16)],
    [prompts("prefill", 2 * K), prompts("prefill", 8 * K), mla(8, 32 * K, 16), mla(8, 32 * K, 128)],
    [Workload("decode", 256, 8 * K)],  # Its cache takes 8.6 GB, and every turn loads it anew.
]


def tiers(rehearsal: bool) -> list[list[Workload]]:
    """A rehearsal shrinks the first workload of each kind."""
    if not rehearsal:
        return TIERS
    firsts: dict[Kind, Workload] = {}
    for tier in TIERS:
        for workload in tier:
            firsts.setdefault(workload.kind, replace(workload, batch=min(workload.batch, 2), keys=128))
    return [list(firsts.values())]
