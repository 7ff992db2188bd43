"""The public transforms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindows

from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import unpack
from crowdsift.schemas.checking import Spelling
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.views import OUTPUTS
from crowdsift.transforms import metrics
from crowdsift.transforms.parsing import RESULTS, Decoding, ParseAnswers, ParseLiveAnswers
from crowdsift.transforms.stages import Grouping, Modelling, Stage
from crowdsift.transforms.timers import RunOnTimers

SHARDS = 16
_BOUNDS = ("window_start", "window_end")


class Outputs(NamedTuple):
    """PCollections of dicts, as the Avro schemas describe them. Index it by name or by dot."""

    decisions: beam.PCollection
    workers: beam.PCollection
    estimates: beam.PCollection
    rejected: beam.PCollection

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


class GroupedTasks(NamedTuple):
    """What `GroupByTask` hands to the later parts, as versioned bytes."""

    tasks: beam.PCollection
    refusals: beam.PCollection


class _Composite(beam.PTransform):
    def default_type_hints(self) -> Any:
        """Beam would read `expand`'s annotations as element types, and warn about them."""
        return beam.typehints.decorators.IOTypeHints.empty()


class _Configured(_Composite):
    """Takes a `Settings`, or the keywords of `Settings.of`."""

    def __init__(self, settings: Settings | None = None, **keywords: Any) -> None:
        super().__init__()
        if settings is not None and keywords:
            raise InputError(f"give settings or keywords, not both: {', '.join(keywords)}")
        self.settings = settings or Settings.of(**keywords)

    def settings_for(self, elements: beam.PCollection) -> Settings:
        return self.settings if elements.is_bounded else self.settings.for_live_feed()

    def display_data(self) -> dict[str, Any]:
        shown = ("rule", "window", "overlap", "confidence", "silence", "retention")
        values = {name: getattr(self.settings, name) for name in shown}
        return {name: value for name, value in values.items() if value is not None}


class GroupByTask(_Configured):
    """Check records, and give all of a task's answers that count whenever they change.

    Records are dicts, schema rows, JSON text, bytes in the given `framing`, or Arrow, Polars or
    pandas batches. `shards` bounds the parallelism, and must stay the same for a job's life.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        shards: int = SHARDS,
        framing: str = "json",
        writer_schema: Mapping[str, Any] | None = None,
        columns: Mapping[str, str] | None = None,
        skip_labels: Sequence[str] = (),
        date_order: str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(settings, **keywords)
        if not isinstance(shards, int) or shards < 1:
            raise InputError(f"shards must be a whole number of at least 1, not {shards!r}")
        self.shards = shards
        self.decoding = Decoding(
            framing, writer_schema, dict(columns or {}), Spelling(tuple(skip_labels), date_order)
        )

    def expand(self, records: beam.PCollection) -> GroupedTasks:
        settings = self.settings_for(records)
        parse = (ParseLiveAnswers if settings.live else ParseAnswers)(
            settings, self.decoding, self.shards
        )
        if not records.windowing.is_default():
            records |= "OneWindow" >> beam.WindowInto(GlobalWindows())
        batches, unreadable = _with_results(records, "Parse", beam.ParDo(parse))
        tasks, stragglers = _run(batches, Grouping("grouping", settings))
        return GroupedTasks(tasks, (unreadable, stragglers) | "Refusals" >> beam.Flatten())


class ModelCrowd(_Configured):
    """From `GroupByTask` to all four outputs. With `batches`, elements are Polars frames.

    Decisions and worker records feed each other, so they are one step, serial for each project.
    """

    def __init__(
        self, settings: Settings | None = None, *, batches: bool = False, **keywords: Any
    ) -> None:
        super().__init__(settings, **keywords)
        self.batches = batches

    def expand(self, grouped: GroupedTasks) -> Outputs:
        tasks, refusals = grouped
        results = _run(tasks, Modelling("model", self.settings_for(tasks)))[1]
        rows = (
            (results, refusals)
            | "Results" >> beam.Flatten()
            | "Rows" >> beam.FlatMap(_rows, self.batches).with_outputs(*OUTPUTS)
        )
        for name in OUTPUTS:
            rows[name].is_bounded = tasks.is_bounded
        return Outputs(*(rows[name] for name in OUTPUTS))


class _OneOutput(ModelCrowd):
    output: str

    def expand(self, grouped: GroupedTasks) -> beam.PCollection:
        return super().expand(grouped)[self.output]


class DecideTasks(_OneOutput):
    """From `GroupByTask` to the decisions alone."""

    output = "decisions"


class EstimateCrowd(_OneOutput):
    """From `GroupByTask` to each window's m, μ and spammer counts alone."""

    output = "estimates"


class ScoreWorkers(_OneOutput):
    """From `GroupByTask` to the workers' timing scores and verdicts alone."""

    output = "workers"


class AggregateAnswers(_Composite):
    """The whole job, on bounded or unbounded input. It takes the arguments of its two parts.

    >>> results = answers | AggregateAnswers(window="1m", overlap=3)  # doctest: +SKIP
    >>> results.decisions | beam.Map(print)  # doctest: +SKIP
    """

    def __init__(
        self, settings: Settings | None = None, *, batches: bool = False, **keywords: Any
    ) -> None:
        super().__init__()
        self.group = GroupByTask(settings, **keywords)
        self.model = ModelCrowd(self.group.settings, batches=batches)

    def expand(self, records: beam.PCollection) -> Outputs:
        return records | "GroupByTask" >> self.group | "ModelCrowd" >> self.model

    def display_data(self) -> dict[str, Any]:
        return self.group.display_data() | {"shards": self.group.shards}


def _run(keyed: beam.PCollection, stage: Stage) -> tuple[beam.PCollection, beam.PCollection]:
    if stage.settings.live:
        return _with_results(keyed, "Windows", beam.ParDo(RunOnTimers(stage)))
    gathered = keyed | "Gather" >> beam.GroupByKey()
    return _with_results(gathered, "Windows", beam.FlatMap(stage.run_whole))


def _with_results(
    elements: beam.PCollection, label: str, step: beam.ParDo
) -> tuple[beam.PCollection, beam.PCollection]:
    """Apply a step, and give its two outputs the types that make runners use portable coders."""
    outputs = elements | label >> step.with_outputs(RESULTS, main="keyed")
    keyed, results = outputs.keyed, outputs[RESULTS]
    keyed.element_type = beam.typehints.Tuple[str, bytes]
    results.element_type = bytes
    keyed.is_bounded = results.is_bounded = elements.is_bounded
    return keyed, results


def _as_dicts(frame: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Making a datetime is slow, so a window's rows share their two."""
    for (start, end), rows in frame.group_by(_BOUNDS, maintain_order=True):
        bounds = dict(zip(_BOUNDS, (start, end), strict=True))
        yield from (row | bounds for row in rows.drop(_BOUNDS).iter_rows(named=True))


def _rows(packed: bytes, batches: bool) -> Iterator[Any]:
    results = unpack(packed)
    metrics.count_outputs(results)
    for name in OUTPUTS:
        if len(frame := results[name]):
            for element in [frame] if batches else _as_dicts(frame):
                yield beam.pvalue.TaggedOutput(name, element)
