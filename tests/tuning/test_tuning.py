import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, OTHER_CONFIG, PROGRAM, SMALL, Site, needs_cpu
from safetensors.numpy import load_file, save_file

pytestmark = needs_cpu
FAULTY = [BUILD / "bin/faulty_tuner"]
FOUR_SHAPES = [f"--shape=q_len={tokens},heads=2,head_dim=32" for tokens in (32, 64, 128, 256)]


@pytest.fixture
def site(tmp_path: Path) -> Site:
    return Site(tmp_path)


def new_trials(output: str) -> list[int]:
    return [int(count) for count in re.findall(r"(\d+) new", output)]


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (["hang", "crash", "idle"], {"timeout": "no answer", "crashed": "Segmentation", "wrong": "error of"}),
        (["compiler-crash", "lost-device", "ragged"], {"crashed": "died", "error": "is lost", "wrong": "ragged size"}),
    ],
)
def test_a_faulty_candidate_costs_only_itself(site: Site, faults: list[str], expected: dict[str, str]) -> None:
    site(5, *faults, program=FAULTY)
    trials = site.rows("trials")
    failed = {trial["status"]: trial for trial in trials if trial["status"] != "ok"}
    assert failed.keys() == expected.keys()
    assert all(expected[status] in trial["detail"] for status, trial in failed.items())
    passed = [trial["config"] for trial in trials if trial["status"] == "ok"]
    assert len(passed) == len(trials) - 3 >= 2
    [winner] = site.rows("winners")
    assert winner["config"] in passed

    site(5, program=FAULTY)
    assert site.rows("trials") == trials, "a failure is not tried again"
    site("db", "prune", "--failures")
    site(5, program=FAULTY)
    assert [trial["status"] for trial in site.rows("trials")] == ["ok"] * len(trials)


def test_an_extended_run_repeats_nothing(site: Site) -> None:
    assert new_trials(site("tune", *SMALL, "--trials", 3).stdout) == [3]
    first = site.rows("trials")
    site("tune", *SMALL, "--trials", 2)
    second = site.rows("trials")
    assert len(second) == 5
    assert all(trial in second for trial in first)
    winners = site.rows("winners")
    assert new_trials(site("tune", *SMALL, "--trials", 0).stdout) == [0]
    assert site.rows("winners") == winners
    assert winners[0]["ms"] <= winners[0]["default_ms"]
    assert site.find(*SMALL) == ("tuned", winners[0]["config"])


def test_a_killed_run_keeps_its_trials_and_leaves_no_worker(site: Site) -> None:
    tuner = site.start("tune", *SMALL, "--budget", "1h")
    for _ in range(3):
        assert "ms" in tuner.stderr.readline()
    tuner.kill()
    tuner.communicate(timeout=60)  # The worker holds these pipes for as long as it lives.
    kept = site.rows("trials")
    assert len(kept) >= 3
    assert {trial["status"] for trial in kept} == {"ok"}
    site("tune", *SMALL, "--trials", 1)
    assert all(trial in site.rows("trials") for trial in kept)
    assert len(site.rows("winners")) == 1


def test_only_a_new_config_or_a_changed_kernel_is_tried_again(site: Site) -> None:
    few = [*SMALL, "--family", "blocked", "--config", "tile_q=48,tile_k=32"]
    site("tune", *few)
    count = len(site.rows("trials"))
    site.sql("DELETE FROM trials WHERE config LIKE 'panel=2%tile_q=48'")
    site.sql("UPDATE trials SET program = 'older' WHERE config LIKE 'panel=3%tile_q=48'")
    assert new_trials(site("tune", *few).stdout) == [2]
    assert len(site.rows("trials")) == count


def test_the_winner_of_a_nearby_shape_is_always_tried(site: Site) -> None:
    site("tune", *SMALL, "--trials", 0)
    site.sql(f"UPDATE winners SET family = 'blocked', config = '{OTHER_CONFIG}', kv_len = 128")
    site("tune", *SMALL, "--budget", "1ms")
    assert len(site.rows("trials")) == 2
    assert OTHER_CONFIG in [trial["config"] for trial in site.rows("trials")]


