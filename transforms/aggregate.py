"""The public transforms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.stage import DECIDE, ESTIMATE, FIT, GROUP, JUDGE
from crowdsift.schemas.checking import Spelling
from crowdsift.schemas.errors import InputError
from crowdsift.transforms.parsing import RESULTS, Decoding, ParseAnswers, ParseLiveAnswers
from crowdsift.transforms.stages import KeyedStage
from crowdsift.transforms.transport import Transport
from crowdsift.transforms.wiring import MAIN, passed_on, rows_of, run_stage, tagged, take_censuses

SHARDS = 16


def _by_name_or_place(self: Any, key: Any) -> Any:
    return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


class Outputs(NamedTuple):
    """PCollections of dicts, as the Avro schemas describe them. Index it by name or by dot."""

    decisions: beam.PCollection
    workers: beam.PCollection
    estimates: beam.PCollection
    rejected: beam.PCollection

    def __getitem__(self, key: Any) -> Any:
        return _by_name_or_place(self, key)


class OutputsWithTimings(NamedTuple):
    """`timings` is a sample of single completion times, which the report draws."""

    decisions: beam.PCollection
    workers: beam.PCollection
    estimates: beam.PCollection
    rejected: beam.PCollection
    timings: beam.PCollection

    def __getitem__(self, key: Any) -> Any:
        return _by_name_or_place(self, key)


class GroupedTasks(NamedTuple):
    """What `GroupByTask` hands to the later parts, as versioned bytes.

    `tasks` has the attribute `grouped_by`, which carries the settings to those parts.
    """

    tasks: beam.PCollection
    refusals: beam.PCollection
    censuses: beam.PCollection  # of unbounded input


class _Composite(beam.PTransform):
    def default_type_hints(self) -> Any:
        """Beam would read `expand`'s annotations as element types, and warn about them."""
        return beam.PTransform().default_type_hints()


class _Configured(_Composite):
    """Takes a `Settings`, or the keywords of `Settings.of`."""

    def __init__(self, settings: Settings | None = None, **keywords: Any) -> None:
        super().__init__()
        if settings is not None and keywords:
            raise InputError(f"give settings or keywords, not both: {', '.join(keywords)}")
        self.settings = settings or Settings.of(**keywords)
        self._given = {*keywords, *self.settings.unusual()}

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
        skip_labels: str | Sequence[str] = (),
        date_order: str | None = None,
        spool: str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(settings, **keywords)
        if not isinstance(shards, int) or shards < 1:
            raise InputError(f"shards must be a whole number of at least 1, not {shards!r}")
        self.shards, self.transport = shards, Transport(spool)
        spelling = Spelling.of(skip_labels, date_order)
        self.decoding = Decoding(framing, writer_schema, dict(columns or {}), spelling)

    def expand(self, records: beam.PCollection) -> GroupedTasks:
        settings = self.settings if records.is_bounded else self.settings.for_live_feed()
        if settings.live and self.transport.spool is not None:
            raise InputError("a spool is for bounded input")
        parse = (ParseLiveAnswers if settings.live else ParseAnswers)(
            settings, self.decoding, self.shards, self.transport
        )
        if not records.windowing.is_default():
            records |= "OneWindow" >> beam.WindowInto(GlobalWindows())
        parsed = tagged(records, "Parse", beam.ParDo(parse), [MAIN])
        stage = KeyedStage(GROUP, settings, self.shards, self.transport)
        grouped = run_stage(stage, "Windows", [parsed[MAIN]], [MAIN, DECIDE])
        grouped[DECIDE].grouped_by = stage
        refusals = (parsed[RESULTS], grouped[RESULTS]) | "Refusals" >> beam.Flatten()
        return GroupedTasks(grouped[DECIDE], refusals, grouped[MAIN])


class ModelCrowd(_Configured):
    """From `GroupByTask` to all four outputs. With `batches`, elements are Polars frames.

    It has the settings of that `GroupByTask`, except for those that it is given itself.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        batches: bool = False,
        timings: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(settings, **keywords)
        self.batches, self.outputs = batches, OutputsWithTimings if timings else Outputs

    def expand(self, grouped: GroupedTasks) -> Any:
        tasks, refusals, censuses = grouped
        group = self._following(tasks)
        if not group.settings.live or "gold" in self._given:
            censuses = take_censuses(tasks, group)
            tasks = passed_on(tasks)

        def run(name: str, label: str, inputs: list[Any], *to: str) -> dict[str, Any]:
            return run_stage(replace(group, name=name), label, inputs, to)

        # Flink finds saved state by a step's input and its place in the order of application. So on
        # a live feed no step may come before this one, and its input may have no other reader.
        fit = run(FIT, "Windows", [censuses], DECIDE, JUDGE, ESTIMATE)
        decided = run(DECIDE, "Decide", [tasks, fit[DECIDE]], JUDGE)
        judged = run(JUDGE, "Judge", [fit[JUDGE], decided[JUDGE]], ESTIMATE)
        estimated = run(ESTIMATE, "Estimate", [fit[ESTIMATE], judged[ESTIMATE]])
        names = self.outputs._fields
        rows = (
            (refusals, *(step[RESULTS] for step in (fit, decided, judged, estimated)))
            | "Results" >> beam.Flatten()
            | "Rows"
            >> beam.FlatMap(rows_of, group.transport, names, self.batches).with_outputs(*names)
        )
        for name in names:
            rows[name].is_bounded = tasks.is_bounded
        return self.outputs(*(rows[name] for name in names))

    def _following(self, tasks: beam.PCollection) -> KeyedStage:
        if (group := getattr(tasks, "grouped_by", None)) is None:
            raise InputError(f"{self.label} must be applied to what GroupByTask returns")
        own = {name: getattr(self.settings, name) for name in self._given - {"live"}}
        for name in ("window", "retention"):
            if own.pop(name, None) not in (None, getattr(group.settings, name)):
                raise InputError(
                    f"{self.label} has another {name} than its GroupByTask."
                    f" Give the {name} to GroupByTask; the later parts follow it"
                )
        return replace(group, settings=replace(group.settings, **own))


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
        self,
        settings: Settings | None = None,
        *,
        batches: bool = False,
        timings: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__()
        self.group = GroupByTask(settings, **keywords)
        self.model = ModelCrowd(batches=batches, timings=timings)

    def expand(self, records: beam.PCollection) -> Any:
        return records | "GroupByTask" >> self.group | "ModelCrowd" >> self.model

    def display_data(self) -> dict[str, Any]:
        return self.group.display_data() | {"shards": self.group.shards}
