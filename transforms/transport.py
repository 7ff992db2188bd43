"""Messages as the bytes of elements. Runners limit the size of an element and of a state value."""

import struct
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crowdsift.inference.state.packing import pack_in_parts, unpack

PIECE_BYTES = 4 * 2**20
_MAGIC = b"piece"
_HEADER = struct.Struct(f">{len(_MAGIC)}s16sII")  # the message, the piece's place, and how many
_FILE, _SMALLEST_FILE = b"file", 2**15


@dataclass(frozen=True)
class Transport:
    """With a `spool`, a folder that every worker sees, a long message is a file and its element
    only names it. FnApiRunner would hold all of them in memory, and copy each several times."""

    spool: str | None = None

    def encode(self, message: object) -> bytes:
        parts = pack_in_parts(message)
        if self.spool is None or sum(map(len, parts)) < _SMALLEST_FILE:
            return b"".join(parts)
        name = uuid.uuid4()
        with Path(self.spool, name.hex).open("wb") as file:
            file.writelines(parts)
        return _FILE + name.bytes

    def decode(self, element: bytes) -> Any:
        if self.spool is None or not element.startswith(_FILE):
            return unpack(element)
        return unpack(Path(self.spool, element[len(_FILE) :].hex()).read_bytes())


def split(message: bytes) -> list[bytes]:
    if len(message) <= PIECE_BYTES + _HEADER.size:
        return [message]
    name, starts = uuid.uuid4().bytes, range(0, len(message), PIECE_BYTES)
    return [
        _HEADER.pack(_MAGIC, name, place, len(starts)) + message[start : start + PIECE_BYTES]
        for place, start in enumerate(starts)
    ]


def join(pieces: Iterable[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The whole messages, and the pieces of those that are not yet whole."""
    whole, partial = [], defaultdict(list)
    for piece in pieces:
        if not piece.startswith(_MAGIC):
            whole.append(piece)
            continue
        _, name, _, count = _HEADER.unpack_from(piece)
        partial[name].append(piece)
        if len(partial[name]) == count:
            whole.append(b"".join(memoryview(x)[_HEADER.size :] for x in sorted(partial.pop(name))))
    return whole, [piece for parts in partial.values() for piece in parts]
