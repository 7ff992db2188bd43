"""Bring a live run's engine back from its checkpoint, also if an earlier release began it."""

from dataclasses import replace
from pathlib import Path

from crowdsift.inference.engine import Engine, Step
from crowdsift.inference.stages.stage import Context
from crowdsift.inference.state.journal import Journal
from crowdsift.inference.state.packing import VERSION
from crowdsift.pipeline.checkpoint import Checkpoint
from crowdsift.pipeline.files_sink import written_rows


def recover_engine(
    checkpoint: Checkpoint, journal: Journal, context: Context, decisions: Path
) -> Engine:
    """The engine as of the last delivered step. `decisions` is the run's output file."""
    if checkpoint.facts.get("version", 1) >= VERSION:
        return _replayed(checkpoint, journal, context)
    from crowdsift.inference.state import migrations

    # This release's model would not give those steps' rows again, so a snapshot that agrees with
    # the rows written replaces them. Until it is noted, a crash leaves everything as it was.
    sizes = checkpoint.facts.get("sizes", {})
    delivered, undelivered, size = written_rows(decisions, sizes.get("decisions", 0))
    then = replace(context, settings=migrations.settings_then(context.settings))
    engine = _replayed(checkpoint, journal, then)
    migrations.align_with_decisions(engine, delivered, undelivered, context.settings)
    checkpoint.note_with_snapshot(version=VERSION, sizes=sizes | {"decisions": size})
    journal.take_snapshot(checkpoint, engine, context)
    return engine


def _replayed(checkpoint: Checkpoint, journal: Journal, context: Context) -> Engine:
    def play(engine: Engine, entry: tuple[Step, int]) -> Engine:
        step, size = entry
        journal.note(size, step.closes is not None)
        for _ in engine.take(step, context):
            pass
        return engine

    with checkpoint.damage_explained():
        return journal.recover(checkpoint, Engine, play)
