"""One project's serial stage: tasks teach it about workers, and workers decide tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from crowdsift.inference import deciding
from crowdsift.inference.columnar import arrays
from crowdsift.inference.columnar.columns import Rows, Text
from crowdsift.inference.columnar.packing import stored
from crowdsift.inference.decisions import Docket
from crowdsift.inference.estimates import Estimator, Words
from crowdsift.inference.events import END
from crowdsift.inference.grouping import NEVER, Grouped, of_tasks
from crowdsift.inference.results import Results, Stamp, refusals
from crowdsift.inference.sampling import sample_times
from crowdsift.inference.settings import Settings
from crowdsift.inference.sheet import Sheet
from crowdsift.inference.vocabulary import FEW_CLASSES, Vocabulary
from crowdsift.inference.weights import Crowd
from crowdsift.inference.workers import timing, verdicts
from crowdsift.inference.workers.belief import Belief
from crowdsift.inference.workers.earlier import Earlier
from crowdsift.inference.workers.effort import Effort, against_informative
from crowdsift.inference.workers.learner import Learner
from crowdsift.inference.workers.many_classes import Guessing
from crowdsift.inference.workers.records import Records, Visit
from crowdsift.schemas.columns import list_names
from crowdsift.schemas.errors import InputError


@stored
@dataclass
class Model:
    project: str
    pending: dict[str, list[Grouped]] = field(default_factory=dict)  # by window
    closed: int = NEVER
    swept: int = NEVER
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    docket: Docket = field(default_factory=Docket)
    records: Records = field(default_factory=Records)
    learner: Learner = field(default_factory=Learner)
    guessing: Guessing = field(default_factory=Guessing)
    effort: Effort = field(default_factory=Effort)
    estimator: Estimator = field(default_factory=Estimator)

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
            while self.docket.waiting:
                yield Results({"decisions": self.docket.finalise_oldest(stamp)})
        else:
            self.closed = max(self.closed, until)

    def finalise(self, until: int, settings: Settings) -> Iterator[Results]:
        """Make final the tasks that have been silent for long enough by the end of `until`."""
        # A runner may fire timers out of order, and a task in an earlier window is not silent.
        if due := [window for window in map(int, self.pending) if window <= until]:
            yield from self.close(max(due), settings)
        yield from self._finalise_silent(until, settings)

    def _finalise_silent(self, until: int, settings: Settings) -> Iterator[Results]:
        while (window := self.docket.next_silence(settings)) is not None and window <= until:
            stamp = Stamp.of(self.project, window, settings)
            yield Results({"decisions": self.docket.finalise_oldest(stamp)})

    def _close_window(
        self, window: int, parts: list[Grouped], settings: Settings, last: bool
    ) -> Iterator[Results]:
        self._forget(window, settings)
        stamp = Stamp.of(self.project, window, settings)
        if times := [time for part in parts for time in part.span]:
            stamp = Stamp(self.project, min(times), max(times))
        rows, found, versions = self._newest(parts)
        parts.clear()
        while excess := self.vocabulary.excess(rows):
            refused, limit = excess
            if not settings.live:
                raise InputError(f"the input has more than {limit}, which is a project's limit")
            reason = f"the project has reached its limit of {limit}"
            yield refusals(
                rows.take(np.flatnonzero(refused)), reason, self.project, window, settings
            )
            rows = rows.take(np.flatnonzero(~refused))
            rows = of_tasks(rows, np.ones(len(found), bool))
        if not len(found):
            return
        slots = found if last else self.docket.admit(rows["task"].names, found, versions)
        sheet = Sheet.of(rows, self.vocabulary, settings.gold, self.project)
        del rows

        words = self.estimator.read_words(sheet)
        visit = self._visit(sheet, slots, settings, keeps=not last)
        timing.observe(sheet, visit)
        belief = self._believe(sheet, visit, words, settings)
        verdicts.observe(sheet, visit, belief)
        judged = verdicts.judge(visit, belief, self.effort)
        visit.close()
        crowd, basis = self.estimator.crowd(sheet, words, judged)
        probability = belief.probability
        del belief
        choices = self._choose(sheet, visit, words, crowd, probability, settings)

        estimates = {
            "tasks": np.array([len(sheet.tasks)]),
            "workers": len(sheet.workers),
            "crowd": round(crowd.size, 4),
            "m": round(crowd.m, 4),
            "mu": round(crowd.mu, 4),
            "answering_spammers": round(crowd.answering_spammers, 4),
            "skipping_spammers": round(crowd.skipping_spammers, 4),
            "basis": basis,
            "suspected_workers": int(judged.is_spammer[: len(sheet.workers)].sum()),
        }
        yield Results(
            {
                "decisions": self.docket.decide(
                    choices, sheet, slots, settings, window, stamp, last
                ),
                "workers": stamp.frame("worker", judged.columns),
                "estimates": stamp.frame("estimate", estimates),
            }
            | sample_times(sheet, choices.label, self.vocabulary, self.project)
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
        found = self.docket.tasks.find(names)
        newer = np.ones(len(names), bool)
        newer[found >= 0] = versions[found >= 0] > self.docket.version[found[found >= 0]]
        if newer.all():
            return rows, found, versions
        return of_tasks(rows, newer), found[newer], versions[newer]

    def _forget(self, window: int, settings: Settings) -> None:
        # Twice the grouping stage's retention, so that a task still open there is known here.
        horizon = window - 2 * settings.retention_windows
        if window != END and horizon > self.swept + settings.retention_windows // 8:
            self.swept = horizon
            slots = self.docket.forget(horizon)
            self.records.ledger.clear(slots)
            self.learner.ledger.clear(slots)

    def _visit(self, sheet: Sheet, slots: np.ndarray, settings: Settings, keeps: bool) -> Visit:
        visit = Visit(self.records, timing.FAMILIES + verdicts.FAMILIES, sheet, slots, keeps)
        if (table := settings.earlier_workers) is not None:
            visit.earlier = Earlier.of(table, visit.names, ~visit.returning, self.project)
            verdicts.start_from_earlier(visit, self.vocabulary.width)
        return visit

    def _believe(self, sheet: Sheet, visit: Visit, words: Words, settings: Settings) -> Belief:
        lapsed = verdicts.lapsed(visit)
        if self.vocabulary.width > FEW_CLASSES:
            self.learner = Learner()
            return self.guessing.believe(sheet, visit, self.vocabulary.width, lapsed)
        spam_odds = against_informative(self.effort.provisional(visit)[:, -1]).clip(-3)
        spam_odds[: len(sheet.workers)] += words.spam_odds
        # Finished tasks that were all given to equally many workers cannot have been stopped early.
        stops_early = settings.confidence is not None and (
            settings.window is not None or len(np.unique(sheet.ballots.per_item + sheet.skips)) > 1
        )
        return self.learner.believe(sheet, visit, self.vocabulary, spam_odds, lapsed, stops_early)

    def _choose(
        self,
        sheet: Sheet,
        visit: Visit,
        words: Words,
        crowd: Crowd,
        probability: np.ndarray,
        settings: Settings,
    ) -> deciding.Choices:
        votes = None
        if settings.rule == "adaptive":
            record, by_words = visit.latest("checked"), words.estimate is not None
            scores = deciding.adaptive_votes(probability, sheet, record, by_words)
        else:
            scores = votes = deciding.paper_votes(settings.rule, crowd, sheet, self.vocabulary)
        choices = deciding.choose(scores, probability, sheet, self.vocabulary)
        if settings.codebook is None:
            return choices
        asked, coded = sheet.questions.names, settings.codebook["question"]
        if (
            settings.window is None
            and not self.project
            and not set(deciding.spelt_as(coded, asked)) & set(asked)
        ):
            raise InputError(
                f"none of the codebook's questions ({list_names(coded.unique().sort().to_list())})"
                f" is among those answered ({list_names(asked.to_list())})"
            )
        return deciding.by_codebook(
            choices, settings.codebook, votes, probability, sheet, self.vocabulary
        )
