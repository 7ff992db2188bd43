"""How the stages are joined in a Beam graph, and how their results become elements."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import polars as pl

from crowdsift.transforms import metrics
from crowdsift.transforms.parsing import RESULTS
from crowdsift.transforms.stages import KeyedStage
from crowdsift.transforms.timers import RunOnTimers
from crowdsift.transforms.transport import Transport

_BOUNDS = ("window_start", "window_end")
_KEYED = beam.typehints.Tuple[str, bytes]
MAIN = "keyed"


def take_censuses(tasks: beam.PCollection, group: KeyedStage) -> beam.PCollection:
    rates = []
    if group.settings.window is None:
        by_project = (
            tasks
            | "Workloads" >> beam.FlatMap(group.workloads).with_output_types(_KEYED)
            | "GatherWorkloads" >> beam.GroupByKey()
            | "SamplingRates" >> beam.MapTuple(group.sampling_rates).with_output_types(_KEYED)
        )
        rates.append(beam.pvalue.AsDict(by_project))
    return tasks | "Census" >> beam.FlatMap(group.census, *rates).with_output_types(_KEYED)


def passed_on(tasks: beam.PCollection) -> beam.PCollection:
    """Flink's runner fails to plan a Flatten of what a step with a side input also reads."""
    return tasks | "PassOn" >> beam.Map(lambda element: element).with_output_types(_KEYED)


def run_stage(
    stage: KeyedStage, label: str, inputs: list[beam.PCollection], to: Sequence[str]
) -> dict[str, beam.PCollection]:
    """The stage's RESULTS, and its messages `to` other stages."""
    keyed = inputs[0] if len(inputs) == 1 else inputs | f"{label}Inputs" >> beam.Flatten()
    if stage.settings.live:
        return tagged(keyed, label, beam.ParDo(RunOnTimers(stage)), to)
    gathered = keyed | f"{label}Gather" >> beam.GroupByKey()
    return tagged(gathered, label, beam.FlatMap(stage.run_whole), to)


def tagged(
    elements: beam.PCollection, label: str, step: beam.ParDo, tags: Sequence[str]
) -> dict[str, beam.PCollection]:
    """Apply a step, and give its outputs the types that make runners use portable coders."""
    others = (tag for tag in tags if tag != MAIN)
    outputs = elements | label >> step.with_outputs(RESULTS, *others, main=MAIN)
    for tag in {MAIN, RESULTS, *tags}:
        outputs[tag].element_type = bytes if tag == RESULTS else _KEYED
        outputs[tag].is_bounded = elements.is_bounded
    return {tag: outputs[tag] for tag in (RESULTS, *tags)}


def _as_dicts(frame: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Making a datetime is slow, so a window's rows share their two."""
    if _BOUNDS[0] not in frame.columns:
        yield from frame.iter_rows(named=True)
        return
    for (start, end), rows in frame.group_by(_BOUNDS, maintain_order=True):
        bounds = dict(zip(_BOUNDS, (start, end), strict=True))
        yield from (row | bounds for row in rows.drop(_BOUNDS).iter_rows(named=True))


def rows_of(
    packed: bytes, transport: Transport, names: Sequence[str], batches: bool
) -> Iterator[Any]:
    results = transport.decode(packed)
    metrics.count_outputs(results)
    for name in names:
        if len(frame := results[name]):
            for element in [frame] if batches else _as_dicts(frame):
                yield beam.pvalue.TaggedOutput(name, element)
