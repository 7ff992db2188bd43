"""Storage for what is seldom touched: numbered segments, and sets of keys.

Storage is written only together with a snapshot, so replaying a journal never writes to it.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import cramjam
import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.state.packing import pack, stored, unpack

# Finding one task reads a segment of about this many rows.
SEGMENT_ROWS = 16_000
_KEYS_A_PART = 2**19


class Pages(Protocol):
    """Pages of storage: named bags of bytes, which are only appended to or dropped whole."""

    def read(self, page: str) -> list[bytes]: ...

    def append(self, page: str, data: bytes) -> None: ...

    def drop(self, page: str) -> None: ...


class MemoryPages(dict[str, list[bytes]]):
    def read(self, page: str) -> list[bytes]:
        return self.get(page, [])

    def append(self, page: str, data: bytes) -> None:
        self.setdefault(page, []).append(data)

    def drop(self, page: str) -> None:
        self.pop(page, None)


@dataclass(frozen=True)
class PagesUnder:
    """One user's pages among others'."""

    pages: Pages
    prefix: str

    def read(self, page: str) -> list[bytes]:
        return self.pages.read(self.prefix + page)

    def append(self, page: str, data: bytes) -> None:
        self.pages.append(self.prefix + page, data)

    def drop(self, page: str) -> None:
        self.pages.drop(self.prefix + page)


def write_segment(pages: Pages, number: int, content: object) -> None:
    pages.append(f"segment-{number}", bytes(cramjam.zstd.compress(pack(content), level=1)))


def read_segment(pages: Pages, number: int) -> Any:
    (data,) = pages.read(f"segment-{number}")
    return unpack(bytes(cramjam.zstd.decompress(data)))


def drop_segment(pages: Pages, number: int) -> None:
    pages.drop(f"segment-{number}")


def read_keys(pages: Pages, page: str) -> np.ndarray:
    return np.concatenate(
        [arrays.no_keys(), *(np.frombuffer(part, "<u8") for part in pages.read(page))]
    )


def append_keys(pages: Pages, page: str, keys: np.ndarray) -> None:
    for start in range(0, len(keys), _KEYS_A_PART):
        pages.append(page, keys[start : start + _KEYS_A_PART].astype("<u8").tobytes())


@stored("KeySet")
@dataclass
class KeySet:
    """64-bit keys that are searched in memory, and kept in a page rather than in each snapshot."""

    page: str
    unsaved: np.ndarray = field(default_factory=arrays.no_keys)
    saved: int = 0
    _keys: np.ndarray | None = field(default=None, init=False)

    def __len__(self) -> int:
        return self.saved + len(self.unsaved)

    def keys(self, pages: Pages) -> np.ndarray:
        """In order. The array is valid until the next `add`."""
        if self._keys is None:
            self._keys = read_keys(pages, self.page) if self.saved else arrays.no_keys()
            self._merge(self.unsaved)
        return self._keys

    def add(self, keys: np.ndarray) -> None:
        self.unsaved = np.append(self.unsaved, keys)
        self._merge(keys)

    def save(self, pages: Pages) -> None:
        append_keys(pages, self.page, np.sort(self.unsaved))
        self.saved, self.unsaved = len(self), arrays.no_keys()

    def _merge(self, keys: np.ndarray) -> None:
        if self._keys is not None:
            # Growing in place, and merging sorted runs, needs no second copy of a large set.
            size = len(self._keys)
            self._keys.resize(size + len(keys), refcheck=False)
            self._keys[size:] = np.sort(keys)
            self._keys.sort(kind="stable")
