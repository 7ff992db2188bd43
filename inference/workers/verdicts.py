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
    always = information.odds_of_guessing(answers)
    lately = information.odds_of_lapse(answers, recent.answers)
    tries = effort.evidence(stats.timing)
    spam, trying = _by_effort(always, tries, tuning.TRYING_SHARE)
    recent_spam, recent_trying = _by_effort(
        lately, effort.evidence(recent.timing), tuning.TRYING_SHARE_AFTER_LAPSE
    )
    habit = counts.one_label * _odds_of_habit(stats, always, tries)

    # Somebody who agrees with others beyond chance is looking at the task, however wrongly.
    accusable = (spam * shortfall.is_clear + recent_spam) * ~grouped
    accusable += habit * shortfall.is_clear * (1 + trying)
    total = 1 + spam + trying + recent_spam + recent_trying + habit * (1 + trying)
    skipping = _skipping(counts)
    spam_probability = np.where(counts.answers < 0.5, skipping, accusable / total)
    guessing = np.where((counts.answers > 0.5) & ~profiles.dissents, 1 - 1 / total, 0)

    enough = answers.checked > tuning.FEWEST_CHECKED - 0.5
    convicted = enough & (spam_probability >= tuning.CONVICTS)
    doubted = enough & (guessing >= tuning.SURE)
    changed = recent_spam + recent_trying > spam + trying
    fails = enough & shortfall.is_clear
    # Nobody is weak for doing about as well as the others on the same tasks.
    bar = np.minimum(tuning.RELIABLE_SKILL, 0.6 * information.peer_skill(answers))
    weak = information.chance_of_skill(answers, bar) <= 1 - tuning.SURE
    skilled = information.chance_of_skill(answers, tuning.RELIABLE_SKILL)
    cases = {
        Finding.SKIPPER: (skipping >= tuning.SURE) & (counts.skips >= tuning.FEWEST_CHECKED),
        Finding.UNCHECKED: answers.checked < 0.5,
        Finding.CONSTANT: convicted & counts.one_label,
        Finding.LAPSED: convicted & changed,
        Finding.IDLE: convicted,
        Finding.FADED: doubted & changed,
        Finding.RELIABLE: enough & (skilled >= 0.75) & (guessing < 0.25),
        Finding.DISSENTS: enough & profiles.dissents,
        Finding.OPPOSITE: fails & weak & (answers.opposite_fit > 3),
        Finding.COPIES: fails & weak & grouped,
        Finding.TRIES: fails & (weak | doubted) & (guessing > 0.5) & (tries > 1),
        Finding.UNJUDGED: fails & (weak | doubted) & (guessing > 0.5),
        Finding.WEAK: fails & weak,
        Finding.HARD_TASKS: enough & (skilled <= 1 - tuning.SURE) & (bar < tuning.RELIABLE_SKILL),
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


def _odds_of_habit(stats: WorkerStats, guessing: np.ndarray, effort: np.ndarray) -> np.ndarray:
    """For a worker with one label always: the odds of a spammer against anybody who tries.

    An ordinary worker gives another label on some of the tasks where the others firmly do. One
    who answers only when the label applies, as a labelling function does, is informative.
    """
    answers = stats.answers
    # The others are firmly wrong on about one task in fifty.
    missed = (answers.contradicted - 0.02 * answers.checked).clip(0, 100)
    honest = 30 * np.exp(-0.4 * missed) + tuning.UNINFORMATIVE_ODDS / guessing
    return np.minimum(against_informative(effort), 1) / honest


def _skipping(counts: Counts) -> np.ndarray:
    """Honest workers skip much as others do on the same tasks, with habits of their own."""
    prior_odds, habit = 0.02, 4.0  # how closely an honest skip rate follows the others', in answers
    probability = np.zeros(len(counts.answers))
    only = np.flatnonzero((counts.answers < 0.5) & (counts.skips > 0.5))
    skips = counts.skips[only]
    rate = habit * (counts.peer_skips[only].clip(0) + 0.5) / (skips + 1)
    honest = gammaln(rate + skips) - gammaln(rate) - gammaln(habit + skips) + gammaln(habit)
    probability[only] = prior_odds / (prior_odds + np.exp(honest))
    return probability
