"""Grouping and gathering on numpy arrays.

An array whose stride is zero stands for a constant column: it costs no memory, and these
functions keep it so.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl
from scipy import sparse

T = TypeVar("T")
U = TypeVar("U")

_SHORT_RUN = 32


def no_keys() -> np.ndarray:
    return np.zeros(0, np.uint64)


def no_numbers() -> np.ndarray:
    return np.zeros(0, np.int64)


def constant(value: object, length: int, dtype: type | np.dtype | None = None) -> np.ndarray:
    cell = np.array([value], dtype)
    return np.ndarray((length,), cell.dtype, cell, strides=(0,))


def is_constant(values: np.ndarray) -> bool:
    return values.strides == (0,) and len(values) > 0


def take(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    if isinstance(rows, slice):
        return values[rows]
    if is_constant(values):
        return constant(values[0], len(rows), values.dtype)
    return _gathered(values, rows)


def look_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if is_constant(codes):
        return constant(table[codes[0]], len(codes), table.dtype)
    return _gathered(table, codes)


def look_up_or(table: np.ndarray, codes: np.ndarray, missing: object) -> np.ndarray:
    """A new array, with `missing` for each code past the table's end."""
    if len(table) and codes.max(initial=0) < len(table):
        return table.take(codes, axis=0)
    result = np.full((len(codes), *table.shape[1:]), missing, table.dtype)
    inside = np.flatnonzero(codes < len(table))
    result[inside] = table[codes[inside]]
    return result


