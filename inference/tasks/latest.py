"""Which of a worker's events for a question counts, after repeats, edits and withdrawals."""

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.fingerprint import mix
from crowdsift.inference.tasks.events import IN_ORDER

CONTENT = ("question", "worker", "label", "gold", "seconds", "page")


def latest(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The rows worth keeping, sorted by task, question and worker, and which of those count.

    An answer that a later one replaced is kept if it has its own id: it counts again should the
    later one be withdrawn.
    """
    keys = [rows["task"], rows["question"].codes, rows["worker"].codes]
    order = arrays.sort_order(*keys)
    heads = arrays.run_heads(*(arrays.take(key, order) for key in keys))
    if not heads.all():
        alone = heads & arrays.run_tails(heads)
        contested, groups = np.flatnonzero(~alone), arrays.run_numbers(heads)
        rivals = rows.take(order[contested])
        if rivals["position"][0] == IN_ORDER:
            rivals = rivals.replace(position=order[contested])
        winners = contested[_last_of_each_id(rivals, groups[contested])]
        kept = np.concatenate([np.flatnonzero(alone), winners])
        kept = kept[arrays.sort_order(groups[kept])]
        order, heads = order[kept], arrays.run_heads(groups[kept])
    return order, arrays.run_tails(heads) & ~arrays.take(rows["deleted"], order)


def content_hashes(rows: Rows) -> np.ndarray:
    """Equal for rows of one table that say the same."""
    hashes = rows["deleted"].astype(np.uint64)
    for name in CONTENT:
        column = rows[name].codes if isinstance(rows[name], Text) else rows[name]
        if not arrays.is_constant(column):
            hashes = mix(hashes + 1) ^ column.view(f"u{column.itemsize}")
    return mix(hashes + 1)


def _last_of_each_id(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """The last version of each id in each group, sorted by group and then from first to last."""
    # Where the input has no order, the content decides, so that every runner agrees.
    content = [rows[name] for name in ("deleted", "seconds", "page")]
    content += [rows[name].codes for name in ("gold", "label")]
    keys = (rows["id"], *content, rows["position"], rows["time"], groups)
    ranks = np.lexsort([key for key in keys if not arrays.is_constant(key)])
    ids = np.unique(rows["id"][ranks], return_inverse=True)[1]
    by_id = arrays.sort_order(groups[ranks], ids)
    versions = rows.take(ranks[by_id])
    heads = arrays.run_heads(groups[ranks][by_id], versions["id"])
    redelivered = (
        ~heads
        & (versions["id"] != 0)
        & ~arrays.run_heads(content_hashes(versions))
        & (versions["stamped"] | ~arrays.run_heads(versions["time"]))
    )
    by_id, heads = by_id[~redelivered], heads[~redelivered]
    return ranks[np.sort(by_id[arrays.run_tails(heads)])]
