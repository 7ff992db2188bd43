"""For a pandas user who has been calling Crowd-Kit's `DawidSkene().fit_predict(answers)`.

python examples/from_crowd_kit.py answers.csv
"""

import sys

import pandas as pd

from crowdsift.inference import aggregate

# The same columns: task, worker and label. As text, so that 007 is not 7 and NA is a label.
answers = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)

results = aggregate(answers)
decisions = results.decisions.set_index("task")

labels = decisions["label"]  # what fit_predict returns
print(labels.to_csv())
print(decisions.nsmallest(5, "confidence")[["label", "confidence", "answers"]], file=sys.stderr)
print(results.workers["verdict"].value_counts(), file=sys.stderr)
