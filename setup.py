"""The top-level folders install under `crowdsift.`, so `pipeline` cannot shadow a user's module."""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
LAYERS = ["schemas", "inference", "transforms", "pipeline"]
packages = find_packages(str(ROOT), include=[f"{layer}*" for layer in LAYERS])

setup(
    name="crowdsift",
    version="0.1.0",
    description="Decisions and fair worker verdicts from crowd answers, on Apache Beam",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[f"crowdsift.{package}" for package in packages],
    package_dir={f"crowdsift.{layer}": layer for layer in LAYERS},
    package_data={"": ["py.typed", "*.avsc", "assets/*"]},
    install_requires=[
        "apache-beam>=2.77",
        'backports.zstd; python_version < "3.14"',
        "cramjam>=2.9",
        "fastavro>=1.12",
        "fastexcel>=0.20",
        "filelock>=3.16",
        "jinja2>=3.1",
        "numpy>=2.0",
        "orjson>=3.10",
        "plotly>=6",
        "polars>=2.2,<3",
        "pyarrow>=18",
        "scipy>=1.14",
    ],
    extras_require={
        "kafka": ["confluent-kafka>=2.10"],
        "gcp": ["apache-beam[gcp]"],
        "webhook": ["aiohttp>=3.12"],
        "test": ["aiohttp>=3.12", "hypothesis", "pandas", "playwright", "pytest", "xlsxwriter"],
        "lint": ["mypy", "ruff"],
        "benchmark": ["crowd-kit==1.4.2", "matplotlib", "psutil"],
    },
    entry_points={"console_scripts": ["crowdsift = crowdsift.pipeline.cli:main"]},
)
