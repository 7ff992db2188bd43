"""The stages as Beam sees them: a state for each key, which takes bytes and gives bytes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam

from crowdsift.inference.results import Results
from crowdsift.inference.settings import Settings
from crowdsift.inference.stages import census
from crowdsift.inference.stages.kinds import STAGES
from crowdsift.inference.stages.messages import Grouped, Handover
from crowdsift.inference.stages.sampling_rates import Rates, Workload
from crowdsift.inference.stages.stage import FIT, GROUP, Context, Mail, Stage
from crowdsift.inference.state.archive import MemoryPages, Pages
from crowdsift.inference.tasks.events import END
from crowdsift.transforms.parsing import RESULTS
from crowdsift.transforms.transport import Transport, join, split

# Far below Dataflow's limit of 80 MB an element, also with long ids.
_RESULT_ROWS = 100_000

Keyed = tuple[str, bytes]


@dataclass(frozen=True)
class KeyedStage:
    """Its key is `shard:project`. The fit has one shard, and its key is the project."""

    name: str
    settings: Settings
    shards: int
    transport: Transport = field(default_factory=Transport)

    def start(self) -> Stage:
        return STAGES[self.name]()

    def context(self, key: str, pages: Pages | None = None) -> Context:
        shard, _, project = ("0", "", key) if self.name == FIT else key.partition(":")
        pages = MemoryPages() if pages is None else pages
        return Context(self.settings, project, self.shards, int(shard), pages)

    def receive(self, state: Any, packed: bytes) -> Any:
        """Returns the state."""
        message = self.transport.decode(packed)
        if isinstance(message, Handover):
            message.state.inbox = state.inbox
            return message.state
        state.add(message)
        return state

    def elements(self, outputs: Iterable[Mail | Results], context: Context) -> Iterator[Any]:
        """Each is tagged with the stage that it is for, or as RESULTS. Censuses have no tag."""
        for output in outputs:
            if isinstance(output, Results):
                for part in output.pieces(_RESULT_ROWS):
                    yield beam.pvalue.TaggedOutput(RESULTS, self.transport.encode(part))
                continue
            key, packed = f"{output.shard}:{context.project}", self.transport.encode(output.message)
            # Grouped tasks stay whole, since steps without a state read them too.
            for piece in [packed] if self.name == GROUP else split(packed):
                yield beam.pvalue.TaggedOutput(output.stage, (key, piece))
            if self.name == GROUP and self.settings.live:
                yield from self._census(output.message, None, context)

    def run_whole(self, element: tuple[str, Iterable[bytes]]) -> Iterator[Any]:
        """All of a key's bounded input at once."""
        key, items = element
        state, context, messages = self.start(), self.context(key), join(items)[0]
        while messages:
            state = self.receive(state, messages.pop())
        return self.elements(state.close(END, context), context)

    def workloads(self, element: Keyed) -> Iterator[Keyed]:
        context = self.context(element[0])
        for load in census.workload(self.transport.decode(element[1]), context):
            yield context.project, self.transport.encode(load)

    def census(self, element: Keyed, rates: Mapping[str, bytes] | None = None) -> Iterator[Keyed]:
        context = self.context(element[0])
        own = (
            self.transport.decode(rates[context.project])
            if rates and context.project in rates
            else None
        )
        return self._census(self.transport.decode(element[1]), own, context)

    def sampling_rates(self, project: str, workloads: Iterable[bytes]) -> Keyed:
        rates = Rates.of(Workload.merge(map(self.transport.decode, workloads)))
        return project, self.transport.encode(rates)

    def _census(self, grouped: Grouped, rates: Rates | None, context: Context) -> Iterator[Keyed]:
        packed = self.transport.encode(census.take_census(grouped, rates, context))
        return ((context.project, piece) for piece in split(packed))
