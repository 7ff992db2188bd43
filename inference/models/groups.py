"""Workers whose mistakes go together.

Two independent workers agree, beyond chance, as much as the product of their skills. Those who
agree far more have something in common besides the truth. Near copies, such as bots or one person's
accounts, share one vote. A faction, such as experts who see through tasks that trick the crowd,
keeps its votes: without gold, nothing says which side is right.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models.interface import Answers
from crowdsift.inference.models.pairs import Agreement, Pairs
from crowdsift.inference.tasks.vocabulary import NO_CLASS

NO_GROUP = -1


def find_copies(pairs: Pairs) -> np.ndarray:
    """For each worker, the first of that worker's near copies, or NO_GROUP."""
    agreement, copies = pairs.agreement, np.full(pairs.answers.workers, NO_GROUP)
    # So many pairs are tried that a few will agree on all their items by luck.
    needed = np.log(len(pairs.left) + 1) + tuning.GROUP_EVIDENCE
    close = np.flatnonzero(agreement.kappa >= min(tuning.COPY_AGREEMENTS))
    significant = np.zeros(len(pairs.left), bool)
    significant[close] = _log_likelihood_ratio(agreement[close], 0) >= needed
    merged = tried = np.zeros(len(pairs.left), bool)
    for level in tuning.COPY_AGREEMENTS:
        linked = merged | (significant & (agreement.kappa >= level))
        if not (linked & ~tried).any():
            continue
        tried = linked
        clusters = _Clusters.of(pairs, linked)
        # For independent workers kappa(a, b) = skill(a) × skill(b), so kappa within a cluster would
        # be across² / others. The bounds lean toward that: merging honest workers loses evidence.
        rest = clusters.others.kappa - 1.5 * clusters.others.standard_error(clusters.others.count)
        across = np.abs(clusters.across.kappa) + clusters.across.standard_error(clusters.items) / 2
        implied = arrays.ratio(across**2, rest * (rest > 0.03), 1).clip(0, 1)
        alike = _log_likelihood_ratio(clusters.within, implied) >= needed * (
            clusters.size - 1
        ).clip(1)
        alike &= clusters.within.kappa > np.maximum(
            implied + tuning.GROUP_EXCESS, min(tuning.COPY_AGREEMENTS)
        )
        alike &= ~clusters.could_be_people | (clusters.size < tuning.SMALLEST_FACTION)
        copies = np.where(alike[clusters.number], clusters.first_member, copies)
        merged = (copies[pairs.left] == copies[pairs.right]) & (copies[pairs.left] != NO_GROUP)
    return copies


def count_copies(answers: Answers, copies: np.ndarray) -> np.ndarray:
    """For each answer, how many of its worker's copies answered the item, itself included."""
    if (copies == NO_GROUP).all():
        return arrays.constant(1, len(answers), np.float32)
    counts, group = np.ones(len(answers), np.float32), copies.take(answers.worker)
    rows = np.flatnonzero(group != NO_GROUP)
    together = arrays.group_numbers(answers.item[rows], group[rows])[0]
    counts[rows] = np.bincount(together).take(together)
    return counts


@dataclass(frozen=True)
class Dissent:
    """For each worker."""

    group: np.ndarray  # its first member, or NO_GROUP
    is_people: np.ndarray
    keeps_vote: np.ndarray


