"""Find inputs, open them, and tell their formats apart."""

import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

from crowdsift.pipeline.readers.options import ReadOptions
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.json_lines import BYTE_ORDER_MARK
from crowdsift.schemas.limits import MAX_RECORD_BYTES

BLOCK_BYTES = 12 * 2**20
HEAD_BYTES = 2**16
TEXT_FORMATS = ("csv", "tsv", "jsonl", "json")

_MAGIC = {
    b"PAR1": "parquet",
    b"Obj\x01": "avro",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}


def expand_inputs(patterns: Sequence[str]) -> list[str]:
    """Each pattern's files, in sorted order. A file named twice is read once."""
    paths = []
    for pattern in patterns:
        if os.path.isdir(pattern):
            example = os.path.join(pattern, "*.csv")
            raise InputError(f"{pattern} is a folder. Name its files, such as '{example}'")
        if pattern == "-" or os.path.exists(pattern):
            matches = [pattern]
        elif _is_remote(pattern):
            with _remote_files(pattern) as remote:
                matches = [found.path for found in remote.match([pattern])[0].metadata_list]
        else:
            matches = list(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        if not matches:
            raise InputError(f"{pattern}: no such file")
        paths += sorted(matches)
    return list(dict.fromkeys(paths))


@contextmanager
def open_input(path: str) -> Iterator[io.BufferedReader]:
    """The input's bytes, unzipped. Whatever makes it unusable is raised with its name."""
    with naming(path), ExitStack() as stack:
        try:
            raw: Any
            if _is_remote(path):
                with _remote_files(path) as remote:
                    raw = remote.open(path, compression_type="uncompressed")
            else:
                raw = (
                    io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path)
                )
            stream = stack.enter_context(io.BufferedReader(raw, HEAD_BYTES))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                unzipped: Any = gzip.GzipFile(fileobj=stream)
                stream = stack.enter_context(io.BufferedReader(unzipped, HEAD_BYTES))
            yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot be read: {getattr(error, 'strerror', '') or error}") from None


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Put the input's name in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source_name(path)}: {error}") from None
    except UnicodeError as error:
        raise InputError(
            f"{source_name(path)}: not {getattr(error, 'encoding', 'valid').upper()} text. "
            "Name the encoding with --encoding, such as cp1252 or utf-16"
        ) from None


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def detect_format(path: str, head: bytes, options: ReadOptions) -> str:
    """The format that the user named, or else the one that the first bytes and the name show."""
    if options.input_format:
        return options.input_format
    if head[:4] in _MAGIC:
        return _MAGIC[head[:4]]
    suffix = PurePath(path.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix in (".parquet", ".avro", ".xlsx", ".xls") and head:
        raise InputError(f"does not start as a {suffix} file does. Try --input-format")
    text = head.decode(options.encoding, errors="replace").lstrip("\ufeff \t\r\n")
    if suffix in (".jsonl", ".ndjson"):
        return "json" if re.match(r"\[\s*\{|\{\s*\n\s+\"", text) else "jsonl"
    if re.match(r"\[\s*[{\]]|\{[^}\n]*\n\s*\"", text):
        return "json"
    return "jsonl" if text.startswith("{") or (text and suffix == ".json") else "csv"


def text_blocks(
    stream: io.BufferedReader, options: ReadOptions, whole_lines: bool = True
) -> Iterator[bytes]:
    """The text as blocks of UTF-8 lines. Of an overlong line, just enough is kept to refuse it."""
    bare_returns = re.match(rb"[^\r\n]*\r+[^\r\n]", stream.peek(HEAD_BYTES))
    reader: Any = stream
    if bare_returns or not options.is_utf8:
        reader = io.TextIOWrapper(stream, options.encoding)
    mark = BYTE_ORDER_MARK
    while block := reader.read(BLOCK_BYTES):
        if whole_lines:
            newline = "\n" if isinstance(block, str) else b"\n"
            block += reader.readline(MAX_RECORD_BYTES + 1)
            if not block.endswith(newline):
                while (rest := reader.readline(BLOCK_BYTES)) and not rest.endswith(newline):
                    pass
                block += newline
        yield (block.encode() if isinstance(block, str) else block).removeprefix(mark)
        mark = b""


def _is_remote(path: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+://", path) is not None


@contextmanager
def _remote_files(path: str) -> Iterator[Any]:
    from apache_beam.io.filesystems import FileSystems  # slow, and local files do without it

    try:
        yield FileSystems
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach {path}: {error}") from None
