"""The worker model: a confusion table for each worker, who may instead be a spammer.

A worker's table leans on that worker's overall accuracy, which leans on the crowd's. Tables are
indexed [worker, given column, true column, kind]. A kind is a hidden variety of a class on which
workers may err together; the plain model has one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, gammaln, logit

from crowdsift.inference import arrays
from crowdsift.inference.arrays import normalised
from crowdsift.inference.sheet import Ballots
from crowdsift.inference.vocabulary import SKIP

KINDS = 3
# The strengths of the priors, in answers.
_CROWD_PRIOR = 4.0  # on the crowd being better than chance
_HONEST_PRIOR = 8.0  # on an honest worker's table being the crowd's, in the test for spam
_CLASS_PRIOR = 2.0
_SPAM_PRIOR = 10.0  # in workers: on the usual share of spammers
_SMALLEST = np.float32(1e-30)


@dataclass(frozen=True)
class _Priors:
    table: float  # on a worker's table following from the worker's accuracy
    accuracy: float  # on a worker being as accurate as the crowd
    diagonal: float  # on each class being answered rightly
    class_ease: float  # how far a class that is hard for the crowd is hard for each worker

    def times(self, likeness: float) -> "_Priors":
        return replace(self, table=self.table * likeness, accuracy=self.accuracy * likeness)


_PLAIN = _Priors(table=6.0, accuracy=5.0, diagonal=0.5, class_ease=0.25)
_WITH_KINDS = _Priors(table=4.0, accuracy=5.0, diagonal=2.0, class_ease=0.0)
# Where workers are alike, a short record is only noise, and the priors are this much stronger.
_LIKENESSES = (1.0, 4.0, 16.0, 64.0)

# Until the tables have formed, a flood of spam makes honest workers look like spammers too.
_ROUNDS_WITHOUT_SPAM = 4
_MAX_ROUNDS = 30
_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Problem:
    """Ballots whose workers and questions are numbered from 0.

    Worker 0 stands for all who have given a single answer: they have no table of their own.
    """

    ballots: Ballots
    offered: np.ndarray  # [question, column]
    spam_odds: np.ndarray  # for each worker: log odds before the answers are seen
    lapsed: np.ndarray  # for each worker: the chance of having stopped trying lately

    @property
    def width(self) -> int:
        return self.offered.shape[1]

    @cached_property
    def cells(self) -> np.ndarray:
        cells = self.ballots.worker * np.int32(self.width)
        cells += self.ballots.column
        return cells

    @cached_property
    def answers(self) -> sparse.csr_array:
        """[item, worker and given column]"""
        starts = np.append(np.int32(0), np.cumsum(self.ballots.per_item, dtype=np.int32))
        shape = (len(starts) - 1, len(self.spam_odds) * self.width)
        ones = np.ones(len(self.cells), np.float32)
        return sparse.csr_array((ones, self.cells, starts), shape)

    @cached_property
    def lessons(self) -> sparse.csc_array:
        """The transpose, for the items whose class is in doubt and has several answers."""
        teaches = self.ballots.checked & (self.ballots.gold == SKIP)
        answers = self.answers
        if teaches.all():
            return answers.T
        weights = teaches.take(self.ballots.item).astype(np.float32)
        return sparse.csr_array((weights, answers.indices, answers.indptr), answers.shape).T

    @cached_property
    def by_question(self) -> sparse.csc_array:
        items = len(self.ballots.gold)
        questions = np.ascontiguousarray(self.ballots.question, np.int32)
        entries = (self.ballots.checked.astype(np.float32), questions, np.arange(items + 1))
        return sparse.csc_array(entries, (len(self.offered), items))

    @cached_property
    def gold_items(self) -> np.ndarray:
        return np.flatnonzero(self.ballots.gold != SKIP)

    def weighted_votes(self, spam: np.ndarray) -> np.ndarray:
        """[item, column]: votes, each weighted by the chance that its worker is no spammer."""
        weights = (1.001 - spam[:, None, None]) * np.eye(self.width)
        return self.answers @ weights.reshape(-1, self.width).astype(np.float32)

    def knowing_gold(self, posterior: np.ndarray) -> np.ndarray:
        """Move the gold items' posteriors, in place, to their known classes."""
        if len(items := self.gold_items):
            known = self.ballots.gold[items]
            kinds = normalised(posterior[items, known] + _SMALLEST)
            posterior[items] = 0
            posterior[items, known] = kinds
        return posterior


@dataclass(frozen=True)
class Counts:
    """Expected counts, from earlier windows or from one fit."""

    workers: np.ndarray  # [worker, given, true, kind]
    crowd: np.ndarray  # [given, true], without spammers
    classes: np.ndarray  # [question, true]
    kinds: np.ndarray  # [true, kind]


