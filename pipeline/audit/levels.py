"""Holds a sample's SNR and its talker's level against the parts of its input, however those were found."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...recipes.members import STEMS
from ..samples.mixing import ACTIVE_POWER, ACTIVITY_FRAME_SECONDS, meters_for, power

SNR_TOLERANCE_DB = 0.1
# Of a noise and a talker together. It is tighter, since the weaker one moves their sum only a little.
SUM_TOLERANCE_DB = 0.03
ROUNDING_POWER = 0.25  # In 16-bit steps: above what rounding the speech and the noise adds.
# A frame this close to the threshold of activity may fall on either side of it.
THRESHOLD_MARGINS = (0.9, 1.1)


def find_level_fault(
    metadata: Mapping[str, Any], speech: np.ndarray, noise: np.ndarray, talker: np.ndarray | None = None
) -> str | None:
    """The parts are in 16-bit steps. Where the speaker is absent, `speech` is the talker's."""
    rate, snr_over = metadata["sample_rate"], metadata["snr_over"]
    speech_powers = _powers(speech, rate, snr_over != "sample")
    noise_powers = _powers(noise, rate, snr_over == "active_both")
    lowest, highest = 10 * np.log10(np.divide(speech_powers, noise_powers[::-1]))
    tolerance = _tolerance_db(power(speech), power(noise))
    if not lowest - tolerance <= metadata["snr_db"] <= highest + tolerance:
        where = " in its room" if metadata["rir"] else ""
        return f"its SNR{where} is {(lowest + highest) / 2:.2f} dB, and its JSON says {metadata['snr_db']}"
    if talker is not None:
        claimed = metadata["talker"]["level_db"]
        level_db = 10 * np.log10(power(speech) / max(talker_power := power(talker[span_of(metadata)]), 1e-9))
        if not abs(level_db - claimed) <= _tolerance_db(power(speech), max(talker_power, ROUNDING_POWER)):
            return f"its speech is {level_db:.2f} dB over its talker, and its JSON says {claimed}"
    return None


def find_sum_fault(metadata: Mapping[str, Any], speech: np.ndarray, rest_power: float, unsure_db: float) -> str | None:
    """From the power of a noise and a talker that cannot be taken apart."""
    talker, snr_over = metadata["talker"], metadata["snr_over"]
    correlation, share = talker["noise_correlation"], talker["duration_s"] * metadata["sample_rate"] / len(speech)
    talker_rms = np.sqrt(share * power(speech) / 10 ** ((talker["level_db"] - talker["tail_db"]) / 10))
    noise_rms = np.sqrt(meters_for(snr_over, metadata["sample_rate"]).speech(speech) / 10 ** (metadata["snr_db"] / 10))
    # A noise that was measured over its active frames may have any lower power over the whole sample.
    noises = np.linspace(0, noise_rms, 32) if snr_over == "active_both" else np.array([noise_rms])
    sums = noises**2 + talker_rms**2 + 2 * correlation * noises * talker_rms
    excess_db, tolerance = 10 * np.log10(max(rest_power, 1e-9) / sums), SUM_TOLERANCE_DB + unsure_db
    if excess_db.min() <= tolerance and excess_db.max() >= -tolerance:
        return None
    return (
        f"its noise and talker are {excess_db[np.abs(excess_db).argmin()]:+.2f} dB from what an SNR of "
        f"{metadata['snr_db']} dB and a talker's level of {talker['level_db']} dB add up to"
    )


def find_stem_fault(metadata: Mapping[str, Any], audio: Mapping[str, np.ndarray]) -> str | None:
    kind, gain = metadata.get("mixture", "noisy"), metadata["stems_gain"]
    speech, noise, talker = stems = [audio[name].astype(np.float64) for name in STEMS]
    rounding = 0 if gain == 1 else len(STEMS) / 2 + 0.01
    if not metadata["distortions"] and np.abs(sum(stems) - gain * audio["noisy"]).max() > rounding:
        return "its stems do not add up to its input"
    is_target = metadata["rir"] is None or metadata["target"] == "reverberant"
    if is_target and np.abs(speech - gain * audio["clean"]).max() > 1:
        return "its speech stem is not its target"
    if metadata["target"] == "provided":
        return "its talker stem should be silent" if talker.any() else None
    has_sound = kind in ("noisy", "clean"), kind != "clean", "talker" in metadata
    for name, stem, should in zip(STEMS, stems, has_sound, strict=True):
        if stem.any() != should:
            return f"its {name} stem should {'not ' * should}be silent"
    if kind == "absent":
        return find_level_fault(metadata, talker, noise)
    return find_level_fault(metadata, speech, noise, talker if talker.any() else None) if kind == "noisy" else None


def span_of(metadata: Mapping[str, Any]) -> slice:
    """Where its talker speaks."""
    start, length = (round(metadata["talker"][key] * metadata["sample_rate"]) for key in ("start_s", "duration_s"))
    return slice(start, start + length)


def _tolerance_db(*powers: float) -> float:
    return SNR_TOLERANCE_DB + 10 * np.log10(1 + ROUNDING_POWER / min(powers))


def _powers(audio: np.ndarray, sample_rate: int, over_active_frames: bool) -> tuple[float, float]:
    """The least and the most that a meter can have read."""
    whole = power(audio)
    if not over_active_frames:
        return whole, whole
    starts = np.arange(0, len(audio), round(ACTIVITY_FRAME_SECONDS * sample_rate))
    energies, lengths = np.add.reduceat(np.square(audio), starts), np.diff(starts, append=len(audio))
    actives = (energies / lengths > margin * ACTIVE_POWER * whole for margin in THRESHOLD_MARGINS)
    low, high = (float(energies[is_active].sum() / lengths[is_active].sum()) for is_active in actives)
    return low, high
