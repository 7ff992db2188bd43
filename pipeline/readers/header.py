"""Find a table's header, below any title, and the separator that it uses."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from crowdsift.pipeline.readers.delimited import Splitter
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_COLUMNS

SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**20
_SEPARATORS = ",\t;|"

Recogniser = Callable[[Sequence[str]], bool]


class Header(NamedTuple):
    separator: str
    names: list[str]
    start: int  # the offset of the first record
    first_line: int
    sample: list[list[str]]  # the first rows below it


def find_header(
    block: bytes, recognise: Recogniser, input_format: str, final: bool = True
) -> Header | None:
    """None if the text is blank so far."""
    best: tuple[tuple[bool, bool, int, int], Header] | None = None
    for separator in "\t" if input_format == "tsv" else _SEPARATORS:
        rows, ends = _first_rows(block, separator, final)
        if not rows:
            continue
        index = header_index(rows, recognise)
        names, sample = rows[index], rows[index + 1 :]
        agreeing = sum(len(row) == len(names) for row in sample)
        score = (recognise(names), len(names) > 1, agreeing - index, len(names))
        if best is None or score > best[0]:
            first_line = block.count(b"\n", 0, ends[index]) + 1
            best = score, Header(separator, names, ends[index], first_line, sample)
    if best is None:
        return None
    header = best[1]
    block[: header.start].decode()  # The sample was read leniently; the names must be exact.
    if b"\0" in block[: header.start]:
        raise InputError("not a text table. For UTF-16 text, give --encoding utf-16")
    return header._replace(names=column_names(header.names))


def header_index(rows: Sequence[Sequence[str]], recognise: Recogniser) -> int:
    """The first row with known names, or else the first that is as full as the table."""
    for index, row in enumerate(rows[:50]):
        if recognise(row):
            return index
    filled = [sum(map(bool, row)) for row in rows]
    widths = Counter(max((i + 1 for i, c in enumerate(row) if c), default=0) for row in rows)
    usual = max(widths, key=lambda width: (widths[width], width))
    # An index column has no name, so a header may start with an empty cell.
    full = (i for i, row in enumerate(rows) if filled[i] + (not row[0]) >= usual)
    return next(full, 0)


def column_names(cells: Sequence[str]) -> list[str]:
    """Distinct names. A blank one becomes `(column 3)`, and a repeat `label (2)`."""
    if len(cells) > MAX_COLUMNS:
        raise InputError(f"the table has more than {MAX_COLUMNS} columns")
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for number, cell in enumerate(cells, 1):
        name = base = cell.strip() or f"(column {number})"
        while name in names:
            uses[base] += 1
            name = f"{base} ({uses[base] + 1})"
        names[name] = None
    return list(names)


def is_unnamed(name: str) -> bool:
    return name.startswith(("(column ", "Unnamed: "))


def unnamed_tail(names: Sequence[str]) -> int:
    """How many columns at the end have no name, as a trailing separator leaves."""
    return next((count for count, name in enumerate(reversed(names)) if not is_unnamed(name)), 0)


def _first_rows(block: bytes, separator: str, final: bool) -> tuple[list[list[str]], list[int]]:
    splitter = Splitter(separator, [])
    rows: list[list[str]] = []
    ends, at = [], 0
    for _ in range(5 * SAMPLE_ROWS):  # blank and broken lines count too
        wants_more = at < min(len(block), _SAMPLE_BYTES) and len(rows) < SAMPLE_ROWS
        record = splitter.record(block, at, final) if wants_more else None
        if record is None:
            break
        at = record.end
        cells = [
            c.decode(errors="replace").strip() for c in (record.cells or [])[: MAX_COLUMNS + 1]
        ]
        if any(cells):
            rows.append(cells)
            ends.append(at)
    return rows, ends
