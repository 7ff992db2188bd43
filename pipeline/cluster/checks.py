"""What can be found wrong with a cluster's job before it is paid for."""

import sys

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
)

from crowdsift.pipeline.brokers import kafka_settings, open_feed, open_sink
from crowdsift.pipeline.brokers.kafka_settings import MissingInputError
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError


def check_supported(job: Job) -> None:
    kafka_settings(job).refuse_secrets()
    if job.follow or job.listen or "-" in job.files:
        raise InputError(
            f"--follow, --listen and standard input are for a local run. On {job.runner},"
            " read files, Kafka or Pub/Sub"
        )
    if job.settings.live and job.out:
        raise InputError(f"a live job on {job.runner} writes to brokers: give --sink, not --out")
    if any(url.startswith("pubsub:") for url in job.brokers) and not is_runner(job, "dataflow"):
        raise InputError(f"Beam reads Pub/Sub on Dataflow, and not on {job.runner}")


def check_brokers(job: Job) -> None:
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


def is_runner(job: Job, *names: str) -> bool:
    return job.runner.lower().removesuffix("runner") in names
