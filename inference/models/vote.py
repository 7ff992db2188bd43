"""A vote weighted by skill: a worker either knows the class, or guesses one by how common it is.

It is the one-coin model of Dawid and Skene, with guesses as in MACE (Hovy et al. 2013). It costs
the same for any number of classes, and assumes nothing about how tasks were dealt.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.frequencies import Frequencies
from crowdsift.inference.models.interface import Answers, Candidates, History
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.vocabulary import NO_CLASS

TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Tally:
    posterior: np.ndarray  # [item, cell], without gold
    weight: np.ndarray  # for each answer: what it adds to its class's log odds
    support: np.ndarray  # for each answer: the probability of its class, given gold or the others


@dataclass(frozen=True)
class Vote:
    """Answers, with all that does not change from one round of fitting to the next."""

    answers: Answers
    candidates: Candidates
    frequencies: Frequencies
    copies: np.ndarray  # for each answer: how many near copies answered its item, itself included

    @cached_property
    def prior(self) -> np.ndarray:
        return self.frequencies.prior(self.candidates, self.answers.question)

    @cached_property
    def chance(self) -> np.ndarray:
        questions = arrays.take(self.answers.question, self.answers.item)
        return self.frequencies.chance(self.answers.label, questions)

    @cached_property
    def vote_share(self) -> np.ndarray:
        """For each answer, the part of a full vote that it has."""
        return (self.answers.counted / self.copies).astype(np.float32)

    @cached_property
    def gold_cells(self) -> np.ndarray:
        """[gold item, cell]: whether that is the known class."""
        items = self.answers.gold_items
        return self.candidates.classes[items] == self.answers.gold[items, None]

    @cached_property
    def _log_prior(self) -> np.ndarray:
        return np.log(self.prior + TINY)

    @cached_property
    def _gold_answers(self) -> tuple[np.ndarray, np.ndarray]:
        """The answers to gold items, and whether each is right."""
        answers = self.answers
        counts = answers.per_item[answers.gold_items]
        rows = arrays.ranges(np.searchsorted(answers.item, answers.gold_items), counts)
        return rows, answers.label[rows] == answers.gold[answers.item[rows]]

    def e_step(self, skill: np.ndarray) -> Tally:
        """From the skill behind each answer."""
        weight = np.log(1 + skill / ((1 - skill) * self.chance)) * self.answers.counted
        scores = self.candidates.total(weight / self.copies) + self._log_prior
        given = self.candidates.of_answers(scores) - weight
        # Taken apart from the other cells' sum, since 1 - posterior has no digits left near 1.
        top = arrays.row_max(scores)
        odds = np.exp(np.maximum(scores - top[:, None], -80))
        total = arrays.row_sum(odds.astype(float))
        rest = (total.take(self.answers.item) - self.candidates.of_answers(odds)).astype(np.float32)
        own = np.exp(np.maximum(given - top.take(self.answers.item), -80))
        own *= self.candidates.cell < scores.size
        support = own / (own + rest + TINY)
        rows, right = self._gold_answers
        support[rows] = right
        return Tally(odds / total.astype(np.float32)[:, None], weight, support)

    def prevalence(self, tally: Tally) -> np.ndarray:
        """Each common class's share of the items, leaning on its share of the answers."""
        frequencies, question = self.frequencies, np.ascontiguousarray(self.answers.question)
        posterior = self.with_gold(tally.posterior)[:, : frequencies.columns]
        found = arrays.sum_by(question, posterior, len(frequencies.common))
        items = np.bincount(question, minlength=len(found)).clip(1)[:, None]
        # As in the shares, an average item is left out.
        found = found * (1 - 1 / items) + tuning.PREVALENCE_PRIOR * frequencies.common_shares
        found /= items - 1 + tuning.PREVALENCE_PRIOR
        prevalence, common = frequencies.share.copy(), frequencies.common != NO_CLASS
        prevalence[frequencies.common[common]] = found[common]
        return prevalence

    def chance_of_support(self, prevalence: np.ndarray) -> np.ndarray:
        """For each answer, the support that its label gets on average."""
        chance = arrays.look_up_or(prevalence, self.answers.label, 0)
        return chance if chance.all() else np.where(chance > 0, chance, self.chance)

    def with_gold(self, posterior: np.ndarray) -> np.ndarray:
        """[item, cell], with each gold item's probability moved to its known class."""
        if len(items := self.answers.gold_items):
            posterior = posterior.copy()
            posterior[items] = self.gold_cells
        return posterior


def skill_log_ratio(lift: np.ndarray, worker: np.ndarray, workers: int) -> np.ndarray:
    """[worker, skill level]: the log likelihood of the answers, less that of mere guessing.

    An answer's `lift` is its support over its chance. Whatever a worker does without looking at
    the task, that has a mean of 1.
    """
    sums = np.zeros((workers, len(tuning.SKILL_LEVELS)))
    for level, skill in enumerate(tuning.SKILL_LEVELS[1:], start=1):
        sums[:, level] = np.bincount(worker, np.log(skill * lift + (1 - skill)), workers)
    return sums


def _likelihood_ratios(lift: np.ndarray) -> np.ndarray:
    """[answer, skill level]: skill × lift + 1 − skill. A product is quicker than a broadcast."""
    # With a single row, the product would take another path and round otherwise.
    terms = np.ones((len(lift) + 1, 2), np.float32)
    terms[:-1, 0] = lift
    return (terms @ np.array([tuning.SKILL_LEVELS, 1 - tuning.SKILL_LEVELS]))[:-1]


