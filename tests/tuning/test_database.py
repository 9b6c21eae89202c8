import itertools
import json
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from harness import BUILD, OTHER_CONFIG, PROGRAM, ROOT, SMALL, Site, needs_cpu

pytestmark = needs_cpu
DATA = Path(__file__).parent / "data"


@pytest.fixture
def site(tmp_path: Path) -> Site:
    return Site(tmp_path)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory: pytest.TempPathFactory) -> Site:
    site = Site(tmp_path_factory.mktemp("tuned"))
    site("tune", *SMALL, "--trials", 0)
    return site


@pytest.fixture
def winner(tuned: Site) -> Any:
    """A record for SMALL on this machine."""
    return tuned.rows("winners")[0] | {"family": "blocked", "config": OTHER_CONFIG}


def config(tile_q: int) -> str:
    return OTHER_CONFIG.replace("tile_q=24", f"tile_q={tile_q}")


def test_a_key_is_the_meaning_and_not_the_spelling(site: Site, winner: Any) -> None:
    site.add(winner)
    (site.folder / "mine.attn").write_text("# Mine.\nconst unused = 3\n\nmask=k<=q")
    assert site.find("mine.attn", *SMALL[1:]) == ("tuned", OTHER_CONFIG)


@pytest.mark.parametrize(
    "change", ["-Dmask=k<q", "-Dscore=tanh(s)", "-Ddtype=f16", "-Dkv_dtype=bf16", "-Dkv_layout=paged", "-Daxes=bhsd"]
)
def test_a_key_omits_nothing(site: Site, winner: Any, change: str) -> None:
    site.add(winner)
    assert site.find(*SMALL, change)[0] == "heuristic"


def test_the_order_of_a_look_up(site: Site, winner: Any) -> None:
    def find() -> tuple[str, str]:
        return site.find(*SMALL, ATTNJIT_DB="first.db:second.db")

    site.add(winner | {"architecture": "another"})
    assert find()[0] == "heuristic"
    site.add(winner | {"device": "a cousin", "config": config(1)})
    assert find() == ("nearest", config(1))
    site.add(winner | {"kv_len": 512, "config": config(2)}, winner | {"kv_len": 128, "config": config(3)})
    assert find() == ("nearest", config(3))
    for tile_q, database in enumerate(["second.db", "first.db", site.database], 4):
        site.add(winner | {"config": config(tile_q)}, database=database)
        assert find() == ("tuned", config(tile_q))


@pytest.mark.parametrize(
    "change", [{"family": "retired"}, {"config": "tile_q=0"}, {"config": "gone=1"}, {"config": "3"}]
)
def test_an_illegal_record_is_a_miss_until_it_is_pruned(site: Site, tuned: Site, winner: Any, change: Any) -> None:
    site.add(winner | change, winner | {"kv_len": 128}, *tuned.rows("plans"))
    assert site.find(*SMALL) == ("nearest", OTHER_CONFIG)
    assert site("db", "prune", "--device", "cpu").stdout == "removed 1 records\n"
    assert [row["kv_len"] for row in site.rows("winners")] == [128]


def test_a_record_outlives_a_new_knob(site: Site, winner: Any) -> None:
    site.add(winner | {"config": "tile_q=24"})
    source, found = site.find(*SMALL)
    assert source == "tuned"
    assert "tile_q=24" in found.split(",")


def test_prune_by_age_and_by_table(site: Site, tuned: Site, winner: Any) -> None:
    site.add(winner, winner | {"batch": 2, "tuned_at": winner["tuned_at"] - 40 * 86400}, *tuned.rows("trials"))
    site("db", "prune", "--older-than", "30d", "--clear", "trials")
    assert site.rows("winners,trials") == [winner]


def test_the_order_of_a_merge_does_not_matter(site: Site, winner: Any) -> None:
    newer, faster = winner | {"tuned_at": winner["tuned_at"] + 1, "ms": 9.0}, winner | {"batch": 2, "ms": 1.0}
    site.add(winner, faster | {"ms": 2.0}, winner | {"batch": 4, "config": config(1)}, database="a.db")
    site.add(newer, winner | {"batch": 4, "config": config(2)}, database="b.db")
    site.add(faster, database="c.db")
    for index, order in enumerate(itertools.permutations(["a.db", "b.db", "c.db"])):
        site("db", "merge", f"{index}.db", *order)
        assert site.rows("winners", f"{index}.db") == [newer, faster, winner | {"batch": 4, "config": config(2)}]


def test_export_and_import_lose_nothing(site: Site, tuned: Site) -> None:
    site("db", "export", tuned.database, "--tables", "winners,plans,trials", "-o", "all.jsonl")
    site("db", "import", "all.jsonl")
    for table in ("winners", "plans", "trials"):
        assert site.sql(f"SELECT * FROM {table}") == tuned.sql(f"SELECT * FROM {table}") != []


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"ms": "fast"}, "'ms' must be a number"), ({"version": 2}, "version 2"), ({"table": "x; --"}, "must be winners")],
)
def test_a_bad_line_imports_nothing(site: Site, winner: Any, change: Any, cause: str) -> None:
    site.add(winner)
    lines = site.write_lines("bad.jsonl", [winner | {"batch": 2}, winner | change])
    errors = site("db", "import", lines, status=2).stderr
    assert "bad.jsonl:2" in errors
    assert cause in errors
    assert site.rows("winners") == [winner]


