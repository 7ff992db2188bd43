"""Crowds with known truth: the paper's, and one of lasting workers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.schemas.errors import InputError

SPAMMER_KINDS = ("random", "constant", "frequency", "skipping", "turned")
KINDS = ("skilled", "weak", *SPAMMER_KINDS)
DEFAULT_SHARES = {"weak": 0.2, "random": 0.2}

_SKIP = -1
_TYPICAL_SECONDS = 12.0


@dataclass(frozen=True)
class Simulation:
    """`answers` in the input's columns, `truth` as task and label, `workers` as worker and kind."""

    answers: pl.DataFrame
    truth: pl.DataFrame
    workers: pl.DataFrame


def paper_crowd(
    tasks: int,
    crowd: int = 50,
    questions: int = 3,
    gold: int = 3,
    m: float = 0.5,
    mu: float = 0.75,
    answering_spammers: int = 7,
    skipping_spammers: int = 7,
    per_worker: bool = False,
    seed: int = 0,
    forced: bool = False,
) -> Simulation:
    """Li and Varshney's crowd: yes/no questions, and new workers for every task.

    Kinds are honest, random and skipping. With `per_worker`, each worker draws an own skip rate
    and accuracy from the widest uniform distributions with means m and mu. With `forced` there
    is no reject option: whoever would skip guesses.
    """
    honest = crowd - answering_spammers - skipping_spammers
    _require(min(tasks, crowd, questions) >= 1, "tasks, crowd and questions must be at least 1")
    _require(min(gold, answering_spammers, skipping_spammers) >= 0, "counts cannot be negative")
    _require(honest >= 0, f"a crowd of {crowd} cannot hold that many spammers")
    _require(0 <= m <= 1 and 0 <= mu <= 1, "m and mu must be between 0 and 1")
    rng = np.random.default_rng(seed)
    seats = np.repeat([0, 1, 2], [honest, answering_spammers, skipping_spammers])
    kind = rng.permuted(np.tile(seats, (tasks, 1)), axis=1)

    def rate(mean: float, for_random: float, for_skipping: float) -> np.ndarray:
        half_width = min(mean, 1 - mean) if per_worker else 0.0
        own = rng.uniform(mean - half_width, mean + half_width, kind.shape)
        return np.choose(kind, [own, for_random, for_skipping])[:, :, None]

    shape = (tasks, crowd, questions + gold)
    truth = rng.integers(2, size=(tasks, 1, questions + gold), dtype=np.int8)
    skipped = rng.random(shape, np.float32) < rate(m, 0, 1)
    wrong = rng.random(shape, np.float32) >= np.where(skipped, 0.5, rate(mu, 0.5, 0.5))
    labels = truth ^ wrong
    if not forced:
        labels[skipped] = _SKIP
    known = np.where(np.arange(questions + gold) >= questions, truth, _SKIP)

    classes = pl.Series(["0", "1"])
    task_names, worker_names = _names("t", tasks), _names("w", tasks * crowd)
    question_names = pl.concat([_names("q", questions), _names("gold", gold)])
    columns = {
        "task": (task_names, np.arange(tasks)[:, None, None]),
        "worker": (worker_names, np.arange(tasks * crowd).reshape(tasks, crowd, 1)),
        "question": (question_names, np.arange(questions + gold)),
        "label": (classes, labels),
        "gold": (classes, known),
    }
    return Simulation(
        _answers(columns, shape),
        _truth(task_names, classes, truth[:, 0, :questions]),
        _workers(worker_names, ("honest", "random", "skipping"), kind.ravel()),
    )


