"""The maths, on numpy arrays. It imports no Beam and does no I/O."""

from crowdsift.inference.table import Aggregated, aggregate

__all__ = ["Aggregated", "aggregate"]
