"""How the HIP back end meets its host: libraries, devices, headers, packed kernels and Python's arrays."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import PROGRAM, ROOT

TINY = ["merge", "--shape", "q_len=1,heads=1,head_dim=8"]

ARRAYS = """
import ctypes, attnjit, numpy
from attnjit._devices import open_device
def address(array):
    ctypes.pythonapi.PyCapsule_GetPointer.restype = ctypes.POINTER(ctypes.c_void_p)
    capsule = array.__dlpack__()
    return ctypes.pythonapi.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")[0]
host = numpy.random.default_rng(0).standard_normal((1, 8, 2, 16), dtype="float32")
def upload(device):  # The emulator's memory is the host's.
    array = open_device(device).empty(host.shape, "f32")
    ctypes.memmove(address(array), host.ctypes.data, host.nbytes)
    return array
def check(x):
    out, back = attnjit.compile("causal")(x, x, x), numpy.empty_like(host)
    assert out.__dlpack_device__() == x.__dlpack_device__()
    ctypes.memmove(back.ctypes.data, address(out), host.nbytes)
    numpy.testing.assert_allclose(back, attnjit.compile("causal")(host, host, host), atol=1e-5)
"""


@pytest.fixture
def run(tmp_path):
    def call(*command, status=0, given=None, **variables):
        environment = {**os.environ, "ATTNJIT_CACHE": str(tmp_path / "cache"), **variables}
        done = subprocess.run(
            command, input=given, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done

    return call


def test_sources_are_emitted_without_rocm(attnjit, tmp_path):
    attnjit("emit", "causal", "-Ddtype=f16", "--target", "hip:gfx1100", "-o", "out")
    assert "wmma_f32_16x16x16_f16_w32(" in (tmp_path / "out/matrix.hip").read_text()
    assert json.loads((tmp_path / "out/launch.json").read_text())["steps"]
    assert "mfma" in attnjit("emit", "causal", "-Ddtype=bf16", "--target", "hip:gfx942:sramecc+:xnack-").stdout
    assert "one of gfx906, " in attnjit("emit", "causal", "--target", "hip:gfx803", status=2).stderr


@pytest.mark.parametrize(
    ("architecture", "options"),
    [("gfx950", []), ("gfx1100", ["-Dkv_dtype=q4_0", "-Drope=half"]), ("gfx1201", ["-Dkind=backward"])],
)
def test_a_later_clang_than_hiprtcs_compiles_them(attnjit, run, tmp_path, architecture, options):
    """It stands for ROCm 7's, which is stricter."""
    if not shutil.which("clang++"):
        pytest.skip("it needs clang")
    attnjit("emit", "t5", "-Ddtype=bf16", *options, "--target", f"hip:{architecture}", "-o", "out")
    flags = [
        "-x",
        "hip",
        "--cuda-device-only",
        f"--offload-arch={architecture}",
        "-nogpuinc",
        "-nogpulib",
        "-std=c++20",
    ]
    for source in (tmp_path / "out").glob("*.hip"):
        assert f".amdhsa_kernel {source.stem}" in run("clang++", *flags, "-O3", "-S", source, "-o", "-").stdout


def test_a_gpu_of_an_unknown_architecture_is_never_the_default(run, emulated_hip):
    gpus = emulated_hip("gfx803,gfx942")
    listed = json.loads(run(PROGRAM, "devices", "--json", **gpus).stdout)
    assert [(each["id"], each["architecture"]) for each in listed if "hip" in each["id"]] == [("hip:1", "gfx942")]
    assert "gfx942" in run(PROGRAM, "explain", *TINY, **gpus).stdout
    assert "'gfx803'" in run(PROGRAM, "check", *TINY, "--device", "hip:0", status=1, **gpus).stderr


def test_nor_is_a_gpu_whose_rocm_is_too_old(run, emulated_hip):
    old = emulated_hip("gfx942") | {"ATTNJIT_EMULATE_VERSION": "60241134"}
    assert "hip" not in run(PROGRAM, "devices", **old).stdout
    assert "6.3 or later, but this is 6.2" in run(PROGRAM, "check", *TINY, "--device", "hip", status=1, **old).stderr


def test_a_gpu_that_is_newer_than_hiprtc_is_refused(run, emulated_hip):
    if "libhiprtc.so.6" not in os.environ["ATTNJIT_HIPRTC"]:
        pytest.skip("this hiprtc knows every architecture that attnjit does")
    assert "needs a later ROCm" in run(PROGRAM, "check", *TINY, status=1, **emulated_hip("gfx950")).stderr


def test_cached_and_packed_kernels_run(run, emulated_hip, tmp_path):
    gpu, work = emulated_hip("gfx1201"), ["causal", "-Ddtype=f16", "--shape", "q_len=1,kv_len=40,heads=2,head_dim=16"]
    run(PROGRAM, "check", *work, ATTNJIT_RECORD="plans.log", **gpu)
    run(PROGRAM, "db", "pack", "packed.db", "--workload", "plans.log", **gpu)
    assert b"\x7fELF" in (tmp_path / "packed.db").read_bytes()
    shutil.rmtree(tmp_path / "cache")
    without_compiler = gpu | {"ATTNJIT_HIPRTC": str(tmp_path / "absent.so")}
    assert " matrix " in run(PROGRAM, "check", *work, "--db", "packed.db", "--strict", **without_compiler).stdout
    assert "ATTNJIT_HIPRTC may give its path" in run(PROGRAM, "check", *TINY, status=1, **without_compiler).stderr
    run(PROGRAM, "check", *TINY, **gpu)
    run(PROGRAM, "check", *TINY, "--strict", **gpu)  # From the cache.


