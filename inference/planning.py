"""The chance that a crowd's weighted vote is right (Li and Varshney, proposition 2).

The vote on one yes/no question is a sum of independent signed weights, one for each worker, so
its distribution is their convolution. The vote is right above zero, and half right at zero.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from crowdsift.inference.paper.weights import Crowd, log_weights
from crowdsift.schemas.errors import InputError

MAX_CROWD = 10_000
MAX_QUESTIONS = 32

_EXACT_WORK = 2 * 10**7
_EXACT_SCALE = 2**46
_GRID_POINTS = 2**18

# For each kind of worker: how many there are, and the chance of each signed weight.
_Voters = list[tuple[int, np.ndarray]]


@dataclass(frozen=True)
class Plan:
    """`question` is the chance that one question is decided rightly, and `task` that all are.

    As in the paper, `task` is `question` to the power N, although the questions share weights.
    """

    crowd: Crowd
    question: float
    task: float


def chance_of_right_decision(
    crowd: Crowd, questions: int, rule: str = "optimal", *, drawn: bool = False
) -> Plan:
    """The chances for a task of so many yes/no questions.

    Every task has exactly M_A and M_0 spammers, as in the paper. With `drawn`, or if the counts
    are not whole, they are means: each worker is drawn from a pool in those proportions.
    """
    _check(crowd, questions)
    if crowd.size % 1:
        raise InputError(f"the crowd must be a whole number of workers, not {crowd.size}")
    answered = np.arange(1, questions + 1)
    every = np.full(questions, questions)
    logs = log_weights(rule, crowd, answered, every, every * math.log(2))
    weights = np.exp(logs - logs.max())
    signed = np.concatenate([[0], weights, -weights])

    lengths = np.array([math.comb(questions - 1, n - 1) for n in range(1, questions + 1)])
    lengths = lengths * (1 - crowd.m) ** answered * crowd.m ** (questions - answered)
    honest = np.concatenate([[crowd.m], crowd.mu * lengths, (1 - crowd.mu) * lengths])
    guessing, skipping = np.zeros((2, len(signed)))
    guessing[[questions, 2 * questions]], skipping[0] = 0.5, 1
    counts = np.array([crowd.honest, crowd.answering_spammers, crowd.skipping_spammers])
    if drawn or (counts % 1).any():
        voters = [(int(crowd.size), counts @ np.array([honest, guessing, skipping]) / crowd.size)]
    else:
        voters = [(int(crowd.honest), honest), (int(crowd.answering_spammers), guessing)]

    convolve = _exact_chance if _is_small(weights, voters) else _grid_chance
    chance = min(max(convolve(signed, voters), 0.0), 1.0)
    return Plan(crowd, chance, chance**questions)


def crowd_needed(target: float, like: Crowd, questions: int, rule: str = "optimal") -> Plan | None:
    """The smallest crowd, drawn from a pool like `like`, that gets `target` of the tasks right.

    None if MAX_CROWD workers are not enough.
    """
    _check(like, questions)
    if not 0 < target < 1:
        raise InputError(f"the target must be above 0 and below 1, not {target}")

    def plan(size: int) -> Plan:
        spammers = np.array([like.answering_spammers, like.skipping_spammers]) * size / like.size
        crowd = Crowd(size, like.m, like.mu, *spammers.tolist())
        return chance_of_right_decision(crowd, questions, rule, drawn=True)

    def is_enough(size: int) -> bool:
        return plan(size).task >= target - 1e-12

    too_few, enough = 0, 1
    while not is_enough(enough):
        if enough == MAX_CROWD:
            return None
        too_few, enough = enough, min(2 * enough, MAX_CROWD)
    return plan(bisect_left(range(enough), True, too_few + 1, key=is_enough))


def _check(crowd: Crowd, questions: int) -> None:
    if not 1 <= questions <= MAX_QUESTIONS:
        raise InputError(f"a plan takes 1 to {MAX_QUESTIONS} questions, not {questions}")
    if not 1 <= crowd.size <= MAX_CROWD:
        raise InputError(f"a plan takes 1 to {MAX_CROWD} workers, not {crowd.size}")
    if not 0 <= crowd.m <= 1:
        raise InputError(f"m must be between 0 and 1, not {crowd.m}")
    if not 0.5 <= crowd.mu <= 1:
        raise InputError(f"mu must be between 0.5, which is guessing, and 1, not {crowd.mu}")
    if not (crowd.honest >= -1e-9 and min(crowd.answering_spammers, crowd.skipping_spammers) >= 0):
        raise InputError(f"the spammers must number between 0 and the crowd of {crowd.size}")


def _is_small(weights: np.ndarray, voters: _Voters) -> bool:
    """Whether every possible sum can be listed quickly."""
    kinds, workers = len(np.unique(weights)), sum(count for count, _ in voters)
    sums = sum(2**k * math.comb(kinds, k) * math.comb(workers, k) for k in range(kinds + 1))
    return sums * workers * len(weights) <= _EXACT_WORK


def _exact_chance(signed: np.ndarray, voters: _Voters) -> float:
    steps = np.rint(signed * _EXACT_SCALE).astype(np.int64)
    sums: np.ndarray = np.zeros(1, np.int64)
    chances: np.ndarray = np.ones(1)
    for count, step_chances in voters:
        possible = step_chances > 0
        for _ in range(count):
            sums, same = np.unique(steps[possible, None] + sums, return_inverse=True)
            chances = np.bincount(same.ravel(), np.outer(step_chances[possible], chances).ravel())
    # Each weight was rounded, so a tie is a sum within that rounding of zero.
    tied = np.abs(sums) <= sum(count for count, _ in voters)
    return float(chances @ np.where(tied, 0.5, sums > 0))


def _grid_chance(signed: np.ndarray, voters: _Voters) -> float:
    """The same convolution by FFT, with the weights rounded to a fine grid."""
    expected = np.sum([count * chances for count, chances in voters], axis=0)
    # A huge weight that almost never occurs would make the grid coarse for all the others.
    largest = np.abs(signed[expected > 1e-5]).max(initial=0)
    if largest == 0:
        return 0.5
    signed = np.clip(signed / largest, -1, 1)
    reach = abs(expected @ signed) + 8 * math.sqrt(expected @ signed**2) + 4
    steps = np.rint(signed * (_GRID_POINTS // 2 // reach)).astype(np.int64) % _GRID_POINTS
    spectra = [np.fft.rfft(np.bincount(steps, p, _GRID_POINTS)) ** count for count, p in voters]
    chances = np.fft.irfft(np.prod(spectra, axis=0))
    return float(chances[1 : _GRID_POINTS // 2].sum() + chances[0] / 2)
