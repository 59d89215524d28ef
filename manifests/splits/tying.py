"""Keeps tied speakers in one split, as far as what outranks a tie allows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scipy.cluster.hierarchy import DisjointSet

from ..clips import Clip
from ..records import Tie
from .assignment import Candidate

# A chain holds at most a quarter of the speakers, within these bounds, unless firm ties make it longer.
LONGEST_CHAIN = (3, 50)
# Ties may move a split from its share by this much of the speech, or by two average people if that is more.
SLACK_SHARE, SLACK_SPEAKERS = 0.01, 2

TOO_LONG = "its chain of ties would hold too many speakers"
UPSETS = "keeping it would upset the fractions, or leave a split short of speakers"
NO_COMMON_SPLIT = "no split can use both speakers"
NEGATIVES = "its split has no other speaker to draw as a negative"


@dataclass
class Chains:
    """Groups that are assigned as one. Each chain is known by one of its groups.

    That name seeds the chain's place in the order, so a library's union-find, which chooses its own, would move splits.
    """

    settled: dict[str, str]  # The splits of chains that have one before any is assigned.
    members: dict[str, list[str]] = field(default_factory=dict)  # Of the chains of several groups.
    refused: dict[Tie, str] = field(default_factory=dict)  # With the reason. Some may share a split by luck.
    _names: dict[str, str] = field(default_factory=dict)

    def __call__(self, group: str) -> str:
        return self._names.get(group, group)

    def groups(self, chain: str) -> list[str]:
        return self.members.get(chain, [chain])

    def merge(self, kept: str, other: str) -> None:
        moved = self.members.pop(other, [other])
        self.members[kept] = self.groups(kept) + moved
        self._names |= dict.fromkeys(moved, kept)


class TieSolver:
    """Assigns the longest chains that leave every split its needs and its share."""

    def __init__(
        self,
        candidates: Mapping[str, Candidate],
        settled: Mapping[str, str],
        fractions: Mapping[str, float],
        needs: Mapping[str, int],
        links: Mapping[Tie, tuple[str, str]],
    ) -> None:
        self.candidates, self.settled, self.needs, self.links = candidates, settled, needs, links
        total = sum(candidate.weight for candidate in candidates.values())
        self.shares = {name: fraction * total for name, fraction in fractions.items()}
        people = DisjointSet(candidates)
        for groups in (groups for tie, groups in links.items() if tie.is_firm):
            people.merge(*groups)
        self.slack = total * max(SLACK_SHARE, SLACK_SPEAKERS / people.n_subsets)
        self.longest = min(max(len(candidates) // 4, LONGEST_CHAIN[0]), LONGEST_CHAIN[1])

    def assign(
        self, untied: Mapping[str, str], assign_chains: Callable[[Chains], Mapping[str, str]]
    ) -> tuple[dict[str, str], dict[Tie, str]]:
        """The split of each group, and why each refused tie was. `untied` is the assignment that knows of no ties."""
        for chains in self._ever_shorter_chains():
            assigned = assign_chains(chains)
            split_of = {group: assigned[chains(group)] for group in self.candidates}
            if self._is_as_good(split_of, untied, chains):
                return split_of, chains.refused
        return dict(untied), self._chain(0, 0).refused

    def _ever_shorter_chains(self) -> Iterator[Chains]:
        """Down to pairs, and then ever fewer pairs."""
        most_groups, most_merges = len(self.candidates), len(self.links)
        while (chains := self._chain(most_groups, most_merges)).members:
            yield chains
            if (longest := max(map(len, chains.members.values()))) > 2:
                most_groups = longest * 3 // 4
            else:
                most_groups, most_merges = 2, len(chains.members) * 7 // 8

    def _chain(self, most_groups: int, most_merges: int) -> Chains:
        chains, held = Chains(dict(self.settled)), self._weights(self.settled)
        most = {name: max(share, held[name]) + self.slack for name, share in self.shares.items()}
        for tie, groups in self.links.items():
            # One that has a split gives the chain its name.
            first, second = sorted(map(chains, groups), key=lambda chain: (chain not in chains.settled, chain))
            if first == second or chains.settled.get(second, "") == chains.settled.get(first):
                continue
            free = [group for chain in (first, second) if chain not in chains.settled for group in chains.groups(chain)]
            fits = {frozenset(self.candidates[group].fits) for group in free}
            split, length = chains.settled.get(first), len(chains.groups(first)) + len(chains.groups(second))
            if split is None and len(fits) > 1:  # `assign` might choose a split that cannot use them all.
                split = next((name for name in self.shares if all(name in splits for splits in fits)), "")
            weight = sum(self.candidates[group].weight for group in free)
            if not free:
                chains.refused[tie] = "a stronger tie holds one of them in another split"
            elif split is not None and not all(split in splits for splits in fits):
                chains.refused[tie] = NO_COMMON_SPLIT
            elif length > self.longest and not tie.is_firm:
                chains.refused[tie] = TOO_LONG
            elif length > most_groups or not most_merges or (split and held[split] + weight > most[split]):
                chains.refused[tie] = UPSETS
            else:
                chains.merge(first, second)
                most_merges -= 1
                if split:
                    chains.settled[first] = split
                    held[split] += weight
        return chains

    def _is_as_good(self, tied: Mapping[str, str], untied: Mapping[str, str], chains: Chains) -> bool:
        got, had = self._counts(tied, chains), self._counts(untied, Chains({}))
        if any(got[name] < min(need, had[name]) for name, need in self.needs.items()):
            return False
        now, before, (largest, *others) = self._weights(tied), self._weights(untied), self.shares
        # The largest split takes up what each of the others gains or loses.
        slacks = {largest: self.slack * len(others), **dict.fromkeys(others, self.slack)}
        return all(
            abs(now[name] - share) <= abs(before[name] - share) + slacks[name] * (1 + 1e-9)
            for name, share in self.shares.items()
        )

    def _counts(self, split_of: Mapping[str, str], chains: Chains) -> Counter[str]:
        usable = {(name, chains(group)) for group, name in split_of.items() if name in self.candidates[group].fits}
        return Counter(name for name, _ in usable)

    def _weights(self, split_of: Mapping[str, str]) -> dict[str, float]:
        weights: dict[str, float] = defaultdict(float)
        for group, name in split_of.items():
            weights[name] += self.candidates[group].weight
        return weights


def tied_speakers(speakers: Sequence[Sequence[Clip]], ties: Sequence[Tie]) -> dict[int, dict[int, list[Tie]]]:
    """By position in `speakers`: the others that each is tied to, with the ties, in the order of their strongest."""
    places = {clip.group: place for place, clips in enumerate(speakers) for clip in clips} if ties else {}
    tied: dict[int, dict[int, list[Tie]]] = {}
    for tie in ties:
        first, second = map(places.get, tie.groups)
        if first is not None and second is not None and first != second:
            for speaker, other in ((first, second), (second, first)):
                tied.setdefault(speaker, {}).setdefault(other, []).append(tie)
    return tied


def ties_that_leave_no_negative(speakers: Sequence[Sequence[Clip]], ties: Sequence[Tie]) -> list[Tie]:
    """The weakest link of each speaker who is tied to all the others."""
    tied, undone = tied_speakers(speakers, ties), []
    for speaker, others in tied.items():
        if len(others) == len(speakers) - 1:
            other, weakest = others.popitem()
            del tied[other][speaker]
            undone += weakest
    return undone
