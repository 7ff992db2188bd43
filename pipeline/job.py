"""Everything that `crowdsift run` was asked to do."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import VERSION
from crowdsift.pipeline.readers import ReadOptions

BROKER_SCHEMES = ("kafka://", "pubsub://")
LOCAL_RUNNER = "DirectRunner"


@dataclass(frozen=True)
class Job:
    settings: Settings
    out: str | None
    files: tuple[str, ...] = ()  # paths, or patterns if they are followed
    follow: bool = False
    brokers: tuple[str, ...] = ()
    listen: tuple[str, int] | None = None
    sinks: tuple[str, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)
    output_format: str = "csv"
    message_format: str = "json"
    kafka_config: str | None = None  # read by whoever connects
    # These may hold secrets.
    kafka_options: Mapping[str, str] = field(default_factory=dict, repr=False)
    beam_args: tuple[str, ...] = field(default=(), repr=False)
    runner: str = LOCAL_RUNNER
    overwrite: bool = False

    @property
    def reads_only_local_files(self) -> bool:
        return not any("://" in path for path in self.files)

    def manifest(self) -> dict[str, Any]:
        """What makes this run differ from another. It holds no secret."""
        files = [
            path if path == "-" or "://" in path else os.path.abspath(path) for path in self.files
        ]
        settings = {
            name: _digest(value) if isinstance(value, pl.DataFrame) else value
            for name, value in vars(self.settings).items()
        }
        settings |= asdict(self.reading) | {
            "output_format": self.output_format,
            "message_format": self.message_format,
            "sinks": self.sinks,
        }
        inputs = [*files, *self.brokers, *(["webhook"] if self.listen else [])]
        versions = [] if self.settings.live else list(map(_version, files))
        identity = {"inputs": inputs, "versions": versions, "settings": settings}
        return {"format": 1, "state": VERSION, **identity}


def _digest(table: pl.DataFrame) -> str:
    return hashlib.sha256(table.write_csv().encode()).hexdigest()[:16]


def _version(path: str) -> list[int] | None:
    """None if there is no telling whether the input has changed."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]
