"""Build a job's pipeline, submit it and wait for it."""

import logging
import os
import re
import sys
from dataclasses import replace

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    StandardOptions,
)

from crowdsift.pipeline.brokers import kafka_settings
from crowdsift.pipeline.cluster.cancel import (
    cancel_job,
    interrupt_held,
    marked_for_flink,
    wait_interruptibly,
)
from crowdsift.pipeline.cluster.checks import check_brokers, check_supported, is_runner
from crowdsift.pipeline.folder import claim
from crowdsift.pipeline.graph import add_job
from crowdsift.pipeline.graph.writing import output_path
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


def run_on_cluster(job: Job) -> None:
    check_supported(job)
    job = replace(job, files=tuple(map(_absolute, job.files)), out=job.out and _absolute(job.out))
    for path in job.files[:1]:  # a wrong option shows in the first file, before a job is paid for
        next(read_answers(path, job.reading), None)
    # Dataflow's workers are often the only ones that can reach the brokers.
    if not is_runner(job, "dataflow"):
        check_brokers(job)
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
    kafka_settings(job).refuse_secrets()  # whoever builds a graph, it must hold none
    arguments = [f"--runner={job.runner}"]
    if job.settings.live:
        arguments.append("--streaming")
        if is_runner(job, "flink", "portable"):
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
    flink = marked_for_flink(job, pipeline.options)
    result = None
    try:
        with interrupt_held():
            result = pipeline.run()
            print(f"submitted to {job.runner}", file=sys.stderr)
        if pipeline.options.view_as(StandardOptions).no_wait_until_finish:
            return False
        wait_interruptibly(result)
    except KeyboardInterrupt:
        print(cancel_job(job, result, flink), file=sys.stderr)
        raise
    except RuntimeError as error:
        if result is None:
            raise
        if cause := re.search(r"InputError: (.*?)(?: \[while running.*)?$", str(error), re.M):
            raise InputError(cause[1]) from None
        raise OSError(str(error)) from None
    return True


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)
