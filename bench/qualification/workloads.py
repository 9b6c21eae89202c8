"""The benchmark shapes of a GPU, the most telling first."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

K = 1024
BATCH_TOKENS = 16 * K
DOCUMENTS = 16
SKEW = 16
ODD_BATCHES = (17, 45)
PLAIN_INDEXER = {"k_dtype": "bf16", "k_scale": 1, "scale": 1}
BACKWARD = "-Dkind=backward"
RELATIVE_BIAS = str(Path(__file__).resolve().with_name("relative-bias.attn"))
FLASH, CUDNN, FLEX, ANY_SDPA, TOP_K = PEERS = "flash", "cuDNN", "FlexAttention", "SDPA", "matmul, topk"

Kind = Literal[
    "prefill",
    "unmasked",
    "window-softcap",
    "documents",
    "bias",
    "ragged",
    "decode",
    "skewed",
    "uneven",
    "mla",
    "sparse",
    "indexer",
]


@dataclass(frozen=True)
class Workload:
    kind: Kind
    batch: int
    keys: int
    dtype: str = "bf16"
    heads: int = 32
    head_dim: int = 128
    cache: str = ""  # The format of a quantised one.
    backward: bool = False
    deterministic: bool = False

    @property
    def name(self) -> str:
        keys = f"{self.keys // K}k" if self.keys >= K else self.keys
        kind = "deterministic " * self.deterministic + "backward " * self.backward + self.kind
        return f"{kind} {self.batch}x{keys} {self.cache or self.dtype} h{self.heads} d{self.head_dim}"

    @property
    def is_decode(self) -> bool:
        return self.kind in ("decode", "skewed", "uneven", "mla", "sparse", "indexer")

    @property
    def peers(self) -> list[str]:
        """With none, it is held against attnjit's own times on a plain cache, or a shorter one."""
        if self.kind == "sparse" or self.cache:
            return []
        if self.kind == "indexer":
            return [TOP_K]
        # FlexAttention takes long to compile, so it is timed only where SDPA cannot skip what the mask hides, and on
        # the headline backward pass.
        if self.kind in ("window-softcap", "documents", "bias", "ragged", "skewed", "uneven"):
            return [FLEX]
        if self == TRAINING:
            return [FLASH, CUDNN, FLEX]
        # Neither flash nor cuDNN is known to take MLA's heads, so there SDPA may also choose for itself.
        return [FLASH, CUDNN, *([ANY_SDPA] if self.kind == "mla" else [])]

    @property
    def window(self) -> int:
        return self.keys // 4

    @property
    def kv_heads(self) -> int:
        return 1 if self.kind in ("mla", "indexer") else 8

    @property
    def lengths(self) -> list[int]:
        """The keys of each sequence or document."""
        if self.kind == "documents":
            return [self.keys // DOCUMENTS] * DOCUMENTS
        if self.kind == "skewed":
            return [self.keys] + [self.keys // SKEW] * (self.batch - 1)
        if self.kind in ("uneven", "ragged"):
            return random.Random(0).choices(range(self.keys // 8, self.keys + 1), k=self.batch)
        return [self.keys] * self.batch

    def work(self) -> tuple[int, int]:
        """The operations and bytes of a workload that has a peer, counted as `attnjit bench` counts them."""
        keys = sum(self.lengths)
        if self.is_decode:
            pairs = keys
        elif self.kind == "unmasked":
            pairs = sum(length**2 for length in self.lengths)
        else:
            reach = self.window if self.kind == "window-softcap" else self.keys
            pairs = sum(min(query + 1, reach) for length in self.lengths for query in range(length))
        row = self.head_dim + {"mla": 512, "indexer": 0}.get(self.kind, self.head_dim)
        key = self.head_dim if self.kind == "mla" else row
        queries = self.batch if self.is_decode else keys
        elements = queries * self.heads * row + keys * self.kv_heads * key
        indices = queries * 2 * K if self.kind == "indexer" else 0
        flops, moved = 2 * pairs * self.heads * row, 2 * elements + 4 * indices
        return (flops * 5 // 2, 2 * moved) if self.backward else (flops, moved)

    def arguments(self) -> list[str] | None:
        """What makes attnjit invent the inputs that `peers` makes for it; None if it cannot."""
        if self.kind in ("skewed", "uneven", "ragged"):
            return None
        spec = {
            "prefill": ["causal"],
            "unmasked": ["plain"],
            "window-softcap": ["window-softcap", f"-Dwindow={self.window}"],
            "documents": ["documents", f"-Ddocuments={DOCUMENTS}"],
            "bias": [RELATIVE_BIAS, f"-Ddistances={self.keys}"],
            "decode": ["causal", "-Dkv_layout=paged"],
            "mla": ["causal", "-Dvalue=k", "-Dvalue_dim=512"],
            "sparse": ["causal", "-Dkv_layout=paged", "-Dsparse=true"],
            "indexer": ["deepseek-v32-indexer", *(f"-D{name}={value}" for name, value in PLAIN_INDEXER.items())],
        }[self.kind]
        spec += [f"-Dkv_dtype={self.cache}"] if self.cache else []
        spec += [BACKWARD] * self.backward + ["--deterministic"] * self.deterministic
        lengths = f"batch={self.batch},q_len={1 if self.is_decode else self.keys},kv_len={self.keys}"
        heads = f"heads={self.heads},kv_heads={self.kv_heads},head_dim={self.head_dim}"
        return [*spec, f"-Ddtype={self.dtype}", "--shape", f"{lengths},{heads}"]


def prompts(kind: Kind, tokens: int, head_dim: int = 128) -> Workload:
    return Workload(kind, BATCH_TOKENS // tokens, tokens, head_dim=head_dim)


def mla(batch: int, keys: int, heads: int) -> Workload:
    return Workload("mla", batch, keys, heads=heads, head_dim=576)


def backward(kind: Kind, tokens: int, head_dim: int = 128) -> Workload:
    return replace(prompts(kind, tokens, head_dim), backward=True)


TRAINING = replace(backward("prefill", 8 * K), heads=64)  # The shape of cuDNN's published figures.
DETERMINISTIC_TRAINING = replace(TRAINING, deterministic=True)

# A tier is tuned, then timed, before the next starts, so that a short visit to a GPU still leaves figures.
# The first two hold the headline shapes, and the third those of the backward pass.
TIERS = [
    [prompts("prefill", 4 * K), Workload("decode", 16, 8 * K)],
    [mla(32, 4 * K, 128), prompts("window-softcap", 16 * K)],
    [TRAINING, DETERMINISTIC_TRAINING, backward("bias", 4 * K)],
    [prompts("prefill", K), prompts("prefill", 16 * K), Workload("decode", 64, 8 * K)],
    [backward("prefill", 8 * K, 64), backward("prefill", 8 * K, 256)],
    [backward("window-softcap", 16 * K), backward("documents", 16 * K)],
    # A batch that is a power of two divides the work among the multiprocessors more evenly than a server's does.
    *([Workload("decode", batch, 8 * K), Workload("uneven", batch, 8 * K)] for batch in ODD_BATCHES),
    [Workload("ragged", 17, 2 * K), prompts("documents", 16 * K)],
    [Workload("skewed", 16, 32 * K), prompts("unmasked", 4 * K)],
    [prompts("prefill", 4 * K, 64), prompts("prefill", 4 * K, 256), Workload("decode", 16, 8 * K, "f16")],
    [Workload("decode", 1, 128 * K), Workload("decode", 1, 8 * K), Workload("decode", 4, 8 * K), mla(32, 4 * K, 16)],
    [prompts("prefill", 2 * K), prompts("prefill", 8 * K), mla(8, 32 * K, 16), mla(8, 32 * K, 128)],
    [Workload("decode", 16, 8 * K, cache=cache) for cache in ("q8_0", "i8", "e4m3")],
    [Workload("sparse", 4, keys) for keys in (16 * K, 128 * K)],
    [Workload("indexer", 16, keys, heads=64) for keys in (16 * K, 128 * K)],
    [Workload("decode", 256, 8 * K)],  # Its cache takes 8.6 GB.
]


def tiers(rehearsal: bool) -> list[list[Workload]]:
    """A rehearsal shrinks the first workload of each kind, pass and mode."""
    if not rehearsal:
        return TIERS
    last_first = [each for tier in reversed(TIERS) for each in reversed(tier)]
    firsts = {(each.kind, each.backward, each.deterministic): each for each in last_first}.values()
    return [[shrunk(each) for each in tier if each in firsts] for tier in TIERS]


def shrunk(workload: Workload) -> Workload:
    return replace(workload, batch=min(workload.batch, 2), keys=2 * K if workload.kind == "indexer" else 128)
