"""Decodes a sample whose bytes have passed their checksum, without copying its arrays.

A sample has seven small members. With tarfile, or with np.load, a sample of 3 s takes about 10% longer to decode.
"""

import io
import json
import math
import os
import threading
from collections.abc import Collection, Iterator
from functools import lru_cache
from tarfile import BLOCKSIZE
from typing import Any

import numpy as np
import soundfile

from ....manifests.audio.flac import decode_mono
from ...encoders.storage import RANGE_SUFFIX, from_members

TAR_NAME, TAR_SIZE = slice(0, 100), slice(124, 135)
NPY_HEADER_SIZE, NPY_HEADER_START = slice(8, 10), 10


def member_files(data: bytes, key: str, fields: Collection[str]) -> dict[str, bytes]:
    return _complete({field: bytes(content) for field, _, content in _members(data, key) if field in fields}, fields)


def audio_members(data: bytes, key: str) -> dict[str, bytes]:
    return {field: bytes(content) for field, encoding, content in _members(data, key) if encoding == "flac"}


def stored_members(data: bytes | bytearray, key: str, fields: Collection[str]) -> dict[str, Any]:
    """The named fields, with embeddings as they are stored. Nothing is unpickled."""
    decoded: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    for field, encoding, content in _members(data, key):
        if field.removesuffix(RANGE_SUFFIX) not in fields:
            continue
        if encoding == "npy":
            arrays[field] = _array(content)
        else:
            decoded[field] = json.loads(bytes(content)) if field == "json" else _audio(content)
    return _complete(decoded | {field: from_members(field, arrays) for field in arrays if field in fields}, fields)


def _complete(members: dict[str, Any], fields: Collection[str]) -> dict[str, Any]:
    if missing := set(fields) - members.keys():
        raise ValueError(f"its {min(missing)} member is missing")
    return members


def _members(data: bytes | bytearray, key: str) -> Iterator[tuple[str, str, memoryview]]:
    """The field, encoding and content of each that has this key."""
    start = 0
    while header := data[start : start + BLOCKSIZE]:
        start, size = start + BLOCKSIZE, int(header[TAR_SIZE], 8)
        member_key, _, rest = header[TAR_NAME].rstrip(b"\0").decode().partition(".")
        if member_key == key:
            field, _, encoding = rest.partition(".")
            yield field, encoding, memoryview(data)[start : start + size]
        start += BLOCKSIZE * math.ceil(abs(size) / BLOCKSIZE)


def _audio(content: memoryview) -> np.ndarray:
    # FFmpeg is quicker, but takes the GIL again for each block: in another thread, it would wait for the training loop.
    if threading.current_thread() is threading.main_thread() or not hasattr(os, "memfd_create"):
        return decode_mono(bytes(content))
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
