"""Keeps sources and splits within the hours that a recipe gives them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..recipes.schema import GroupKind, Recipe
from ..recipes.seeding import digest
from .clips import Clip, sample_key

Held = dict[GroupKind, dict[str, list[Clip]]]  # By kind, then split.


@dataclass(frozen=True)
class Cap:
    key: str  # In the recipe.
    hours: float
    source: str | None
    split: str | None


def cap_hours(held: Held, recipe: Recipe, earlier_keys: Collection[str]) -> dict[str, dict[str, float]]:
    """Removes clips from `held`, and returns the hours asked for and given, by key of the recipe."""
    caps = list(_caps(recipe))
    for cap in caps:
        chosen, seconds = set(), 0.0
        for split, clip, own_seconds in _in_order_of_choice(list(_covered(cap, held, recipe)), recipe, earlier_keys):
            if seconds + own_seconds <= 3600 * cap.hours:
                seconds += own_seconds
                chosen.add((split, id(clip)))
        for split, clips in _lists(cap, held):
            clips[:] = [clip for clip in clips if cap.source not in (None, clip.source) or (split, id(clip)) in chosen]
    given = {cap: sum(seconds for *_, seconds in _covered(cap, held, recipe)) / 3600 for cap in caps if cap.hours}
    return {cap.key: {"asked": cap.hours, "given": round(hours, 6)} for cap, hours in given.items()}


def _caps(recipe: Recipe) -> Iterator[Cap]:
    for source in sorted(recipe.sources, key=lambda source: source.name):
        if isinstance(source.hours, dict):
            for split in recipe.splits.names:
                yield Cap(f"{source.name}.hours.{split}", source.hours.get(split, 0), source.name, split)
        elif source.hours:
            yield Cap(f"{source.name}.hours", source.hours, source.name, None)
    for split, hours in recipe.splits.hours.items():
        yield Cap(f"splits.hours.{split}", hours, None, split)


def _lists(cap: Cap, held: Held) -> Iterator[tuple[str, list[Clip]]]:
    for kind, by_split in held.items():
        if cap.source or kind == "speaker":
            yield from ((split, clips) for split, clips in by_split.items() if cap.split in (None, split))


def _covered(cap: Cap, held: Held, recipe: Recipe) -> Iterator[tuple[str, Clip, float]]:
    """Each clip under the cap, with its split and the seconds that it counts for."""
    mixed = {source.name for source in recipe.sources if source.role == "speech"}
    for split, clips in _lists(cap, held):
        copies = recipe.mix_of(split).copies
        for clip in clips:
            if cap.source in (None, clip.source):
                yield split, clip, clip.duration_s * (copies if clip.source in mixed else 1)


def _in_order_of_choice(
    entries: list[tuple[str, Clip, float]], recipe: Recipe, earlier_keys: Collection[str]
) -> list[tuple[str, Clip, float]]:
    """An earlier dataset's samples first; then one of each group, and the rest in proportion."""
    by_group = defaultdict(list)
    for number, (split, clip, _) in enumerate(entries):
        by_group[split, clip.group].append((digest(recipe.seed, "hours", clip.order), number))
    ranks = {
        number: (bool(earlier_keys) and sample_key(entries[number][1], 0) not in earlier_keys, place / len(own), lot)
        for own in by_group.values()
        for place, (lot, number) in enumerate(sorted(own))
    }
    return [entries[number] for number in sorted(ranks, key=ranks.__getitem__)]
