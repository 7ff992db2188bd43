"""What the stages have in common."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crowdsift.inference.results import Results, Stamp
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.archive import MemoryPages, Pages

GROUP, FIT, DECIDE, JUDGE, ESTIMATE = "group", "fit", "decide", "judge", "estimate"
# What one shard of a project keeps in memory. Each of several keeps less.
HOT_ANSWERS, HOT_TASKS = 300_000, 60_000


@dataclass(frozen=True)
class Context:
    """Where one key of a stage stands in its job."""

    settings: Settings
    project: str = ""
    shards: int = 1
    shard: int = 0
    pages: Pages = field(default_factory=MemoryPages)

    @property
    def worker_shards(self) -> int:
        """Every task shard writes to every worker shard, so there are fewer of these."""
        return max(self.shards // 4, 1)

    def share_of(self, budget: int) -> int:
        return round(budget / math.sqrt(self.shards))

    def stamp(self, span: Any = ()) -> Stamp:
        return Stamp(self.project, self.settings.window, span)


class Mail(NamedTuple):
    stage: str
    shard: int
    message: Any


@dataclass
class Stage:
    """The state of one key. Messages may come in any order."""

    inbox: list[Any] = field(default_factory=list)

    def add(self, message: Any) -> None:
        self.inbox.append(message)

    def close(self, until: int, context: Context) -> Iterator[Mail | Results]:
        """Do what can be done, now that the windows up to `until` have closed. END ends the input.

        Stages after the fit go by its numbered messages, and not by `until`.
        """
        raise NotImplementedError

    def wakes_at(self, settings: Settings) -> int | None:
        """A window whose close has an effect even if no message comes."""
        return None

    def is_crowded(self, context: Context) -> bool:
        return False

    def tidy(self, context: Context) -> None:
        """Move what is cold to storage. A snapshot must follow. It changes no result."""

    def _received(self, kind: Any, number: int) -> list[Any]:
        return [item for item in self.inbox if isinstance(item, kind) and item.number == number]

    def _used(self, messages: list[Any]) -> None:
        used = set(map(id, messages))
        self.inbox = [item for item in self.inbox if id(item) not in used]
