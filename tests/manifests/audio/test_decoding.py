import io
import struct
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest
import soundfile
from encoded import ENCODINGS, encode, losing

from noisemill.manifests.audio.decoding import AudioReader, DecodeError
from noisemill.manifests.audio.reading import DecodedAudio, read_part, read_whole
from support import RATE, voice

SECONDS = 7


@cache
def encoded(name, seconds=SECONDS, is_piped=False, **options):
    container, codec, rate = ENCODINGS[name]
    return encode(voice(seconds, rate=rate), container, codec, rate, is_piped, **options)


def by_libsndfile(audio, container, subtype=None, rate=RATE):
    soundfile.write(file := io.BytesIO(), audio, rate, subtype, format=container)
    return file.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(data, name="audio.bin"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return save


def decode(path):
    with AudioReader(path) as reader:
        return np.concatenate([np.zeros((0, reader.num_channels), np.float32), *reader.blocks()])


def reason_of(path):
    with pytest.raises(DecodeError) as raised:
        decode(path)
    return raised.value.reason


def assert_spans_match(path, rate):
    whole = read_whole(path, rate)[0]
    with DecodedAudio(path, rate) as audio:
        for start in [len(whole) - 3000, 0, *np.random.default_rng(0).integers(len(whole) - 3000, size=4).tolist()]:
            np.testing.assert_array_equal(audio.track(0)[start : start + 4000], whole[start : start + 4000])


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_format_is_read_whole_and_in_spans_by_its_content(saved, name):
    rate = ENCODINGS[name][2]
    path = saved(encoded(name), "misnamed.mp3" if name == "wav" else "misnamed.wav")
    with av.open(io.BytesIO(encoded(name))) as container:
        to_float = av.AudioResampler("flt")
        plain = np.hstack([to_float.resample(frame)[0].to_ndarray() for frame in container.decode(audio=0)]).T
    audio = decode(path)
    assert len(audio) / rate == pytest.approx(SECONDS, abs=0.2)
    assert len(audio) == (SECONDS * rate if name in ("m4a", "3gp") else len(plain))
    np.testing.assert_array_equal(audio, plain[: len(audio)])
    with AudioReader(path) as reader:
        assert (reader.sample_rate, reader.num_channels) == (rate, 1)
        assert reader.seconds == pytest.approx(SECONDS, abs=0.3)
    assert_spans_match(path, RATE)


@pytest.mark.parametrize("share", [0.31, 0.97])
@pytest.mark.parametrize("name", ENCODINGS)
def test_a_file_that_is_cut_short_is_refused(saved, name, share):
    data = encoded(name)
    path = saved(data[: int(share * len(data)) | 1])
    assert reason_of(path) in (("cut_short", "damaged") if name == "wavpack" else ("cut_short",))
    with pytest.raises(DecodeError):
        read_part(path, None, 0, 100, RATE)


def test_an_ogg_without_its_last_mark_is_whole_unless_it_ends_inside_a_page_or_a_packet(saved):
    ogg = encoded("opus")
    unmarked = ogg[: ogg.rindex(b"OggS")]
    np.testing.assert_array_equal(audio := decode(saved(unmarked)), decode(saved(ogg))[: len(audio)])
    assert len(audio) / 48000 == pytest.approx(SECONDS, abs=0.02)
    assert len(decode(saved(unmarked + unmarked + encoded("opus", 1)))) == 2 * len(audio) + 48000
    for more in (2, 20, 40):
        assert reason_of(saved(ogg[: len(unmarked) + more])) == "cut_short"
    assert reason_of(saved(unmarked.ljust(len(ogg), b"\0"))) == "cut_short"
    # A page that is whole, and whose one full segment says that its packet goes on.
    last = ogg[len(unmarked) :]
    page, checksum = b"OggS\0\0" + b"\xff" * 8 + last[14:22] + bytes(4) + b"\1\xff" + bytes(255), 0
    for bit in np.unpackbits(np.frombuffer(page, np.uint8)).tolist():
        checksum = (checksum << 1 & 0xFFFF_FFFF) ^ 0x04C1_1DB7 * (checksum >> 31 ^ bit)
    assert reason_of(saved(unmarked + page[:22] + struct.pack("<I", checksum) + page[26:])) == "cut_short"


def test_a_cut_between_two_frames_is_found(saved):
    for name in ("mp3", "flac"):
        with av.open(io.BytesIO(encoded(name))) as container:
            position = [packet.pos for packet in container.demux()][40]
        assert reason_of(saved(encoded(name)[:position])) == "cut_short"


@pytest.mark.parametrize("name", ["flac", "opus", "mp3"])
def test_a_hole_is_refused(saved, name):
    data = bytearray(encoded(name))
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(range(200)) * 15
    assert reason_of(saved(data)) in ("damaged", "cut_short")


def test_a_lost_page_and_an_unfinished_download_are_refused(saved):
    pages = encoded("opus").split(b"OggS")
    assert reason_of(saved(b"OggS".join(pages[:4] + pages[5:]))) == "damaged"
    with av.open(io.BytesIO(headerless := encoded("mp3", is_piped=True))) as container:
        position = [packet.pos for packet in container.demux()][40]
    assert reason_of(saved(headerless[:position].ljust(len(headerless), b"\0"))) == "damaged"


@pytest.mark.parametrize("name", ["wav", "au", "caf", "flac", "opus", "mp3", "aac", "webm", "wma"])
def test_a_file_from_a_pipe_is_whole(saved, name):
    with AudioReader(path := saved(encoded(name, 2, is_piped=True))) as reader:
        assert reader.seconds == pytest.approx(2, abs=0.5)
    assert len(decode(path)) / reader.sample_rate == pytest.approx(2, abs=0.15)


def test_spans_of_a_flac_of_unknown_length(saved):
    assert_spans_match(saved(encoded("flac", is_piped=True)), RATE)


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x7FFF_FFFF, 0xFFFF_FFFF, 2 * RATE + 36])
def test_a_wav_with_a_placeholder_size_is_whole(saved, size):
    data = by_libsndfile(voice(1), "WAV")
    assert len(decode(saved(data[:40] + struct.pack("<I", size) + data[44:]))) == RATE


