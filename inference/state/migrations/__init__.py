"""What earlier releases stored, as this release's state.

Version 1 is release 0.1. Its worker model is gone, so the present one is fitted on the answers that
it retained. Its journals can only be replayed through the present model, which decides otherwise,
so `align_with_decisions` or `KeyUpgrade` keeps the revisions true to the rows that it emitted.
"""

from crowdsift.inference.state.migrations.checkpoints import align_with_decisions
from crowdsift.inference.state.migrations.runner_state import KeyUpgrade
from crowdsift.inference.state.migrations.version_1 import construct, settings_then

# For each earlier version: from a class's name and its fields, already migrated, to an object.
CONSTRUCTORS = {1: construct}

__all__ = ["CONSTRUCTORS", "KeyUpgrade", "align_with_decisions", "settings_then"]
