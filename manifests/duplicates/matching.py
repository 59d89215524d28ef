"""Which recordings and groups of one corpus are those of another, whatever their names and encodings."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from ...recipes.corpora.identity import plain_spelling
from .fingerprint_table import FingerprintRow, find_shared

# The best first. `path` is a guess: the same id and file name, in the same source or in one that seems renamed.
Evidence = Literal["bytes", "fingerprint", "name", "path"]
PROOFS = ("bytes", "fingerprint")
Group = tuple[str, str]  # Its kind and its name.
HASH_DIGITS = 16  # They are enough, and some records keep no more.


class RecordingEntry(NamedTuple):
    """A file or a part of one. Without a name, it stands for a group that has none, such as the noise of pairs."""

    kind: str  # speaker, noise or room
    group: str
    splits: tuple[str, ...] = ()  # Those that use it, sorted.
    is_official: bool = False  # They are official test sets.
    name: str = ""  # source/path, and #part
    sha256: str = ""
    fingerprint: bytes = b""
    role: str = ""  # Of its source.
    clean_sha256: str = ""  # Of a pair's clean side, which is also what its fingerprint is of.

    @property
    def source(self) -> str:
        return self.name.partition("/")[0]

    @property
    def stem(self) -> str:
        """What is left of its name when its source is renamed and the file is converted."""
        path, _, part = self.name.partition("/")[2].partition("#")
        return f"{posixpath.splitext(path)[0]}#{part}"


class RecordingMatch(NamedTuple):
    old: RecordingEntry
    new: RecordingEntry
    by: Evidence


class GroupMatch(NamedTuple):
    kind: str
    old: str
    new: str
    old_splits: tuple[str, ...]
    new_splits: tuple[str, ...]
    by: Evidence
    files: tuple[str, ...]  # An old and a new one that show it, unless the name alone does.
    old_kind: str  # Speech may come back as noise, and a room gives its name to the noise that was recorded in it.


class Matching(NamedTuple):
    recordings: list[RecordingMatch]
    groups: list[GroupMatch]


def match(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> Matching:
    return Matching(links := link_recordings(old, new), match_groups(old, new, links))


def link_recordings(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> list[RecordingMatch]:
    links: list[RecordingMatch] = []
    old_left, new_left = ([recording for recording in side if recording.name] for side in (old, new))
    # Each step sees only what is still unknown. Copies within one side were joined when it was split.
    for step in (_by_bytes, _by_clean_side, match_fingerprints, _by_path):
        if old_left and new_left:
            links += (step_links := list(step(old_left, new_left)))
            old_linked, new_linked = {id(link.old) for link in step_links}, {id(link.new) for link in step_links}
            old_left = [recording for recording in old_left if id(recording) not in old_linked]
            new_left = [recording for recording in new_left if id(recording) not in new_linked]
    return links


def _by_bytes(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> Iterator[RecordingMatch]:
    """A link to each of a thousand identical files would be a million, so one stands for all those of its splits."""
    firsts: dict[str | bytes, RecordingEntry] = {}
    repeated: dict[str | bytes, dict[tuple[str, ...], dict[str, RecordingEntry]]] = {}  # By hash, splits and stem.
    for recording in old:
        key = recording.sha256[:HASH_DIGITS] or recording.fingerprint  # Without a hash, the very same one will do.
        if key and (first := firsts.setdefault(key, recording)) is not recording:
            by_splits = repeated.setdefault(key, {first.splits: {first.stem: first}})
            by_splits.setdefault(recording.splits, {})[recording.stem] = recording
    for recording in new:
        for key in (recording.sha256[:HASH_DIGITS], recording.fingerprint):
            by: Evidence = "bytes" if isinstance(key, str) else "fingerprint"
            if key in repeated:
                for by_stem in repeated[key].values():
                    yield RecordingMatch(by_stem.get(recording.stem) or next(iter(by_stem.values())), recording, by)
            elif known := firsts.get(key):
                yield RecordingMatch(known, recording, by)


def _by_clean_side(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> Iterator[RecordingMatch]:
    """The same speech in another file: what fingerprints would show, where there may be none."""
    if any(recording.clean_sha256 for recording in (*old, *new)):
        known = defaultdict[str, dict](dict)
        for recording in old:
            known[recording.clean_sha256 or recording.sha256].setdefault(recording.splits, recording)
        for recording in new:
            originals = known.get(recording.clean_sha256 or recording.sha256 or "none", {}).values()
            yield from (RecordingMatch(original, recording, "fingerprint") for original in originals)


def match_fingerprints(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> Iterator[RecordingMatch]:
    alike: dict[int, list[RecordingEntry]] = defaultdict(list)
    for is_rir in (False, True):
        known, others = (
            [
                FingerprintRow(str(n), recording.group, recording.fingerprint)
                for n, recording in enumerate(side)
                if (recording.kind == "room") == is_rir
            ]
            for side in (old, new)
        )
        for old_print, new_print in find_shared(known, others, is_rir):
            alike[int(new_print.name)].append(old[int(old_print.name)])
    for number, originals in sorted(alike.items()):
        # Peaks also match files that share only a background, which their own build found to be different.
        recording = new[number]
        for original in [original for original in originals if original.stem == recording.stem] or originals:
            yield RecordingMatch(original, recording, "fingerprint")


def _by_path(old: Sequence[RecordingEntry], new: Sequence[RecordingEntry]) -> Iterator[RecordingMatch]:
    """For what has no fingerprint, and for simulated audio, which changes with the name of its source."""

    def place(recording: RecordingEntry) -> tuple[str, str, str]:
        return recording.kind, recording.group.partition(":")[2], recording.stem

    by_name = {recording.name: recording for recording in old}
    by_place: dict[tuple[str, str, str], dict[str, RecordingEntry]] = defaultdict(dict)
    for recording in old:
        by_place[place(recording)][recording.source] = recording
    votes = Counter((source, recording.source) for recording in new for source in by_place.get(place(recording), ()))
    was_called: dict[str, str] = {}
    for before, now in sorted(votes, key=lambda pair: (pair[0] != pair[1], -votes[pair], pair)):
        if now not in was_called and before not in was_called.values():
            was_called[now] = before
    for recording in new:
        old_source = was_called.get(recording.source, "")
        if known := by_name.get(recording.name) or by_place.get(place(recording), {}).get(old_source):
            yield RecordingMatch(known, recording, "path")


def match_groups(
    old: Sequence[RecordingEntry], new: Sequence[RecordingEntry], links: Sequence[RecordingMatch]
) -> list[GroupMatch]:
    proved: dict[Group, dict[Group, list[RecordingMatch]]] = defaultdict(lambda: defaultdict(list))
    guessed: dict[Group, dict[Group, list[RecordingMatch]]] = defaultdict(lambda: defaultdict(list))
    for link in links:
        (proved if link.by in PROOFS else guessed)[link.new[:2]][link.old[:2]].append(link)
    old_splits, new_splits = splits_of(old), splits_of(new)
    # By any spelling, as a spreadsheet may since have dropped the zeros of every id.
    namesakes = defaultdict(list)
    for known in old_splits:
        namesakes[plain_spelling(known[1])].append(known)
    sizes = Counter(recording[:2] for recording in new)
    matches = []
    for group, splits in new_splits.items():
        proofs, guesses = proved.get(group, {}), guessed.get(group, {})
        # A group that is mostly known by its audio may only have taken over a name, as when speakers are renumbered.
        is_known = 2 * len({id(link.new) for proof in proofs.values() for link in proof}) > sizes[group]
        named = [known for known in namesakes.get(plain_spelling(group[1]), ()) if not is_known or known in guesses]
        by_name: dict[Group, list[RecordingMatch]] = {known: [] for known in named}
        for known, evidence in (by_name | proofs or guesses).items():
            by: Evidence = evidence[0].by if evidence else "name"
            files = (evidence[0].old.name, evidence[0].new.name) if evidence else ()
            matches.append(GroupMatch(group[0], known[1], group[1], old_splits[known], splits, by, files, known[0]))
    return sorted(matches, key=lambda pair: (pair.kind, pair.new, get_args(Evidence).index(pair.by), pair.old))


def splits_of(recordings: Sequence[RecordingEntry]) -> dict[Group, tuple[str, ...]]:
    splits: dict[Group, set[str]] = defaultdict(set)
    for kind, group, names in {recording[:3] for recording in recordings}:
        splits[kind, group].update(names)
    return {group: tuple(sorted(splits[group])) for group in sorted(splits)}
