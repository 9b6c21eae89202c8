"""Each skeleton lists, after `Needs:`, the generated names that it uses."""

import re
import subprocess
from collections import defaultdict

import pytest
from conftest import PROGRAM, ROOT

EVERY_KERNEL_HAS = {"Arguments", "arguments", "threads", "shared_bytes", "ENTRY_POINT", "chunk_size", "workspace"}
TEMPLATES = {str(path.relative_to(ROOT)): path.read_text() for path in (ROOT / "templates").rglob("*.*")}
RICH = ["documents", "-Ddtype=f16", "-Drope=half", "-Dq_norm=1", "--shape", "q_len=1,head_dim=64"]
KINDS = [
    ["minimax-m3-indexer"],
    ["causal", "-Dnormalize=sparsemax"],
    ["deepseek-v4-pool"],
    ["merge"],
    ["deepseek-v32-mla", "-Dkind=append"],
]
LEARNED = """kind = backward
dtype = f16
pe_dim = 8
tensor t: float[heads, 9]
score = s + t[h, q - k]
sink = t[h, 0]
out_scale = t[h, d]
"""
FAMILIES = {
    "cuda:sm_90a": ["wgmma", "mma", "portable"],
    "metal:apple10-metal4": ["tensor", "simdgroup", "vector"],
    "hip:gfx942": ["matrix"],
    "wgsl": ["tiled", "streaming"],
}
OTHERS = [
    ["deepseek-v3-mla", "--target", "cuda:sm_90a"],
    ["deepseek-v3-mla", "--target", "cuda:sm_90a", "--config", "turns=0"],
    ["minimax-m3-indexer", "--target", "cuda:sm_80", "--family", "indexer"],
    [*RICH, "-Dkv_layout=paged", "-Dq_layout=ragged", "--target", "wgsl"],
    ["deepseek-v32-mla", "--target", "wgsl"],
    *[[*RICH, "-Dkind=weights", "--target", target] for target in FAMILIES],
]
DECLARATION = re.compile(r"^(?:INLINE .*? |CONSTEXPR \w+ |using |struct |#define |const |fn )(\w+)(?=[ (:])", re.M)


def generated_names(folder):
    """For each skeleton, those of the kernels that include it."""
    commands = OTHERS + [[*kind, "--target", target] for kind in KINDS for target in FAMILIES]
    commands += [[*RICH, "--target", target, "--family", name] for target in FAMILIES for name in FAMILIES[target]]
    names = defaultdict(set)
    learned = folder / "learned.attn"
    learned.write_text(LEARNED)
    commands += [[learned, "--target", target] for target in [*FAMILIES, "cuda:sm_80"]]
    commands += [[learned, "--target", "cuda:sm_80", "--family", "portable_backward"]]
    for number, command in enumerate(commands):
        subprocess.run([PROGRAM, "emit", *command, "-o", folder / str(number)], check=True, stdout=subprocess.DEVNULL)
    for kernel in folder.glob("*/*"):
        _, *sections = re.split(
            r'^(?:#line \d+ "|// )(generated|templates/\S+?)(?:"|:\d+)$', kernel.read_text(), flags=re.M
        )
        generated = "".join(
            text for file, text in zip(sections[::2], sections[1::2], strict=True) if file == "generated"
        )
        for file in set(sections[::2]) - {"generated"}:
            names[file] |= set(DECLARATION.findall(generated)) - EVERY_KERNEL_HAS
    return names


def needs_of(text, generated):
    code = re.sub(r'//.*|".*?"', "", text)
    used = set(re.findall(r"(?<![\w.])(?<!::)(?<!\$\{)[A-Za-z_]\w*", code))
    own = re.findall(
        r"\b(?:int|i64|u32|u64|float|auto|bool|let|var|const|[\w>][*&]|\w+[*&]) (\w+)(?= =|[,;)(\[]| : )|(\w+): ", code
    )
    return (used & generated) - {name for pair in own for name in pair}


def stated_needs(text):
    found = re.search(r"^// Needs: ([^.]*)\.", text, re.M)
    return set(re.findall(r"\w+", found[1])) if found else set()


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return generated_names(tmp_path_factory.mktemp("kernels"))


def test_every_skeleton_is_included_by_some_kernel(names):
    whole = re.compile(r"/(fill\.wgsl|probes/|tensors/|attnjit\.js)")  # These are not pasted into a generated source.
    assert {file for file in TEMPLATES if not whole.search(file)} == set(names)


def test_a_skeleton_states_the_generated_names_that_it_needs(names):
    wanted = {file: sorted(needs_of(TEMPLATES[file], names[file])) for file in names}
    assert {file: sorted(stated_needs(TEMPLATES[file])) for file in names} == wanted
