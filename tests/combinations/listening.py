"""Holds a sample's audio against the sources that its JSON names, by the documented rules and no code of ours."""

import numpy as np
import soxr
from scipy.signal import fftconvolve

STEMS = ("speech", "noise", "talker")
ROUNDING = 2.0**-30  # The power of one 16-bit step.


def power(audio):
    return float(np.mean(np.square(audio, dtype=np.float64)))


def decibels(above, below):
    return 10 * np.log10(above / below)


def active_power(audio, rate):
    frames = np.split(audio, range(size := round(0.032 * rate), len(audio), size))
    return power(np.concatenate([frame for frame in frames if power(frame) > 0.01 * power(audio)]))


def is_same(audio, expected):
    return len(audio) == len(expected) and power(audio - expected) <= 1e-3 * power(expected) + ROUNDING


def gain_of(audio, of):
    return float(audio @ of / (of @ of))


def voices_of(mixture):
    return [*mixture.get("babble", ()), *filter(None, [mixture.get("talker")])]


def uses_of(mixture):
    """The files that an input or a positive adds to its speech."""
    rooms = mixture["rir"], mixture.get("talker", {}).get("rir")
    return [*mixture["noises"], *voices_of(mixture), *filter(None, rooms)]


def check_sample(world, sample):
    """`sample` has its JSON and whichever audio was stored or served, as floats."""
    labels, noisy, clean = sample["json"], sample["noisy"], sample["clean"]
    kind, person = labels.get("mixture", "noisy"), world.file(labels["speech"])
    assert len(noisy) == len(clean) == labels["num_samples"], "true: length"
    assert abs(decibels(power(noisy), 1) - labels["level_dbfs"]) < 0.05, "true: level"
    assert labels["speaker"] == (None if kind == "noise_only" else f"speech:{person.folder}"), "true: speaker"
    assert kind == "noise_only" or labels["columns"] == {"consent": person.consent}, "true: columns"
    for mixture in (labels, *labels["positives"]):
        assert all(world.file(voice).owner != person.owner for voice in voices_of(mixture)), "true: another speaker"
        for use in uses_of(mixture):
            file = world.file(use)
            assert use.get("group", use.get("speaker")) == f"{file.source}:{file.folder}", "true: group"
            assert file.has_direct_path or labels["target"] == "reverberant", "true: direct path"
    if "enrolment" in sample:
        _check_enrolment(world, labels, sample["enrolment"])
    heard = None
    if kind in ("noisy", "clean"):
        dry = _dry_speech(world, labels)
        target = _in_room(world, dry, labels["rir"], labels["target"])
        gain = gain_of(clean, target)
        assert gain > 0 and is_same(clean, gain * target), "true: target"
        heard = gain * _in_room(world, dry, labels["rir"])
    else:
        assert not clean.any(), "true: silent target"
    if kind == "clean":
        assert np.array_equal(noisy, clean) and not uses_of(labels), "true: clean input"
    elif not labels["distortions"]:
        _check_input(world, sample, noisy, heard)
    else:
        if (last := labels["distortions"][-1])["kind"] == "packet_loss":
            assert not any(noisy[start:end].any() for start, end in last["lost"]), "true: lost packets"
        if "speech" in sample:
            _check_input(world, sample, sum(sample[name] for name in STEMS), heard)


