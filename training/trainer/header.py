"""The JSON header of a checkpoint, which is read without torch.

It holds two checksums: `tensors_sha256`, of all that follows it in the file, and `header_sha256`, of the header itself
with that value as zeros. So every bit is covered, and a header is checked without reading the tensors.
"""

import hashlib
import json
import math
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from safetensors import SafetensorError

from ...common.errors import UserError
from ...common.files import Location

# Older formats have fewer config keys, whose defaults hold. 1 and 2 have no checksums, and a run of 1 cannot continue.
FORMAT_VERSION = 4
HEADER_KEY = "noisemill"
LENGTH_BYTES, MOST_HEADER_BYTES = 8, 1 << 24  # A safetensors file starts with the length of its header.
HEADER_BUFFER_BYTES = 1 << 16  # At a URL, the default would fetch 50 MB.
ID_DIGITS = 12
BLANKS = {"header_sha256": "0" * 64, "tensors_sha256": "f" * 64}


class Header(NamedTuple):
    values: dict[str, Any]
    tensors_sha256: str | None  # If its format has one.
    num_values: int  # In all its tensors.


def read_values(path: Location, file: IO[bytes]) -> Header:
    """Leaves `file` at the first tensor. Call it within `explain_damage`."""
    head = file.read(LENGTH_BYTES)
    if (length := int.from_bytes(head, "little")) > MOST_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes")
    head += file.read(length)
    entries = json.loads(head[LENGTH_BYTES:].decode())
    values = json.loads(entries.pop("__metadata__")[HEADER_KEY])
    version, tensors_sha256 = values.pop("format_version"), None
    # Not by the version alone: one flipped bit makes a 3 a 2.
    if version in (3, FORMAT_VERSION) or BLANKS.keys() & values.keys():
        stated, tensors_sha256 = values.pop("header_sha256"), values.pop("tensors_sha256")
        if hashlib.sha256(head.replace(stated.encode(), BLANKS["header_sha256"].encode(), 1)).hexdigest() != stated:
            raise ValueError("the checksum of its header differs")
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format {version}, and this noisemill reads 1 to {FORMAT_VERSION}. Upgrade it.")
    size = len(head) + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if file.seek(0, os.SEEK_END) != size:
        raise ValueError(f"it is not the {size:,} bytes that were written")
    file.seek(len(head))
    return Header(values, tensors_sha256, sum(math.prod(entry["shape"]) for entry in entries.values()))


def weights_id(path: Location) -> str:
    """The start of its tensors' checksum, which no move or copy changes."""
    with explain_damage(path), path.open("rb", HEADER_BUFFER_BYTES) as file:
        return (read_values(path, file).tensors_sha256 or hashlib.sha256(file.read()).hexdigest())[:ID_DIGITS]


@contextmanager
def explain_damage(path: Location) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, LookupError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        cause = textwrap.shorten(str(error), 160)
        raise UserError(f"{path} is damaged, or is not a noisemill checkpoint ({cause}). Restore it.") from None
