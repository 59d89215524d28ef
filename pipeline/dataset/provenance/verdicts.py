"""The answer to whether held-out audio was trained on: a leak, a doubt or none, with the evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ....common.errors import UserError
from ....common.files import without_credentials
from ....common.wording import counted

NONE, DOUBT, LEAK = ANSWERS = "none", "doubt", "leak"
EVIDENCE = {  # The best first.
    "bytes": "the same file",
    "fingerprint": "the same recording",
    "pair_noise": "the same recording, in a pair's noisy side less its clean one",
    "name": "its name, or that of a group that is joined to it",
    "voice": "the same voice",
}


@dataclass(frozen=True)
class Shared:
    """A held-out group that was trained on, in whole or in part."""

    kind: str
    group: str
    trained_kind: str
    trained_group: str
    by: str  # A key of EVIDENCE.
    files: Sequence[tuple[str, str]] = ()  # Each held-out recording that is a copy, after the one that was trained on.

    def __str__(self) -> str:
        is_renamed = (self.kind, self.group) != (self.trained_kind, self.trained_group)
        return f"the {self.kind} {self.group}" + f" as the {self.trained_kind} {self.trained_group}" * is_renamed


@dataclass
class SplitVerdict:
    leaks: list[Shared] = field(default_factory=list)
    declared: list[Shared] = field(default_factory=list)  # What the held-out recipe lets its splits share.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return LEAK if self.leaks else DOUBT if self.doubts else NONE

    def add(self, other: "SplitVerdict") -> None:
        self.leaks, self.declared = _once(self.leaks + other.leaks), _once(self.declared + other.declared)
        self.doubts = list(dict.fromkeys(self.doubts + other.doubts))
        self.notes = list(dict.fromkeys(self.notes + other.notes))


@dataclass(frozen=True)
class Verdict:
    splits: dict[str, SplitVerdict]  # Of each held-out split.

    @property
    def answer(self) -> str | None:
        """The worst of them. None if nothing was trained on, or nothing is held out."""
        return max((split.answer for split in self.splits.values()), key=ANSWERS.index, default=None)

    def as_json(self) -> dict[str, Any]:
        splits = {name: {"answer": split.answer, **asdict(split)} for name, split in self.splits.items()}
        return {"answer": self.answer, "splits": splits}

    def refuse_leaks(self, trained: object, held_out: object, advice: str) -> None:
        for name, split in self.splits.items():
            if leaks := split.leaks:
                raise UserError(
                    f"Training in {trained} holds {counted(len(leaks), 'group')} of the split {name} of {held_out}, "
                    f"such as "
                    f"{leaks[0]}, known by {EVIDENCE[leaks[0].by]}. `noisemill check` lists them. {advice}"
                )

    def doubts(self, trained: object, held_out: object) -> list[str]:
        return [
            without_credentials(f"A leak from {trained} into the split {name} of {held_out} is not ruled out. {doubt}")
            for name, split in self.splits.items()
            for doubt in split.doubts
        ]


def _once(groups: Iterable[Shared]) -> list[Shared]:
    """Each by its best evidence, with all its files."""
    best: dict[tuple[str, str], Shared] = {}
    files: dict[tuple[str, str], dict[str, tuple[str, str]]] = {}
    for shared in sorted(groups, key=lambda shared: (shared.kind, shared.group, list(EVIDENCE).index(shared.by))):
        best.setdefault(key := (shared.kind, shared.group), shared)
        for pair in shared.files:
            files.setdefault(key, {}).setdefault(pair[1], pair)
    return [replace(shared, files=list(files.get(key, {}).values())) for key, shared in best.items()]
