"""Tables in binary files: Parquet, Avro and Excel."""

import fnmatch
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import fastavro
import polars as pl

from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.files import BLOCK_BYTES
from crowdsift.pipeline.readers.header import SAMPLE_ROWS, Recogniser, column_names, header_index
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.avro_columns import flat_fields, read_flat
from crowdsift.schemas.checking import row_numbers
from crowdsift.schemas.columns import list_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_SHEET_CELLS
from crowdsift.schemas.values import value_text

CHUNK_ROWS = 500_000


class Container(NamedTuple):
    sample: pl.DataFrame  # the first rows, with every column
    chunks: Callable[[Collection[str]], Iterator[Rows]]  # all rows, with at least these columns


def open_container(
    stream: io.BufferedReader, input_format: str, recognise: Recogniser, options: ReadOptions
) -> Container:
    if input_format == "excel":
        return _open_workbook(stream.read(), recognise, options.sheet)
    return _open_parquet(stream) if input_format == "parquet" else _open_avro(stream)


@contextmanager
def _damage_refused(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # each library has many kinds
        cause = (str(error) or type(error).__name__).splitlines()[0][:200]
        raise InputError(f"not a readable {kind} file: {cause}") from None


def _open_parquet(stream: io.BufferedReader) -> Container:
    import pyarrow.parquet as parquet  # Polars' reader can abort the process on a damaged file.

    can_jump = stream.seekable() and not isinstance(stream.raw, gzip.GzipFile)

    def as_frame(batch: Any) -> pl.DataFrame:
        batch.validate(full=True)
        return pl.DataFrame(batch)

    with _damage_refused("Parquet"):
        file = parquet.ParquetFile(stream if can_jump else io.BytesIO(stream.read()))
        first = next(file.iter_batches(SAMPLE_ROWS), None)
        sample = as_frame(file.read() if first is None else first)

    def frames(wanted: Collection[str]) -> Iterator[pl.DataFrame]:
        with _damage_refused("Parquet"):
            yield from map(as_frame, file.iter_batches(CHUNK_ROWS, columns=list(wanted)))

    return Container(sample, lambda wanted: _numbered(frames(wanted)))


def _open_avro(stream: io.BufferedReader) -> Container:
    frames = _avro_frames(stream)
    first = next(frames)
    return Container(first.head(SAMPLE_ROWS), lambda wanted: _numbered(chain([first], frames)))


def _avro_frames(stream: io.BufferedReader) -> Iterator[pl.DataFrame]:
    """At least one frame. fastavro reads the header and the codec, and any record that is odd."""
    with _damage_refused("Avro"):
        reader: Any = fastavro.block_reader(stream)
        schema = reader.writer_schema
        if not isinstance(schema, dict) or not schema.get("fields"):
            raise InputError("the Avro file does not hold records with fields")
        fields, names = flat_fields(schema), [field["name"] for field in schema["fields"]]

        def read(blocks: list[Any]) -> pl.DataFrame:
            bodies = [(block.num_records, block.bytes_.getvalue()) for block in blocks]
            if fields and (frame := read_flat(fields, bodies)) is not None:
                return frame
            records = list(chain.from_iterable(blocks))
            cells = {name: [value_text(record[name]) for record in records] for name in names}
            return pl.DataFrame(cells, dict.fromkeys(names, pl.String))

        blocks, rows, size = [], 0, 0
        for block in reader:
            length = len(block.bytes_.getvalue())
            if not 0 <= block.num_records <= length:
                raise ValueError("a block claims more records than it has bytes")
            blocks.append(block)
            rows, size = rows + block.num_records, size + length
            if rows >= CHUNK_ROWS or size >= BLOCK_BYTES:
                yield read(blocks)
                blocks, rows, size = [], 0, 0
        yield read(blocks)


def _numbered(frames: Iterable[pl.DataFrame]) -> Iterator[Rows]:
    row = 1
    for frame in frames:
        yield Rows(frame, row_numbers(row, frame.height))
        row += frame.height


def _open_workbook(content: bytes, recognise: Recogniser, sheet: str | None) -> Container:
    """The named sheet, or the only one with data, or the only one with known columns."""
    import fastexcel

    with _damage_refused("Excel"):
        _check_sheet_sizes(content)
        workbook = fastexcel.read_excel(content)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(f"no sheet {sheet!r}. Found: {list_names(workbook.sheet_names)}")
        tables = {}
        for name in workbook.sheet_names if sheet is None else [sheet]:
            grid = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if rows := _below_header(grid.to_polars(), recognise):
                tables[name] = rows
    known = [name for name, rows in tables.items() if recognise(rows.cells.columns)] or [*tables]
    if len(known) > 1:
        raise InputError(f"several sheets have data: {list_names(known)}. Pick one with --sheet")
    if not known:
        raise InputError("the workbook is empty")
    table = tables[known[0]]
    return Container(table.cells.head(SAMPLE_ROWS), lambda wanted: iter([table]))


def _check_sheet_sizes(content: bytes) -> None:
    """A sheet is loaded as a full grid, so one stray cell in a far corner can take all memory."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:(([A-Z]+)(\d+))"', sheet.read(4096))
            if corner:
                width = reduce(lambda total, letter: 26 * total + letter - ord("@"), corner[2], 0)
                if width * int(corner[3]) > MAX_SHEET_CELLS:
                    raise InputError(
                        f"a sheet reaches cell {corner[1].decode()}, which makes more than "
                        f"{MAX_SHEET_CELLS:,} cells. Delete its unused rows or save it as CSV"
                    )


def _below_header(grid: pl.DataFrame, recognise: Recogniser) -> Rows | None:
    top = [[(cell or "").strip() for cell in row] for row in grid.head(SAMPLE_ROWS).rows()]
    filled = [index for index, row in enumerate(top) if any(row)]
    if not filled:
        return None
    index = filled[header_index([top[i] for i in filled], recognise)]
    cells = grid.slice(index + 1)
    cells.columns = column_names(top[index])
    return Rows(cells, row_numbers(index + 2, cells.height))
