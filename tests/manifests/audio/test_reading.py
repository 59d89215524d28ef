"""One pass over an open file serves every stretch of it."""

import io
import struct
import tempfile

import numpy as np
import pytest
import soundfile
import soxr
from encoded import ENCODINGS, encode

from noisemill.manifests.audio import track
from noisemill.manifests.audio.decoding import DecodeError
from noisemill.manifests.audio.flac import decode_mono
from noisemill.manifests.audio.reading import DecodedAudio, read_scanned, read_whole
from support import RATE, hiss, voice


def saved(audio, container="WAV", subtype="PCM_16", rate=RATE):
    soundfile.write(file := io.BytesIO(), audio, rate, subtype, format=container)
    return file.getvalue()


@pytest.mark.parametrize("most_bytes", [1000, 1 << 30], ids=["on disk", "in memory"])
def test_a_track_is_sliced_like_the_whole_resampled_channel(monkeypatch, most_bytes):
    monkeypatch.setattr(track, "MOST_BYTES_IN_MEMORY", most_bytes)
    native = np.stack([voice(4, rate=44100), hiss(4, rate=44100)], axis=1).astype(np.float32)
    file = io.BytesIO(saved(native, subtype="FLOAT", rate=44100))
    file.seek(99)
    with DecodedAudio(file, RATE) as audio:
        for channel in (1, 0):
            expected, samples = soxr.resample(native[:, channel], 44100, RATE), audio.track(channel)
            assert len(samples) == 4 * RATE and samples[:].dtype == np.float32
            for span in np.s_[50_000:60_000, :, 7:8, 63_000:99_000, 99_000:, 9:3, -5:]:
                np.testing.assert_array_equal(samples[span], expected[span])
                np.testing.assert_array_equal(samples.stretch(77, 63_500)[span], expected[77:63_500][span])
        for channel in (2, -1):
            with pytest.raises(IndexError):
                audio.track(channel)
    assert not file.closed
    with pytest.raises(ValueError, match="closed"):
        samples[:1]


def test_a_scratch_disk_that_fails_is_not_blamed_on_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(track, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OSError):
        read_whole(io.BytesIO(saved(voice(1))), RATE)


def test_a_stretch_before_the_damage_is_refused_each_time():
    with DecodedAudio(io.BytesIO(saved(voice(9), "FLAC")[:-999]), RATE) as audio:
        for _ in range(2):
            with pytest.raises(DecodeError, match="cut short"):
                audio.part(0, 0, 100)


@pytest.mark.parametrize("subtypes", [("PCM_16", "PCM_24"), ("PCM_24", "PCM_16"), ("PCM_16", "FLOAT")])
def test_joined_files_of_two_depths_keep_their_level_and_are_not_16_bit(subtypes):
    audio, info = read_whole(io.BytesIO(b"".join(saved(voice(1), subtype=subtype) for subtype in subtypes)), RATE)
    np.testing.assert_allclose(audio, np.tile(voice(1), 2), atol=1e-4)
    assert not info.is_16_bit


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_file_is_16_bit_only_if_its_samples_are(name):
    file = io.BytesIO(encode(voice(1, rate=ENCODINGS[name][2]), *ENCODINGS[name]))
    audio, info = read_whole(file, ENCODINGS[name][2])
    assert not info.is_16_bit or np.array_equal(audio * 32768, (audio * 32768).astype(np.int16))
    np.testing.assert_array_equal(read_scanned(file, info), audio)


def test_a_scanned_file_reads_as_the_scan_read_it():
    stereo = np.stack([0 * hiss(2), voice(2)], axis=1)
    wav, flac = saved(stereo), saved(stereo, "FLAC")
    unknown_size, unknown_length = wav[:40] + struct.pack("<I", 0) + wav[44:], flac[:22] + bytes(4) + flac[26:]
    for data in (wav, flac, wav + wav, unknown_size, unknown_length, flac + b"TAG" + b" " * 125):
        audio, info = read_whole(file := io.BytesIO(data), RATE)
        assert (info.is_16_bit, info.channel) == (True, 1)
        np.testing.assert_array_equal(read_scanned(file, info), audio, strict=True)
    with pytest.raises(DecodeError):
        read_scanned(io.BytesIO(flac[:-999]), info)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_a_shards_flac_gives_the_same_samples_without_the_demuxer(subtype):
    data = saved(voice(2), "FLAC", subtype)
    whole = read_whole(io.BytesIO(data), RATE)[0]
    np.testing.assert_array_equal(decode_mono(data), whole, strict=True)
    for other in (data[:-9], data[:42], data[:9], saved(np.zeros((99, 2)), "FLAC"), saved(voice(1))):
        with pytest.raises(ValueError, match="FLAC"):
            decode_mono(other)
