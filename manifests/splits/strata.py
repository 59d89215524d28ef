"""Assigns the speakers, rooms or noises of a recipe's sources to its splits, or to its folds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import UserError
from ...common.seeding import digest
from ...recipes.schema import FOLDED_SPLIT, GroupKind, Recipe
from ..duplicates.joins import MergedGroups
from ..recordings import Recordings, SourceRecording
from ..records import Tie
from .assignment import Candidate, assign
from .placements import Placements
from .tying import Chains, TieSolver

# Rooms come before noise, so that noise recorded in a room follows it.
KINDS: tuple[GroupKind, ...] = ("speaker", "room", "noise")

PIN_TO_MOVE = " Under --reuse a group leaves its split only if it is pinned, so you can also pin more to {}."

Members = Sequence[tuple[str, SourceRecording]]  # Each clip, after the merged group or recording that it goes with.


class Stratum(NamedTuple):
    source: str  # Empty for all the sources that serve every split.
    candidates: Mapping[str, Candidate]
    splits: list[str]


@dataclass
class Assigner:
    recipe: Recipe
    usable: Recordings
    placements: Placements
    fractions: Mapping[str, float]  # The largest first.
    ties: Sequence[Tie] = ()
    are_folds: bool = False  # Each name in `fractions` is then a test split of its own.
    refused: dict[Tie, str] = field(default_factory=dict)

    def members(self, kind: GroupKind) -> Members:
        if kind in self.recipe.splits.disjoint:
            return [(self.placements.merged_group(clip.group), clip) for clip in self.usable[kind]]
        # Where speakers may be shared, their recordings still may not.
        recording = MergedGroups(join.files for join in self.placements.joins if join.files)
        return [(recording(clip.name), clip) for clip in self.usable[kind] if kind == "speaker"]

    def assign(self, kind: GroupKind, members: Members, settled: Mapping[str, str]) -> dict[str, str]:
        """The split of every merged group. Those of sources that serve none of the splits have none."""
        strata = self._strata(kind, members)
        untied = self._assign_strata(kind, strata, settled, must_suffice=kind in self.recipe.splits.disjoint)
        if kind != "speaker" or kind not in self.recipe.splits.disjoint or not self.ties:
            return untied
        return self._keep_ties(strata, settled, untied)

    def _keep_ties(
        self, strata: Sequence[Stratum], settled: Mapping[str, str], untied: dict[str, str]
    ) -> dict[str, str]:
        """Assigns the speakers again, with tied ones as one, and notes the ties that it refuses."""
        candidates = _chained([entry for stratum in strata for entry in stratum.candidates.items()], Chains({}))
        merged_group = self.placements.merged_group
        links = {tie: (merged_group(tie.groups[0]), merged_group(tie.groups[1])) for tie in self.ties}
        links = {tie: pair for tie, pair in links.items() if all(merged in candidates for merged in pair)}
        if not links:
            return untied

        def assign_chains(chains: Chains) -> dict[str, str]:
            chained = [
                stratum._replace(candidates=self._shuffled(_chained(stratum.candidates.items(), chains)))
                for stratum in strata
            ]
            return self._assign_strata("speaker", chained, chains.settled, must_suffice=False)

        needs = {name: self._need("speaker", name) for name in self.fractions}
        placed = {merged: name for merged, name in settled.items() if merged in candidates}
        solver = TieSolver(candidates, placed, self.fractions, needs, links)
        tied, self.refused = solver.assign({merged: untied[merged] for merged in candidates}, assign_chains)
        return untied | tied

    def _split(self, name: str) -> str:
        return FOLDED_SPLIT if self.are_folds else name

    def _need(self, kind: GroupKind, name: str) -> int:
        return need_of(kind, self._split(name), self.usable, self.recipe)

    def _strata(self, kind: GroupKind, members: Members) -> list[Stratum]:
        """A source with hours by split is assigned on its own, so that each split that it names gets some of it."""
        hours_by_split = {source.name: source.hours for source in self.recipe.sources if isinstance(source.hours, dict)}
        by_group: dict[str, dict[str, list[SourceRecording]]] = defaultdict(lambda: defaultdict(list))
        for merged, clip in members:
            by_group[clip.source if clip.source in hours_by_split else ""][merged].append(clip)
        strata = []
        for source in sorted(by_group):
            if names := [name for name in self.fractions if not source or self._split(name) in hours_by_split[source]]:
                strata.append(Stratum(source, self._candidates(kind, by_group[source], names), names))
        return strata

    def _candidates(
        self, kind: GroupKind, by_group: Mapping[str, Sequence[SourceRecording]], names: Sequence[str]
    ) -> dict[str, Candidate]:
        limits = {name: limits_of(self._split(name), self.recipe) if kind == "speaker" else 0 for name in names}
        candidates = {
            merged: Candidate(
                weight=1.0 if kind == "room" else sum(map(_seconds, clips)),
                counts_as=self.placements.merged_group(clips[0].group),
                fits=[name for name in names if any(clip.spans(limits[name]) for clip in clips)],
            )
            for merged, clips in by_group.items()
        }
        return self._shuffled(candidates)

    def _shuffled(self, candidates: Mapping[str, Candidate]) -> dict[str, Candidate]:
        """In the order of assignment, which the seed sets."""
        label = "fold" if self.are_folds else "split"
        order = sorted(candidates, key=lambda merged: digest(self.recipe.seed, label, merged))
        return {merged: candidates[merged] for merged in order}

    def _assign_strata(
        self, kind: GroupKind, strata: Sequence[Stratum], settled_before: Mapping[str, str], must_suffice: bool
    ) -> dict[str, str]:
        """The last stratum to serve a split makes up what it still needs."""
        split_of = dict(settled_before)
        groups: dict[str, set[str]] = defaultdict(set)
        for number, (source, candidates, names) in enumerate(strata, start=1):
            settled = {merged: split_of[merged] for merged in candidates if merged in split_of}
            needs = {}
            for name in names:
                is_last = all(name not in later.splits for later in strata[number:])
                needs[name] = max(self._need(kind, name) - len(groups[name]) if is_last else 0, 1 if source else 0)
            lacking = {name: max(needs[name] - list(settled.values()).count(name), 0) for name in names}
            wanted = len(settled) + sum(lacking.values())
            if len(candidates) < wanted and must_suffice:
                short = " and ".join(name for name in names if lacking[name])
                raise UserError(
                    self._too_few(kind, source, needs, wanted, len(candidates), bool(settled))
                    + (PIN_TO_MOVE.format(short) if settled and self.placements.keeps_earlier else "")
                )
            scale = (sum(self.fractions[name] for name in names) or 1) if source else 1
            fractions = {name: self.fractions[name] / scale for name in names}
            split_of |= assign(candidates, settled, needs, fractions, evenly=self.are_folds)
            for merged, candidate in candidates.items():
                groups[split_of[merged]].add(candidate.counts_as)
        return split_of

    def _too_few(
        self, kind: GroupKind, source: str, needs: Mapping[str, int], wanted: int, available: int, is_pinned: bool
    ) -> str:
        need = max(needs.values())
        why = (
            f", so that samples have {'negatives' if self.recipe.groups.negatives else 'other voices'}"
            if need > 1
            else ""
        )
        other_fix = {
            "speaker": "set groups.negatives, mix.talker_probability and mix.babble_probability to 0"
            if need > 1
            else "take speaker out of splits.disjoint",
            "noise": "take noise out of splits.disjoint",
            "room": "set mix.reverb_probability to 0",
        }
        if kind == "speaker" and need > (2 if any(needs_other_voices(name, self.recipe) for name in needs) else 1):
            why, other_fix["speaker"] = ", as splits.min_speakers asks", "lower splits.min_speakers"
        takers, fewer = f"splits ({', '.join(needs)})", "use fewer splits in splits.fractions"
        among = " outside the test fold" if self.recipe.splits.folds else ""
        if self.are_folds:
            takers, fewer = f"{len(needs)} folds", "lower splits.folds.count"
            among = " besides any that are pinned or can only train"
        return (
            f"The {takers} need {wanted} {kind} groups: {need} each{why}"
            f"{', counting splits.pin, and training pairs, which share a split' if is_pinned else ''}. "
            f"{f'Source {source} has' if source else 'The sources have'} {available}{among}"
            f"{', once groups that hold the same recording are joined' if self.placements.joins else ''}. "
            f"Add {wanted - available} more, {fewer}, or {other_fix[kind]}."
        )


def limits_of(split: str, recipe: Recipe) -> int:
    return recipe.all_limits.index(recipe.mix_of(split).limits(recipe.sample_rate))


def needs_other_voices(split: str, recipe: Recipe) -> bool:
    mix = recipe.mix_of(split)
    return bool(recipe.groups.negatives or mix.babble_probability or mix.talker_probability)


def need_of(kind: GroupKind, split: str, usable: Recordings, recipe: Recipe) -> int:
    if kind == "speaker":
        return max(recipe.splits.min_speakers, 2 if needs_other_voices(split, recipe) else 1)
    if not recipe.groups.positives and all(source.role != "speech" for source in recipe.sources):
        return 0  # Nothing is mixed.
    if kind == "room":
        return int(recipe.mix_of(split).reverb_probability > 0)
    return int(bool(usable["noise"]) or any(source.role == "speech" for source in recipe.sources))


def _seconds(clip: SourceRecording) -> float:
    spans = next(filter(None, map(clip.spans, range(len(clip.cuts)))), None) or clip.spans(0)
    return sum(end - start for start, end in spans) / clip.sample_rate


def _chained(candidates: Iterable[tuple[str, Candidate]], chains: Chains) -> dict[str, Candidate]:
    """One candidate for each chain, which counts as one speaker."""
    by_chain = defaultdict(list)
    for merged, candidate in candidates:
        by_chain[chains(merged)].append(candidate)
    return {
        chain: Candidate(
            sum(candidate.weight for candidate in members),
            chain,
            {name for candidate in members for name in candidate.fits},
        )
        for chain, members in by_chain.items()
    }
