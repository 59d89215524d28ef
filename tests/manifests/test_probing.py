"""A recording is probed in one pass for each channel, in memory that does not grow with it."""

import io
import tracemalloc

import numpy as np
import pytest
import soundfile
from encoded import encode, losing

from noisemill.manifests.audio.activity import cut_at_pauses, find_silences
from noisemill.manifests.audio.decoding import AudioReader
from noisemill.manifests.audio.measures import measure
from noisemill.manifests.audio.probe import ProbeSettings
from noisemill.manifests.duplicates.fingerprint_table import FingerprintRow, find_shared
from noisemill.manifests.duplicates.fingerprints import fingerprint
from noisemill.manifests.duplicates.voiceprints import voiceprint
from noisemill.manifests.probing import probe_recording
from noisemill.recipes.corpora.base import Pair, Part, SourceFile
from support import RATE, hiss, voice

LIMITS = RATE, 12 * RATE


def saved(audio, container="WAV", subtype="FLOAT"):
    soundfile.write(file := io.BytesIO(), audio, RATE, subtype, format=container)
    return file


def probed(file, role="speech", parts=(None,), reference=None):
    pair = Pair(clean="/absent/clean") if role == "pairs" else None
    listed = [SourceFile("/absent/a", "a", "anna", part=part and Part.at(*part), pair=pair) for part in parts]
    return [
        probed for probed, _ in probe_recording(file, reference, listed, ProbeSettings(role, RATE, (LIMITS,), True))
    ]


@pytest.fixture
def passes(monkeypatch):
    started, decode = [], AudioReader._decode
    monkeypatch.setattr(AudioReader, "_decode", lambda reader: started.append(reader) or decode(reader))
    return started


def test_each_part_gets_its_own_channel_or_reason_from_one_pass_a_channel(passes):
    turns = [np.stack([voice(3, turn), 0.1 * hiss(3, turn)], axis=1)[:, :: (-1) ** turn] for turn in range(6)]
    audio = np.concatenate([*turns, np.zeros((2 * RATE, 2))]).astype(np.float32)
    unusable = [(18, 2, None), (19, 2, None), (30, None, None), (0, 3, 2), (0, 0.001, None), (0, 0, None)]
    results = probed(saved(audio), parts=[*((3 * turn, 3, None) for turn in range(6)), *unusable])
    assert len(passes) == 2
    for turn, (probe, peaks, timbre, _) in enumerate(results[:6]):
        samples = audio[3 * turn * RATE :][: 3 * RATE, turn % 2]
        assert (probe.info.channel, probe.start, probe.num_samples) == (turn % 2, 3 * turn * RATE, 3 * RATE)
        assert (peaks, timbre) == (fingerprint(samples, RATE, False), voiceprint(samples, RATE))
    assert [result.probe for result in results[6:]] == ["silent", *["outside_file"] * 3, *["too_short"] * 2]


def test_a_damaged_file_is_decoded_once_and_loses_every_part(passes):
    file = io.BytesIO(saved(voice(9), "FLAC", "PCM_16").getvalue()[:-999])
    assert [result.probe for result in probed(file, parts=[(0, 2, None), (2, 2, 0)])] == ["cut_short"] * 2
    assert len(passes) == 1
    assert probed(io.BytesIO(), parts=[(0, 2, None), (2, 2, 0)]) == [("empty", b"", b"", b"")] * 2


def call(audio, retime=None):
    return io.BytesIO(encode(audio, "webm", "libopus", RATE, retime=retime))


def test_no_target_spans_a_gap_and_parts_keep_their_times():
    turns = np.concatenate([voice(4), np.zeros(2 * RATE), voice(3, 1)])
    parts = [(0, 4, None), (4.6, 1.2, None), (6, 3, None), (0.5, 2.5, None)]
    first, pause, second, broken = (result.probe for result in probed(call(turns, losing(1.2, 2.7)), parts=parts))
    np.testing.assert_allclose(np.array(first.cuts) / RATE, [[(0, 1.2), (2.7, 4)]], atol=0.02)
    assert (pause, second.cuts, broken) == ("silent", (((0, 3 * RATE),),), "too_short")


def test_what_cannot_be_cut_at_a_gap_is_skipped_and_noise_is_silent_in_it():
    whole, lossy = call(voice(3)), call(voice(3), losing(1, 2))
    assert probed(lossy, "rir")[0].probe == probed(whole, "pairs", reference=lossy)[0].probe == "gap"
    assert probed(lossy, "pairs", reference=whole)[0].probe.fit is None
    np.testing.assert_allclose(np.array(probed(lossy, "noise")[0].probe.silences) / RATE, [(1, 2)], atol=0.03)


def test_a_pair_is_not_probed_without_its_clean_side():
    with pytest.raises(ValueError, match="clean side"):
        probed(saved(voice(2)), "pairs")
    assert probed(saved(voice(2)), "pairs", reference=io.BytesIO())[0].probe == "empty"


def test_a_recording_in_pieces_gives_what_the_whole_array_does():
    audio = np.concatenate([voice(31), np.zeros(3 * RATE), voice(40.0047, 1)]).astype(np.float32)
    speech, noise = (probed(saved(audio), role)[0].probe for role in ("speech", "noise"))
    spans = cut_at_pauses(audio, RATE, *LIMITS)
    assert speech.measured == tuple((span, measure(audio[slice(*span)], RATE)) for span in spans)
    assert noise.silences == tuple(find_silences(audio, RATE)) == ((31 * RATE, 34 * RATE),)
    stretches = (measure(stretch, RATE) for stretch in np.array_split(audio, 15))
    assert noise.measured[0][1] == max(stretches, key=lambda measures: measures.speech_share)


@pytest.mark.parametrize(
    ("role", "parts"),
    [
        ("speech", [None]),
        ("noise", [None]),
        ("speech", [(0, None, 1), *((start, 5, None) for start in range(0, 600, 30))]),
    ],
    ids=["speech", "noise", "parts"],
)
def test_no_channel_is_ever_whole_in_memory(role, parts):
    file = saved(np.tile(np.stack([hiss(10), voice(10)], axis=1).astype(np.float32), (60, 1)), subtype="PCM_16")
    tracemalloc.start()
    try:
        results = probed(file, role, parts)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results[0].probe.num_samples == 600 * RATE and all(result.fingerprint for result in results)
    assert peak_bytes < 600 * RATE * 4 / 3


@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (0.5, 0), (-2, 37), (1, -300)])
def test_a_pairs_noise_is_known_whatever_the_gain_and_delay_of_its_speech(gain, delay):
    clean, noises = voice(4), [hiss(9, seed) for seed in range(3)]
    noisy = gain * np.roll(clean, delay) + 0.1 * noises[1][RATE : 5 * RATE]
    [pair] = probed(saved(noisy), "pairs", reference=saved(clean))
    known = [FingerprintRow(str(number), "", fingerprint(noise, RATE, False)) for number, noise in enumerate(noises)]
    assert [row.name for row, _ in find_shared(known, [FingerprintRow("", "", pair.noise_fingerprint)], False)] == ["1"]


def test_the_noise_of_a_pair_that_does_not_subtract_is_not_known():
    clean = voice(4)
    noisy = np.convolve(clean, hiss(0.01))[: len(clean)] + 0.1 * hiss(4)
    [pair] = probed(saved(noisy), "pairs", reference=saved(clean))
    assert pair.fingerprint and not pair.noise_fingerprint
