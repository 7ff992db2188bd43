"""Simulated crowds that mislead a worker model. Workers are honest unless their kind says not."""

from collections.abc import Callable

import numpy as np
import polars as pl

from crowdsift.pipeline.simulation.crowds import Simulation


def _crowd(truth, task, worker, label, kinds=None, seconds=None) -> Simulation:
    def named(prefix, numbers):
        return prefix + pl.Series(numbers).cast(pl.String)

    answers = pl.DataFrame(
        {"task": named("t", task), "worker": named("w", worker), "label": named("c", label)}
    )
    if seconds is not None:
        answers = answers.with_columns(duration_s=seconds)
    workers = np.unique(worker)
    kinds = ["honest"] * len(workers) if kinds is None else np.asarray(kinds)[workers]
    return Simulation(
        answers,
        pl.DataFrame({"task": named("t", np.arange(len(truth))), "label": named("c", truth)}),
        pl.DataFrame({"worker": named("w", workers), "kind": kinds}),
    )


def _answer(rng, truth, accuracy, classes):
    mistake = (truth + rng.integers(1, classes, len(truth))) % classes
    return np.where(rng.random(len(truth)) < accuracy, truth, mistake)


def _deal(rng, tasks, workers, overlap):
    """The task and worker of each answer, with distinct workers on a task."""
    worker = rng.random((tasks, workers)).argsort(axis=1)[:, :overlap]
    return np.repeat(np.arange(tasks), overlap), worker.ravel()


def _seconds(rng, difficulty):
    return np.exp(2.5 + 0.5 * difficulty + 0.4 * rng.normal(size=len(difficulty)))


def class_by_class(seed, tasks=3000, classes=2, overlap=3, accuracy=0.9, run=40):
    """Tasks are listed by class, and each worker takes about `run` of them in a row."""
    rng = np.random.default_rng(seed)
    truth, task = np.arange(tasks) * classes // tasks, np.tile(np.arange(tasks), overlap)
    worker = np.cumsum((rng.random(len(task)) < 1 / run) | (task == 0))
    label = _answer(rng, truth[task], accuracy, classes)
    return _crowd(truth, task, worker, label, None, _seconds(rng, rng.normal(size=tasks)[task]))


def specialists(seed, tasks=2000, classes=4, overlap=3, accuracy=0.9, share=0.95, each=12):
    """`share` of a task's answers come from workers who specialise in its class."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=tasks)
    task, seat = _deal(rng, tasks, each, overlap)
    worker = _answer(rng, truth[task], share, classes) * each + seat
    return _crowd(truth, task, worker, _answer(rng, truth[task], accuracy, classes))


def one_label_voters(seed, tasks=1000, classes=2, each=3, hit=0.65, miss=0.15, skew=1.0):
    """Like labelling functions, each voter gives their own label or nothing."""
    rng = np.random.default_rng(seed)
    shares = np.float_power(skew, -np.arange(classes))
    truth = rng.choice(classes, tasks, p=shares / shares.sum())
    own = np.repeat(np.arange(classes), each)
    chance = np.where(own == truth[:, None], hit, miss)
    task, worker = np.nonzero(rng.random(chance.shape) < chance)
    return _crowd(truth, task, worker, own[worker])


def copying_bots(seed, tasks=500, classes=2, bots=2, people=3, accuracy=0.8, fidelity=1.0):
    """Bots give one random answer between them, `fidelity` of the time."""
    rng = np.random.default_rng(seed)
    truth, shared = rng.integers(classes, size=(2, tasks))
    labels = [_answer(rng, truth, accuracy, classes) for _ in range(people)]
    labels += [_answer(rng, shared, fidelity, classes) for _ in range(bots)]
    worker, task = np.divmod(np.arange((people + bots) * tasks), tasks)
    return _crowd(truth, task, worker, np.concatenate(labels), ["honest"] * people + ["bot"] * bots)


def hard_tasks(seed, tasks=4000, hard=1000, workers=20, overlap=5, accuracy=0.65, mixed=False):
    """`workers` get only the hard yes/no tasks, on which they are always slow.

    With `mixed`, two of each hard task's answers come from the others, who do no better there.
    """
    rng = np.random.default_rng(seed)
    truth, others = rng.integers(2, size=tasks), 60
    task, worker = _deal(rng, tasks, others, overlap)
    is_hard = task < hard
    theirs = is_hard & (np.arange(len(task)) % overlap >= 2 * mixed)
    worker[theirs] = others + _deal(rng, hard, workers, overlap - 2 * mixed)[1]
    label = _answer(rng, truth[task], np.where(is_hard, accuracy, 0.9), 2)
    difficulty = np.where(is_hard, 3, rng.normal(size=tasks)[task])
    return _crowd(truth, task, worker, label, None, _seconds(rng, difficulty))


def experts_and_tricks(seed, tasks=3000, experts=15, others=85, overlap=7, tricks=0.45, classes=2):
    """Experts are 97% right at a steady pace. The others mostly fall for the trick tasks."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=tasks)
    task, worker = _deal(rng, tasks, experts + others, overlap)
    is_expert = worker < experts
    seeming = np.where(rng.random(tasks) < tricks, (truth + 1) % classes, truth)
    seen = np.where(is_expert, truth[task], seeming[task])
    label = _answer(rng, seen, np.where(is_expert, 0.97, 0.88), classes)
    difficulty = np.where(is_expert, 0, rng.normal(size=tasks)[task])
    kinds = ["expert"] * experts + ["honest"] * others
    return _crowd(truth, task, worker, label, kinds, _seconds(rng, difficulty))


