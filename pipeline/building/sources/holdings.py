"""Makes the table of recordings: of a build, of a recipe that is not built, and of plain audio files."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from ....common.errors import UserError
from ....common.mapping import Mapper
from ....common.streams.tree import Tree
from ....manifests.duplicates.matching import RecordingEntry
from ....manifests.duplicates.voices import SPECTRUM
from ....manifests.scan_cache import ScanEntry
from ....manifests.scan_jobs import scan_files
from ....recipes.corpora.base import Listing, Pair, SourceFile, Workspace
from ....recipes.corpora.file_kinds import has_audio_suffix
from ....recipes.corpora.tree import HARMLESS, walk
from ....recipes.schema import Recipe
from ...dataset.folder import ROOMS
from ...dataset.provenance.holdings import PAIR_NOISE, Holdings, Terms, tabulate
from ...dataset.provenance.recordings import terms_of
from ...executor.ray_executor import Executor
from .clip_store import ClipStore
from .source_cache import SourceCache
from .survey import Survey, check_sources, list_sources, scan_sources, survey

# In a plain folder: the start of a name such as p232_001.wav, or else the file's folder, or else the file.
SPEAKER = re.compile(r"(?s)(?:.*/)?[^/_-]+(?=[_-][^/]*$)|.*(?=/)|.*")
ALL = "all"  # The one split of plain files.


def table_of_survey(surveyed: Survey) -> pa.Table:
    scans, roles = surveyed.scan.cache, {source.name: source.role for source in surveyed.recipe.sources}
    splits = sorted(surveyed.splitting.splits, key=lambda split: split.name)
    official = {split.name for split in splits if split.is_test_set}
    groups, using, files = defaultdict(list), defaultdict(list), {}
    for split in splits:
        for kind, lists in split.merged_groups.items():
            files |= (of_split := {(kind, clip.name): clip for clips in lists for clip in clips})
            for key in of_split:
                using[key].append(split.name)
            for group in split.groups[kind]:
                groups[kind, group].append(split.name)
    rows = []
    for (kind, name), clip in sorted(files.items()):
        in_splits, is_official = tuple(using[kind, name]), official.issuperset(groups[kind, clip.group])
        row = RecordingEntry(kind, clip.group, in_splits, is_official, name, clip.sha256, role=roles[clip.source])
        rows += _with_prints(row, scans[name], clip.pair, clip.reference.sha256 if clip.reference else "")
    with_files = {row[:2] for row in rows if row.role != PAIR_NOISE}
    rows += (
        RecordingEntry(*group, tuple(names), official.issuperset(names))
        for group, names in sorted(groups.items())
        if group not in with_files
    )
    return tabulate(rows, surveyed.voiceprints)


def _with_prints(
    row: RecordingEntry, scanned: ScanEntry, pair: Pair | None, clean_sha256: str
) -> Iterator[RecordingEntry]:
    """With a row for the noise of a pair, unless it is known to have none."""
    yield row._replace(fingerprint=scanned.fingerprint, clean_sha256=clean_sha256)
    probe = scanned.probe
    if pair and not isinstance(probe, str) and probe.silences != ((0, probe.num_samples),):
        group = min(pair.noise_groups, default=f"{row.source}:unlabelled")
        yield row._replace(kind="noise", group=group, sha256="", fingerprint=scanned.noise_fingerprint, role=PAIR_NOISE)


def holdings_of_recipe(recipe: Recipe, executor: Executor) -> Holdings:
    """What a build without --reuse would hold."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(
            recipe.seed, recipe.sample_rate, Path(scratch, ROOMS), executor.map, tree=Tree(executor.map)
        )
        check_sources(recipe, workspace, SourceCache())
        scan = scan_sources(list_sources(recipe, workspace), recipe, executor.map)
        surveyed = survey(scan, recipe, executor, ClipStore(Path(scratch, "clips"), executor.map))
        return Holdings(table_of_survey(surveyed), terms_of(surveyed.contents(), recipe.splits.disjoint))


def holdings_of_folder(name: str, folder: str, map_items: Mapper) -> Holdings:
    """Any file under it may be speech or noise. `name` stands for a source's."""
    tree = Tree(map_items)
    files = [
        SourceFile(file.location, file.path, SPEAKER.findall(file.path)[0])
        for file in walk(folder, tree=tree)
        if file.skip_reason not in HARMLESS
    ]
    holdings = holdings_of_files(name, files, map_items, tree)
    if not holdings.table.num_rows:
        raise UserError(f"{folder} is no dataset, run or recipe, and holds no audio.")
    return holdings


def holdings_of_files(name: str, files: list[SourceFile], map_items: Mapper, tree: Tree | None = None) -> Holdings:
    """They are scanned as pairs are, whole and with no screen. Each file's `group` is its speaker's id."""
    recipe = Recipe.model_validate({"sources": [{"name": name, "role": "pairs", "corpus": "kaldi", "path": "."}]})
    blobs: Mapping = (tree or Tree()).blobs([location for file in files for location in file.locations])
    scans = scan_files([(recipe.sources[0], Listing(files, blobs=dict(blobs)))], recipe, map_items, {}, None)
    rows, unread = [], []
    for file in files:
        scanned = scans[full_name := f"{name}/{file.path}"]
        if isinstance(scanned.probe, str) and scanned.probe != "silent":
            if scanned.probe in ("unknown_format", "empty") and not (file.pair or has_audio_suffix(file.location)):
                continue
            unread.append(f"{file.path} ({scanned.probe})")
        sha256, _, clean_sha256 = scanned.hashes.partition(" ")
        row = RecordingEntry("speaker", f"{name}:{file.group}", (ALL,), True, full_name, sha256)
        rows += _with_prints(row, scanned, file.pair, clean_sha256)
    gaps = [f"{len(unread):,} file(s), such as {file}, could be compared only by their bytes." for file in unread[:1]]
    voiceprints = {SPECTRUM: {full_name: scanned.voiceprint for full_name, scanned in scans.items()}}
    return Holdings(tabulate(rows, voiceprints), Terms(training=[ALL], held_out=[ALL], official=[ALL], gaps=gaps))