def lasting_crowd(
    tasks: int = 5000,
    workers: int = 500,
    overlap: int = 10,
    classes: int = 4,
    questions: int = 1,
    *,
    shares: Mapping[str, float] = DEFAULT_SHARES,
    gold_share: float = 0.0,
    skip_rate: float = 0.0,
    skew: float = 1.0,
    timed: bool = True,
    turn_at: float = 0.5,
    skilled_accuracy: tuple[float, float] = (0.70, 0.95),
    weak_accuracy: tuple[float, float] = (0.25, 0.40),
    seed: int = 0,
) -> Simulation:
    """Workers who stay, `overlap` of them on each task. Answers come in the order of the tasks.

    `shares` gives the share of workers of each kind; the rest are skilled.

    - skilled and weak workers are diligent: they are slow on tasks where others are slow
    - random, constant and frequency workers answer uniformly, with one class, and by the classes'
      frequencies; skipping workers skip everything
    - turned workers are skilled for the first `turn_at` of the tasks, and random after that

    `gold_share` of the tasks are gold, and each class is `skew` times as common as the next.
    """
    _require(min(tasks, overlap, questions) >= 1, "tasks, overlap and questions must be at least 1")
    _require(overlap <= workers, f"{workers} workers cannot give {overlap} answers to a task")
    _require(classes >= 2 and skew >= 1, "classes must be at least 2, and skew at least 1")
    rates = (gold_share, skip_rate, turn_at, *shares.values())
    _require(all(0 <= rate <= 1 for rate in rates), "shares and rates must be between 0 and 1")
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(_deal_kinds(workers, shares))
    worker = _distinct_workers(rng, tasks, workers, overlap)[:, :, None]
    shape = (tasks, overlap, questions)

    frequencies = np.float_power(skew, -np.arange(classes))
    frequencies /= frequencies.sum()
    truth = rng.choice(classes, (tasks, 1, questions), p=frequencies)
    accuracy = np.where(
        kinds == KINDS.index("weak"),
        rng.uniform(*weak_accuracy, workers),
        rng.uniform(*skilled_accuracy, workers),
    )
    mistake = (truth + rng.integers(1, classes, shape)) % classes
    labels = np.where(rng.random(shape) < accuracy[worker], truth, mistake)
    labels[rng.random(shape) < skip_rate] = _SKIP

    acts = {name: np.broadcast_to(kinds[worker] == i, shape) for i, name in enumerate(KINDS)}
    turned = acts["turned"] & (np.arange(tasks) >= turn_at * tasks)[:, None, None]
    guessing = acts["random"] | turned
    favourite = rng.choice(classes, workers, p=frequencies)
    labels[guessing] = rng.integers(classes, size=guessing.sum())
    labels[acts["frequency"]] = rng.choice(classes, acts["frequency"].sum(), p=frequencies)
    labels = np.where(acts["constant"], favourite[worker], labels)
    labels[acts["skipping"]] = _SKIP

    class_names = pl.int_range(classes, eager=True).cast(pl.String)
    task_names, worker_names = _names("t", tasks), _names("w", workers)
    columns = {
        "task": (task_names, np.arange(tasks)[:, None, None]),
        "worker": (worker_names, worker),
        "question": (_names("q", questions), np.arange(questions)),
        "label": (class_names, labels),
        "gold": (class_names, np.where(rng.random((tasks, 1, 1)) < gold_share, truth, _SKIP)),
    }
    answers = _answers(columns, shape)
    if timed:
        diligent = acts["skilled"] | acts["weak"] | (acts["turned"] & ~turned)
        difficulty = np.where(diligent, rng.normal(size=truth.shape), rng.normal(size=shape))
        pace = rng.normal(np.log(_TYPICAL_SECONDS), 0.4, workers)
        seconds = np.exp(pace[worker] + 0.35 * difficulty + 0.5 * rng.normal(size=shape))
        answers = answers.with_columns(duration_s=seconds.ravel().round(2))
    return Simulation(
        answers, _truth(task_names, class_names, truth[:, 0]), _workers(worker_names, KINDS, kinds)
    )


def _deal_kinds(workers: int, shares: Mapping[str, float]) -> np.ndarray:
    for name in shares:
        _require(name in KINDS[1:], f"no share can be set for {name!r}: use {', '.join(KINDS[1:])}")
    _require(sum(shares.values()) <= 1 + 1e-9, "the shares of workers add up to more than 1")
    ends = np.round(np.cumsum([shares.get(name, 0) for name in KINDS[1:]]) * workers).astype(int)
    return np.repeat(np.arange(len(KINDS)), [workers - ends[-1], *np.diff(ends, prepend=0)])


def _distinct_workers(
    rng: np.random.Generator, tasks: int, workers: int, overlap: int
) -> np.ndarray:
    if workers <= 4 * overlap:
        return rng.permuted(np.tile(np.arange(workers), (tasks, 1)), axis=1)[:, :overlap]
    chosen = rng.integers(workers, size=(tasks, overlap))
    while True:
        chosen.sort(axis=1)
        repeats = np.diff(chosen, axis=1, prepend=-1) == 0
        if not repeats.any():
            return rng.permuted(chosen, axis=1)
        chosen[repeats] = rng.integers(workers, size=repeats.sum())


def _answers(
    columns: Mapping[str, tuple[pl.Series, np.ndarray]], shape: tuple[int, int, int]
) -> pl.DataFrame:
    """One row for each task, seat and question, from each column's names and codes."""
    unused = {"question": shape[2] == 1, "gold": (columns["gold"][1] == _SKIP).all()}
    return pl.DataFrame(
        # The code of a skip, -1, picks the null at the end.
        names.extend_constant(None, 1).gather(np.broadcast_to(codes, shape).ravel()).alias(column)
        for column, (names, codes) in columns.items()
        if not unused.get(column)
    )


def _truth(tasks: pl.Series, classes: pl.Series, codes: np.ndarray) -> pl.DataFrame:
    label = pl.concat_str([pl.lit(classes.gather(column)) for column in codes.T], separator="|")
    return pl.select(task=tasks, label=label)


def _workers(names: pl.Series, kinds: tuple[str, ...], codes: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"worker": names, "kind": pl.Series(kinds).gather(codes)})


def _names(prefix: str, count: int) -> pl.Series:
    return pl.select(pl.lit(prefix) + pl.int_range(1, count + 1).cast(pl.String)).to_series()


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
