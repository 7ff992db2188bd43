"""The Flex Template's entry: Dataflow's launcher passes each parameter as --name=value."""

import argparse
import sys

from crowdsift.pipeline.cli import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--inputs", required=True)
known, rest = parser.parse_known_args()
# The launcher only wants the job's graph, and starts the job itself.
sys.exit(main(["run", *known.inputs.split(), *rest, "--no_wait_until_finish"]))
