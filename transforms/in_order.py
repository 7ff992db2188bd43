"""Both stages in one step, for a single ordered source that carries its own watermark.

DirectRunner has no working timers or shuffles on a live source, and no durable state. On one
machine this also spares serialising every answer twice.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from crowdsift.inference.engine import Engine, Outcome, Step
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import pack_in_parts
from crowdsift.transforms import metrics


class AggregateInOrder(beam.PTransform):
    """From `Step`s to `Outcome`s. It must be fused with its source, on one worker."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    def expand(self, steps: beam.PCollection) -> beam.PCollection:
        return steps | "Engine" >> beam.ParDo(_RunEngine(self.settings))


class _RunEngine(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def setup(self) -> None:
        self._engine = Engine()

    def process(self, step: Step) -> Iterator[Outcome]:
        if step.restore is not None:
            self._engine = step.restore
        if not step.replayed:
            metrics.answers.inc(sum(len(rows) for _, rows in step.answers))
        results = self._engine.take(step, self._settings)
        if not step.replayed:
            metrics.count_outputs(results)
            yield Outcome(step.number, results)
        if step.wants_snapshot:
            yield Outcome(step.number, snapshot=pack_in_parts(self._engine))


class _FusedCoder(beam.coders.Coder):
    """Beam encodes a sample of elements to measure them, even between fused steps."""

    def encode(self, value: Any) -> bytes:
        raise TypeError("AggregateInOrder must be fused with its source and its sink")

    def estimate_size(self, value: Any) -> int:
        return 1


beam.coders.registry.register_coder(Step, _FusedCoder)
beam.coders.registry.register_coder(Outcome, _FusedCoder)
