"""Import Beam in a third of the usual time."""

import gc
import importlib
import logging
import sys
from types import ModuleType

# Beam imports each of these if it is installed, and works without.
_UNUSED = ["pandas", "pymongo", "bson", "boto3", "azure", "apitools"]
_UNUSED += ["google.cloud", "google.auth", "google.api_core"]


def import_direct(local_files_only: bool) -> ModuleType:
    """The module `crowdsift.pipeline.direct`. Beam's other file systems need the usual import."""
    hidden = [name for name in _UNUSED if local_files_only and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    logging.disable(logging.WARNING)
    try:
        return importlib.import_module("crowdsift.pipeline.direct")
    finally:
        logging.disable(logging.NOTSET)
        for name in hidden:
            del sys.modules[name]
        # The command starts with the collector off: importing makes many objects and no garbage.
        gc.freeze()
        gc.enable()
