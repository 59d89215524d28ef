"""From a planned sample to its waveforms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ...common.errors import UserError
from ...manifests.clips import Clip
from ...recipes.schema import Target
from .cropping import fullest_start
from .distorting import apply_distortions
from .mixing import (
    FULL_SCALE,
    Mixture,
    Parts,
    Rival,
    at_level,
    blend,
    change_speed,
    loop,
    meters_for,
    mix,
    mix_distorted,
    noise_alone,
    pass_through,
    speech_alone,
)
from .planned import Noise, PlannedMixture, PlannedSample
from .rooms import Room
from .talkers import read_talker

KEPT_ROOMS = 64
ENROLMENT_DBFS = -26


def render_target(plan: PlannedSample) -> np.ndarray:
    """Only the sample's `clean` audio, or the enrolment that the plan stands for."""
    if plan.is_enrolment:
        return render_enrolment(plan.speech, plan.num_samples)[0]
    clean = render_mixtures(plan, ())[0].clean
    assert clean is not None
    return clean


def render_enrolment(clip: Clip, num_samples: int) -> tuple[np.ndarray, int]:
    """The stretch of a segment that has the most speech, dry and at one level, and its offset in the segment."""
    whole = (clip.reference or clip).read()
    speech = whole[(offset := fullest_start(whole, num_samples, clip.sample_rate)) :][:num_samples]
    try:
        return at_level(speech - speech.mean(), ENROLMENT_DBFS), offset
    except ValueError as error:
        raise UserError(f"Cannot make an enrolment of {clip.location}: {error}. Check this file.") from None


def render_mixtures(plan: PlannedSample, positives: Sequence[PlannedMixture]) -> list[Mixture]:
    """The sample's own, and those positives."""
    clip = plan.speech
    if plan.mixture is not None and plan.mixture.kind == "noise_only":  # It has no positives.
        return [_mix(plan, np.zeros(plan.num_samples, np.float32), plan.mixture)]
    given = (clip.reference or clip).read()
    # DC would count as speech in every power, and end up in the target.
    speech = change_speed(given - given.mean(), plan.speed, plan.num_samples)
    if plan.mixture is not None:
        mixture = _mix(plan, speech, plan.mixture)
    else:  # A provided pair is stored as it came, so that its scores compare with published ones.
        snr_db = clip.pair.snr_db if clip.pair else None
        mixture = pass_through(clip.read(), given, snr_db) if clip.reference else pass_through(given, None, snr_db)
    return [mixture, *(_mix(plan, speech, positive) for positive in positives)]


def _mix(plan: PlannedSample, speech: np.ndarray, planned: PlannedMixture) -> Mixture:
    try:
        if planned.kind == "clean":
            return speech_alone(speech, planned.level_dbfs)
        if not planned.babble:
            covers = [_cover(noise, len(speech)) for noise in planned.noises]
            return _with_noise(plan, speech, blend(covers, [noise.gain_db for noise in planned.noises]), planned)
        talkers, voices = zip(*(_talking(talker, len(speech)) for talker in planned.babble), strict=True)
        mixture = _with_noise(plan, speech, blend(voices, [talker.gain_db for talker in talkers]), planned)
        return replace(mixture, babble_offsets=[talker.offset for talker in talkers])
    except ValueError as error:
        noises = " and ".join(noise.clip.location for noise in planned.noises or planned.babble)
        if planned.talker:
            noises += f" and the talker {planned.talker.clip.location}"
        if planned.kind in ("noisy", "absent"):
            what, key = f"mix {plan.speech.location} with {noises} at {planned.snr_db:g} dB", "snr_db"
        else:
            what, key = f"store {noises or plan.speech.location} alone at {planned.level_dbfs:g} dBFS", "level_dbfs"
        raise UserError(f"Cannot {what}: {error}. Check these files, and mix.{key}.") from None


def _with_noise(plan: PlannedSample, speech: np.ndarray, noise: np.ndarray, planned: PlannedMixture) -> Mixture:
    rate = plan.speech.sample_rate
    distort = partial(apply_distortions, planned.distortions, sample_rate=rate)
    if planned.kind == "noise_only":
        return noise_alone(noise, planned.level_dbfs, distort)

    def mixed(reverberant: np.ndarray, clean: np.ndarray, rival: Rival | None = None) -> Mixture:
        arguments = reverberant, clean, noise, planned.snr_db, planned.level_dbfs, meters_for(planned.snr_over, rate)
        return mix_distorted(*arguments, distort, rival) if planned.distortions else mix(*arguments, rival)

    if (talker := planned.talker) is None:
        return mixed(*_in_room(speech, planned.rir, plan.target))
    voice, offset = read_talker(talker, len(speech))
    if not voice.any():
        raise ValueError("the talker is silent")
    voice = _in_room(voice, talker.rir, "reverberant")[0]
    if planned.kind == "noisy":
        rival = Rival(voice, talker.span, talker.level_db)
        return replace(mixed(*_in_room(speech, planned.rir, plan.target), rival), talker_offset=offset)
    # The talker is as loud as the speaker would be, so that only the voice tells them apart.
    parts = (mixture := mixed(voice, np.zeros_like(voice))).parts
    assert parts
    return replace(mixture, parts=Parts(None, parts.noise, parts.speech, parts.gain), talker_offset=offset)


def _in_room(speech: np.ndarray, rir: Clip | None, target: Target) -> tuple[np.ndarray, np.ndarray]:
    return (speech, speech) if rir is None else _room(rir).reverberate(speech, target)


def _cover(noise: Noise, num_samples: int) -> np.ndarray:
    clip = noise.clip
    if clip.num_samples >= num_samples:
        return clip.read_noise(noise.offset, num_samples)
    whole = clip.read_noise(0, clip.num_samples)
    return loop(whole - whole.mean(), noise.offset, num_samples, clip.sample_rate)


def _talking(talker: Noise, num_samples: int) -> tuple[Noise, np.ndarray]:
    """No plan knows where speech has digital silence, so a crop that falls in one moves to the loudest moment."""
    clip, audio = talker.clip, _cover(talker, num_samples)
    if np.ptp(audio) * FULL_SCALE < 1:
        whole = clip.read()
        start = int(np.abs(whole - whole.mean()).argmax()) - num_samples // 2
        talker = talker._replace(offset=max(min(start, clip.num_samples - num_samples), 0))
        audio = _cover(talker, num_samples)
    return talker, audio


@lru_cache(maxsize=KEPT_ROOMS)
def _room(rir: Clip) -> Room:
    return Room(rir.read(), rir.sample_rate, rir.band_hz)
