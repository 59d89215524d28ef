"""The one rule of what leaks from training into a held-out split. It reads two tables, and no audio."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....common.wording import counted
from ....manifests.duplicates.joins import MergedGroups
from ....manifests.duplicates.matching import (
    PROOFS,
    RecordingEntry,
    RecordingMatch,
    link_recordings,
    match_fingerprints,
    match_groups,
    splits_of,
)
from ....manifests.duplicates.voiceprints import is_weight_free
from ....manifests.duplicates.voices import match_voices
from .holdings import PAIR_NOISE, SCHEMA, Holdings, entries_of
from .verdicts import Shared, SplitVerdict, Verdict

# Without weights, the closest voices of any two corpora are somewhat alike. Among so many pairs, strangers seldom
# reach this score, and each tenfold of pairs adds about 1 to their best.
LEAST_WEIGHT_FREE_SCORE, AMONG_PAIRS = 5, 1000
FEWEST_NAMESAKES = 3  # Chance seldom matches the voices of so many who also have one id.
GUESS = "guess"  # Evidence that gives only a doubt.
Link = tuple[str, str, str]  # A group of the trained table, one of the held-out table, and the evidence.


def find_leaks(trained: Iterable[Holdings], *held_out: Holdings, splits: Sequence[str] | None = None) -> Verdict:
    """`trained` are the datasets of one model. `splits` are by default all that `held_out` holds out."""
    verdict = Verdict({})
    for old, new in product(trained, held_out):
        for name, split in Overlap.of(old, new).verdict(splits).splits.items():
            verdict.splits.setdefault(name, SplitVerdict()).add(split)
    return verdict


class Side:
    """One of two tables, of which only `rows` need comparing."""

    def __init__(self, holdings: Holdings, rows: pa.Table) -> None:
        self.holdings, self.terms, self.recordings = holdings, holdings.terms, entries_of(rows)
        self.groups, self.merged = splits_of(self.recordings), MergedGroups(self.terms.joins)
        self.has_pairs = holdings.has_pairs
        self.has_fingerprints = any(recording.fingerprint for recording in self.recordings)
        self.unmatched: list[RecordingEntry] = []  # Neither their bytes nor their fingerprints are in the other table.

    def groups_in(self, splits: Sequence[str]) -> list[tuple[str, str]]:
        return [group for group, using in self.groups.items() if set(using).intersection(splits)]

    def sounds_in(self, splits: Sequence[str]) -> list[RecordingEntry]:
        """What a pair's noise may be a copy of: every noise, and the speech that the other table lacks."""
        speech = (recording for recording in self.unmatched if recording.kind == "speaker")
        return [sound for sound in (*self._noises, *speech) if sound.name and set(sound.splits).intersection(splits)]

    @cached_property
    def _noises(self) -> list[RecordingEntry]:
        return entries_of(self.holdings.table.filter(pc.equal(self.holdings.table["kind"], "noise")))


