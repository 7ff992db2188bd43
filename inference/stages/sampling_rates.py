"""The sample of input without windows, whose rate follows from how much each worker answers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.fingerprint import fingerprint, mix
from crowdsift.inference.stages.sampling import has_gold, uniform_hashes
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.tasks.vocabulary import label_pairs


@stored("Workload")
@dataclass(frozen=True)
class Workload:
    """How some input without windows is spread over workers and classes. Both are fingerprints."""

    workers: np.ndarray
    answers: np.ndarray  # for each worker
    classes: np.ndarray
    gold_answers: int

    @staticmethod
    def of(versions: Versions) -> "Workload":
        worker = versions.rows["worker"]
        pairs = label_pairs(versions.rows["question"], versions.rows["label"])[0]
        pairs = pairs.filter(pl.col("label") != "")
        return Workload(
            fingerprint(worker.names),
            np.bincount(worker.codes, minlength=len(worker.names)),
            mix(fingerprint(pairs["question"])) ^ fingerprint(pairs["label"]),
            int(versions.lengths @ has_gold(versions)),
        )

    @staticmethod
    def merge(parts: Iterable["Workload"]) -> "Workload":
        workers, answers, classes, gold = zip(*(vars(part).values() for part in parts), strict=True)
        names, place = np.unique(np.concatenate(workers), return_inverse=True)
        totals = np.bincount(place, np.concatenate(answers), len(names))
        return Workload(names, totals, np.unique(np.concatenate(classes)), sum(gold))


@stored("Rates")
@dataclass(frozen=True)
class Rates:
    """The share of tasks to sample from input without windows, which is fitted only once."""

    usual: float
    gold: float
    # A worker who answers little has a higher rate, so as to be known well enough for a verdict.
    workers: np.ndarray
    worker_rates: np.ndarray

    @staticmethod
    def of(workload: Workload) -> "Rates":
        counts = workload.answers
        total, usual = counts.sum(), 1.0
        if total >= 2 * tuning.SAMPLE_ANSWERS:
            records = np.sort(counts)
            short_record = records[np.searchsorted(np.cumsum(records), total / 20)]
            ample = tuning.AMPLE_ANSWERS * len(workload.classes) / short_record
            usual = max(tuning.SAMPLE_ANSWERS / total, ample)
            usual = min(usual, 1, tuning.LARGEST_SAMPLE / total)
        rates = tuning.AMPLE_ANSWERS / counts.clip(1)
        higher = (rates > usual) & (counts >= tuning.FEWEST_CHECKED) & (usual < 1)
        extra = np.minimum(counts[higher], tuning.AMPLE_ANSWERS).sum()
        rates *= min(1, tuning.LARGEST_SAMPLE / 5 / max(extra, 1))
        gold = tuning.SAMPLE_ANSWERS / max(workload.gold_answers, 1)
        return Rates(float(usual), gold, workload.workers[higher], rates[higher])

    def choose(self, versions: Versions) -> np.ndarray:
        if self.usual >= 1:
            return np.ones(len(versions), bool)
        rate = np.maximum(has_gold(versions) * self.gold, self.usual)
        if len(self.workers):
            worker = versions.rows["worker"]
            place = arrays.find_sorted(self.workers, fingerprint(worker.names))
            own = np.append(self.worker_rates, 0)[place]
            np.maximum.at(rate, versions.rows["task"], own.take(worker.codes))
        return uniform_hashes(versions.task) < rate
