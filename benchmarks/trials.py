"""The public sets, and the trials that the benchmarks and the tests put the product through."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from crowdsift.inference import aggregate
from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.evaluation import auc, calibration_error
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.pipeline.simulation import lasting_crowd
from crowdsift.schemas.checking import check_answers

DATA = Path(os.environ.get("CROWDSIFT_DATA", Path(__file__).parents[2] / "shared" / "data"))
MINUTE = 60_000_000


def load(group: str) -> dict[str, tuple[pl.DataFrame, pl.DataFrame]]:
    """Each set's answers and truth. Of a repeated task and worker, the last answer is kept."""
    sets = {}
    for folder in sorted(path for path in (DATA / group).iterdir() if path.is_dir()):
        answers, truth = (
            pl.read_csv(folder / name, infer_schema=False) for name in ("answers.csv", "truth.csv")
        )
        key = [name for name in ("task", "question", "worker") if name in answers.columns]
        answers = answers.unique(key, keep="last", maintain_order=True)
        sets[folder.name] = answers.drop("time", strict=False), truth
    return sets


class Score(NamedTuple):
    accuracy: float
    log_loss: float  # of `confidence`, as the probability that the label is right
    calibration_error: float
    confidence: float


def score(decisions: pl.DataFrame, truth: pl.DataFrame) -> Score:
    """Each task and question with a known label is one item. Those given as gold are left out."""
    decisions = decisions.filter(pl.col("status") != "gold")
    if "question" in truth.columns and "question" not in decisions.columns:
        decisions = decisions.select("task", "questions").explode("questions").unnest("questions")
    key = [name for name in ("task", "question") if name in truth.columns]
    rows = decisions.drop_nulls("label").join(truth, on=key)
    right = (folded_labels(rows["label"]) == folded_labels(rows["label_right"])).to_numpy()
    sure = rows["confidence"].to_numpy().clip(1e-4, 1 - 1e-4)
    loss = -np.log(np.where(right, sure, 1 - sure)).mean()
    return Score(right.mean(), loss, calibration_error(sure, right), sure.mean())


def vote_accuracy(answers: pl.DataFrame, truth: pl.DataFrame) -> float:
    """Of a plain vote that splits its ties evenly, worked out without the product."""
    key = [name for name in ("task", "question") if name in truth.columns]
    votes = answers.drop_nulls("label").group_by(*key, "label").len()
    leaders = votes.filter(pl.col("len") == pl.max("len").over(key)).join(truth, on=key)
    right = leaders.group_by(key).agg(right=(pl.col("label") == pl.col("label_right")).mean())
    return right["right"].mean()


def at_minutes(answers: pl.DataFrame, minutes: np.ndarray) -> pl.DataFrame:
    times = pl.Series((minutes * MINUTE).astype(np.int64)).cast(pl.Datetime("us", "UTC"))
    return answers.with_columns(time=times)


