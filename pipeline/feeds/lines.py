"""Whole records from bytes that arrive in pieces."""

from dataclasses import dataclass, field

from crowdsift.pipeline.readers import LineDecoder, ReadOptions, line_decoder
from crowdsift.pipeline.readers.files import source_name
from crowdsift.schemas.checking import Checked
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_RECORD_BYTES
from crowdsift.schemas.rejection import Refusal, rejected_frame
from crowdsift.schemas.views import empty_frame


@dataclass
class Lines:
    """`offset` and `line` are where the first record that has not been returned starts."""

    path: str
    options: ReadOptions
    offset: int = 0
    line: int = 1
    skipping: bool = False  # the rest of a line that was too long
    decoder: LineDecoder | None = None
    waiting: bytes = field(default=b"", repr=False)

    def feed(self, data: bytes, last: bool = False) -> list[Checked]:
        """`last` says that no more will come, so that an unfinished line is a record."""
        self.waiting += data
        if last and self.waiting and not self.waiting.endswith(b"\n"):
            self.waiting += b"\n"
        if self.decoder is None and not self._find_header():
            return []
        assert self.decoder is not None
        if self.skipping:
            end = self.waiting.find(b"\n") + 1
            self.skipping = not end
            self._consume(end or len(self.waiting))
        line = self.line
        if size := len(self.waiting) if last else self.decoder.complete(self.waiting):
            return [self.decoder.decode(self._consume(size), line)]
        if len(self.waiting) <= MAX_RECORD_BYTES:
            return []
        self.skipping = True
        refusal = Refusal(line, f"the record is longer than {MAX_RECORD_BYTES} bytes", self.waiting)
        return [Checked(empty_frame("answer"), rejected_frame(source_name(self.path), [refusal]))]

    def _find_header(self) -> bool:
        self.decoder = line_decoder(self.path, self.waiting, self.options)
        if self.decoder is None:
            if len(self.waiting) > MAX_RECORD_BYTES:
                raise InputError(f"{self.path} has no header in its first {MAX_RECORD_BYTES} bytes")
            return False
        self._consume(self.decoder.start)
        self.line = self.decoder.first_line
        return True

    def _consume(self, size: int) -> bytes:
        block, self.waiting = self.waiting[:size], self.waiting[size:]
        self.offset += size
        self.line += block.count(b"\n")
        return block
