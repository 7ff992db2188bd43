"""Imports point one way: schemas, inference, transforms, pipeline."""

import ast
import importlib
import json

import pytest

from crowdsift.inference.state import packing
from tests.support import ROOT

FORBIDDEN = {
    "schemas": ("crowdsift.inference", "crowdsift.transforms", "crowdsift.pipeline", "apache_beam"),
    "inference": ("crowdsift.transforms", "crowdsift.pipeline", "apache_beam", "os", "pathlib"),
    "transforms": ("crowdsift.pipeline",),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_a_layer_imports_nothing_above_it(layer):
    found = [(path.name, name) for path in (ROOT / layer).rglob("*.py") for name in imports(path)]
    prefixes = tuple(f"{name}." for name in FORBIDDEN[layer])
    assert found and [pair for pair in found if f"{pair[1]}.".startswith(prefixes)] == []


def test_stored_records_change_only_on_purpose():
    """After a release, a change here needs a new packing VERSION and a migration."""
    importlib.import_module("crowdsift.transforms")
    recorded = json.loads((ROOT / "tests" / "fixtures" / "records.json").read_text())
    assert recorded == {"version": packing.VERSION, "records": packing.layout()}
