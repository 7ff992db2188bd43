"""Tables in binary files: Parquet, Avro and Excel."""

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import fastavro
import polars as pl

from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.header import SAMPLE_ROWS, Recogniser, column_names, header_index
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.checking import row_numbers
from crowdsift.schemas.columns import list_names
from crowdsift.schemas.errors import InputError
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
    import pyarrow.parquet as parquet  # Polars would hold a remote file whole in memory

    is_file = stream.seekable() and not hasattr(stream.raw, "myfileobj")
    with _damage_refused("Parquet"):
        file = parquet.ParquetFile(stream if is_file else io.BytesIO(stream.read()))
        first = next(file.iter_batches(SAMPLE_ROWS), file.schema_arrow.empty_table())
        sample = pl.DataFrame(first)

    def chunks(wanted: Collection[str]) -> Iterator[Rows]:
        row = 1
        with _damage_refused("Parquet"):
            for batch in file.iter_batches(CHUNK_ROWS, columns=list(wanted)):
                yield Rows(pl.DataFrame(batch), row_numbers(row, batch.num_rows))
                row += batch.num_rows

    return Container(sample, chunks)


def _open_avro(stream: io.BufferedReader) -> Container:
    with _damage_refused("Avro"):
        reader = fastavro.reader(stream)
        names = [field["name"] for field in reader.writer_schema["fields"]]

    def read() -> pl.DataFrame:
        with _damage_refused("Avro"):
            records = list(islice(reader, CHUNK_ROWS))
            cells = {name: [value_text(record[name]) for record in records] for name in names}
            return pl.DataFrame(cells, dict.fromkeys(names, pl.String))

    first = read()

    def chunks(wanted: Collection[str]) -> Iterator[Rows]:
        row, frame = 1, first
        while frame.height:
            yield Rows(frame, row_numbers(row, frame.height))
            row, frame = row + frame.height, read()

    return Container(first.head(SAMPLE_ROWS), chunks)


def _open_workbook(content: bytes, recognise: Recogniser, sheet: str | None) -> Container:
    """The named sheet, or the only one with data, or the only one with known columns."""
    import fastexcel

    with _damage_refused("Excel"):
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


def _below_header(grid: pl.DataFrame, recognise: Recogniser) -> Rows | None:
    top = [[(cell or "").strip() for cell in row] for row in grid.head(SAMPLE_ROWS).rows()]
    filled = [index for index, row in enumerate(top) if any(row)]
    if not filled:
        return None
    index = filled[header_index([top[i] for i in filled], recognise)]
    cells = grid.slice(index + 1)
    cells.columns = column_names(top[index])
    return Rows(cells, row_numbers(index + 2, cells.height))
