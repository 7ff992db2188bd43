"""One project's serial stage: tasks teach it about workers, and workers decide tasks."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.learner import Learner
from crowdsift.inference.models.interface import Scores
from crowdsift.inference.paper.estimates import Estimator
from crowdsift.inference.paper.votes import paper_votes
from crowdsift.inference.results import Results, Stamp, refusals
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import stored
from crowdsift.inference.state.store import RowStore
from crowdsift.inference.tasks.batch import Batch, encode
from crowdsift.inference.tasks.choices import Choices, choose
from crowdsift.inference.tasks.codebook import by_codebook, check_codebook
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.grouping import NEVER, Grouped, of_tasks
from crowdsift.inference.tasks.pages import page_shares
from crowdsift.inference.tasks.revisions import Revisions, decision_rows
from crowdsift.inference.workers.sampling import sample_times
from crowdsift.schemas.errors import InputError

_STORED = ("question", "worker", "label", "gold", "seconds", "page", "page_share")


@stored
@dataclass
class Project:
    project: str
    learner: Learner
    pending: dict[str, list[Grouped]] = field(default_factory=dict)  # by window
    closed: int = NEVER
    swept: int = NEVER
    revisions: Revisions = field(default_factory=Revisions)
    answers: RowStore = field(default_factory=RowStore)  # encoded, by the task's slot
    estimator: Estimator = field(default_factory=Estimator)

    @staticmethod
    def named(name: str) -> "Project":
        return Project(name, Learner(name))

    def add(self, grouped: Grouped) -> None:
        """Tasks that come after their window has closed join the first one that is open."""
        self.pending.setdefault(str(max(grouped.window, self.closed + 1)), []).append(grouped)

    def close(self, until: int, settings: Settings) -> Iterator[Results]:
        """Close the windows up to and including `until`. END ends the input."""
        due = sorted(window for window in map(int, self.pending) if window <= until)
        for window in due:
            if window != END:
                yield from self._finalise_silent(window - 1, settings)
            last = until == END and window == due[-1]
            yield from self._close_window(window, self.pending.pop(str(window)), settings, last)
            self.closed = max(self.closed, window) if window != END else self.closed
        if until == END:
            stamp = Stamp.of(self.project, self.closed, settings)
            while self.revisions.waiting:
                yield Results({"decisions": self.revisions.finalise_oldest(stamp)})
        else:
            self.closed = max(self.closed, until)

    def finalise(self, until: int, settings: Settings) -> Iterator[Results]:
        """Make final the tasks that have been silent for long enough by the end of `until`."""
        # A runner may fire timers out of order, and a task in an earlier window is not silent.
        if due := [window for window in map(int, self.pending) if window <= until]:
            yield from self.close(max(due), settings)
        yield from self._finalise_silent(until, settings)

    def _finalise_silent(self, until: int, settings: Settings) -> Iterator[Results]:
        while (window := self.revisions.next_silence(settings)) is not None and window <= until:
            stamp = Stamp.of(self.project, window, settings)
            yield Results({"decisions": self.revisions.finalise_oldest(stamp)})

    def _close_window(
        self, window: int, parts: list[Grouped], settings: Settings, last: bool
    ) -> Iterator[Results]:
        self._forget(window, settings)
        stamp = Stamp.of(self.project, window, settings)
        if times := [time for part in parts for time in part.span]:
            stamp = Stamp(self.project, min(times), max(times))
        rows, found, versions = self._newest(parts)
        parts.clear()
        rows = yield from self._within_limits(rows, window, settings)
        if not len(found):
            return
        learner, names = self.learner, rows["task"].names
        if settings.codebook is not None and settings.window is None and not self.project:
            check_codebook(settings.codebook, rows["question"].names)
        rows = encode(rows, learner.records.names, learner.vocabulary, settings.gold, self.project)
        earlier = self._stored(found)
        rows = rows.replace(page_share=page_shares(rows, earlier))
        old = Batch.of(earlier, names, self.revisions.version[found]) if len(earlier) else None
        # A project's only window is decided once, and nothing of it need be kept.
        slots = None
        if not last or learner.parameters is not None or len(self.revisions.tasks):
            slots = self.revisions.admit(names, found, versions, window)
            self.answers.put(slots, rows["task"], rows.select(*_STORED))
        batch = Batch.of(rows, names, versions)
        del rows

        scores = learner.replace_tasks(old, batch, window)
        workers = np.union1d(batch.worker_slots, old.worker_slots) if old else batch.worker_slots
        later: list[Results] = []
        if scores is None:
            scores = learner.fit(batch, settings)
        elif learner.is_due:
            assert slots is not None
            later.append(self._refit(slots, workers, settings, stamp, last))
            scores = learner.score(batch)
        yield self._report(batch, scores, slots, workers, settings, stamp, last)
        yield from later

    def _within_limits(
        self, rows: Rows, window: int, settings: Settings
    ) -> Generator[Results, None, Rows]:
        while excess := self.learner.vocabulary.excess(rows):
            refused, limit = excess
            if not settings.live:
                raise InputError(f"the input has more than {limit}, which is a project's limit")
            reason = f"the project has reached its limit of {limit}"
            yield refusals(
                rows.take(np.flatnonzero(refused)), reason, self.project, window, settings
            )
            rows = rows.take(np.flatnonzero(~refused))
            rows = of_tasks(rows, np.ones(len(rows["task"].names), bool))
        return rows

    def _report(
        self,
        batch: Batch,
        scores: Scores,
        slots: np.ndarray | None,
        workers: np.ndarray,
        settings: Settings,
        stamp: Stamp,
        last: bool,
    ) -> Results:
        """The rows for a window's tasks, for their workers, and for the window."""
        learner, present = self.learner, np.searchsorted(workers, batch.worker_slots)
        stats, verdicts, profiles = learner.judge(workers, settings)
        worker_rows = stamp.frame(
            "worker", learner.records.next_rows(workers, stats, verdicts, profiles)
        )
        crowd, basis = self.estimator.crowd(
            batch, scores.candidates, verdicts.guessing[present], verdicts.skipping[present]
        )
        votes = None
        if settings.rule != "adaptive":
            votes = paper_votes(settings.rule, crowd, batch, scores.candidates, learner.vocabulary)
        choices = self._choose(votes, scores, batch, settings)
        decisions = decision_rows(choices, batch, settings, stamp, last)
        estimates = {
            "tasks": np.array([len(batch.tasks)]),
            "workers": len(present),
            "crowd": round(crowd.size, 4),
            "m": round(crowd.m, 4),
            "mu": round(crowd.mu, 4),
            "answering_spammers": round(crowd.answering_spammers, 4),
            "skipping_spammers": round(crowd.skipping_spammers, 4),
            "basis": basis,
            "suspected_workers": int(
                (worker_rows["verdict"] == "spammer").to_numpy()[present].sum()
            ),
        }
        tables = {
            "decisions": decisions if slots is None else self.revisions.record(decisions, slots),
            "workers": worker_rows if slots is None else worker_rows.sort("worker"),
            "estimates": stamp.frame("estimate", estimates),
        }
        names = learner.records.names
        return Results(
            tables | sample_times(batch, choices.label, learner.vocabulary, names, self.project)
        )

    def _refit(
        self, tasks: np.ndarray, workers: np.ndarray, settings: Settings, stamp: Stamp, last: bool
    ) -> Results:
        """Fit again. Returns what that changes for other tasks and workers than the window's."""
        learner, slots = self.learner, self.sample(tasks)
        sample = self.retained(slots)
        scores = learner.fit(sample, settings)

        others = np.setdiff1d(sample.worker_slots, workers)
        _, verdicts, profiles = learner.judge(others, settings)
        others = others[learner.records.differs_from_last_row(others, verdicts, profiles)]
        columns = learner.records.next_rows(others, *learner.judge(others, settings))
        tables = {"workers": stamp.frame("worker", columns).sort("worker")}
        waiting = ~np.isin(slots, tasks) & ~self.revisions.final[slots]
        if settings.rule == "adaptive" and waiting.any():
            choices = self._choose(None, scores, sample, settings)
            rows = decision_rows(choices, sample, settings, stamp, last)
            tables["decisions"] = self.revisions.correct(rows.filter(waiting), slots[waiting])
        return Results(tables)

    def retained(self, slots: np.ndarray) -> Batch:
        revisions = self.revisions
        return Batch.of(self._stored(slots), revisions.tasks.names(slots), revisions.version[slots])

    def sample(self, tasks: np.ndarray) -> np.ndarray:
        """The slots of these tasks and of the most recently changed others."""
        slots = self.answers.filled()
        if self.answers.live > tuning.SAMPLE_ANSWERS:
            slots = slots[np.argsort(-self.revisions.version[slots], kind="stable")]
            slots = slots[np.cumsum(self.answers.lengths[slots]) <= tuning.SAMPLE_ANSWERS]
        return np.union1d(slots, tasks)

    def _stored(self, slots: np.ndarray) -> Rows:
        """The encoded rows of these tasks, each with its task's place in `slots`."""
        task, rows = self.answers.take(slots)
        if not len(task):
            rows = Rows({name: np.zeros(0, np.int32) for name in _STORED})
        return rows.replace(task=task)

    def _choose(
        self, votes: np.ndarray | None, scores: Scores, batch: Batch, settings: Settings
    ) -> Choices:
        choices = choose(votes, scores, batch, self.learner.vocabulary)
        if settings.codebook is None:
            return choices
        return by_codebook(
            choices, settings.codebook, votes, scores, batch, self.learner.vocabulary
        )

    def _newest(self, parts: list[Grouped]) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The rows of each task's newest version, with the tasks' slots and those versions."""
        rows = parts[0].rows if len(parts) == 1 else Rows.concatenate([part.rows for part in parts])
        names = rows["task"].names
        versions = arrays.constant(parts[0].window, len(names))
        if len(parts) > 1:
            listed = Text.concatenate(
                [
                    Text(np.arange(len(part.rows["task"].names)), part.rows["task"].names)
                    for part in parts
                ]
            )
            windows = np.array([part.window for part in parts])
            sizes = [len(part.rows["task"].names) for part in parts]
            versions = np.full(len(names), NEVER)
            np.maximum.at(versions, listed.codes, np.repeat(windows, sizes))
            task = rows["task"].codes
            order = arrays.sort_order(task)
            current = np.repeat(windows, [len(part.rows) for part in parts]) == versions[task]
            rows = of_tasks(rows.take(order[current[order]]), np.ones(len(names), bool))
        found = self.revisions.tasks.find(names)
        newer = np.ones(len(names), bool)
        newer[found >= 0] = versions[found >= 0] > self.revisions.version[found[found >= 0]]
        if newer.all():
            return rows, found, versions
        return of_tasks(rows, newer), found[newer], versions[newer]

    def _forget(self, window: int, settings: Settings) -> None:
        # Twice the grouping stage's retention, so that a task still open there is known here.
        horizon = window - 2 * settings.retention_windows
        if window != END and horizon > self.swept + settings.retention_windows // 8:
            self.swept = horizon
            self.answers.clear(self.revisions.forget(horizon))
