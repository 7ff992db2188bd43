"""Checked answers as elements for `AggregateAnswers`."""

from collections.abc import Iterator

import polars as pl

from crowdsift.schemas.checking import Checked

ELEMENT_ROWS = 100_000


def as_elements(checked: Checked, source: str, first_position: int) -> Iterator[Checked]:
    """Pieces of a bounded size, whose rows know their source and their place in the input."""
    answers, rejected = checked
    answers = answers.with_columns(
        source=pl.lit(source), position=first_position + pl.int_range(pl.len(), dtype=pl.Int64)
    )
    for start in range(0, max(len(answers), len(rejected)), ELEMENT_ROWS):
        yield Checked(answers.slice(start, ELEMENT_ROWS), rejected.slice(start, ELEMENT_ROWS))