def test_tuning_on_real_inputs_leaves_them_alone(site: Site) -> None:
    inputs = site.folder / site.save_inputs()
    before = inputs.read_bytes()
    site("tune", "causal", "-i", inputs, "--trials", 2, "--device", "cpu")
    assert inputs.read_bytes() == before
    assert site.find(*SMALL)[0] == "tuned"


def test_an_unwritable_cache_folder_is_one_warning(site: Site) -> None:
    (site.folder / "cache").mkdir(0o555)
    errors = site("tune", "causal", *FOUR_SHAPES[:2], "--trials", 1, "--db", "mine.db", "--device", "cpu").stderr
    assert errors.count("warning") == 1
    assert len(site.rows("winners", "mine.db")) == 2


def test_a_recorded_workload_is_tuned(site: Site) -> None:
    run = ["causal", "-i", site.save_inputs(), "--device", "cpu"]
    for _ in range(2):
        site("run", *run, "-o", "out.safetensors", ATTNJIT_RECORD="plans.jsonl")
    log = (site.folder / "plans.jsonl").read_text()
    site("tune", "--workload", "plans.jsonl", "--trials", 1, "--device", "cpu", ATTNJIT_RECORD="plans.jsonl")
    assert sorted(winner["phase"] for winner in site.rows("winners")) == ["decode", "prefill"]
    assert site.find(*run)[0] == "tuned"
    assert (site.folder / "plans.jsonl").read_text() == log


def test_a_recorded_plan_keeps_its_params_unless_they_are_given(site: Site) -> None:
    (site.folder / "my.attn").write_text("param width: int\nparam cap: float\nmask = k < width\nscore = min(s, cap)")
    run = ["my.attn", "-i", site.save_inputs(), "--device", "cpu", "-Pwidth=9", "-Pcap=inf"]
    site("run", *run, "-o", "out.safetensors", ATTNJIT_RECORD="plans.jsonl")
    for given, width in ([], 9), (["-Pwidth=20"], 20):
        site("tune", "--workload", "plans.jsonl", "--trials", 0, "--device", "cpu", *given)
        assert any(trial["inputs"].endswith(f"width={width}") for trial in site.rows("trials"))


def test_a_suite_goes_on_where_its_budget_ended(site: Site) -> None:
    suite = ["tune", "--suite", "llm", "smollm2", "--trials", 0, "--device", "cpu", "--budget"]
    assert "did not reach" in site(*suite, "1ms").stderr
    site(*suite, "1h")
    kinds = [(winner["phase"], "paged" in winner["dims"]) for winner in site.rows("winners")]
    assert sorted(kinds) == sorted([("prefill", False), ("decode", False), ("decode", True)] * 2)


def test_every_built_in_spec_can_be_tuned(site: Site) -> None:
    specs = [line.split()[0] for line in site("specs").stdout.splitlines()]
    sampled = specs if os.environ.get("ATTNJIT_FULL") else ["deepseek-v3-mla", "gemma3-local", "paged", "t5"]
    site("tune", *sampled, "--shape", "batch=2,q_len=20,kv_len=50", "--trials", 0, "--device", "cpu")
    assert {trial["status"] for trial in site.rows("trials")} == {"ok"}
    assert all(
        site.find(spec, "--shape", "batch=2,q_len=20,kv_len=50", "--device", "cpu")[0] == "tuned" for spec in sampled
    )


