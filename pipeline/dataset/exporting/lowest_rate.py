"""A sample at the lowest usual rate that holds its band, with labels that are true of what is written."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import soundfile
from scipy import fft
from scipy.signal import resample

from ....manifests.audio.band import lowest_rate, sample_band
from ...samples.mixing import FULL_SCALE, level_of, meters_for
from ..storage.shards import encode_flac

# A smaller loss of the noise's power moves an SNR by less than 0.05 dB.
NEGLIGIBLE_SHARE = 0.01


def at_lowest_rate(metadata: Mapping[str, Any], flacs: Mapping[str, bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Its JSON and its FLAC files, by side. The noise above the target's band goes, and so the SNR may rise."""
    built = {name: metadata[name] for name in ("sample_rate", "snr_db", "level_dbfs")}
    stored = {side: soundfile.read(io.BytesIO(flac), dtype="int16")[0] for side, flac in flacs.items()}
    band_hz = sample_band(stored["noisy"], stored.get("clean"), built["sample_rate"])
    metadata = {**metadata, "band_hz": band_hz, "built": built}
    if (rate := lowest_rate(band_hz, built["sample_rate"])) == built["sample_rate"]:
        return metadata, dict(flacs)
    narrow = {side: _resample(pcm, built["sample_rate"], rate) for side, pcm in stored.items()}
    gain = min(1, (FULL_SCALE - 1) / max(1, *(np.abs(audio).max() for audio in narrow.values())))
    written = {side: np.rint(gain * audio).astype(np.int16) for side, audio in narrow.items()}
    if not written["noisy"].any():  # All of the input lies above the target's band.
        return metadata, dict(flacs)
    spectrum = np.abs(fft.rfft(stored["noisy"], fft.next_fast_len(len(stored["noisy"]), real=True))) ** 2
    lost = spectrum[len(spectrum) * rate // built["sample_rate"] :].sum() / spectrum.sum()
    snr_db = _snr_db(metadata, written, rate, lost)
    metadata.update(
        sample_rate=rate, num_samples=len(written["noisy"]), snr_db=snr_db, level_dbfs=level_of(written["noisy"])
    )
    return metadata, {side: encode_flac(pcm, rate) for side, pcm in written.items()}


def _resample(pcm: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    """By one transform, since a resampler's filter would weaken the top of the very band that is to be kept."""
    seconds = math.ceil(len(pcm) / from_rate + 0.25)
    padded = np.pad(pcm.astype(np.float32), (0, seconds * from_rate - len(pcm)))
    return resample(padded, seconds * to_rate)[: len(pcm) * to_rate // from_rate]


def _snr_db(metadata: Mapping[str, Any], written: Mapping[str, np.ndarray], rate: int, lost: float) -> float | None:
    """None where it has changed, and cannot be measured. `lost` is the share of the input's power that is gone."""
    if (snr_db := metadata["snr_db"]) is None or lost * (1 + 10 ** (snr_db / 10)) < NEGLIGIBLE_SHARE:
        return snr_db
    is_shaped = metadata["rir"] and metadata.get("target") != "reverberant"
    if is_shaped or metadata.get("distortions") or not metadata.get("snr_over"):
        return None
    meters = meters_for(metadata["snr_over"], rate)
    noise_power = meters.noise(np.subtract(written["noisy"], written["clean"], dtype=np.float64))
    return round(10 * math.log10(meters.speech(written["clean"]) / noise_power), 2) if noise_power else None
