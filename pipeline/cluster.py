"""`crowdsift run` on a runner that keeps the state itself: Flink, Dataflow or Prism."""

import logging
import os
import re
import sys
from dataclasses import replace

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from crowdsift.inference.results import Results
from crowdsift.pipeline.brokers import open_feed, open_sink
from crowdsift.pipeline.brokers.beam_io import ReadAnswers, WriteResults, output_path
from crowdsift.pipeline.folder import claim
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.outputs import read_output
from crowdsift.pipeline.readers import read_answers
from crowdsift.pipeline.summary import summarise
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS
from crowdsift.transforms import AggregateAnswers

_FLINK_STREAMING = (
    "--checkpointing_interval=5000",
    # Otherwise the output of a bundle that a checkpoint ends waits for the stage's next input.
    # A source's start has no next input, so the job would run and never read.
    "--finish_bundle_before_checkpointing",
    # The source is polled, and the watermark moves, once a bundle. The spelling is Beam's.
    "--max_bundle_time_mills=100",
)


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
                results = Results({name: read_output(job.out, name) for name in OUTPUTS})
                print(summarise(results, job.out), file=sys.stderr)


def build_pipeline(job: Job) -> beam.Pipeline:
    arguments = [f"--runner={job.runner}"]
    if job.settings.live:
        arguments.append("--streaming")
        if _is_runner(job, "flink", "portable"):
            arguments += _FLINK_STREAMING
    # Beam says this of every option that only the job server knows. It says "Discarding" of one
    # that nobody knows.
    logging.getLogger(PipelineOptions.__module__).addFilter(
        lambda record: not record.getMessage().startswith("Unparseable argument")
    )
    try:
        pipeline = beam.Pipeline(options=PipelineOptions([*arguments, *job.beam_args]))
        answers = pipeline | "Read" >> ReadAnswers(job)
    except ValueError as error:  # how Beam refuses an option or a subscription's name
        raise InputError(str(error)) from None
    outputs = answers | "Aggregate" >> AggregateAnswers(job.settings, batches=True)
    _ = outputs._asdict() | "Write" >> WriteResults(job)
    return pipeline


def _run(job: Job) -> bool:
    """Returns whether it has waited for the job's end."""
    pipeline = build_pipeline(job)
    result = pipeline.run()
    print(f"submitted to {job.runner}", file=sys.stderr)
    if pipeline.options.view_as(StandardOptions).no_wait_until_finish:
        return False
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        # Flink's job server does not pass a cancellation on to the cluster.
        print("the job is still on the cluster: cancel it there", file=sys.stderr)
        raise
    except RuntimeError as error:
        if cause := re.search(r"InputError: (.*?)(?: \[while running.*)?$", str(error), re.M):
            raise InputError(cause[1]) from None
        raise OSError(str(error)) from None
    return True


def _check_fit(job: Job) -> None:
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
