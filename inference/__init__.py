"""The maths."""
