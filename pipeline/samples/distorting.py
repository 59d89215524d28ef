"""What every distortion is, and how an input's are drawn, applied and checked."""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...common.errors import UserError
from ...common.extensions import is_outside
from ...common.seeding import digest
from ...recipes.distortions import DISTORTIONS, DistortionKeys, Distortions
from .draws import QuickRng
from .mixing import power

Record = dict[str, Any]  # An entry of a sample's `distortions`.


class Size(NamedTuple):
    num_samples: int
    sample_rate: int


@dataclass(frozen=True)
class Distortion(ABC):
    """One distortion of one input. Subclass it as a frozen dataclass, whose fields are its draws.

    `Keys` extends `DistortionKeys`, which brings `probability`, and checks what the recipe gives. The sample's JSON
    records the fields beside what `apply` returns, and neither may have the name `kind`.

    The build stops, and names the class, if the audio changes length, is silent or is not finite, or if JSON cannot
    hold the record. Nothing can check that it keeps the timing, polarity and scale, so that is up to you.

    After an edit to its code, an unfinished build writes its shards again. `--reuse` always mixes its samples again.
    `--set` splits keys at dots, so it cannot reach inside a distortion whose module's name has one.
    """

    kind: ClassVar[str]  # Of ours. Another's is the name that the recipe gives.
    Keys: ClassVar[type[DistortionKeys]] = DistortionKeys
    takes_list: ClassVar[bool] = False  # The recipe gives a list of `Keys`, and each is drawn on its own.

    @classmethod
    @abstractmethod
    def draw(cls, keys: Any, size: Size, rng: QuickRng) -> Self:
        """Makes every random choice from `rng`, which is a `random.Random`. For random arrays, draw a seed."""

    @abstractmethod
    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        """The distorted audio, as an array of floats, and anything else to record. It makes no random choice."""

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        """What shows that stored audio did not end with this distortion, for ours that leave a sure trace."""
        return None


@dataclass(frozen=True)
class OutsideDistortion:
    """Another package's, under the name that the recipe gives it."""

    kind: str
    drawn: Distortion


Drawn = Distortion | OutsideDistortion


def draw_distortions(settings: Distortions, size: Size, *seed: object) -> tuple[Drawn, ...]:
    """In the order to apply them. Each entry has its own generator, so a change to one leaves the others' draws."""
    drawn = []
    for kind, entries in settings.chosen.items():
        repeats: Counter[str] = Counter()
        for keys in entries:
            variant = keys.variant
            rng = QuickRng(digest(*seed, kind, *((variant, repeats[variant]) if variant or repeats else ())))
            repeats[variant] += 1
            if rng.random() < keys.probability:
                drawn.append((rng.random(), _draw(kind, keys, size, rng)))
    kept = sorted(range(len(drawn)), key=lambda n: drawn[n][0])[: settings.at_most]
    return tuple(drawn[n][1] for n in (kept if settings.order == "random" else sorted(kept)))


def _draw(kind: str, keys: DistortionKeys, size: Size, rng: QuickRng) -> Drawn:
    distortion_class = DISTORTIONS.find(kind)
    if kind in DISTORTIONS.ours:
        return distortion_class.draw(keys, size, rng)
    with blamed_on(kind):
        _plain(asdict(drawn := distortion_class.draw(keys, size, rng)))
    return OutsideDistortion(kind, drawn)


def apply_distortions(chain: Sequence[Drawn], audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, list[Record]]:
    records = []
    for distortion in chain:
        if isinstance(distortion, OutsideDistortion):
            with blamed_on(distortion.kind):
                distorted, measured = distortion.drawn.apply(audio.copy(), sample_rate)
                audio, record = checked_audio(distorted, audio), _plain({**asdict(distortion.drawn), **measured})
        else:
            audio, measured = distortion.apply(audio, sample_rate)
            record = {**asdict(distortion), **measured}
        records.append({"kind": distortion.kind, **record})
    return audio, records


def find_contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
    """What shows that stored audio did not end with this distortion. It never imports what a record names."""
    if is_outside(kind := record["kind"]):
        return None
    if kind not in DISTORTIONS.ours:
        return "there is no such distortion"
    return DISTORTIONS.find(kind).contradiction(record, pcm, sample_rate)


def restore_power(shaped: np.ndarray, audio: np.ndarray) -> tuple[np.ndarray, Record]:
    """So that what only shapes the input does not also change its gain against the target."""
    makeup_db = round(10 * math.log10(power(audio) / power(shaped)), 2)
    return shaped * 10 ** (makeup_db / 20), {"makeup_db": makeup_db}


class _BrokenRule(Exception):
    """Its message follows the distortion's name."""


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except _BrokenRule as error:
        raise UserError(f"The distortion {name} {error}") from None
    except Exception as error:  # Someone else's code can fail in any way.
        raise UserError(f"The distortion {name} failed with {type(error).__name__}: {error}") from error


def checked_audio(distorted: Any, audio: np.ndarray) -> np.ndarray:
    if not (isinstance(distorted, np.ndarray) and distorted.dtype.kind == "f"):
        raise _BrokenRule("must give its audio as a NumPy array of floats.")
    if distorted.shape != audio.shape:
        raise _BrokenRule(f"changed the shape from {audio.shape} to {distorted.shape}. It must keep the length.")
    if not np.isfinite(distorted).all():
        raise _BrokenRule("gave audio that is not finite.")
    if not distorted.any():
        raise _BrokenRule("left no sound. Give it milder settings.")
    return distorted.astype(np.float64)


def _plain(record: Record) -> Record:
    if "kind" in record:
        raise _BrokenRule("records a `kind`, which is where its name goes. Rename the field.")
    try:
        return json.loads(json.dumps(record, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise _BrokenRule(
            f"has a record that JSON cannot hold ({error}). Use finite Python numbers, text, lists and dictionaries."
        ) from None
