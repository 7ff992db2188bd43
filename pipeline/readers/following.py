"""Decode a file that is still being written."""

from dataclasses import dataclass

from crowdsift.pipeline.readers.decoders import CsvDecoder, JsonDecoder
from crowdsift.pipeline.readers.files import detect_format, naming
from crowdsift.pipeline.readers.header import find_header
from crowdsift.pipeline.readers.options import DEFAULT_OPTIONS, ReadOptions
from crowdsift.pipeline.readers.tables import is_answer_header
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.json_lines import BYTE_ORDER_MARK

_TITLE_LINES = 20


@dataclass(frozen=True)
class LineDecoder:
    start: int  # the byte offset of the first record
    first_line: int  # and its line number
    _decoder: CsvDecoder | JsonDecoder
    _options: ReadOptions

    def complete(self, block: bytes) -> int:
        """How many leading bytes are whole records. The rest must wait for more."""
        lines = block[: block.rfind(b"\n") + 1]
        text = _as_utf8(lines, self._options)
        return _same_place(lines, text, self._decoder.complete(text))

    def decode(self, block: bytes, first_line: int) -> Checked:
        """Decode whole records. Never raises for bad content."""
        return self._decoder.decode(_as_utf8(block, self._options), first_line)


def line_decoder(
    path: str, head: bytes, options: ReadOptions = DEFAULT_OPTIONS
) -> LineDecoder | None:
    """A decoder for the file that starts with `head`, or None until its header is whole."""
    with naming(path):
        if ",\n".encode(options.encoding).removeprefix(BYTE_ORDER_MARK) != b",\n":
            raise InputError(f"a file in {options.encoding} cannot be followed. Write it in UTF-8")
        mark = len(BYTE_ORDER_MARK) if head.startswith(BYTE_ORDER_MARK) else 0
        lines = head[mark : head.rfind(b"\n") + 1]
        input_format = (
            "gzip" if head.startswith(b"\x1f\x8b") else detect_format(path, head, options)
        )
        if input_format not in ("csv", "tsv", "jsonl"):
            raise InputError(f"only JSON Lines, CSV and TSV can be followed, not {input_format}")
        if not lines.strip():
            return None
        if input_format == "jsonl":
            return LineDecoder(mark, 1, JsonDecoder(path, options), options)

        text = _as_utf8(lines, options)
        header = find_header(text, lambda n: is_answer_header(n, options), input_format, False)
        if header is None:
            return None
        try:
            decoder = CsvDecoder(path, header, options)
        except InputError:
            width = len(header.names)
            is_table = width > 2 and any(len(row) == width for row in header.sample)
            if is_table or len(header.sample) >= _TITLE_LINES:
                raise
            return None  # So far it may be a title.
        if not header.sample and not decoder.checker.layout.keeps_text:
            return None  # It takes rows to tell which of an export's columns are answers.
        start = mark + _same_place(lines, text, header.start)
        return LineDecoder(start, header.first_line, decoder, options)


def _as_utf8(block: bytes, options: ReadOptions) -> bytes:
    if options.is_utf8:
        return block
    # Bytes that the encoding lacks stay invalid, so that their rows are refused.
    return block.decode(options.encoding, "surrogateescape").encode(errors="surrogatepass")


def _same_place(original: bytes, text: bytes, offset: int) -> int:
    """Where the line at `offset` in `text` starts in the bytes that it was decoded from."""
    place = len(original)
    for _ in range(text.count(b"\n", offset)):
        place = original.rfind(b"\n", 0, place - 1) + 1
    return place
