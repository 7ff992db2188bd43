"""How much of the default's accuracy comes from choosing its constants on the public sets.

Each family of sets is scored with the variant that did best on all the other families.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks import trials
from benchmarks.accuracy import scored
from crowdsift.inference import aggregate
from crowdsift.inference.workers import calibration, confusion, learner


def main() -> None:
    sets = trials.load("benchmark")
    # Sets such as ZC_in and ZC_us share their tasks, so they are left out together.
    families = np.array([name.partition("_")[0] for name in sets])
    plain, cells = confusion._PLAIN, learner._ANSWERS_PER_CELL
    variants, accuracy = list(product((True, False), (3, 6, 12), (0, 0.25, 1), (0, 0.4))), []
    for kinds, table, ease, votes in variants:
        learner._ANSWERS_PER_CELL = cells if kinds else np.inf
        confusion._PLAIN = replace(plain, table=table, class_ease=ease)
        calibration._VOTE_SHARE = votes
        accuracy.append([scored(aggregate(a).decisions, truth)[0] for a, truth in sets.values()])
    scores, held_out = np.array(accuracy), np.zeros(len(sets))
    for family in dict.fromkeys(families):
        best = scores[:, families != family].mean(axis=1).argmax()
        held_out[families == family] = scores[best, families == family]
        print(f"{family}: {held_out[families == family].mean():.4f} with {variants[best]}")
    means = scores.mean(axis=1)
    print(f"mean with each family left out: {held_out.mean():.4f}")
    for kinds in (True, False):
        chosen = means[[variant[0] == kinds for variant in variants]]
        print(f"variants with kinds={kinds}: {chosen.min():.4f} to {chosen.max():.4f}")


if __name__ == "__main__":
    main()
