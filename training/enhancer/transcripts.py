"""Carries the inputs' transcripts along, so that the results build into a dataset with the same texts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...common.errors import UserError
from ...common.files import Location, address_of, without_credentials, write_bytes
from ...common.streams.objects import in_threads
from ...recipes.corpora.tree import walk
from .input_folders import location_of, transcripts_among


def transcripts_to_carry(inputs: Sequence[Location], out: Location) -> dict[Location, bytes]:
    """Those that `out` lacks, by their places in it. Nothing tells an earlier copy, so no other text is replaced."""
    pairs = [pair for given in inputs for pair in _pair_transcripts(given, out)]
    texts: dict[Location, bytes] = {}
    for (source, copy), (text, present) in zip(pairs, in_threads(_read_both, pairs), strict=True):
        if texts.get(copy, present) not in (None, text):
            raise UserError(
                f"{copy} would be overwritten by another text, from {without_credentials(source)}. "
                "Choose another --out, or remove one of them."
            )
        if present is None:
            texts[copy] = text
    return texts


def carry_transcripts(inputs: Sequence[Location], out: Location) -> None:
    in_threads(lambda copy: write_bytes(*copy), list(transcripts_to_carry(inputs, out).items()))


def _pair_transcripts(given: Location, out: Location) -> Iterator[tuple[Location, Location]]:
    if given.is_dir():
        for file in transcripts_among(list(walk(address_of(given)))):
            yield (source := location_of(file, given)), out / os.path.relpath(str(source), str(given))
    elif isinstance(given, Path) or "?" not in str(given):  # A signed URL gives only its own object.
        with suppress(PermissionError):  # So may a role.
            beside = (given.with_suffix(suffix) for suffix in (".txt", ".TXT"))
            if transcript := next((path for path in beside if path != given and path.is_file()), None):
                yield transcript, out / transcript.name


def _read_both(pair: tuple[Location, Location]) -> tuple[bytes, bytes | None]:
    source, copy = pair
    return source.read_bytes(), copy.read_bytes() if copy.exists() else None
