"""Makes the table of recordings: of a build, of a recipe that is not built, and of plain audio files."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ....common.errors import UserError
from ....common.streams.tree import Tree
from ....common.wording import counted
from ....manifests.clips import Clip
from ....manifests.duplicates.matching import RecordingEntry
from ....manifests.scan import scan_listings
from ....manifests.scan_cache import ScanEntry
from ....recipes.corpora.base import Listing, Pair, SourceFile
from ....recipes.corpora.tree import HARMLESS, walk
from ....recipes.schema import GroupKind, Recipe
from ...dataset.provenance.holdings import PAIR_NOISE, Holdings, Terms, tabulate
from ...dataset.provenance.recordings import terms_of
from ...executor.ray_executor import Executor
from .clip_store import ClipStore
from .embedded_voices import start_with_voices
from .source_cache import SourceCache
from .survey import Survey, check_sources, list_sources, scan_sources, survey, workspace_in
from .voice_ties import VoiceComparer

# In a plain folder: the start of a name such as p232_001.wav, or else the file's folder, or else the file.
SPEAKER = re.compile(r"(?s)(?:.*/)?[^/_-]+(?=[_-][^/]*$)|.*(?=/)|.*")
ALL = "all"  # The one split of plain files.


def table_of_survey(surveyed: Survey) -> pa.Table:
    scans, roles = surveyed.scan.cache, {source.name: source.role for source in surveyed.recipe.sources}
    splits = sorted(surveyed.splitting.splits, key=lambda split: split.name)
    official = {split.name for split in splits if split.is_test_set}
    groups, using, files = defaultdict(list), defaultdict(list), dict[tuple[GroupKind, str], Clip]()
    for split in splits:
        for kind, lists in split.merged_groups.items():
            files |= (of_split := {(kind, clip.name): clip for clips in lists for clip in clips})
            for key in of_split:
                using[key].append(split.name)
            for group in split.groups[kind]:
                groups[kind, group].append(split.name)
    rows: list[RecordingEntry] = []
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
    frozen = (records.holdings.table for records in surveyed.frozen.values())
    return pa.concat_tables([tabulate(rows, surveyed.voiceprints), *frozen], promote_options="default")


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
        workspace = workspace_in(Path(scratch), recipe, executor)
        check_sources(recipe, workspace, SourceCache())
        scan = scan_sources(list_sources(recipe, workspace), recipe, executor.map)
        surveyed = survey(scan, recipe, executor, ClipStore(Path(scratch, "clips"), executor.map))
        return Holdings(table_of_survey(surveyed), terms_of(surveyed.contents(), recipe.splits))


def holdings_of_folder(name: str, folder: str, executor: Executor, beside: Sequence[Holdings]) -> Holdings:
    """Any file under it may be speech or noise. `name` stands for a source's."""
    tree = Tree(executor.map)
    files = [
        SourceFile(file.location, file.path, SPEAKER.findall(file.path)[0])
        for file in walk(folder, tree=tree)
        if file.skip_reason not in HARMLESS
    ]
    if not files:
        raise UserError(f"{folder} is no dataset, run or recipe, and holds no audio.")
    return holdings_of_files(name, files, executor, beside, tree)


def holdings_of_files(
    name: str, files: Sequence[SourceFile], executor: Executor, beside: Sequence[Holdings], tree: Tree | None = None
) -> Holdings:
    """Scans them as pairs are scanned, whole and with no screen. Each file's `group` is its speaker's id.

    Their voices are heard by the encoder of the tables `beside` which they are to be compared.
    """
    files = [replace(file, group=f"{name}:{file.group}") for file in files]
    source = {"name": name, "role": "pairs", "corpus": "kaldi", "path": ".", "max_skipped_share": 1}
    with_encoder = [other for other in beside if other.terms.voice_keys and len(other.voice_methods) > 1]
    voices = with_encoder[0].terms.voice_keys if with_encoder else None
    recipe = Recipe.model_validate({"sources": [source], "splits": {"voices": voices}})
    blobs = (tree or Tree()).blobs(location for file in files for location in file.locations)
    [scanned] = scan_listings([(recipe.sources[0], Listing(files, blobs=dict(blobs)))], recipe, executor.map, {})
    no_sound = {*scanned.skipped.pop("not_audio", ()), *scanned.skipped.pop("silent", ())}
    rows: list[RecordingEntry] = []
    for file in (file for file in files if file.path not in no_sound):
        entry = scanned.entries[f"{name}/{file.path}"]
        sha256, _, clean_sha256 = entry.hashes.partition(" ")
        row = RecordingEntry("speaker", file.group, (ALL,), True, f"{name}/{file.path}", sha256)
        rows += _with_prints(row, entry, file.pair, clean_sha256)
    gaps = [
        f"At most the bytes were compared of {counted(len(paths), 'file')}, such as {paths[0]}: {reason}."
        for reason, paths in scanned.skipped.items()
    ]
    try:
        encoder = start_with_voices({}, recipe, executor, SourceCache())[1]
    except UserError as error:
        encoder, gaps = None, [*gaps, f"The speaker encoder could not be had. {error}"]
    if encoder and encoder.method not in with_encoder[0].voice_methods:
        encoder, gaps = None, [*gaps, "The speaker encoder's weights or settings are not those that heard the other."]
    with tempfile.TemporaryDirectory() as scratch:
        comparer = VoiceComparer(recipe, scanned.entries, ClipStore(Path(scratch), executor.map), encoder)
        table = tabulate(rows, comparer.voiceprints(scanned.clips))
    return Holdings(table, Terms(training=[ALL], held_out=[ALL], official=[ALL], gaps=gaps))
