"""Ctrl-C on a cluster's job."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
)

from crowdsift.pipeline.cluster.checks import is_runner
from crowdsift.pipeline.cluster.flink_rest import FlinkJob
from crowdsift.pipeline.job import Job


class _SubmissionOptions(PipelineOptions):
    """Flink shows a job's options, but only those with one value, so `--labels` will not do."""

    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:  # the hook that Beam's guide prescribes
        parser.add_argument("--crowdsift_submission", help="set by crowdsift, to find its job")


def marked_for_flink(job: Job, options: PipelineOptions) -> FlinkJob | None:
    """None if Flink's address is unknown: the job server does not tell it."""
    master = options.view_as(FlinkRunnerOptions).flink_master
    if master in ("[auto]", "[local]") or not is_runner(job, "flink", "portable"):
        return None
    flink = FlinkJob(master)
    options.view_as(_SubmissionOptions).crowdsift_submission = flink.mark
    return flink


@contextmanager
def interrupt_held() -> Iterator[None]:
    """The first Ctrl-C waits for the block's end: a half-submitted job could not be cancelled."""
    pressed = False

    def hold(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, usual)
        os.write(2, b"finishing the submission; press Ctrl-C again to leave at once\n")

    usual = signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed:
        raise KeyboardInterrupt


def wait_interruptibly(result: Any) -> None:
    """In another thread: if Beam's wait is interrupted, it shuts the LOOPBACK workers' pool, which
    Flink still needs to close its tasks."""
    ended: Future[None] = Future()

    def wait() -> None:
        try:
            ended.set_result(result.wait_until_finish())
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()
    ended.result()


def cancel_job(job: Job, result: Any, flink: FlinkJob | None) -> str:
    """Returns what has become of the job."""
    if result is None:
        return "the job may have reached the cluster: look for it there"
    if flink:
        return _cancel_on_flink(flink)
    if not is_runner(job, "flink", "portable", "prism"):
        return "the job is still on the cluster: cancel it there"
    try:
        result.cancel()
    except Exception as error:  # gRPC's, or whatever else the runner raises
        return f"the job is not cancelled: {error}. Cancel it on the cluster"
    if is_runner(job, "prism"):
        return "the job is cancelled"
    return (
        "the job server was told to cancel the job, but Flink's does not pass that on: cancel it"
        " in Flink. With --flink_master HOST:PORT, Ctrl-C does so itself"
    )


def _cancel_on_flink(flink: FlinkJob) -> str:
    try:
        if not (job_id := flink.find()):
            print("waiting for the job to reach Flink, to cancel it", file=sys.stderr)
            job_id = flink.await_arrival()
        state = flink.cancel(job_id)
    except (OSError, KeyboardInterrupt) as error:
        return (
            f"could not cancel the job at {flink.master}: {str(error) or 'interrupted'}."
            " It may still be running: cancel it in Flink"
        )
    outcome = f"Flink's job {job_id} is {state}"
    if checkpoint := flink.last_checkpoint(job_id):
        return f"{outcome}. To go on from its last checkpoint, add --savepoint_path={checkpoint}"
    return outcome