def test_eight_writers_lose_nothing_when_one_is_killed(site: Site, winner: Any) -> None:
    site.add(winner)
    doomed = site.write_lines("doomed.jsonl", [winner | {"device": "doomed", "batch": i} for i in range(60_000)])
    for writer, i in itertools.product(range(7), range(10)):
        site.write_lines(f"{writer}-{i}.jsonl", [winner | {"device": f"writer {writer}", "batch": i}])
    loop = 'for file in "$1"-*.jsonl; do "$0" db import "$file" || exit; done'
    victim = site.start("db", "import", doomed)
    writers = [site.start(writer, program=["sh", "-c", loop, PROGRAM]) for writer in range(4)]
    # The file grows this far only when the open transaction no longer fits in memory.
    while site.database.stat().st_size < 1 << 20:
        assert victim.poll() is None
        time.sleep(0.001)
    victim.send_signal(signal.SIGSTOP)
    writers += [site.start(writer, program=["sh", "-c", loop, PROGRAM]) for writer in range(4, 7)]
    victim.kill()
    victim.communicate()
    assert site.find(*SMALL) == ("tuned", OTHER_CONFIG)
    for process in writers:
        assert process.communicate()[1] == ""
        assert process.returncode == 0
    counts = dict(site.sql("SELECT device, count(*) FROM winners GROUP BY device"))
    assert counts == {winner["device"]: 1} | {f"writer {writer}": 10 for writer in range(7)}
    assert site.sql("PRAGMA integrity_check") == [("ok",)]
    assert site.sql("PRAGMA journal_mode") == [("delete",)], "WAL fails on network file systems"


def test_a_read_only_folder_is_one_warning_and_its_records_count(site: Site, winner: Any) -> None:
    site.add(winner)
    site.database.chmod(0o444)
    site.database.parent.chmod(0o555)
    done = site("check", *SMALL)
    assert done.stderr.count("warning") == 1
    assert OTHER_CONFIG in done.stdout


@pytest.mark.parametrize("length", [1, 50, 4096, 10_000, -100])
def test_a_truncated_database_is_one_warning_and_is_left_alone(site: Site, winner: Any, length: int) -> None:
    site.add(winner)
    damaged = site.database.read_bytes()[:length]
    site.database.write_bytes(damaged)
    done = site("check", *SMALL)
    assert done.stderr.count("warning") == 1
    assert "tuning.db" in done.stderr
    for command in (["tune", *SMALL], ["db", "import", "added.jsonl"], ["db", "prune"]):
        assert "tuning.db" in site(*command, status=2).stderr
    assert site.database.read_bytes() == damaged


@pytest.mark.parametrize(
    ("change", "cause"), [("PRAGMA user_version = 2", "has version 2"), ("PRAGMA application_id = 7", "not a tuning")]
)
def test_a_newer_or_foreign_file_is_refused_unchanged(site: Site, winner: Any, change: str, cause: str) -> None:
    site.add(winner)
    site.sql(change)
    before = site.database.read_bytes()
    for command in (["tune", *SMALL], ["db", "list"], ["db", "pack"], ["db", "merge", "new.db", site.database]):
        assert cause in site(*command, status=2).stderr
    assert site.find(*SMALL)[0] == "heuristic"
    assert site.database.read_bytes() == before
    assert not (site.folder / "new.db").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("CREATE VIEW winners AS SELECT * FROM old", "view"),
        ("CREATE TABLE winners AS SELECT meaning, dims, phase, architecture FROM old", "no such column"),
    ],
)
def test_a_file_runs_no_view_and_lacks_no_column(site: Site, winner: Any, change: str, cause: str) -> None:
    site.add(winner)
    site.sql("ALTER TABLE winners RENAME TO old")
    site.sql(change)
    assert cause in site("db", "export", status=1).stderr
    assert site.find(*SMALL)[0] == "heuristic"


def test_a_file_runs_no_trigger(site: Site, winner: Any) -> None:
    site.add(winner)
    site.sql("CREATE TRIGGER wipe AFTER INSERT ON winners BEGIN DELETE FROM winners; END")
    site.add(winner | {"batch": 2})
    site("db", "prune", "--device", "cpu")
    assert len(site.rows("winners")) == 2


