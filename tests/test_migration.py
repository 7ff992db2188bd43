"""What release 0.1 stored opens whole: checkpoints, a runner's state and outputs."""

import csv
import http.client
import json
import re
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import count

import fastavro
import numpy as np
import polars as pl
import pytest

from benchmarks.stand_in import Runner
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages import stage
from crowdsift.inference.stages.stage import GROUP, Context
from crowdsift.inference.state import migrations, packing
from crowdsift.inference.state.journal import Journal
from crowdsift.inference.state.migrations.version_1 import Model
from crowdsift.inference.state.store import RowStore
from crowdsift.inference.tasks.decisions import OUTCOME
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.latest import latest
from crowdsift.inference.tasks.versions import TaskStore
from crowdsift.pipeline import files_sink
from crowdsift.pipeline.checkpoint import Checkpoint
from crowdsift.pipeline.cli import main
from crowdsift.pipeline.files_sink import FilesSink
from crowdsift.pipeline.formats import FORMATS
from crowdsift.pipeline.outputs import read_output
from crowdsift.pipeline.recovery import recover_engine
from crowdsift.schemas import views
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS, avro_schema, polars_schema
from tests.support import ROOT, answers, json_lines, running, stop, wait_until

FIXTURES = ROOT / "tests" / "fixtures" / "v1"
SNAPSHOTS = [f"live-{file_format}" for file_format in FORMATS]


@pytest.fixture(scope="module")
def make():
    """The fixtures' own script, for its crowds. It imports parts of 0.1 that are gone."""
    source = (FIXTURES / "make.py").read_text()
    source = re.sub(r"from crowdsift\.(inference\.columnar|transforms).*", "", source)
    names = {"__name__": "make", "__file__": str(FIXTURES / "make.py")}
    exec(source, names)
    return type("Make", (), names)


