"""Checks a sample's `band_hz`, and that its input holds the band of speech that its target holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...manifests.audio import band
from ...manifests.audio.spectrum import BIN_HZ
from ...recipes.reverberation import FULL_SHARE, LEAST_BAND_HZ, weakest_response

WIDTH_BINS = 40  # 1 kHz.
# The target must be this far above the faintest sound, or its own rounding would count as speech.
CLEARLY_HELD = 4
LEAST_GAIN = 0.5
# In standard deviations. A window ties each bin to its neighbours, and no one tone may outweigh the other bins.
CERTAIN, TIED_BINS, MOST_PER_BIN = 6.5, 3, 3
# A room may weaken a band by this much more than its response shows, since a voice may lie on its resonances.
ROOM_MARGIN = 10 ** (-13 / 10)
PASSBAND = 0.6  # Of a band limit: the share that every resampler leaves as it was.


def find_band_fault(metadata: Mapping[str, Any], noisy: np.ndarray, clean: np.ndarray | None) -> str | None:
    rate, claimed = metadata["sample_rate"], metadata.get("band_hz")
    target = None if clean is None else band.frame_spectra(clean, rate)
    power = np.zeros(1) if target is None else band.mean_power(target)
    band_hz = band.band_of(power, rate)
    # Another machine's last bits may put a step on the other side of the threshold, so a false label must be plainer.
    if claimed not in (None, band_hz) and not _may_end_at(claimed, noisy, clean, rate):
        return f"its band ends at {band.sample_band(noisy, clean, rate):g} Hz, and its JSON says {claimed}"
    if target is None or not band_hz or metadata.get("target") == "provided":
        return None
    spectra, top_hz, is_whole = band.frame_spectra(noisy, rate), band_hz, np.ones(len(target), bool)
    for distortion in metadata.get("distortions", ()):
        if distortion["kind"] == "band_limit":
            top_hz = min(top_hz, PASSBAND * distortion["bandwidth_hz"])
        elif distortion["kind"] == "packet_loss":
            is_lost = np.zeros(len(noisy), bool)
            for start, end in distortion["lost"]:
                is_lost[start:end] = True
            is_whole &= ~band.frames_of(is_lost, rate).any(axis=1)
        else:  # Any other may weaken any band.
            return None
    if not is_whole.all():
        if not is_whole.any():
            return None
        spectra, target, power = spectra[is_whole], target[is_whole], band.mean_power(target[is_whole])
    lost = _find_lost(spectra, target, power, top_hz, metadata)
    return lost and f"its input has lost the speech from {lost[0]:g} to {min(lost[1], top_hz):g} Hz that its target has"


def _may_end_at(claimed: float, noisy: np.ndarray, clean: np.ndarray | None, sample_rate: int) -> bool:
    if claimed == band.sample_band(noisy, clean, sample_rate):
        return True
    power = band.mean_power(band.frame_spectra(clean if clean is not None and clean.any() else noisy, sample_rate))
    ratios = band.by_step(power) / band.by_step(band.faintest_power(power))
    steps = int(np.ceil(claimed / band.STEP_HZ))
    return bool(0 < claimed <= sample_rate / 2 and ratios[steps - 1] > 0.999 and (ratios[steps:] < 1.001).all())


def _find_lost(
    spectra: np.ndarray, target: np.ndarray, power: np.ndarray, top_hz: float, metadata: Mapping[str, Any]
) -> tuple[float, float] | None:
    hertz, rate = np.arange(len(power)) * BIN_HZ, metadata["sample_rate"]
    is_held = (power > CLEARLY_HELD * band.faintest_power(power)) & (hertz < top_hz)
    room, unshaped_hz = metadata["rir"], 0
    if room and metadata.get("target") != "reverberant":
        # Within its own band a room gives the speech any phase, and only the input's power can tell.
        unshaped_hz = room.get("band_hz", rate / 2)
        is_shaped = is_held & (hertz >= LEAST_BAND_HZ) & (hertz < min(unshaped_hz, FULL_SHARE * rate / 2))
        least = power * weakest_response(hertz) * ROOM_MARGIN
        surplus = band.by_step((band.mean_power(spectra) - least) * is_shaped, WIDTH_BINS)
        if len(lost := np.flatnonzero((surplus < 0) & (band.by_step(is_shaped * 1, WIDTH_BINS) >= WIDTH_BINS / 2))):
            return lost[0] * WIDTH_BINS * BIN_HZ, (lost[-1] + 1) * WIDTH_BINS * BIN_HZ
    return _find_unlike(spectra, target, power, is_held & (hertz >= unshaped_hz), has_echoes=unshaped_hz > 0)


def _find_unlike(
    spectra: np.ndarray, target: np.ndarray, power: np.ndarray, is_judged: np.ndarray, has_echoes: bool
) -> tuple[float, float] | None:
    """Where the input should be the target plus unrelated sound. That sound can hide a loss of power, but not this."""
    if not is_judged.any():
        return None
    # An early echo can turn the phase of a whole band, but cancels only a small part of one.
    common = np.abs((spectra * target.conj()).mean(axis=0)) if has_echoes else band.mean_product(spectra, target)
    shortfall = LEAST_GAIN * power - common
    if np.count_nonzero(shortfall[is_judged] > 0) < TIED_BINS * (CERTAIN / MOST_PER_BIN) ** 2:
        return None
    products = (spectra.view(np.float32) - LEAST_GAIN * target.view(np.float32)) * target.view(np.float32)
    products = products[:, ::2] + products[:, 1::2]
    spread = np.sqrt(np.einsum("ij,ij->j", products, products, dtype=np.float64)) / len(target)
    evidence = np.clip(shortfall / (spread + 1e-20), -MOST_PER_BIN, MOST_PER_BIN) * is_judged
    sums, counts = (np.cumsum(np.append(0, band.by_step(part, WIDTH_BINS))) for part in (evidence, is_judged * 1))
    # For every run of bands at once, by its start and its end.
    scores = np.triu((sums - sums[:, None]) / np.sqrt(TIED_BINS * np.maximum(counts - counts[:, None], WIDTH_BINS)))
    start, end = np.multiply(np.unravel_index(scores.argmax(), scores.shape), WIDTH_BINS * BIN_HZ)
    return (start, end) if scores.max() > CERTAIN else None
