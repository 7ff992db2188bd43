"""Add up the shards' sums for each of a project's windows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar import arrays
from crowdsift.inference.paper.estimates import Estimator
from crowdsift.inference.paper.sums import AnswerSums, WorkerSums
from crowdsift.inference.results import Results
from crowdsift.inference.stages.messages import Subtotal
from crowdsift.inference.stages.stage import Context, Mail, Stage
from crowdsift.inference.state.packing import stored


@stored("EstimateStage")
@dataclass
class EstimateStage(Stage):
    rounds: int = 0
    estimator: Estimator = field(default_factory=Estimator)

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        while len(parts := self._received(Subtotal, self.rounds + 1)) == context.worker_shards:
            self._used(parts)
            self.rounds += 1
            parts.sort(key=lambda part: part.shard)
            if parts[0].answers:
                yield self._rows(parts, context)

    def _rows(self, parts: list[Subtotal], context: Context) -> Results:
        sums = AnswerSums.merge(parts[0].answers)
        workers = WorkerSums.at(sums.windows, [own for part in parts for own in part.workers])
        crowd, basis = self.estimator.crowds(sums, workers)
        columns = {
            "tasks": sums.tallies.tasks.astype(np.int64),
            "workers": workers[:, 0].astype(np.int64),
            "crowd": arrays.rounded(crowd.size, 4),
            "basis": basis,
            "suspected_workers": workers[:, 1].astype(np.int64),
        }
        for name in ("m", "mu", "answering_spammers", "skipping_spammers"):
            columns[name] = arrays.rounded(getattr(crowd, name), 4)
        stamp = context.stamp(parts[0].span)
        return Results({"estimates": stamp.frame("estimate", columns, sums.windows)})
