"""Boil a shard's changed tasks down to what the fit needs. This keeps no state."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.stages import sampling
from crowdsift.inference.stages.messages import Census, Grouped
from crowdsift.inference.stages.sampling_rates import Rates, Workload
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.tasks.events import END, NEVER
from crowdsift.inference.tasks.gold_table import with_gold
from crowdsift.inference.tasks.pages import count_pages
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.tasks.vocabulary import label_pairs


def workload(grouped: Grouped, context: Context) -> list[Workload]:
    if grouped.versions is None:
        return []
    return [Workload.of(with_gold(grouped.versions, context.settings.gold, context.project))]


def take_census(grouped: Grouped, rates: Rates | None, context: Context) -> Census:
    """`rates` are for input without windows."""
    header = grouped.shard, grouped.number, grouped.next_due, grouped.span
    if grouped.versions is None:
        return Census(*header)
    versions = with_gold(grouped.versions, context.settings.gold, context.project)
    if rates is None:
        offered = grouped.candidates | sampling.gold_candidates(versions, context)
    else:
        offered = rates.choose(versions)
    tables = {
        "totals": _totals(versions, grouped.shard),
        "labels": _first_uses(versions),
        "pages": count_pages(versions),
    }
    return Census(*header, versions.where(offered), tables)


def _totals(versions: Versions, shard: int) -> pl.DataFrame:
    new = np.flatnonzero(versions.window != NEVER)
    windows, place = arrays.distinct(arrays.take(versions.window, new))
    tasks, answers = (
        np.bincount(place, x[new]).astype(np.int64) for x in (versions.heads, versions.added)
    )
    shards = np.full(len(windows), shard)
    return pl.DataFrame({"window": windows, "shard": shards, "tasks": tasks, "answers": answers})


def _first_uses(versions: Versions) -> pl.DataFrame:
    """Each question and label, with the first window that has it and its uses there."""
    rows, tables = versions.rows, []
    windows = np.where(versions.window == NEVER, END + 1, versions.window)  # no base comes first
    windows = arrays.look_up(windows, rows["task"]) if np.ptp(windows) else windows[:1]
    # An answer's spelling is preferred to the gold's.
    for column, weight in (("label", 1), ("gold", 0)):
        pairs, pair = label_pairs(rows["question"], rows[column])
        first = np.full(len(pairs), windows.max(initial=NEVER))
        is_first = None
        if len(windows) > 1:
            np.minimum.at(first, pair, windows)
            is_first = windows == first.take(pair)
        uses = weight * np.bincount(pair, is_first, len(pairs)).astype(np.int64)
        tables.append(pairs.with_columns(window=first, uses=uses).filter(first <= END))
    return pl.concat(tables)
