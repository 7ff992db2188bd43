"""The one reader behind every platform's table. The platforms are declared in platforms.py."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from crowdsift.pipeline.readers.choices import Answers, choose_answers
from crowdsift.pipeline.readers.delimited import Rows
from crowdsift.pipeline.readers.header import is_unnamed, unnamed_tail
from crowdsift.pipeline.readers.layouts import Events, Layout, describe_mapping
from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.columns import FIELDS, find_column, name_key, require_columns
from crowdsift.schemas.json_lines import load_json
from crowdsift.schemas.rejection import Refusal
from crowdsift.schemas.values import as_flag, as_text

_PAIRS = {"row": pl.UInt32, "question": pl.String, "label": pl.String}


@dataclass(frozen=True)
class TablePlatform:
    name: str
    marks: tuple[str, ...]  # the starts of column names that, all together, only it uses
    # Field -> its columns, of which the first filled one counts. Beyond the answer event's fields
    # there are `started`, from which the duration follows, and any that `adjust` needs.
    columns: Mapping[str, tuple[str, ...]]
    answer_prefix: str = ""  # without one, answers are the columns that vary within a task
    input_prefix: str = ""  # these columns name the task where its id was left out
    gold: str = ""  # the gold column for an answer column called {}
    form: str = ""  # a column of JSON that holds the answers, read by `read_form`
    read_form: Callable[[Any], Answers] = dict
    all_questions: bool = False  # every form field is a question, so there is nothing to pick
    optional: tuple[str, ...] = ()  # last columns, which rows leave off
    date_order: str | None = None
    refuse: Mapping[str, Callable[[pl.DataFrame], pl.Series]] = field(default_factory=dict)
    adjust: Callable[[], Callable[[pl.DataFrame], pl.DataFrame]] | None = None  # one for each file

    def recognises(self, names: Sequence[str]) -> bool:
        return all(any(_starts(name, mark) for name in names) for mark in self.marks)


class ExportReader:
    """One file of a platform: which columns hold what, and its rows as events."""

    def __init__(self, platform: TablePlatform, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.platform = platform
        self.adjust = platform.adjust() if platform.adjust else None
        self.names = sample.columns
        sample = pl.DataFrame(list(map(as_text, sample)))
        wanted = options.columns.get("label")
        overrides = {field: name for field, name in options.columns.items() if field != "label"}

        declared = {**platform.columns, **{field: (name,) for field, name in overrides.items()}}
        found = {
            field: [name for theirs in names for name in find_column(self.names, theirs)[:1]]
            for field, names in declared.items()
        }
        self.fields = {field: names for field, names in found.items() if names}
        self.inputs = [] if "task" in self.fields else self._prefixed(platform.input_prefix)
        present = [*self.fields, "label", *["task"] * bool(self.inputs)]
        require_columns(present, self.names, overrides)

        self.form = next(iter(find_column(self.names, platform.form)), "") if platform.form else ""
        self.groups = {} if self.form else self._answer_groups(sample, wanted)
        possible = list(self.groups)
        if self.form:
            possible = self._form_pairs(sample)[0]["question"].unique(maintain_order=True).to_list()
        self.is_answer: Callable[[str], bool] = bool
        if wanted or (not platform.all_questions and (possible or not self.form) and sample.height):
            likely = possible if platform.answer_prefix or self.form else self._varying(sample)
            self.is_answer = choose_answers(possible, likely, wanted, platform.answer_prefix)
        self.chosen = list(filter(self.is_answer, possible))
        self.groups = {name: self.groups[name] for name in self.chosen if name in self.groups}
        self.has_questions = len(self.chosen) > 1 or (platform.all_questions and not wanted)
        self.gold = {
            name: column
            for name in (self.chosen if platform.gold and "gold" not in self.fields else [])
            for column in find_column(self.names, platform.gold.format(self._bare(name)))[:1]
        }

    def layout(self) -> Layout:
        shown = {field: names[0] for field, names in self.fields.items() if field in FIELDS}
        shown |= {"task": " and ".join(self.inputs)} if self.inputs else {}
        shown["questions" if self.has_questions else "label"] = " and ".join(self.chosen[:20])
        shown |= {"gold": " and ".join(self.gold.values())} if self.gold else {}
        lists = [*self.fields.values(), *self.groups.values(), self.inputs, [*self.gold.values()]]
        wanted = {name: pl.String for names in [*lists, [self.form]] for name in names if name}
        named = self.names[: len(self.names) - unnamed_tail(self.names)]
        tail = named[len(named) - len(self.platform.optional) :]
        has_tail = list(map(name_key, tail)) == list(map(name_key, self.platform.optional))
        return Layout(
            f"{self.platform.name} export: {describe_mapping(shown)}",
            wanted,
            self.events,
            optional=len(tail) if has_tail else 0,
            date_order=self.platform.date_order,
        )

    def events(self, rows: Rows) -> Events:
        cells = pl.DataFrame(list(map(as_text, rows.cells)))
        cells = cells.select(pl.all().str.strip_chars().replace("", None))
        fields = {field: pl.coalesce(map(_column, names)) for field, names in self.fields.items()}
        if self.inputs:
            parts = [_column(name).fill_null("") for name in self.inputs]
            fields["task"] = pl.concat_str(parts, separator=" | ")
        events = cells.select(**fields).with_columns(rows.lines)
        if self.adjust:
            events = self.adjust(events)

        pairs, faults = self._form_pairs(cells) if self.form else (self._column_pairs(cells), {})
        names = list(filter(self.is_answer, pairs["question"].unique()))
        pairs = pairs.filter(pl.col("question").is_in(names))
        unanswered = pl.int_range(cells.height, eager=True).is_in(pairs["row"].implode()).not_()
        if self.has_questions:
            faults = (
                dict.fromkeys(unanswered.arg_true(), "the row holds no classification") | faults
            )
        else:  # A form leaves out a field that was not filled in.
            pairs = pl.concat([pairs, unanswered.arg_true().to_frame("row")], how="diagonal")
        for reason, applies in self.platform.refuse.items():
            faults |= dict.fromkeys(applies(events).arg_true(), reason)
        refusals = [
            Refusal(rows.lines[row], reason, {f: events[row, f] for f in ("task", "worker")})
            for row, reason in faults.items()
        ]

        pairs = pairs.filter(~pl.col("row").is_in(list(faults))).sort("row", maintain_order=True)
        unnamed = dict.fromkeys([] if self.has_questions else self.chosen)
        question = pl.col("question").replace({n: self._bare(n) for n in names} | unnamed)
        answers = pairs.drop("row").with_columns(question)
        if not self.has_questions and not answers["question"].count():
            answers = answers.drop("question")
        events = events[pairs["row"]].with_columns(answers)
        if "is_gold" in events and "gold" not in events:
            events = events.with_columns(gold=pl.when(as_flag(events["is_gold"])).then("label"))
        return events, refusals

    def _column_pairs(self, cells: pl.DataFrame) -> pl.DataFrame:
        frames = [pl.DataFrame(schema=_PAIRS)]
        for name, columns in self.groups.items():
            label = _column(name)
            if columns != [name]:
                ticked = [
                    pl.when(as_flag(cells[column])).then(pl.lit(column[len(name) + 1 :]))
                    for column in sorted(columns)
                ]
                label = pl.concat_str(ticked, separator=" + ", ignore_nulls=True)
            pair = {"row": pl.row_index(), "question": pl.lit(name), "label": label}
            if name in self.gold:  # Several accepted answers, one a line, are not one truth.
                gold = _column(self.gold[name])
                pair["gold"] = pl.when(~gold.str.contains("\n")).then(gold)
            frames.append(cells.select(**pair))
        return pl.concat(frames, how="diagonal_relaxed")

    def _form_pairs(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, str]]:
        known: dict[str, Answers] = {"": {}}
        pairs, faults = [], {}
        prefix = self.platform.answer_prefix
        for row, text in enumerate(cells[self.form].fill_null("").to_list()):
            try:
                if text not in known:
                    answers = self.platform.read_form(load_json(text.encode()))
                    "".join(
                        [*answers, *filter(None, answers.values())]
                    ).encode()  # no lone surrogate
                    known[text] = answers
                pairs += [(row, prefix + name, label) for name, label in known[text].items()]
            except ValueError as error:
                faults[row] = f"{self.form}: {error}"
            except (AttributeError, LookupError, TypeError):
                faults[row] = f"{self.form} is not as {self.platform.name} writes it"
        return pl.DataFrame(pairs, _PAIRS, orient="row"), faults

    def _answer_groups(self, sample: pl.DataFrame, wanted: str | None) -> dict[str, list[str]]:
        """Possible answers and their columns. A radio group has a true/false column an option."""
        names = self._prefixed(self.platform.answer_prefix)
        if not self.platform.answer_prefix:
            used = {name for names in self.fields.values() for name in names}
            names = [n for n in self.names if n not in used and n[0] != "_" and not is_unnamed(n)]
        if wanted and (exact := find_column(self.names, wanted)):
            return {exact[0]: exact[:1]}
        options: dict[str, list[str]] = {}
        for name in names:
            ticks = sample[name].str.contains(r"(?i)^\s*(?:true|false)?\s*$").all()
            if ticks and "." in self._bare(name):
                group = name[: len(name) - len(self._bare(name).partition(".")[2]) - 1]
                options.setdefault(group, []).append(name)
        groups = {group: columns for group, columns in options.items() if len(columns) > 1}
        grouped = {name for columns in groups.values() for name in columns}
        return {name: [name] for name in names if name not in grouped} | groups

    def _varying(self, sample: pl.DataFrame) -> list[str]:
        """Inputs are the same in every row of a task. Answers differ, or have a gold column."""
        task = self.fields["task"][0]
        names = [name for name, columns in self.groups.items() if columns == [name]]
        counts = sample.group_by(_column(task)).agg(_column(n).n_unique() for n in names)
        return [
            name
            for name in names
            if (counts[name] > 1).any()
            or (self.platform.gold and self.platform.gold.format(name) in self.names)
        ]

    def _prefixed(self, prefix: str) -> list[str]:
        return [name for name in self.names if prefix and _starts(name, prefix)]

    def _bare(self, name: str) -> str:
        prefix = self.platform.answer_prefix
        return name[len(prefix) :] if _starts(name, prefix) else name


def _starts(name: str, prefix: str) -> bool:
    return name.replace(" ", "_").casefold().startswith(prefix.casefold())


def _column(name: str) -> pl.Expr:
    """`pl.col` would take a name such as `*` for a pattern."""
    return pl.selectors.matches(f"^{pl.escape_regex(name)}$").as_expr()
