import pytest

from crowdsift.inference import tuning
from crowdsift.inference.stages import group, stage
from crowdsift.inference.state import archive


@pytest.fixture
def small(monkeypatch):
    """Limits that a few thousand answers pass."""
    for module, limits in {
        tuning: {"SAMPLE_ANSWERS": 600, "WINDOW_SAMPLE_ANSWERS": 40},
        stage: {"HOT_ANSWERS": 300, "HOT_TASKS": 60},
        archive: {"SEGMENT_ROWS": 20},
        group: {"RUN_ROWS": 500},
    }.items():
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(tuning, "SAMPLE_TASKS", 150)
    monkeypatch.setattr(tuning, "WINDOW_SAMPLE_TASKS", 12)
