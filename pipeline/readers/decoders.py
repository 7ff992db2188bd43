"""Decoders for blocks of whole lines. Finished files and followed ones share them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crowdsift.pipeline.readers.delimited import Rows, Splitter
from crowdsift.pipeline.readers.header import Header, unnamed_tail
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.pipeline.readers.tables import TableChecker, text_frame
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.json_lines import parse_json_lines
from crowdsift.schemas.records import Parsed


class CsvDecoder:
    def __init__(self, source: str, header: Header, options: ReadOptions) -> None:
        self.checker = TableChecker(source, text_frame(header.names, header.sample), options)
        self.wanted = self.checker.layout.wanted
        optional = max(self.checker.layout.optional, unnamed_tail(header.names))
        self.splitter = Splitter(header.separator, header.names, optional)

    def complete(self, block: bytes) -> int:
        return self.splitter.split(block, 1, self.wanted, False)[1] if b'"' in block else len(block)

    def decode(self, block: bytes, first_line: int) -> Checked:
        return self.checker.check(self.splitter.split(block, first_line, self.wanted)[0], live=True)


class JsonDecoder:
    def __init__(self, source: str, options: ReadOptions) -> None:
        self.source = source
        self.options = options

    def parse(self, block: bytes, first_line: int) -> Parsed:
        return parse_json_lines(block, first_line, self.options.columns)

    def complete(self, block: bytes) -> int:
        return len(block)

    def decode(self, block: bytes, first_line: int) -> Checked:
        return self.parse(block, first_line).check(self.source, self.options.spelling)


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
            line += rows.lines.len() if rows.stripped else pending.count(b"\n", 0, taken)
            pending = pending[taken:]
    if pending:
        yield splitter.split(pending, line, wanted)[0]
