"""JSON records as columns: flat lines in bulk, and the rest one at a time."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import polars as pl

from crowdsift.schemas.checking import row_numbers
from crowdsift.schemas.limits import MAX_NESTING, MAX_RECORD_BYTES
from crowdsift.schemas.records import Parsed, merge_parsed, parse_dicts, unique_names
from crowdsift.schemas.rejection import Refusal

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
NOT_UTF8 = "not UTF-8 text. Name the encoding with --encoding, such as cp1252 or utf-16"
TOO_LONG = f"the record is longer than {MAX_RECORD_BYTES // 2**20} MB"

_BULK_BYTES = 2**16  # below this, Polars' fixed costs outweigh its speed
_SAMPLES = 32
_MOST_KEYS = 40
_PLAIN_KEY = re.compile(r"[\w .:-]{1,64}")
_LONG_NUMBER = re.compile(rb"[0-9]{19}")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# Values that Polars turns into the same text as `value_text` does.
_PLAIN_VALUE = (
    r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})*"'
    r"|(?:0|-?[1-9][0-9]{0,17})(?:\.[0-9]+)?|true|false|null"
)


def load_json(text: bytes) -> Any:
    """One JSON value, with exact integers. Raises ValueError with a reason fit for users."""
    if len(text) > 2 * MAX_NESTING and _too_deep(text):
        raise ValueError(f"the JSON is nested more than {MAX_NESTING} deep")
    try:
        if not _LONG_NUMBER.search(text):  # orjson rounds integers beyond 64 bits
            return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # Python's own parser also takes the NaN that Python writes.
    try:
        return json.loads(text.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at {place}") from None


def load_objects(
    texts: Sequence[bytes], lines: Sequence[int]
) -> tuple[list[dict[str, Any]], list[int], list[Refusal]]:
    """The JSON objects among `texts`, their lines, and a refusal for each other text."""
    records, kept, refusals = [], [], []
    for text, line in zip(texts, lines, strict=True):
        try:
            if len(text) > MAX_RECORD_BYTES:
                raise ValueError(TOO_LONG)
            record = load_json(text)
            if type(record) is not dict:
                raise ValueError("not a JSON object")
        except ValueError as error:
            refusals.append(Refusal(line, str(error), text))
        else:
            records.append(record)
            kept.append(line)
    return records, kept, refusals


def filled_lines(block: bytes, first_line: int) -> tuple[list[bytes], list[int]]:
    """The lines that are not blank, and their numbers."""
    texts = block.split(b"\n")
    filled = [index for index, text in enumerate(texts) if text.strip()]
    return [texts[index] for index in filled], [first_line + index for index in filled]


def text_lines(block: bytes) -> pl.Series:
    """The block's lines. Raises Polars' ComputeError unless they are UTF-8."""
    # The extra line keeps Polars from taking the first bytes for a compressed file's.
    return pl.read_lines(b"\n" + block).to_series().slice(1)


def parse_json_lines(block: bytes, first_line: int, columns: Mapping[str, str]) -> Parsed:
    if len(block) >= _BULK_BYTES:
        try:
            texts = text_lines(block)
        except pl.exceptions.ComputeError:  # not UTF-8: narrow it down by halves
            if middle := block.rfind(b"\n", 0, len(block) // 2) + 1:
                second_line = first_line + block.count(b"\n", 0, middle)
                halves = [(block[:middle], first_line), (block[middle:], second_line)]
                return merge_parsed([parse_json_lines(*half, columns) for half in halves])
        else:
            return _parse_in_bulk(texts, row_numbers(first_line, len(texts)), columns, block)
    return _parse_each(*filled_lines(block, first_line), columns)


def parse_json_messages(
    messages: Sequence[bytes], lines: Sequence[int], columns: Mapping[str, str]
) -> Parsed:
    if sum(map(len, messages)) >= _BULK_BYTES:
        try:
            texts = pl.Series(messages, dtype=pl.Binary).cast(pl.String)
        except pl.exceptions.PolarsError:  # not UTF-8
            return _parse_each(messages, lines, columns)
        return _parse_in_bulk(texts, pl.Series("line", lines, pl.Int64), columns)
    return _parse_each(messages, lines, columns)


def _parse_each(texts: Sequence[bytes], lines: Sequence[int], columns: Mapping[str, str]) -> Parsed:
    records, kept, refusals = load_objects(texts, lines)
    parsed = parse_dicts(records, kept, columns)
    return parsed._replace(refusals=refusals + parsed.refusals)


def _parse_in_bulk(
    texts: pl.Series, lines: pl.Series, columns: Mapping[str, str], block: bytes | None = None
) -> Parsed:
    """Give Polars only the texts that a pattern proves flat, valid and free of unseen keys.

    `block` is the same texts as lines of a file, where a blank one is no fault.
    """
    keys = _usual_keys(texts)
    names = unique_names(tuple(keys), tuple(columns.items()))
    rest = pl.DataFrame({"text": texts, "line": lines})
    parts = []
    if names and len(keys) <= _MOST_KEYS:
        text = pl.col("text")
        is_plain = text.str.contains(_plain_object(keys)) & (
            text.str.len_bytes() <= MAX_RECORD_BYTES
        )
        is_plain_text = rest.lazy().select(is_plain).collect().to_series()
        plain, rest = rest.filter(is_plain_text), rest.filter(~is_plain_text)
        if plain.height:
            joined = plain["text"].str.join("\n")[0].encode() if rest.height or not block else block
            values = pl.read_ndjson(joined, schema=dict.fromkeys(names.values(), pl.String))
            fields = [values[key].alias(field) for field, key in names.items()]
            parts.append(Parsed(pl.DataFrame([*fields, plain["line"]]), [], keys))
    if block:
        rest = rest.filter(pl.col("text").str.contains(r"[^ \t\r\v\f]"))
    others = rest["text"].cast(pl.Binary).to_list()
    return merge_parsed([*parts, _parse_each(others, rest["line"].to_list(), columns)])


def _usual_keys(texts: pl.Series) -> list[str]:
    """The keys of a sample of the records, in the order that they are written."""
    sample = texts.gather_every(len(texts) // _SAMPLES + 1).cast(pl.Binary).to_list()
    keys: list[str] = []
    for record in load_objects(sample, range(len(sample)))[0]:
        place = 0
        for key in filter(_PLAIN_KEY.fullmatch, list(record)[: _MOST_KEYS + 1]):
            if key not in keys:
                keys.insert(place, key)
            place = keys.index(key) + 1
    return keys


def _plain_object(keys: Sequence[str]) -> str:
    """Any of the keys, in order. That rules out a repeat, which parsers settle differently."""
    pairs = [rf' *"{pl.escape_regex(key)}" *: *(?:{_PLAIN_VALUE}) *' for key in keys]
    tail = pairs.pop()
    for pair in reversed(pairs):
        tail = f"(?:{pair}|(?:{pair},)?{tail})"
    return rf"^ *\{{{tail}\}}[ \r\n]*$"


def _too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    others = bytes(set(range(256)) - set(b"[]{}"))
    brackets = np.frombuffer(_STRING.sub(b"", text).translate(None, others), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING)
