"""Kafka's client settings. A job says where its secrets are, and whoever connects reads them."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from crowdsift.pipeline.readers.files import open_input
from crowdsift.schemas.errors import InputError

_REFERENCE = re.compile(r"\$\{(env|file|secret):(.+)\}", re.DOTALL)
# A setting about security counts as a secret unless it is known not to be one, so that a new or
# misspelt one is safe too.
_SENSITIVE = re.compile(r"sasl|ssl|https|auth|pas+w|phrase|secret|token|credential|jaas|key")
_PUBLIC = re.compile(
    r".*[._](location|file|mechanisms?|username|principal|keytab|algorithm|method|scope|id|seconds"
    r"|type|suites|list|providers|stores|verification|jwt|relogin|service\.name|endpoint\.url"
    r"|(ca|certificate)\.pem|claim\.(aud|iss|sub))"
)


class MissingInputError(InputError):
    """A file, variable or secret that is not to be had here. A cluster's workers may have it."""


@dataclass(frozen=True)
class KafkaSettings:
    """`options` win over those in `file`. A value may be a reference, such as `${env:NAME}`."""

    file: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(file: str | None, lines: Iterable[str]) -> "KafkaSettings":
        """From the command line. Paths are made absolute, since a worker has another folder."""
        options = {key: _with_absolute_path(value) for key, value in _parse(lines).items()}
        if file and _is_pipe(file):  # it can be read only once, and only here
            return KafkaSettings(None, _parse(_read(file).splitlines()) | options)
        return KafkaSettings(_absolute(file) if file else None, options)

    def resolve(self) -> dict[str, str]:
        """The values themselves. They are for the client, and must be kept nowhere else."""
        given = _parse(_read(self.file).splitlines()) if self.file else {}
        return {key: _resolve(key, value) for key, value in {**given, **self.options}.items()}

    def refuse_secrets(self) -> None:
        """Call this before the settings go into a graph that leaves the process."""
        for key, value in self.options.items():
            reference = _REFERENCE.fullmatch(value)
            if reference and reference[1] == "secret":
                _managed_secret(key, reference[2])  # it must be a name, and not the value
            if not reference and _is_secret(key.lower()):
                raise InputError(
                    f"the value of {key} would be stored in the job's graph. Say where the workers"
                    f" find it instead: --kafka-option '{key}=${{env:NAME}}', or ${{file:PATH}} or"
                    " ${secret:SPEC} in the same single quotes, or --kafka-config with a file that"
                    " they can read"
                )


def _is_secret(key: str) -> bool:
    return bool(_SENSITIVE.search(key)) and not _PUBLIC.fullmatch(key)


def _parse(lines: Iterable[str]) -> dict[str, str]:
    pairs = [line.partition("=") for line in map(str.strip, lines) if line[:1] not in "#"]
    # With another separator, a password that holds a = would become part of the key.
    if not all(equals and re.fullmatch(r"[\w.-]+\s*", key) for key, equals, _ in pairs):
        # The line is not quoted, since it may be a secret.
        raise InputError("each Kafka setting must be written as KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _resolve(key: str, value: str) -> str:
    if not (reference := _REFERENCE.fullmatch(value)):
        return value
    kind, place = reference.groups()
    if kind == "secret":
        try:
            return _managed_secret(key, place).get_str().rstrip("\r\n")
        except RuntimeError as error:  # how Beam says that it could not fetch it
            raise MissingInputError(f"{key}: {error}") from None
        except UnicodeError:
            raise InputError(f"the secret for {key} is not UTF-8 text") from None
    if kind == "file":
        return _read(place).rstrip("\r\n")
    if place not in os.environ:
        raise MissingInputError(f"{key} needs the environment variable {place}, which is not set")
    return os.environ[place]


def _managed_secret(key: str, spec: str) -> Any:
    from apache_beam.utils.secret import Secret  # slow, and the other kinds do without it

    try:
        return Secret.parse_secret_option(spec)
    except (TypeError, ValueError):  # Beam's message quotes the text, which may be the secret
        raise InputError(
            f"{key} must name its secret as Beam does, such as"
            " ${secret:type:GcpSecret;version_name:projects/P/secrets/S/versions/latest}"
        ) from None


def _read(path: str) -> str:
    try:
        with open_input(path) as file:
            return file.read().decode("utf-8-sig")
    except InputError as error:
        raise MissingInputError(str(error)) from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def _is_pipe(path: str) -> bool:
    is_descriptor = path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _with_absolute_path(value: str) -> str:
    reference = _REFERENCE.fullmatch(value)
    return f"${{file:{_absolute(reference[2])}}}" if reference and reference[1] == "file" else value


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)
