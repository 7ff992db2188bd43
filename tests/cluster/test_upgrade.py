"""A job of release 0.1 on Flink goes on under this release, from a savepoint."""

import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from crowdsift.inference.settings import Settings
from crowdsift.pipeline.cluster.submit import build_pipeline
from crowdsift.pipeline.job import Job
from tests.cluster.crowds import counted, crowd, sent
from tests.cluster.flink import stop_with_savepoint, streaming_job
from tests.support import ROOT, last_rows, wait_until

RELEASE_0_1 = "6638952"


@pytest.fixture
def old_command(tmp_path):
    """Release 0.1, installed in front of this environment's libraries."""
    source, env = tmp_path / "source", tmp_path / "env"
    if subprocess.run(["git", "cat-file", "-e", RELEASE_0_1], cwd=ROOT).returncode:
        pytest.skip(f"this copy's git history lacks commit {RELEASE_0_1}")
    source.mkdir()
    tree = subprocess.check_output(["git", "archive", RELEASE_0_1], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", source], input=tree, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    pip = [sys.executable, "-m", "pip", "--python", env / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    libraries = Path(sysconfig.get_path("purelib", vars={"base": str(env)}), "libraries.pth")
    libraries.write_text(sysconfig.get_path("purelib"))
    return env / "bin" / "crowdsift"


def test_a_savepoint_keeps_every_answer_revision_and_final_flag(kafka, tmp_path, old_command):
    def wait_for(events):
        wait_until(lambda: counted(kafka.rows("decisions")) == sent(events), 240)

    events = crowd(tasks=300)
    # The feed runs an hour behind, so that one later answer can end every task's silence.
    start, arguments = time.time() - 3600, [kafka.url, "--sink", kafka.url, "--window", "1s"]
    arguments += ["--overlap", "5", "--silence", "20m"]
    early = [event | {"time": start + n / 300} for n, event in enumerate(events[:900])]
    with streaming_job(*arguments, command=old_command) as job:
        kafka.send(early)
        wait_for(early)
        savepoint = stop_with_savepoint(job, tmp_path)
    before = last_rows(kafka.rows("decisions"))
    assert {row["final"] for row in before.values()} == {True, False}

    later = [event | {"time": start + 600} for event in events[900:1200]]
    last = [events[0] | {"task": "last", "time": start + 3000}]
    with streaming_job(*arguments, savepoint=savepoint):
        kafka.send(later + last)
        wait_for(early + later + last)
        wait_until(lambda: last_rows(kafka.rows("decisions")).keys() - finals(kafka) == {"last"})

    history = {}
    for row in kafka.rows("decisions"):
        history.setdefault(row["task"], []).append((row["revision"], row["final"]))
    for rows in history.values():
        revisions, flags = zip(*rows, strict=True)
        assert list(revisions) == list(range(1, len(rows) + 1)) and list(flags) == sorted(flags)
    workers = last_rows(kafka.rows("workers"), "worker").values()
    # The last answer's worker gets a row only after a quiet minute.
    assert sum(row["answers"] + row["skips"] for row in workers) in (1200, 1201)


def finals(kafka):
    return {row["task"] for row in kafka.rows("decisions") if row["final"]}


def test_the_names_by_which_flink_finds_saved_state_stay_as_they_are(kafka):
    """Flink names a step's state after its input, and its timers after the step's id."""
    job = Job(Settings.of().for_live_feed(), None, brokers=(kafka.url,), sinks=(kafka.url,))
    graph = build_pipeline(job).to_runner_api().components
    inputs = {
        "Read-Kafka_4": "10Read/Start.None",
        "Aggregate-GroupByTask-Windows-ParDo-RunOnTimers-_10": (
            "51Aggregate/GroupByTask/Parse/ParDo(ParseLiveAnswers).None"
        ),
        "Aggregate-ModelCrowd-Windows-ParDo-RunOnTimers-_14": (
            "48Aggregate/GroupByTask/Windows/ParDo(RunOnTimers).None"
        ),
    }
    for step, name in inputs.items():
        (source,) = graph.transforms[f"ref_AppliedPTransform_{step}"].inputs.values()
        assert graph.pcollections[source].unique_name == name
        leaves = (other for other in graph.transforms.values() if not other.subtransforms)
        assert sum(source in other.inputs.values() for other in leaves) == 1
