"""`emit --target metal`, which needs no device."""

import json
import re
import shutil
import subprocess

import pytest

SHAPES = {"decode": "q_len=1,kv_len=4096", "prefill": "q_len=512"}


def test_the_description_matches_the_sources(attnjit, tmp_path):
    attnjit("emit", "documents", "--target", "metal", "--shape", SHAPES["prefill"], "-o", "kernels")
    steps = json.loads((tmp_path / "kernels/launch.json").read_text())["steps"]
    names = [step["name"] for step in steps]
    assert names[0] == "summarise_0"
    assert names[-3:] == ["schedule", "simdgroup_attention", "combine"]
    for step in steps:
        source = (tmp_path / "kernels" / f"{step['name']}.metal").read_text()
        fields = re.findall(r"^  (.+) w\d+;$", source, re.MULTILINE)
        assert fields == ["i64" if "size" in argument else "GLOBAL u8*" for argument in step["arguments"]]
        assert f"CONSTEXPR int threads = {step['threads']};" in source
        assert step["shared_bytes"] == 0


def test_only_metal_4_gets_matmul2d(attnjit):
    arguments = ("emit", "llama3", "--shape", SHAPES["prefill"], "--target")
    assert "matmul2d" in attnjit(*arguments, "metal:apple10-metal4").stdout
    assert "matmul2d" not in attnjit(*arguments, "metal:apple10").stdout
    assert "apple7 to apple10" in attnjit(*arguments, "metal:m1", status=2).stderr


def has_compiler(standard):
    command = ["xcrun", "metal", f"-std={standard}", "-fsyntax-only", "-x", "metal", "/dev/null"]
    return shutil.which("xcrun") and subprocess.run(command, capture_output=True, check=False).returncode == 0


def compile_all(folder, standard):
    sources = list(folder.glob("*.metal"))
    assert sources
    for source in sources:
        target = f"-mmacosx-version-min={'26.2' if standard == 'metal4.0' else '15.0'}"
        command = ["xcrun", "metal", f"-std={standard}", target, "-c", source, "-o", source.with_suffix(".air")]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("family", "target", "standard"),
    [
        ("portable", "metal", "metal3.2"),
        ("vector", "metal", "metal3.2"),
        ("simdgroup", "metal", "metal3.2"),
        ("tensor", "metal:apple10-metal4", "metal4.0"),
    ],
)
def test_apples_compiler_takes_the_sources(attnjit, tmp_path, family, target, standard):
    if not has_compiler(standard):
        pytest.skip(f"there is no Xcode toolchain for {standard}")
    variants = [
        ("gpt-oss-local", "-D", "kv_layout=paged", "-D", "q_layout=ragged"),
        ("additive-mask", "-D", "dtype=f32"),
        ("window-softcap", "-D", "k_dtype=q4_0", "-D", "v_dtype=e4m3", "-D", "rope=half", "-D", "q_norm=1"),
    ]
    for index, variant in enumerate(variants):
        folder = tmp_path / str(index)
        attnjit("emit", *variant, "--target", target, "--family", family, "--shape", SHAPES["prefill"], "-o", folder)
        compile_all(folder, standard)


@pytest.mark.parametrize(
    "variant",
    [
        ("deepseek-v32-mla",),
        ("deepseek-v32-mla", "-D", "kind=append"),
        ("deepseek-v32-indexer",),
        ("minimax-m3-indexer",),
        ("deepseek-v4-pool",),
        ("merge",),
        ("causal", "-D", "normalize=sparsemax"),
    ],
    ids=" ".join,
)
def test_apples_compiler_takes_every_kind(attnjit, tmp_path, variant):
    if not has_compiler("metal3.2"):
        pytest.skip("there is no Xcode toolchain for metal3.2")
    attnjit("emit", *variant, "--target", "metal", "--shape", SHAPES["decode"], "-o", tmp_path)
    compile_all(tmp_path, "metal3.2")