def _gathered(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`take` first copies all its indices to 64 bits, so a long one goes in parts."""
    if len(rows) < 2**18:
        return values.take(rows, axis=0)
    result = np.empty((len(rows), *values.shape[1:]), values.dtype)
    each(lambda part: result.__setitem__(part, values.take(rows[part], axis=0)), chunks(len(rows)))
    return result


def concatenate(parts: list[np.ndarray]) -> np.ndarray:
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(is_constant(part) and part[0] == parts[0][0] for part in parts):
        return constant(parts[0][0], sum(map(len, parts)), parts[0].dtype)
    return np.concatenate(parts)


def where(keep: np.ndarray) -> np.ndarray | slice:
    """The rows to keep, as a slice if that is all of them, so that taking them copies nothing."""
    return slice(None) if keep.all() else np.flatnonzero(keep)


def sort_order(*keys: np.ndarray) -> np.ndarray:
    """The stable order by non-negative integer keys, the first being the most significant."""
    length = len(keys[0])
    keys = tuple(key for key in keys if not is_constant(key))
    widths = [int(key.max(initial=0)).bit_length() for key in keys]
    row_width = length.bit_length()
    if sum(widths) + row_width > 63:
        return np.lexsort(keys[::-1])
    # Sorting values that carry their row number is several times faster than an argsort.
    packed = np.zeros(length, np.int64)
    for key, width in zip(keys, widths, strict=True):
        packed <<= width
        packed |= key
    packed <<= row_width
    packed |= np.arange(length, dtype=np.uint32)
    packed.sort()
    packed &= (1 << row_width) - 1
    return packed


def run_heads(*keys: np.ndarray) -> np.ndarray:
    """True at each row whose keys differ from the row before."""
    heads = np.zeros(len(keys[0]), bool)
    heads[:1] = True
    for key in keys:
        if not is_constant(key):
            heads[1:] |= key[1:] != key[:-1]
    return heads


def run_numbers(heads: np.ndarray) -> np.ndarray:
    numbers = heads.astype(np.int32)
    np.cumsum(numbers, out=numbers)
    numbers -= 1
    return numbers


def ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """Each row's place within its run of equal keys."""
    heads = run_heads(keys)
    return np.arange(len(keys)) - np.flatnonzero(heads).take(run_numbers(heads))


def run_tails(heads: np.ndarray) -> np.ndarray:
    """True at the last row of each run."""
    return np.roll(heads, -1)


def running_total(values: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Sums of integers from the head of each run, which includes the row itself."""
    totals = np.cumsum(values)
    return totals - (totals - values)[heads].take(run_numbers(heads))


def accumulate_in_place(combine: np.ufunc, values: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Combine each row with those before it in its run, in order, so no run rounds another."""
    starts = np.flatnonzero(heads)
    lengths = np.diff(starts, append=len(values))
    long = lengths > _SHORT_RUN
    for start, length in zip(starts[long].tolist(), lengths[long].tolist(), strict=True):
        run = values[start : start + length]
        combine.accumulate(run, out=run)
    starts, lengths = starts[~long], lengths[~long]
    for rank in range(1, int(lengths.max(initial=0))):
        starts, lengths = starts[lengths > rank], lengths[lengths > rank]
        values[starts + rank] = combine(values[starts + rank - 1], values[starts + rank])
    return values


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each row's place among them."""
    if len(values) and (is_constant(values) or values.min() == values.max()):
        return values[:1].copy(), constant(0, len(values), np.int32)
    found, places = np.unique(values, return_inverse=True)
    return found, places.astype(np.int32)


def rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """Sums differ in their last bits with the order of adding, which must not tip an exact half."""
    return values.round(9).round(digits)


def group_numbers(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, numbered in the order of the keys, and each group's first row."""
    order = sort_order(*keys)
    heads = run_heads(*(take(key, order) for key in keys))
    groups = np.empty(len(order), np.int32)
    groups[order] = run_numbers(heads)
    return groups, order[heads]


def renumber(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The codes below `size` that occur, in order, and each row's place among them."""
    if is_constant(codes):
        return codes[:1], constant(0, len(codes), np.int32)
    if size > 16 * len(codes):
        places, firsts = group_numbers(codes)
        return codes[firsts], places
    occurs = np.zeros(size, bool)
    occurs[codes] = True
    used = np.flatnonzero(occurs)
    return used, codes if len(used) == size else look_up(run_numbers(occurs), codes)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of range(start, start + length) for each pair."""
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())


def find_sorted(haystack: np.ndarray, needles: np.ndarray) -> np.ndarray:
    """Each needle's place in the sorted haystack, or -1."""
    if not len(haystack):
        return np.full(len(needles), -1)
    places = np.searchsorted(haystack, needles).clip(max=len(haystack) - 1)
    return np.where(haystack[places] == needles, places, -1)


def grown(values: np.ndarray, *shape: int) -> np.ndarray:
    """`values` padded with zeros to at least `shape`. The first axis at least doubles."""
    if all(want <= have for want, have in zip(shape, values.shape, strict=False)):
        return values
    sizes = [max(pair) for pair in zip(shape, values.shape, strict=False)]
    if sizes[0] > len(values):
        sizes[0] = max(sizes[0], 2 * len(values))
    larger = np.zeros((*sizes, *values.shape[len(shape) :]), values.dtype)
    larger[tuple(map(slice, values.shape))] = values
    return larger


def sum_by(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """[group, column]: the sums of the rows of `values`."""
    rows = np.arange(len(groups) + 1, dtype=np.int32)
    entries = (np.ones(len(groups), values.dtype), np.ascontiguousarray(groups), rows)
    return sparse.csc_array(entries, (size, len(groups))) @ values


def chunks(length: int, size: int = 2**16) -> list[slice]:
    """Slices that are small enough for their temporary arrays to stay in the processor's cache."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def chunks_of_runs(keys: np.ndarray, size: int = 2**17) -> list[slice]:
    """Chunks of sorted keys that keep equal keys together."""
    cuts = np.unique([0, *np.searchsorted(keys, keys[size::size]), len(keys)]).tolist()
    return [slice(*pair) for pair in pairwise(cuts)]


def each(work: Callable[[T], U], parts: Sequence[T]) -> list[U]:
    """`work` on every part, in order. numpy and scipy let several threads run at once."""
    if len(parts) < 3:
        return list(map(work, parts))
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 8)) as pool:
        return list(pool.map(work, parts))


def row_max(matrix: np.ndarray) -> np.ndarray:
    # numpy reduces a short last axis one row at a time, which is many times slower than this.
    return reduce(np.maximum, matrix.T) if matrix.shape[1] <= 16 else matrix.max(axis=1)


def row_sum(matrix: np.ndarray) -> np.ndarray:
    """In double precision, so that empty columns, which vary with the batch, change no bit."""
    return np.einsum("ij->i", matrix, dtype=float).astype(matrix.dtype, copy=False)


def softmax_in_place(scores: np.ndarray) -> np.ndarray:
    for part in chunks(len(scores), 2**17 // scores.shape[1] + 1):
        # Along a short last axis, numpy works on one row at a time.
        block = scores[part].T.copy() if scores.shape[1] <= 16 else scores[part].T
        block -= block.max(axis=0)
        # Arithmetic on denormal numbers is very slow.
        np.exp(np.maximum(block, -60, out=block), out=block)
        block /= block.sum(axis=0, dtype=float).astype(block.dtype, copy=False)
        scores[part] = block.T
    return scores


def normalised(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return values / values.sum(axis=axis, keepdims=True)


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """top / bottom where bottom is positive."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise, float)
    return np.divide(top, bottom, out=result, where=bottom > 0)