@stored("CrowdSkills")
@dataclass(frozen=True)
class CrowdSkills:
    spread: np.ndarray  # [whether a worker has skipped part of a task, skill level]
    prevalence: np.ndarray  # for each class


def fit_skills(
    vote: Vote, history: History, variety: np.ndarray, selective: np.ndarray
) -> tuple[np.ndarray, CrowdSkills]:
    """Each worker's skill and the crowd's, by expectation maximisation from a plain vote.

    Workers who always give the same label agree with each other whatever is true, and round after
    round they would talk up their own side. So as far as a worker's answers lack `variety`, that
    worker has a plain vote if `selective`, and otherwise none.
    """
    answers = vote.answers
    skips = (answers.by_worker(answers.beside_skip) > 0).astype(np.intp)
    record = answers.by_worker(answers.checked * vote.answers.counted) + history.checked
    prior = np.full((2, len(tuning.SKILL_LEVELS)), 1 / len(tuning.SKILL_LEVELS), np.float32)
    skill = np.full(answers.workers, 0.5, np.float32)
    for _ in range(tuning.MAX_ROUNDS):
        tally = vote.e_step(skill.take(answers.worker))
        prevalence = vote.prevalence(tally)
        lift = _lift(vote, tally, vote.chance_of_support(prevalence))
        likelihood = _likelihood(lift, answers.worker, answers.workers, history.skill_log_ratio)
        prior = _m_step(likelihood, skips, prior)
        before, skill = skill, _expected_skill(likelihood, skips, record, prior)
        plain = selective * np.clip(usual_skill(skill, record), 0.3, 0.85)
        skill = (plain + variety * (skill - plain)).astype(np.float32)
        if np.abs(skill - before) @ record <= tuning.TOLERANCE * record.sum():
            break
    return skill, CrowdSkills(prior, prevalence)


def usual_skill(skill: np.ndarray, record: np.ndarray) -> float:
    """That of the workers who carry the vote."""
    return float(arrays.ratio(skill**2 @ record, skill @ record, 0.5))


def skill_of_strangers(vote: Vote, skill: np.ndarray, crowd: CrowdSkills) -> np.ndarray:
    """Fill in each answer's skill where it is NaN, from that worker's answers to that task."""
    answers, new = vote.answers, np.isnan(skill)
    if not new.any():
        return skill
    skill = np.where(new, (crowd.spread @ tuning.SKILL_LEVELS).take(answers.beside_skip), skill)
    if arrays.run_heads(answers.task).all():
        return skill
    word, firsts = arrays.group_numbers(answers.task.take(answers.item), answers.worker)
    new &= (np.bincount(word) > 1).take(word)
    priors = crowd.spread.take(answers.beside_skip[firsts], axis=0)
    for _ in range(2):
        lift = _lift(vote, vote.e_step(skill), vote.chance_of_support(crowd.prevalence))
        posterior = (priors * _likelihood(lift, word, len(firsts), 0)).take(word, axis=0)
        # An answer must not vouch for itself.
        posterior /= _likelihood_ratios(lift)
        mean = arrays.row_sum(posterior * tuning.SKILL_LEVELS) / arrays.row_sum(posterior)
        skill = np.where(new, mean, skill)
    return skill


def _lift(vote: Vote, tally: Tally, chance: np.ndarray) -> np.ndarray:
    return np.where(vote.answers.checked & (vote.answers.counted > 0), tally.support / chance, 1)


def _likelihood(
    lift: np.ndarray, worker: np.ndarray, workers: int, earlier: np.ndarray | float
) -> np.ndarray:
    """[worker, skill level], scaled to a sum of 1."""
    ratios = _likelihood_ratios(lift)
    log_ratio = arrays.sum_by(worker, np.log(ratios, out=ratios), workers)
    return arrays.softmax_in_place((log_ratio + earlier).astype(np.float32, copy=False))


def _m_step(likelihood: np.ndarray, skips: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """How the crowd's skills are spread. Spammers rarely skip, so those who do have their own."""
    spreads = []
    for kind, spread in enumerate(prior):
        own = likelihood[arrays.where(skips == kind)]
        imagined = tuning.SKILL_PRIOR_WORKERS * _likeliest_shape(own)
        # These steps are cheap, and with short records each moves the spread very little.
        for _ in range(5):
            spread = arrays.normalised(spread * ((1 / (own @ spread)) @ own) + imagined)
        spreads.append(spread)
    return np.array(spreads if skips.any() else spreads[:1] * 2, np.float32)


def _likeliest_shape(likelihood: np.ndarray) -> np.ndarray:
    """An even spread, or a narrow one as far as the workers look alike.

    Without it, the luck of equal workers with short records would pass for differences in skill.
    """
    levels = tuning.SKILL_LEVELS
    peaks = np.exp(-0.5 * ((levels - np.linspace(0.1, 0.96, 23)[:, None]) / 0.06) ** 2)
    shapes = np.vstack([np.ones(len(levels)), peaks]) + 0.03
    shapes = arrays.normalised(shapes).astype(np.float32)
    fit = np.log(likelihood[:: len(likelihood) // 2000 + 1] @ shapes.T).sum(axis=0, dtype=float)
    fit[0] += np.log(len(peaks))
    return arrays.softmax_in_place(fit[None])[0].astype(np.float32) @ shapes


def _expected_skill(
    likelihood: np.ndarray, skips: np.ndarray, record: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    means = (likelihood @ (prior * tuning.SKILL_LEVELS).T) / (likelihood @ prior.T)
    means[record < tuning.SHORTEST_RECORD] = prior @ tuning.SKILL_LEVELS
    return np.where(skips, means[:, 1], means[:, 0])
