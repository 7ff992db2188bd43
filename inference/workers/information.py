"""Whether a worker's answers carry information, beside the others' on the same tasks."""

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.workers.stats import PEER_LEVEL, AnswerStats

# An informative worker's skill, where the others reach _FULL_SKILL, and the prior of each.
_SKILLS, _PRIOR = np.array([0.1, 0.25, 0.55, 0.85]), np.array([0.005, 0.15, 0.45, 0.385])
_MIDDLING = 2
_OPPOSITE_PRIOR = 1 - _PRIOR.sum()
_FULL_SKILL = 0.6
_BETWEEN_LEVELS = (tuning.SKILL_LEVELS[1:] + tuning.SKILL_LEVELS[:-1]) / 2


def peer_skill(stats: AnswerStats) -> np.ndarray:
    """The skill that the others show on each worker's tasks. It is full until shown otherwise."""
    information = stats.peer_information.clip(0)
    return ((PEER_LEVEL * information + stats.peer_score + 1) / (information + 1)).clip(0, 1)


def trails_peers(stats: AnswerStats) -> np.ndarray:
    """Whether the others, or gold, are clearly more often right on each worker's tasks."""
    peers = (stats.peer_right + 1) / (stats.peer_answers + 1)
    return stats.right < (peers - tuning.SPAMMER_GAP) * stats.checked


def odds_of_guessing(stats: AnswerStats) -> np.ndarray:
    """That none of a worker's answers depends on its task, against that they do."""
    informative = _likelihood(stats.skill_log_ratio, _levels(stats)) @ _PRIOR
    opposite = _OPPOSITE_PRIOR * np.exp(stats.opposite_log_ratio.clip(-50, 50))
    return tuning.UNINFORMATIVE_ODDS / (informative + opposite)


def odds_of_lapse(stats: AnswerStats, recent: AnswerStats) -> np.ndarray:
    """That an informative worker's `recent` answers are guesses, against that nothing changed."""
    odds = np.zeros(len(stats.checked))
    rows = np.flatnonzero(recent.has_enough)
    if len(rows):
        stats, recent = stats[rows], recent[rows]
        before = np.take_along_axis(
            stats.skill_log_ratio - recent.skill_log_ratio, _levels(stats - recent), 1
        )
        top = np.maximum(before.max(axis=1), stats.opposite_log_ratio)[:, None]
        earlier = np.exp((before - top).clip(-700)) * _PRIOR
        steady = arrays.row_sum(earlier * _likelihood(recent.skill_log_ratio, _levels(recent)))
        steady += _OPPOSITE_PRIOR * np.exp((stats.opposite_log_ratio - top[:, 0]).clip(-700))
        # Guessing all along explains the same answers, and is counted apart.
        was_informative = 1 / (1 + odds_of_guessing(stats - recent))
        odds[rows] = tuning.LAPSE_ODDS * was_informative * arrays.row_sum(earlier) / steady
    return odds


def middling_log_ratio(skill_log_ratio: np.ndarray, whole: AnswerStats) -> np.ndarray:
    """Of a middling skill against guessing, on tasks as hard as those of the `whole` record."""
    return np.take_along_axis(skill_log_ratio, _levels(whole)[:, [_MIDDLING]], 1)[:, 0]


def chance_of_skill(stats: AnswerStats, least: np.ndarray | float) -> np.ndarray:
    """The probability that a worker's skill is at least this, if every level was equally likely.

    It is NaN for a worker with too few answers for a verdict.
    """
    chance = np.full(len(stats.checked), np.nan)
    rows = np.flatnonzero(stats.has_enough)
    posterior = arrays.softmax_in_place(stats.skill_log_ratio[rows])
    reaches = np.broadcast_to(least, chance.shape)[rows, None] - 1e-6 <= tuning.SKILL_LEVELS
    chance[rows] = arrays.row_sum(posterior * reaches)
    return chance


def _levels(stats: AnswerStats) -> np.ndarray:
    """[worker, one of _SKILLS]: the level that it comes to on tasks as hard as this worker's."""
    ease = (peer_skill(stats) / _FULL_SKILL).clip(max=1)
    return np.searchsorted(_BETWEEN_LEVELS, ease[:, None] * _SKILLS)


def _likelihood(skill_log_ratio: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.exp(np.take_along_axis(skill_log_ratio, levels, 1).clip(-50, 50))
