"""All stages of one project, in one process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from crowdsift.inference.columnar.columns import Rows
from crowdsift.inference.results import Results
from crowdsift.inference.stages import census
from crowdsift.inference.stages.kinds import STAGES
from crowdsift.inference.stages.messages import Grouped
from crowdsift.inference.stages.sampling_rates import Rates, Workload
from crowdsift.inference.stages.stage import DECIDE, FIT, GROUP, Context, Mail, Stage
from crowdsift.inference.state.archive import PagesUnder
from crowdsift.inference.state.packing import stored
from crowdsift.inference.tasks import events


@stored("Project")
@dataclass
class Project:
    stages: dict[str, Stage] = field(default_factory=dict)  # by the stage's name and shard

    def stage(self, name: str, shard: int = 0) -> Stage:
        if (key := f"{name}/{shard}") not in self.stages:
            self.stages[key] = STAGES[name]()
        return self.stages[key]

    def add(self, rows: Rows, shards: int) -> None:
        for shard, part in events.shard(rows, shards) if shards > 1 else [(0, rows)]:
            self.stage(GROUP, shard).add(part)

    def close(self, until: int, context: Context) -> Iterator[Results]:
        """Close the windows up to and including `until`. END ends the input."""
        grouped: list[Grouped] = []
        for shard in range(context.shards):
            for output in self.stage(GROUP, shard).close(until, _within(context, GROUP, shard)):
                if isinstance(output, Results):
                    yield output
                else:
                    grouped.append(output.message)
                del output
        self.add_grouped(grouped, context)
        yield from self.deliver(self.stage(FIT).close(until, context), context)

    def add_grouped(self, grouped: list[Grouped], context: Context) -> None:
        """They move out of the list, so that they are freed once decided."""
        rates = None
        if context.settings.window is None:
            loads = [load for part in grouped for load in census.workload(part, context)]
            rates = Rates.of(Workload.merge(loads)) if loads else None
        while grouped:
            part = grouped.pop()
            self.stage(FIT).add(census.take_census(part, rates, context))
            self.stage(DECIDE, part.shard).add(part)

    def deliver(self, outputs: Iterable[Mail | Results], context: Context) -> Iterator[Results]:
        for output in outputs:
            if isinstance(output, Results):
                yield output
                continue
            name, shard, stage = output.stage, output.shard, self.stage(output.stage, output.shard)
            stage.add(output.message)
            del output
            yield from self.deliver(
                stage.close(events.NEVER, _within(context, name, shard)), context
            )

    def each_stage(self, context: Context) -> Iterator[tuple[Stage, Context]]:
        for key, stage in self.stages.items():
            name, _, shard = key.partition("/")
            yield stage, _within(context, name, int(shard))


def _within(context: Context, name: str, shard: int) -> Context:
    return replace(context, shard=shard, pages=PagesUnder(context.pages, f"{name}/{shard}/"))
