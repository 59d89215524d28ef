"""Uniform draws from a set, which stay as they were when other members of the set come and go."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, starmap
from operator import attrgetter

import numpy as np

from ...common.errors import UserError
from ...manifests.clips import Clip

SLOT_BITS = 24
SLOTS = 1 << SLOT_BITS
SEED_BITS = 2 * SLOT_BITS  # The seed of one draw has this many.
# Above this many names, it is quicker to visit the first slots of an order than to rank every name.
MOST_TO_RANK = 1 << 14
_WORD_SHIFT = 32 - SLOT_BITS  # Slots sit at the top of 32-bit words, where overflow takes the remainder for free.
_SIEVE_SHIFT = np.array(_WORD_SHIFT + 4, np.uint32)  # A flag for every 16 slots fits the processor's cache.


class Order:
    """A seed's shuffle of all the slots: each has the rank `(factor * slot + shift) % SLOTS`."""

    __slots__ = ("factor", "shift")

    def __init__(self, seed: int) -> None:
        self.factor = np.array(seed >> SLOT_BITS | 1, np.uint32)
        self.shift = np.array(seed % SLOTS << _WORD_SHIFT, np.uint32)


class Picker:
    """Each name has a slot of its own, by its hash, in a large and nearly empty table.

    A draw shuffles the slots and takes the names that come first. So every name is as likely as any other, and a new
    name changes only the draws that it wins. The exception is a name that loses its slot to a new one and takes the
    next: at most one for every 250 that are added to 65,000.
    """

    def __init__(self, names: Iterable[str]) -> None:
        numbers: dict[int, int] = {}
        for number, name in enumerate(names):
            if number == SLOTS // 2:
                raise UserError(f"A split can draw on at most {number:,} groups of a kind, or files of a group.")
            digest = hashlib.blake2b(ascii(name).encode(), digest_size=SLOT_BITS // 8).digest()
            word = int.from_bytes(digest) << _WORD_SHIFT
            while word in numbers:
                word = (word + (1 << _WORD_SHIFT)) % 2**32
            numbers[word] = number
        self._words = np.fromiter(numbers, np.uint32, len(numbers))
        self._numbers = numbers if len(numbers) > MOST_TO_RANK else {}
        if self._numbers:
            self._sieve = np.zeros(2**32 >> int(_SIEVE_SHIFT), bool)
            self._sieve[self._words >> _SIEVE_SHIFT] = True
            self._steps = np.arange(2 * SLOTS // len(numbers), dtype=np.uint32) << _WORD_SHIFT

    def first(self, order: Order, count: int) -> list[int]:
        """The positions of the first `count` names in `order`, or of all where there are fewer."""
        if self._numbers:
            return self._visit(order, min(count, len(self._numbers)))
        ranks = self._words * order.factor
        ranks += order.shift
        if count == 1:
            return [int(ranks.argmin())]
        if len(ranks) > 32 * count:  # Sorting only the likely ones is quicker.
            [likely] = (ranks < 2**33 * count // len(ranks)).nonzero()
            if len(likely) >= count:
                return likely[ranks[likely].argsort()[:count]].tolist()
        return ranks.argsort()[:count].tolist()

    def ranks(self, order: Order) -> np.ndarray:
        """Of every name. The lowest comes first."""
        return self._words * order.factor + order.shift

    def _visit(self, order: Order, count: int) -> list[int]:
        """The same order from its other end: the slot that has each rank, until enough of them held a name."""
        numbers, inverse = self._numbers, pow(int(order.factor), -1, SLOTS)
        words = (self._steps - order.shift) * inverse
        positions: list[int] = []
        while True:
            for word in words[self._sieve.take(words >> _SIEVE_SHIFT)].tolist():
                if word in numbers:
                    positions.append(numbers[word])
                    if len(positions) >= count:
                        return positions
            words += len(words) * inverse % SLOTS << _WORD_SHIFT


class ClipPicker:
    """A group first, so that a recording cut into many files is not drawn more often than one that is not."""

    def __init__(self, groups: Sequence[Sequence[Clip]], label: Callable[[Clip], str] = attrgetter("group")) -> None:
        """Groups that were joined count as one, under the first of their labels."""
        self.groups = groups
        self._groups = Picker(min(map(label, clips)) for clips in groups)
        self._clips: dict[int, Picker] = {}  # Made when first drawn.

    def draw(self, seed: int, count: int = 1, barred: Collection[int] = ()) -> list[tuple[int, int]]:
        """Positions of a group and of a clip in it. A group comes again, with its next clip, once all have come."""
        order = Order(seed)
        groups = [group for group in self._groups.first(order, count + len(barred)) if group not in barred][:count]
        if len(groups) == count:
            return [(group, self._first_clips(group, order, 1)[0]) for group in groups]
        return _in_turns({group: self._first_clips(group, order, count) for group in groups}, count)

    def draw_allowed(
        self, seed: int, count: int, barred: Collection[int], is_allowed: Callable[[int, int], bool]
    ) -> list[tuple[int, int]]:
        """As `draw`, were there only the clips that are allowed. It asks about few of them, and may find none."""
        if all(starmap(is_allowed, drawn := self.draw(seed, count, barred))):
            return drawn
        order, clips = Order(seed), {}
        for group in _all_in_order(partial(self._groups.first, order)):
            if group not in barred:
                in_order = _all_in_order(partial(self._first_clips, group, order))
                if allowed := list(islice(filter(partial(is_allowed, group), in_order), count)):
                    clips[group] = allowed
            if len(clips) == count:
                break
        return _in_turns(clips, count)

    def clips(self, seed: int, count: int = 1, barred: Collection[int] = ()) -> list[Clip]:
        return [self.groups[group][clip] for group, clip in self.draw(seed, count, barred)]

    def clip(self, seed: int) -> Clip:
        """The first of `clips`, sooner."""
        [group] = self._groups.first(order := Order(seed), 1)
        return self.groups[group][self._first_clips(group, order, 1)[0]]

    def in_order(self, group: int, seed: int) -> Iterator[Clip]:
        """All of one group's clips."""
        return (self.groups[group][n] for n in _all_in_order(partial(self._first_clips, group, Order(seed))))

    def _first_clips(self, group: int, order: Order, count: int) -> list[int]:
        if (picker := self._clips.get(group)) is None:
            if len(clips := self.groups[group]) == 1:
                return [0]
            picker = self._clips[group] = Picker(map(name_to_draw, clips))
        return picker.first(order, count)


def name_to_draw(clip: Clip) -> str:
    return f"{clip.name}:{clip.segment}"


def _in_turns(clips: Mapping[int, Sequence[int]], count: int) -> list[tuple[int, int]]:
    return [(group, numbers[turn % len(numbers)]) for turn in range(count) for group, numbers in clips.items()][:count]


def _all_in_order(first: Callable[[int], list[int]]) -> Iterator[int]:
    given = 0
    while more := first(2 * given + 16)[given:]:
        yield from more
        given += len(more)
