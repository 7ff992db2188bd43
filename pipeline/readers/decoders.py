"""Decoders for blocks of whole lines. Finished files and followed ones share them."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from crowdsift.pipeline.readers.delimited import Rows, Splitter
from crowdsift.pipeline.readers.header import Header, unnamed_tail
from crowdsift.pipeline.readers.json_platforms import JSON_PLATFORMS
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.pipeline.readers.submissions import SubmissionReader
from crowdsift.pipeline.readers.tables import TableChecker, text_frame
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.json_lines import load_objects, parse_json_lines
from crowdsift.schemas.records import Parsed


class CsvDecoder:
    def __init__(self, source: str, header: Header, options: ReadOptions) -> None:
        self.checker = TableChecker(source, text_frame(header.names, header.sample), options)
        self.wanted = self.checker.layout.wanted
        optional = self.checker.layout.optional + unnamed_tail(header.names)
        self.splitter = Splitter(header.separator, header.names, optional)

    def complete(self, block: bytes) -> int:
        return self.splitter.split(block, 1, self.wanted, False)[1] if b'"' in block else len(block)

    def decode(self, block: bytes, first_line: int) -> Checked:
        return self.checker.check(self.splitter.split(block, first_line, self.wanted)[0], live=True)


class JsonDecoder:
    """Plain events, or a platform's records if the file's first record is one."""

    def __init__(self, source: str, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.export: SubmissionReader | None = None
        self._is_known = bool(options.columns.keys() - {"label"})

    def parse(self, block: bytes, first_line: int) -> Parsed:
        if not self._is_known and (record := _first_record(block)) is not None:
            self._is_known = True
            for platform in JSON_PLATFORMS:
                if platform.recognises(record) and not record.keys() >= {"task", "worker"}:
                    wanted = self.options.columns.get("label")
                    self.export = SubmissionReader(platform, self.source, wanted)
        if self.export:
            return self.export.parse(block, first_line)
        return parse_json_lines(block, first_line, self.options.columns)

    def complete(self, block: bytes) -> int:
        return len(block)

    def decode(self, block: bytes, first_line: int) -> Checked:
        return self.parse(block, first_line).check(self.source, self.options.spelling)


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _first_record(block: bytes) -> dict[str, Any] | None:
    for line in io.BytesIO(block):
        for record in load_objects([line], [0])[0]:
            return record
    return None


def split_blocks(
    splitter: Splitter, blocks: Iterable[bytes], line: int, wanted: Mapping[str, Any]
) -> Iterator[Rows]:
    """A finished file's rows. A quoted cell may run from one block into the next."""
    pending = b""
    for block in blocks:
        if not block.isascii():
            block.decode()  # The wrong encoding spoils the whole file, not just these rows.
        pending += block
        if pending:
            rows, taken = splitter.split(pending, line, wanted, final=False)
            yield rows
            line += count_lines(pending[:taken])
            pending = pending[taken:]
    if pending:
        yield splitter.split(pending, line, wanted)[0]
