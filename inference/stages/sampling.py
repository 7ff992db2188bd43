"""Which tasks the fit sees. A hash of the name decides, so shards and batches change nothing.

In a window, the sample is the tasks with the lowest hashes. A shard cannot know how low is low
enough, so it offers well over its share, and the fit chooses among those candidates.
"""

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Text
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.tasks.events import NEVER
from crowdsift.inference.tasks.versions import Versions


def candidates(versions: Versions, known_tasks: int, context: Context) -> np.ndarray:
    """For each of a shard's versions, whether the fit may want it for its hash."""
    is_new = versions.window != NEVER
    if context.settings.window is None:
        return is_new
    windows, place = arrays.distinct(versions.window)
    first_seen = np.bincount(place, versions.heads & is_new, len(windows))
    room = _quota(tuning.SAMPLE_TASKS, context) - known_tasks - np.cumsum(first_seen) + first_seen
    limit = np.maximum(room, _quota(tuning.WINDOW_SAMPLE_TASKS, context))
    return _lowest(versions, is_new, place, limit, np.full(len(windows), np.inf))


def gold_candidates(versions: Versions, context: Context) -> np.ndarray:
    windows, place = arrays.distinct(versions.window)
    limit = np.full(len(windows), _quota(tuning.SAMPLE_TASKS, context))
    gold = has_gold(versions) & (versions.window != NEVER)
    return _lowest(versions, gold, place, limit, np.full(len(windows), np.inf))


def draw(
    offered: Versions, windows: np.ndarray, known_tasks: np.ndarray, known_answers: np.ndarray
) -> Versions:
    """The sample of each window, given how large the project was before it."""
    tasks = np.maximum(tuning.SAMPLE_TASKS - known_tasks, tuning.WINDOW_SAMPLE_TASKS)
    young = known_answers < tuning.SAMPLE_ANSWERS
    answers = np.where(young, tuning.SAMPLE_ANSWERS, tuning.WINDOW_SAMPLE_ANSWERS)
    place = np.searchsorted(windows, offered.window)
    strata = (np.ones(len(offered), bool), has_gold(offered))
    any_kind, gold = (_lowest(offered, among, place, tasks, answers) for among in strata)
    return offered.where(any_kind | gold)


def has_gold(versions: Versions) -> np.ndarray:
    gold = versions.rows["gold"]
    given = (gold.names != "").to_numpy()
    if not given.any():
        return np.zeros(len(versions), bool)
    return np.bincount(versions.rows["task"], given.take(gold.codes), len(versions)) > 0


def _quota(wanted: int, context: Context) -> float:
    """A shard's part of so many random tasks is larger than this less than once in 10**12."""
    mean = wanted / context.shards
    return min(wanted, mean + 8 * mean**0.5 + 16)


def uniform_hashes(task: Text) -> np.ndarray:
    """For each task, a number from 0 to 1 that is unrelated to its shard."""
    return (mix(fingerprint(task.names) + 1) / 2.0**64).take(task.codes)


def _lowest(
    versions: Versions, among: np.ndarray, place: np.ndarray, tasks: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """In each window, those with the lowest hashes, until there are so many tasks or rows."""
    counts, sizes = (np.bincount(place, x, len(tasks)) for x in (among, among * versions.lengths))
    contested = np.flatnonzero(among & ((counts > tasks) | (sizes >= rows))[place])
    if not len(contested):
        return among
    order = contested[np.lexsort((uniform_hashes(versions.task)[contested], place[contested]))]
    window, lengths = place[order], versions.lengths[order]
    rows_before = arrays.running_total(lengths, arrays.run_heads(window)) - lengths
    chosen = among.copy()
    chosen[order] = (arrays.ranks_in_runs(window) < tasks[window]) & (rows_before < rows[window])
    return chosen
