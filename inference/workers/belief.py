"""What a worker model concludes about one window."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Belief:
    probability: np.ndarray  # [item, cell of its candidates], calibrated
    # For each ballot, the probability that its label is right...
    right: np.ndarray  # ...given everything
    backing: np.ndarray  # ...given gold and the other workers only
    chance: np.ndarray  # ...given nothing but how common the class is
    # For each worker; NaN where the model keeps no table.
    spam_evidence: np.ndarray
    skill: np.ndarray  # the chance of giving the true class, less that of giving it when false
    raykar_yu: np.ndarray
