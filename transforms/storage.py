"""One key's snapshot, journal and pages, in Beam's bags."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from crowdsift.inference.state.journal import Journal
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import NEVER
from crowdsift.transforms import transport

# A bag has no order, so each entry of the journal starts with its number, then its kind.
_ENTRY = struct.Struct(">Qc")
SNAPSHOT, ADD, CLOSE = b"S", b"A", b"C"
# A step cannot make state cells as it goes, so pages share this many. A read takes a whole one,
# which reaches 64 MB at about 200 million answers in a shard.
PAGE_BAGS = 64


@stored("Head")
@dataclass
class Head:
    window: int
    closed: int = NEVER
    entries: int = 0
    # New at each write, so that a cached state from a failed bundle or another job is not used.
    token: str = ""
    journal: Journal = field(default_factory=Journal)
    shards: int = 0
    # When silence last woke the key, in epoch seconds, and how many windows it then let pass.
    woke_at: float = 0.0
    stride: int = 1


class BagStorage:
    def __init__(self, head: Head, log: Any, page_bags: Sequence[Any]) -> None:
        self._head, self._log, self._page_bags = head, log, page_bags
        self._bags_read: dict[int, list[bytes]] = {}

    def snapshot(self) -> bytes | None:
        return b"".join(payload for kind, payload in self._stored if kind == SNAPSHOT) or None

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        waiting: list[bytes] = []
        for kind, payload in self._stored:
            if kind != SNAPSHOT:
                whole, waiting = transport.join([*waiting, payload])
                yield from ((kind, message) for message in whole)
        del self._stored

    def add_entry(self, kind: bytes, payload: bytes) -> None:
        for piece in transport.split(payload):
            self._write(kind, piece)

    def replace_snapshot(self, parts: list[bytes]) -> None:
        snapshot = b"".join(parts)
        self._log.clear()
        for start in range(0, len(snapshot), transport.PIECE_BYTES):
            self._write(SNAPSHOT, snapshot[start : start + transport.PIECE_BYTES])

    def read(self, page: str) -> list[bytes]:
        number, prefix = _place(page)
        if number not in self._bags_read:
            self._bags_read = {number: list(self._page_bags[number].read())}
        own = (item[len(prefix) :] for item in self._bags_read[number] if item.startswith(prefix))
        return [message[1:] for message in transport.join(own)[0]]

    def append(self, page: str, data: bytes) -> None:
        number, prefix = _place(page)
        self._bags_read = {}
        # The extra byte keeps data from being taken for a piece.
        for piece in transport.split(b"\0" + data):
            self._page_bags[number].add(prefix + piece)

    def drop(self, page: str) -> None:
        number, prefix = _place(page)
        bag, self._bags_read = self._page_bags[number], {}
        others = [item for item in bag.read() if not item.startswith(prefix)]
        bag.clear()
        for item in others:
            bag.add(item)

    @cached_property
    def _stored(self) -> list[tuple[bytes, bytes]]:
        return [(_ENTRY.unpack_from(e)[1], e[_ENTRY.size :]) for e in sorted(self._log.read())]

    def _write(self, kind: bytes, payload: bytes) -> None:
        self._log.add(_ENTRY.pack(self._head.entries, kind) + payload)
        self._head.entries += 1


def _place(page: str) -> tuple[int, bytes]:
    """The page's bag, and what its items there start with."""
    prefix = page.encode() + b"\n"
    return zlib.crc32(prefix) % PAGE_BAGS, prefix