def test_what_follows_the_samples_of_a_wav(saved):
    data = by_libsndfile(voice(1), "WAV")
    for tail in (b"LIST\xc8\0\0\0" + b"x" * 200, b"TAG" + b" " * 125, bytes(5000), b"ID3\3\0\0\0\0\2\0" + b"x" * 256):
        assert len(decode(saved(data + tail))) == RATE
    assert reason_of(saved(data[:40] + struct.pack("<I", RATE) + data[44:])) == "stale_header"


@pytest.mark.parametrize("name", ["mp3", "opus", "vorbis", "wav", "aac"])
def test_joined_files_are_their_parts_in_turn(saved, name):
    if name == "vorbis":
        parts, rate = [by_libsndfile(voice(seconds), "OGG") for seconds in (2, SECONDS, 1)], RATE
    else:
        parts, rate = [encoded(name, seconds) for seconds in (2, SECONDS, 1)], ENCODINGS[name][2]
    expected, path = np.concatenate([decode(saved(part)) for part in parts]), saved(b"".join(parts))
    assert len(decode(path)) == len(expected)
    if name != "aac":  # Nothing marks its joins, so the decoder runs through them.
        np.testing.assert_array_equal(decode(path), expected)
        np.testing.assert_allclose(read_part(path, 0, 8 * rate, 2 * rate, rate)[0], expected[8 * rate :, 0], atol=1e-4)
        assert_spans_match(path, rate)


