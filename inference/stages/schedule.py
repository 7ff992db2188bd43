"""When a project's model is fitted again."""

from dataclasses import dataclass

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.state.packing import stored

# Fitting takes as long as this many more answers would, however small the sample.
_FIT_OVERHEAD = 5000


@stored("Schedule")
@dataclass
class Schedule:
    """When to fit. It keeps the work in proportion to the sampled answers."""

    answers: int = 0
    answers_at_fit: int = 0
    credit: int = 0

    def fits(self, added: np.ndarray, changed: np.ndarray, has_model: bool) -> list[int]:
        """Of the next windows, which add and change so many answers, those to fit at."""
        answers = self.answers + np.cumsum(added)
        earned = np.cumsum(
            changed + tuning.REFIT_BONUS * changed.clip(max=tuning.REFIT_BONUS_ANSWERS)
        )
        cost = answers.clip(max=tuning.SAMPLE_ANSWERS) + _FIT_OVERHEAD
        found: list[int] = []
        spent = -self.credit
        while (start := found[-1] + 1 if found else 0) < len(added):
            size = self.answers_at_fit
            step = max(tuning.REFIT_GROWTH * size, min(size, tuning.REFIT_LEAST_ANSWERS), 1)
            grown = (np.abs(answers[start:] - size) >= step) & (size < tuning.SAMPLE_ANSWERS)
            due = grown | (earned[start:] - spent >= cost[start:])
            due[0] |= not (has_model or found)
            if not due.any():
                break
            found.append(start + int(due.argmax()))
            self.answers_at_fit, spent = int(answers[found[-1]]), earned[found[-1]]
        self.answers, self.credit = int(answers[-1]), int(earned[-1] - spent)
        return found
