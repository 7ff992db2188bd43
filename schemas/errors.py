"""The one error that users are meant to read."""


class InputError(ValueError):
    """Bad usage or unusable input. The command prints the message and exits with status 2."""
