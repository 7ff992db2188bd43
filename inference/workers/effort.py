"""What a worker's timing score says about effort, given how this project's workers score."""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.state.packing import stored
from crowdsift.inference.workers.timing import TimingStats

# With less weight of workers than this, or a lower score to expect, times say nothing.
_LEAST_WEIGHT, _LEAST_SCORE = 50, 0.1
_LEAST_SPREAD = 0.08  # between diligent workers' true scores


@stored("Effort")
@dataclass(frozen=True)
class Effort:
    """How strongly the times of a project's informative workers follow difficulty."""

    # Of their true timing scores, after Fisher's transformation.
    mean: float = 0.0
    variance: float = 0.0
    peer_covariance: float = 0.0  # between two workers' slowness on one item

    @staticmethod
    def of(timing: TimingStats, informative: np.ndarray) -> "Effort":
        """`informative` is each worker's probability of being so."""
        z, noise = _fisher(timing)
        weights = informative / (noise + 0.02)
        if weights.sum() < _LEAST_WEIGHT:
            return Effort()
        mean = np.average(z, weights=weights)
        variance = np.average((z - mean) ** 2 - np.nan_to_num(noise, posinf=0), weights=weights)
        items = timing.peer_items.clip(0) + 1e-9
        covariance = np.average(timing.peer_covariance(0, 1e-9), weights=items)
        return Effort(float(mean), max(float(variance), _LEAST_SPREAD**2), float(covariance))

    def evidence(self, timing: TimingStats) -> np.ndarray:
        """For each worker: the log odds of those times with effort, against without."""
        z, noise = _fisher(timing)
        # Where the others' times do not go together either, as on tasks that are all alike,
        # effort leaves less to see.
        visible = np.ones(len(z))
        if self.peer_covariance > 0:
            peers = timing.peer_covariance(self.peer_covariance, weight=20)
            visible = (1.25 * peers / self.peer_covariance).clip(0, 1)
        expected = self.mean * visible
        usable = np.isfinite(noise) & (expected >= _LEAST_SCORE) & (visible > 0.3)
        noise = np.where(usable, noise, 1)
        spread = self.variance + noise
        # Times that run against the crowd's are no further from effort than unrelated ones.
        z = z.clip(0)
        evidence = z**2 / noise - (z - expected) ** 2 / spread - np.log(spread / noise)
        return np.where(usable, evidence / 2, 0).clip(-50, 50)


def against_informative(effort: np.ndarray) -> np.ndarray:
    """The factor by which times raise the odds of a spammer against an informative worker."""
    return 1 / (tuning.STEADY_SHARE + (1 - tuning.STEADY_SHARE) * np.exp(effort))


def _fisher(timing: TimingStats) -> tuple[np.ndarray, np.ndarray]:
    """The timing score as a normal variable, and its variance: infinite where there is none."""
    r = timing.slowness.correlation
    variance = np.where(np.isnan(r), np.inf, 1 / (timing.slowness.n - 3).clip(1))
    return np.arctanh(np.nan_to_num(r).clip(-0.99, 0.99)), variance
