"""The pipeline of a run on one machine, on DirectRunner's FnApiRunner."""

import argparse
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from crowdsift.inference.engine import Outcome, Step
from crowdsift.pipeline.job import Job
from crowdsift.schemas.errors import InputError
from crowdsift.transforms.in_order import AggregateInOrder

# Beam copies every DoFn by pickling it, which open files and connections do not survive.
_ENDS: dict[str, Any] = {}


def run_pipeline(job: Job, steps: Iterable[Step], deliver: Callable[[Outcome], None]) -> None:
    """A straight chain, which Beam fuses: each step is delivered before the next is run."""
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    options = PipelineOptions(list(job.beam_args))
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers, direct.direct_running_mode = 1, "in_memory"
    _ENDS.update(steps=steps, deliver=deliver)
    # The name DirectRunner would first try to download Prism.
    pipeline = beam.Pipeline(FnApiRunner(), options)
    _ = (
        pipeline
        | "Start" >> beam.Impulse()
        | "Read" >> beam.FlatMap(_read)
        | "Aggregate" >> AggregateInOrder(job.settings)
        | "Write" >> beam.Map(_write)
    )
    try:
        pipeline.run().wait_until_finish()
    except InputError as error:
        raise InputError(str(error).partition(" [while running")[0]) from None
    finally:
        _ENDS.clear()


def check_beam_args(args: Sequence[str]) -> None:
    """Beam ignores an option that it does not know, which would hide a mistyped one of ours."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    if unknown := parser.parse_known_args(args)[1]:
        name = unknown[0].partition("=")[0]
        raise InputError(f"{name} is not an option of crowdsift or of Beam. See --help")


def _read(_: bytes) -> Iterator[Step]:
    yield from _ENDS["steps"]


def _write(outcome: Outcome) -> None:
    _ENDS["deliver"](outcome)
