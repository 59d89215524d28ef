"""Decodes a sample whose bytes have passed their checksum, without copying its arrays.

A sample has seven small members, so tarfile's and NumPy's own header checks would slow the loader.
"""

import io
import json
import math
import os
from collections.abc import Collection, Iterator
from functools import lru_cache
from tarfile import BLOCKSIZE
from typing import Any

import numpy as np
import soundfile

from ..encoders.storage import RANGE_SUFFIX, as_floats, from_members

TAR_NAME, TAR_SIZE = slice(0, 100), slice(124, 135)
NPY_HEADER_SIZE, NPY_HEADER_START = slice(8, 10), 10


def decode_members(data: bytes, key: str, fields: Collection[str]) -> dict[str, Any]:
    """The named fields, with embeddings as floats. Arrays may be read-only views of `data`. Nothing is unpickled."""
    return {field: as_floats(own) for field, own in stored_members(data, key, fields).items()}


def stored_members(data: bytes, key: str, fields: Collection[str]) -> dict[str, Any]:
    """The same, with embeddings as they are stored."""
    decoded: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    for name, content in _members(data):
        own_key, _, rest = name.partition(".")
        field, _, encoding = rest.partition(".")
        if own_key != key or field.removesuffix(RANGE_SUFFIX) not in fields:
            continue
        if encoding == "npy":
            arrays[field] = _array(content)
        else:
            decoded[field] = json.loads(bytes(content)) if field == "json" else _audio(content)
    decoded |= {field: from_members(field, arrays) for field in arrays if field in fields}
    if missing := set(fields) - decoded.keys():
        raise ValueError(f"its {min(missing)} member is missing")
    return decoded


def _members(data: bytes) -> Iterator[tuple[str, memoryview]]:
    start = 0
    while header := data[start : start + BLOCKSIZE]:
        start, size = start + BLOCKSIZE, int(header[TAR_SIZE], 8)
        yield header[TAR_NAME].rstrip(b"\0").decode(), memoryview(data)[start : start + size]
        start += BLOCKSIZE * math.ceil(abs(size) / BLOCKSIZE)


def _audio(content: memoryview) -> np.ndarray:
    if not hasattr(os, "memfd_create"):
        return soundfile.read(io.BytesIO(content), dtype="float32")[0]
    # From a Python object, libsndfile would wait for the GIL on each of its many small reads.
    with open(os.memfd_create("flac"), "r+b") as file:
        file.write(content)
        file.seek(0)
        return soundfile.read(os.dup(file.fileno()), dtype="float32")[0]  # It closes what it is given.


def _array(content: memoryview) -> np.ndarray:
    start = NPY_HEADER_START + int.from_bytes(content[NPY_HEADER_SIZE], "little")
    shape, dtype = _layout(bytes(content[:start]))
    return np.frombuffer(content[start:], dtype).reshape(shape)


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(file := io.BytesIO(header))
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if is_fortran or (dtype.kind != "f" and dtype != np.uint8):
        raise ValueError("one of its embeddings is not a plain array of floats or bytes")
    return shape, dtype
