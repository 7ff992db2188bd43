"""The same events on DirectRunner, Prism and Flink."""

import os
import shlex
import subprocess
import sys
import time

import pytest

from crowdsift.pipeline.outputs import read_output
from crowdsift.schemas.views import OUTPUTS
from tests.cluster.broker import services
from tests.cluster.crowds import counted, crowd, sent, verdicts
from tests.cluster.flink import FLINK, PRISM, ask, checkpoints, streaming_job, task_managers
from tests.support import DATA, ROOT, crowdsift, csv_rows, json_lines, running, wait_until


def assert_same_outputs(folder, *arguments):
    def outputs(name, runner):
        # Beam's workers may log a traceback when Flink hangs up on them, also after a success.
        with running("run", *arguments, "--out", folder / name, *runner) as run:
            printed = run.communicate(timeout=600)[1]
        assert run.returncode == 0, printed
        return {output: read_output(folder / name, output).rows() for output in OUTPUTS}

    local = outputs("local", [])
    for name, runner in ("prism", PRISM), ("flink", FLINK):
        for output, rows in outputs(name, runner).items():
            assert sorted(rows, key=repr) == sorted(local[output], key=repr), (name, output)
    return local


def test_a_real_data_set_gives_the_same_outputs_everywhere(tmp_path):
    outputs = assert_same_outputs(tmp_path, DATA / "benchmark" / "dog" / "answers.csv")
    assert len(outputs["decisions"]) == 807


def test_so_do_windows_projects_edits_and_bad_rows_in_several_files(tmp_path):
    events = [event | {"project": event["task"][-1] > "4"} for event in crowd(400, per_second=10)]
    # An edit with the time of the answer that it replaces wins by its place in the input.
    edits = [event | {"label": "edited"} for event in events[::20]]
    (tmp_path / "1.jsonl").write_text(json_lines(events) + "not json\n")
    (tmp_path / "2.jsonl").write_text(json_lines(edits))
    options = ["--window", "1m", "--output-format", "parquet"]
    outputs = assert_same_outputs(tmp_path, tmp_path / "*.jsonl", *options)
    assert (len(outputs["estimates"]), len(outputs["rejected"])) == (8, 1)
    assert counted(read_output(tmp_path / "flink", "decisions").to_dicts()) == sent(events)


def test_the_transforms_own_tests_pass_on_prism():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/test_transforms.py"],
        cwd=ROOT,
        env=os.environ | {"CROWDSIFT_TEST_BEAM_ARGS": shlex.join(PRISM)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout


def test_a_backfill_then_kafka_on_flink_through_a_task_managers_death(kafka, tmp_path):
    events = crowd(tasks=2000, per_second=500, start=int(time.time()) - 7200)
    (tmp_path / "old.jsonl").write_text(json_lines(events[:3000]))
    (tmp_path / "all.jsonl").write_text(json_lines(events))
    crowdsift("run", tmp_path / "all.jsonl", "--window", "2s", "--out", tmp_path / "replay")

    def wait_for(events):
        wait_until(lambda: counted(kafka.rows("decisions")) == sent(events), 240)

    kafka.send([*events[2000:], b"broken"])  # the feed repeats the end of the file
    arguments = [tmp_path / "old.jsonl", kafka.url, "--sink", kafka.url, "--window", "2s"]
    with streaming_job(*arguments) as job:
        assert task_managers(job) == {"taskmanager1", "taskmanager2"}
        wait_for(events)
        replay = csv_rows(tmp_path / "replay" / "decisions.csv")
        assert verdicts(kafka.rows("decisions")) == verdicts(replay)

        # More workers for the same tasks, so the restored state must hold the earlier answers.
        more = [event | {"worker": f"new-{event['worker']}"} for event in crowd(tasks=2000, seed=1)]
        kafka.send(more[:3000])
        wait_for(events + more[:3000])
        taken = checkpoints(job)["total"]
        wait_until(lambda: ask(f"/jobs/{job}/checkpoints")["latest"]["completed"]["id"] > taken)
        kafka.send(more[3000:7000])
        services("stop", "taskmanager2")  # kill -9
        try:
            kafka.send(more[7000:])
            wait_for(events + more)
            assert checkpoints(job)["restored"] >= 1 and task_managers(job) == {"taskmanager1"}
        finally:
            services("start", "taskmanager2")

    # Had the source started again from the beginning, this would have come twice.
    assert [row["record"] for row in kafka.rows("rejected")] == ["broken"]
    assert kafka.rows("workers") and kafka.rows("estimates")


def test_an_unusable_file_is_named_also_when_a_worker_finds_it(tmp_path):
    good, bad = tmp_path / "good.csv", tmp_path / "bad.csv"
    good.write_text("task,worker,label\nt,a,x\n")
    bad.write_text("colour,size\nred,1\n")
    complaint = f"crowdsift: {bad}: no 'task'"
    done = crowdsift("run", bad, "--out", tmp_path / "first", *PRISM, status=2)
    assert done.stderr.startswith(complaint)
    with running("run", good, bad, "--out", tmp_path / "second", *PRISM) as run:
        assert run.communicate(timeout=240)[1].splitlines()[-1].startswith(complaint)
        assert run.returncode == 2


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("feed.jsonl --follow --out out", "for a local run"),
        ("{url} --out out", "give --sink"),
        ("pubsub://tests/answers --sink {url}", "Pub/Sub on Dataflow"),
        ("{url}-typo --sink {url}", "Unknown topic"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_it_is_submitted(
    kafka, tmp_path, arguments, message
):
    arguments = arguments.format(url=kafka.url).split()
    assert message in crowdsift("run", *arguments, *FLINK, status=2, cwd=tmp_path).stderr
