"""Keep a project's model fitted to its sample, and watch the sample for workers who lapse."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.fitted import MODEL, Fitted, Lapses, Scored
from crowdsift.inference.models.interface import History
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.batch import Batch
from crowdsift.inference.tasks.decisions import decide
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.versions import TaskStore, Versions
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.inference.workers import information
from crowdsift.inference.workers.changes import Rescoring, WorkerChanges, total_stats
from crowdsift.inference.workers.earlier import earlier_stats
from crowdsift.inference.workers.effort import Effort
from crowdsift.inference.workers.records import Records, RunningStats, has_lapsed, without_history
from crowdsift.inference.workers.stats import WorkerStats
from crowdsift.inference.workers.timing import fit_paces


@dataclass(frozen=True)
class ScoredSample:
    """What some sampled versions showed."""

    scored: Scored
    changes: WorkerChanges
    running: RunningStats


@dataclass(frozen=True)
class Refit:
    """What a new fit changes in what the shards have said of the sample."""

    rescoring: Rescoring | None = None
    corrections: pl.DataFrame | None = None


@stored("Learner")
@dataclass
class Learner:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    sample: TaskStore = field(default_factory=TaskStore)  # encoded
    records: Records = field(default_factory=Records)  # from sampled tasks only
    fitted: Fitted | None = None
    lapses: Lapses = field(default_factory=Lapses)
    # Its own records go by these, so that a run of windows need not stop at each new lapse.
    lapses_at_fit: Lapses = field(default_factory=Lapses)

    def learn(self, versions: Versions) -> ScoredSample:
        assert self.fitted is not None
        versions = self._with_bases(versions)
        scored = self.fitted.score(versions, self.lapses_at_fit)
        changes = WorkerChanges.of(scored, self.fitted, self.vocabulary, None).with_whole_pages()
        if versions.window.min() == END and not len(self.sample.tasks):
            return ScoredSample(scored, changes, without_history(changes))
        running = self.records.add(changes)
        self.sample.put(versions)

        rows = np.flatnonzero(has_lapsed(running.stats.answers, running.recent.answers))
        if len(rows := rows[arrays.run_heads(changes.worker.codes[rows])]):
            names = changes.worker.take(rows).values()
            # From the next window only, so that no task's score changes behind the records.
            since = np.minimum(self.lapses.of(names), changes.window[rows] + 1)
            self.lapses = self.lapses.updated(names, since)
        return ScoredSample(scored, changes, running)

    def _with_bases(self, versions: Versions) -> Versions:
        bases = self.sample.bases(versions.task.names)
        return versions if bases is None else Versions.merge([bases, versions])

    def refit(self, coming: Versions, context: Context) -> tuple[Refit, ScoredSample]:
        """Fit to the sample with one more window, and learn that window."""
        earlier, held = self.fitted, self._trimmed(coming)
        if earlier is None or held is None:
            whole, refit = coming, Refit()
            self.fit(whole, None, context)
        else:
            recorded = earlier.score(held, self.lapses_at_fit)
            # Its own records went by the lapses known at the last fit. The shards went by later
            # ones too, so each needs a difference of its own.
            is_same = (
                self.lapses.of(recorded.workers) == self.lapses_at_fit.of(recorded.workers)
            ).all()
            emitted = recorded if is_same else earlier.score(held, self.lapses)
            recorded_stats = total_stats(recorded, earlier, self.vocabulary)
            emitted_stats = (
                recorded_stats if is_same else total_stats(emitted, earlier, self.vocabulary)
            )
            whole = Versions.merge([held, coming])
            whole = whole.where(arrays.run_tails(whole.heads))
            fitted = self.fit(whole, (recorded.workers, recorded_stats), context)
            refitted = fitted.score(held, self.lapses)
            stats = total_stats(refitted, fitted, self.vocabulary)
            rescoring = Rescoring.of(recorded, refitted, stats - recorded_stats)
            self.records.rescore(rescoring)
            if not is_same:
                rescoring = Rescoring.of(emitted, refitted, stats - emitted_stats)
            refit = Refit(rescoring, self._corrections(emitted, refitted, context))
        learnt = self.learn(coming)
        self.fit_effort(whole.rows["worker"].names, learnt, context)
        return refit, learnt

    def _trimmed(self, coming: Versions) -> Versions | None:
        """The sample, cut to the tasks that changed last and to those that are about to."""
        if (held := self.sample.everything()) is None:
            return None
        held = Versions.merge([held])
        is_coming = held.task.values().is_in(coming.task.names.implode()).to_numpy()
        order = np.argsort(-held.changed_in, kind="stable")
        room = tuning.SAMPLE_ANSWERS - len(coming.rows)
        keep = is_coming.copy()
        keep[order] |= np.cumsum((held.lengths.clip(1) * ~is_coming)[order]) <= room
        if not keep.all():
            held, self.sample = held.where(keep), TaskStore()
            self.sample.put(held)
        return held if len(held) else None

    def fit(
        self, sample: Versions, held: tuple[pl.Series, WorkerStats] | None, context: Context
    ) -> Fitted:
        """`held` is what the sample has already added to its workers' records."""
        records, names, earlier = self.records, sample.rows["worker"].names, self.fitted
        if earlier is None:
            # A project's only window would not need the records' room, which is large.
            slots, outside = records.names.add(names), WorkerStats.zeros(len(names)).answers
        else:
            slots = records.slots(names)
            self.lapses = self.lapses.updated(names, records.lapsed_since(slots))
            outside = records.stats.answers[slots]
        self.lapses_at_fit = self.lapses
        if held is not None:
            place = arrays.look_up_or(_places(slots), records.names.find(held[0]), -1)
            outside[place[place >= 0]] -= held[1].answers[np.flatnonzero(place >= 0)]
        classes = self.vocabulary.most_choices(int(sample.changed_in.max()))
        if (table := context.settings.earlier_workers) is not None:
            outside += earlier_stats(table, names, classes, context.project).answers
        # Rounding takes out the traces that adding and subtracting the same answers leaves.
        history = History(outside.checked.clip(0), outside.skill_log_ratio.round(3))

        batch = Batch.of(sample, slots)
        parameters = MODEL.fit(
            self.lapses.counted(batch, names), history, earlier.parameters if earlier else None
        )
        everybody = np.arange(len(records.names))
        paces = earlier.paces if earlier else np.zeros((0, 3), np.float32)
        paces = arrays.look_up_or(paces, everybody, np.nan)
        paces[slots] = fit_paces(batch)
        self.fitted = Fitted(parameters, records.names.names(everybody), paces, classes)
        return self.fitted

    def fit_effort(self, names: pl.Series, learnt: ScoredSample, context: Context) -> None:
        assert self.fitted is not None
        stats = learnt.running.stats
        if len(self.records.cusum):
            stats = self.records.stats_of(names)
        if (table := context.settings.earlier_workers) is not None:
            stats += earlier_stats(table, names, self.fitted.classes, context.project)
        informative = (self.lapses_at_fit.of(names) == END) * stats.answers.has_enough
        informative = informative / (1 + information.odds_of_guessing(stats.answers))
        self.fitted = replace(self.fitted, effort=Effort.of(stats.timing, informative))

    def _corrections(self, before: Scored, after: Scored, context: Context) -> pl.DataFrame | None:
        if context.settings.rule != "adaptive":
            return None
        old, new = (decide(x, self.vocabulary, context.settings) for x in (before, after))
        new = new.with_columns(task=after.batch.tasks, changed_in=np.array(after.batch.task_window))
        return new.filter(new["label"].ne_missing(old["label"]))


def _places(slots: np.ndarray) -> np.ndarray:
    """For each slot, its place among these, or -1."""
    places = np.full(int(slots.max(initial=0)) + 1, -1)
    places[slots] = np.arange(len(slots))
    return places
