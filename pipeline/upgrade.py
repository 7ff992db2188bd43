"""Take over the checkpoint of a live run that an earlier release began."""

from itertools import takewhile
from pathlib import Path

from crowdsift.inference.engine import Engine
from crowdsift.inference.state.migrations import align_with_decisions
from crowdsift.inference.state.packing import VERSION, pack_in_parts
from crowdsift.pipeline.checkpoint import Checkpoint
from crowdsift.pipeline.files_sink import written_rows
from crowdsift.pipeline.job import Job


def upgrade_checkpoint(checkpoint: Checkpoint, job: Job, directory: Path) -> None:
    """Replace the delivered steps with a snapshot that agrees with the decisions written.

    This release's model would not give those steps' rows again. Until the snapshot is noted nothing
    is lost, and after a crash all of this can be done again.
    """
    facts = checkpoint.facts
    if facts.get("version", 1) >= VERSION:
        return
    sizes = facts.get("sizes", {})
    path = directory / f"decisions.{job.output_format}"
    delivered, undelivered, size = written_rows(path, sizes.get("decisions", 0))
    engine = Engine()
    for step in takewhile(lambda step: step.replayed, checkpoint.replay()):
        engine = step.restore or engine
        engine.take(step, job.settings)
    align_with_decisions(engine, delivered, undelivered, job.settings)
    # A run's first step is empty, so a snapshot can always stand for it.
    number = max(facts.get("snapshot", 1), facts.get("delivered", 1))
    sizes = sizes | {"decisions": size}
    checkpoint.store_snapshot(number, pack_in_parts(engine), version=VERSION, sizes=sizes)
