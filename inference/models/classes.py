"""The model for unordered classes: a weighted vote, then confusion tables, then calibration."""

from dataclasses import dataclass, fields

import numpy as np

from crowdsift.inference import tuning
from crowdsift.inference.columnar import arrays
from crowdsift.inference.models import groups
from crowdsift.inference.models.calibration import Calibration, led_by
from crowdsift.inference.models.confusion import Tables, fit_tables
from crowdsift.inference.models.frequencies import Frequencies
from crowdsift.inference.models.groups import NO_GROUP
from crowdsift.inference.models.interface import (
    Answers,
    Assessment,
    Candidates,
    History,
    Profiles,
    Scores,
)
from crowdsift.inference.models.pairs import Pairs
from crowdsift.inference.models.survey import Survey
from crowdsift.inference.models.vote import (
    CrowdSkills,
    Vote,
    fit_skills,
    skill_of_strangers,
    usual_skill,
)
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.vocabulary import NO_CLASS


@stored("WorkerParameters")
@dataclass(frozen=True)
class WorkerParameters:
    skill: np.ndarray
    has_record: np.ndarray  # enough checked answers, or any gold, to go by
    weighed_by_table: np.ndarray
    plain_vote: np.ndarray  # gives one label, and only where it applies
    copies: np.ndarray  # the slot of the first of the worker's near copies, or NO_GROUP
    group: np.ndarray  # the same for any group
    dissents: np.ndarray
    selective: np.ndarray
    raykar_yu: np.ndarray

    def at(self, slots: np.ndarray) -> "WorkerParameters":
        """The parameters of these workers, of whom some may be strangers."""
        return WorkerParameters(
            **{name: arrays.look_up_or(x, slots, _STRANGER[name]) for name, x in vars(self).items()}
        )

    def updated(self, slots: np.ndarray, fitted: "WorkerParameters") -> "WorkerParameters":
        everybody = self.at(np.arange(max(len(self.skill), int(slots.max(initial=-1)) + 1)))
        for name, values in vars(everybody).items():
            values[slots] = getattr(fitted, name)
        return everybody


_STRANGER: dict[str, np.generic] = {
    "skill": np.float32(np.nan),
    "has_record": np.False_,
    "weighed_by_table": np.False_,
    "plain_vote": np.False_,
    "copies": np.int32(NO_GROUP),
    "group": np.int32(NO_GROUP),
    "dissents": np.False_,
    "selective": np.float32(0.5),
    "raykar_yu": np.float32(np.nan),
}
_NOBODY = WorkerParameters(**{name: np.zeros(0, x.dtype) for name, x in _STRANGER.items()})


@stored("ClassParameters")
@dataclass(frozen=True)
class ClassParameters:
    frequencies: Frequencies
    crowd: CrowdSkills
    workers: WorkerParameters  # by slot
    tables: Tables
    calibration: Calibration


