"""A set-up made later, from newer packages, still builds."""

import os
import re
import subprocess
import sys

import pytest
import tomllib
from conftest import ROOT

UPPER_BOUND = re.compile(r"<|(?<![>!])=\d")


def shell_lists(script, *names):
    text = (ROOT / script).read_text()
    lists = [re.search(rf"\b{name}=\(([^)]*)\)", text)[1] for name in names]
    return [word.strip('"') for words in lists for word in re.findall(r'"[^"]*"|\S+', words)]


def conda_packages():
    return re.findall(r"^  - (.+)", (ROOT / "environment.yml").read_text().partition("dependencies:")[2], re.MULTILINE)


def test_every_package_has_an_upper_bound():
    packages = [
        *conda_packages(),
        *shell_lists("tools/environment.sh", "python_tools", "lint_packages"),
        *shell_lists("tools/python.sh", "packaging_tools", "torch_packages"),
        *shell_lists("tools/rocm.sh", "rocm_packages", "triton_packages"),
        *(ROOT / "bench/requirements.txt").read_text().split(),
        *tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"],
    ]
    assert [package for package in packages if not UPPER_BOUND.search(package)] == []


@pytest.mark.parametrize("linter", ["ruff", "mypy"])
def test_both_routes_lint_alike(linter):
    [conda] = [package for package in conda_packages() if package.startswith(linter)]
    assert conda.replace("=", "==") + ".*" in shell_lists("tools/environment.sh", "python_tools")


def test_cmake_names_webgpu_headers_that_are_too_new(tmp_path):
    headers = tmp_path / "headers"
    headers.mkdir()
    (headers / "wgpu.h").write_text("struct WGPUPassTimestampWrites {};\n")
    options = [f"-DATTNJIT_WGPU_INCLUDE_DIR={headers}", "-DATTNJIT_CPU=OFF", "-DATTNJIT_TESTS=OFF"]
    options.append(f"-DCMAKE_PREFIX_PATH={os.environ.get('CONDA_PREFIX', sys.prefix)}")
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert str(headers) in done.stderr and "wgpu-native==27.0.4.0" in done.stderr
