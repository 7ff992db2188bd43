"""What an earlier run found out about workers, as a head start for this one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference import side_tables

# A long record counts as this many answers, so that the new batch can still overturn it.
_MOST_ANSWERS = 100


@dataclass(frozen=True)
class Earlier:
    places: np.ndarray  # among the window's workers
    answers: np.ndarray
    accuracy: np.ndarray
    raykar_yu: np.ndarray
    timed_answers: np.ndarray
    timing_score: np.ndarray

    @staticmethod
    def of(
        table: pl.DataFrame, names: pl.Series, new: np.ndarray, project: str
    ) -> "Earlier | None":
        """The records of those workers whom this job meets for the first time."""
        rows = side_tables.rows_for(table, "worker", names, project)
        rows = rows.unique("place", keep="last", maintain_order=True)
        rows = rows.filter(new[rows["place"].to_numpy()])
        if rows.is_empty():
            return None
        timed = rows["timed_answers"].fill_null(0) * rows["timing_score"].is_not_null()
        return Earlier(
            places=rows["place"].to_numpy(),
            answers=rows["answers"].fill_null(0).clip(0, _MOST_ANSWERS).to_numpy(),
            accuracy=rows["accuracy"].clip(0, 1).to_numpy(),
            raykar_yu=rows["raykar_yu"].clip(0, 1).fill_null(1).to_numpy(),
            timed_answers=timed.clip(0, _MOST_ANSWERS).to_numpy(),
            timing_score=rows["timing_score"].fill_null(0).clip(-1, 1).to_numpy(),
        )

    def skill(self, classes: int) -> np.ndarray:
        """Accuracy above chance. Always giving the common class is accurate, and is no skill."""
        most = np.sqrt(self.raykar_yu)
        return ((self.accuracy - 1 / classes) / (1 - 1 / classes)).clip(-most, most)