class ClassModel:
    def fit(
        self, answers: Answers, history: History, earlier: ClassParameters | None
    ) -> ClassParameters:
        survey = Survey.of(answers)
        frequencies, marginals = survey.frequencies, survey.marginals
        pairs = Pairs.of(answers, marginals)
        copies = groups.find_copies(pairs)
        vote = Vote(answers, survey.candidates, frequencies, groups.count_copies(answers, copies))

        skill, crowd = fit_skills(vote, history, survey.variety, survey.selective)
        checked = answers.by_worker(answers.checked)
        tally = vote.e_step(skill.take(answers.worker))
        usual = usual_skill(skill, checked)
        right = vote.candidates.of_answers(vote.with_gold(tally.posterior))
        dissent = groups.find_dissent(pairs, copies, skill, right, usual)
        if dissent.keeps_vote.any():
            skill = np.where(dissent.keeps_vote, np.float32(usual), skill)
            tally = vote.e_step(skill.take(answers.worker))

        calibration = Calibration.of(vote, skill.take(answers.worker))
        table_weight = survey.table_weight * ~dissent.keeps_vote[marginals.worker]
        tables, raykar_yu = fit_tables(
            vote,
            tally,
            marginals,
            skill,
            table_weight,
            survey.item_weight,
            calibration.errors_go_together,
        )

        # All that is known of a worker with one task is in that task, so scoring can work it out.
        skill[~answers.spans_tasks() & (history.checked == 0)] = np.nan
        if len(answers.gold_items) and survey.gold_is_random:
            known = skill_of_strangers(vote, skill.take(answers.worker), crowd)
            posterior = tables.posterior(vote, vote.e_step(known))
            calibration = calibration.corrected_by_gold(posterior, vote, known)

        took_gold = answers.by_worker(answers.gold.take(answers.item) != NO_CLASS) > 0
        has_table = np.isin(answers.worker_slots, tables.keys[tables.table_weight > 0.5] >> 32)
        slots = np.append(answers.worker_slots, NO_GROUP)
        workers = WorkerParameters(
            skill=skill,
            has_record=took_gold | (checked + history.checked >= tuning.SHORTEST_RECORD),
            weighed_by_table=has_table & (checked >= tuning.FEWEST_CHECKED),
            plain_vote=(1 - survey.variety) * survey.selective > 0.5,
            copies=slots[copies],
            group=slots[np.where(copies != NO_GROUP, copies, dissent.group)],
            dissents=dissent.is_people,
            selective=survey.selective,
            raykar_yu=np.where(checked > 0, raykar_yu, np.nan),
        )
        workers = (earlier.workers if earlier else _NOBODY).updated(answers.worker_slots, workers)
        return ClassParameters(frequencies, crowd, workers, tables, calibration)

    def score(self, answers: Answers, parameters: ClassParameters) -> Scores:
        candidates = parameters.frequencies.candidates(answers)
        workers = parameters.workers.at(answers.worker_slots)
        probability = np.empty(candidates.classes.shape, np.float32)
        by_vote = np.empty(answers.items, bool)
        assessment = Assessment(*np.empty((len(fields(Assessment)), len(answers)), np.float32))

        def score_part(part: tuple[slice, slice]) -> None:
            items, rows = part
            scores = _score(answers.of_items(items), candidates.part(*part), workers, parameters)
            probability[items], by_vote[items] = scores.probability, scores.by_vote
            for field in fields(Assessment):
                getattr(assessment, field.name)[rows] = getattr(scores.assessment, field.name)

        arrays.each(score_part, answers.parts())
        return Scores(candidates, probability, by_vote, assessment)

    def profiles(self, workers: np.ndarray, parameters: ClassParameters) -> Profiles:
        found = parameters.workers.at(workers)
        return Profiles(
            ~np.isnan(found.skill), found.raykar_yu, found.group, found.dissents, found.selective
        )


def _score(
    answers: Answers, candidates: Candidates, workers: WorkerParameters, parameters: ClassParameters
) -> Scores:
    copies = groups.count_copies(answers, workers.copies)
    vote = Vote(answers, candidates, parameters.frequencies, copies)
    skill = skill_of_strangers(vote, workers.skill.take(answers.worker), parameters.crowd)
    tally = vote.e_step(skill)
    posterior = parameters.tables.posterior(vote, tally)

    def nobody(has: np.ndarray) -> np.ndarray:
        if has.all():
            return answers.per_item == 0
        return answers.by_item(has.take(answers.worker)) == 0

    # Only a table can show that workers who agree are wrong.
    unanimous = arrays.row_max(candidates.votes) == answers.per_item
    by_vote = unanimous & nobody(workers.weighed_by_table)
    by_vote |= nobody(workers.has_record) & _asked_alone(answers)
    by_vote |= nobody(~workers.plain_vote)

    known = vote.with_gold(posterior)
    right = candidates.of_answers(known)
    assessment = Assessment(
        right=right,
        support=tally.support,
        chance=vote.chance_of_support(parameters.crowd.prevalence),
        weight=skill * vote.vote_share,
        rare=(1 - known[:, 0]).take(answers.item),
        rare_right=right * (answers.label != candidates.classes[:, 0].take(answers.item)),
    )
    probability = parameters.calibration.apply(posterior, vote, skill)
    probability = led_by(
        candidates.votes, probability, np.flatnonzero(by_vote & (answers.per_item > 0))
    )
    return Scores(candidates, probability, by_vote, assessment)


def _asked_alone(answers: Answers) -> np.ndarray:
    """For each item, whether its task has too few questions to show a stranger's skill."""
    task = answers.task - answers.task[:1]
    return np.bincount(task).take(task) < tuning.SHORTEST_RECORD
