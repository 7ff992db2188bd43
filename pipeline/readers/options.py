"""What a user can say about an input."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from crowdsift.schemas.checking import DEFAULT_SPELLING, Spelling
from crowdsift.schemas.columns import FIELDS, list_names
from crowdsift.schemas.errors import InputError

Note = Callable[[str], None]  # takes one line for the run's summary


@dataclass(frozen=True)
class ReadOptions:
    spelling: Spelling = DEFAULT_SPELLING
    columns: Mapping[str, str] = field(default_factory=dict)  # our field -> their column
    encoding: str = "utf-8"
    input_format: str | None = None  # by default, told from the file's name and first bytes
    sheet: str | None = None  # of an Excel workbook
    wide: bool = False  # one column for each worker

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in FIELDS:
                raise InputError(f"{name!r} is not a field. The fields are {list_names(FIELDS)}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"{self.encoding!r} is not a known text encoding") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


DEFAULT_OPTIONS = ReadOptions()


def ignore_note(text: str) -> None:
    """A `Note` for callers with no summary."""
