"""Ctrl-C on a command that is waiting for its job."""

import re
import signal
import socket
import uuid
from pathlib import Path

import pytest

from crowdsift.pipeline.cluster.cancel import _cancel_on_flink, interrupt_held
from crowdsift.pipeline.cluster.flink_rest import FlinkJob
from tests.cluster.crowds import counted, crowd, sent
from tests.cluster.flink import (
    ENDED,
    FLINK,
    JOB_SERVER,
    MASTER,
    state,
    stop_with_savepoint,
    streaming_job,
    submitted,
    worker_processes,
)
from tests.support import wait_until


def live(kafka):
    return [kafka.url, "--sink", kafka.url, "--window", "1s"]


def test_a_job_goes_on_from_a_savepoint_and_ctrl_c_cancels_it_and_keeps_its_state(kafka, tmp_path):
    events = crowd(tasks=60)
    kafka.send([b"broken", *events[:200]])
    with streaming_job(*live(kafka)) as job:
        wait_until(lambda: counted(kafka.rows("decisions")) == sent(events[:200]), 240)
        savepoint = stop_with_savepoint(job, tmp_path)
    kafka.send(events[200:])
    with submitted(*live(kafka), *FLINK, f"--savepoint_path={savepoint}") as run:
        job = run.checkpointed_job()
        run.wait_for(lambda: counted(kafka.rows("decisions")) == sent(events))
        printed = run.interrupt()
        assert (state(job), run.process.returncode) == ("CANCELED", 1)
    assert f"job {job} is CANCELED" in printed and "Traceback" not in printed
    kept = Path(re.search(r"--savepoint_path=file:(\S+)", printed)[1])
    assert kept.parent.name == job and (kept / "_metadata").is_file()

    # A job that had started afresh would have reported it again.
    assert len(kafka.rows("rejected")) == 1
    # The counts show only that the grouping was restored. A new model would reuse revisions.
    rows = kafka.rows("decisions")
    revisions, windows = ({(r["task"], r[key]) for r in rows} for key in ("revision", "window_end"))
    assert len(revisions) == len(windows) > 60


def test_a_job_on_its_way_is_cancelled_but_not_its_namesake_nor_without_flinks_address(kafka):
    arguments = [*live(kafka), *worker_processes(), f"--job_name=same-{uuid.uuid4().hex[:8]}"]
    with submitted(*JOB_SERVER, *arguments) as other:
        other.wait_for(lambda: "submitted" in other.printed())
        with submitted(*JOB_SERVER, *arguments, f"--flink_master={MASTER}") as run:
            run.wait_for(lambda: "submitted" in run.printed())
            run.interrupt()
            assert list(map(state, run.jobs())) == ["CANCELED"]
        [job] = other.wait_for(other.jobs)
        printed = other.interrupt()
        assert "cancel it in Flink" in printed and "--flink_master" in printed
        assert state(job) not in (*ENDED, "CANCELLING")


@pytest.mark.parametrize("reachable, cause", [(False, "refused"), (True, "not among the jobs")])
def test_a_failure_to_cancel_is_reported(monkeypatch, reachable, cause):
    monkeypatch.setattr("crowdsift.pipeline.cluster.flink_rest.ARRIVAL_S", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        master = MASTER if reachable else f"127.0.0.1:{closed.getsockname()[1]}"
        said = _cancel_on_flink(FlinkJob(master))
    assert said.startswith(f"could not cancel the job at {master}") and cause in said


@pytest.mark.parametrize("presses, finished", [(1, True), (2, False)])
def test_only_a_second_ctrl_c_breaks_off_a_submission(presses, finished):
    done = False
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # as the command does
    try:
        with pytest.raises(KeyboardInterrupt), interrupt_held():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            done = True
    finally:
        signal.signal(signal.SIGINT, usual or signal.default_int_handler)
    assert done == finished