@pytest.mark.parametrize("shapes", [[(16000, 1), (48000, 1)], [(48000, 2), (24000, 1)], [(24000, 1), (24000, 2)]])
@pytest.mark.parametrize(
    ("container", "codec", "is_piped"),
    [("mp3", "libmp3lame", False), ("mp3", "libmp3lame", True), ("wav", "pcm_s16le", False), ("ogg", "flac", False),
     ("adts", "aac", False)],
)  # fmt: skip
def test_joined_files_of_two_formats_keep_their_length_and_pitch(saved, shapes, container, codec, is_piped):
    tones = (np.tile(0.3 * np.sin(2000 * np.pi * np.arange(2 * rate) / rate), (count, 1)).T for rate, count in shapes)
    options = {"id3v2_version": "0"} if is_piped else {}  # Then nothing lies between the two.
    parts = (encode(tone, container, codec, len(tone) // 2, is_piped, **options) for tone in tones)
    with AudioReader(saved(b"".join(parts))) as reader:
        audio, rate = np.concatenate(list(reader.blocks())), reader.sample_rate
        assert not reader.gaps and not (reader.is_16_bit and shapes[0][0] != shapes[1][0])
    assert (rate, audio.shape[1]) == (shapes[0] if container == "adts" else tuple(np.max(shapes, axis=0)))
    assert len(audio) / rate == pytest.approx(4, abs=0.2 if is_piped or container == "adts" else 0.001)
    for second in (audio[rate // 2 :][:rate], audio[5 * rate // 2 :][:rate]):
        np.testing.assert_allclose(np.abs(np.fft.rfft(second, axis=0))[1000], 0.15 * rate, rtol=0.1)


def test_stereo_that_goes_on_as_surround_is_refused(saved):
    data = b"".join(by_libsndfile(np.zeros((1000, channels)), "WAV") for channels in (2, 6))
    assert reason_of(saved(data)) == "changing_format"


TIMED = [("webm", "libopus"), ("matroska", "flac"), ("ipod", "aac"), ("mpegts", "mp2"), ("flv", "aac"),
         ("asf", "wmav2"), ("ogg", "libopus")]  # fmt: skip


@pytest.mark.parametrize(("container", "codec"), TIMED)
def test_lost_packets_are_silence_and_what_follows_keeps_its_time(saved, container, codec):
    # As a call's recorder writes them: no container's page or bundle holds packets from both sides of the gap.
    options = {"ogg": {"page_duration": "1"}, "mpegts": {"pes_payload_size": "0"}}.get(container, {})
    audio, retime = voice(4, rate=48000), losing(1, 2.5)
    whole = decode(saved(encode(audio, container, codec, 48000, **options)))[:, 0]
    with AudioReader(saved(encode(audio, container, codec, 48000, retime=retime, **options))) as reader:
        lossy, [(start, end)] = np.concatenate(list(reader.blocks()))[:, 0], reader.gaps
    assert (start / 48000, end / 48000) == pytest.approx((1, 2.5), abs=0.1)
    assert not lossy[52800:115200].any()
    assert abs(len(lossy) - len(whole)) <= 48  # Timestamps are in milliseconds.
    similarity = np.correlate(lossy[3 * 48000 - 48 :][: 9600 + 96], whole[3 * 48000 :][:9600]).max()
    assert similarity > 0.9 * np.sum(whole[3 * 48000 :][:9600] ** 2)


def gaps_s(saved, retime, container="webm"):
    with AudioReader(saved(encode(voice(3, rate=48000), container, "libopus", 48000, retime=retime))) as reader:
        list(reader.blocks())
        return np.round(np.array(reader.gaps) / 48000, 2).tolist()


def test_one_lost_packet_is_a_gap_and_a_jittering_clock_is_none(saved):
    assert gaps_s(saved, losing(1, 1.02)) == [[1.01, 1.03]]
    for seed in range(3):
        # Packets that were held up arrive together.
        due = np.arange(160) * 0.02
        stamps = np.maximum.accumulate(due + np.random.default_rng(seed).choice([0, 0, 0.02, 0.04, 0.08], 160))
        assert gaps_s(saved, lambda time_s, stamps=stamps: stamps[round(time_s / 0.02)]) == []


def test_a_gap_inside_an_ogg_page_takes_in_that_page(saved):
    [[start, end]] = gaps_s(saved, losing(1.3, 1.5), "ogg")
    assert 0.8 < start <= 1.3 and 1.5 <= end < 2.3


def test_a_timestamp_that_would_fill_the_disk_with_silence_is_damage(saved):
    with pytest.raises(DecodeError, match="damaged"):
        gaps_s(saved, lambda time_s: time_s + 1e6 * (time_s > 1))


def test_sound_that_starts_after_the_picture_keeps_its_time(saved):
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        video, sound = (
            output.add_stream("mjpeg", 1, width=16, height=16),
            output.add_stream("flac", RATE, layout="mono"),
        )
        video.pix_fmt = "yuvj420p"
        frame = av.AudioFrame.from_ndarray(voice(1)[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 2 * RATE
        output.mux([*video.encode(av.VideoFrame(16, 16, "yuvj420p")), *sound.encode(frame), *sound.encode(None)])
    np.testing.assert_allclose(decode(saved(file.getvalue()))[:, 0], np.pad(voice(1), (2 * RATE, 0)), atol=1e-4)


def test_an_mp3_of_variable_rate_without_a_header(saved):
    data = by_libsndfile(np.concatenate([voice(1), np.zeros(SECONDS * RATE), voice(1)]), "MP3")
    with av.open(io.BytesIO(data)) as container:
        path = saved(data[next(container.demux()).pos :])
    assert len(decode(path)) / RATE == pytest.approx(SECONDS + 2, abs=0.15)
    assert_spans_match(path, RATE)


@pytest.mark.parametrize("name", ["mp3", "flac"])
def test_tags_of_any_size_are_passed_over(saved, name):
    cover = b"ID3\3\0\0\1\0\0\0" + np.random.default_rng(0).bytes(1 << 21)
    expected = decode(saved(encoded(name)))
    np.testing.assert_array_equal(decode(saved(cover + encoded(name) + b"TAG" + b"\xff" * 125)), expected)


@pytest.mark.parametrize("length", [100, 3000, 9000, 20_000, 100_000])
def test_short_vorbis_files_have_their_exact_length(saved, length):
    path = saved(by_libsndfile(0.3 * np.sin(0.1 * np.arange(length)), "OGG", rate=48000))
    np.testing.assert_allclose(decode(path)[:, 0], soundfile.read(path)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("container", "subtype", "channels"),
    [("WAV", "PCM_24", 128), ("RF64", "FLOAT", 3), ("FLAC", "PCM_24", 8), ("OGG", "VORBIS", 2), ("OGG", "VORBIS", 12),
     ("NIST", "PCM_16", 2), ("AIFF", "PCM_S8", 2), ("WAVEX", "PCM_32", 6), ("W64", "DOUBLE", 2)],
)  # fmt: skip
def test_depths_and_channels_agree_with_libsndfile(saved, container, subtype, channels):
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, (3000, channels))
    path = saved(by_libsndfile(audio, container, subtype))
    np.testing.assert_allclose(decode(path), soundfile.read(path)[0], atol=1e-6)
    with AudioReader(path) as reader:
        assert reader.is_16_bit == (subtype == "PCM_16")


@pytest.mark.parametrize(
    ("rate", "channels", "reason"),
    [(1, 1, "unsupported_rate"), (768_001, 1, "unsupported_rate"), (RATE, 129, "too_many_channels")],
)
def test_limits_are_checked_before_anything_is_decoded(saved, rate, channels, reason):
    with pytest.raises(DecodeError) as raised:
        AudioReader(saved(by_libsndfile(np.zeros((1000, channels)), "WAV", rate=rate)))
    assert raised.value.reason == reason


def test_a_file_cannot_lead_to_another_file_or_an_address(saved, tmp_path, monkeypatch):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    monkeypatch.chdir(tmp_path)
    other = saved(encoded("mp3", 1), "other.mp3")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for target in ("other.mp3", other, f"http://127.0.0.1:{server.server_port}/other.mp3"):
            lists = {
                "list.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
                "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
            }
            for name, text in lists.items():
                assert reason_of(saved(text.encode(), name)) == "unknown_format"
        server.shutdown()
    assert requests == []
    with av.open(saved(b"ffconcat version 1.0\nfile other.mp3\n", "list.wav")) as unguarded:
        assert next(unguarded.decode()).samples  # FFmpeg by itself does follow it.


@pytest.mark.parametrize("name", ["wav", "aiff", "w64", "caf", "flac", "opus", "mp3", "m4a", "webm", "wma"])
def test_spoiled_headers_give_audio_or_a_reason(saved, name):
    rng, original = np.random.default_rng(0), encoded(name, 0.25)
    for _ in range(60):
        data = bytearray(original)
        for place in rng.integers(rng.choice([16, 64, 300, len(data)]), size=rng.integers(1, 4)):
            count = rng.choice([1, 4, 8])
            data[place : place + count] = [bytes(count), b"\xff" * count, rng.bytes(count)][rng.integers(3)]
        try:
            audio = decode(saved(data[: rng.choice([rng.integers(100), len(data)], p=[0.2, 0.8])]))
        except DecodeError as error:
            assert error.reason and str(error)
        else:
            assert audio.dtype == np.float32 and audio.size < 1000 * len(original)
