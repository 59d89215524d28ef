"""All that the scan takes from one recording's bytes, however many parts of it a source lists."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import IO, NamedTuple

from ..recipes.corpora.base import SourceFile
from .audio import probe
from .audio.decoding import DecodeError
from .audio.enhancement_tags import enhanced_by
from .audio.pair_noise import VERSION as PAIR_NOISE_VERSION
from .audio.probe import Probe, ProbeSettings, Sides, probe_part
from .audio.reading import DecodedAudio
from .audio.track import Track
from .duplicates.fingerprints import VERSION as FINGERPRINT_VERSION
from .duplicates.fingerprints import fingerprint
from .duplicates.voiceprints import VERSION as VOICEPRINT_VERSION
from .duplicates.voiceprints import voiceprint

VERSIONS = probe.VERSION, FINGERPRINT_VERSION, VOICEPRINT_VERSION, PAIR_NOISE_VERSION


class Probed(NamedTuple):
    probe: Probe | str  # Or the reason to skip it.
    fingerprint: bytes = b""
    voiceprint: bytes = b""
    noise_fingerprint: bytes = b""


def probe_recording(
    file: IO[bytes], reference: IO[bytes] | None, listed: Sequence[SourceFile], settings: ProbeSettings
) -> Iterator[tuple[Probed, Sides | None]]:
    """One for each of `listed`, which are the file or its parts, with the audio, which is open until the last.

    `reference` is the clean side of a pair.
    """
    weights_id = (reference and enhanced_by(reference)) or enhanced_by(file)
    with ExitStack() as stack:
        try:
            clean = None if reference is None else stack.enter_context(DecodedAudio(reference, settings.sample_rate))
            audio = stack.enter_context(DecodedAudio(file, settings.sample_rate))
        except DecodeError as error:
            yield from [(Probed(error.reason), None)] * len(listed)
            return
        sides = Sides(audio, clean, cache(lambda: stack.enter_context(DecodedAudio(file))))
        yield from ((_probed(sides, part, settings, weights_id), sides) for part in listed)


def _probed(sides: Sides, file: SourceFile, settings: ProbeSettings, weights_id: str | None) -> Probed:
    outcome, audio = probe_part(sides, file, settings)
    if audio is None or isinstance(outcome, str):
        return Probed(outcome)
    role, rate = settings.role, settings.sample_rate
    return Probed(
        replace(outcome, enhanced_by=weights_id),
        fingerprint(audio, rate, role == "rir") if settings.takes_fingerprint else b"",
        voiceprint(audio, rate) if role in ("speech", "pairs") else b"",
        _noise_fingerprint(sides, outcome, audio) if settings.takes_fingerprint and sides.clean else b"",
    )


def _noise_fingerprint(sides: Sides, probed: Probe, clean: Track) -> bytes:
    if probed.fit is None:
        return b""
    noisy = sides.audio.part(probed.info.channel, probed.start, probed.num_samples, True)[0]
    return fingerprint(probed.fit.noise(noisy, clean), sides.audio.sample_rate, is_rir=False)