def in_fifty_windows(answers: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """Decisions as they stand after 50 windows, with each task's answers in 3 of them."""
    rng = np.random.default_rng(seed)
    task = answers["task"].rank("dense").to_numpy() - 1
    minutes = rng.integers(48, size=task.max() + 1)[task] + rng.uniform(0, 3, len(task))
    rows = aggregate(at_minutes(answers, minutes), window="1m").decisions
    return rows.unique("task", keep="last")


def flooded(answers: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """As many answers again from spammers: uniform, constant and by frequency, a third each."""
    rng = np.random.default_rng(seed)
    tasks, classes = (answers[name].unique().sort().to_numpy() for name in ("task", "label"))
    workloads = answers["worker"].value_counts().sort("worker")["count"].to_numpy()
    labels = answers["label"].to_numpy()
    parts, added = [answers], 0
    while added < len(answers):
        size = int(rng.choice(workloads))
        pool = [classes, rng.choice(classes, 1), labels][len(parts) % 3]
        spam = {
            "task": rng.choice(tasks, size, replace=False).tolist(),
            "worker": f"spammer{len(parts)}",
            "label": rng.choice(pool, size).tolist(),
        }
        parts.append(pl.DataFrame(spam))
        added += size
    return pl.concat(parts)


def stopping_early(
    answers: pl.DataFrame, confidence: float, seed: int = 0
) -> tuple[pl.DataFrame, float]:
    """Buy one more answer a window for each task that is not final, while the set has one.

    Tasks are posted in ten waves, a window apart. Returns the decisions and the share bought.
    """
    answers = answers.sample(fraction=1, shuffle=True, seed=seed)
    wave = pl.col("task").rank("dense") % 10
    answers = answers.with_columns(turn=wave + pl.int_range(pl.len()).over("task"))
    settings = Settings.of(window="1m", confidence=confidence).for_live_feed()
    engine, decisions, final, bought = Engine(), [], set(), 0
    for (turn,), offered in sorted(answers.group_by("turn"), key=lambda group: group[0]):
        wanted = offered.filter(~pl.col("task").is_in(list(final)))
        step = Step(closes=turn)
        timed = at_minutes(wanted, np.full(len(wanted), turn))
        step.add(check_answers(timed, "replay"), "replay", settings)
        decisions.append(Results.merge(engine.take(step, Context(settings)))["decisions"])
        final.update(decisions[-1].filter("final")["task"])
        bought += len(wanted)
    return pl.concat(decisions).unique("task", keep="last"), bought / len(answers)


def shuffle_test(answers: pl.DataFrame, seed: int) -> tuple[float, float]:
    """AUC of timing_pearson and timing_score for finding workers whose times were shuffled."""
    rng = np.random.default_rng(seed)
    answers = answers.with_columns(pl.col("duration_s").cast(pl.Float64))
    timed = (answers["duration_s"] > 0).fill_null(False) & answers["label"].is_not_null()
    counts = answers.filter(timed)["worker"].value_counts().sort("worker")
    busy = counts.filter(pl.col("count") >= 20)["worker"].to_list()
    shuffled = rng.choice(busy, len(busy) // 4, replace=False).tolist()
    seconds = answers["duration_s"].to_numpy(writable=True)
    for worker in shuffled:
        rows = np.flatnonzero((timed & (answers["worker"] == worker)).to_numpy())
        seconds[rows] = rng.permutation(seconds[rows])
    workers = aggregate(answers.with_columns(duration_s=seconds)).workers
    workers = workers.filter(pl.col("worker").is_in(busy))
    honest = ~workers["worker"].is_in(shuffled).to_numpy()
    pearson, robust = (
        auc(workers[name].fill_null(0).to_numpy(), honest)
        for name in ("timing_pearson", "timing_score")
    )
    return pearson, robust


def fairness_test(seed: int) -> dict[str, float]:
    """The share of each kind of worker that is called a spammer."""
    crowd = lasting_crowd(5000, 500, 10, 4, shares={"weak": 0.2, "random": 0.2}, seed=seed)
    workers = aggregate(crowd.answers).workers.join(crowd.workers, on="worker")
    return dict(workers.group_by("kind").agg((pl.col("verdict") == "spammer").mean()).rows())


def turning_test(seed: int, classes: int = 4, timed: bool = True) -> tuple[list[float], float]:
    """Good workers turn random half way through a feed of 100 windows.

    Returns the number of random answers after which each is first flagged, and the share of the
    other workers who are ever flagged. With times, a flag is `spammer`; without, `low_skill`.
    """
    tasks = 6000
    crowd = lasting_crowd(tasks, 60, 5, classes, shares={"turned": 0.1}, timed=timed, seed=seed)
    task_number = np.arange(len(crowd.answers)) // 5
    rows = aggregate(at_minutes(crowd.answers, task_number * 100 / tasks), window="1m").workers
    flags = rows.filter(pl.col("verdict") == ("spammer" if timed else "low_skill"))
    flags = flags if timed else flags.filter(pl.col("reason").str.contains("tell little"))
    before = dict(crowd.answers.filter(task_number < tasks // 2)["worker"].value_counts().rows())
    first = dict(flags.group_by("worker").agg(pl.min("answers")).rows())
    turned = crowd.workers.filter(pl.col("kind") == "turned")["worker"]
    delays = [first.get(worker, np.inf) - before[worker] for worker in turned]
    return delays, len(first.keys() - set(turned)) / (60 - len(turned))


def good_workers_called_spammers(answers: pl.DataFrame, truth: pl.DataFrame) -> tuple[int, int]:
    """Of the workers right at least as often as the median one: those so called, and all."""
    marked = answers.drop_nulls("label").join(truth, on="task")
    right = marked.group_by("worker").agg(right=(pl.col("label") == pl.col("label_right")).mean())
    good = right.filter(pl.col("right") >= pl.median("right"))
    verdicts = good.join(aggregate(answers).workers, on="worker")["verdict"]
    return int((verdicts == "spammer").sum()), len(verdicts)


def as_two_questions(answers: pl.DataFrame, swapped: bool) -> pl.DataFrame:
    """A two-class table whose every other task is of a second question, perhaps with its labels'
    names swapped."""
    second = pl.col("task").rank("dense") % 2 == 0
    first_label, second_label = answers["label"].unique().sort()
    other = pl.col("label").replace({first_label: second_label, second_label: first_label})
    return answers.with_columns(
        question=pl.when(second).then(pl.lit("second")).otherwise(pl.lit("first")),
        label=pl.when(second & swapped).then(other).otherwise("label"),
    )


def with_typos(answers: pl.DataFrame, count: int) -> pl.DataFrame:
    """One more task, on which each of `count` workers gives a label of their own."""
    workers = answers["worker"].unique().sort().head(count)
    typos = pl.DataFrame({"task": "typos", "worker": workers, "label": "typo by " + workers})
    return pl.concat([answers, typos], how="diagonal")


def settling_the_least_certain(
    answers: pl.DataFrame, truth: pl.DataFrame, share: float = 0.2
) -> list[tuple[Score, float]]:
    """The other tasks' score and μ, before and after the least certain tasks are given as gold."""
    before = aggregate(answers)
    doubtful = before.decisions.sort("confidence", "task").head(int(share * len(truth)))
    gold = truth.join(doubtful, on="task", how="semi")
    rest = truth.join(gold, on="task", how="anti")
    runs = (before, aggregate(answers, gold=gold))
    return [(score(run.decisions, rest), run.estimates["mu"][0]) for run in runs]


def many_turn(seed: int) -> dict[str, float]:
    """Three in ten workers turn random half way through 30 windows. Their verdicts' shares."""
    shares = {"weak": 0.15, "random": 0.1, "constant": 0.025, "frequency": 0.025}
    shares |= {"skipping": 0.025, "turned": 0.3}
    crowd = lasting_crowd(
        6000, 300, 7, 4, shares=shares, gold_share=0.05, skip_rate=0.05, seed=seed
    )
    minutes = np.linspace(0, 60, len(crowd.answers), endpoint=False)
    rows = aggregate(at_minutes(crowd.answers, minutes), window="2m").workers
    turned = rows.unique("worker", keep="last").join(
        crowd.workers.filter(kind="turned"), on="worker"
    )
    return {
        name: (turned["verdict"] == name).mean() for name in ("spammer", "low_skill", "reliable")
    }