def unpacked(name, place):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as tar:
        tar.extractall(place, filter="data")
    folder = place / name
    old, new = f"/tmp/crowdsift-v1/{name}", str(folder)
    if (manifest := folder / "out/.crowdsift/run.json").exists():
        manifest.write_text(manifest.read_text().replace(old, new))
    if (checkpoint := folder / "out/.crowdsift/checkpoint.db").exists():
        with closing(sqlite3.connect(checkpoint)) as db, db:
            db.execute("UPDATE facts SET value = replace(value, ?, ?)", [old, new])
    return folder, json.loads((folder / "fixture.json").read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def raw_rows(out, name):
    """Without the product's reader, which would hide a missing column."""
    (path,) = out.glob(f"{name}.*")
    if path.suffix == ".parquet":
        return pl.read_parquet(path).to_dicts()
    if path.suffix == ".jsonl":
        return read_lines(path)
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return list(fastavro.reader(file))
    with path.open(newline="") as file:
        return list(csv.DictReader(file, restval="missing"))


def assert_widened(rows, old, columns):
    assert all(list(row) == list(columns) and "missing" not in row.values() for row in rows)
    assert len(rows) >= len(old)
    for row, before in zip(rows, old, strict=False):
        assert {name: row[name] for name in before} == before
        assert not any(row[name] for name in row.keys() - before.keys())


def assert_nothing_lost(folder, decisions, workers, gaps=False):
    """The rows of both releases, once every task has been silent for long enough."""
    last = {}
    for row in decisions:
        key = row["project"], row["task"]
        before = last.get(key, {"revision": 0, "final": False})
        assert row["revision"] - before["revision"] in ((1, 2) if gaps else (1,)), row
        assert row["final"] >= before["final"], row
        last[key] = row
    expected = read_lines(folder / "expected.jsonl")
    for want in expected:
        row = last[want["project"], want["task"]]
        assert (row["answers"], row["skips"]) == (want["answers"], want["skips"]) and row["final"]
        assert "check" not in [part["question"] for part in row["questions"] or ()]
    records = {(row["project"], row["worker"]): row for row in workers if row["project"]}
    for name in ("answers", "skips"):
        assert sum(row[name] for row in records.values()) == sum(row[name] for row in expected)


# Packed state


def snapshot(folder):
    (path,) = (folder / "out/.crowdsift").glob("snapshot-*")
    data = path.read_bytes()
    assert packing.version_of(data) == 1
    return data


def last_in_snapshot(folder, name, project, model, key):
    rows = read_output(folder / "out", name).filter(project=project)
    rows = rows.filter(pl.col("window_start").dt.epoch("s") // 60 <= model.fitter.closed)
    return rows.unique(key, keep="last", maintain_order=True)


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_snapshot_keeps_its_tasks_and_each_workers_lifetime_record(name, tmp_path):
    folder, _ = unpacked(name, tmp_path)
    repacked = packing.pack(packing.unpack(snapshot(folder)))
    assert packing.version_of(repacked) == packing.VERSION > 1
    engine = packing.unpack(repacked)
    assert engine.projects.keys() == {"birds", "forms"}
    for key, project in engine.projects.items():
        model = Model(project)
        told = last_in_snapshot(folder, "workers", key, model, "worker")
        stats = model.judge.records.stats_of(told["worker"])
        assert stats.counts.answers.tolist() == told["answers"].to_list()
        assert stats.counts.skips.tolist() == told["skips"].to_list()
        assert stats.timing.seconds.n.round().tolist() == told["timed_answers"].to_list()
        np.testing.assert_allclose(
            stats.timing.seconds.correlation, told["timing_pearson"].to_numpy(), atol=1e-6
        )
        accuracy = stats.answers.right / stats.answers.checked.clip(1)
        assert np.median(abs(accuracy - told["accuracy"].fill_null(0).to_numpy())) < 0.1

        told = last_in_snapshot(folder, "decisions", key, model, "task")
        kept = model.decider.hot.as_table().sort("task")
        assert (len(kept) < len(told)) == (name == "live-avro")
        told = told.join(kept, on="task", how="semi").sort("task")
        assert kept["task", "revision", "final"].equals(told["task", "revision", "final"])
        assert kept.filter(final=False)[OUTCOME].equals(told.filter(final=False)[OUTCOME])


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_the_rebuilt_answers_are_those_that_the_grouping_stage_kept(name, tmp_path):
    def table(versions, decode):
        rows = versions.rows
        return pl.DataFrame(
            {
                "task": versions.task.take(rows["task"]).values(),
                "worker": rows["worker"].values(),
                "seconds": rows["seconds"],
                **{name: decode[name](rows[name]).values() for name in decode},
            }
        )

    engine = packing.unpack(snapshot(unpacked(name, tmp_path)[0]))
    for project in engine.projects.values():
        learner, held = Model(project).fitter.learner, project.stage(GROUP).hot.everything()
        kept = table(held, dict.fromkeys(("question", "label", "gold"), lambda text: text))
        order, counts = latest(held.rows)
        kept, vocabulary = kept[order[counts]], learner.vocabulary
        decode = {"question": vocabulary.question_names, "label": vocabulary.decode}
        rebuilt = table(learner.sample.everything(), decode | {"gold": vocabulary.decode})
        rebuilt = rebuilt.join(kept, on="task", how="semi")
        both = kept.join(rebuilt, on=["task", "question", "worker", "label"])
        assert len(both) == len(kept) == len(rebuilt)
        both = both.filter(pl.col("label") != "")
        np.testing.assert_allclose(both["seconds_right"], both["seconds"], rtol=1e-5)
        # With many labels, only an answer that matched it shows the gold.
        if len(vocabulary.labels) > 16:
            both = both.filter((pl.col("label") == pl.col("gold")) | (pl.col("gold_right") != ""))
        assert both["gold_right"].to_list() == both["gold"].to_list()
        assert (both["gold"] != "").any()


def test_a_project_without_retained_answers_keeps_its_workers(tmp_path, monkeypatch):
    def forgetting(name, parts):
        if name == "Model":
            parts["records"].ledger = parts["learner"].ledger = RowStore()
            parts["docket"].waiting = []
        return construct(name, parts)

    construct = migrations.CONSTRUCTORS[1]
    monkeypatch.setitem(migrations.CONSTRUCTORS, 1, forgetting)
    folder, _ = unpacked("live-csv", tmp_path)
    birds = packing.unpack(snapshot(folder)).projects["birds"]
    told = last_in_snapshot(folder, "workers", "birds", Model(birds), "worker").sort("worker")
    birds.stage(GROUP).hot = TaskStore()
    context = Context(Settings.of(window="1m").for_live_feed(), "birds")
    workers = Results.merge(birds.close(END, context))["workers"].unique("worker", keep="last")
    both = told.join(workers, on="worker")
    assert len(both) and (both["answers_right"] >= both["answers"]).all()
    assert (both["answers_right"] > both["answers"]).any()
    assert (both["accuracy_right"] - both["accuracy"]).abs().median() < 0.1


def test_results_on_their_way_gain_the_new_columns(tmp_path):
    folder, _ = unpacked("finished-parquet", tmp_path)
    old = pl.read_parquet(folder / "out/workers.parquet")
    packed = bytearray(packing.pack(Results({"workers": old})))
    packed[len("crowdsift")] = 1
    assert packing.unpack(bytes(packed))["workers"].schema == polars_schema("worker") != old.schema


# Local live runs


@contextmanager
def resumed(folder, about):
    """The process, and a function that sends it lines."""

    def send(text):
        if port is None:
            with (folder / "feed.jsonl").open("a") as file:
                file.write(text)
            return
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/", text)
            assert connection.getresponse().status == 200

    with running(*about["args"], cwd=folder) as run:
        port = None
        if "--listen" in about["args"]:
            found = (re.search(r"127\.0\.0\.1:(\d+)/", line) for line in run.stderr)
            port = int(next(filter(None, found))[1])
        yield run, send


@pytest.mark.parametrize("name", [*SNAPSHOTS, "live-journal-only", "live-webhook"])
def test_a_killed_run_resumes_and_survives_a_second_kill(name, tmp_path, make):
    folder, about = unpacked(name, tmp_path)
    out, rest = folder / "out", (folder / "rest.jsonl").read_text().splitlines(keepends=True)
    before = {output: raw_rows(out, output) for output in OUTPUTS}
    if about["delivered"] < about["stored"]:  # that step's other rows are written again
        for output in ("workers", "estimates"):
            last = before[output][-1]["window_start"]
            before[output] = [row for row in before[output] if row["window_start"] != last]
    # Answers in another project, late enough for every task to have gone silent.
    later = answers("t:a:x t:b:x", time=(make.START + timedelta(days=2)).isoformat())

    with resumed(folder, about) as (run, send):
        send("".join(rest[: len(rest) // 2]))
        wait_until(lambda: make.facts(folder).get("delivered", 0) > about["stored"] or run.poll())
        assert run.poll() is None, run.stderr.read()
    with resumed(folder, about) as (run, send):
        send("".join(rest[len(rest) // 2 :]) + json_lines(later))
        events = about["events"] + len(later)
        wait_until(lambda: make.facts(folder)["sources"]["answers"] == events or run.poll())
        stop(run)

    for output, schema_name in OUTPUTS.items():
        assert_widened(raw_rows(out, output), before[output], polars_schema(schema_name))
    rows = {output: read_output(out, output).to_dicts() for output in OUTPUTS}
    assert_nothing_lost(folder, rows["decisions"], rows["workers"])
    assert len(rows["rejected"]) == about["rejected"]


class Crash(Exception):
    pass


def crash(*_, **__):
    raise Crash


@pytest.mark.parametrize(
    ("name", "target"), [("live-jsonl", {"confidence": 0.9}), ("live-journal-only", {"overlap": 3})]
)
def test_an_upgrade_that_crashed_goes_by_the_rows_written(name, target, tmp_path, monkeypatch):
    out = unpacked(name, tmp_path)[0] / "out"
    (path,) = out.glob("decisions.*")
    size, told = path.stat().st_size, read_output(out, "decisions")
    with path.open("a") as file:
        file.write('{"half a row')
    settings = Settings.of(window="1m", **target).for_live_feed()
    # So that the upgrade moves tasks to storage.
    monkeypatch.setattr(stage, "HOT_ANSWERS", 30)

    def recover(patch=None):
        with closing(Checkpoint(out / ".crowdsift/checkpoint.db", must_exist=True)) as checkpoint:
            if patch:
                patch.setattr(Checkpoint, "_note", crash)
            engine = recover_engine(
                checkpoint, Journal(), Context(settings, pages=checkpoint), path
            )
            return engine, checkpoint.facts

    with monkeypatch.context() as patch, pytest.raises(Crash):
        recover(patch)
    recover()
    engine, facts = recover()
    assert facts["sizes"]["decisions"] == size
    for (name,), rows in told.unique(["project", "task"], keep="last").group_by("project"):
        assert len(engine.projects[name].stage(GROUP).cold.index)
        kept = Model(engine.projects[name]).decider.hot.as_table()
        assert sorted(kept["task", "revision", "final"].rows()) == sorted(
            rows["task", "revision", "final"].rows()
        )


@pytest.mark.parametrize("file_format", FORMATS)
def test_decisions_that_have_lost_rows_are_refused(file_format, tmp_path, make):
    folder, _ = unpacked(f"live-{file_format}", tmp_path)
    size = make.facts(folder)["sizes"]["decisions"]
    with pytest.raises(InputError, match="has lost rows"):
        files_sink.written_rows(folder / f"out/decisions.{file_format}", size + 1)


# Outputs


@pytest.fixture
def more_columns(monkeypatch):
    """A later release, with one more column in every output."""

    class Schemas:
        def __truediv__(self, name):
            schema = json.loads((ROOT / "schemas" / name).read_text())
            schema["fields"].append({"name": "extra", "type": ["null", "double"], "default": None})
            return type("File", (), {"read_text": lambda **_: json.dumps(schema)})

    def forget():
        views.polars_schema.cache_clear()
        views.empty_frame.cache_clear()

    monkeypatch.setattr(views, "files", lambda _: Schemas())
    forget()
    yield
    forget()


@pytest.mark.parametrize("file_format", FORMATS)
def test_files_gain_columns_wherever_a_crash_comes(
    file_format, tmp_path, monkeypatch, make, more_columns
):
    def fallible(action):
        def act(*args):
            if next(actions) == fatal:
                raise Crash
            action(*args)

        return act

    for name in ("replace_file", "move_file"):
        monkeypatch.setattr(files_sink, name, fallible(getattr(files_sink, name)))
    for fatal in count():
        folder, _ = unpacked(f"live-{file_format}", tmp_path / str(fatal))
        out, sizes, actions = folder / "out", make.facts(folder)["sizes"], count()
        if file_format == "parquet":
            rows = pl.read_parquet(parts := out / "workers.parquet")
            rows[:9].write_parquet(parts / f"{0:012}.parquet")
            rows[9:].write_parquet(parts / f"{9:012}.parquet")
        before = {name: raw_rows(out, name) for name in OUTPUTS}
        try:
            FilesSink(out, file_format, sizes).add_new_columns(fallible(sizes.update))
            break
        except Crash:
            assert all(len(read_output(out, name)) == len(before[name]) for name in OUTPUTS)
        sink = FilesSink(out, file_format, sizes)
        sink.add_new_columns(sizes.update)
        assert sizes == sink.sizes()
        sink.write(Results({name: read_output(out, name).head(1) for name in OUTPUTS}))
        for name, schema_name in OUTPUTS.items():
            rows = raw_rows(out, name)
            assert len(rows) == len(before[name]) + 1
            assert_widened(rows, before[name], polars_schema(schema_name))
            assert "extra" in rows[0]
    assert fatal >= 2 * len(OUTPUTS)


def test_columns_are_only_added_at_the_end_and_may_be_null(tmp_path):
    out = unpacked("finished-parquet", tmp_path)[0] / "out"
    for name, schema_name in OUTPUTS.items():
        old = list(pl.read_parquet(out / f"{name}.parquet").schema.items())
        assert list(polars_schema(schema_name).items())[: len(old)] == old
        for field in avro_schema(schema_name)["fields"][len(old) :]:
            assert field["type"][0] == "null" and field["default"] is None


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_finished_run_serves_every_command(file_format, tmp_path, monkeypatch):
    folder, about = unpacked(f"finished-{file_format}", tmp_path)
    monkeypatch.chdir(folder)
    expected = pl.DataFrame(read_lines(folder / "expected.jsonl"))
    expected.select("project", "task", "label").drop_nulls().write_csv("truth.csv")
    assert read_output("out", "workers").schema == polars_schema("worker")
    for args in (
        ["report", "out"],
        ["evaluate", "out", "--truth", "truth.csv"],
        ["timing", "out", "--project", "birds"],
        ["run", "answers.jsonl", "--earlier-workers", "out", "--out", "next"],
        about["args"],
    ):
        assert not main(args), args
    assert list(raw_rows(folder / "out", "workers")[0]) == polars_schema("worker").names()
    again = read_output("out", "decisions").unique(["project", "task"], keep="last")
    columns = ["project", "task", "answers", "skips"]
    assert sorted(again.select(columns).rows()) == expected.select(columns).rows()


# Beam's state


@pytest.mark.parametrize("name", ["beam-overlap", "beam-confidence"])
def test_a_runners_state_resumes(name, tmp_path, make):
    folder, about = unpacked(name, tmp_path)
    rest = make.Crowd(name).rest
    assert make.lines(rest) == (folder / "rest.jsonl").read_text()

    def finish(restarts):
        runner = Runner(Settings.of(**about["settings"]).for_live_feed(), make.SHARDS)
        runner.load(folder)
        for window, events in enumerate(rest, make.CUT):
            runner.send(make.lines([events]).splitlines(), make.micros(window))
            runner.advance(make.micros(window + 1))
            if restarts:
                runner.move_keys()
        runner.advance(make.micros(make.WINDOWS + 100))
        return {name: runner.rows(name).to_dicts() for name in OUTPUTS}

    rows = finish(restarts=False)
    assert finish(restarts=True) == rows
    rows = {name: read_lines(folder / f"emitted/{name}.jsonl") + rows[name] for name in OUTPUTS}
    gaps = "confidence" in about["settings"]
    assert_nothing_lost(folder, rows["decisions"], rows["workers"], gaps)
    assert len(rows["rejected"]) == about["rejected"]
