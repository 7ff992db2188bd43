"""Confusion tables (Dawid and Skene): a worker's chance of each answer under each true class.

They refine the weighted vote among a question's common classes. A worker has a table for each
question, which leans on that worker's skill.

Tables collapse when tasks are not dealt at random: a worker who met only cats looks like one who
always says "cat". So each table has a weight, and the vote gives the rest of the evidence.

Where workers err together, each class is split into hidden subtypes with a table each, as in EBCC
(Li, Rubinstein and Cohn 2019).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.arrays import normalised
from crowdsift.inference.models.marginals import Marginals, worker_questions
from crowdsift.inference.models.vote import TINY, Tally, Vote
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@stored("Tables")
@dataclass(frozen=True)
class Tables:
    """A state is a true class and a subtype."""

    keys: np.ndarray  # for each table, ascending: its worker's slot and its question's
    table_weight: np.ndarray  # for each table: the share of an answer's evidence that comes from it
    log_likelihood: np.ndarray  # [table, given, true, subtype]
    log_prior: np.ndarray  # [question, true, subtype]

    def posterior(self, vote: Vote, tally: Tally) -> np.ndarray:
        """[item, cell]: the vote's, with the common classes' share divided afresh."""
        pair, worker, question = worker_questions(vote.answers)
        keys = _keys(vote.answers.worker_slots[worker], question)
        table = arrays.find_sorted(self.keys, keys).astype(np.int32).take(pair)
        evidence = _Evidence(vote, tally, table, self.table_weight)
        among_common = np.einsum("iks->ik", evidence.e_step(self.log_likelihood, self.log_prior))
        posterior, columns = tally.posterior.copy(), among_common.shape[1]
        posterior[:, :columns] = among_common * arrays.row_sum(posterior[:, :columns])[:, None]
        return posterior


def fit_tables(
    vote: Vote,
    tally: Tally,
    marginals: Marginals,
    skill: np.ndarray,
    table_weight: np.ndarray,
    item_weight: np.ndarray,
    errors_go_together: bool,
) -> tuple[Tables, np.ndarray]:
    """The tables, and each worker's Raykar-Yu score.

    `skill` is each worker's, and `table_weight` is each worker's on each question.
    """
    answers, frequencies = vote.answers, vote.frequencies
    sizes = arrays.row_sum(marginals.counts[:, :-1])
    # Fewer answers would teach a table nothing, and its size would outgrow them.
    kept = np.flatnonzero(sizes > max(tuning.SHORTEST_RECORD, frequencies.columns / 2))
    keys = _keys(answers.worker_slots[marginals.worker[kept]], marginals.question[kept])
    kept, keys = kept[np.argsort(keys)], np.sort(keys)
    worker, question = marginals.worker[kept], marginals.question[kept]
    number = np.full(len(sizes), -1, np.int32)
    number[kept] = np.arange(len(kept))
    table = number.take(marginals.row)
    table_weight = table_weight[kept].astype(np.float32)
    evidence = _Evidence(vote, tally, table, table_weight)

    shares = frequencies.common_shares
    cells = (shares > 0).sum(axis=1)[question] ** 2
    rich = sizes[kept][sizes[kept] >= tuning.SUBTYPE_ANSWERS_PER_CELL * cells].sum()
    subtypes = tuning.SUBTYPES if errors_go_together and rich > 2 / 3 * len(answers) else 1
    chance_accuracy = arrays.row_sum(shares**2)[question]
    learner = _MStep(
        evidence, question, skill[worker] + (1 - skill[worker]) * chance_accuracy, item_weight
    )
    posterior = learner.reveal_gold(_first_posterior(vote, tally, subtypes))
    strength = np.full(len(keys), tuning.TABLE_PRIOR, np.float32)
    if subtypes == 1:
        strength = learner.prior_strengths(vote.with_gold(tally.posterior))
    for _ in range(tuning.MAX_ROUNDS):
        counts, log_likelihood, log_prior = learner.m_step(posterior, strength)
        before = posterior
        posterior = learner.reveal_gold(evidence.e_step(log_likelihood, log_prior))
        if np.abs(posterior - before).sum() <= 2 * tuning.TOLERANCE * answers.items:
            break

    if _has_collapsed(posterior, vote, tally):
        table_weight[:], log_prior[:] = 0, np.log(shares + TINY)[:, :, None]

    scores = raykar_yu(np.einsum("lkst->tlk", counts).astype(float))
    weights = np.where(np.isnan(scores), 0, sizes[kept])
    total, weight = (
        np.bincount(worker, x, answers.workers) for x in (np.nan_to_num(scores) * weights, weights)
    )
    tables = Tables(keys, table_weight, log_likelihood, log_prior)
    return tables, arrays.ratio(total, weight)


def raykar_yu(counts: np.ndarray) -> np.ndarray:
    """Raykar and Yu's score from counts [table, given, true]; NaN without two true classes.

    It is the mean, over pairs of true classes, of half the squared distance between their rows
    of the confusion matrix. For two classes that is (sensitivity + specificity - 1) squared.
    """
    met = counts.sum(axis=1) >= 0.5
    rows = normalised(counts + 1e-12, axis=1) * met[:, None, :]
    classes = met.sum(axis=1)
    distances = classes * np.einsum("wlk,wlk->w", rows, rows) - (rows.sum(axis=2) ** 2).sum(axis=1)
    return arrays.ratio(distances.clip(0), classes * (classes - 1.0))


@dataclass(frozen=True)
class _Evidence:
    """Answers as sparse matrices, so that each step of fitting is one product."""

    vote: Vote
    tally: Tally
    table: np.ndarray  # for each answer, or -1
    table_weight: np.ndarray

    @cached_property
    def columns(self) -> int:
        return self.vote.frequencies.columns

    @cached_property
    def column(self) -> np.ndarray:
        return arrays.look_up_or(self.vote.frequencies.column, self.vote.answers.label, -1)

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """The answers that a table covers."""
        return arrays.where((self.table >= 0) & (self.column >= 0))

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """[item, table and given column], from a value for each answer."""
        places = self.table[self.rows] * np.int32(self.columns) + self.column[self.rows]
        shape = (self.vote.answers.items, len(self.table_weight) * self.columns)
        return sparse.csr_array((values[self.rows], places, self._starts), shape)

    def e_step(self, log_likelihood: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        """[item, true, subtype]"""
        states = log_prior[0].size
        scores = self._weighted @ log_likelihood.reshape(-1, states)
        scores = scores.reshape(-1, *log_prior.shape[1:])
        scores += arrays.look_up_or(log_prior, self.vote.answers.question, 0)
        scores += self._from_vote[:, :, None]
        return arrays.softmax_in_place(scores.reshape(-1, states)).reshape(scores.shape)

    @cached_property
    def _starts(self) -> np.ndarray:
        answers = self.vote.answers
        counts = answers.per_item
        if not isinstance(self.rows, slice):
            counts = np.bincount(answers.item[self.rows], minlength=answers.items)
        return np.append(np.int32(0), np.cumsum(counts, dtype=np.int32))

    @cached_property
    def _by_table(self) -> np.ndarray:
        """For each answer, the part of a full vote that its table weighs."""
        return np.append(self.table_weight, np.float32(0)).take(self.table) * self.vote.vote_share

    @cached_property
    def _weighted(self) -> sparse.csr_array:
        return self.matrix(self._by_table)

    @cached_property
    def _from_vote(self) -> np.ndarray:
        """[item, true]: the log odds that the tables leave to the vote."""
        weights = self.tally.weight * (self.vote.vote_share - self._by_table)
        return self.vote.candidates.total(weights)[:, : self.columns]


@dataclass(frozen=True)
class _MStep:
    """Arrays here have the table as their last axis, along which numpy is quick."""

    evidence: _Evidence
    question: np.ndarray  # for each table
    accuracy: np.ndarray  # for each table: what its worker's skill implies
    item_weight: np.ndarray

    def reveal_gold(self, posterior: np.ndarray) -> np.ndarray:
        vote = self.evidence.vote
        if len(items := vote.answers.gold_items):
            known = vote.gold_cells[:, : posterior.shape[1], None]
            posterior[items] = normalised(posterior[items] + TINY) * known
        return posterior

    def prior_strengths(self, posterior: np.ndarray) -> np.ndarray:
        """For each table, by the marginal likelihood of its counts under the vote's posterior.

        The weak prior is for a crowd whose workers err in their own ways, or one who clearly does.
        """
        among_common = normalised(posterior[:, : self.evidence.columns] + TINY)
        counts = self._counts(among_common[:, :, None])[:, :, 0]
        table, met = self._implied_tables(counts), np.nonzero(counts > 1e-3)
        given, implied, totals = counts[met].astype(float), table[met], counts.sum(0, dtype=float)

        def fit(strength: float) -> np.ndarray:
            cells = gammaln(given + strength * implied) - gammaln(strength * implied)
            rows = gammaln(totals + strength) - gammaln(strength)
            return np.bincount(met[2], cells, counts.shape[2]) - rows.sum(axis=0)

        gain = fit(tuning.TABLE_PRIOR) - fit(tuning.FIRM_TABLE_PRIOR)
        own_ways = (gain.sum() > 0) | (gain > np.log(len(gain) + 1) + 3)
        return np.where(own_ways, tuning.TABLE_PRIOR, tuning.FIRM_TABLE_PRIOR).astype(np.float32)

    def m_step(
        self, posterior: np.ndarray, strength: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Counts [given, true, subtype, table], then `Tables`' log likelihood and log prior."""
        items, columns, subtypes = posterior.shape
        counts, posterior = self._counts(posterior), posterior.reshape(items, columns * subtypes)
        # An answer must not vouch for itself, so an average one is taken out of its own cell.
        own = counts / np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1)
        prior = strength * self._implied_tables(counts.sum(axis=2))[:, :, None]
        if subtypes > 1:
            prior += tuning.SUBTYPE_PRIOR * np.eye(columns, dtype=np.float32)[:, :, None, None]
        totals = counts.sum(axis=0) + prior.sum(axis=0)
        likelihood = (np.maximum(counts - own, 0) + prior) / (totals - own)

        offered = self.evidence.vote.frequencies.common_shares > 0
        states = (self._by_question @ posterior).reshape(-1, columns, subtypes) + 2 / subtypes
        states *= offered[:, :, None]
        states /= states.sum(axis=(1, 2), keepdims=True) + TINY
        return counts, np.moveaxis(np.log(likelihood), -1, 0).copy(), np.log(states + TINY)

    def _counts(self, posterior: np.ndarray) -> np.ndarray:
        items, columns, subtypes = posterior.shape
        counts = self._by_answer @ posterior.reshape(items, columns * subtypes)
        return np.moveaxis(counts.reshape(-1, columns, columns, subtypes), 0, -1).copy()

    def _implied_tables(self, counts: np.ndarray) -> np.ndarray:
        """[given, true, table]: right as often as the skill says, and wrong as the crowd is."""
        shares = self.evidence.vote.frequencies.common_shares
        eye = np.eye(len(counts), dtype=np.float32)
        crowd = arrays.sum_by(self.question, counts.reshape(eye.size, -1).T, len(shares))
        imagined = 2 * len(eye) * normalised(shares + TINY)[:, :, None]
        errors = (crowd.reshape(-1, *eye.shape) + imagined) * (1 - eye)
        errors /= errors.sum(axis=1, keepdims=True) + TINY
        errors = np.moveaxis(errors, 0, -1).take(self.question, axis=2)
        return errors + self.accuracy.astype(np.float32) * (eye[:, :, None] - errors) + 1e-7

    @cached_property
    def _teaches(self) -> np.ndarray:
        """For each item, how far it is an example of a common class."""
        vote, columns = self.evidence.vote, self.evidence.columns
        common = arrays.row_sum(vote.with_gold(self.evidence.tally.posterior)[:, :columns])
        return common * self.item_weight

    @cached_property
    def _by_answer(self) -> sparse.csc_array:
        vote = self.evidence.vote
        return self.evidence.matrix(self._teaches.take(vote.answers.item) * vote.answers.counted).T

    @cached_property
    def _by_question(self) -> sparse.csc_array:
        vote = self.evidence.vote
        question = np.ascontiguousarray(vote.answers.question, np.int32)
        entries = (self._teaches, question, np.arange(len(question) + 1, dtype=np.int32))
        return sparse.csc_array(entries, (len(vote.frequencies.common), len(question)))


