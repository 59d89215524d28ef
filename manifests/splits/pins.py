"""The groups that a recipe's pins and `same` name."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from ...common.errors import UserError
from ...recipes.schema import Pin, Recipe, Where
from ..clip_table import matching_clips
from ..duplicates.joins import explain
from ..recordings import Recordings
from ..records import Join


def check_same(recipe: Recipe, known: Collection[str]) -> None:
    for number, groups in enumerate(recipe.splits.same):
        for group in groups:
            if group not in known:
                raise _unknown(f"splits.same.{number}", f"belongs to the group {group}", group, known)


def check_screened(recipe: Recipe, screened: Mapping[str, str], left: Collection[str]) -> None:
    """`screened` are the groups of which the screen left nothing, with the reason. `left` are those with files."""
    for split, pins in recipe.splits.pin.items():
        for pin in (pin for pin in pins if isinstance(pin, str) and pin not in left):
            gone = [pin] if pin in screened else sorted(group for group in screened if fnmatchcase(group, pin))
            if pin in screened or (gone and not any(fnmatchcase(group, pin) for group in left)):
                raise UserError(
                    f"splits.pin.{split}: the screen leaves out all of {gone[0]}, mostly as {screened[gone[0]]}. "
                    "Remove the pin, or change that rule under `quality`."
                )


def pinned_groups(
    recipe: Recipe, clips: Recordings, known: Collection[str], held_out: Mapping[str, str], joins: Sequence[Join]
) -> dict[str, str]:
    """The split of each pinned group. `held_out` maps those that official test sets bar to the group that they hold."""
    pinned: dict[str, tuple[str, Pin]] = {}
    for split, pins in recipe.splits.pin.items():
        key = f"splits.pin.{split}"
        for pin in pins:
            matched = sorted(_matches(pin, key, clips, known))
            if not (groups := [group for group in matched if group not in held_out]):
                group, tested = matched[0], held_out[matched[0]]
                link = "" if group == tested else f" ({explain(joins, group, tested)})"
                only = "" if pin == group else f", and {pin} matches no other kind of group"
                raise UserError(f"{key}: {group} is kept for an official test set{link}{only}. Remove the pin.")
            for group in groups:
                first_split, first_pin = pinned.setdefault(group, (split, pin))
                if first_split != split:
                    raise UserError(
                        f"splits.pin puts {group} in two splits: in {first_split} by {first_pin}, and in {split} by "
                        f"{pin}. Narrow one of them."
                    )
    return {group: split for group, (split, _) in pinned.items()}


def _matches(pin: Pin, key: str, clips: Recordings, known: Collection[str]) -> set[str]:
    """A filter sees every source, and one segment pins its group. A name such as `din:take[1]` is no glob."""
    if isinstance(pin, Where):
        every = [clip for kind_clips in clips.values() for clip in kind_clips]
        met = matching_clips(every, pin.where, key)
        if not (groups := {clip.group for clip, is_met in zip(every, met, strict=True) if is_met}):
            raise UserError(f"{key}: no usable file meets {pin}. Correct it, or remove the pin.")
        return groups
    if pin in known:
        return {pin}
    if groups := {group for group in known if fnmatchcase(group, pin)}:
        return groups
    is_glob = not set(pin).isdisjoint("*?[")
    raise _unknown(key, f"belongs to {'a group that matches' if is_glob else 'the group'} {pin}", pin, known)


def _unknown(key: str, what: str, name: str, known: Collection[str]) -> UserError:
    same_id = sorted(
        other for other in known if (group_id := other.partition(":")[2]) == name or fnmatchcase(group_id, name)
    )
    close = same_id or difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)
    return UserError(f"{key}: no usable file {what}. Groups are written namespace:id; the closest is {close[0]}.")
