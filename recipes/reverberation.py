"""Measures a room impulse response: its direct path, its band and its reverberation time."""

import numpy as np

# Below this, rumble and DC drift outlast the room and would multiply the result.
HIGH_PASS_HZ = 50
ENVELOPE_SECONDS = 0.02
ABOVE_FLOOR = 3.0
# A line that falls less than 10 dB over the whole response was fitted to the level stretch between two echoes.
LONGEST_PER_LENGTH = 6
STEP_16_BIT = 2.0**-15
# An arrival is a peak that is the largest within this time, which rules out a filter's ringing before it.
ARRIVAL_SECONDS = 0.0005
STRONG_ARRIVAL = 0.15
# Far from the source in a hall, the direct path still has about -15 dB of the response's energy.
LEAST_DIRECT_SHARE = 10 ** (-23 / 10)
# A room falls quiet after the direct path, and noise does not. The median of what follows ignores loud reflections.
# The peaks of noise reach 16 dB over it, so an arrival that has little of the energy must stand out by that.
FOLLOWING_SECONDS, STRONG_DIRECT_SHARE = 0.05, 10 ** (-15 / 10)
LEAST_PROMINENCE, LEAST_WEAK_PROMINENCE = 10 ** (12 / 10), 10 ** (16 / 10)
# Audio fills its rate if its band reaches this share of half the rate. Any resampler weakens the rest.
FULL_SHARE = 0.9
LEAST_BAND_HZ, BAND_STEP_HZ, SMOOTHING_STEPS = 2000, 100, 5
VOICE_HZ = (100, 4000)
# Against its response to a voice. Real rooms that were measured at 16 kHz can be 30 dB down before 8 kHz.
WIDE_FROM_HZ, WEAKEST_DB, WEAKEST_WIDE_DB = 8000, -40, -20
CLIFF_DB, BEFORE_CLIFF, FADE_SECONDS = 25, (0.75, 0.9), 0.004


def find_direct_path(rir: np.ndarray, sample_rate: int) -> int:
    """The position of the first strong arrival."""
    from scipy.ndimage import maximum_filter1d

    magnitude, reach = np.abs(rir), round(ARRIVAL_SECONDS * sample_rate)
    magnitude = magnitude[: magnitude.argmax() + reach + 1]  # It is the largest arrival at the latest.
    is_arrival = magnitude == maximum_filter1d(magnitude, 2 * reach + 1, mode="constant")
    return int(np.argmax(is_arrival & (magnitude >= STRONG_ARRIVAL * magnitude.max())))


def has_direct_path(rir: np.ndarray, sample_rate: int) -> bool:
    """Whether the first strong arrival stands out enough for a target to be aligned with it and scaled by it."""
    delay, reach = find_direct_path(rir, sample_rate), 2 * round(ARRIVAL_SECONDS * sample_rate)
    energy = np.square(rir, dtype=np.float64)
    direct, later = energy[max(delay - reach, 0) : delay + reach + 1], energy[delay + reach + 1 :]
    following = np.trim_zeros(later[: round(FOLLOWING_SECONDS * sample_rate)], "b")
    least = LEAST_PROMINENCE if direct.sum() >= STRONG_DIRECT_SHARE * energy.sum() else LEAST_WEAK_PROMINENCE
    is_prominent = not len(following) or direct.max() >= least * np.median(following)
    return bool(is_prominent and direct.sum() >= LEAST_DIRECT_SHARE * energy.sum())


def weakest_response(hertz: np.ndarray) -> np.ndarray:
    """The least power that a room passes within its band, over what it passes of a voice."""
    return np.where(hertz < WIDE_FROM_HZ, 10 ** (WEAKEST_DB / 10), 10 ** (WEAKEST_WIDE_DB / 10))


def measure_room_band(rir: np.ndarray, sample_rate: int) -> float:
    """Where its response ends, in Hz: at a resampler's cliff, or where it has faded. Half the rate if it fills that."""
    from scipy.fft import next_fast_len, rfft
    from scipy.ndimage import uniform_filter1d

    # An RIR that was cut at its direct path starts with a click, which would hide a cliff.
    ends = np.minimum(np.arange(len(rir)), np.arange(len(rir))[::-1]) / (FADE_SECONDS * sample_rate)
    both = np.stack([rir, rir * np.sin(np.pi / 2 * np.minimum(ends, 1)) ** 2])
    size = next_fast_len(max(len(rir), sample_rate // 10), real=True)
    hertz = np.arange(0, sample_rate / 2, BAND_STEP_HZ)
    starts = (hertz * size / sample_rate).astype(int)
    power, faded = np.add.reduceat(np.abs(rfft(both, size)) ** 2, starts, axis=1) / np.diff(
        starts, append=size // 2 + 1
    )
    voice = power[(VOICE_HZ[0] <= hertz) & (hertz < VOICE_HZ[1])].mean()
    has_faded = uniform_filter1d(power, SMOOTHING_STEPS) < voice * weakest_response(hertz)
    low, high = (np.rint(share * np.arange(len(hertz))).astype(int) for share in BEFORE_CLIFF)
    sums = np.append(0, np.cumsum(faded))
    before, after = (sums[high] - sums[low]) / np.maximum(high - low, 1), np.maximum.accumulate(faded[::-1])[::-1]
    is_past_cliff = (before > after * 10 ** (CLIFF_DB / 10)) & (before > voice * 10 ** (WEAKEST_DB / 10))
    ends_at = hertz[(has_faded | is_past_cliff) & (hertz >= LEAST_BAND_HZ) & (hertz < FULL_SHARE * sample_rate / 2)]
    return float(ends_at[0]) if len(ends_at) else sample_rate / 2


def measure_rt60(rir: np.ndarray, sample_rate: int) -> float:
    """T30 in seconds, from the Schroeder curve of the part above the noise floor. 0 if there is no decay."""
    from pyroomacoustics.experimental import measure_rt60 as schroeder_rt60
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import butter, sosfilt

    rir = np.trim_zeros(rir.astype(np.float64))
    # In a 16-bit file, as OpenSLR's are, the last bit flickers long after the room is quiet, and then stops.
    rounding_floor = (STEP_16_BIT / 2) ** 2 if not np.any(rir % STEP_16_BIT) else 0.0
    window = round(ENVELOPE_SECONDS * sample_rate)
    if len(rir) < window:
        return 0.0
    rir = sosfilt(butter(4, HIGH_PASS_HZ, "highpass", fs=sample_rate, output="sos"), rir)
    envelope = uniform_filter1d(rir**2, window)
    floor = max(float(np.median(envelope[-len(rir) // 5 :])), rounding_floor)
    if len(above := np.flatnonzero(envelope > ABOVE_FLOOR * floor)):
        rir = rir[: max(above[-1] + 1, window)]
    rt60_s = float(schroeder_rt60(rir, sample_rate, decay_db=30))
    return round(rt60_s, 3) if 0 < rt60_s < LONGEST_PER_LENGTH * len(rir) / sample_rate else 0.0


def measure_c50(rir: np.ndarray, sample_rate: int) -> float:
    """Clarity: the energy up to 50 ms after the direct path over all that follows, in dB, from 200 Hz to 3 kHz."""
    from scipy.signal import butter, sosfilt

    energy = np.square(sosfilt(butter(2, (200, 3000), "bandpass", fs=sample_rate, output="sos"), rir))
    edge = find_direct_path(rir, sample_rate) + round(0.05 * sample_rate)
    return float(10 * np.log10(energy[:edge].sum() / max(energy[edge:].sum(), 1e-10 * energy.sum())))