class Overlap:
    """What two tables have in common, and so what a model that trained on the old one knows of the new one."""

    def __init__(self, old: Side, new: Side, links: Sequence[RecordingMatch]) -> None:
        self.old, self.new, self.links = old, new, links
        self.matches = match_groups(old.recordings, new.recordings, links)

    @classmethod
    def of(cls, old: Holdings, new: Holdings) -> "Overlap":
        sides = list(map(Side, (old, new), _rows_to_compare(old.table, new.table)))
        links = link_recordings(sides[0].recordings, sides[1].recordings)
        proved = {id(recording) for link in links if link.by in PROOFS for recording in link[:2]}
        for side in sides:
            side.unmatched = [recording for recording in side.recordings if id(recording) not in proved]
        return cls(sides[0], sides[1], links)

    def reversed(self) -> "Overlap":
        return Overlap(self.new, self.old, [RecordingMatch(new, old, by) for old, new, by in self.links])

    def verdict(self, splits: Sequence[str] | None = None) -> Verdict:
        splits = self.new.terms.held_out if splits is None else splits
        return Verdict({split: self._judge(split) for split in splits if self.old.terms.training})

    def _judge(self, split: str) -> SplitVerdict:
        terms, verdict = self.new.terms, SplitVerdict()

        def is_forbidden(*kinds: str) -> bool:
            """A recipe may let splits share a kind of group, but not an official test set."""
            return split in terms.official or bool(set(kinds).intersection(terms.disjoint))

        noise_copies, noise_doubts = self._pair_noises(split)
        known = [*self._copies(split, self.links), *self._copies(split, noise_copies, PAIR_NOISE)]
        suspects: list[Shared] = []
        unknown = set(self._unknown_speakers[1]).intersection(self._speakers_in(split))
        voices, voice_doubts, voice_notes = self._voices if unknown and is_forbidden("speaker") else ([], [], [])
        for shared in self._shared_groups(split, [*self._names, *voices]):
            (suspects if shared.by == GUESS else known).append(shared)
        # Splits may share a speaker, and never an utterance.
        leaks = [s for s in known if is_forbidden(s.kind, s.trained_kind) or (s.files and s.kind == "speaker")]
        leaked = {(shared.kind, shared.group) for shared in leaks}
        declared = [shared for shared in known if (shared.kind, shared.group) not in leaked]
        suspects = [s for s in suspects if is_forbidden(s.kind, s.trained_kind) and (s.kind, s.group) not in leaked]

        doubts = [*self.old.terms.gaps, *terms.gaps, *voice_doubts, *noise_doubts * is_forbidden("noise")]
        if suspects:
            count = len({(shared.kind, shared.group) for shared in suspects})
            doubts.append(f"Training has a like name or sound for {counted(count, 'group')}, such as {suspects[0]}.")
        if not (self.old.has_fingerprints and self.new.has_fingerprints) and (
            _families(self.old, self.old.terms.training) & _families(self.new, [split])
        ):
            doubts.append("Each has files that the other lacks, and one has no fingerprints to compare them by.")
        kinds = sorted({shared.kind for shared in declared})
        notes = [f"The split {split} shares {kind}s with training, as its recipe declares." for kind in kinds]
        verdict.add(SplitVerdict(leaks, declared, doubts, [*notes, *self._parted_voices(split, known), *voice_notes]))
        return verdict

    def _speakers_in(self, split: str) -> list[str]:
        return [group for kind, group in self.new.groups_in([split]) if kind == "speaker"]

    def _copies(self, split: str, links: Iterable[RecordingMatch], by: str = "") -> Iterator[Shared]:
        training = set(self.old.terms.training)
        for old, new, evidence in links:
            if split in new.splits and evidence in PROOFS and not training.isdisjoint(old.splits):
                yield Shared(new.kind, new.group, old.kind, old.group, by or evidence, [(old.name, new.name)])

    def _shared_groups(self, split: str, links: Iterable[Link]) -> Iterator[Shared]:
        """Groups that were joined count as one, on either side."""
        trained, held = defaultdict[str, dict](dict), defaultdict(list)
        for kind, group in self.old.groups_in(self.old.terms.training):
            trained[self.old.merged(group)].setdefault(kind, {})[group] = group
        for kind, group in self.new.groups_in([split]):
            held[self.new.merged(group)].append((kind, group))
        nearest = {(self.old.merged(old), self.new.merged(new), by): old for old, new, by in links}
        for (old_unit, new_unit, by), old in nearest.items():
            for old_kind, names in trained.get(old_unit, {}).items():
                for kind, group in held.get(new_unit, ()):
                    yield Shared(kind, group, old_kind, names.get(group) or names.get(old) or next(iter(names)), by)

    @cached_property
    def _names(self) -> list[Link]:
        """By their files and names. The same id in a source that seems renamed is a guess."""
        links = [(pair.old, pair.new, GUESS if pair.by == "path" else pair.by) for pair in self.matches]
        old, new = ({group for _, group in side.groups} for side in (self.old, self.new))
        joined = {group for side in (self.old, self.new) for join in side.terms.joins for group in join}
        links += ((group, group, "name") for group in sorted(joined - (old & new)))  # A join may name one in no split.
        old_spaces, new_spaces = ({group.partition(":")[0] for group in groups} for groups in (old, new))
        by_id = defaultdict(list)
        for kind, group in self.old.groups:
            space, _, group_id = group.partition(":")
            if space not in new_spaces:
                by_id[kind, group_id].append(group)
        # Groups that are known by their audio have no need of a guess.
        for kind, group in sorted({recording[:2] for recording in self.new.unmatched}):
            space, _, group_id = group.partition(":")
            if space not in old_spaces:
                links += ((other, group, GUESS) for other in by_id.get((kind, group_id), ()))
        return links

    @cached_property
    def _unknown_speakers(self) -> tuple[set[str], set[str]]:
        """Of training and of the new table, those that the other lacks. A build that had both has judged any others."""
        known = [pair for pair in self.matches if pair.by != "path" and pair.kind == "speaker"]
        trained = {group for kind, group in self.old.groups_in(self.old.terms.training) if kind == "speaker"}
        speakers = {group for kind, group in self.new.groups if kind == "speaker"}
        trained -= {pair.old for pair in known}
        return trained, speakers - {pair.new for pair in known if pair.old_kind == "speaker"} if trained else set()

    @cached_property
    def _voices(self) -> tuple[list[Link], list[str], list[str]]:
        """Links, doubts and notes. An encoder that both tables have outranks the weight-free method."""
        methods = self.old.holdings.voice_methods & self.new.holdings.voice_methods
        if not (method := min(methods, key=lambda name: (is_weight_free(name), name), default=None)):
            return [], ["Each has speakers that the other lacks, and one has no voiceprints to compare them by."], []
        (trained, held), ours, theirs = (
            self._unknown_speakers,
            *(s.holdings.voices(method) for s in (self.old, self.new)),
        )
        ours = {group: ours[group] for group in trained if group in ours}
        matches, named_alike = match_voices(ours, theirs, method), {link[:2] for link in self._names}
        is_renamed = sum(match[:2] in named_alike for match in matches) >= FEWEST_NAMESAKES
        least, links = LEAST_WEIGHT_FREE_SCORE + math.log10(max(len(ours) * len(theirs) / AMONG_PAIRS, 1)), []
        for old, new, score, is_sure in (match for match in matches if match.theirs in held):
            is_likely = score >= least or not is_weight_free(method)
            if is_sure or ((old, new) in named_alike and (is_likely or is_renamed)):
                links.append((old, new, "voice"))
            elif is_likely:
                links.append((old, new, GUESS))
        unheard = sorted((trained - ours.keys()) | (held - theirs.keys()))
        doubts = [
            f"There is no voiceprint of {counted(len(unheard), 'speaker')}, such as {group}." for group in unheard[:1]
        ]
        note = "Voices were compared without a speaker encoder, which misses many people who are in both."
        return links, doubts, [note] * is_weight_free(method)

    def _pair_noises(self, split: str) -> tuple[list[RecordingMatch], list[str]]:
        """Copies and doubts. No join covers the noise of pairs, so it is searched for in all the other's noise."""
        if not (self.old.has_pairs or self.new.has_pairs):
            return [], []
        sides = self.old.sounds_in(self.old.terms.training), self.new.sounds_in([split])
        trained, held = ([sound for sound in side if sound.role == PAIR_NOISE] for side in sides)
        others = [sound for sound in sides[1] if sound.role != PAIR_NOISE]
        copies = [*match_fingerprints(sides[0], held), *match_fingerprints(trained, others)]
        has_noise = [any(sound.kind == "noise" for sound in side) for side in sides]
        unknown = [sound.name for sound in (*trained, *held) if not sound.fingerprint and all(has_noise)]
        return copies, [
            f"The noise of {counted(len(unknown), 'pair')}, such as {name}, is not known." for name in unknown[:1]
        ]

    def _parted_voices(self, split: str, known: Sequence[Shared]) -> list[str]:
        """The new table's build let these be, so they are no doubt here."""
        training = {group for _, group in self.old.groups_in(self.old.terms.training)}
        trained = {pair.new for pair in self.matches if pair.old in training and pair.by != "path"}
        held = set(self._speakers_in(split)) - {shared.group for shared in known}
        return [
            f"The voice of {speaker} is like that of {other}, which is in training."
            for tie in self.new.terms.ties
            for speaker, other in (tie, tie[::-1])
            if speaker in held and other in trained
        ]


