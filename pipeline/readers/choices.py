"""Form values as labels, and the choice of which form fields are the answers."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from crowdsift.schemas.columns import list_names, name_key
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.values import value_text

Answers = dict[str, str | None]  # form field -> label, with None for a skip

REMARK = re.compile(r"comment|feedback|(?:^|[\W_])notes?$", re.IGNORECASE)


def is_choice(value: Any) -> bool:
    """Whether a value is an option or a list of options, and not a drawing or a span."""
    items = value if isinstance(value, list) else [value]
    return not any(isinstance(item, list | dict) for item in items)


def choice_label(value: Any) -> str | None:
    """Several ticked options are one label, whatever their order."""
    items = value if isinstance(value, list) else [value]
    texts = {(value_text(item) or "").strip() for item in items}
    return " + ".join(sorted(texts - {""})) or None


def form_answers(form: Mapping[str, Any]) -> Answers:
    """The answers in a form made of Amazon's crowd elements, which MTurk and SageMaker share."""
    answers: Answers = {}
    for name, value in form.items():
        if isinstance(value, dict) and value:
            if all(isinstance(ticked, bool) for ticked in value.values()):
                ticks = [option for option, ticked in value.items() if ticked]
                value = ticks if len(value) > 1 else bool(ticks)
            else:
                value = value.get("label", value.get("labels", value))
        if is_choice(value):
            answers[name] = choice_label(value)
    return answers


def name_matcher(wanted: str, prefix: str = "") -> Callable[[str], bool]:
    """Matches `--column label=` values: a name, several with commas, or a pattern with `*`."""
    parts = [wanted, *(part.strip() for part in wanted.split(","))]
    parts += [prefix + part for part in parts]
    keys = {name_key(part) for part in parts if "*" not in part}
    patterns = [part.casefold() for part in parts if "*" in part]
    return lambda name: (
        name_key(name) in keys or any(fnmatchcase(name.casefold(), pattern) for pattern in patterns)
    )


def without_remarks(names: Iterable[str]) -> list[str]:
    return [name for name in names if not REMARK.search(name)]


def choose_answers(
    names: Sequence[str], likely: Sequence[str], wanted: str | None, prefix: str
) -> Callable[[str], bool]:
    """Which of a file's possible answer fields to read. Never a guess between unlike ones."""
    if wanted is not None:
        matches = name_matcher(wanted, prefix)
        if not any(map(matches, names)):
            raise InputError(f"no column {wanted!r} for the label. Found: {list_names(names)}")
        return matches
    stems = {_stem(name) for name in without_remarks(likely) or likely}
    if len(stems) == 1:  # one field, or numbered items such as label_1 and label_2
        return lambda name: _stem(name) in stems
    raise InputError(
        f"cannot tell which column is the answer: {list_names(likely or names)}. Pick one with "
        "--column label=NAME, or several, as the questions of a task, with --column label=A,B"
    )


def _stem(name: str) -> str:
    return re.sub(r"\d+", "0", name)
