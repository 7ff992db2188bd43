"""The one HTML file: template, scripts, Plotly and data."""

import base64
import gzip
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2
import orjson
from plotly.offline import get_plotlyjs

from crowdsift.pipeline.report.advice import next_steps, totals
from crowdsift.pipeline.report.results import Results
from crowdsift.pipeline.report.sections import section_data

MAX_PROJECTS = 50


def render_page(results: Results, manifest: dict[str, Any], platform_files: Sequence[str]) -> str:
    names = results.projects()
    projects = {name: results.of_project(name) for name in names[:MAX_PROJECTS]}
    workers = max(results.workers.height, 1)
    data = [section_data(own, own.workers.height / workers) for own in projects.values()]
    template = jinja2.Template(
        _asset("report.html"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        title=_title(manifest["inputs"]),
        state=_state(manifest, len(names)),
        projects=[
            {
                "name": name or "(no project)",
                "steps": next_steps(own, platform_files),
                "totals": totals(own),
            }
            for name, own in projects.items()
        ],
        style=_asset("report.css"),
        # Besides being small, base64 holds no character that could end the script element.
        data=base64.b64encode(gzip.compress(orjson.dumps(data), 3)).decode(),
        scripts=[get_plotlyjs(), *map(_asset, ["table.js", "charts.js", "report.js"])],
    )


def _title(inputs: Sequence[str]) -> str:
    names = ["standard input" if name == "-" else PurePath(name).name for name in inputs]
    more = f" and {len(names) - 2} more" if len(names) > 2 else ""
    return ", ".join(names[:2]) + more or "Crowd answers"


def _state(manifest: dict[str, Any], projects: int) -> str:
    progress = "Finished run" if manifest["finished"] else "Unfinished run: these may still change"
    parts = [progress, f"reported {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"]
    if rule := manifest["settings"].get("rule"):
        parts.insert(1, f"{rule} rule")
    if projects > MAX_PROJECTS:
        parts.append(f"the largest {MAX_PROJECTS} of {projects:,} projects")
    return " · ".join(parts)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
