"""A JSON array, or indented objects, as JSON Lines: one record a line, a block at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from crowdsift.schemas.errors import InputError
from crowdsift.schemas.json_lines import TOO_LONG
from crowdsift.schemas.limits import MAX_RECORD_BYTES

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_STRUCTURAL = bytes(byte in b'[]{},"' for byte in range(256))
_ONE_LINE = bytes.maketrans(b"\r\n\t", b"   ")


def as_json_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pending, count = b"", 0
    in_array: bool | None = None
    for block in blocks:
        pending += block.translate(_ONE_LINE)
        if in_array is None and (pending := pending.lstrip()):
            in_array = pending.startswith(b"[")
            pending = pending[in_array:]
        places, marks, depths = _structure(pending)
        if in_array:  # A record ends at a comma between records, or at the array's own bracket.
            ends = places[((depths == 0) & (marks == ord(","))) | (depths < 0)]
        else:
            ends = places[(depths == 0) & (_STEPS[marks] < 0)] + 1
        if len(ends):
            data = np.frombuffer(pending, np.uint8, ends[-1] + in_array).copy()
            if in_array:
                data[ends] = ord("\n")
            else:
                data = np.insert(data, ends, ord("\n"))
            yield data.tobytes()
            count += len(ends)
            closed = in_array and depths[-1] < 0
            pending = pending[ends[-1] + in_array :]
            in_array = False if closed else in_array
        if len(pending) > MAX_RECORD_BYTES:
            raise InputError(f"record {count + 1}: {TOO_LONG}, or its JSON is broken")
    if in_array or pending.strip():
        raise InputError(f"the JSON is broken or cut short at record {count + 1}")


def _structure(text: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The brackets and commas outside strings: their places, bytes, and the depth after each."""
    unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    places = np.flatnonzero(np.frombuffer(unescaped.translate(_STRUCTURAL), bool))
    marks = np.frombuffer(unescaped, np.uint8)[places]
    quotes = marks == ord('"')
    outside = ~(np.logical_xor.accumulate(quotes) | quotes)
    return places[outside], marks[outside], _STEPS[marks[outside]].cumsum(dtype=np.int32)