def _keys(worker_slots: np.ndarray, questions: np.ndarray) -> np.ndarray:
    return worker_slots.astype(np.int64) << 32 | questions


def _first_posterior(vote: Vote, tally: Tally, subtypes: int) -> np.ndarray:
    """Subtypes start as a class's clear, middling and contested items under a plain vote."""
    columns = vote.frequencies.columns
    shares = normalised(vote.candidates.total(vote.vote_share)[:, :columns] + TINY)
    if subtypes == 1:
        return ((shares + normalised(tally.posterior[:, :columns] + TINY)) / 2)[:, :, None]
    questions = np.ascontiguousarray(vote.answers.question)
    sums = [arrays.sum_by(questions, x, len(vote.frequencies.common)) for x in (shares**2, shares)]
    clarity = shares - (sums[0] / (sums[1] + TINY)).take(questions, axis=0)
    slopes = np.linspace(4, -4, subtypes, dtype=np.float32)
    split = arrays.softmax_in_place(clarity.reshape(-1, 1) * slopes)
    return shares[:, :, None] * split.reshape(*shares.shape, subtypes)


def _has_collapsed(posterior: np.ndarray, vote: Vote, tally: Tally) -> bool:
    """Whether the tables' labels have lost much of the weight that the vote's labels have."""
    items = np.flatnonzero(vote.answers.gold == NO_CLASS)
    weights = vote.candidates.total(tally.weight * vote.vote_share)[items, : posterior.shape[1]]
    chosen = np.einsum("iks->ik", posterior[items]).argmax(axis=1)
    kept = weights[np.arange(len(items)), chosen].sum()
    return bool(kept < tuning.LEAST_SUPPORT * arrays.row_max(weights).sum())
