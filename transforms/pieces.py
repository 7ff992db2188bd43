"""Long messages in pieces, since runners limit the size of an element and of a state value."""

import struct
import uuid
from collections import defaultdict
from collections.abc import Iterable

PIECE_BYTES = 4 * 2**20
_MAGIC = b"piece"
_HEADER = struct.Struct(f">{len(_MAGIC)}s16sII")  # the message, the piece's place, and how many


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
