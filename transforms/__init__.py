"""Beam transforms: state, time and sharding, over `crowdsift.inference`."""

from crowdsift.inference.settings import Settings
from crowdsift.transforms.aggregate import (
    AggregateAnswers,
    DecideTasks,
    EstimateCrowd,
    GroupByTask,
    ModelCrowd,
    ScoreWorkers,
)

__all__ = [
    "AggregateAnswers",
    "DecideTasks",
    "EstimateCrowd",
    "GroupByTask",
    "ModelCrowd",
    "ScoreWorkers",
    "Settings",
]
