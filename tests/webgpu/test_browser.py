"""The emitted shaders, attnjit.js and the example page, in one headless Chromium that talks to localhost alone."""

import functools
import json
import os
import queue
import runpy
import shutil
import signal
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build/release")) / "bin/attnjit"
CHROMIUM = shutil.which("chromium")
FULL = bool(os.environ.get("ATTNJIT_FULL"))
BUILT_IN = sorted(path.stem for path in ROOT.glob("specs/*.attn"))
# Between them, every branch of append.wgsl.
APPENDS = {
    "deepseek-v32-mla": [],
    "qwen3": ["-Dk_dtype=q8_0", "-Dv_dtype=q4_0", "-Dk_norm=2", "-Drope=half"],
}
FLAGS = [
    *("--headless=new", "--enable-unsafe-webgpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]

SPECS = {
    "window": "param width: int = 20\nhead_dim = 32\nmask = 0 <= q - k < width",
    # More tensors than bindings, an odd size of head, and the functions that WGSL leaves vague.
    "crowded": "".join(f"tensor t{i}: float[heads]\n" for i in range(6))
    + "tensor doc: int[batch, kv_len]\nhead_dim = 18\nvalue_dim = 7\nrope = half\nq_norm = 2\nsink = t0[h]\n"
    + "score = 5 * tanh(s * 40) + t1[h] * sin(k) + t2[h] + t3[h] + t4[h] + t5[h] if k % 9 != 3 else -inf\n"
    + "mask = doc[b, q] == doc[b, k]",
    "sparsemax": "head_dim = 16\nnormalize = sparsemax\nmask = k <= q",
    "compressor": "kind = compressor\nblock = 4\noverlap = true\nhead_dim = 20",
    "backward": "kind = backward\nnormalize = none\nhead_dim = 16\ntensor t: float[heads, 9]\nscore = s + t[h, q - k]",
    "paged": "head_dim = 32\nkv_layout = paged\nmask = k <= q",
}
# The spec, its queries and keys, and the target.
CASES = {
    "window": ("window", 48, 48, "wgsl"),
    "crowded": ("crowded", 40, 70, "wgsl"),
    "sparsemax": ("sparsemax", 3, 200, "wgsl"),
    "compressor": ("compressor", 23, 23, "wgsl"),
    "backward": ("backward", 40, 50, "wgsl"),
    "split": ("paged", 1, 1100, "wgsl"),
    "subgroups": ("paged", 2, 600, "wgsl:subgroups"),
}

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")


def browse(site, profile):
    """Opens the site's index, and returns what it posts."""
    posted = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, start_new_session=True) as browser:
            try:
                return posted.get(timeout=3600 if FULL else 900)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    example = runpy.run_path(str(ROOT / "examples/web/serve.py"))
    jobs = [(kind, "window") for kind in ("page", "views", "params", "fill", "misuse")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTNJIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name, (spec, q_len, kv_len, target) in CASES.items():
            (site / f"{spec}.attn").write_text(SPECS[spec])
            example["add_case"](PROGRAM, site / name, str(site / f"{spec}.attn"), q_len, kv_len, target=target)
            jobs.append(("check", name))
        for spec in BUILT_IN:
            for phase, shape in {"prefill": "q_len=512", "decode": "q_len=1,kv_len=512"}.items():
                folder = site / f"{spec}-{phase}"
                subprocess.run([PROGRAM, "emit", spec, "--target", "wgsl", "--shape", shape, "-o", folder], check=True)
                # A pipeline also goes through the driver's compiler, which takes far longer than the browser's.
                jobs.append(("compile" if FULL else "validate", folder.name))
        for spec, options in APPENDS.items():
            command = [PROGRAM, "emit", spec, "-Dkind=append", *options, "--target", "wgsl"]
            subprocess.run([*command, "-o", site / f"{spec}-append"], check=True)
            jobs.append(("compile", f"{spec}-append"))
        command = [PROGRAM, "emit", "t5", "-Dkind=backward", "-Dsink=bias[0, h]", "-Dvalue=k", "--target", "wgsl"]
        subprocess.run([*command, "-o", site / "t5-backward"], check=True)
        jobs.append(("validate", "t5-backward"))
        (site / "ragged.attn").write_text("dtype = f16\nq_layout = ragged\nvalue = k")
        command = [PROGRAM, "emit", site / "ragged.attn", "--shape", "q_len=1,heads=1,head_dim=16", "--target", "wgsl"]
        subprocess.run([*command, "-o", site / "ragged"], check=True)
        jobs.append(("empty", "ragged"))
    example["add_page"](site, ["window"])
    shutil.copy(Path(__file__).with_name("driver.js"), site)
    shutil.copy(ROOT / "templates/webgpu/fill.wgsl", site)
    with (site / "index.html").open("a") as index:
        index.write('<script type="module" src="driver.js"></script>')
    (site / "jobs.json").write_text(json.dumps(jobs))
    outcomes = browse(site, tmp_path_factory.mktemp("profile"))
    assert "failure" not in outcomes

    def value_of(job):
        assert outcomes[job].get("failure") is None, f"{job}: {outcomes[job]['failure']}"
        return outcomes[job].get("value")

    return value_of


def test_every_built_in_spec_compiles(outcome):
    assert len(BUILT_IN) > 30
    for spec in BUILT_IN:
        for phase in ("prefill", "decode"):
            outcome(f"{'compile' if FULL else 'validate'} {spec}-{phase}")


def test_every_step_of_the_backward_pass_is_valid(outcome):
    outcome("validate t5-backward")


@pytest.mark.parametrize("spec", APPENDS)
def test_append_compiles(outcome, spec):
    outcome(f"compile {spec}-append")


@pytest.mark.parametrize("name", CASES)
def test_results_match_the_reference(outcome, name):
    assert outcome(f"check {name}")["passed"], outcome(f"check {name}")


def test_a_view_may_have_an_offset_and_negative_strides(outcome):
    assert outcome("views window")["passed"]


def test_a_param_takes_its_default_or_the_given_value(outcome):
    assert [check["passed"] for check in outcome("params window")] == [True, False]


def test_empty_inputs_and_outputs_are_bound_apart(outcome):
    outcome("empty ragged")


def test_fills_run_in_order_with_the_shaders(outcome):
    found = outcome("fill window")
    assert found["filled"] == [*found["plain"][:4], *[1, 2] * 1100, *found["plain"][2204:]]
    assert "'out' must be contiguous" in found["refusal"]


def test_misuse_is_named(outcome):
    causes = [
        *("'v' is missing", "without a tensor 'kv_lens'", "axis 0 of the tensor 'k' must be 1", "aligned to 16 bytes"),
        *("'k' reaches", "'q' share a buffer", "'workspace' reaches", "no param 'widht'", "32-bit int"),
        *("must be a number", "whole numbers", "lacks the usage STORAGE", "'k' is mapped", "'out' and 'lse' overlap"),
    ]
    for cause, message in zip(causes, outcome("misuse window"), strict=True):
        assert cause in message


def test_the_page_shows_the_result_the_time_and_the_mask(outcome):
    page = outcome("page window")
    assert page["result"].startswith("right")
    assert float(page["time"].removesuffix(" ms")) > 0
    distance = np.subtract.outer(np.arange(48), np.arange(48))
    assert np.array_equal(np.reshape(page["visible"], (48, 48)), (distance >= 0) & (distance < 20))
