"""Checked answer events as the coded columns that the engine works on."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.settings import Settings

# The window of answers that have no place in time, which closes when bounded input ends.
END = 2**62
# Earlier than any window.
NEVER = -END
# An answer without a time in bounded input is later than any that has one.
UNTIMED = 2**62
# The position of rows that reach the grouping stage in the order of the input.
IN_ORDER = -1
# On a live feed, a time further ahead of the clock than this is a mistake.
CLOCK_SKEW_US = 10_000_000
_PLAUSIBLE_SECONDS = (1e-6, 1e9)


def encode(
    answers: pl.DataFrame, source: str, settings: Settings, in_order: bool = False
) -> Iterator[tuple[str, Rows]]:
    """Each project's events.

    A clock may add the column `due`, in microseconds: the moment that picks an event's window,
    and that stands in for a missing time. Unless batches come `in_order`, the order of the input
    is the column `position`, if there is one.
    """
    if answers.is_empty():
        return
    rows = _rows(answers, source, settings, in_order)
    if "project" not in answers.columns:
        yield "", rows
        return
    projects = Text.of(answers["project"])
    for project, part in split(rows, projects.codes):
        yield projects.names[project], part


def split(rows: Rows, keys: np.ndarray) -> Iterator[tuple[int, Rows]]:
    """The rows of each distinct key, in ascending order of key."""
    if not len(rows):
        return
    low = int(keys.min())
    if low == keys.max():
        yield low, rows
        return
    order = arrays.sort_order(keys - low)
    starts = np.flatnonzero(arrays.run_heads(keys[order]))
    for part in np.split(order, starts[1:]):
        yield int(keys[part[0]]), rows.take(part).compact()


def shard_of(names: pl.Series, shards: int) -> np.ndarray:
    if shards == 1:
        return np.zeros(len(names), np.int32)
    return (fingerprint(names) % shards).astype(np.int32)


def shard(rows: Rows, shards: int) -> Iterator[tuple[int, Rows]]:
    """Rows by the shard of their task. Every shard hears of a withdrawal by id."""
    task = rows["task"]
    homes = arrays.look_up(shard_of(task.names, shards), task.codes)
    everywhere = np.flatnonzero(rows["deleted"] & (rows["id"] != 0))
    if len(everywhere):
        elsewhere = (homes[everywhere, None] + np.arange(1, shards, dtype=np.int32)) % shards
        copies = rows.take(np.repeat(everywhere, shards - 1))
        copies = copies.replace(task=Text.repeat("", len(copies)))
        rows, homes = Rows.concatenate([rows, copies]), np.append(homes, elsewhere)
    return split(rows, homes)


def _rows(answers: pl.DataFrame, source: str, settings: Settings, in_order: bool) -> Rows:
    length, present = len(answers), set(answers.columns)
    if "duration_s" in present:
        answers = answers.with_columns(answers["duration_s"].clip(*_PLAUSIBLE_SECONDS))

    def text(name: str) -> Text:
        absent = name not in present or answers[name].null_count() == length
        return Text.repeat("", length) if absent else Text.of(answers[name])

    def numbers(name: str, missing: object, dtype: type) -> np.ndarray:
        if name not in present or answers[name].null_count() == length:
            return arrays.constant(missing, length, dtype)
        return answers[name].to_physical().fill_null(missing).to_numpy().astype(dtype)

    def hashes(name: str) -> np.ndarray:
        absent = name not in present or answers[name].null_count() == length
        return arrays.constant(0, length, np.uint64) if absent else fingerprint(answers[name])

    time = due = numbers("time", UNTIMED, np.int64)
    stamped = arrays.constant(False, length)
    if "due" in present:
        due, stamped = numbers("due", 0, np.int64), time == UNTIMED
        time = np.where(stamped, due, time)
    if settings.window is None:
        window, line = arrays.constant(END, length), arrays.constant(0, length)
    else:
        window = np.where(due == UNTIMED, END, due // settings.window)
        line = numbers("line", 0, np.int64)
    return Rows(
        {
            **{name: text(name) for name in ("task", "question", "worker", "label", "gold")},
            "seconds": numbers("duration_s", 0, np.float32),
            "page": hashes("page"),
            "id": hashes("id"),
            "deleted": numbers("deleted", False, np.bool_),
            "time": time,
            "stamped": stamped,
            "position": (
                arrays.constant(IN_ORDER, length) if in_order else numbers("position", 0, np.int64)
            ),
            "window": window,
            "source": Text.repeat(source, length),
            "line": line,
        }
    )