def test_arrays_run_on_their_own_gpu_and_leave_the_current_one_alone(run, emulated_hip):
    script = """
x, y, current = upload("hip:0"), upload("hip:1"), ctypes.c_int(7)
assert y.__dlpack_device__() == (10, 1)
check(y)
ctypes.CDLL("libamdhip64.so.7").hipGetDevice(ctypes.byref(current))
assert current.value == 0
attnjit.compile("causal")(x, y, y)
"""
    done = run(sys.executable, "-c", ARRAYS + script, status=1, **emulated_hip("gfx1100,gfx942"))
    assert "'k' is on hip:1, not on hip:0" in done.stderr


def test_the_runtime_in_pytorchs_wheel_is_taken_and_a_second_refused(run, emulated_hip, hip_emulator, tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    shutil.copy(hip_emulator, bundled := tmp_path / "torch/lib/libamdhip64.so")
    gpu = emulated_hip("gfx942")
    script = "check(upload('hip:0'))\nprint([line.split()[-1] for line in open('/proc/self/maps') if 'amdhip' in line])"
    assert set(ast.literal_eval(run(sys.executable, "-c", ARRAYS + script, **gpu).stdout)) == {str(bundled)}
    assert "gfx942" in run(sys.executable, "-m", "attnjit", "devices", ATTNJIT_EMULATE="gfx942").stdout
    both = f"ctypes.CDLL('{hip_emulator}'), ctypes.CDLL('{bundled}')\nupload('hip:0')"
    assert "several HIP runtimes" in run(sys.executable, "-c", ARRAYS + both, status=1, **gpu).stderr


def test_a_vulkan_drivers_llvm_never_crashes_hiprtc(run, emulated_hip):
    gpu = emulated_hip("gfx1100")
    if "llvmpipe" not in run(PROGRAM, "devices").stdout:
        pytest.skip("it needs Mesa's software Vulkan")

    def replies(*commands):
        lines = "".join(json.dumps({"arguments": command}) + "\n" for command in commands)
        return run(PROGRAM, "batch", given=lines, **gpu)

    on_hip = ["check", *TINY, "--device", "hip"]
    assert "was loaded before its own LLVM" in replies(["explain", *TINY, "--device", "webgpu"], on_hip).stderr
    assert replies(["devices"], on_hip).stdout.count('"status":0') == 2


def test_amds_own_runtime_has_every_entry_point(run, emulated_hip):
    """They are all looked up before the first is called."""
    folder = os.path.dirname(os.environ["ATTNJIT_HIPRTC"])
    if os.path.exists("/dev/kfd"):
        pytest.skip("there may be a GPU, on which it would not fail")
    done = run(PROGRAM, "check", *TINY, "--device", "hip", status=1, ATTNJIT_ROCM_PATH=folder)
    assert "hipInit failed with hipErrorNoDevice" in done.stderr


def test_the_declarations_agree_with_hips_headers(run, triton_folder, tmp_path):
    """Each argument must be passed alike: integers, enums and pointers by their size."""
    declared = "".join((ROOT / "runtime" / name).read_text() for name in ("driver/driver.h", "hip/runtime.h"))
    entries = re.findall(r'Function<([^;]*?)>\s+\w+\{\s*\*this,\s*(?:"cu\w+",\s*)?"(hip\w+)"\}', declared)
    assert len(entries) == len(re.findall(r'\*this,\s*"', declared))
    checks = "\n".join(f"static_assert(agrees<{types}>({name}));" for types, name in entries)
    (tmp_path / "check.cpp").write_text(f"""
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#include "runtime/hip/runtime.h"
using Handle = attnjit::GpuDriver::Handle;
using Address = attnjit::GpuDriver::Address;
using Properties = attnjit::hip::Runtime::Properties;
template <class T> constexpr int pointee() {{
  if constexpr (requires(T x) {{ sizeof *x; }}) return sizeof(std::remove_pointer_t<T>); else return 0;
}}
template <class Ours, class Theirs> constexpr bool alike =
    sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs> && pointee<Ours>() == pointee<Theirs>();
template <class... Ours, class... Theirs> constexpr bool agrees(hipError_t (*)(Theirs...)) {{
  return (alike<Ours, Theirs> && ...);
}}
{checks}
#define SAME_PLACE(ours, theirs) static_assert(offsetof(Properties, ours) == offsetof(hipDeviceProp_t, theirs))
SAME_PLACE(name, name);
SAME_PLACE(shared_bytes, sharedMemPerBlock);
SAME_PLACE(multiprocessors, multiProcessorCount);
SAME_PLACE(architecture, gcnArchName);
static_assert(attnjit::GpuDriver::non_blocking_stream == hipStreamNonBlocking);
static_assert(attnjit::GpuDriver::relaxed_capture == hipStreamCaptureModeRelaxed && hipStreamCaptureStatusNone == 0);
""")
    folders = [ROOT, ROOT / "include", triton_folder / "triton/backends/amd/include"]
    run("c++", "-std=c++20", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", *(f"-I{each}" for each in folders), "check.cpp")
