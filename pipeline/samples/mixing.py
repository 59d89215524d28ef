"""The mixing rules, as pure functions of waveforms. Float32 stays float32, whose error is far under a 16-bit step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import soxr

from ...recipes.schema import SnrOver

FULL_SCALE = 32768
PEAK_LIMIT = 0.99
LOOP_FADE_SECONDS = 0.05
SNR_TOLERANCE_DB = 0.01
ACTIVITY_FRAME_SECONDS = 0.032
# A frame is active if it has more than this share of the whole sample's power.
ACTIVE_POWER = 0.01


class Parts(NamedTuple):
    """What a mixture's stems are made of, if they are asked for. `gain` turns them into 16-bit steps."""

    speech: np.ndarray | None
    noise: np.ndarray | None = None  # By default, the rest of the input.
    talker: np.ndarray | None = None
    gain: float = 1


class Rival(NamedTuple):
    """A talker as it is heard in the sample. Its level is that within `span`, where it speaks."""

    audio: np.ndarray
    span: slice
    level_db: float


@dataclass(frozen=True)
class Mixture:
    """16-bit audio as it is stored, and what it measures."""

    noisy: np.ndarray
    clean: np.ndarray | None  # A test set may have none.
    snr_db: float | None
    level_dbfs: float
    distortions: Sequence[dict[str, Any]] = ()
    babble_offsets: Sequence[int] = ()  # Where each talker starts, which rendering may have moved.
    parts: Parts | None = None
    talker_offset: int = 0
    talker_db: float | None = None
    talker_correlation: float | None = None  # With the noise.
    talker_tail_db: float | None = None  # All its energy over that within its span, which a room's tail outlasts.


Distort = Callable[[np.ndarray], tuple[np.ndarray, Sequence[dict[str, Any]]]]


def power(audio: np.ndarray) -> float:
    audio = audio if audio.dtype.kind == "f" else audio.astype(np.float64)
    return float(audio @ audio) / len(audio)


def active_power(audio: np.ndarray, sample_rate: int) -> float:
    starts = np.arange(0, len(audio), round(ACTIVITY_FRAME_SECONDS * sample_rate))
    energies, lengths = np.add.reduceat(np.square(audio, dtype=np.float64), starts), np.diff(starts, append=len(audio))
    is_active = energies / lengths > ACTIVE_POWER * energies.sum() / len(audio)
    return float(energies[is_active].sum() / max(lengths[is_active].sum(), 1))


class Meters(NamedTuple):
    """How an SNR measures the power of the speech and of the noise."""

    speech: Callable[[np.ndarray], float] = power
    noise: Callable[[np.ndarray], float] = power


WHOLE_SAMPLE = Meters()


def meters_for(snr_over: SnrOver, sample_rate: int) -> Meters:
    active = partial(active_power, sample_rate=sample_rate)
    return {"sample": WHOLE_SAMPLE, "active_speech": Meters(active), "active_both": Meters(active, active)}[snr_over]


def peak_of(audio: np.ndarray) -> float:
    return max(float(audio.max()), -float(audio.min()))


def to_float(pcm: np.ndarray) -> np.ndarray:
    return pcm.astype(np.float32) / FULL_SCALE


def change_speed(speech: np.ndarray, speed: float, num_samples: int) -> np.ndarray:
    """As a tape that runs faster or slower: what was at the time t is at t / speed."""
    if speed != 1:
        speech = soxr.resample(speech, speed, 1)
    return speech[:num_samples] if len(speech) >= num_samples else np.pad(speech, (0, num_samples - len(speech)))


