"""Files as users bring them, read as checked answers."""

from crowdsift.pipeline.readers.answers import read_answers
from crowdsift.pipeline.readers.files import expand_inputs
from crowdsift.pipeline.readers.following import LineDecoder, line_decoder
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.pipeline.readers.side_tables import read_table

__all__ = [
    "LineDecoder",
    "ReadOptions",
    "expand_inputs",
    "line_decoder",
    "read_answers",
    "read_table",
]