@dataclass(frozen=True)
class Fit:
    posterior: np.ndarray  # [item, true, kind], with gold known
    blind: np.ndarray  # [gold item, true, kind], as if it were not
    likelihood: np.ndarray  # [worker, given, true, kind]
    class_prior: np.ndarray  # [question, true]
    spam: np.ndarray  # for each worker: the probability used
    spam_evidence: np.ndarray  # for each worker: the log Bayes factor from the table alone
    likeness: float
    counts: Counts  # the workers' include earlier windows; the rest do not


def fit_plain(problem: Problem, past: Counts, likeness: float | None) -> Fit:
    """Without the `likeness` of an earlier fit, this one starts cold and finds it."""
    votes = problem.weighted_votes(np.zeros(len(problem.spam_odds))) + _SMALLEST
    start = (votes / arrays.row_sum(votes)[:, None])[:, :, None]
    return _fit(problem, past, start, _PLAIN, None, likeness)


def fit_kinds(problem: Problem, past: Counts, plain: Fit) -> Fit:
    """The kinds of a class start as its clear, middling and contested items."""
    shares = normalised(problem.weighted_votes(plain.spam) + _SMALLEST)
    usual = np.einsum("ik,ik->k", shares, shares) / np.einsum("ik->k", shares)
    clarity = (shares - usual)[:, :, None] * np.linspace(4, -4, KINDS, dtype=np.float32)
    start = shares[:, :, None] * normalised(np.exp(clarity))
    return _fit(problem, past, start, _WITH_KINDS, plain, 1.0)


