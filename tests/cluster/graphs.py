"""What somebody who has a job's graph can read from it."""

import base64
import bz2
import re
import zlib
from contextlib import suppress


def revealed(proto):
    """The graph's bytes, then each pickle in them. Beam compresses these, then writes base64."""
    data = proto.SerializeToString()
    pickles = [
        _decoded(text) for text in re.findall(rb"(?:QlpoO|eN)[A-Za-z0-9+/]{16,}={0,2}", data)
    ]
    return b"\n".join([data, *pickles])


def _decoded(text):
    """The next field's bytes may look like base64 too, so whatever follows the end is ignored."""
    packed = base64.b64decode(text[: len(text) // 4 * 4])
    for decompressor in bz2.BZ2Decompressor(), zlib.decompressobj():
        with suppress(OSError, zlib.error):
            return decompressor.decompress(packed)
    return b""
