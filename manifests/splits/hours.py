"""Keeps sources and splits within the hours that a recipe gives them.

Speech counts its samples, copies included. A noise or an RIR counts once, however many splits share it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ...common.seeding import digest
from ...recipes.schema import GroupKind, Recipe
from ..clips import Clip, sample_key
from ..speeds import sample_length

Held = dict[GroupKind, dict[str, list[Clip]]]  # By kind, then split.
OVER_HOURS = "over_hours"  # The reason under which the rest is counted.


@dataclass(frozen=True)
class Cap:
    key: str  # In the recipe.
    hours: float
    source: str | None
    split: str | None


def cap_hours(
    held: Held, recipe: Recipe, earlier_keys: Collection[str]
) -> tuple[dict[str, dict[str, float]], list[str]]:
    """Removes clips from `held`. Returns the hours asked for and given, by key of the recipe, and what is left out."""
    if not (caps := list(_caps(recipe))):
        return {}, []
    before = _all_clips(held)
    spoken = {source.name for source in recipe.sources if source.role == "speech"}

    def duration_s(split: str, clip: Clip, copy: int) -> float:
        if clip.source not in spoken:
            return clip.duration_s
        return sample_length(clip, copy, recipe.mix_of(split), recipe.seed) / clip.sample_rate

    for cap in caps:
        chosen, seconds = Counter[int](), 0.0
        for split, clip in _in_order_of_choice(_covered(cap, held), recipe.seed, earlier_keys):
            if seconds + (copy_s := duration_s(split, clip, chosen[id(clip)])) <= 3600 * cap.hours:
                seconds += copy_s
                chosen[id(clip)] += 1
        for _, clips in _lists(cap, held):
            counts = [chosen[id(clip)] if cap.source in (None, clip.source) else clip.copies for clip in clips]
            clips[:] = [clip.with_copies(count) for clip, count in zip(clips, counts, strict=True) if count]
    given = {
        cap: sum(duration_s(split, clip, copy) for split, clip in _covered(cap, held) for copy in range(clip.copies))
        for cap in caps
        if cap.hours
    }
    hours = {cap.key: {"asked": cap.hours, "given": round(seconds / 3600, 6)} for cap, seconds in given.items()}
    return hours, _left_out(before, _all_clips(held))


def _left_out(before: list[Clip], after: list[Clip]) -> list[str]:
    """The names of those that no split has any more. A segment has its times, unless its whole file is gone."""
    kept, used = {clip.order for clip in after}, {clip.name for clip in after}
    gone = (clip for clip in before if clip.order not in kept)
    return sorted({clip.name_with_times if clip.name in used else clip.name for clip in gone})


def _all_clips(held: Held) -> list[Clip]:
    return [clip for by_split in held.values() for clips in by_split.values() for clip in clips]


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


def _covered(cap: Cap, held: Held) -> list[tuple[str, Clip]]:
    """A noise or RIR that several splits share comes once."""
    entries = ((split, clip) for split, clips in _lists(cap, held) for clip in clips)
    return list({id(clip): (split, clip) for split, clip in entries if cap.source in (None, clip.source)}.values())


def _in_order_of_choice(
    entries: list[tuple[str, Clip]], seed: int, earlier_keys: Collection[str]
) -> list[tuple[str, Clip]]:
    """Each entry once for each of its copies.

    An earlier dataset's samples come first, and all first copies before any second. Within those, one of each group
    comes first, and the rest in proportion.
    """
    by_group = defaultdict(list)
    for number, (split, clip) in enumerate(entries):
        by_group[split, clip.group].append((digest(seed, "hours", clip.order), number))
    ranks = sorted(
        (
            bool(earlier_keys) and sample_key(entries[number][1], copy) not in earlier_keys,
            copy,
            place / len(draws),
            draw,
            number,
        )
        for draws in by_group.values()
        for place, (draw, number) in enumerate(sorted(draws))
        for copy in range(entries[number][1].copies)
    )
    return [entries[rank[-1]] for rank in ranks]
