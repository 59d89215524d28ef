import numpy as np
import pytest
import soundfile
import soxr

from noisemill.manifests.audio.activity import cut_at_pauses
from noisemill.manifests.audio.reading import read_part, read_whole
from support import RATE, voice, write


def assert_spans_match_one_plain_read(path, rng):
    native, rate = soundfile.read(path, dtype="float32", always_2d=True)
    whole, info = read_whole(str(path), RATE)
    if soundfile.info(path).subtype == "GSM610":  # libsndfile takes the byte of padding for one more block.
        native = native[:-320]
    expected = native[:, info.channel] if rate == RATE else soxr.resample(native[:, info.channel], rate, RATE)
    assert 0 <= len(expected) - len(whole) <= 1
    np.testing.assert_allclose(whole, expected[: len(whole)], atol=1e-5)
    for start in [0, len(whole) - 2000, *rng.integers(len(whole) - 2000, size=4)]:
        span = read_part(str(path), info.channel, int(start), 2000, RATE)[0]
        np.testing.assert_allclose(span, whole[start : start + 2000], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 16000, "PCM_U8"),
        ("a.wav", 8000, "ULAW"),
        ("a.wav", 8000, "GSM610"),
        ("a.wav", 11025, "IMA_ADPCM"),
        ("a.wav", 44101, "DOUBLE"),
        ("a.flac", 96000, "PCM_24"),
        ("a.ogg", 44100, "VORBIS"),
        ("a.ogg", 48000, "OPUS"),
        ("a.mp3", 22050, None),
        ("a.mp3", 44100, None),
    ],
)
def test_a_span_equals_that_part_of_the_whole(tmp_path, name, rate, subtype):
    path = write(tmp_path / name, voice(5.3, rate=rate), rate, subtype=subtype)
    assert_spans_match_one_plain_read(path, np.random.default_rng(0))


def test_spans_of_real_ogg_files_up_to_their_last_page(real_audio):
    paths = sorted(real_audio.glob("noise/*/*.ogg"))[::2]
    assert paths
    for path in paths:
        assert_spans_match_one_plain_read(path, np.random.default_rng(0))


def test_the_first_live_channel_is_used(tmp_path):
    speech = voice(1)
    path = write(tmp_path / "a.wav", np.stack([speech * 1e-3, speech * 0.5, -speech], axis=1), subtype="FLOAT")
    audio, info = read_whole(str(path), RATE)
    assert info.channel == 1
    np.testing.assert_allclose(audio, speech * 0.5, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_cuts_fall_in_pauses_and_lose_nothing(seed):
    rng, parts = np.random.default_rng(seed), []
    for phrase in range(rng.integers(6, 14)):
        parts += [voice(rng.uniform(1.2, 3.5), phrase), 1e-4 * rng.normal(size=int(rng.uniform(0.2, 0.5) * RATE))]
    audio = np.concatenate(parts[:-1])
    spans = cut_at_pauses(audio, RATE, RATE, 6 * RATE)
    assert [start for start, _ in spans] == [0] + [end for _, end in spans[:-1]]
    assert spans[-1][1] == len(audio)
    assert all(RATE <= end - start <= 6 * RATE for start, end in spans)
    assert all(np.abs(audio[end - 400 : end + 400]).max() < 1e-3 for _, end in spans[:-1])


def test_a_long_silence_does_not_become_a_sample():
    audio = np.concatenate([voice(3), 1e-4 * np.random.default_rng(0).normal(size=30 * RATE), voice(3)])
    spans = cut_at_pauses(audio, RATE, RATE, 5 * RATE)
    assert all(audio[start:end].std() > 0.01 for start, end in spans)
    assert sum(np.sum(audio[start:end] ** 2) for start, end in spans) > 0.999 * np.sum(audio**2)


def test_equal_limits_give_equal_lengths():
    assert cut_at_pauses(voice(7), RATE, 33333, 33333) == [(0, 33333), (33333, 66666), (66666, 99999)]
