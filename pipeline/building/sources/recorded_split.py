"""A split as its dataset's records give it, with each clip's audio found in the sources by its contents."""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from ....common.errors import UserError
from ....common.wording import counted
from ....manifests.clips import ENHANCED_BY
from ....manifests.recordings import SourceRecording
from ....manifests.scan import ScannedSource, recording_of
from ....manifests.scan_cache import ScanEntry
from ....manifests.scan_jobs import scan_files
from ....manifests.screening.rules import Screening
from ....manifests.splits.splitting import Split, Splitting, by_merged_group
from ....recipes.corpora.base import BaseSource, Listing, Pair, StoredSource, Workspace
from ....recipes.schema import GROUP_KINDS, Recipe
from ...dataset.folder import ROOMS, clip_name
from ...executor.ray_executor import Executor
from ..output.output_folder import Output
from ..planning.split_records import SplitRecords
from .clip_store import ClipStore
from .source_cache import SourceCache
from .source_columns import OUR_NAMES
from .survey import Scan, Survey, workspace_in

Cut = Mapping[str, Any]  # A line of a manifest.
ScannedFile = tuple[SourceRecording, ScanEntry]
MOST_NAMED = 5


def survey_again(
    records: SplitRecords, recorded: Recipe, given: Recipe, output: Output, executor: Executor, store: ClipStore
) -> Survey:
    """Labels and segments come from the records, so it does not matter what else the `given` sources hold."""
    cuts = {source.name: list(map(json.loads, records.manifest(source.name, "cuts"))) for source in recorded.sources}
    rooms = workspace_in(output.folder, recorded, executor)
    finder = _Finder(records, recorded, given, rooms, store)
    by_source = {source.name: finder.find(source, cuts[source.name]) for source in recorded.sources}
    store.refresh()
    _check_found(records, cuts, by_source, finder)

    rows = records.index.select(["source", "path", "part", "offset_s"]).to_pylist()
    copies = Counter((clip_name(row["source"], row["path"], row["part"]), row["offset_s"]) for row in rows)
    clips, scanned = defaultdict(list), []
    for source in recorded.sources:
        files, entries = {}, {}
        for cut in cuts[source.name]:
            file, entries[_name(cut)] = by_source[source.name][_name(cut)]
            files[_name(cut)] = file = _relabelled(file, cut, records.name if records.is_official else None)
            count = copies[file.name, cut["start"]] if GROUP_KINDS[source.role] == "speaker" else 1
            clips[GROUP_KINDS[source.role]].append(_stretch(file, cut).with_copies(count))
        scanned.append(ScannedSource(source, list(files.values()), entries, 0, {}))
    speakers, noises, rirs = (
        by_merged_group(clips[kind], records.origin.merged_groups) for kind in ("speaker", "noise", "room")
    )
    ties = tuple(tie for tie in (records.voices.ties if records.voices else ()) if not tie.parted)
    splitting = Splitting([Split(records.name, speakers, noises, rirs, records.is_official, ties)], {}, 0.0, {})
    scan, screening = Scan(scanned, set()), Screening([], [])
    return Survey(recorded, scan, records.joins, splitting, screening, records.voices, [], [], {}, records.voiceprints)


