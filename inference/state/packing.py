"""State as versioned bytes: a JSON tree, then the arrays and tables that it points to.

Only classes marked `stored` can be built from bytes, so loading runs no foreign code. Their
tags and field names are the format: a change to one needs a new VERSION and a migration. So does
a change to what the model decides, since a replayed journal is trusted to give the same rows.
"""

import io
import struct
import zlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import orjson
import polars as pl

from crowdsift.inference.columnar.arrays import constant, is_constant
from crowdsift.schemas.errors import InputError

VERSION = 2
_MAGIC = b"crowdsift"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sHIQ")  # magic, version, checksum, length of the tree
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}

T = TypeVar("T", bound=type)


def stored(tag: str) -> Callable[[T], T]:
    """Allow a dataclass in packed state. Fields with `init=False` are caches, and are left out.

    If it has a method `for_storage`, what that returns is packed in its place.
    """

    def register(cls: T) -> T:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def pack(value: object) -> bytes:
    return b"".join(pack_in_parts(value))


def pack_in_parts(value: object) -> list[Any]:
    """The same bytes without a copy. The parts are valid only until `value` changes."""
    blobs: list[Any] = []
    tree = orjson.dumps([_describe(value, blobs), [len(blob) for blob in blobs]])
    checksum = zlib.crc32(tree)
    for blob in blobs:
        checksum = zlib.crc32(blob, checksum)
    return [_HEADER.pack(_MAGIC, VERSION, checksum, len(tree)), tree, *blobs]


def version_of(data: bytes) -> int:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise InputError("the saved state is damaged: it does not start as crowdsift's state does")
    return _HEADER.unpack_from(data)[1]


def unpack(data: bytes) -> Any:
    """What was packed, by this release or an earlier one, as this release's classes."""
    construct = _constructor(version_of(data))
    _, _, checksum, tree_length = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise InputError("the saved state is damaged: its checksum does not match")
    tree, lengths = orjson.loads(body[:tree_length])
    blobs, start = [], tree_length
    for length in lengths:
        blobs.append(body[start : start + length])
        start += length
    return _build(tree, blobs, construct)


def layout() -> dict[str, list[str]]:
    """Each imported record's tag and fields."""
    return {tag: [x.name for x in fields(cls) if x.init] for tag, cls in _CLASSES.items()}


def instance(name: str, parts: dict[str, Any]) -> Any:
    return _CLASSES[name](**parts)


def _constructor(version: int) -> Callable[[str, dict[str, Any]], Any]:
    if version == VERSION:
        return instance
    # It imports the stored classes, which import this module.
    from crowdsift.inference.state.migrations import CONSTRUCTORS

    if version not in CONSTRUCTORS:
        raise InputError(f"the saved state has format {version}; this release reads 1 to {VERSION}")
    return CONSTRUCTORS[version]


def _describe(value: Any, blobs: list[Any]) -> Any:
    def blob(content: Any) -> int:
        blobs.append(content)
        return len(blobs) - 1

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if is_constant(value):
            return ["constant", _describe(value[:1].copy(), blobs), len(value)]
        case np.ndarray():
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return ["array", value.dtype.str, value.shape, blob(content)]
        case pl.Series():
            return ["series", _describe(value.to_frame(), blobs)]
        case pl.DataFrame():
            # The oldest level writes only the strings in use, not the buffers that they share.
            stream = value.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
            return ["frame", blob(stream.getvalue())]
        case list() | tuple():
            return ["list", [_describe(item, blobs) for item in value]]
        case dict():
            return ["dict", {key: _describe(item, blobs) for key, item in value.items()}]
    if hasattr(value, "for_storage"):
        value = value.for_storage()
    parts = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return ["object", _TAGS[type(value)], _describe(parts, blobs)]


def _build(node: Any, blobs: list[memoryview], construct: Callable[..., Any]) -> Any:
    match node:
        case ["constant", cell, length]:
            cell = _build(cell, blobs, construct)
            return constant(cell[0], length, cell.dtype)
        case ["array", dtype, shape, blob]:
            return np.frombuffer(blobs[blob], dtype).reshape(shape).copy()
        case ["series", frame]:
            return _build(frame, blobs, construct).to_series()
        case ["frame", blob]:
            return pl.read_ipc_stream(io.BytesIO(blobs[blob]))
        case ["list", items]:
            return [_build(item, blobs, construct) for item in items]
        case ["dict", items]:
            return {key: _build(item, blobs, construct) for key, item in items.items()}
        case ["object", name, parts]:
            return construct(name, _build(parts, blobs, construct))
    return node
