"""The whole job on a table in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from crowdsift.inference import side_tables
from crowdsift.inference.columnar import arrays
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.tasks.events import END
from crowdsift.schemas.checking import Spelling, check_rows, rename_columns, row_numbers
from crowdsift.schemas.views import OUTPUTS

_SOURCE = "table"
_PART_ROWS = 2**18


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
    skip_labels: str | Sequence[str] = (),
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
    job = Settings.of(**settings)
    frame = rename_columns(side_tables.as_frame(table), columns or {})
    spelling = Spelling.of(skip_labels, date_order).settled_by(frame)

    def read(part: slice) -> Step:
        step, lines = Step(), row_numbers(part.start + 1, part.stop - part.start)
        step.add(check_rows(frame[part].with_columns(lines), _SOURCE, spelling), _SOURCE, job)
        return step

    engine, steps = Engine(), arrays.each(read, arrays.chunks(len(frame), _PART_ROWS))
    steps.append(Step(closes=END))
    results = Results.merge(part for step in steps for part in engine.take(step, Context(job)))
    frames = [results[name] for name in OUTPUTS]
    if side_tables.is_pandas(table):
        return Aggregated(*(frame.to_pandas() for frame in frames))
    if type(table).__module__.startswith("pyarrow"):
        return Aggregated(*(frame.to_arrow() for frame in frames))
    return Aggregated(*frames)
