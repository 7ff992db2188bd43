"""The output files of a live run: appended to, and cut back to a known size after a crash."""

import io
import os
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

from crowdsift.inference.results import Results
from crowdsift.inference.workers.timing_sample import SAMPLED_TIMES
from crowdsift.pipeline.folder import move_file, replace_file
from crowdsift.pipeline.formats import column_names, read_rows, whole_length, write_table
from crowdsift.pipeline.outputs import TIMINGS_FILE, read_output, read_timings
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS, empty_frame, polars_schema, with_new_columns

_PART_ROWS = 50_000
_TIMINGS_EVERY_S = 5


class FilesSink:
    """`sizes` is what `sizes()` gave at the last checkpoint, or empty for a new run."""

    def __init__(self, directory: Path, file_format: str, sizes: dict[str, int]) -> None:
        kind = _ParquetParts if file_format == "parquet" else _AppendedFile
        self._files = {
            name: kind(directory / f"{name}.{file_format}", schema_name, sizes.get(name, 0))
            for name, schema_name in OUTPUTS.items()
        }
        self._directory = directory
        self._timings, self._timings_saved = [read_timings(directory)], 0.0

    def add_new_columns(self, note_sizes: Callable[[dict[str, int]], None]) -> None:
        """Rewrite the files that an earlier release began with fewer columns."""
        for file in self._files.values():
            file.add_new_columns(lambda: note_sizes(self.sizes()))

    def write(self, results: Results) -> None:
        for name, file in self._files.items():
            if len(frame := results[name]):
                file.append(frame)
        if len(timings := results["timings"]):
            self._timings.append(timings)
            if time.monotonic() > self._timings_saved + _TIMINGS_EVERY_S:
                self.save_timings()

    def sizes(self) -> dict[str, int]:
        return {name: file.size for name, file in self._files.items()}

    def save_timings(self) -> None:
        if len(self._timings) > 1:
            kept = recent_timings(pl.concat(self._timings))
            replace_file(self._directory / TIMINGS_FILE, _encoded(kept, "parquet"))
            # Reading them back drops the windows' buffers, which the text columns share.
            self._timings, self._timings_saved = [read_timings(self._directory)], time.monotonic()


def recent_timings(timings: pl.DataFrame) -> pl.DataFrame:
    """A task's answers come again at each revision; the last is kept."""
    timings = timings.tail(2 * SAMPLED_TIMES)
    latest = pl.struct("project", "task", "worker", "seconds").is_last_distinct()
    return timings.filter(latest).tail(SAMPLED_TIMES)


def written_rows(path: Path, size: int) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """An output's rows up to `size`, the finished rows after those, and the size with them."""
    name, file_format = path.stem, path.suffix[1:]
    if not path.exists() or (path.is_dir() and not any(path.glob("*.parquet"))):
        if size:
            raise _changed(path)
        return empty_frame(OUTPUTS[name]), empty_frame(OUTPUTS[name]), 0
    if path.is_file() and path.stat().st_size < size:
        raise _changed(path)
    rows = read_output(path.parent, name)
    count, whole = size, len(rows)
    if file_format != "parquet":
        data = path.read_bytes()
        count, whole = len(rows), whole_length(data, file_format)
        if size < whole:
            count = size and len(read_rows(data[:size], file_format, rows.schema))
    if whole < size:
        raise _changed(path)
    return rows[:count], rows[count:], whole


class _AppendedFile:
    """Its size is in bytes."""

    def __init__(self, path: Path, schema_name: str, size: int) -> None:
        self._path, self._schema_name, self.size = path, schema_name, size
        self._wider = path.with_name(f".{path.name}.wider")
        if self._wider.exists() and self._wider.stat().st_size == size:
            move_file(self._wider, path)
        if not size:
            header = _encoded(empty_frame(schema_name), path.suffix[1:], schema_name)
            replace_file(path, header)
            self.size = len(header)
        elif not path.exists() or path.stat().st_size < size:
            raise _changed(path)
        os.truncate(path, self.size)

    def add_new_columns(self, note_size: Callable[[], None]) -> None:
        """The wider file waits beside the old one until its size is noted.

        So after a crash, the noted size says which of the two counts.
        """
        file_format, schema = self._path.suffix[1:], polars_schema(self._schema_name)
        try:
            with self._path.open("rb") as file:
                if not 0 < len(column_names(file, file_format)) < len(schema):
                    return
        except (ValueError, EOFError):
            raise _changed(self._path) from None
        rows = read_output(self._path.parent, self._path.stem)
        content = _encoded(rows, file_format, self._schema_name)
        replace_file(self._wider, content)
        self.size = len(content)
        note_size()
        move_file(self._wider, self._path)

    def append(self, frame: pl.DataFrame) -> None:
        rows = _encoded(frame, self._path.suffix[1:], self._schema_name, header=False)
        with self._path.open("ab") as file:
            file.write(rows)
            file.flush()
            os.fsync(file.fileno())
        self.size += len(rows)


class _ParquetParts:
    """Parquet cannot be appended to, so this is a folder of parts, of which the last is rewritten.

    Its size is in rows, and each part is named after its first row.
    """

    def __init__(self, path: Path, schema_name: str, size: int) -> None:
        self._path, self._schema, self.size = path, polars_schema(schema_name), size
        path.mkdir(exist_ok=True)
        self._start, self._last = 0, empty_frame(schema_name)
        parts = sorted(path.glob("*.parquet"))
        if kept := [part for part in parts if int(part.stem) < size]:
            self._start = int(kept[-1].stem)
            self._last = pl.read_parquet(kept[-1].read_bytes()).head(size - self._start)
        if self._start + len(self._last) < size:
            raise _changed(path)
        for part in parts[max(len(kept), 1) :]:
            part.unlink()
        self._save()

    def add_new_columns(self, note_size: Callable[[], None]) -> None:
        """The size stays. The last part goes last, so that it shows whether all are done."""
        if self._last.width < len(self._schema):
            for part in sorted(self._path.glob("*.parquet")):
                self._last = with_new_columns(pl.read_parquet(part.read_bytes()), self._schema)
                replace_file(part, _encoded(self._last, "parquet"))

    def append(self, frame: pl.DataFrame) -> None:
        if len(self._last) >= _PART_ROWS:
            self._start, self._last = self.size, frame.clear()
        self._last = pl.concat([self._last, frame], rechunk=True)
        self.size += len(frame)
        self._save()

    def _save(self) -> None:
        replace_file(self._path / f"{self._start:012}.parquet", _encoded(self._last, "parquet"))


def _encoded(
    frame: pl.DataFrame, file_format: str, schema_name: str | None = None, header: bool = True
) -> bytes:
    buffer = io.BytesIO()
    write_table(frame, buffer, file_format, schema_name, header)
    return buffer.getvalue()


def _changed(path: Path) -> InputError:
    return InputError(
        f"{path} has lost rows since the run's checkpoint, so the run cannot resume."
        " Put it back, or add --overwrite to start again"
    )
