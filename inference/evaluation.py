"""Scores for decisions and verdicts, where the truth is known."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference.tasks.labels import folded_labels
from crowdsift.schemas.errors import InputError

DILIGENT_KINDS = ("honest", "skilled", "weak", "diligent", "reliable", "low_skill")


@dataclass(frozen=True)
class DecisionScores:
    """`gold` and `missing` count the known labels that were given to the run, or absent from it."""

    scored: int
    gold: int
    missing: int
    accuracy: float | None
    mean_confidence: float | None
    calibration_error: float | None


@dataclass(frozen=True)
class WorkerScores:
    """`verdicts` counts each kind's verdicts; `auc` says how well each column finds spammers."""

    verdicts: dict[str, dict[str, int]]
    auc: dict[str, float | None]


def accuracy(labels: pl.Series, truth: pl.Series) -> float:
    """The share of labels that match, whatever their case and outer spaces. No label is wrong."""
    return float(_matches(labels, truth).mean())


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy over equal bins."""
    confidence = np.asarray(confidence, float)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - np.asarray(right))).sum() / len(confidence))


def auc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, a tie being half. None without both."""
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], "left")
    not_above = np.searchsorted(negatives, scores[positive], "right")
    return float((below + not_above).mean() / 2 / len(negatives))


def score_decisions(decisions: pl.DataFrame, truth: pl.DataFrame) -> DecisionScores:
    """Score each task's current decision against `truth`: [project,] task, [question,] label."""
    truth = truth.filter(pl.col("label").str.strip_chars() != "")
    if "question" in truth.columns:
        decisions = decisions.drop("label", "confidence").explode("questions").unnest("questions")
    known = _join(truth, "label", decisions, ["project", "task", "question"])
    scored = known.filter(pl.col("status") != "gold")
    labelled = scored.drop_nulls("confidence")
    confidence = labelled["confidence"].to_numpy()
    right = _matches(labelled["label"], labelled["known"])
    return DecisionScores(
        scored=scored.height,
        gold=known.filter(status="gold").height,
        missing=known["status"].null_count(),
        accuracy=accuracy(scored["label"], scored["known"]) if scored.height else None,
        mean_confidence=float(confidence.mean()) if labelled.height else None,
        calibration_error=calibration_error(confidence, right) if labelled.height else None,
    )


def score_workers(workers: pl.DataFrame, kinds: pl.DataFrame) -> WorkerScores:
    """Score current verdicts against `kinds`: [project,] worker, kind.

    Every kind outside DILIGENT_KINDS is a spammer.
    """
    known = _join(kinds.drop_nulls("kind"), "kind", workers, ["project", "worker"])
    known = known.drop_nulls("verdict").with_columns(
        spams=~pl.col("known").str.to_lowercase().is_in(DILIGENT_KINDS)
    )
    verdicts: dict[str, dict[str, int]] = {}
    for kind, verdict, count in known.group_by("known", "verdict").len().sort(pl.all()).rows():
        verdicts.setdefault(kind, {})[verdict] = count

    def finds_spammers(column: str) -> float | None:
        rows = known.drop_nulls(column)
        sign = 1 if column == "spam_probability" else -1
        return auc(sign * rows[column].to_numpy(), rows["spams"].to_numpy())

    columns = ["spam_probability", "raykar_yu", "timing_score", "timing_pearson"]
    return WorkerScores(verdicts, {column: finds_spammers(column) for column in columns})


def _join(truth: pl.DataFrame, value: str, results: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Each known value, as `known`, beside the run's row for it, if there is one."""
    if "project" not in truth.columns and results["project"].n_unique() > 1:
        raise InputError("the run has several projects, so the truth needs a project column")
    keys = [key for key in keys if key in truth.columns]
    truth = truth.select(*keys, known=value).unique(keys, keep="last", maintain_order=True)
    return truth.join(results, on=keys, how="left", nulls_equal=True)


def _matches(labels: pl.Series, truth: pl.Series) -> np.ndarray:
    given, known = (folded_labels(side.str.strip_chars()) for side in (labels, truth))
    return (given == known).fill_null(False).to_numpy()
