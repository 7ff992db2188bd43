"""Read a small table that goes with the answers, such as gold, a codebook or truth."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import polars as pl

from crowdsift.pipeline.readers.containers import open_container
from crowdsift.pipeline.readers.decoders import split_blocks
from crowdsift.pipeline.readers.delimited import Rows, Splitter
from crowdsift.pipeline.readers.files import (
    HEAD_BYTES,
    TEXT_FORMATS,
    detect_format,
    open_input,
    text_blocks,
)
from crowdsift.pipeline.readers.header import column_names, find_header, unnamed_tail
from crowdsift.pipeline.readers.json_documents import as_json_lines
from crowdsift.pipeline.readers.options import DEFAULT_OPTIONS, ReadOptions
from crowdsift.pipeline.readers.tables import text_frame, without_filler
from crowdsift.schemas.checking import row_numbers
from crowdsift.schemas.columns import candidate_names
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.json_lines import filled_lines, load_objects
from crowdsift.schemas.values import as_text, value_text


def read_table(path: str, options: ReadOptions = DEFAULT_OPTIONS) -> pl.DataFrame:
    """Every column as stripped text under its own name, with null for an empty cell.

    A side table has nowhere to send a bad row, so one makes it unusable. Of `options`, only the
    encoding applies: the rest describe the answers.
    """
    options = ReadOptions(encoding=options.encoding)
    with open_input(path) as stream:
        input_format = detect_format(path, stream.peek(HEAD_BYTES), options)
        if input_format not in TEXT_FORMATS:
            table = open_container(stream, input_format, _is_header, options)
            chunks = [_no_rows(table.sample), *table.chunks(table.sample.columns)]
        elif input_format == "json":
            chunks = [_json_rows(as_json_lines(text_blocks(stream, options, whole_lines=False)))]
        elif input_format == "jsonl":
            chunks = [_json_rows(text_blocks(stream, options))]
        else:
            chunks = _csv_rows(text_blocks(stream, options), input_format)
        for refusal in chain.from_iterable(rows.refusals for rows in chunks):
            raise InputError(f"line {refusal.line}: {refusal.reason}")
    texts = [rows._replace(cells=pl.DataFrame(list(map(as_text, rows.cells)))) for rows in chunks]
    frame = pl.concat(without_filler(rows).cells for rows in texts)
    frame = frame.select(pl.all().str.strip_chars().replace("", None))
    return frame.drop(frame.columns[frame.width - unnamed_tail(frame.columns) :])


def _is_header(names: Sequence[str]) -> bool:
    return len(candidate_names(names, {})) >= 2


def _no_rows(frame: pl.DataFrame) -> Rows:
    return Rows(frame.clear(), row_numbers(1, 0))


def _csv_rows(blocks: Iterator[bytes], input_format: str) -> list[Rows]:
    first = next(blocks, b"")
    header = find_header(first, _is_header, input_format)
    if header is None:
        raise InputError("the file is empty")
    splitter = Splitter(header.separator, header.names, unnamed_tail(header.names))
    body, wanted = chain([first[header.start :]], blocks), dict.fromkeys(header.names, pl.String)
    rows = split_blocks(splitter, body, header.first_line, wanted)
    return [_no_rows(text_frame(header.names, [])), *rows]


def _json_rows(blocks: Iterable[bytes]) -> Rows:
    records, lines, refusals = load_objects(*filled_lines(b"".join(blocks), 1))
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    cells = [[value_text(record.get(key)) or "" for key in keys] for record in records]
    return Rows(text_frame(column_names(keys), cells), pl.Series(lines, dtype=pl.Int64), refusals)
