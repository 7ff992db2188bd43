"""What a user would run instead of us, each as a whole process: python peers.py NAME INPUT OUT"""

import json
import sys
import time
from collections import Counter


def crowd_kit(method: str, source: str, out: str) -> None:
    from crowdkit import aggregation

    getattr(aggregation, method)().fit_predict(read_with_pandas(source)).to_csv(out)


def read_with_pandas(source: str):
    import pandas as pd

    if source.endswith(".avro"):
        import fastavro

        with open(source, "rb") as file:
            table = pd.DataFrame(fastavro.reader(file))
    elif source.endswith(".jsonl"):
        table = pd.read_json(source, lines=True)
    else:
        table = pd.read_parquet(source) if source.endswith(".parquet") else pd.read_csv(source)
    table = table.rename(columns={"HITId": "task", "WorkerId": "worker", "Answer.label": "label"})
    if "question" in table and table["question"].notna().any():
        table["task"] += "/" + table["question"]
    return table


def in_memory(side: str, source: str, out: str) -> None:
    """Prints the seconds of the call alone, on a pandas table."""
    table = read_with_pandas(source)
    if side == "ours":
        from crowdsift.inference import aggregate as call
    else:
        from crowdkit.aggregation import DawidSkene

        call = DawidSkene().fit_predict
    started = time.perf_counter()
    call(table)
    print(time.perf_counter() - started)


def on_beam(side: str, source: str, out: str) -> None:
    """A user's own pipeline, with one dict for each answer."""
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    with beam.Pipeline(FnApiRunner()) as pipeline:
        answers = pipeline | beam.io.ReadFromText(source) | beam.Map(json.loads)
        if side == "ours":
            from crowdsift.transforms import AggregateAnswers

            decisions = (answers | AggregateAnswers()).decisions
            labels = decisions | beam.Map(lambda row: (row["task"], row["label"]))
        else:
            labels = (
                answers
                | beam.Map(lambda answer: (answer["task"], answer["label"]))
                | beam.GroupByKey()
                | beam.MapTuple(lambda task, votes: (task, Counter(votes).most_common(1)[0][0]))
            )
        _ = labels | beam.Map(json.dumps) | beam.io.WriteToText(out)


if __name__ == "__main__":
    program, *arguments = sys.argv[1:]
    {"crowd_kit": crowd_kit, "in_memory": in_memory, "on_beam": on_beam}[program](*arguments)
