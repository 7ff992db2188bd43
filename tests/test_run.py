"""`crowdsift run` on finished files."""

import io
import json
import subprocess
import sys

import fastavro
import polars as pl
import pytest

from crowdsift.inference import aggregate
from crowdsift.pipeline.formats import FORMATS, read_rows, write_table
from crowdsift.pipeline.outputs import read_output
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.views import OUTPUTS, avro_schema
from tests.support import COMMAND, DATA, crowdsift, csv_rows, needs_data, spread_over


@pytest.fixture
def small(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("task,worker,label\nt1,a,x\nt1,b,x\nt1,c,y\nt2,a,y\n")
    return path


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_glob_of_files_gives_what_the_table_gives(tmp_path, output_format):
    table = spread_over(lasting_crowd(80, 10, 4, 3, questions=2, skip_rate=0.1).answers, 3)
    for part, ending in zip(
        table.iter_slices(160), ("csv", "tsv", "jsonl", "parquet"), strict=True
    ):
        write_table(part, tmp_path / f"part.{ending}", ending)
    out = tmp_path / "out"
    crowdsift(
        "run", tmp_path / "part.*", "--window", "1m", "--out", out, "--output-format", output_format
    )
    expected = aggregate(table, window="1m")
    for name in OUTPUTS:
        assert read_output(out, name).equals(getattr(expected, name))
    if output_format == "avro":
        reader = fastavro.reader(io.BytesIO((out / "decisions.avro").read_bytes()))
        assert json.loads(reader.metadata["avro.schema"])["doc"] == avro_schema("decision")["doc"]
        assert list(reader) == expected.decisions.to_dicts()


@needs_data
def test_the_weather_set_ends_with_a_summary_and_no_noise(tmp_path):
    source = DATA / "timed" / "weather" / "answers.csv"
    done = crowdsift("run", source, "--rule", "optimal", "--out", tmp_path)
    given = {(row["task"], row["worker"]): row["label"] for row in csv_rows(source)}
    skips = sum(label == "" for label in given.values())
    titles = [
        line.split()[0] for line in done.stderr.splitlines() if not line.startswith("reading")
    ]
    assert titles == ["Answers", "Tasks", "Workers", "Crowd", "Results"]
    assert f"{len(given) - skips:,} that count, and {skips} skips" in done.stderr
    assert len(csv_rows(tmp_path / "decisions.csv")) == 300


def test_standard_input_with_options_and_a_bad_record(tmp_path):
    (tmp_path / "gold.csv").write_text("Task;Label\nt2;z\n")
    text = "item,worker,label\nt1,a,x\nt1,,x\nt1,b,dunno\nt2,a,y\n"
    options = ("--column", "task=item", "--skip-label", "Dunno", "--gold", tmp_path / "gold.csv")
    done = crowdsift("run", "-", "--out", tmp_path / "out", *options, input=text)
    rows = csv_rows(tmp_path / "out" / "decisions.csv")
    assert [(r["label"], r["skips"], r["status"]) for r in rows] == [
        ("x", "1", "decided"),
        ("z", "0", "gold"),
    ]
    [rejected] = csv_rows(tmp_path / "out" / "rejected.csv")
    assert (rejected["line"], rejected["reason"]) == ("3", "the worker is missing")
    assert "line 3" in done.stderr


def test_a_header_without_rows_gives_empty_outputs_and_says_so(tmp_path, small):
    small.write_text("task,worker,label\n")
    assert "no rows" in crowdsift("run", small, "--out", tmp_path / "out").stderr
    assert (tmp_path / "out" / "workers.csv").read_text().startswith("worker,answers,")


def test_the_summary_says_why_nobody_is_judged(tmp_path, small):
    small.write_text("task,worker,label\nt1,a,x\nt2,b,y\n")
    assert (
        "no two workers answered the same task"
        in crowdsift("run", small, "--out", tmp_path / "o").stderr
    )


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("task,who,label\nt,a,x\n", (), "'who'"),
        (None, (), "missing.csv"),
        ("task,worker,label\n", ("--window", "soon"), "'soon'"),
        ("task,worker,label\n", ("--overlpa", "3"), "--overlpa"),
        ("task,worker,label\n", ("--runner", "Nope"), "Nope"),
    ],
)
def test_unusable_input_or_usage_exits_2_and_leaves_no_results(tmp_path, content, options, cause):
    path = tmp_path / "missing.csv"
    if content:
        path.write_text(content)
    done = crowdsift("run", path, "--out", tmp_path / "out", *options, status=2)
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list((tmp_path / "out").glob("*.csv"))


def test_a_run_never_replaces_a_different_runs_results_unasked(tmp_path, small):
    out = tmp_path / "out"
    crowdsift("run", small, "--out", out)
    crowdsift("run", small, "--out", out)
    before = (out / "decisions.csv").read_text()
    assert "rule" in crowdsift("run", small, "--out", out, "--rule", "honest", status=2).stderr
    small.write_text("task,worker\nt3,a\n")
    assert "changed" in crowdsift("run", small, "--out", out, status=2).stderr
    crowdsift("run", small, "--out", out, "--overwrite", status=2)
    crowdsift("run", out / "decisions.csv", "--out", out, "--overwrite", status=2)
    assert (out / "decisions.csv").read_text() == before

    small.write_text("task,worker,label\nt3,a,x\n")
    crowdsift("run", small, "--out", out, "--overwrite", "--output-format", "jsonl")
    assert {path.suffix for path in out.glob("[a-z]*")} == {".jsonl"}
    (tmp_path / "workers.csv").write_text("mine")
    assert "workers.csv" in crowdsift("run", small, "--out", tmp_path, status=2).stderr


def test_formulas_stay_text_in_csv_and_harmless_values_stay_exact():
    risky = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "\t=1", "'=1"]
    harmless = ["-1", "-a1b2", "@name", "-0.5", "it's", "'quoted'", "<script>", 'a,"b"\nc']
    frame, buffer = pl.DataFrame({"label": risky + harmless, "n": 1}), io.BytesIO()
    write_table(frame, buffer, "csv")
    written = pl.read_csv(buffer.getvalue())["label"].to_list()
    assert written == ["'" + text for text in risky] + harmless
    assert read_rows(buffer.getvalue() + b'"half a\nrow', "csv", frame.schema).equals(frame)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", COMMAND, "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--follow" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "polars", "apache_beam"))