def test_devices_of_one_model_share_the_jobs(site: Site) -> None:
    output = site("tune", "causal", *FOUR_SHAPES, "--trials", 0, "--device", "cpu,cpu").stdout
    assert new_trials(output) == [1] * 4
    assert len(site.rows("winners")) == 4


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_two_mpi_ranks_each_take_a_share(site: Site) -> None:
    site.environment |= {f"OMPI_{name}": "1" for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM")}
    arguments = ["tune", "causal", *FOUR_SHAPES, "--trials", 0, "--db", "t.db", "--device", "cpu", "--threads", 1]
    site(*arguments, program=["mpirun", "-n", 2, PROGRAM])
    assert [len(site.rows("winners", f"t.rank{rank}.db")) for rank in range(2)] == [2, 2]
    site("db", "merge", "t.db", "t.rank0.db", "t.rank1.db")
    assert [winner["kv_len"] for winner in site.rows("winners", "t.db")] == [32, 64, 128, 256]


def test_slurm_ranks_come_from_srun_and_not_from_the_batch_script(site: Site) -> None:
    arguments = ["tune", "causal", *FOUR_SHAPES[:2], "--trials", 0, "--db", "t.db", "--device", "cpu"]
    site(*arguments, SLURM_PROCID=1, SLURM_STEP_NUM_TASKS=2)
    assert [winner["kv_len"] for winner in site.rows("winners", "t.rank1.db")] == [64]
    site(*arguments, SLURM_PROCID=0, SLURM_NTASKS=2)
    assert len(site.rows("winners", "t.db")) == 2


def test_the_report_stands_alone_and_keeps_names_as_text(site: Site) -> None:
    name = "<script>alert('x')&\"; DROP TABLE winners;--.attn"
    (site.folder / name).write_text("mask = k <= q")
    site("tune", name, *SMALL[1:], "--trials", 4, "--report", "report.html")
    tags, attributes, texts = [], set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            tags.append(tag)
            attributes.update(key for key, _ in attrs)

        def handle_data(self, data: str) -> None:
            texts.append(data)

    Reader().feed((site.folder / "report.html").read_text())
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert {"Speed-ups", "Roofline", "Spread", "Effect of each parameter", "tile_q"} <= set(texts)
    assert any(text.startswith(name) for text in texts)
    assert tags.count("circle") == 4 + 1
    assert "mask = k <= q" in texts
    report = (site.folder / "report.html").read_text()
    ticks = re.findall(r'class="tick"[^>]*>([^<]*)', report)
    assert len(ticks) >= 6 and all(re.fullmatch(r"[\d.]+", tick) for tick in ticks)
    assert re.search(r'class="label"[^>]*>1\b', report)
    assert site.rows("winners")[0]["spec"] == name


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a spec"),
        ([*SMALL, "--budget", "soon"], "not a duration"),
        ([*SMALL, "--report", "nowhere/report.html"], "no folder"),
        ([*SMALL, "--family", "bloked"], "did you mean 'blocked'"),
        ([*SMALL, "-P", "width=3"], "no param 'width'"),
        (["--suite", "vision"], "llm"),
        (["--workload", "bad.jsonl"], "bad.jsonl:1"),
    ],
)
def test_a_mistake_shows_before_any_work(site: Site, arguments: list[str], cause: str) -> None:
    site.write_lines("bad.jsonl", [{"spec": "causal"}])
    assert cause in site("tune", *arguments, status=2).stderr
    assert not site.database.exists()


@pytest.mark.parametrize("q_len", [1, 5, 70])
def test_a_deterministic_result_ignores_the_batch_the_padding_and_the_database(site: Site, q_len: int) -> None:
    random = np.random.default_rng(0)
    q = random.standard_normal((3, 90, 2, 32), np.float32)
    k, v = random.standard_normal((2, 3, 2500, 2, 32), np.float32)

    def run(threads: int, *options: str, **tensors: np.ndarray) -> np.ndarray:
        save_file({name: np.ascontiguousarray(each) for name, each in tensors.items()}, site.folder / "in.safetensors")
        files = ["-i", "in.safetensors", "-o", "out.safetensors"]
        site("run", "causal", *files, "--deterministic", "--device", "cpu", "--threads", threads, *options)
        return load_file(site.folder / "out.safetensors")["out"]

    alone = run(4, q=q[1:2, :q_len], k=k[1:2, :1500], v=v[1:2, :1500])[0]
    site("tune", *SMALL, "--trials", 0)
    site.sql(f"UPDATE winners SET family = 'blocked', config = '{OTHER_CONFIG}'")
    q_lens, kv_lens = np.array([90, q_len, 1], np.int32), np.array([2500, 1500, 7], np.int32)
    padded = run(1, q=q, k=k, v=v, q_lens=q_lens, kv_lens=kv_lens)[1, :q_len]
    flat = np.concatenate([q[b, : q_lens[b]] for b in range(3)])
    offsets = np.cumsum([0, *q_lens], dtype=np.int32)
    ragged = run(3, "-Dq_layout=ragged", q=flat, k=k, v=v, q_offsets=offsets, kv_lens=kv_lens)[90 : 90 + q_len]
    assert np.isfinite(alone).all()
    assert alone.tobytes() == padded.tobytes() == ragged.tobytes()