def rare_positives(seed, tasks=6000, workers=150, overlap=3, share=0.01, hit=0.9, alarm=0.01):
    """Good workers, on a class that many of them hardly meet."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(tasks) < share).astype(int)
    task, worker = _deal(rng, tasks, workers, overlap)
    label = (rng.random(len(task)) < np.where(truth[task], hit, alarm)).astype(int)
    return _crowd(truth, task, worker, label)


def flagged_for_review(seed, tasks=3000, screeners=1, reviewers=1, share=0.1):
    """Only the tasks that a screener flags get more answers, from a pool of reviewers."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(tasks) < share).astype(int)
    task, worker = _deal(rng, tasks, 10, screeners)
    label = _answer(rng, truth[task], 0.85, 2)
    return _second_round(rng, truth, task, worker, label, np.bincount(task, label) > 0, reviewers)


def tie_breakers(seed, tasks=1500, share=0.1):
    """Two workers answer each task, and a better one from another pool settles their disputes."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(tasks) < share).astype(int)
    task, worker = _deal(rng, tasks, 10, 2)
    label = _answer(rng, truth[task], 0.75, 2)
    return _second_round(rng, truth, task, worker, label, np.bincount(task, label) == 1, 1)


def _second_round(rng, truth, task, worker, label, chosen, overlap):
    place, reviewer = _deal(rng, chosen.sum(), 5, overlap)
    again = np.flatnonzero(chosen)[place]
    task, worker = np.append(task, again), np.append(worker, 10 + reviewer)
    label = np.append(label, _answer(rng, truth[again], 0.9, 2))
    difficulty = rng.normal(size=len(truth))[task] * (worker % 4 > 0)
    return _crowd(truth, task, worker, label, None, _seconds(rng, difficulty))


def constant_bots(seed, tasks=800, bots=4, people=5):
    """Bots give the same label on every task."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=tasks)
    worker, task = np.divmod(np.arange((people + bots) * tasks), tasks)
    label = _answer(rng, truth[task], 0.8, 2) * (worker < people)
    return _crowd(truth, task, worker, label, ["honest"] * people + ["bot"] * bots)


def equals(seed, tasks=1000, workers=20, overlap=3, accuracy=0.65, classes=2, topics=False):
    """Everybody is as good, so a vote is best. With `topics`, each is so on half of the tasks."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=tasks)
    task, worker = _deal(rng, tasks, workers, overlap)
    accuracy = np.where(topics & (task % 2 != worker % 2), 1 / classes, accuracy)
    return _crowd(truth, task, worker, _answer(rng, truth[task], accuracy, classes))


def _with(crowd: Callable[..., Simulation], **settings) -> Callable[[int], Simulation]:
    return lambda seed: crowd(seed, **settings)


# Each takes a seed.
MISLEADING: dict[str, Callable[[int], Simulation]] = {
    "class by class": class_by_class,
    "class by class, long runs": _with(class_by_class, run=300, accuracy=0.8, classes=3),
    "class by class, short runs": _with(class_by_class, run=8, overlap=5, accuracy=0.8),
    "specialists": specialists,
    "specialists, few": _with(specialists, classes=2, each=4, share=0.99, accuracy=0.85),
    "specialists, 20 classes": _with(specialists, classes=20, each=5, accuracy=0.8),
    "one-label voters": one_label_voters,
    "one-label voters, 4 classes": _with(one_label_voters, classes=4, each=2, miss=0.08),
    "one-label voters, skewed": _with(one_label_voters, skew=3, each=4, hit=0.5, miss=0.05),
    "one-label voters, rare class": _with(one_label_voters, skew=9, each=5, hit=0.7),
    "one-label voters, sparse": _with(one_label_voters, tasks=3000, each=10, hit=0.1, miss=0.01),
    "copying bots": copying_bots,
    "copying bots, near copies": _with(copying_bots, bots=3, classes=3, fidelity=0.95),
    "copying bots, a majority": _with(copying_bots, bots=6, people=4, tasks=200),
    "constant bots": constant_bots,
    "flagged for review": _with(flagged_for_review, reviewers=2),
    "flagged for a panel": _with(flagged_for_review, screeners=2, reviewers=3),
    "tie-breakers": tie_breakers,
    "equals": equals,
    "equals, 100 classes": _with(equals, classes=100, accuracy=0.6),
    "equals on their own topic": _with(equals, workers=6, accuracy=0.95, topics=True),
    "hard tasks": hard_tasks,
    "hard tasks, mixed": _with(hard_tasks, mixed=True, accuracy=0.6),
    "experts and tricks": experts_and_tricks,
    "experts and tricks, 3 classes": _with(experts_and_tricks, classes=3, tricks=0.6, overlap=5),
    "1% positives": rare_positives,
    "2% positives": _with(rare_positives, share=0.02, workers=30, hit=0.95, alarm=0.02),
}
