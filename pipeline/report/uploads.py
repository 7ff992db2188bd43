"""Files that MTurk and Toloka take back, filled in for a person to review and upload."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from crowdsift.pipeline.readers import ReadOptions, read_table
from crowdsift.pipeline.readers.decoders import split_blocks
from crowdsift.pipeline.readers.delimited import Splitter
from crowdsift.pipeline.readers.files import HEAD_BYTES, detect_format, open_input, text_blocks
from crowdsift.pipeline.readers.header import find_header
from crowdsift.pipeline.readers.platforms import MTURK, TOLOKA
from crowdsift.pipeline.readers.tables import text_frame
from crowdsift.schemas.columns import find_column, list_names
from crowdsift.schemas.errors import InputError


def worker_rulings(workers: pl.DataFrame) -> pl.DataFrame:
    """Worker and `objection`: the reason for a spammer, and null for anybody else.

    A platform pays the person, so one who works honestly in any project gets no objection.
    """
    verdict = pl.col("verdict")
    cleared = verdict.is_in(["reliable", "low_skill"]).any().over("worker")
    objection = pl.when(verdict == "spammer", ~cleared).then("reason")
    return workers.select("worker", objection=objection).group_by("worker").min()


def review_file(
    path: str, rulings: pl.DataFrame, options: ReadOptions
) -> tuple[str, pl.DataFrame] | None:
    """A file name and its rows for an MTurk or Toloka export. None for any other file."""
    export = _read_export(path, options)
    if export is None:
        return None
    if MTURK.recognises(export.columns):
        return "mturk_assignments.csv", _mturk_assignments(export, rulings, path)
    return "toloka_assignments.tsv", _toloka_assignments(export, rulings, path)


def mturk_worker_file(path: str, rulings: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """The requester's own worker file, with a block proposed for each spammer."""
    table = read_table(path, options)
    worker, block = (_column(table, path, name) for name in ("Worker ID", "UPDATE BlockStatus"))
    objection = _objection(worker, rulings)
    proposed = objection.is_not_null() & pl.col(block).is_null()
    for current in find_column(table.columns, "CURRENT BlockStatus"):
        proposed &= pl.col(current).ne_missing("Blocked")
    changes = {block: pl.lit("Block")}
    changes |= dict.fromkeys(find_column(table.columns, "BlockReason"), objection)
    return table.with_columns(
        pl.when(proposed).then(value).otherwise(name).alias(name) for name, value in changes.items()
    )


def _mturk_assignments(export: pl.DataFrame, rulings: pl.DataFrame, path: str) -> pl.DataFrame:
    worker = _column(export, path, *MTURK.columns["worker"])
    _column(export, path, *MTURK.columns["id"])
    absent = [name for name in MTURK.optional if not find_column(export.columns, name)]
    export = export.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    approve, reject = (_column(export, path, name) for name in MTURK.optional)
    unmarked = pl.col(approve).is_null() & pl.col(reject).is_null()
    pending = unmarked & _awaits_review(export, "AssignmentStatus", worker, rulings)
    objection = _objection(worker, rulings)
    return export.with_columns(
        pl.when(pending, objection.is_null()).then(pl.lit("X")).otherwise(approve).alias(approve),
        pl.when(pending).then(objection).otherwise(reject).alias(reject),
    )


def _toloka_assignments(export: pl.DataFrame, rulings: pl.DataFrame, path: str) -> pl.DataFrame:
    worker, assignment = (_column(export, path, *TOLOKA.columns[key]) for key in ("worker", "id"))
    pending = export.filter(_awaits_review(export, "ASSIGNMENT:status", worker, rulings))
    objection = _objection(worker, rulings)
    verdict = pl.when(objection.is_null()).then(pl.lit("+")).otherwise(pl.lit("-"))
    # A page of tasks shares one assignment, which takes one verdict.
    return (
        pending.drop_nulls(assignment)
        .unique(assignment, maintain_order=True)
        .select(
            pl.col(assignment).alias("ASSIGNMENT:assignment_id"),
            verdict.alias("ACCEPT:verdict"),
            objection.alias("ACCEPT:comment"),
        )
    )


def _awaits_review(
    export: pl.DataFrame, status: str, worker: str, rulings: pl.DataFrame
) -> pl.Expr:
    """Submitted and not yet reviewed, by a worker whom the run has seen."""
    awaits = pl.col(worker).is_in(rulings["worker"].implode())
    for column in find_column(export.columns, status):
        awaits &= pl.col(column).str.to_lowercase() == "submitted"
    return awaits


def _objection(worker: str, rulings: pl.DataFrame) -> pl.Expr:
    return pl.col(worker).replace_strict(
        rulings["worker"], rulings["objection"], default=None, return_dtype=pl.String
    )


def _column(table: pl.DataFrame, path: str, *names: str) -> str:
    for name in names:
        for column in find_column(table.columns, name):
            return column
    raise InputError(f"{path} has no {names[0]!r} column. Found: {list_names(table.columns)}")


def _is_export(names: Sequence[str]) -> bool:
    return MTURK.recognises(names) or TOLOKA.recognises(names)


def _read_export(path: str, options: ReadOptions) -> pl.DataFrame | None:
    """Every column as text. Broken rows are left out, and so stay unreviewed on the platform."""
    with open_input(path) as stream:
        if detect_format(path, stream.peek(HEAD_BYTES), options) != "csv":
            return None
        blocks = text_blocks(stream, options)
        first = next(blocks, b"")
        header = find_header(first, _is_export, "csv")
        if header is None or not _is_export(header.names):
            return None
        splitter = Splitter(header.separator, header.names, len(MTURK.optional))
        body, text = chain([first[header.start :]], blocks), dict.fromkeys(header.names, pl.String)
        chunks = [rows.cells for rows in split_blocks(splitter, body, header.first_line, text)]
    export = pl.concat([text_frame(header.names, []), *chunks])
    return export.select(pl.all().str.strip_chars().replace("", None))
