"""Verdicts on workers. Answers say who is informative, and times say who tries.

A spammer is neither. Each worker is weighed under these accounts: informative all along; or
uninformative, all along or lately, and then either with effort or without.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import SKIP
from crowdsift.inference.workers import timing
from crowdsift.inference.workers.belief import Belief
from crowdsift.inference.workers.effort import Effort, against_informative
from crowdsift.inference.workers.reasons import explain
from crowdsift.inference.workers.records import Sums, Terms, Visit

MIN_CHECKED = 10
SURE = 0.9
CONVICTS = 0.8  # more than a worker can reach whose effort cannot be judged
SPAM_ODDS = float(np.log(1 / 9))
RELIABLE_SKILL = 0.4

# An informative worker knows the answer with one of these probabilities, and else guesses.
_KNOWS = (0.3, 0.55, 0.8)
# Prior odds against an informative worker, for spam at each half-life of the record.
_SPAM_SINCE = np.array([0.006, 0.006, np.exp(SPAM_ODDS)])
_WEAK_TO_SPAM = 0.5  # uninformative workers who try, for each who does not
_CONSTANT_SPAM = 0.3  # the share of spammers who always give one answer
_NOTICED = 0.4  # the least chance that somebody who tries leaves a favourite answer when wrong
_MISLED = 0.02  # how often the others point firmly at a wrong class
_SKIPPING_ODDS = 0.02
_SKIP_HABIT = 4.0  # how closely an honest worker's skip rate follows the others', in answers
_LARGE = 50.0


def _totals(rows: Rows) -> Terms:
    column = rows["column"].astype(float)
    answered = column != SKIP
    return {
        "answers": answered,
        "skips": ~answered,
        "columns": column * answered,
        "squares": column * column * answered,
        "peer_skips": rows["peer_skips"],
        "against": ((1 - 5 * rows["backing"]).clip(0) - _MISLED) * rows["checked"],
    }


def _agreement(rows: Rows) -> Terms:
    checked = rows["checked"]
    # Whatever a worker does without looking at the task, this ratio has a mean of 1.
    gain = (rows["backing"] / rows["chance"] - 1) * checked
    fits = {f"knows_{knows}": np.log1p(knows * gain) for knows in _KNOWS}
    return {
        "checked": checked,
        "right": rows["right"] * checked,
        "chance": rows["chance"] * checked,
    } | fits


TOTALS, AGREEMENT = Sums(_totals, fades=False), Sums(_agreement, fades=True)
FAMILIES = [TOTALS, AGREEMENT]


def observe(sheet: Sheet, visit: Visit, belief: Belief) -> None:
    """Add the window's answers to its workers' records."""
    peer_skips = arrays.constant(0, len(sheet.item), np.float32)
    if not isinstance(sheet.answered, slice):
        rate = arrays.ratio(sheet.skips - 1, sheet.skips + sheet.ballots.per_item - 1, 0.5)
        peer_skips = rate.astype(np.float32).take(sheet.item) * (sheet.column == SKIP)
    columns = {
        "checked": sheet.per_row(arrays.look_up(sheet.ballots.checked, sheet.ballots.item)),
        "backing": sheet.per_row(belief.backing),
    }
    visit.add(TOTALS, **columns, column=sheet.column, peer_skips=peer_skips)
    right, chance = sheet.per_row(belief.right), sheet.per_row(belief.chance, 1)
    visit.add(AGREEMENT, **columns, right=right, chance=chance)


def start_from_earlier(visit: Visit, classes: int) -> None:
    """Credit the workers known from an earlier run with answers and times like those."""
    if (earlier := visit.earlier) is None:
        return
    count, skill = earlier.answers, earlier.skill(classes)
    hit = skill + (1 - skill) / classes
    terms = {"checked": count, "right": count * earlier.accuracy}
    terms["chance"] = count * ((earlier.accuracy - skill) / (1 - skill).clip(1e-3)).clip(0, 1)
    for knows in _KNOWS:
        fit = hit * np.log1p(knows * (classes - 1)) + (1 - hit) * np.log1p(-knows)
        terms[f"knows_{knows}"] = count * fit
    timed = earlier.timed_answers
    terms |= {"robust_n": timed, "robust_xx": 0.7 * timed, "robust_yy": 0.1 * timed}
    terms["robust_xy"] = earlier.timing_score * np.sqrt(0.07) * timed
    visit.credit(earlier.places, terms)


def lapsed(visit: Visit) -> np.ndarray:
    """The chance that a worker's answers have lately stopped carrying information."""
    if visit["checked"].shape[1] == 1:
        return np.zeros(len(visit.slots))
    odds = np.exp(_no_information(visit)) * _SPAM_SINCE
    return odds[:, :-1].sum(axis=1) / (1 + odds.sum(axis=1))


def _no_information(visit: Visit) -> np.ndarray:
    """[worker, half-life]: log odds of the answers if those within it are uninformative."""
    fits = np.array([visit[f"knows_{knows}"] for knows in _KNOWS])
    whole = fits[:, :, -1:]
    odds = np.logaddexp.reduce(whole - fits) - np.logaddexp.reduce(whole)
    return odds.clip(-_LARGE, _LARGE)


@dataclass(frozen=True)
class Verdicts:
    columns: dict[str, object]  # of the workers output
    uninformative: np.ndarray  # the probability, with or without effort
    skipping: np.ndarray  # the probability of skipping everything on purpose
    is_spammer: np.ndarray


