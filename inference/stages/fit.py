"""A project's serial stage: it fits the model to a sample, and tells the shards what to do.

Its work on a window is bounded, and its state grows only with the workers and the classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from crowdsift.inference.columnar import arrays
from crowdsift.inference.paper.estimates import Estimator
from crowdsift.inference.paper.sums import AnswerSums, WorkerSums
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages import sampling
from crowdsift.inference.stages.calendar import Calendar
from crowdsift.inference.stages.census_buffer import CensusBuffer
from crowdsift.inference.stages.learner import Learner, Refit, ScoredSample
from crowdsift.inference.stages.messages import Plan, Round
from crowdsift.inference.stages.schedule import Schedule
from crowdsift.inference.stages.stage import DECIDE, JUDGE, Context, Mail, Stage
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.choices import choose
from crowdsift.inference.tasks.codebook import check_codebook
from crowdsift.inference.tasks.events import END, NEVER, shard_of
from crowdsift.inference.tasks.pages import PageMemory, PageSizes
from crowdsift.inference.tasks.versions import Versions
from crowdsift.inference.workers.findings import Findings
from crowdsift.inference.workers.timing_sample import sample_times
from crowdsift.schemas.errors import InputError

_NO_WINDOWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class _Period:
    """A run of windows under one set of parameters."""

    first: int
    last: int
    ends: bool = False
    active: np.ndarray = field(default_factory=lambda: _NO_WINDOWS)  # the windows with answers
    shards: frozenset[int] = frozenset()  # that have those answers
    refit: Refit | None = None
    page_sizes: PageSizes | None = None
    crowds: tuple[np.ndarray, Crowd] | None = None


@stored("Fitter")
@dataclass
class Fitter(Stage):
    censuses: CensusBuffer = field(default_factory=CensusBuffer)
    watermark: int = NEVER  # kept while a shard holds answers back
    closed: int = NEVER
    known_tasks: int = 0
    known_answers: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    learner: Learner = field(default_factory=Learner)
    page_memory: PageMemory = field(default_factory=PageMemory)
    estimator: Estimator = field(default_factory=Estimator)  # for the paper's weights
    calendar: Calendar = field(default_factory=Calendar)
    # What it has sent: plans by shard, rounds, and the size of the last vocabulary.
    plans: dict[str, int] = field(default_factory=dict)
    rounds: int = 0
    sent_vocabulary: int = 0

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        self.inbox = self.censuses.admit(self.inbox, self.closed + 1)
        watermark = max(self.watermark, until)
        through = min(watermark, self.censuses.complete_through)
        self.watermark = watermark if self.censuses.is_waiting else NEVER
        if (due := self.censuses.take(through)) is not None:
            yield from self._close_windows(*due, through, context)
        elif through == END:
            yield from self._mail(_Period(self.closed + 1, self.closed, ends=True), context)
        elif through > self.closed and self.calendar.has_silence(through, context.settings):
            yield from self._mail(_Period(self.closed + 1, through), context)
        elif len(refreshes := self.calendar.advance(_NO_WINDOWS, through, context.settings)):
            # No window closes for this: BundleBased can wake it before the shards have reported.
            yield from self._rounds(_Period(self.closed, self.closed), refreshes, context)

    def refresh_workers(self, context: Context) -> Iterator[Mail]:
        """Before a stop, so that every worker's last row is up to date."""
        yield from self._rounds(_Period(self.closed, self.closed), np.array([self.closed]), context)

    def wakes_at(self, settings: Settings) -> int | None:
        # While answers are on their way, their windows will wake it.
        return None if self.censuses.is_waiting else self.calendar.wakes_at(settings)

    def _close_windows(
        self, offered: Versions, tables: dict[str, pl.DataFrame], through: int, context: Context
    ) -> Iterator[Mail | Results]:
        totals = tables["totals"]
        windows, place = arrays.distinct(totals["window"].to_numpy())
        self._admit_labels(tables["labels"], context)
        sample = self._draw(offered, windows, place, totals, context)
        del offered
        fits = self._windows_to_fit(sample, windows)

        # END is no time, so it never shares a period with other windows.
        starts = {self.closed + 1, *windows[fits].tolist(), *windows[windows == END].tolist()}
        lasts = [start - 1 for start in sorted(starts)[1:]] + [through]
        for first, last in zip(sorted(starts), lasts, strict=True):
            active = windows[slice(*np.searchsorted(windows, [first, last + 1]))]
            ends = last == END
            if last >= END - 1:  # no real window, so the period ends with its last answers
                last = int(active[-1]) if len(active) else self.closed
            period = _Period(first, last, ends, active)
            if len(active):
                inside = pl.col("window").is_between(first, last)
                period = replace(period, shards=frozenset(totals.filter(inside)["shard"]))
                fits_first = first in windows[fits]
                if fits_first:
                    self.page_memory.forget_oldest()
                sizes = self.page_memory.sizes_from(tables["pages"].filter(inside))
                own = sample.where((sample.window >= first) & (sample.window <= last))
                own = own.with_rows(page_share=sizes.shares(own, own.window))
                refit, scored_samples = self._learn(own, fits_first, context)
                crowds = self._crowds(scored_samples, context)
                period = replace(period, refit=refit, page_sizes=sizes, crowds=crowds)
                yield from (self._timings(learnt, context) for learnt in scored_samples)
                del own, scored_samples
            yield from self._mail(period, context)

    def _admit_labels(self, labels: pl.DataFrame, context: Context) -> None:
        settings, vocabulary = context.settings, self.learner.vocabulary
        if not vocabulary.admit(labels) and not settings.live:
            limit = vocabulary.limit_reached
            raise InputError(f"the input has more than {limit}, which is a project's limit")
        if settings.codebook is not None and settings.window is None and not context.project:
            check_codebook(settings.codebook, labels["question"].unique().sort())

    def _draw(
        self,
        offered: Versions,
        windows: np.ndarray,
        place: np.ndarray,
        totals: pl.DataFrame,
        context: Context,
    ) -> Versions:
        tasks, answers = (np.bincount(place, totals[name]) for name in ("tasks", "answers"))
        if context.settings.window is not None:
            known_tasks = self.known_tasks + np.cumsum(tasks) - tasks
            known_answers = self.known_answers + np.cumsum(answers) - answers
            offered = sampling.draw(offered, windows, known_tasks, known_answers)
        self.known_tasks += int(tasks.sum())
        self.known_answers += int(answers.sum())
        return offered.encoded(self.learner.vocabulary)[0]

    def _windows_to_fit(self, sample: Versions, windows: np.ndarray) -> list[int]:
        place = np.searchsorted(windows, sample.window)
        # An edit adds no answer, but changes one.
        added, changed = (
            np.bincount(place, answers, len(windows)).astype(np.int64)
            for answers in (sample.added, np.abs(sample.added).clip(1))
        )
        return self.schedule.fits(added, changed, self.learner.fitted is not None)

    def _learn(
        self, sample: Versions, fits_first: bool, context: Context
    ) -> tuple[Refit | None, list[ScoredSample]]:
        refit, scored_samples = None, []
        if fits_first:
            is_first = sample.window == sample.window.min(initial=END)
            refit, learnt = self.learner.refit(sample.where(is_first), context)
            scored_samples, sample = [learnt], sample.where(~is_first)
        if len(sample):
            scored_samples.append(self.learner.learn(sample))
        return refit, scored_samples

    def _crowds(
        self, scored_samples: list[ScoredSample], context: Context
    ) -> tuple[np.ndarray, Crowd] | None:
        """The estimates that the paper's weights need."""
        settings, fitted = context.settings, self.learner.fitted
        if settings.rule in ("adaptive", "majority") or fitted is None:
            return None
        answers, workers = [], []
        for learnt in scored_samples:
            scored, worker = learnt.scored, learnt.changes.worker
            answers.append(
                AnswerSums.of(scored.batch, scored.scores.candidates, scored.versions.window)
            )
            earlier = settings.earlier_workers
            findings = Findings.of(worker, learnt.running, fitted, earlier, context.project)
            workers.append(findings.sums(learnt.changes))
        sums = AnswerSums.merge(answers)
        return sums.windows, self.estimator.crowds(sums, WorkerSums.at(sums.windows, workers))[0]

    def _timings(self, learnt: ScoredSample, context: Context) -> Results:
        batch, vocabulary = learnt.scored.batch, self.learner.vocabulary
        if not batch.seconds.any():
            return Results()
        decided = choose(None, learnt.scored.scores, batch, vocabulary).label
        is_current = arrays.run_tails(learnt.scored.versions.heads)
        workers = learnt.scored.workers
        return Results(
            sample_times(batch, is_current, decided, vocabulary, workers, context.project)
        )

    def _mail(self, period: _Period, context: Context) -> Iterator[Mail]:
        if period.last != END:
            self.closed = max(self.closed, period.last)
        is_silent = self.calendar.has_silence(self.closed, context.settings)
        refreshes = self.calendar.advance(period.active, self.closed, context.settings)
        if period.ends:
            refreshes = np.union1d(refreshes, [period.last])
        if self.learner.fitted is None:
            return
        if period.shards or len(refreshes):
            yield from self._rounds(period, refreshes, context)

        vocabulary, refit = self.learner.vocabulary, period.refit
        has_grown, self.sent_vocabulary = vocabulary.size > self.sent_vocabulary, vocabulary.size
        corrections = refit.corrections if refit else None
        homes = None if corrections is None else shard_of(corrections["task"], context.shards)
        concerns_all = has_grown or refit is not None or is_silent or period.ends
        for shard in range(context.shards) if concerns_all else sorted(period.shards):
            number = self.plans[str(shard)] = self.plans.get(str(shard), 0) + 1
            plan = Plan(
                number=number,
                grouped=self.censuses.received.get(str(shard), 0),
                first=period.first,
                last=period.last,
                closed=self.closed,
                ends=period.ends,
                span=self.censuses.span,
                lapses=self.learner.lapses,
                round=self.rounds if shard in period.shards else None,
                page_sizes=period.page_sizes,
                crowds=period.crowds,
                vocabulary=vocabulary if has_grown else None,
                fitted=self.learner.fitted if refit else None,
                corrections=None if corrections is None else corrections.filter(homes == shard),
            )
            yield Mail(DECIDE, shard, plan)

    def _rounds(self, period: _Period, refreshes: np.ndarray, context: Context) -> Iterator[Mail]:
        self.rounds += 1
        shards, refit = context.worker_shards, period.refit
        rescorings = refit.rescoring.split(shards) if refit and refit.rescoring else [None] * shards
        fitted, span = self.learner.fitted if refit else None, self.censuses.span
        for shard, rescoring in enumerate(rescorings):
            message = Round(
                number=self.rounds,
                contributions=len(period.shards),
                first=period.first,
                span=span,
                refreshes=refreshes,
                fitted=fitted,
                rescoring=rescoring,
            )
            yield Mail(JUDGE, shard, message)
