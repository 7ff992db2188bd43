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


def fingerprint(texts: pl.Series) -> np.ndarray:
    """One uint64 for each text; 0 for an empty or null one."""
    texts = texts.fill_null("")
    lengths = texts.str.len_bytes().to_numpy().astype(np.int64)
    data = texts.str.join("").cast(pl.Binary).item() + bytes(8)
    words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    starts = np.cumsum(lengths) - lengths
    hashes = mix(lengths)
    rows = np.flatnonzero(lengths)
    starts, left = starts[rows], lengths[rows]
    while len(rows):
        hashes[rows] = mix(hashes[rows] ^ (words[starts] & _TAIL_MASKS[np.minimum(left, 8)]))
        longer = left > 8
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return hashes
