"""Puts together what `noisemill diff` says."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...manifests.duplicates.matching import PROOFS, GroupMatch, RecordingEntry, RecordingMatch
from ..cards.summary import summarise_dataset
from ..dataset.folder import Dataset
from ..dataset.provenance.leaks import Overlap
from ..dataset.provenance.recordings import holdings_of
from ..dataset.provenance.verdicts import DOUBT, LEAK, NONE
from .comparability import compare_splits
from .samples import EXAMPLES, compare_samples

MAY_BE_SCORED = {NONE: "yes", DOUBT: "unproved", LEAK: "no", None: None}


def compare_datasets(old: Dataset, new: Dataset) -> dict[str, Any]:
    """What `diff --json` prints.

    `scoring` gives the answer on leaks in each direction, as yes, unproved or no. It is null where nothing is trained
    on or held out. It cannot know the data of a run's starting weights, for which there is `check`.
    """
    with ThreadPoolExecutor() as pool:  # Most of the work is Arrow's, which lets other threads run.
        samples = pool.submit(compare_samples, old, new)
        overlap = Overlap.of(*pool.map(holdings_of, (old, new)))
    return {
        "old": _totals(old),
        "new": _totals(new),
        "recipe": list(_changed_keys(_settings(old), _settings(new))),
        "files": _files(overlap.links, overlap.old.unmatched, overlap.new.unmatched),
        "groups": _groups(old, new, overlap.matches),
        "samples": samples.result(),
        "comparable": compare_splits(old, new),
        "scoring": {"old_model_on_new": _scoring(overlap), "new_model_on_old": _scoring(overlap.reversed())},
    }


def _scoring(overlap: Overlap) -> dict[str, Any]:
    verdict = overlap.verdict()
    splits = {
        name: {
            "answer": MAY_BE_SCORED[split.answer],
            "leaks": [{"kind": leak.kind, "group": leak.group} for leak in split.leaks],
            "doubts": split.doubts,
            "notes": split.notes,
        }
        for name, split in verdict.splits.items()
    }
    return {"answer": MAY_BE_SCORED[verdict.answer], "splits": splits}


def _totals(dataset: Dataset) -> dict[str, Any]:
    summary = summarise_dataset(dataset)
    return {key: summary[key] for key in ("id", "format_version", "samples", "hours")}


def _settings(dataset: Dataset) -> dict[str, Any]:
    """The recipe with its sources by name, since their order means nothing, and with its encoders' fingerprints."""
    recipe = dataset.description.recipe.model_dump(mode="json", exclude_unset=True)
    recipe["sources"] = {source.pop("name"): source for source in recipe["sources"]}
    for name, identity in dataset.description.encoders.items():
        recipe.setdefault("embeddings", {}).setdefault(name, {})["fingerprint"] = identity.fingerprint
    return recipe


def _changed_keys(old: Any, new: Any, key: str = "") -> Iterator[dict[str, Any]]:
    """A key that one of them lacks is null there."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name in {**old, **new}:
            yield from _changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield {"key": key, "old": old, "new": new}


def _files(
    links: Sequence[RecordingMatch], gone: Sequence[RecordingEntry], come: Sequence[RecordingEntry]
) -> dict[str, Any]:
    """By source, and then by what became of them. A file that is in both datasets goes by its new name.

    It is `renamed` if it has the same bytes, `re_encoded` the same fingerprint, and `changed` only the same path.
    """
    states = {recording.name: "added" for recording in come if recording.name}
    unchanged = {new.name for old, new, by in links if by == "bytes" and old.name == new.name}
    for _, new, by in links:
        if by != "bytes":
            states[new.name] = "re_encoded" if by == "fingerprint" else "changed"
        elif new.name not in unchanged:
            states[new.name] = "renamed"
    changed = {id(link.old) for link in links if link.by not in PROOFS}
    removed = [(recording.name, "removed") for recording in gone if recording.name and id(recording) not in changed]
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, state in sorted([*states.items(), *removed]):
        source, _, path = name.partition("/")
        names[source][state].append(path)
    return {
        source: {state: {"files": len(paths), "paths": paths[:EXAMPLES]} for state, paths in sorted(by_state.items())}
        for source, by_state in names.items()
    }


def _groups(old: Dataset, new: Dataset, matches: Sequence[GroupMatch]) -> dict[str, Any]:
    reasons = {(move.kind, move.group): move.reason for move in new.description.moved}
    official = set(old.test_sets), set(new.test_sets)
    moved = [
        {
            "kind": match.kind,
            "group": match.new,
            "was_called": match.old,
            "before": list(match.old_splits),
            "after": list(match.new_splits),
            "known_by": match.by,
            "reason": reasons.get((match.kind, match.new)),
        }
        for match in matches
        # An official test set may only have been renamed.
        if match.old_splits != match.new_splits
        and not (official[0].issuperset(match.old_splits) and official[1].issuperset(match.new_splits))
    ]

    def count(dataset: Dataset, known: set[tuple[str, str]]) -> dict[str, int]:
        return dict(Counter(kind for kind, _ in sorted({row[:2] for row in dataset.groups()} - known)))

    return {
        "added": count(new, {(match.kind, match.new) for match in matches}),
        "removed": count(old, {(match.old_kind, match.old) for match in matches}),
        "moved": moved,
    }
