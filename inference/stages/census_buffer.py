"""The fit's view of all shards: their censuses, put in order and held until their windows close."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from crowdsift.inference.stages.messages import Census
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.versions import Versions


@stored("CensusBuffer")
@dataclass
class CensusBuffer:
    # By shard: the number of its last census, and the first window for which it has more to send.
    received: dict[str, int] = field(default_factory=dict)
    next_due: dict[str, int] = field(default_factory=dict)
    span: list[int] = field(default_factory=list)
    samples: list[Versions] = field(default_factory=list)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def complete_through(self) -> int:
        """The last window that no shard still holds answers for."""
        due = min(self.next_due.values(), default=END)
        return END if due == END else due - 1

    @property
    def is_waiting(self) -> bool:
        return self.complete_through < END or len(self.tables.get("totals", ())) > 0

    def admit(self, censuses: list[Census], first_open: int) -> list[Census]:
        """Returns those that have come before an earlier one of their shard."""
        early, tables = [], {name: [table] for name, table in self.tables.items()}
        for census in sorted(censuses, key=lambda census: (census.shard, census.number)):
            shard = str(census.shard)
            if census.number != self.received.get(shard, 0) + 1:
                early.append(census)
                continue
            self.received[shard], self.next_due[shard] = census.number, census.next_due
            if times := self.span + census.span:
                self.span = [min(times), max(times)]
            if census.sample is not None and census.tables is not None:
                self.samples.append(census.sample.not_before(first_open))
                for name, table in census.tables.items():
                    tables.setdefault(name, []).append(table)
        on_time = pl.col("window").clip(first_open)
        self.tables = {
            name: pl.concat(parts).with_columns(on_time) for name, parts in tables.items()
        }
        return early

    def take(self, through: int) -> tuple[Versions, dict[str, pl.DataFrame]] | None:
        """The offered versions and the tables of the windows up to this one, if there are any."""
        is_due = pl.col("window") <= through
        due = {name: table.filter(is_due) for name, table in self.tables.items()}
        if not due or due["totals"].is_empty():
            return None
        self.tables = {name: table.filter(~is_due) for name, table in self.tables.items()}
        masks = [np.asarray(part.window <= through) for part in self.samples]
        pairs = list(zip(self.samples, masks, strict=True))
        self.samples = [part.where(~mask) for part, mask in pairs if not mask.all()]
        return Versions.merge([part.where(mask) for part, mask in pairs]), due
