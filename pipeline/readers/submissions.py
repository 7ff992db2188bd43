"""The one reader behind every platform's JSON: a record holds submissions, which hold answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from crowdsift.pipeline.readers.choices import Answers, name_matcher, without_remarks
from crowdsift.schemas.columns import list_names
from crowdsift.schemas.json_lines import filled_lines, load_objects
from crowdsift.schemas.records import Parsed, parse_dicts
from crowdsift.schemas.rejection import Refusal


class Submission(NamedTuple):
    """What one worker sent for one task."""

    fields: dict[str, Any]  # the answer event, less its question and label
    answers: Answers
    skipped: bool = False
    is_gold: bool = False

    def events(self, questions: Sequence[str], only: str | None) -> list[dict[str, Any]]:
        """An event for each of `questions` that was answered. `only` goes without its name."""
        answers: Answers = dict.fromkeys(questions or [""]) if self.skipped else self.answers
        return [
            self.fields
            | {"label": label}
            | ({"question": name} if name and name != only else {})
            | ({"gold": label} if self.is_gold else {})
            for name, label in answers.items()
            if not name or name in questions
        ]


@dataclass(frozen=True)
class JsonPlatform:
    name: str
    mapping: str  # for the summary
    recognises: Callable[[dict[str, Any]], bool]
    submissions: Callable[[dict[str, Any], str], Iterable[Submission]]  # from a record and its path


class SubmissionReader:
    """One file of a platform. `wanted` picks among its form fields, as `--column label=` does."""

    def __init__(self, platform: JsonPlatform, path: str, wanted: str | None) -> None:
        self.platform = platform
        self.path = path
        self.wanted = wanted
        self.names: dict[str, None] = {}  # every form field so far, in order
        self.questions: list[str] = []
        self.only: str | None = None
        self.unanswered = 0

    def parse(self, block: bytes, first_line: int) -> Parsed:
        records, lines, refusals = load_objects(*filled_lines(block, first_line))
        found: list[tuple[int, Submission]] = []
        for record, line in zip(records, lines, strict=True):
            try:
                submissions = list(self.platform.submissions(record, self.path))
            except (AttributeError, LookupError, TypeError):
                reason = f"the record is not as {self.platform.name} writes it"
                refusals.append(Refusal(line, reason, record))
                continue
            self.unanswered += not submissions
            found += [(line, submission) for submission in submissions]

        self._learn_questions(name for _, submission in found for name in submission.answers)
        events, places = [], []
        for line, submission in found:
            own = submission.events(self.questions, self.only)
            if not own:
                reason = "neither a skip nor a classification: nothing was chosen"
                refusals.append(Refusal(line, reason, submission.fields))
            events += own
            places += [line] * len(own)
        parsed = parse_dicts(events, places, {})
        return parsed._replace(refusals=refusals + parsed.refusals)

    def description(self) -> str:
        text = f"{self.platform.name} export: {self.platform.mapping}"
        if self.questions:
            kind = "label" if len(self.questions) == 1 else "questions"
            text += f", {kind} from {list_names(self.questions)}"
        if self.unanswered:
            text += f"; tasks left out because nobody answered them: {self.unanswered}"
        return text

    def _learn_questions(self, names: Iterable[str]) -> None:
        self.names |= dict.fromkeys(filter(None, names))
        was_known = bool(self.questions)
        if self.wanted is None:
            self.questions = without_remarks(self.names) or list(self.names)
        else:
            self.questions = list(filter(name_matcher(self.wanted), self.names))
        if not was_known and len(self.questions) == 1:
            self.only = self.questions[0]
