"""A label and a status for each scored task."""

import numpy as np
import polars as pl

from crowdsift.inference.columnar.columns import pick
from crowdsift.inference.fitted import Scored
from crowdsift.inference.paper.votes import paper_votes
from crowdsift.inference.paper.weights import Crowd
from crowdsift.inference.results import typed_frame
from crowdsift.inference.settings import Settings
from crowdsift.inference.tasks.choices import Choices, choose
from crowdsift.inference.tasks.codebook import by_codebook
from crowdsift.inference.tasks.vocabulary import Vocabulary
from crowdsift.schemas.views import polars_schema

# What a decision says, whichever revision it is.
OUTCOME = ("label", "confidence", "status", "answers", "skips", "questions")
_STATUSES = pl.Series(["gold", "no_answers", "needs_more", "tie", "decided"])


def decide(
    scored: Scored, vocabulary: Vocabulary, settings: Settings, crowd: Crowd | None = None
) -> pl.DataFrame:
    """OUTCOME and `final` for each version. The paper's weights need each version's `crowd`."""
    batch, choices = scored.batch, _choose(scored, vocabulary, settings, crowd)
    answers = batch.per_task(batch.answers.per_item).astype(np.int64)
    rows = answers + batch.per_task(batch.skips).astype(np.int64)
    is_gold = (batch.per_task(~batch.is_gold) == 0) & (rows > 0)
    enough = np.zeros(len(rows), bool)
    if settings.overlap is not None:
        short = (batch.answers.per_item < settings.overlap) & ~batch.is_gold
        enough |= (batch.per_task(short) == 0) & (rows > 0)
    if settings.confidence is not None:
        sure = choices.confidence.round(4) >= settings.confidence
        enough |= sure & ~choices.incomplete & ~choices.tied
    has_target = settings.overlap is not None or settings.confidence is not None
    wanting = choices.incomplete | (has_target & ~enough)
    status = np.select([is_gold, np.isnan(choices.confidence), wanting, choices.tied], range(4), 4)
    columns = {
        "label": choices.label,
        "confidence": np.where(is_gold, 1, choices.confidence).round(4).clip(1e-4),
        "status": pick(_STATUSES, status),
        "final": enough | is_gold,
        "answers": answers,
        "skips": rows - answers,
        "questions": choices.questions,
    }
    return typed_frame(outcome_schema("final"), columns, len(rows))


def outcome_schema(*more: str) -> pl.Schema:
    schema = polars_schema("decision")
    return pl.Schema({name: schema[name] for name in (*OUTCOME, *more)})


def _choose(
    scored: Scored, vocabulary: Vocabulary, settings: Settings, crowd: Crowd | None
) -> Choices:
    batch, scores, votes = scored.batch, scored.scores, None
    if settings.rule != "adaptive":
        votes = paper_votes(settings.rule, crowd, batch, scores.candidates, vocabulary)
    choices = choose(votes, scores, batch, vocabulary)
    if settings.codebook is None:
        return choices
    return by_codebook(choices, settings.codebook, votes, scores, batch, vocabulary)
