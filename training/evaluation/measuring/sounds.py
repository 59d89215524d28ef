"""Reads a file for scoring, or says why it cannot be scored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....common.errors import Resumable
from ....common.files import Location, address_of, without_credentials
from ....manifests.audio.decoding import AudioReader, DecodeError
from ....manifests.audio.enhancement_tags import hash_blocks
from ....manifests.audio.reading import AudioInfo, read_whole
from ....recipes.schema import SHORTEST_SECONDS
from ...enhancer.provenance import hash_samples
from ..results import RATE

# 20 dB over full scale. Integers that were saved as floats peak in the thousands.
HIGHEST_PEAK = 10
# Saved as integers again, nearly all of them are clipped.
NEAR_FULL_SCALE, MOST_CLIPPED_SHARE = 0.9, 0.6
# The dither of 16 bits spans two steps, and audio that was divided by 32,768 twice spans less.
SILENT_PEAK_TO_PEAK, FAINT_PEAK_TO_PEAK = 3 / 32768, 2 / 32768

Measured = dict[str, Any]  # A measure's values, or the `failure` that says why there are none, with its facts.


class Unscorable(Exception):
    """Why a measure has no value for a file. With `is_of_clip`, it would have none for any system's version."""

    def __init__(self, reason: str, **facts: bool) -> None:
        super().__init__(reason)
        self.facts = facts


def attempt(measure: Callable[..., Measured], arguments: tuple[Any, ...]) -> Measured:
    try:
        return measure(*arguments)
    except Unscorable as error:
        return {"failure": str(error), **error.facts}


def of_reference(failure: str) -> str:
    return failure.replace("the audio", "the reference")


def read(path: Location, sample_rate: int = RATE) -> np.ndarray:
    return _read(path, sample_rate)[0]


def read_with_reference(reference: Location, *paths: Location, sample_rate: int = RATE) -> list[np.ndarray]:
    """The reference, and then the others: on its channel, if they have as many."""
    try:
        clean, info = _read(reference, sample_rate)
    except Unscorable as error:
        raise Unscorable(of_reference(str(error)), **error.facts, is_of_clip=True) from None
    return [clean, *(_read(path, sample_rate, info)[0] for path in paths)]


def inspect(path: Location) -> Measured:
    audio, info = _read(path, RATE)
    return {"channels": info.num_channels, "hash": hash_blocks([audio], RATE)}


def identify(path: Location) -> Measured:
    return {"hash": (sha256 := hash_samples(path)), "may_pass": sha256 is None}


def read_as_it_is(path: Location, sample_rate: int = RATE) -> np.ndarray | None:
    """To be shown or played, be it silent. None if it cannot be."""
    try:
        audio = read_whole(address_of(path), sample_rate, is_speech=True)[0]
    except DecodeError:
        return None
    return audio if len(audio) >= SHORTEST_SECONDS * sample_rate and np.isfinite(audio).all() else None


def recorded_rate(reader: AudioReader) -> int:
    """Opus decodes at 48 kHz, whatever it was made from."""
    return min(reader.encoded_rate or reader.sample_rate, reader.sample_rate)


@contextmanager
def decoding(path: Location) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        if error.reason == "unreadable" and not isinstance(path, Path):  # The network's fault is no system's score.
            cause = f"{without_credentials(path)}: {without_credentials(str(error))}"
            raise Resumable(f"{cause}. The same command continues the evaluation.") from None
        raise Unscorable(f"the audio cannot be decoded: {error}", may_pass=True) from None


def _read(path: Location, sample_rate: int, reference: AudioInfo | None = None) -> tuple[np.ndarray, AudioInfo]:
    with decoding(path):
        channel = None
        if reference and reference.num_channels > 1:
            with AudioReader(address_of(path)) as reader:
                channel = reference.channel if reader.num_channels == reference.num_channels else None
        audio, info = read_whole(address_of(path), sample_rate, channel, is_speech=True)
    if len(audio) < SHORTEST_SECONDS * sample_rate:
        raise Unscorable(f"the audio is shorter than {SHORTEST_SECONDS} s")
    if not np.isfinite(info.peak_to_peak):
        raise Unscorable("the audio holds samples that are not finite")
    if (peak := np.abs(audio).max()) > HIGHEST_PEAK:
        raise Unscorable(f"the audio peaks at {peak:,.0f}, and full scale is 1", is_too_loud=True)
    if info.peak_to_peak < SILENT_PEAK_TO_PEAK:
        raise Unscorable("the audio is silent", is_faint=bool(0 < info.peak_to_peak < FAINT_PEAK_TO_PEAK))
    if (share := np.mean(np.abs(audio) >= NEAR_FULL_SCALE)) > MOST_CLIPPED_SHARE:
        raise Unscorable(f"the audio has {share:.0%} of its samples at full scale", is_too_loud=True)
    return audio, info
