"""When two labels are one class."""

import polars as pl


def folded_labels(labels: pl.Series) -> pl.Series:
    """Letter case is ignored, and so is the `.0` that pandas gives integers beside a hole."""
    return labels.str.to_lowercase().str.replace(r"^(-?[0-9]+)\.0+$", "$1")
