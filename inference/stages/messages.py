"""What the stages tell each other. Each message has a number, so its reader knows what is missing.

group ──Grouped──────────────────▶ decide ──Contribution──▶ judge ──Subtotal──▶ estimate
  └─────Census──▶ fit ──Plan──────▶                          ▲
                   └────Round────────────────────────────────┘
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crowdsift.inference.fitted import Fitted, Lapses
from crowdsift.inference.paper.sums import AnswerSums, WorkerSums
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.stages.stage import Stage
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.pages import PageSizes
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.workers.changes import Rescoring, WorkerChanges


@stored("Grouped")
@dataclass(frozen=True)
class Grouped:
    """Some of a shard's tasks that changed."""

    shard: int
    number: int
    next_due: int  # the first window for which the shard has more to send, or END
    span: list[int]  # the first and last time in the window END
    versions: Versions | None = None
    candidates: np.ndarray | None = None  # the versions that the fit might sample


@stored("Census")
@dataclass(frozen=True)
class Census:
    """What the fit needs of one `Grouped`. Each table has the column `window`."""

    shard: int
    number: int
    next_due: int
    span: list[int]
    sample: Versions | None = None
    # `totals` of new tasks and answers, `labels` where they first appear, and answers on `pages`.
    tables: dict[str, pl.DataFrame] | None = None


@stored("Plan")
@dataclass(frozen=True)
class Plan:
    """Tells a shard to decide the windows from `first` to `last`, and with what."""

    number: int
    grouped: int  # the number of the shard's last Grouped that it covers
    first: int
    last: int
    closed: int  # the last window so far that is not END
    ends: bool
    span: list[int]
    lapses: Lapses
    round: int | None = None  # to which the shard contributes, if it has tasks in these windows
    page_sizes: PageSizes | None = None
    crowds: tuple[np.ndarray, Crowd] | None = None  # windows, and the paper's crowd in each
    # Only when they have changed.
    vocabulary: Vocabulary | None = None
    fitted: Fitted | None = None
    corrections: pl.DataFrame | None = None  # earlier decisions that the new fit changes


@stored("Round")
@dataclass(frozen=True)
class Round:
    """Tells a worker shard to add up the task shards' contributions to one plan."""

    number: int
    contributions: int
    first: int
    span: list[int]
    refreshes: np.ndarray  # windows at whose end every worker's last row must be up to date
    fitted: Fitted | None = None
    rescoring: Rescoring | None = None


@stored("Contribution")
@dataclass(frozen=True)
class Contribution:
    number: int  # of the round
    shard: int
    changes: WorkerChanges | None
    sums: list[AnswerSums]  # for the first worker shard to pass on


@stored("Handover")
@dataclass(frozen=True)
class Handover:
    """A key's first state, from a release that kept it under another key. It is message 1."""

    state: Stage


@stored("Subtotal")
@dataclass(frozen=True)
class Subtotal:
    number: int  # of the round
    shard: int
    span: list[int]
    answers: list[AnswerSums]
    workers: list[WorkerSums]
