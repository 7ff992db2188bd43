"""Verdicts on workers. Answers say who is informative, and times say who tries.

A spammer is neither. Each worker is weighed under these accounts: informative all along; or
guessing, all along or lately, and then either with effort or without.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from crowdsift.inference import tuning
from crowdsift.inference.models.interface import Profiles
from crowdsift.inference.workers import information
from crowdsift.inference.workers.effort import Effort, against_informative
from crowdsift.inference.workers.reasons import Finding, Shortfall
from crowdsift.inference.workers.stats import Counts, WorkerStats

# These only choose between the wordings of one verdict.
_SOME_LOG_RATIO, _CLEAR_LOG_RATIO = 1, 3


@dataclass(frozen=True)
class Verdicts:
    """For each worker."""

    finding: np.ndarray
    shortfall: Shortfall
    spam_probability: np.ndarray
    guessing: np.ndarray  # the probability, with or without effort
    skipping: np.ndarray  # the probability of skipping everything on purpose


def judge(stats: WorkerStats, recent: WorkerStats, profiles: Profiles, effort: Effort) -> Verdicts:
    """`recent` is the part of `stats` since each worker's answers began to look like guesses."""
    counts, answers, shortfall = stats.counts, stats.answers, Shortfall.of(stats.answers)
    grouped = profiles.group >= 0
    guessing_odds = information.odds_of_guessing(answers)
    lapse_odds = information.odds_of_lapse(answers, recent.answers)
    effort_shown, recent_effort = (effort.evidence(x.timing) for x in (stats, recent))
    # The odds of each account, against an informative worker.
    idle, trying = _by_effort(guessing_odds, effort_shown, tuning.TRYING_SHARE)
    now_idle, now_trying = _by_effort(lapse_odds, recent_effort, tuning.TRYING_SHARE_AFTER_LAPSE)
    constant = counts.one_label * _odds_of_constant(stats, profiles, effort_shown) * (1 + trying)
    total = 1 + idle + trying + now_idle + now_trying + constant

    # Somebody who agrees with others beyond chance is looking at the task, however wrongly.
    falls_short = shortfall.is_poor & (information.trails_peers(answers) | ~shortfall.is_inaccurate)
    spam_odds = (idle * falls_short + now_idle) * ~grouped + constant * shortfall.is_poor
    skipping = _skipping(counts)
    spam_probability = np.where(counts.answers < 0.5, skipping, spam_odds / total)
    guessing = np.where((counts.answers > 0.5) & ~profiles.dissents, 1 - 1 / total, 0)

    enough = answers.has_enough
    convicted = enough & (spam_probability >= tuning.CONVICTS)
    doubted = enough & (guessing >= tuning.SURE)
    changed = now_idle + now_trying > idle + trying
    # Nobody is weak for doing about as well as the others on the same tasks.
    peers = information.peer_skill(answers)
    bar = np.minimum(tuning.RELIABLE_SKILL, tuning.WEAK_SHARE_OF_PEERS * peers)
    weak = shortfall.is_poor & (information.chance_of_skill(answers, bar) <= 1 - tuning.SURE)
    says_little = (weak | (doubted & shortfall.is_poor)) & (guessing > 0.5)
    skilled = information.chance_of_skill(answers, tuning.RELIABLE_SKILL)
    # The first that holds is the finding.
    cases = {
        Finding.SKIPPER: (skipping >= tuning.SURE) & (counts.skips >= tuning.FEWEST_CHECKED),
        Finding.UNCHECKED: answers.checked < 0.5,
        Finding.CONSTANT: convicted & counts.one_label,
        Finding.LAPSED: convicted & changed,
        Finding.NO_EFFORT: convicted,
        Finding.LAPSED_BUT_MAY_TRY: doubted & changed,
        Finding.RELIABLE: np.minimum(skilled, 1 - guessing) >= tuning.LIKELY,
        Finding.DISSENTS: enough & profiles.dissents,
        Finding.OPPOSITE: weak & (answers.opposite_log_ratio > _CLEAR_LOG_RATIO),
        Finding.COPIES: weak & grouped,
        Finding.TRIES: says_little & (effort_shown > _SOME_LOG_RATIO),
        Finding.EFFORT_UNKNOWN: says_little & (effort_shown > -_SOME_LOG_RATIO),
        Finding.WEAK: weak | says_little,
        Finding.HARD_TASKS: (skilled <= 1 - tuning.SURE) & (bar < tuning.RELIABLE_SKILL),
        Finding.OPEN: np.ones(len(enough), bool),
    }
    finding = np.array(list(cases), np.int8)[np.argmax(list(cases.values()), axis=0)]
    return Verdicts(finding, shortfall, spam_probability, guessing, skipping)


def _by_effort(
    odds: np.ndarray, effort: np.ndarray, trying: float
) -> tuple[np.ndarray, np.ndarray]:
    """The odds of guessing without effort and with it, once the times are known."""
    odds = odds * against_informative(effort)
    return odds * (1 - trying), odds * trying * np.exp(effort)


def _odds_of_constant(stats: WorkerStats, profiles: Profiles, effort: np.ndarray) -> np.ndarray:
    """For a worker with one label always: the odds of a spammer against anybody who tries.

    An ordinary worker gives another label on some of the tasks where the others firmly do. A
    selective one answers only where the label applies, as a labelling function does.
    """
    answers = stats.answers
    missed = (answers.contradicted - tuning.OTHERS_FIRMLY_WRONG * answers.checked).clip(0, 100)
    ordinary = np.exp(-tuning.NOTICED * missed) / tuning.CONSTANT_ODDS
    selective = profiles.selective / (1 - profiles.selective).clip(1e-6)
    return np.minimum(against_informative(effort), 1) / (ordinary + selective + 1e-6)


def _skipping(counts: Counts) -> np.ndarray:
    """Honest workers skip much as others do on the same tasks: a beta-binomial."""
    prior_odds, concentration = tuning.SKIPPER_ODDS, tuning.SKIP_RATE_PRIOR
    probability = np.zeros(len(counts.answers))
    only = np.flatnonzero((counts.answers < 0.5) & (counts.skips > 0.5))
    skips = counts.skips[only]
    rate = concentration * (counts.peer_skips[only].clip(0) + 0.5) / (skips + 1)
    honest = (
        gammaln(rate + skips)
        - gammaln(rate)
        - gammaln(concentration + skips)
        + gammaln(concentration)
    )
    probability[only] = prior_odds / (prior_odds + np.exp(honest))
    return probability
