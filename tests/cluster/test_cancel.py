"""Ctrl-C on a command that is waiting for its job."""

import re
import socket
import uuid

import pytest

from crowdsift.pipeline.brokers.flink_rest import FlinkJob
from crowdsift.pipeline.cluster import _cancel_on_flink
from tests.cluster.crowds import counted, crowd, sent
from tests.cluster.flink import (
    CLUSTER,
    ENDED,
    FLINK,
    JOB_SERVER,
    LOOPBACK,
    MASTER,
    ask,
    checkpoints,
    state,
    stop_with_savepoint,
    streaming_job,
    submitted,
    worker_processes,
)
from tests.support import wait_until


def live(kafka):
    return [kafka.url, "--sink", kafka.url, "--window", "1s"]


def test_the_job_is_cancelled_and_goes_on_from_its_checkpoint_then_from_a_savepoint(
    kafka, tmp_path
):
    events = crowd(tasks=60)

    def send(start, stop):
        kafka.send(events[start:stop])
        wait_until(lambda: counted(kafka.rows("decisions")) == sent(events[:stop]), 240)

    kafka.send([b"broken"])
    with submitted(*live(kafka), *FLINK) as run:
        job = run.checkpointed_job()
        send(0, 100)
        taken = checkpoints(job)["total"]
        wait_until(lambda: ask(f"/jobs/{job}/checkpoints")["latest"]["completed"]["id"] > taken)
        printed = run.interrupt()
        assert (state(job), run.process.returncode) == ("CANCELED", 1)
        assert f"job {job} is CANCELED" in printed and "Traceback" not in printed
    with streaming_job(*live(kafka), savepoint=re.search(r"_path=(\S+)", printed)[1]) as job:
        send(100, 200)
        savepoint = stop_with_savepoint(job, tmp_path)
    with streaming_job(*live(kafka), savepoint=savepoint):
        send(200, 300)
    # A job that had started afresh would have reported it again.
    assert len(kafka.rows("rejected")) == 1


def test_a_job_on_its_way_is_cancelled_and_another_of_its_name_is_not(kafka):
    arguments = [*live(kafka), *CLUSTER, *LOOPBACK, f"--job_name=same-{uuid.uuid4().hex[:8]}"]
    with submitted(*arguments) as other:
        [others] = other.wait_for(other.jobs)
        with submitted(*arguments) as run:
            run.wait_for(lambda: "submitted" in run.printed())
            run.interrupt()
            assert list(map(state, run.jobs())) == ["CANCELED"]
        assert state(others) not in (*ENDED, "CANCELLING")


def test_without_flinks_address_the_user_is_told_that_the_job_runs_on(kafka):
    with submitted(*live(kafka), *JOB_SERVER, *worker_processes()) as run:
        [job] = run.wait_for(run.jobs)
        printed = run.interrupt()
        assert "cancel it in Flink" in printed and "--flink_master" in printed
        assert state(job) not in (*ENDED, "CANCELLING")  # or the job server has learnt to cancel


@pytest.mark.parametrize("reachable, cause", [(False, "refused"), (True, "not among the jobs")])
def test_a_failure_to_cancel_is_reported(monkeypatch, reachable, cause):
    monkeypatch.setattr("crowdsift.pipeline.brokers.flink_rest.ARRIVAL_S", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        master = MASTER if reachable else f"127.0.0.1:{closed.getsockname()[1]}"
        said = _cancel_on_flink(FlinkJob(master))
    assert said.startswith(f"could not cancel the job at {master}") and cause in said
