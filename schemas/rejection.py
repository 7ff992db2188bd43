"""Rows of the `rejected` output: short, and without secrets."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from crowdsift.schemas.views import empty_frame, polars_schema

RECORD_CHARACTERS = 300
SECRET_NAME = re.compile(
    r"token|passw(?:or)?d|pwd|secret|authorization|credential|cookie"
    r"|(?:api|access|private)[ _-]?key",
    re.IGNORECASE,
)
_SECRET_START = re.compile(
    rf"(?:{SECRET_NAME.pattern})[\w-]*(?:\\*[\"']|\s*[:=])|\bbearer\s|://(?=[^/\s]*(?:@|$))",
    re.IGNORECASE,
)


class Refusal(NamedTuple):
    line: int | None
    reason: str
    record: Any = None
    project: str | None = None


def shorten(record: Any) -> str | None:
    """Printable text that stops at the first secret: broken text hides where a value ends."""
    if record is None:
        return None
    if isinstance(record, bytes):
        record = record[: 4 * RECORD_CHARACTERS + 4].decode(errors="backslashreplace")
    whole = str(record)
    text = whole[:RECORD_CHARACTERS].strip()
    if secret := _SECRET_START.search(text):
        text = text[: secret.end()] + " [rest hidden]"
    elif len(whole) > RECORD_CHARACTERS:
        text += "..."
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def rejected_frame(source: str, refusals: Sequence[Refusal]) -> pl.DataFrame:
    if not refusals:
        return empty_frame("rejected")
    rows = [
        (source, line, shorten(reason), shorten(record), shorten(project), None, None)
        for line, reason, record, project in refusals
    ]
    return pl.DataFrame(rows, schema=polars_schema("rejected"), orient="row")
