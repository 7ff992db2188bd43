"""What a worker's timing score says about effort, given how this project's workers score."""

from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.workers import timing
from crowdsift.inference.workers.records import Visit

_UNTIMELY = 0.1  # the share of informative workers whose times show nothing
_LARGE = 50.0
# With less weight of workers than this, or a lower mean score, the project's times say nothing.
_LEAST_WEIGHT, _LEAST_SCORE = 50, 0.1
_LEAST_SPREAD = 0.08  # between diligent workers' true scores
_KEPT_WEIGHT = 1000


@stored
@dataclass
class Effort:
    """How strongly the times of this project's informative workers follow difficulty."""

    # Over workers, each with a weight w: the sums of w, w z, w z² and w var(z).
    sums: np.ndarray = field(default_factory=lambda: np.zeros(4))

    def learn(self, visit: Visit, informative: np.ndarray) -> None:
        z, variance = (values[:, -1] for values in _fisher(visit))
        weights = informative / (variance + 0.02)
        usable = np.isfinite(variance)
        z, variance, weights = z[usable], variance[usable], weights[usable]
        new = np.array([weights.sum(), *((weights * x).sum() for x in (z, z * z, variance))])
        self.sums = self.sums * min(1, _KEPT_WEIGHT / (self.sums[0] + 1)) + new

    def provisional(self, visit: Visit) -> np.ndarray:
        """The evidence before the window's answers have shown who is informative."""
        everybody = Effort(self.sums)
        everybody.learn(visit, np.ones(len(visit.slots)))
        return everybody.evidence(visit)

    def evidence(self, visit: Visit) -> np.ndarray:
        """[worker, half-life]: log odds of the worker's times with effort, against without."""
        z, noise = _fisher(visit)
        usable = np.isfinite(noise)
        if self.sums[0] < _LEAST_WEIGHT:
            return np.zeros(z.shape)
        mean, square, usual_noise = self.sums[1:] / self.sums[0]
        if mean < _LEAST_SCORE:
            return np.zeros(z.shape)
        noise = np.where(usable, noise, 1)
        spread = max(square - mean**2 - usual_noise, _LEAST_SPREAD**2) + noise
        # Times that run against the crowd's are no further from effort than unrelated ones.
        z = z.clip(0)
        evidence = z**2 / noise - (z - mean) ** 2 / spread - np.log(spread / noise)
        return np.where(usable, evidence / 2, 0).clip(-_LARGE, _LARGE)


def _fisher(visit: Visit) -> tuple[np.ndarray, np.ndarray]:
    """The timing score as a normal variable, and its variance: infinite where there is none."""
    r, n = timing.correlation(visit, "robust")
    known = ~np.isnan(r)
    variance = np.where(known, 1 / (n - 3).clip(1), np.inf)
    return np.arctanh(np.where(known, r, 0).clip(-0.99, 0.99)), variance


def against_informative(effort: np.ndarray) -> np.ndarray:
    """How much the times raise the log odds of a spammer against an informative worker."""
    return -np.log(_UNTIMELY + (1 - _UNTIMELY) * np.exp(effort))