def _check_input(world, sample, mixed, speech):
    """Without the speech that the target implies, the noises and the talker must explain all of it, at their levels."""
    labels, silence = sample["json"], np.zeros(len(mixed))
    added = labels["noises"] or labels["babble"]
    noises, is_known = map(np.array, zip(*(_cover(world, use, len(mixed)) for use in added), strict=True))
    talkers = [_talker(world, labels, len(mixed))] if "talker" in labels else []
    rest, known = mixed - (silence if speech is None else speech), is_known.all(axis=0)
    parts = np.array([*noises, *talkers, silence + 1])
    gains = np.linalg.lstsq(parts[:, known].T, rest[known], rcond=1e-6)[0]
    talker = gains[-2] * talkers[0] if talkers else silence
    noise, unexplained = rest - talker, rest - gains @ parts
    assert power(unexplained[known]) < 0.01 * power(noise) + ROUNDING, "true: input"
    levels = [power(gain * part) / 10 ** (use.get("gain_db", 0) / 10) for gain, part, use in zip(gains, noises, added)]  # noqa: B905
    assert decibels(max(levels), min(levels)) < 2, "true: noises' gains"
    if (loudest := speech if speech is not None else talker if talkers else None) is not None:
        over, rate = labels["snr_over"], world.rate
        above = power(loudest) if over == "sample" else active_power(loudest, rate)
        below = active_power(noise, rate) if over == "active_both" else power(noise)
        # A frame at the very threshold of activity may fall on either side.
        assert abs(decibels(above, below) - labels["snr_db"]) < (0.1 if over == "sample" else 0.5), "true: SNR"
    if talkers and speech is not None:
        start, length = (round(labels["talker"][key] * world.rate) for key in ("start_s", "duration_s"))
        level_db = decibels(power(speech), power(talker[start : start + length]))
        assert abs(level_db - labels["talker"]["level_db"]) < 0.1, "true: talker's level"
        tail_db = decibels(power(talker) * len(talker), power(talker[start : start + length]) * length)
        assert abs(tail_db - labels["talker"]["tail_db"]) < 0.02, "true: talker's tail"
    for name, part in zip(STEMS, (silence if speech is None else speech, noise, talker), strict=True):
        assert name not in sample or power(sample[name] - part) < 0.01 * power(part) + 2 * ROUNDING, (
            f"true: {name} stem"
        )


def _check_enrolment(world, labels, audio):
    if (use := labels.get("enrolment")) is None:
        assert not audio.any(), "true: no enrolment"
        return
    file, speech = world.file(use), labels["speech"]
    expected = _stretch(world, use, use["duration_s"])
    assert len(audio) == len(expected) and is_same(audio, gain_of(audio, expected) * expected), "true: enrolment"
    assert file.owner == world.file(speech).owner, "true: enrolled speaker"
    if file.recording == world.file(speech).recording:
        end_s = min(speech["offset_s"] + recorded_s(labels), use["offset_s"] + use["duration_s"])
        is_apart = end_s - max(speech["offset_s"], use["offset_s"]) < 1e-6
        assert use["path"] == speech["path"] and is_apart, "true: enrolment of other speech"


def recorded_s(labels):
    return labels["speech"].get("duration_s", labels["num_samples"] / labels["sample_rate"])


def _stretch(world, use, seconds):
    audio = world.file(use).audio[round(use["offset_s"] * world.rate) :][: round(seconds * world.rate)]
    return audio - audio.mean()


def _dry_speech(world, labels):
    speech, length = _stretch(world, labels["speech"], recorded_s(labels)), labels["num_samples"]
    speech = soxr.resample(speech, labels["speed"], 1) if "speed" in labels else speech
    assert abs(len(speech) - length) <= 2, "true: speed"
    return np.pad(speech, (0, 2))[:length]


def _in_room(world, audio, use, target="reverberant"):
    if use is None or target == "direct":
        return audio
    file = world.file(use)
    rir = file.audio[file.arrival :][: round(0.05 * world.rate) if target == "early" else None]
    return fftconvolve(audio, rir / rir[0])[: len(audio)]


def _talker(world, labels, length):
    use, speed = labels["talker"], labels.get("speed", 1)
    assert use.get("speed", 1) == speed, "true: talker's speed"
    start, heard = (round(use[key] * world.rate) for key in ("start_s", "duration_s"))
    speech = _stretch(world, use, use["duration_s"] * speed)
    speech = np.pad(speech if speed == 1 else soxr.resample(speech, speed, 1), (0, 2))[:heard]
    to_end = np.minimum(np.arange(len(speech)), np.arange(len(speech))[::-1]) + 0.5
    faded = speech * np.minimum(to_end / (0.01 * world.rate), 1)
    return _in_room(world, np.pad(faded, (start, length - start - len(speech))), use["rir"])


def _cover(world, use, length):
    """A noise or a voice of babble, and where it is known: not within the cross-fades of a loop."""
    audio, rate = world.file(use).audio, world.rate
    start, end = (round(time_s * rate) for time_s in use["segment_s"]) if "segment_s" in use else (0, len(audio))
    places, fade = round(use["offset_s"] * rate) - start + np.arange(length), round(0.05 * rate)
    period = end - start - (fade if end - start < length else 0)
    cover = audio[start + places % period]
    return cover - cover.mean(), (places < period) | (places % period >= fade)
