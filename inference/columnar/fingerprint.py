"""A 64-bit hash of text that is the same in every process and release.

Shards, tie-breaks and stored ids depend on it, and neither Python nor Polars promises that.
"""

import numpy as np
import polars as pl

_TAIL_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: each output bit depends on every input bit, and 0 stays 0."""
    values = values.astype(np.uint64)
    values ^= values >> 30
    values *= 0xBF58476D1CE4E5B9
    values ^= values >> 27
    values *= 0x94D049BB133111EB
    values ^= values >> 31
    return values


class Octets:
    """Texts as their UTF-8 bytes, read eight at a time."""

    def __init__(self, texts: pl.Series) -> None:
        self.lengths = texts.str.len_bytes().to_numpy().astype(np.int32)
        self._starts = np.cumsum(self.lengths, dtype=np.int64) - self.lengths
        data = texts.str.join("").cast(pl.Binary).item() + bytes(8)
        self._words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))

    def at(self, rows: np.ndarray, offset: int) -> np.ndarray:
        """These texts' bytes from `offset`, the first being the lowest, and zeros past the end."""
        places = np.minimum(self._starts[rows] + offset, len(self._words) - 1)
        return self._words[places] & _TAIL_MASKS[(self.lengths[rows] - offset).clip(0, 8)]


def fingerprint(texts: pl.Series) -> np.ndarray:
    """One uint64 for each text; 0 for an empty or null one."""
    words = Octets(texts.fill_null("") if texts.null_count() else texts)
    hashes, rows, offset = mix(words.lengths), np.flatnonzero(words.lengths), 0
    while len(rows):
        hashes[rows] = mix(hashes[rows] ^ words.at(rows, offset))
        offset += 8
        rows = rows[words.lengths[rows] > offset]
    return hashes
