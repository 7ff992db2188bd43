"""The whole job on a table in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from crowdsift.inference import side_tables
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.events import END
from crowdsift.inference.settings import Settings
from crowdsift.schemas.checking import Spelling, check_answers, rename_columns
from crowdsift.schemas.views import OUTPUTS


@dataclass(frozen=True)
class Aggregated:
    """The four outputs. With a window, the last row for a task or worker is current."""

    decisions: Any
    workers: Any
    estimates: Any
    rejected: Any


def aggregate(
    table: Any,
    *,
    columns: Mapping[str, str] | None = None,
    skip_labels: Sequence[str] = (),
    date_order: str | None = None,
    **settings: Any,
) -> Aggregated:
    """Decide the tasks and judge the workers of a pandas, Polars or Arrow table of answers.

    The outputs are tables of the same kind. `columns` maps our field names to the table's, and
    `settings` are those of `Settings.of`: rule, window, overlap, confidence, gold and so on.

    >>> import polars as pl
    >>> answers = pl.DataFrame({"task": "t", "worker": list("abc"), "label": list("xxy")})
    >>> aggregate(answers).decisions["label"].to_list()
    ['x']
    """
    checked_settings = Settings.of(**settings)
    frame = rename_columns(side_tables.as_frame(table), columns or {})
    skips = (skip_labels,) if isinstance(skip_labels, str) else tuple(skip_labels)
    step = Step(closes=END)
    step.add(check_answers(frame, "table", Spelling(skips, date_order)), "table", checked_settings)
    results = Engine().take(step, checked_settings)
    frames = [results[name] for name in OUTPUTS]
    if side_tables.is_pandas(table):
        return Aggregated(*(frame.to_pandas() for frame in frames))
    if type(table).__module__.startswith("pyarrow"):
        return Aggregated(*(frame.to_arrow() for frame in frames))
    return Aggregated(*frames)
