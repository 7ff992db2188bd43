"""Read a finished file of answers, in chunks."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from crowdsift.pipeline.readers.containers import open_container
from crowdsift.pipeline.readers.decoders import CsvDecoder, JsonDecoder, count_lines, split_blocks
from crowdsift.pipeline.readers.files import (
    HEAD_BYTES,
    TEXT_FORMATS,
    detect_format,
    open_input,
    source_name,
    text_blocks,
)
from crowdsift.pipeline.readers.header import find_header
from crowdsift.pipeline.readers.json_documents import as_json_lines
from crowdsift.pipeline.readers.layouts import describe_mapping
from crowdsift.pipeline.readers.options import DEFAULT_OPTIONS, Note, ReadOptions, ignore_note
from crowdsift.pipeline.readers.tables import TableChecker, is_answer_header
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.columns import list_names, require_columns
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.records import unique_names


def read_answers(
    path: str, options: ReadOptions = DEFAULT_OPTIONS, note: Note = ignore_note
) -> Iterator[Checked]:
    """The file's answers and rejected records, in order. Raises InputError if it is unusable."""
    source = source_name(path)

    def tell(*facts: str) -> None:
        for fact in filter(None, facts):
            note(fact)

    has_rows = False
    with open_input(path) as stream:
        input_format = detect_format(path, stream.peek(HEAD_BYTES), options)
        if input_format not in TEXT_FORMATS:
            chunks = _read_container(stream, input_format, source, options, tell)
        elif input_format == "json":
            blocks = as_json_lines(text_blocks(stream, options, whole_lines=False))
            chunks = _read_json(blocks, source, options, tell)
        elif input_format == "jsonl":
            chunks = _read_json(text_blocks(stream, options), source, options, tell)
        else:
            chunks = _read_csv(text_blocks(stream, options), input_format, source, options, tell)
        for checked in chunks:
            if checked.answers.height or checked.rejected.height:
                has_rows = True
                yield checked
    if not has_rows:
        is_json = input_format.startswith("json")
        note(f"{source} has " + ("no answers" if is_json else "a header and no rows of answers"))


def _read_csv(
    blocks: Iterator[bytes],
    input_format: str,
    source: str,
    options: ReadOptions,
    tell: Callable[..., None],
) -> Iterator[Checked]:
    first = next(blocks, b"")
    header = find_header(first, partial(is_answer_header, options=options), input_format)
    if header is None:
        raise InputError("the file is empty")
    decoder = CsvDecoder(source, header, options)
    body = chain([first[header.start :]], blocks)
    for rows in split_blocks(decoder.splitter, body, header.first_line, decoder.wanted):
        yield decoder.checker.check(rows)
    tell(*decoder.checker.facts())


def _read_container(
    stream: io.BufferedReader,
    input_format: str,
    source: str,
    options: ReadOptions,
    tell: Callable[..., None],
) -> Iterator[Checked]:
    table = open_container(
        stream, input_format, partial(is_answer_header, options=options), options
    )
    checker = TableChecker(source, table.sample, options)
    for rows in table.chunks(checker.layout.wanted):
        yield checker.check(rows)
    tell(*checker.facts())


def _read_json(
    blocks: Iterable[bytes], source: str, options: ReadOptions, tell: Callable[..., None]
) -> Iterator[Checked]:
    decoder, spelling = JsonDecoder(source, options), options.spelling
    fields: set[str] = set()
    keys: set[str] = set()
    line, first_refusal = 1, None
    for block in blocks:
        parsed = decoder.parse(block, line)
        line += count_lines(block)
        fields.update(parsed.events.columns)
        keys.update(parsed.keys)
        first_refusal = first_refusal or next(iter(parsed.refusals), None)
        if keys and not fields & {"task", "worker", "deleted"}:
            break
        spelling = spelling.settled_by(parsed.events)
        yield parsed.check(source, spelling)
    if export := decoder.export:
        if export.wanted and not export.questions:
            found = list_names(list(export.names))
            raise InputError(f"no field {export.wanted!r} for the label. Found: {found}")
        tell(export.description())
    elif keys:
        require_columns(fields, sorted(keys), options.columns)
        names = unique_names(tuple(sorted(keys)), tuple(options.columns.items()))
        tell(describe_mapping(names or {}))
    elif first_refusal:
        raise InputError(f"no record is usable. Line {first_refusal.line}: {first_refusal.reason}")