def _rows_to_compare(old: pa.Table, new: pa.Table) -> list[pa.Table]:
    """Of the files that both hold unchanged and in the same splits, one stands for all of its group and splits."""
    tables = [table.select(SCHEMA.names) for table in (old, new)]
    before, after = (
        pa.table(
            {name: table[name] for name in ("name", "kind", "group", "sha256")}
            | {"splits": pc.binary_join(table["splits"], "\0"), "row": np.arange(len(table))}
        ).filter(pc.not_equal(table["role"], PAIR_NOISE))
        for table in tables
    )
    theirs, labels = before.take(pc.index_in(after["name"], before["name"])), ["kind", "group", "splits"]
    is_same = reduce(pc.and_, (pc.equal(after[name], theirs[name]) for name in (*labels, "sha256")))
    same = after.append_column("old_row", theirs["row"]).filter(pc.and_(is_same, pc.not_equal(after["sha256"], "")))
    firsts = same.group_by(labels, use_threads=False).aggregate([("row", "min")])["row_min"]
    needless = same.filter(pc.invert(pc.is_in(same["row"], firsts)))
    kept = np.setdiff1d(before["row"], needless["old_row"], True), np.setdiff1d(after["row"], needless["row"], True)
    # A filter works chunk by chunk, where `take` would first copy all the fingerprints into one.
    return [table.filter(np.isin(np.arange(len(table)), rows)) for table, rows in zip(tables, kept, strict=True)]


def _families(side: Side, splits: Sequence[str]) -> set[bool]:
    """Of the splits' unmatched files: whether they are RIRs. Speech may come back as noise, and neither as an RIR."""
    return {
        recording.kind == "room"
        for recording in side.unmatched
        if set(recording.splits).intersection(splits)
        and (recording.name or not (side.has_pairs and recording.kind == "noise"))  # A pair's noise is no file.
    }
