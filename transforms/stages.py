"""The two stages as Beam sees them: a state for each key, fed bytes and told to close windows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np

from crowdsift.inference.project import Project
from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.state.packing import pack, unpack
from crowdsift.inference.tasks.events import END
from crowdsift.inference.tasks.grouping import Grouped, Grouper
from crowdsift.transforms.parsing import RESULTS

# Far below Dataflow's limit of 80 MB an element, also with long ids.
ELEMENT_ROWS = 100_000


@dataclass(frozen=True)
class Stage:
    name: str
    settings: Settings

    def start(self, key: str) -> Any:
        raise NotImplementedError

    def windows(self, item: Any) -> list[int]:
        """The windows that an unpacked element belongs to."""
        raise NotImplementedError

    def next_silence(self, state: Any) -> int | None:
        return None

    def outputs(self, project: str, parts: Iterable[Grouped | Results]) -> Iterator[Any]:
        for part in parts:
            for piece in part.pieces(ELEMENT_ROWS):
                if isinstance(piece, Grouped):
                    yield project, pack(piece)
                else:
                    yield beam.pvalue.TaggedOutput(RESULTS, pack(piece))

    def run_whole(self, element: tuple[str, Iterable[bytes]]) -> Iterator[Any]:
        """All of a key's bounded input at once."""
        key, items = element
        state = self.start(key)
        for item in items:
            state.add(unpack(item))
        return self.outputs(state.project, state.close(END, self.settings))


class Grouping(Stage):
    def start(self, key: str) -> Grouper:
        return Grouper(key.partition(":")[2])

    def windows(self, item: Any) -> list[int]:
        return np.unique(item["window"]).tolist()


class Modelling(Stage):
    def start(self, key: str) -> Project:
        return Project.named(key)

    def windows(self, item: Any) -> list[int]:
        return [item.window]

    def next_silence(self, state: Any) -> int | None:
        return state.revisions.next_silence(self.settings)