def loop_period(noise_length: int, sample_rate: int) -> int:
    """How often a looped noise repeats: its length less the cross-fade."""
    return noise_length - min(round(LOOP_FADE_SECONDS * sample_rate), noise_length // 4)


def loop(noise: np.ndarray, offset: int, num_samples: int, sample_rate: int) -> np.ndarray:
    """`noise` from `offset` on, with its end faded into its start, at equal power, as often as needed."""
    period = loop_period(len(noise), sample_rate)
    fade = len(noise) - period
    angle = (np.arange(fade) + 0.5) / fade * np.pi / 2
    cycle = noise[:period].copy()
    cycle[:fade] = noise[:fade] * np.sin(angle) + noise[period:] * np.cos(angle)
    first = noise[offset:period][:num_samples]
    return np.concatenate([first, np.resize(cycle, num_samples - len(first))])


def blend(noises: Sequence[np.ndarray], gains_db: Sequence[float]) -> np.ndarray:
    """Their sum, with each one's power set by its gain. Raises ValueError if one has no power."""
    if len(noises) == 1:
        return noises[0]
    if not all(deviations := [noise.std() for noise in noises]):
        raise ValueError("a noise is silent")
    return (10 ** (np.array(gains_db) / 20) / deviations).astype(noises[0].dtype) @ np.stack(noises)


def mix(
    speech: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    snr_db: float,
    level_dbfs: float,
    meters: Meters = WHOLE_SAMPLE,
    rival: Rival | None = None,
) -> Mixture:
    """Adds noise and any talker to `speech`, then sets the level of input and target with one gain that clips neither.

    Raises ValueError if the speech or the noise has no power.
    """
    noise = _at_snr(noise, speech, snr_db, meters)
    noisy = speech + noise
    if rival:
        noisy += (talker := _at_talker_level(rival, speech))
    gain = _level_gain(noisy, target, level_dbfs)

    # In place, since fresh arrays of this size cost more than the arithmetic.
    stored_speech = np.rint(np.multiply(speech, gain, out=noisy), out=noisy)
    noise *= gain
    voices, stored_talker, talker_db = stored_speech, None, None
    if rival:
        talker *= gain
        stored_talker, talker_db = _rounded_below(
            talker, lambda audio: power(audio[rival.span]), power(stored_speech), rival.level_db, stored_speech, noise
        )
        voices = np.add(stored_speech, stored_talker, out=talker)
    stored_noise, stored_snr_db = _rounded_below(noise, meters.noise, meters.speech(stored_speech), snr_db, voices)
    correlation = None if stored_talker is None else _correlation(stored_talker, stored_noise)
    stored = np.add(stored_noise, voices, out=stored_noise)
    stored_target = stored_speech if target is speech else np.rint(np.multiply(target, gain, out=noise), out=noise)
    return Mixture(
        noisy=stored.astype(np.int16),
        clean=stored_target.astype(np.int16),
        snr_db=stored_snr_db,
        level_dbfs=level_of(stored),
        parts=Parts(stored_speech, None, stored_talker),
        talker_db=talker_db,
        talker_correlation=correlation,
        talker_tail_db=rival and _tail_db(rival),
    )


def _rounded_below(
    audio: np.ndarray, meter: Callable[[np.ndarray], float], speech_power: float, below_db: float, *rest: np.ndarray
) -> tuple[np.ndarray, float]:
    """`audio` in whole steps, and how far it then is below the speech. With `rest`, it must not clip.

    Rounding adds power to whatever is only a few steps high, so the level is set again on the rounded signal.
    """
    for _ in range(8):
        rounded = np.rint(audio)
        if not speech_power or not (rounded_power := meter(rounded)):
            raise ValueError("the speech or the noise is too quiet for 16-bit audio")
        rounded_db = 10 * math.log10(speech_power / rounded_power)
        if abs(rounded_db - below_db) < SNR_TOLERANCE_DB:
            return rounded, round(float(below_db), 2)
        audio *= 10 ** ((rounded_db - below_db) / 20)
        if peak_of(sum(rest, audio)) >= FULL_SCALE - 2:
            break
    return rounded, round(rounded_db, 2)


def _at_talker_level(rival: Rival, speech: np.ndarray) -> np.ndarray:
    if not 0 < (talker_power := power(rival.audio[rival.span])) < np.inf:
        raise ValueError("the talker is silent")
    return rival.audio * math.sqrt(power(speech) / talker_power / 10 ** (rival.level_db / 10))


def _tail_db(rival: Rival) -> float:
    within = rival.audio[rival.span]
    return round(10 * math.log10(float(rival.audio @ rival.audio) / float(within @ within)), 3) + 0.0


def _correlation(talker: np.ndarray, noise: np.ndarray) -> float:
    return round(float(talker @ noise) / len(noise) / math.sqrt(power(talker) * power(noise)), 4) + 0.0


def mix_distorted(
    speech: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    snr_db: float,
    level_dbfs: float,
    meters: Meters,
    distort: Distort,
    rival: Rival | None = None,
) -> Mixture:
    """As `mix`. The SNR is that before `distort`, and the level that after it."""
    noise, talker = _at_snr(noise, speech, snr_db, meters), _at_talker_level(rival, speech) if rival else None
    noisy, distortions = distort(np.add(speech, noise if talker is None else noise + talker, dtype=np.float64))
    mixture = _at_level(noisy, target, round(snr_db, 2), level_dbfs, distortions, Parts(speech, noise, talker))
    if rival is None or talker is None:
        return mixture
    level_db, correlation = round(rival.level_db, 2), _correlation(talker, noise)
    return replace(mixture, talker_db=level_db, talker_correlation=correlation, talker_tail_db=_tail_db(rival))


def speech_alone(speech: np.ndarray, level_dbfs: float) -> Mixture:
    """The input is its own target, and has no SNR."""
    return _at_level(speech, speech, None, level_dbfs, (), Parts(speech))


def at_level(audio: np.ndarray, level_dbfs: float) -> np.ndarray:
    """As 16-bit audio, and lower if it would clip."""
    if not audio.any():
        raise ValueError("it is silent")
    return np.rint(audio * _level_gain(audio, audio, level_dbfs)).astype(np.int16)


def noise_alone(noise: np.ndarray, level_dbfs: float, distort: Distort) -> Mixture:
    """The target is silence, and there is no SNR."""
    if not np.ptp(noise):
        raise ValueError("the noise is silent")
    noisy, distortions = distort(np.subtract(noise, noise.mean(), dtype=np.float64))
    parts = Parts(None, noise - noise.mean() if distortions else None)
    return _at_level(noisy, np.zeros_like(noise), None, level_dbfs, distortions, parts)


def _at_level(
    noisy: np.ndarray,
    target: np.ndarray,
    snr_db: float | None,
    level_dbfs: float,
    distortions: Sequence[dict[str, Any]],
    parts: Parts,
) -> Mixture:
    if not 0 < power(noisy) < np.inf:
        raise ValueError("the distortions leave no sound" if distortions else "it is silent")
    gain = _level_gain(noisy, target, level_dbfs)
    stored, stored_target = (np.rint(gain * audio).astype(np.int16) for audio in (noisy, target))
    if not stored.any() or (not stored_target.any() and target.any()):
        raise ValueError("the input or the target is too quiet for 16-bit audio")
    return Mixture(stored, stored_target, snr_db, level_of(stored), distortions, parts=parts._replace(gain=gain))


def _at_snr(noise: np.ndarray, speech: np.ndarray, snr_db: float, meters: Meters) -> np.ndarray:
    noise = noise - noise.mean()  # DC would count towards the SNR without being heard.
    speech_power, noise_power = meters.speech(speech), meters.noise(noise)
    if not (0 < speech_power < np.inf and 0 < noise_power < np.inf):
        raise ValueError("the speech or the noise is silent")
    noise *= math.sqrt(speech_power / noise_power / 10 ** (snr_db / 10))
    return noise


def _level_gain(noisy: np.ndarray, target: np.ndarray, level_dbfs: float) -> float:
    peak, rms = peak_of(noisy) if target is noisy else max(peak_of(noisy), peak_of(target)), math.sqrt(power(noisy))
    if not rms:
        raise ValueError("the noise cancels the speech")
    return FULL_SCALE * min(10 ** (level_dbfs / 20) / rms, PEAK_LIMIT / peak)


def pass_through(noisy: np.ndarray, clean: np.ndarray | None, snr_db: float | None) -> Mixture:
    """A provided pair as it is. One gain lowers both only where 16 bits would clip, as resampling can make them."""
    signals = [noisy] if clean is None else [noisy, clean]
    excess = max(max(audio.max() * FULL_SCALE / (FULL_SCALE - 1), -audio.min()) for audio in signals)
    stored, *reference = (np.rint(audio * (FULL_SCALE / max(excess, 1))).astype(np.int16) for audio in signals)
    target = reference[0] if reference else None
    parts = Parts(None if target is None else target.astype(np.float32))
    return Mixture(stored, target, snr_db, level_of(stored), parts=parts)


def level_of(pcm: np.ndarray) -> float:
    return round(float(10 * np.log10(power(pcm) / FULL_SCALE**2)), 2)
