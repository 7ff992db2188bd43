"""The Flex Template's entry: Dataflow's launcher passes each parameter as --name=value.

A parameter is an option of `crowdsift run` with _ for -. It can be given only once, so one that
the command repeats is a list, split as a shell would. A switch is true or false.
"""

import argparse
import shlex
import sys

from crowdsift.pipeline.cli import main
from crowdsift.pipeline.commands.run import add_arguments


def command_line(parameters: list[str]) -> list[str]:
    add_arguments(command := argparse.ArgumentParser())
    defaults = vars(command.parse_args([]))
    template = argparse.ArgumentParser(allow_abbrev=False)
    for name, default in defaults.items():
        template.add_argument(
            f"--{name}", choices=("true", "false", "") if default is False else None
        )
    given, for_beam = template.parse_known_args(parameters)

    inputs, options = [], []
    for name, text in vars(given).items():
        option = "--" + name.replace("_", "-")
        if not text:  # a form sends its empty fields too
            continue
        if defaults[name] is False:
            options += [option] if text == "true" else []
            continue
        try:
            values = shlex.split(text) if isinstance(defaults[name], list) else [text]
        except ValueError as error:
            template.error(f"{name}: {error}")
        if name == "inputs":
            inputs = values
        else:
            options += [f"{option}={value}" for value in values]
    # The launcher only wants the job's graph, and starts the job itself.
    return ["run", *inputs, *options, *for_beam, "--no_wait_until_finish"]


if __name__ == "__main__":
    sys.exit(main(command_line(sys.argv[1:])))
