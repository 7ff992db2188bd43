"""`crowdsift run` on a runner that keeps the state itself: Flink, Dataflow or Prism."""

import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    StandardOptions,
)

from crowdsift.pipeline.beam_io import add_job, output_path
from crowdsift.pipeline.brokers import kafka_settings, open_feed, open_sink
from crowdsift.pipeline.brokers.flink_rest import FlinkJob
from crowdsift.pipeline.brokers.kafka_settings import MissingInputError
from crowdsift.pipeline.folder import claim
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.readers import read_answers
from crowdsift.pipeline.summary import collect_summary
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS

_FLINK_STREAMING = (
    "--checkpointing_interval=5000",
    # Otherwise the output of a bundle that a checkpoint ends waits for the stage's next input.
    # A source's start has no next input, so the job would run and never read.
    "--finish_bundle_before_checkpointing",
    # The source is polled, and the watermark moves, once a bundle. The spelling is Beam's.
    "--max_bundle_time_mills=100",
    # Otherwise Ctrl-C would discard the job's state.
    "--externalized_checkpoints_enabled",
    "--retain_externalized_checkpoints_on_cancellation",
)


class _SubmissionOptions(PipelineOptions):
    """Flink shows a job's options, but only those with one value, so `--labels` will not do."""

    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:  # the hook that Beam's guide prescribes
        parser.add_argument("--crowdsift_submission", help="set by crowdsift, to find its job")


def run_on_cluster(job: Job) -> None:
    _check_fit(job)
    job = replace(job, files=tuple(map(_absolute, job.files)), out=job.out and _absolute(job.out))
    for path in job.files[:1]:  # a wrong option shows in the first file, before a job is paid for
        next(read_answers(path, job.reading), None)
    # Dataflow's workers are often the only ones that can reach the brokers.
    if not _is_runner(job, "dataflow"):
        _check_brokers(job)
    if job.out is None:
        _run(job)
    elif "://" in job.out:
        if not job.overwrite and any(FileSystems.exists(output_path(job, n)) for n in OUTPUTS):
            raise InputError(f"{job.out} already holds results. Add --overwrite to replace them")
        _run(job)
    else:
        with claim(job) as folder:
            folder.clear()
            folder.record(finished=False)
            if _run(job):
                folder.record(finished=True)
                print(collect_summary(folder.path, job.out), file=sys.stderr)


def build_pipeline(job: Job) -> beam.Pipeline:
    kafka_settings(job).refuse_secrets()
    arguments = [f"--runner={job.runner}"]
    if job.settings.live:
        arguments.append("--streaming")
        if _is_runner(job, "flink", "portable"):
            arguments += _FLINK_STREAMING
    arguments += job.beam_args
    job = replace(job, beam_args=())  # steps hold the job, and these may hold credentials
    # Beam says this of every option that only the job server knows. It says "Discarding" of one
    # that nobody knows.
    logging.getLogger(PipelineOptions.__module__).addFilter(
        lambda record: not record.getMessage().startswith("Unparseable argument")
    )
    try:
        pipeline = beam.Pipeline(options=PipelineOptions(arguments))
    except ValueError as error:  # how Beam refuses an option
        raise InputError(str(error)) from None
    add_job(pipeline, job)
    return pipeline


def _run(job: Job) -> bool:
    """Returns whether it has waited for the job's end."""
    pipeline = build_pipeline(job)
    flink = _marked_for_flink(job, pipeline.options)
    result = None
    try:
        with _interrupt_held():
            result = pipeline.run()
            print(f"submitted to {job.runner}", file=sys.stderr)
        if pipeline.options.view_as(StandardOptions).no_wait_until_finish:
            return False
        _wait(result)
    except KeyboardInterrupt:
        print(_cancel(job, result, flink), file=sys.stderr)
        raise
    except RuntimeError as error:
        if result is None:
            raise
        if cause := re.search(r"InputError: (.*?)(?: \[while running.*)?$", str(error), re.M):
            raise InputError(cause[1]) from None
        raise OSError(str(error)) from None
    return True


def _marked_for_flink(job: Job, options: PipelineOptions) -> FlinkJob | None:
    """None if Flink's address is unknown: the job server does not tell it."""
    master = options.view_as(FlinkRunnerOptions).flink_master
    if master in ("[auto]", "[local]") or not _is_runner(job, "flink", "portable"):
        return None
    flink = FlinkJob(master)
    options.view_as(_SubmissionOptions).crowdsift_submission = flink.mark
    return flink


@contextmanager
def _interrupt_held() -> Iterator[None]:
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


def _wait(result: Any) -> None:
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


def _cancel(job: Job, result: Any, flink: FlinkJob | None) -> str:
    """Returns what has become of the job."""
    if result is None:
        return "the job may have reached the cluster: look for it there"
    if flink:
        return _cancel_on_flink(flink)
    if not _is_runner(job, "flink", "portable", "prism"):
        return "the job is still on the cluster: cancel it there"
    try:
        result.cancel()
    except Exception as error:  # gRPC's, or whatever else the runner raises
        return f"the job is not cancelled: {error}. Cancel it on the cluster"
    if _is_runner(job, "prism"):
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


def _check_fit(job: Job) -> None:
    kafka_settings(job).refuse_secrets()
    if job.follow or job.listen or "-" in job.files:
        raise InputError(
            f"--follow, --listen and standard input are for a local run. On {job.runner},"
            " read files, Kafka or Pub/Sub"
        )
    if job.settings.live and job.out:
        raise InputError(f"a live job on {job.runner} writes to brokers: give --sink, not --out")
    if any(url.startswith("pubsub:") for url in job.brokers) and not _is_runner(job, "dataflow"):
        raise InputError(f"Beam reads Pub/Sub on Dataflow, and not on {job.runner}")


def _check_brokers(job: Job) -> None:
    """A streaming job would retry for ever, where nobody sees why."""
    try:
        kafka_settings(job).resolve()
    except MissingInputError as error:
        if PipelineOptions(job.beam_args).view_as(PortableOptions).environment_type == "LOOPBACK":
            raise  # the workers are here
        print(f"{error}. Brokers are not checked: the workers must have it", file=sys.stderr)
        return
    for url in job.brokers:
        feed = open_feed(url, job)
        feed.open(None)
        feed.close()
    for url in job.sinks:
        open_sink(url, job).close()


def _is_runner(job: Job, *names: str) -> bool:
    return job.runner.lower().removesuffix("runner") in names


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)
