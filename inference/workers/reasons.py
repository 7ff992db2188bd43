"""Each verdict, in words that a requester could show the worker."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import pick

_REASONS = {
    "unchecked": ("unknown", "No answer could be checked against gold or another worker's."),
    "few": ("unknown", "The answers that could be checked are not yet enough for a verdict."),
    "reliable": ("reliable", "{} of the checked answers agree with gold or the best decision."),
    "weak": ("low_skill", "The answers are too often wrong to rely on: {} appear to be right."),
    "inverted": ("low_skill", "The answers follow the task but run against it: {} appear right."),
    "tries": (
        "low_skill",
        "The answers tell little about the task ({} appear right), but the times show effort.",
    ),
    "unjudged": (
        "low_skill",
        "The answers tell little about the task ({} appear right); effort could not be judged.",
    ),
    "idle": (
        "spammer",
        "The answers are unrelated to the task ({} appear right), and the times do not follow"
        " how hard each task is.",
    ),
    "lapsed": (
        "spammer",
        "Recent answers are unrelated to the task, and recent times do not follow how hard each"
        " task is.",
    ),
    "faded": ("low_skill", "Recent answers tell little about the task, unlike earlier ones."),
    "constant": ("spammer", "Every answer is the same, also where the right answer is another."),
    "skipper": ("spammer", "Every task was skipped, including those that others answered."),
}


def explain(cases: dict[str, np.ndarray], accuracy: np.ndarray) -> tuple[pl.Series, pl.Series]:
    """Each worker's verdict and reason, from the first case that holds."""
    reasons, case = [_REASONS[name] for name in cases], np.argmax(list(cases.values()), axis=0)
    percent = np.rint(100 * np.nan_to_num(accuracy)).astype(np.int64)
    used, places = arrays.renumber(case * 101 + percent, 101 * len(reasons))
    sentences = [reasons[key // 101][1].format(f"{key % 101}%") for key in used.tolist()]
    verdicts = pl.Series([verdict for verdict, _ in reasons])
    return pick(verdicts, case), pick(pl.Series(sentences, dtype=pl.String), places)