def _fit(
    problem: Problem,
    past: Counts,
    posterior: np.ndarray,
    priors: _Priors,
    plain: Fit | None,
    likeness: float | None,
) -> Fit:
    """Expectation maximisation."""
    items, width, kinds = shape = posterior.shape
    table_shape = (-1, width, width, kinds)
    problem.knowing_gold(posterior)
    settled = past.workers
    if len(gold := problem.gold_items):
        from_gold = problem.answers[gold].T @ posterior[gold].reshape(len(gold), -1)
        settled = settled + from_gold.reshape(table_shape)
    lessons = (problem.lessons @ np.ones(items, np.float32)).reshape(-1, width, 1, 1)
    spam = np.zeros(len(settled), np.float32) if plain is None else plain.spam
    evidence = np.zeros(len(settled), np.float32) if plain is None else plain.spam_evidence
    rounds_without_spam = _ROUNDS_WITHOUT_SPAM if likeness is None else 0
    shift = 0.0
    watched = slice(None, None, items // 20_000 + 1)

    for round_number in range(_MAX_ROUNDS):
        flat = posterior.reshape(items, width * kinds)
        learnt = (problem.lessons @ flat).reshape(table_shape)
        workers = settled + learnt
        fresh = np.einsum("w,wlkm->lk", 1 - spam, workers - past.workers)
        crowd = past.crowd + fresh + _CROWD_PRIOR * (np.eye(width) + 0.5 / width)
        # An answer must not vouch for itself, so an average one is taken out of its own cell.
        own = learnt / np.maximum(lessons, 1)
        workers[0] = own[0] = 0
        if likeness is None and round_number > rounds_without_spam:
            likeness = _best_likeness(workers[..., 0], spam, crowd)
        likelihood = _honest_tables(workers, own, crowd, priors.times(likeness or 1))
        if round_number >= rounds_without_spam:
            if plain is None:
                evidence = _spam_evidence(workers[..., 0], crowd)
                spam = expit(evidence + problem.spam_odds + shift)
                shift = _spam_shift(spam, problem.spam_odds, shift)
                spam = np.maximum(spam, problem.lapsed).astype(np.float32)
            likelihood += spam[:, None, None, None] * (_spammer_tables(workers, own) - likelihood)

        states = (problem.by_question @ flat).reshape(-1, width, kinds)
        class_prior = _class_prior(past.classes + states.sum(axis=2), problem.offered)
        kind_prior = normalised(past.kinds + states.sum(axis=0) + 1 / kinds)
        log_prior = np.log(class_prior[:, :, None] * kind_prior + _SMALLEST).astype(np.float32)

        before = posterior[watched].copy()
        del flat, posterior
        scores = problem.answers @ np.log(likelihood).reshape(-1, width * kinds)
        scores += log_prior.reshape(-1, width * kinds).take(problem.ballots.question, axis=0)
        posterior = arrays.softmax_in_place(scores).reshape(shape)
        blind = posterior[gold]
        problem.knowing_gold(posterior)
        if np.abs(posterior[watched] - before).sum() <= 2 * _TOLERANCE * len(before):
            if likeness is not None:
                break
            rounds_without_spam = min(rounds_without_spam, round_number + 1)

    counts = Counts(workers, fresh, states.sum(axis=2), states.sum(axis=0))
    return Fit(posterior, blind, likelihood, class_prior, spam, evidence, likeness or 1, counts)


def _honest_tables(
    counts: np.ndarray, own: np.ndarray, crowd: np.ndarray, priors: _Priors
) -> np.ndarray:
    eye = np.eye(len(crowd), dtype=np.float32)
    mu = float(np.trace(crowd) / crowd.sum())
    right = np.einsum("wkkm->w", counts)[:, None] - np.einsum("wkkm->wk", own)
    answers = np.einsum("wlkm->w", counts)[:, None] - np.einsum("wlkm->wl", own)
    accuracy = (right + priors.accuracy * mu) / (answers + priors.accuracy)
    ease = np.exp(priors.class_ease * (logit(np.diag(normalised(crowd, 0))) - logit(mu)))
    odds = accuracy[:, :, None] * ease.astype(np.float32)
    by_class = odds / (odds + np.maximum(1 - accuracy, 1e-6)[:, :, None])
    errors = normalised(crowd * (1 - eye), 0).astype(np.float32)
    prior = priors.table * (errors + by_class * (eye - errors)) + priors.diagonal * eye
    totals = np.einsum("wlkm->wkm", counts)[:, None] + (priors.table + priors.diagonal)
    return (np.maximum(counts - own, 0) + prior[..., None] + 1e-6) / (totals - own)


def _spammer_tables(counts: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A spammer has habits of answering, and they are the same whatever is true."""
    given, left_out = np.einsum("wlkm->wl", counts), np.einsum("wlkm->wl", own)
    total = arrays.row_sum(given)[:, None] + given.shape[1]
    return ((given - left_out + 1) / (total - left_out))[:, :, None, None]


def _spam_evidence(counts: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """The log odds of the counts under one row of habits, against a table near the crowd's."""
    given, width = np.einsum("wlk->wl", counts, dtype=float), len(crowd)
    habits = arrays.row_sum(gammaln(given + 1)) - gammaln(arrays.row_sum(given) + width)
    return habits + gammaln(width) - _honest_evidence(counts, crowd, _HONEST_PRIOR)


def _honest_evidence(counts: np.ndarray, crowd: np.ndarray, strength: float) -> np.ndarray:
    """The log probability of each worker's counts, if tables vary so much about the crowd's."""
    prior, true = strength * normalised(crowd, 0), np.einsum("wlk->wk", counts, dtype=float)
    cells = np.einsum("wlk->w", gammaln(counts + prior)) - gammaln(prior).sum()
    return cells - arrays.row_sum(gammaln(true + strength)) + crowd.shape[1] * gammaln(strength)


def _best_likeness(counts: np.ndarray, spam: np.ndarray, crowd: np.ndarray) -> float:
    """Workers are alike only as far as both their tables and their accuracies are."""
    some = slice(None, None, len(counts) // 50_000 + 1)

    def best(counts: np.ndarray, crowd: np.ndarray) -> float:
        strengths = (_HONEST_PRIOR * likeness for likeness in _LIKENESSES)
        fits = [(1 - spam[some]) @ _honest_evidence(counts, crowd, s) for s in strengths]
        # Only clear evidence is a reason to leave the usual strength.
        fits[0] += 10
        return _LIKENESSES[np.argmax(fits)]

    def right_and_wrong(tables: np.ndarray) -> np.ndarray:
        right = np.einsum("...kk", tables)
        return np.stack([right, (tables.sum(axis=(-1, -2)) - right).clip(0)], axis=-1)[..., None]

    counts = counts[some]
    return min(best(counts, crowd), best(right_and_wrong(counts), right_and_wrong(crowd)))


def _spam_shift(spam: np.ndarray, odds: np.ndarray, shift: float) -> float:
    """Move every worker's prior toward the share of spammers that was just found."""
    found = (spam.sum() + _SPAM_PRIOR * expit(odds[0])) / (len(spam) + _SPAM_PRIOR)
    expected = (expit(odds + shift).sum() + _SPAM_PRIOR * expit(odds[0] + shift)) / (
        len(spam) + _SPAM_PRIOR
    )
    return float(np.clip(shift + logit(found) - logit(expected), -2, 4))


def _class_prior(counts: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """A question that has shown one label may still have another."""
    weights = np.where(offered.sum(axis=1, keepdims=True) > 1, 0, 1 / (offered.shape[1] - 1))
    return normalised(np.where(offered, counts + _CLASS_PRIOR, weights * _CLASS_PRIOR))
