"""Split CSV and TSV text into rows, each with its real line number.

Polars reads the lines that are proven regular. It cannot report a bad row, pads short ones and
lets a stray quote swallow its neighbours, so every other line is split here.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from crowdsift.schemas.checking import row_numbers
from crowdsift.schemas.json_lines import NOT_UTF8, TOO_LONG, text_lines
from crowdsift.schemas.limits import MAX_RECORD_BYTES
from crowdsift.schemas.rejection import SECRET_NAME, Refusal

_STRAY_QUOTE = "a quote is not closed, or text follows its closing quote"
_WIDEST_PATTERN = 500  # Polars refuses to compile the pattern for much wider rows


class Rows(NamedTuple):
    cells: pl.DataFrame
    lines: pl.Series
    refusals: Sequence[Refusal] = ()
    stripped: bool = False  # no cell has outer spaces


class _Record(NamedTuple):
    cells: list[bytes] | None  # None for a stray quote
    end: int


class Splitter:
    """Splits rows of `names`, of which the last `optional` may be left off."""

    def __init__(self, separator: str, names: Sequence[str], optional: int = 0) -> None:
        self.separator = separator
        self.names = list(names)
        self.fewest = len(names) - optional
        self._most = 2 * len(names) or _WIDEST_PATTERN  # cells, before a quote counts as stray
        self._separator = separator.encode()
        self._has_secrets = any(map(SECRET_NAME.search, names))
        mark = re.escape(self._separator)
        # Tab-separated files are often written with no quoting, so a cell may be `"Hi" he said`.
        loose = rb'|(?:[^"\t\n]*+"[^"\t\n]*+")++[^"\t\n]*+' if separator == "\t" else b""
        self._cell = re.compile(
            rb'(?: *+"((?:[^"]++|"")*+)" *+\r*+|((?! *")[^%b\n]*+%b))(%b|\n|\Z)'
            % (mark, loose, mark)
        )
        self._open_cell = re.compile(rb' *+"(?:[^"]++|"")*+\Z')

    def record(self, block: bytes, start: int, final: bool = True) -> _Record | None:
        """The record at `start`, or None if its quoted cell may go on in the next block."""
        line_end = block.find(b"\n", start) + 1 or len(block)
        if block.find(b'"', start, line_end) < 0:
            return _Record(block[start:line_end].rstrip(b"\r\n").split(self._separator), line_end)
        cells, at = [], start
        while match := self._cell.match(block, at):
            quoted, plain, ending = match.groups()
            cells.append(plain if quoted is None else quoted.replace(b'""', b'"'))
            at = match.end()
            if at > line_end and (len(cells) > self._most or self._swallows_rows(block, start, at)):
                break
            if ending != self._separator:
                return _Record([cell.replace(b"\r\n", b"\n").rstrip(b"\r") for cell in cells], at)
        else:
            may_go_on = not final and len(block) - start <= MAX_RECORD_BYTES
            is_open = may_go_on and self._open_cell.match(block, at)
            if is_open and not self._swallows_rows(block, start, len(block)):
                return None
        return _Record(None, line_end)

    def split(
        self, block: bytes, first_line: int, wanted: Mapping[str, Any], final: bool = True
    ) -> tuple[Rows, int]:
        """The `wanted` columns of the block's rows, and how many bytes those rows take.

        A column's type is a hint: if any value does not fit it, the column comes as text.
        """
        if rows := self._split_unquoted(block, first_line, wanted):
            return rows, len(block)
        data = np.frombuffer(block, np.uint8)
        starts = np.concatenate([[0], np.flatnonzero(data[:-1] == ord("\n")) + 1, [len(block)]])
        regular = self._regular_lines(block, starts)
        records, refusals, taken = self._split_irregular(block, first_line, starts, regular, final)

        texts = dict.fromkeys(wanted, pl.String)
        places = {name: self.names.index(name) for name in wanted}
        cells = {name: [row[i] or None for row in records.values()] for name, i in places.items()}
        frame, lines = pl.DataFrame(cells, texts), pl.Series("line", list(records), pl.Int64)
        if regular.any():
            edges = starts[np.flatnonzero(np.diff(regular, prepend=False, append=False))].tolist()
            joined = b"".join(block[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
            lines = pl.Series("line", np.flatnonzero(regular) + first_line).append(lines)
            if records:
                order = lines.arg_sort()
                frame, lines = pl.concat([self._read(joined, texts), frame])[order], lines[order]
            else:
                frame = self._read(joined, wanted)
        return Rows(frame, lines, refusals), taken

    def _split_irregular(
        self, block: bytes, first_line: int, starts: np.ndarray, regular: np.ndarray, final: bool
    ) -> tuple[dict[int, list[str]], list[Refusal], int]:
        """Cells by line, refusals and bytes taken. Lines inside a cell leave `regular`."""
        records: dict[int, list[str]] = {}
        refusals: list[Refusal] = []
        end = 0
        for index in np.flatnonzero(~regular & ~_blank_lines(block, starts)).tolist():
            start, line_end = starts[index : index + 2].tolist()
            if start < end:
                continue
            record = self.record(block, start, final)
            if record is None:
                regular[index:] = False
                return records, refusals, start
            end = record.end
            try:
                if cells := self._fit(record, start):
                    records[first_line + index] = cells
            except ValueError as error:
                if end - start > MAX_RECORD_BYTES or self._looks_like_rows(block, line_end, end, 1):
                    end = line_end  # The lines that a quote took in get their own chance.
                text = None if self._has_secrets else block[start:end]
                refusals.append(Refusal(first_line + index, str(error), text))
            if end > line_end:
                regular[index : starts.searchsorted(end)] = False
        return records, refusals, len(block)

    def _split_unquoted(
        self, block: bytes, first_line: int, wanted: Mapping[str, Any]
    ) -> Rows | None:
        """The usual case, proven by the order of separators and line ends alone."""
        width = len(self.names)
        if b'"' in block or not block.endswith(b"\n") or len(block) > MAX_RECORD_BYTES or width < 2:
            return None
        data = np.frombuffer(block, np.uint8)
        count = np.count_nonzero(data == ord("\n"))
        if np.count_nonzero(data == ord(self.separator)) != count * (width - 1):
            return None
        try:  # With the total right, a short row implies a long one, which Polars refuses.
            frame = self._read(block, wanted, every_column=True)
        except pl.exceptions.PolarsError:
            return None
        spaces = b" \t\r\v\f".replace(self._separator, b"")
        stripped = block.isascii() and not any(space in block for space in spaces)
        return Rows(frame, row_numbers(first_line, frame.height), (), stripped)

    def _regular_lines(self, block: bytes, starts: np.ndarray) -> np.ndarray:
        """Which lines are a whole, well-quoted row of the right width."""
        count = len(starts) - 1
        if not block or not 1 < len(self.names) <= _WIDEST_PATTERN:
            return np.zeros(count, bool)
        mark = pl.escape_regex(self.separator)
        cell = rf'(?:"(?:[^"\r\x{{fffd}}]|"")*"|[^"\r\x{{fffd}}{mark}]*)'
        row = rf"^{cell}(?:{mark}{cell}){{{max(self.fewest, 2) - 1},{len(self.names) - 1}}}$"
        lines = text_lines(block if block.isascii() else block.decode(errors="replace").encode())
        regular = lines.to_frame().lazy().select(pl.first().str.contains(row)).collect()
        return regular.to_series().to_numpy() & (np.diff(starts) <= MAX_RECORD_BYTES)

    def _read(
        self, text: bytes, wanted: Mapping[str, Any], every_column: bool = False
    ) -> pl.DataFrame:
        # With a header of our own, Polars infers nothing from the first row or its first bytes.
        keys = {name: f"c{index}" for index, name in enumerate(self.names)}
        source = self.separator.join(keys.values()).encode() + b"\n" + text

        def read(types: Mapping[str, Any]) -> pl.DataFrame:
            schema = {key: types.get(name, pl.String) for name, key in keys.items()}
            rows = pl.scan_csv(source, separator=self.separator, schema=schema)
            frame = (rows if every_column else rows.select(map(keys.get, wanted))).collect()
            return pl.DataFrame([frame[keys[name]].alias(name) for name in wanted])

        try:
            return read(wanted)
        except pl.exceptions.ComputeError:
            return read({})

    def _fit(self, record: _Record, start: int) -> list[str]:
        """The row's cells, one for each name, or none for a blank row."""
        if record.end - start > MAX_RECORD_BYTES:
            raise ValueError(TOO_LONG)
        if record.cells is None:
            raise ValueError(_STRAY_QUOTE)
        try:
            cells = [cell.decode() for cell in record.cells]
        except UnicodeDecodeError:
            raise ValueError(NOT_UTF8) from None
        width = len(self.names)
        if not any(map(str.strip, cells)):
            return []
        if len(cells) < self.fewest or any(map(str.strip, cells[width:])):
            raise ValueError(f"the row has {len(cells)} cells, and the header has {width}")
        return cells[:width] + [""] * (width - len(cells))

    def _swallows_rows(self, block: bytes, start: int, end: int) -> bool:
        return self._looks_like_rows(block, start, end, 3)

    def _looks_like_rows(self, block: bytes, start: int, end: int, count: int) -> bool:
        """Whether the next lines would each be a whole row, if quotes meant nothing."""
        for _ in range(count):
            line_end = block.find(b"\n", start, end) + 1 or end
            width = block.count(self._separator, start, line_end) + 1
            if not max(self.fewest, 3) <= width <= len(self.names):
                return False
            start = line_end
        return True


def _blank_lines(block: bytes, starts: np.ndarray) -> np.ndarray:
    return np.frombuffer(block or b"\n", np.uint8)[starts[:-1]] == ord("\n")
