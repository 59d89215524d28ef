"""Gives the sources' further columns their names and types, and applies each source's `keep`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from ....common.errors import UserError
from ....manifests.audio.measures import DNSMOS_MEASURES, MEASURES
from ....manifests.clip_table import FACTS, clip_table, table_of
from ....manifests.clips import Clip
from ....manifests.scan import ScannedSource
from ....manifests.screening.rules import drop, name_of
from ....recipes.corpora.base import BaseSource, Listing
from ....recipes.corpora.cells import Value, converter
from ....recipes.filters import OWN_PREFIX, matching
from ...dataset.storage.shards import INDEX_COLUMNS, NOISE_PREFIX, ROOM_PREFIX

Listings = Sequence[tuple[BaseSource, Listing]]
MOST_COLUMNS = 200  # Each is in every sample's JSON.
PREFIXES = {"noise": NOISE_PREFIX, "rir": ROOM_PREFIX}
# Beside the index's and the filters': the keys of the manifests and of export, and the subsets of an evaluation.
OUR_NAMES = frozenset(
    {*INDEX_COLUMNS, *FACTS.names, *MEASURES, *DNSMOS_MEASURES}
    | {"sha256", "file_sha256", "copy_of", "silences_s", "segment", "snr_over", "target", "speech", "noises", "rir"}
    | {"babble", "talker", "enrolment", "snr", "reverb"}
)


def settle_columns(listings: Listings) -> None:
    """Changes the listings' files, so that a name has one meaning and one type throughout the dataset."""
    given = [sorted({name for file in listing.files for name in file.columns}) for _, listing in listings]
    renamings: dict[str, dict[str, str]] = {}
    taken = set(OUR_NAMES)
    # Noises and rooms first, since their names in the index are not free for speech.
    for (source, _), names in sorted(
        zip(listings, given, strict=True), key=lambda entry: entry[0][0].role not in PREFIXES
    ):
        if prefix := PREFIXES.get(source.role):
            ours = OUR_NAMES | {name.removeprefix(prefix) for name in OUR_NAMES}
            renamings[source.name] = _free_names(source, names, ours)
            taken.update(prefix + name for name in renamings[source.name].values())
        else:
            renamings[source.name] = _free_names(source, names, taken)
    values: dict[str, list[Value]] = defaultdict(list)
    for source, listing in listings:
        for old, new in renamings[source.name].items():
            values[new] += (file.columns.get(old) for file in listing.files)
    convert = {name: converter(cells) for name, cells in values.items()}
    for source, listing in listings:
        if renamed := renamings[source.name].items():
            listing.files = [
                replace(file, columns={new: convert[new](file.columns.get(old)) for old, new in renamed})
                for file in listing.files
            ]


def _free_names(source: BaseSource, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    if len(names) > MOST_COLUMNS:
        raise UserError(
            f"Source {source.name} has {len(names):,} further columns, and the most is {MOST_COLUMNS}. "
            "Remove some, or list them in its ignore_columns."
        )
    free = {}
    for name in names:
        free[name] = name
        while free[name] in taken or (free[name] != name and free[name] in names):
            free[name] = OWN_PREFIX + free[name]
    return free


def check_keep(source: BaseSource, listing: Listing) -> None:
    """On no rows, so that a mistake does not wait for the scan."""
    if source.keep is not None:
        measures = () if source.role == "rir" else (*MEASURES, *DNSMOS_MEASURES)
        known = pa.schema([*FACTS, *((name, pa.float64()) for name in measures)])
        matching(table_of([file.columns for file in listing.files], known)[:0], source.keep, _key(source))


def keep_only(scanned: ScannedSource) -> ScannedSource:
    """What meets the source's `keep`. The rest is named under `not_kept`."""
    source = scanned.source
    if source.keep is None:
        return scanned
    segments, table = clip_table(scanned.clips)
    unwanted: dict[int, list[Clip]] = defaultdict(list)
    for (number, segment), is_met in zip(segments, matching(table, source.keep, _key(source)), strict=True):
        if not is_met:
            unwanted[number].append(segment)
    clips, names = [], []
    for number, clip in enumerate(scanned.clips):
        if left := drop(clip, unwanted[number]):
            clips.append(left)
        names += [name_of(segment, clip) for segment in unwanted[number]] if left else [clip.name]
    if not clips:
        first = table[:1].to_pylist()[0]
        named = ", ".join(f"{name} = {value!r}" for name, value in first.items() if name in source.keep.lower())
        raise UserError(
            f"{_key(source)}: `{source.keep}` leaves nothing of its {len(scanned.clips):,} files. The first has "
            f"{named or 'no column that it names'}. Correct the filter, or remove the source."
        )
    paths = sorted(name.removeprefix(f"{source.name}/") for name in names)
    return replace(scanned, clips=clips, skipped=scanned.skipped | ({"not_kept": paths} if paths else {}))


def _key(source: BaseSource) -> str:
    return f"Source {source.name}, keep"
