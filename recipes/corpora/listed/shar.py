"""A folder in Lhotse's Shar format: shards of cuts, each beside a tar that holds their audio."""

import os
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ....common.errors import UserError
from ....common.streams.archives import ANY_AUDIO, explaining_damage
from ....common.streams.objects import Blob, in_threads, open_container
from ....common.streams.tree import Tree
from ..base import Skip
from .cuts import read_entries
from .source import Packed

SHARD = re.compile(r"(?P<field>[^.]+)(?:\.(?P<number>\d+))?\.(?P<kind>tar|jsonl)(?:\.gz)?")
Shard = dict[tuple[str, str], str]  # Locations, by field and kind.
CUTS, AUDIO = ("cuts", "jsonl"), ("recording", "tar")


def find_shards(folder: str, tree: Tree) -> dict[int, Shard]:
    shards: dict[int, Shard] = defaultdict(dict)
    for entry in tree.entries(folder):
        if name := SHARD.fullmatch(entry.name):
            shard = shards[int(name["number"] or -1)]
            if (other := shard.setdefault((name["field"], name["kind"]), entry.path)) != entry.path:
                raise UserError(f"{other} and {entry.path} are the same part of a Shar folder. Keep one.")
    shards = {number: shard for number, shard in sorted(shards.items()) if CUTS in shard or AUDIO in shard}
    if not shards:
        raise UserError(
            f"{folder} is not a file, nor a Shar folder with cuts.000000.jsonl.gz and recording.000000.tar. "
            "Correct the source's `path`, or `root`."
        )
    for shard in shards.values():
        if AUDIO not in shard:
            raise UserError(f"{shard[CUTS]} has no recording tar of its number beside it. Restore that.")
        if CUTS not in shard:
            raise UserError(f"{shard[AUDIO]} has no cuts of its number beside it. Restore them.")
    return shards


def gaps(shards: dict[int, Shard]) -> list[Skip]:
    """No error, since jobs that write side by side may leave numbers out. Nothing shows a missing last shard."""
    pairs = pairwise(number for number in shards if number >= 0)
    return [Skip(f"cuts.{before + 1:06d}.jsonl.gz", "missing_shard") for before, after in pairs if after > before + 1]


def read_shar(shards: dict[int, Shard], tree: Tree) -> Iterator[tuple[str, dict[str, Any]]]:
    """The cuts, with the audio's place in its tar as their source."""
    tars = list(tree.blobs(shard[AUDIO] for shard in shards.values()).values())
    if inner := next((tar for tar in tars if tar.member), None):
        raise UserError(f"{inner.location} is a tar in an archive. Unpack {inner.container}.")
    tree.fetch_ahead(path for shard in shards.values() for (_, kind), path in shard.items() if kind == "jsonl")
    for shard, suffix in zip(shards.values(), in_threads(_audio_suffix, tars), strict=True):
        further: dict[str, dict[str, Any]] = defaultdict(dict)  # Fields that were added later have files of their own.
        for (field, kind), path in shard.items():
            for _, entry in read_entries(path, tree) if kind == "jsonl" and field != "cuts" else ():
                further[str(entry.get("cut_id"))] |= {field: entry[field]} if field in entry else {}
        for place, cut in read_entries(shard[CUTS], tree):
            match cut:
                case {"id": name, "recording": {"sources": [{"type": "shar"} as source]}}:
                    stem = posixpath.normpath(f"/{name}").lstrip("/")
                    source |= {"type": "file", "source": Packed.at(shard[AUDIO], stem + ANY_AUDIO, stem + suffix)}
                    if isinstance(custom := cut.get("custom") or {}, dict):
                        cut["custom"] = custom | further.get(str(name), {})
            yield place, cut


def _audio_suffix(tar: Blob) -> str:
    """A shard has one format, which its first header shows."""
    with (
        open_container(tar, is_read_whole=False) as file,
        explaining_damage(tar.container),
        tarfile.open(fileobj=file, mode="r|*", bufsize=tarfile.BLOCKSIZE) as archive,
    ):
        return os.path.splitext(first.name)[1] if (first := archive.next()) else ""
