"""Checked answers as elements for `AggregateAnswers`."""

from collections.abc import Iterator

import apache_beam as beam
import polars as pl

from crowdsift.inference.state.packing import pack, unpack
from crowdsift.schemas.checking import Checked

ELEMENT_ROWS = 300_000


def as_elements(checked: Checked, source: str, first_position: int) -> Iterator[Checked]:
    """Pieces of a bounded size, whose rows know their source and their place in the input."""
    answers, rejected = checked
    answers = answers.with_columns(
        source=pl.lit(source), position=first_position + pl.int_range(pl.len(), dtype=pl.Int64)
    )
    for start in range(0, max(len(answers), len(rejected)), ELEMENT_ROWS):
        yield Checked(answers.slice(start, ELEMENT_ROWS), rejected.slice(start, ELEMENT_ROWS))


class _CheckedCoder(beam.coders.Coder):
    """Beam measures a sample of all elements. Pickling these for that takes as long as reading."""

    def encode(self, value: Checked) -> bytes:
        return pack(value)

    def decode(self, encoded: bytes) -> Checked:
        return Checked(*unpack(encoded))

    def estimate_size(self, value: Checked) -> int:
        return sum(int(frame.estimated_size()) for frame in value)


beam.coders.registry.register_coder(Checked, _CheckedCoder)
