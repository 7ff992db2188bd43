"""What a fit hands to the shards: all that it takes to score any task and judge any worker."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.fingerprint import fingerprint
from crowdsift.inference.models.classes import ClassModel, ClassParameters
from crowdsift.inference.models.interface import Answers, Model, Scores
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.workers.effort import Effort

MODEL: Model[ClassParameters] = ClassModel()


@stored("Lapses")
@dataclass(frozen=True)
class Lapses:
    """Workers who have surely begun to guess, and the window from which they do not count."""

    workers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # fingerprints
    since: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def of(self, names: pl.Series) -> np.ndarray:
        """Each worker's window, or END."""
        if not len(self.workers):
            return arrays.constant(END, len(names))
        return np.append(self.since, END)[arrays.find_sorted(self.workers, fingerprint(names))]

    def updated(self, names: pl.Series, since: np.ndarray) -> "Lapses":
        """END clears a worker."""
        workers, firsts = np.unique(np.append(fingerprint(names), self.workers), return_index=True)
        since = np.append(since, self.since)[firsts]
        return Lapses(workers[since < END], since[since < END])

    def counted(self, batch: Batch, names: pl.Series) -> Answers:
        since = self.of(names)
        if (since == END).all():
            return batch.answers
        return replace(batch.answers, counted=(~batch.given_since(since)).astype(np.float32))


@dataclass(frozen=True)
class Scored:
    versions: Versions
    batch: Batch
    scores: Scores

    @property
    def workers(self) -> pl.Series:
        return self.versions.rows["worker"].names


@stored("Fitted")
@dataclass(frozen=True)
class Fitted:
    parameters: ClassParameters
    workers: pl.Series  # by slot
    paces: np.ndarray
    classes: int  # the most that one question has shown
    effort: Effort = field(default_factory=Effort)

    def slots(self, names: pl.Series) -> np.ndarray:
        """Strangers share the slot after the last."""
        prints, order = self._index
        return order[arrays.find_sorted(prints, fingerprint(names))]

    def score(self, versions: Versions, lapses: Lapses) -> Scored:
        names = versions.rows["worker"].names
        batch = Batch.of(versions, self.slots(names))
        return Scored(versions, batch, MODEL.score(lapses.counted(batch, names), self.parameters))

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(prints := fingerprint(self.workers))
        return prints[order], np.append(order, len(order)).astype(np.int32)
