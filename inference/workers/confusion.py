"""The worker model: a confusion table for each worker, who may instead be a spammer.

A kind is a hidden variety of a class, on which workers may err together. The plain model has one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.arrays import normalised
from crowdsift.inference.workers import tables
from crowdsift.inference.workers.problem import SMALLEST, Problem

KINDS = 3
_PLAIN = tables.Priors(table=6.0, accuracy=5.0, diagonal=0.5, class_ease=0.25)
_WITH_KINDS = tables.Priors(table=4.0, accuracy=5.0, diagonal=2.0, class_ease=0.0)
_CROWD_PRIOR = 4.0  # in answers: on the crowd being better than chance
_CLASS_PRIOR = 2.0

# Until the tables have formed, a flood of spam makes honest workers look like spammers too.
_ROUNDS_WITHOUT_SPAM = 4
_MAX_ROUNDS = 30
_TOLERANCE = 5e-4  # the mean share of an item's probability that moves in a round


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
    shares = _vote_shares(problem, np.zeros(len(problem.spam_odds)))
    return _fit(problem, past, shares[:, :, None], _PLAIN, None, likeness)


def fit_kinds(problem: Problem, past: Counts, plain: Fit) -> Fit:
    """The kinds of a class start as its clear, middling and contested items."""
    shares = _vote_shares(problem, plain.spam)
    usual = arrays.ratio(np.einsum("ik,ik->k", shares, shares), np.einsum("ik->k", shares), 0)
    clarity = (shares - usual.astype(np.float32)).reshape(-1, 1)
    kinds = arrays.softmax_in_place(clarity * np.linspace(4, -4, KINDS, dtype=np.float32))
    kinds *= shares.reshape(-1, 1)
    return _fit(problem, past, kinds.reshape(*shares.shape, KINDS), _WITH_KINDS, plain, 1.0)


def _vote_shares(problem: Problem, spam: np.ndarray) -> np.ndarray:
    votes = problem.weighted_votes(spam)
    votes += SMALLEST
    votes /= arrays.row_sum(votes)[:, None]
    return votes


def _fit(
    problem: Problem,
    past: Counts,
    posterior: np.ndarray,
    priors: tables.Priors,
    plain: Fit | None,
    likeness: float | None,
) -> Fit:
    """Expectation maximisation. A fit with kinds takes its spammers from the `plain` one."""
    items, width, kinds = shape = posterior.shape
    states, gold = width * kinds, problem.gold_items

    def by_worker(sums: np.ndarray) -> np.ndarray:
        return np.moveaxis(sums.reshape(len(problem.spam_odds), width, -1, kinds), 0, -1).copy()

    problem.reveal_gold(posterior)
    earlier, from_gold = by_worker(past.workers), np.zeros(1, np.float32)
    if len(gold):
        from_gold = by_worker(problem.answers_to(gold).T @ posterior[gold].reshape(-1, states))
    spam = np.zeros(len(problem.spam_odds), np.float32) if plain is None else plain.spam
    evidence = np.zeros(len(spam)) if plain is None else plain.spam_evidence
    cold = likeness is None
    rounds_without_spam = _ROUNDS_WITHOUT_SPAM if cold else 0
    shift, watched = 0.0, slice(None, None, items // 20_000 + 1)
    parts = arrays.chunks(len(spam), 2**18 // (width * states))

    for round_number in range(_MAX_ROUNDS):
        own = by_worker(problem.per_cell(posterior.reshape(items, states)))
        counts = own + from_gold
        fresh = np.einsum("lkmw,w->lk", counts, 1 - spam)
        crowd = past.crowd + fresh + _CROWD_PRIOR * (np.eye(width) + 0.5 / width)
        counts += earlier
        # An answer must not vouch for itself, so an average one is taken out of its own cell.
        own /= np.maximum(own.sum(axis=(1, 2), keepdims=True), 1)
        counts[..., 0] = own[..., 0] = 0

        if plain is None and round_number >= rounds_without_spam:
            if likeness is None and round_number > rounds_without_spam:
                likeness = tables.best_likeness(counts[:, :, 0], spam, crowd)
            # This is the dearest step, and a window's few answers hardly move it once known.
            if cold or round_number % 4 == 1 or not round_number:
                evidence = _spam_evidence(counts[:, :, 0], crowd, parts)
            spam = expit(evidence + problem.spam_odds + shift)
            shift = tables.spam_shift(spam, problem.spam_odds, shift)
            spam = np.maximum(spam, problem.lapsed).astype(np.float32)
        likelihood = _likelihood(counts, own, crowd, spam, priors.times(likeness or 1), parts)

        seen = problem.per_question(posterior.reshape(items, states)).reshape(-1, width, kinds)
        class_prior = _class_prior(past.classes + seen.sum(axis=2), problem.offered)
        kind_prior = normalised(past.kinds + seen.sum(axis=0) + 1 / kinds)
        log_prior = np.log(class_prior[:, :, None] * kind_prior + SMALLEST).astype(np.float32)

        before = posterior[watched].copy()
        del posterior
        log_likelihood = np.log(likelihood).reshape(-1, states)
        posterior = problem.per_item(log_likelihood, log_prior.reshape(-1, states)).reshape(shape)
        blind = posterior[gold]
        problem.reveal_gold(posterior)
        if np.abs(posterior[watched] - before).sum() <= 2 * _TOLERANCE * len(before):
            if likeness is not None:
                break
            rounds_without_spam = min(rounds_without_spam, round_number + 1)

    found = Counts(np.moveaxis(counts, -1, 0), fresh, seen.sum(axis=2), seen.sum(axis=0))
    return Fit(posterior, blind, likelihood, class_prior, spam, evidence, likeness or 1, found)


def _spam_evidence(counts: np.ndarray, crowd: np.ndarray, parts: list[slice]) -> np.ndarray:
    return arrays.fill(
        counts.shape[-1], lambda p: tables.spam_evidence(counts[..., p], crowd), parts
    )


def _likelihood(
    counts: np.ndarray,
    own: np.ndarray,
    crowd: np.ndarray,
    spam: np.ndarray,
    priors: tables.Priors,
    parts: list[slice],
) -> np.ndarray:
    """[worker, given, true, kind]: an honest worker's table and a spammer's, mixed."""
    likelihood = np.empty((len(spam), *counts.shape[:-1]), np.float32)

    def mix(part: slice) -> None:
        table = tables.honest(counts[..., part], own[..., part], crowd, priors)
        table += spam[part] * (tables.spammer(counts[..., part], own[..., part]) - table)
        likelihood[part] = np.moveaxis(table, -1, 0)

    arrays.each(mix, parts)
    return likelihood


def _class_prior(counts: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """A question that has shown one label may still have another."""
    weights = np.where(offered.sum(axis=1, keepdims=True) > 1, 0, 1 / (offered.shape[1] - 1))
    return normalised(np.where(offered, counts + _CLASS_PRIOR, weights * _CLASS_PRIOR))
