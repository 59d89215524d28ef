"""What an archive holds, with its small text files, which a tar could not give later without being read again."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ..errors import UserError
from ..mapping import working_on
from .archives import TAR, read_members
from .objects import Blob

# Transcripts, tables, manifests and Kaldi's files.
TEXT = re.compile(r"\.(txt|[ct]sv|scp|ndjson|jsonl?(\.gz)?)$|(^|/)(text|segments|(utt|spk)2\w+)$", re.IGNORECASE)
# Common Voice's largest tables have several hundred megabytes.
MOST_TEXT_BYTES, MOST_TEXT_BYTES_IN_ALL = 1 << 30, 2 << 30


class ArchiveContents(NamedTuple):
    sizes: dict[str, int | None]  # By member. None for a link or a device.
    texts: dict[str, bytes]


def read_contents(archive: Blob, wanted: Collection[str] | None = None) -> ArchiveContents:
    """Of a zip, only the `wanted` members are fetched."""
    working_on("Listing", archive.container)
    contents, room, is_tar = ArchiveContents({}, {}), MOST_TEXT_BYTES_IN_ALL, bool(TAR.search(archive.container))
    try:
        for name, size, chunks in read_members(archive, wanted):
            contents.sizes[name] = size if chunks else None
            if chunks and size <= min(room, MOST_TEXT_BYTES) and (wanted or (is_tar and TEXT.search(name))):
                contents.texts[name] = b"".join(chunks)
                room -= size
    except FileNotFoundError:
        raise UserError(f"The archive {archive.container} is missing. Restore it.") from None
    return contents