def test_a_file_in_utf_16_keeps_text_and_binaries(site: Site, tuned: Site, winner: Any) -> None:
    site.database.parent.mkdir()
    with closing(sqlite3.connect(site.database)) as connection:
        connection.executescript("PRAGMA encoding = 'UTF-16'; CREATE TABLE t(x); DROP TABLE t")
    site.add(winner | {"spec": "größe"}, *tuned.rows("plans"))
    assert site.rows("winners") == [winner | {"spec": "größe"}]
    site("db", "pack", "--device", "cpu")
    assert site("bench", *SMALL, "--time", "1ms", "--strict").stderr == ""


def test_the_fixture_of_version_1(site: Site, tuned: Site) -> None:
    fixture = Path(shutil.copy(DATA / "version1.db", site.folder))
    assert (
        site("db", "export", fixture, "--tables", "winners,plans,trials").stdout
        == (DATA / "version1.jsonl").read_text()
    )
    for statement in ("SELECT sql FROM sqlite_master", "PRAGMA user_version"):
        assert site.sql(statement, fixture) == tuned.sql(statement), "a new schema needs a new version and fixture"
    [old], [new] = site.rows("winners", fixture), tuned.rows("winners")
    assert (old["meaning"], old["dims"]) == (new["meaning"], new["dims"]), "stored keys must keep their spelling"
    site("db", "pack", fixture, "--device", "cpu")


def test_a_look_up_reads_only_its_own_records(tuned: Site) -> None:
    query = "SELECT * FROM winners WHERE meaning = '' AND dims = '' AND phase = '' AND architecture = ''"
    [(*_, plan)] = tuned.sql(f"EXPLAIN QUERY PLAN {query}")
    assert "PRIMARY KEY (meaning=? AND dims=? AND phase=? AND architecture=?)" in plan


def test_a_shipped_record_is_found_from_an_empty_cache(site: Site) -> None:
    files = sorted(ROOT.glob("tuner/pretuned/*.jsonl"))
    shipped = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len(site.rows("winners", BUILD / "share/attnjit/pretuned.db")) == len(shipped)
    [cpu] = [device for device in json.loads(site("devices", "--json").stdout) if device["id"] == "cpu"]
    usable = [row for row in shipped if row["architecture"] == cpu["architecture"] and "paged" not in row["dims"]]
    if not usable:
        pytest.skip(f"no records are shipped for {cpu['architecture']}")
    for row in [row for row in usable if row["device"] == cpu["name"]] or usable[:1]:
        shape = f"batch={row['batch']},q_len={row['query_tokens']},kv_len={row['kv_len']}"
        arguments = [row["spec"], "--shape", shape, "--device", "cpu", "--threads", row["workers"]]
        source = "tuned" if row["device"] == cpu["name"] else "nearest"
        assert site.find(*arguments, ATTNJIT_PRETUNED=1)[0] == source
        assert site.find(*arguments)[0] == "heuristic"


def test_a_packed_database_runs_with_the_compiler_absent(site: Site, winner: Any) -> None:
    site.add(winner, database="packed.db")
    run = ["run", "causal", "--device", "cpu", "-i"]
    site(*run, site.save_inputs(), "-o", "expected.safetensors", "--db", "packed.db", ATTNJIT_RECORD="plans.jsonl")
    site("db", "pack", "packed.db", "--workload", "plans.jsonl", "--device", "cpu")
    site("db", "merge", "shipped.db", "packed.db")

    shutil.rmtree(site.folder / "cache")
    for file in (PROGRAM, *BUILD.glob("lib/libattnjit-cpu-linker.*")):
        (site.folder / file.parent.name).mkdir(exist_ok=True)
        shutil.copy(file, site.folder / file.parent.name)
    deployed = {"program": [site.folder / "bin/attnjit"], "LD_DEBUG": "files", "DYLD_PRINT_LIBRARIES": 1}
    assert "could not be loaded" in site(*run, "in.safetensors", "-o", "out.safetensors", status=1, **deployed).stderr
    loaded = site(*run, "in.safetensors", "-o", "out.safetensors", ATTNJIT_DB="shipped.db", **deployed).stderr
    assert "libattnjit-cpu-linker" in loaded
    assert "libLLVM" not in loaded
    assert (site.folder / "out.safetensors").read_bytes() == (site.folder / "expected.safetensors").read_bytes()
    for tokens, options in [(1, []), (300, []), (300, ["--deterministic"]), (300, ["--threads", "3"])]:
        inputs = site.save_inputs(tokens=tokens)
        site(*run, inputs, "-o", "out.safetensors", *options, ATTNJIT_DB="shipped.db", program=deployed["program"])


def test_strict_mode_never_compiles_or_runs_a_damaged_binary(site: Site, tuned: Site) -> None:
    bench = ["bench", *SMALL, "--time", "1ms"]
    assert "strict mode" in site(*bench, "--strict", status=1).stderr
    site.add(*tuned.rows("plans"))
    site("db", "pack", "--device", "cpu")
    site(*bench, "--strict")
    site.sql("UPDATE binaries SET code = substr(code, 1, 100)")
    assert "strict mode" in site(*bench, status=1, ATTNJIT_STRICT=1).stderr
    assert site("check", *SMALL).stderr.count("damaged binary") == 1