def judge(visit: Visit, belief: Belief, effort_model: Effort) -> Verdicts:
    answers, skips = np.rint(visit.latest("answers")), np.rint(visit.latest("skips"))
    checked = visit.latest("checked")
    enough = checked > MIN_CHECKED - 0.5
    accuracy = arrays.ratio(visit.latest("right"), checked * (checked > 0.01)).clip(0, 1)
    chance = arrays.ratio(visit.latest("chance"), checked, 0)
    above_chance = arrays.ratio(accuracy - chance, (1 - chance) * (chance < 0.999), 0)
    skill = np.where(np.isnan(belief.skill), above_chance, belief.skill)
    constant = answers * visit.latest("squares") - visit.latest("columns") ** 2 < 0.5

    blind = _odds_of_blindness(visit, np.where(enough, belief.spam_evidence, np.nan), skill)
    effort_model.learn(visit, enough / (1 + blind.sum(axis=1)))
    effort = effort_model.evidence(visit)
    spam = blind * np.exp(against_informative(effort))
    weak = spam * _WEAK_TO_SPAM * np.exp(effort)
    spam[:, -1] += constant * _odds_of_habit(visit, effort[:, -1]) * (1 + weak.sum(axis=1))
    total = 1 + spam.sum(axis=1) + weak.sum(axis=1)
    spam_probability = spam.sum(axis=1) / total
    uninformative = 1 - 1 / total
    recent = (spam + weak)[:, :-1].sum(axis=1) > (spam + weak)[:, -1]
    skipping = _skipping(answers, skips, visit.latest("peer_skips"))
    spam_probability = np.where(answers == 0, skipping, spam_probability)

    convicted = enough & (spam_probability >= CONVICTS)
    doubted = enough & (uninformative >= SURE)
    # Near the line between reliable and weak, wait for more answers.
    settled = checked >= 3 * MIN_CHECKED
    margin = np.where(settled, 0, 0.15)
    informative = enough & (uninformative < np.where(settled, 0.5, 1 - SURE))
    cases = {
        "skipper": (skipping >= SURE) & (skips >= MIN_CHECKED),
        "unchecked": checked < 0.01,
        "constant": convicted & constant,
        "lapsed": convicted & recent,
        "idle": convicted,
        "faded": doubted & recent,
        "tries": doubted & (effort[:, -1] > 1),
        "unjudged": doubted,
        "reliable": informative & (skill >= RELIABLE_SKILL + margin),
        "inverted": informative & (skill < 0),
        "weak": (informative | settled) & (skill < RELIABLE_SKILL - margin),
        "few": np.ones(len(answers), bool),
    }
    verdict, reason = explain(cases, accuracy)
    pearson, timed = timing.correlation(visit, "raw")
    fallback = np.where(enough & np.isnan(belief.spam_evidence), skill.clip(-1, 1) ** 2, np.nan)
    columns = {
        "worker": visit.names,
        "answers": answers.astype(np.int64),
        "skips": skips.astype(np.int64),
        "accuracy": accuracy.round(4),
        "raykar_yu": np.where(np.isnan(belief.raykar_yu), fallback, belief.raykar_yu).round(4),
        "timing_pearson": pearson[:, -1].round(6),
        "timing_score": timing.correlation(visit, "robust")[0][:, -1].round(4),
        "timed_answers": np.rint(timed[:, -1]).astype(np.int64),
        "spam_probability": spam_probability.clip(1e-4, 1 - 1e-4).round(4),
        "verdict": verdict,
        "reason": reason,
    }
    is_spammer = cases["skipper"] | convicted
    return Verdicts(columns, np.where(answers > 0, uninformative, 0), skipping, is_spammer)


def _odds_of_blindness(visit: Visit, by_table: np.ndarray, skill: np.ndarray) -> np.ndarray:
    """[worker, half-life]: from the answers alone, the odds that they carry no information."""
    evidence = _no_information(visit) + np.zeros(len(_SPAM_SINCE))
    # The table also sees information that is not agreement, such as opposite answers.
    patterned = by_table < evidence[:, -1]
    evidence[patterned, -1] = by_table[patterned].clip(-_LARGE)
    evidence[patterned & (skill < 0), :-1] = -_LARGE
    return np.exp(evidence) * _SPAM_SINCE


def _odds_of_habit(visit: Visit, effort: np.ndarray) -> np.ndarray:
    """For a worker with one answer always: the odds of a spammer against anybody who tries.

    Somebody who tries gives another answer on some of the tasks where others point elsewhere.
    """
    evidence = (_NOTICED * visit.latest("against")).clip(max=_LARGE)
    evidence += against_informative(effort).clip(max=0)
    return _SPAM_SINCE[-1] * _CONSTANT_SPAM * np.exp(evidence)


def _skipping(answers: np.ndarray, skips: np.ndarray, peer_skips: np.ndarray) -> np.ndarray:
    """Honest workers skip much as others do on the same tasks, with habits of their own."""
    probability = np.zeros(len(answers))
    only = np.flatnonzero((answers == 0) & (skips > 0))
    count = skips[only]
    rate = _SKIP_HABIT * (peer_skips[only] + 0.5) / (count + 1)
    honest = gammaln(rate + count) - gammaln(rate)
    honest -= gammaln(_SKIP_HABIT + count) - gammaln(_SKIP_HABIT)
    probability[only] = _SKIPPING_ODDS / (_SKIPPING_ODDS + np.exp(honest))
    return probability
