import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build/release")) / "bin/attnjit"


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def attnjit(tmp_path, cache):
    """Runs the command line in a scratch folder, and checks its exit status."""

    def run(*arguments, status=0):
        environment = {**os.environ, "ATTNJIT_CACHE": str(cache), "ATTNJIT_PRETUNED": "0"}
        done = subprocess.run(
            [PROGRAM, *map(str, arguments)], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def cpu():
    if not any(PROGRAM.parents[1].glob("lib/libattnjit-cpu.*")):
        pytest.skip("this build has no CPU back end")


@pytest.fixture(scope="session")
def hip_emulator():
    library = PROGRAM.parents[1] / "emulator/hip/libamdhip64.so.7"
    if not library.exists():
        pytest.skip("this build has no HIP emulator")
    return library


@pytest.fixture
def emulated_hip(hip_emulator):
    """The variables with which a process finds these AMD GPUs."""
    if "ATTNJIT_HIPRTC" not in os.environ:
        pytest.skip("it needs hiprtc, which ./dev rocm installs")
    return lambda architectures: {"ATTNJIT_EMULATE": architectures, "LD_LIBRARY_PATH": str(hip_emulator.parent)}


@pytest.fixture(scope="session")
def triton_folder():
    if "ATTNJIT_TEST_TRITON" not in os.environ:
        pytest.skip("it needs Triton, which ./dev rocm installs")
    return Path(os.environ["ATTNJIT_TEST_TRITON"])