def find_dissent(
    pairs: Pairs, copies: np.ndarray, skill: np.ndarray, right: np.ndarray, usual_skill: float
) -> Dissent:
    """Groups among the workers whom the vote rates poorly. `right` is each answer's posterior.

    Two such workers may share only a few items, so each is compared with all the others at once.
    """
    answers = pairs.answers
    poor = skill < tuning.POOR_SKILL_SHARE * usual_skill
    members = poor & (copies == NO_GROUP)
    among = np.flatnonzero((members[pairs.left] & members[pairs.right]).take(pairs.pair))
    first, second = pairs.first[among], pairs.second[among]
    chance = np.zeros(len(among))
    for own, other, by_chance in (
        (first, second, pairs.first_chance),
        (second, first, pairs.second_chance),
    ):
        knows = skill.take(answers.worker.take(own))
        chance += (knows * right.take(other) + (1 - knows) * by_chance[among]) / 2
    expected = np.bincount(pairs.pair[among], chance, len(pairs.left))
    excess = Agreement(pairs.agreement.count, pairs.agreement.agreed, expected)

    everybody, given = np.arange(answers.workers), answers.by_worker()
    # Poor workers who have nothing in common dilute the first measure, and drop out of the next.
    for evidence, least in (
        (tuning.GROUP_EVIDENCE / 2, 0),
        (tuning.GROUP_EVIDENCE, tuning.GROUP_EXCESS),
    ):
        both = np.flatnonzero(members[pairs.left] & members[pairs.right])
        pooled = pairs.on_both_sides(excess, everybody, both)
        members = members & (
            pooled.kappa > np.maximum(evidence * pooled.standard_error(2 * given), least)
        )
    linked = members[pairs.left] & members[pairs.right] & (excess.kappa > tuning.GROUP_EXCESS)
    if not linked.any():
        nobody = np.zeros(answers.workers, bool)
        return Dissent(np.full(answers.workers, NO_GROUP), nobody, nobody)

    clusters = _Clusters.of(pairs, linked)
    plausible = clusters.sometimes_differ & ~_fail_gold(answers, clusters.number)
    # Under the vote's own assumptions, poorer workers cannot agree as much as better ones do.
    both = ~poor[pairs.left] & ~poor[pairs.right]
    better = pairs.agreement.sum_where(np.zeros(len(both), int), 1, both)
    bar = better.kappa if better.count[0] >= 30 else usual_skill**2
    rival = plausible & (clusters.within.kappa > tuning.RIVAL_AGREEMENT * bar)
    # Between two camps that have nothing in common, such as two topics' experts, none is the crowd.
    people = rival | (plausible & clusters.could_be_people)
    group = np.where(clusters.size[clusters.number] > 1, clusters.first_member, NO_GROUP)
    keeps_vote = rival[clusters.number]
    if given[keeps_vote].sum() > tuning.RIVAL_SHARE * given.sum():
        keeps_vote = copies == NO_GROUP
    return Dissent(group, people[clusters.number], keeps_vote)


@dataclass(frozen=True)
class _Clusters:
    number: np.ndarray  # for each worker
    # For each cluster.
    size: np.ndarray
    items: np.ndarray
    within: Agreement
    across: Agreement  # between its members and the others
    others: Agreement  # on its items, between two others who are in different clusters

    @staticmethod
    def of(pairs: Pairs, linked: np.ndarray) -> "_Clusters":
        number = pairs.components(linked)
        inside = number[pairs.left] == number[pairs.right]
        across = pairs.on_both_sides(pairs.agreement, number, ~inside)
        items, around = pairs.around(number)
        # Where a cluster seldom meets two others at once, their agreement elsewhere must do.
        anywhere = pairs.agreement.sum_where(np.zeros(len(inside), int), 1, ~inside) - across
        share = np.minimum(30 / anywhere.count.clip(1), 1)
        return _Clusters(
            number=number,
            size=np.bincount(number, minlength=len(number)),
            items=items,
            within=pairs.agreement.sum_where(number[pairs.left], len(number), inside),
            across=across,
            others=around - across + anywhere.map(lambda values: share * values),
        )

    @property
    def first_member(self) -> np.ndarray:
        """For each worker."""
        return np.unique(self.number, return_index=True)[1][self.number]

    @property
    def sometimes_differ(self) -> np.ndarray:
        return (self.size > 1) & (self.within.kappa < max(tuning.COPY_AGREEMENTS))

    @property
    def could_be_people(self) -> np.ndarray:
        """Its members sometimes differ, and their answers have to do with the others'."""
        related = np.abs(self.across.kappa) > 2 * self.across.standard_error(self.items)
        return self.sometimes_differ & related


def _log_likelihood_ratio(agreement: Agreement, kappa: np.ndarray | float) -> np.ndarray:
    """The log likelihood ratio of the agreement seen, against that of this kappa."""
    count = agreement.count
    expected = (agreement.expected + kappa * (count - agreement.expected)).clip(1e-9, count - 1e-9)
    return rel_entr(agreement.agreed, expected) + rel_entr(
        count - agreement.agreed, count - expected
    )


def _fail_gold(answers: Answers, cluster: np.ndarray) -> np.ndarray:
    """For each cluster, whether it does clearly worse on gold than the other workers."""
    gold = answers.gold.take(answers.item)
    trials, hits = (
        np.bincount(cluster, answers.by_worker(x), len(cluster))
        for x in (gold != NO_CLASS, gold == answers.label)
    )
    others = arrays.ratio(hits.sum() - hits, trials.sum() - trials, 0)
    return hits < others * trials - np.sqrt(trials)
