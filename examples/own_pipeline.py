"""crowdsift as one step of your own Beam pipeline.

python examples/own_pipeline.py answers.jsonl labels [Beam's options]
"""

import json
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from crowdsift.transforms import AggregateAnswers

source, prefix, *beam_args = sys.argv[1:]

with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
    results = pipeline | beam.io.ReadFromText(source) | AggregateAnswers(confidence=0.9)
    _ = (
        results.decisions
        | "Trusted" >> beam.Filter(lambda row: row["status"] in ("decided", "gold"))
        | "AsJson" >> beam.Map(lambda row: json.dumps({"id": row["task"], "label": row["label"]}))
        | beam.io.WriteToText(prefix, ".jsonl", shard_name_template="")
    )
    _ = (
        results.workers
        | "Spammers" >> beam.Filter(lambda row: row["verdict"] == "spammer")
        | "Show" >> beam.Map(lambda row: print(row["worker"], row["reason"]))
    )
