"""A job's graph: the readers and writers as Beam transforms, around `AggregateAnswers`."""

import apache_beam as beam

from crowdsift.pipeline.graph.reading import ReadAnswers
from crowdsift.pipeline.graph.writing import WriteResults
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError
from crowdsift.transforms.aggregate import SHARDS, AggregateAnswers
from crowdsift.transforms.transport import Transport


def add_job(
    pipeline: beam.Pipeline, job: Job, shards: int = SHARDS, spool: str | None = None
) -> None:
    """The whole graph, which is the same on every runner."""
    try:
        answers = pipeline | "Read" >> ReadAnswers(job)
    except ValueError as error:  # how Beam refuses a subscription's name
        raise InputError(str(error)) from None
    aggregate = AggregateAnswers(
        job.settings, shards=shards, batches=True, timings=bool(job.out), spool=spool
    )
    _ = (answers | "Aggregate" >> aggregate)._asdict() | "Write" >> WriteResults(
        job, Transport(spool)
    )
