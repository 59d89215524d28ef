"""The audit's check of the band, on samples that are mixed in memory."""

import re

import numpy as np
import pytest
import soxr
from scipy import fft

from noisemill.manifests.audio.band import lowest_rate, measure_band, sample_band
from noisemill.pipeline.audit.band_check import find_band_fault
from noisemill.pipeline.samples.distorting import Size, apply_distortions, draw_distortions
from noisemill.pipeline.samples.mixing import WHOLE_SAMPLE, mix, mix_distorted
from noisemill.pipeline.samples.rooms import Room
from noisemill.recipes.distortions import Distortions
from noisemill.recipes.reverberation import measure_room_band
from support import hiss, voice

RATES = (8000, 16000, 22050, 24000, 44100, 48000)
KINDS = ("band_limit", "packet_loss", "codec", "clipping", "equalisation", "wind")


def low_pass(audio, rate, hertz):
    return fft.irfft(fft.rfft(audio) * (fft.rfftfreq(len(audio), 1 / rate) < hertz), len(audio))


def tilt(audio, rate, db_per_octave):
    gains = np.maximum(fft.rfftfreq(len(audio), 1 / rate) / 1000, 1) ** (db_per_octave / 6)
    return fft.irfft(fft.rfft(audio) * gains, len(audio))


def random_room(rng, rate):
    """From dry to far, with strong early echoes, any delay, and any dullness."""
    time = np.arange(round(rng.uniform(0.02, 0.3) * rate)) / rate
    rir = rng.normal(size=len(time)) * np.exp(-time / 10 ** rng.uniform(-3, -1)) * 10 ** rng.uniform(-3, -0.7)
    rir[0] = rng.choice([-1, 1])
    rir[rng.integers(rate // 1000, rate // 200, 2)] += rng.uniform(-2, 2, 2)
    return tilt(np.pad(rir, (rng.choice([0, 3, 200]), 0)), rate, rng.choice([0, 0, -4, -12, -24]))


def mixed(speech, noise, rir, rate, target="direct", snr_db=10, level_dbfs=-25, chain=()):
    speech, noise, room = speech.astype(np.float32), noise[: len(speech)].astype(np.float32), None
    heard = clean = speech
    if rir is not None:
        room = {"band_hz": measure_room_band(rir := rir.astype(np.float32), rate)}
        heard, clean = Room(rir, rate).reverberate(speech, target)
    arguments = heard, clean, noise, snr_db, level_dbfs, WHOLE_SAMPLE
    made = mix_distorted(*arguments, lambda x: apply_distortions(chain, x, rate)) if chain else mix(*arguments)
    metadata = {"sample_rate": rate, "rir": room, "target": target, "distortions": made.distortions}
    return {**metadata, "band_hz": sample_band(made.noisy, made.clean, rate)}, made.noisy, made.clean


def random_sample(seed):
    rng = np.random.default_rng(seed)
    rate, speech_rate, noise_rate, room_rate = (int(rng.choice(RATES)) for _ in range(4))
    seconds = rng.uniform(0.3, 2)
    speech = tilt(voice(seconds, seed, speech_rate, rng.random() < 0.5), speech_rate, rng.uniform(-12, 3))
    noise = tilt(hiss(seconds + 0.1, seed, noise_rate), noise_rate, rng.uniform(-12, 6))
    speech, noise = soxr.resample(speech, speech_rate, rate), soxr.resample(noise, noise_rate, rate)
    if rng.random() < 0.2:  # One whine in both, in opposite phases.
        whine = np.sin(2 * np.pi * 0.31 * np.arange(len(noise)))
        speech, noise = speech + 0.02 * whine[: len(speech)], 0.1 * noise - whine
    rir = soxr.resample(random_room(rng, room_rate), room_rate, rate) if rng.random() < 0.7 else None
    kinds = {kind: {"probability": 0.25 if kind in KINDS[:2] else 0.04} for kind in KINDS}
    kinds["band_limit"]["bandwidth_hz"] = [1000, 22050]
    chain = draw_distortions(Distortions.model_validate(kinds), Size(len(speech), rate), seed)
    target = str(rng.choice(["direct", "direct", "early", "reverberant"]))
    return mixed(speech, noise, rir, rate, target, rng.uniform(-20, 50), rng.uniform(-50, -10), chain)


def test_no_true_sample_is_failed():
    assert {seed: fault for seed in range(150) if (fault := find_band_fault(*random_sample(seed)))} == {}


@pytest.mark.parametrize("target", ["direct", "early", "reverberant"])
@pytest.mark.parametrize("room_rate", [None, 16000, 48000])
def test_an_input_that_lost_its_top_band_is_failed(room_rate, target):
    rir = room_rate and soxr.resample(np.pad([1.0], 300) + hiss(601, rate=1) / 9, room_rate, 48000)
    metadata, noisy, clean = mixed(voice(2, 1, 48000), hiss(2, 1, 48000), rir, 48000, target)
    assert find_band_fault(metadata, noisy, clean) is None
    cut = np.rint(low_pass(noisy, 48000, 8000))
    assert re.search("lost the speech from [89]000 to 2[24]000 Hz", find_band_fault(metadata, cut, clean))
    limited = {"kind": "band_limit", "bandwidth_hz": 8000}
    assert find_band_fault({**metadata, "distortions": [limited]}, cut, clean) is None
    for false in ({**limited, "bandwidth_hz": 20000}, {"kind": "packet_loss", "lost": [[960, 9600]]}):
        assert "lost the speech from" in find_band_fault({**metadata, "distortions": [false]}, cut, clean)
    if (
        room_rate != 48000 or target == "reverberant"
    ):  # Noise that is as loud as the lost speech does not hide the loss.
        cover = hiss(2, 7, 48000)
        covered = cut + (cover - low_pass(cover, 48000, 8000)) * (noisy - cut).std() / cover.std()
        assert "lost the speech from" in find_band_fault(metadata, covered, clean)


@pytest.mark.parametrize("claimed", [0, 4000, 7500, 8250, 24000, 48000])
def test_a_false_band_is_failed(claimed):
    metadata, noisy, clean = mixed(soxr.resample(voice(1), 16000, 48000), hiss(1, 0, 48000), None, 48000)
    assert "its band ends at 8000 Hz" in find_band_fault({**metadata, "band_hz": claimed}, noisy, clean)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("peak", [300, 30000])
def test_audio_is_held_by_the_rate_that_it_came_from(rate, peak):
    audio = soxr.resample(voice(1.5, 2, rate), rate, 48000)
    pcm = np.rint(audio * peak / np.abs(audio).max()).astype(np.int16)
    assert lowest_rate(measure_band(pcm, 48000), 48000) == rate


def test_a_sample_without_a_target_has_its_inputs_band():
    noisy = np.rint(9000 * soxr.resample(hiss(1), 16000, 48000)).astype(np.int16)
    assert sample_band(noisy, None, 48000) == sample_band(noisy, 0 * noisy, 48000) == 8000
    click = np.zeros(96000, np.int16)
    click[3000] = 9000
    assert sample_band(noisy, click, 48000) == 24000
