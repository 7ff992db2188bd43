"""The feeds and sinks that a job names. A client library is imported only if it is used."""

from pathlib import Path

from crowdsift.pipeline.brokers import open_feed, open_sink
from crowdsift.pipeline.feeds.finite import Backfill, StandardInput
from crowdsift.pipeline.feeds.followed import FollowedFiles
from crowdsift.pipeline.feeds.protocol import Feed, Sink
from crowdsift.pipeline.job import Job
from crowdsift.pipeline.readers import expand_inputs
from crowdsift.pipeline.readers.options import Note
from crowdsift.schemas.errors import InputError

_CANNOT_GROW = (".avro", ".parquet", ".gz", ".xlsx", ".xls")


def feeds(job: Job, private: Path, note: Note) -> list[Feed]:
    found: list[Feed] = []
    for path in job.files:
        if path == "-":
            found.append(StandardInput(job.reading))
        elif job.follow and "://" not in path and not path.lower().endswith(_CANNOT_GROW):
            found.append(FollowedFiles(path, job.reading, note))
        else:
            found += [Backfill(file, job.reading, note) for file in expand_inputs([path])]
    found += [open_feed(url, job) for url in job.brokers]
    if job.listen:
        try:
            from crowdsift.pipeline.feeds.webhook import Webhook
        except ModuleNotFoundError as error:
            raise InputError(f"--listen needs {error.name}: install the extra [webhook]") from None
        found.append(Webhook(*job.listen, private / "inbox.db", job.reading, note))
    return found


def sinks(job: Job) -> list[Sink]:
    return [open_sink(url, job) for url in job.sinks]