class _Finder:
    def __init__(
        self, records: SplitRecords, recorded: Recipe, given: Recipe, workspace: Workspace, store: ClipStore
    ) -> None:
        self._origin, self._recorded, self._workspace, self._store = records.origin, recorded, workspace, store
        self._stored = [source for source in given.sources if isinstance(source, StoredSource)]
        pairs = records.holdings.table.filter(pc.field("clean_sha256") != "")
        self._clean = dict(zip(pairs["name"].to_pylist(), pairs["clean_sha256"].to_pylist(), strict=True))
        self._listings: dict[str, Listing] = {}
        self.other_contents: set[str] = set()  # The names of files that are there, and are not what was recorded.

    def find(self, source: BaseSource, cuts: Sequence[Cut]) -> dict[str, ScannedFile]:
        """By name. It looks at the recorded paths first, and reads other files only for what is still missing."""
        missing, by_name = {_name(cut): cut for cut in cuts}, dict[str, ScannedFile]()
        for by_path in (True, False) if isinstance(source, StoredSource) else (True,):
            for candidate in self._candidates(source):
                if not missing:
                    return by_name
                paths = {_custom(cut)["path"] for cut in missing.values()}
                files = list(self._scan(candidate, paths if by_path else None))
                by_contents = {
                    (file.sha256, file.channel, clean): (file, entry)
                    for file, entry in files
                    for clean in (None, file.reference and file.reference.sha256)
                }
                named = {f"{source.name}/{file.name.partition('/')[2]}" for file, _ in files}
                for name, cut in list(missing.items()):
                    if match := by_contents.get((_custom(cut)["sha256"], cut["channel"], self._clean.get(name))):
                        by_name[name] = match
                    elif name in named:
                        self.other_contents.add(name)
                missing = {name: cut for name, cut in missing.items() if name not in by_name}
        return by_name

    def _candidates(self, source: BaseSource) -> list[BaseSource]:
        """A stored source is looked for only where the user's recipe points, never on the dataset's word."""
        if not isinstance(source, StoredSource):
            return [source]
        alike = (other for other in self._stored if other.role == source.role)
        return sorted(alike, key=lambda other: (other.name != source.name, other.name))

    def _scan(self, source: BaseSource, paths: set[str] | None) -> Iterator[ScannedFile]:
        if isinstance(source, StoredSource) and self._workspace.tree.is_gone(source.path):
            return
        if source.name not in self._listings or not isinstance(source, StoredSource):
            self._listings[source.name] = SourceCache().listing(source, replace(self._workspace, only=paths))
        listing = self._listings[source.name]
        files = [file for file in listing.files if paths is None or file.path in paths]
        for file in () if isinstance(source, StoredSource) else files:  # Published ones need no equal simulator.
            if (self._origin.folder / (path := f"{ROOMS}/{source.name}/{file.path}")).is_file():
                (self._workspace.folder / source.name / file.path).write_bytes(self._origin.read_record(path))
        listings = [(source, Listing(files, blobs=listing.blobs))]
        entries = scan_files(listings, self._recorded, self._workspace.map, {}, self._store.keeper if paths else None)
        for file in files:
            entry = entries[name := clip_name(source.name, file.path, file.part.id if file.part else None)]
            if not isinstance(entry.probe, str):
                yield recording_of(source, file, entry, listing, self._recorded.sample_rate), entry
            elif entry.key:
                self.other_contents.add(name)


def _check_found(
    records: SplitRecords, cuts: Mapping[str, Sequence[Cut]], by_source: Mapping[str, Container[str]], finder: _Finder
) -> None:
    missing = {_name(cut): cut for name in cuts for cut in cuts[name] if _name(cut) not in by_source[name]}
    if not missing:
        return
    groups = {_custom(cut)["group"] for cut in missing.values() if "speaker" not in cut["supervisions"][0]}
    keys = sorted(
        row["key"]
        for row in records.index.to_pylist()
        if clip_name(row["source"], row["path"], row["part"]) in missing
        or not groups.isdisjoint([*row["noise_groups"], row["room"]])
    )
    stored = {source.name for source in records.origin.description.recipe.sources if hasattr(source, "path")}

    def cause(name: str) -> str:
        if name.partition("/")[0] not in stored:
            return "is simulated differently here, as by other libraries: get the dataset's `rooms` folders too"
        if name in finder.other_contents:
            return "has other bytes than were recorded, as after a conversion or in another edition of the corpus"
        return "is in none of the recipe's sources of its role: check their `path` and `root`"

    raise UserError(
        f"The split {records.name} needs {counted(len(missing), 'file')} that the sources do not give."
        + "".join(f"\n  {name} {cause(name)}." for name in sorted(missing)[:MOST_NAMED])
        + f"\nThat bears on {counted(len(keys), 'sample')}, such as {', '.join(keys[:MOST_NAMED])}." * bool(keys)
    )


def _name(cut: Cut) -> str:
    return cut["id"].rpartition("#")[0]


def _custom(cut: Cut) -> Mapping[str, Any]:
    return cut["supervisions"][0]["custom"]


def _relabelled(file: SourceRecording, cut: Cut, test_set: str | None) -> SourceRecording:
    custom, pair = _custom(cut), None
    if file.pair:
        pair = Pair(file.pair.clean, test_set, tuple(custom["noise_groups"]), custom["snr_db"])
    labels: dict[str, Any] = {
        **{name: custom[name] for name in ("source", "path", "group")},
        **{name: cut["supervisions"][0].get(name) for name in ("language", "text")},
        "part": _name(cut).removeprefix(f"{custom['source']}/{custom['path']}")[1:] or None,
        "columns": {name: value for name, value in custom.items() if name not in OUR_NAMES or name == ENHANCED_BY},
        "pair": pair,
        "copy_of": custom.get("copy_of"),
    }
    return replace(file, **labels, reference=file.reference and replace(file.reference, **labels))


def _stretch(file: SourceRecording, cut: Cut) -> SourceRecording:
    start, num_samples = (round(cut[name] * file.sample_rate) for name in ("start", "duration"))
    return file.piece(_custom(cut)["segment"], (start - file.start, start - file.start + num_samples))
