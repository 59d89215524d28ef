import hashlib
import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import soundfile
from scipy.cluster.hierarchy import DisjointSet

import support
from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.clips import Clip
from noisemill.manifests.duplicates.copies import find_copies, sound_the_same
from noisemill.manifests.duplicates.fingerprints import PEAK, fingerprint
from noisemill.manifests.duplicates.joins import find_joins
from noisemill.manifests.records import Join
from noisemill.manifests.scan_cache import ScanEntry
from support import RATE, hiss, impulses, voice, write

CODECS = {"mp3": "MPEG_LAYER_III", "ogg": "VORBIS", "opus": "OPUS"}


def scan(path, group, is_rir=False, rate=RATE):
    audio, info = read_whole(str(path), rate)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    clip = Clip(
        "s", path.name, 0, group, str(path), digest, info.channel, rate, 0, len(audio), audio=support.in_memory(audio)
    )
    return clip, fingerprint(audio, rate, is_rir)


def copies_in(scanned, is_rir=False, mapper=support.map_here):
    compare = partial(mapper, sound_the_same, label="Comparing copies")
    return find_copies([clip for clip, _ in scanned], [print_ for _, print_ in scanned], is_rir, compare)


def encode(audio, rate, codec, compression):
    file = io.BytesIO()
    container = "MP3" if codec == "mp3" else "OGG"
    soundfile.write(file, audio, rate, CODECS[codec], format=container, compression_level=compression)
    file.seek(0)
    return soundfile.read(file)[0]


def plant(original, path, rng, is_rir=False):
    """Writes a copy that is resampled and rescaled and, unless it is an RIR, may be cropped and re-encoded."""
    audio = original.read()
    codec = None if is_rir else rng.choice([None, *CODECS])
    rate = int(rng.choice([8000, 16000, 24000, 48000] if codec == "opus" else [8000, 16000, 22050, 44100]))
    if not is_rir:
        length = min(len(audio), round(rng.choice([3, 3, rng.uniform(3, 8)]) * RATE))
        audio = audio[rng.integers(len(audio) - length + 1) :][:length]
    audio = resample(audio, RATE, rate)
    audio *= rng.choice([-1, 1]) * rng.uniform(0.1, 0.9) / max(np.abs(audio).max(), 1e-3)
    compression = rng.uniform(0.3, 0.9)
    if codec:
        audio = np.pad(encode(audio, rate, codec, compression), (rng.integers(1200), 0))
    write(path, audio, rate)
    return path


@pytest.fixture
def find(tmp_path):
    """Copies among waveforms, each in a group of its own."""

    def run(*waveforms, is_rir=False, rate=RATE, **options):
        paths = [write(tmp_path / f"{n}.wav", audio, **options) for n, audio in enumerate(waveforms)]
        return copies_in([scan(path, path.stem, is_rir, rate) for path in paths], is_rir)

    return run


def hum(seconds, hertz=50, harmonics=20):
    time = np.arange(round(seconds * RATE)) / RATE
    return sum(0.2 / n * np.sin(2 * np.pi * n * hertz * time) for n in range(1, harmonics + 1))


def room(seed, tail_gain):
    """A direct path and a floor reflection that every such room has, and a tail of its own."""
    tail = np.random.default_rng(seed).normal(size=4000) * np.exp(-np.arange(4000) / 600)
    return impulses({100: 0.9, 130: 0.2}, 4200) + np.pad(tail_gain * tail / np.linalg.norm(tail), (200, 0))


@pytest.mark.parametrize(("kind", "is_rir", "copies"), [("speech", False, 1), ("noise", False, 2), ("rir", True, 4)])
@pytest.mark.slow
def test_copies_planted_in_real_audio_are_joined_and_nothing_else(real_audio, tmp_path, kind, is_rir, copies):
    paths = [path for path in sorted(real_audio.glob(f"{kind}/*/*")) if path.suffix != ".txt"]
    originals = [scan(path, path.parent.name, is_rir) for path in paths]
    rng = np.random.default_rng(2718)
    planted, origins = [], {clip.group: clip.group for clip, _ in originals}
    for number, (clip, _) in enumerate(originals * copies):
        planted.append(scan(plant(clip, tmp_path / f"{number}.wav", rng, is_rir), f"copy-{number}", is_rir))
        origins[f"copy-{number}"] = clip.group
    scanned = originals + planted
    joined = DisjointSet(origins)
    for pair in copies_in(scanned, is_rir):
        first, second = (scanned[index][0].group for index in pair)
        assert origins[first] == origins[second]
        joined.merge(first, second)
    assert np.mean([joined.connected(clip.group, origins[clip.group]) for clip, _ in planted]) >= 0.95


@pytest.mark.parametrize("rate", [8000, 11025, 48000])
@pytest.mark.parametrize("sound", [voice(9), hiss(9), hum(9) + 0.1 * hiss(9)], ids=["voice", "hiss", "hum"])
def test_an_inverted_crop_is_found_at_any_dataset_rate(find, sound, rate):
    assert find(sound, voice(4, seed=1), -0.3 * sound[54321:][: 3 * RATE], hiss(4, seed=1), rate=rate) == [(0, 2)]


def test_crops_that_overlap_are_joined_but_not_those_that_only_touch(find):
    sound = hiss(12)
    assert find(sound[: 5 * RATE], sound[2 * RATE : 8 * RATE], sound[round(7.7 * RATE) :]) == [(0, 1)]


def test_a_short_file_is_joined_with_a_whole_copy(find):
    assert find(hiss(0.7), hiss(0.7, seed=1), 0.5 * hiss(0.7)) == [(0, 2)]


def test_a_crop_is_placed_in_a_file_so_long_that_its_ticks_wrap(tmp_path, monkeypatch):
    skipped = 32 * 2 * 2**24  # Samples at 16 kHz in which the ticks come round once.
    clip, print_ = scan(write(tmp_path / "a.wav", hiss(4)), "a")
    long_clip = replace(clip, group="b", sha256="b", num_samples=skipped + clip.num_samples)
    long_print = np.array([0xFFFF0000], PEAK).tobytes() + print_
    read = Clip.read
    monkeypatch.setattr(Clip, "read", lambda self, at, n: read(clip, at - skipped * (self is long_clip), n))
    assert copies_in([(clip, print_), (long_clip, long_print)]) == [(0, 1)]


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_silence_tones_and_hum_are_not_recordings(find, subtype):
    sounds = [np.zeros(4 * RATE), np.zeros(5 * RATE), np.full(4 * RATE, 0.1), np.full(5 * RATE, 0.1)]
    for hertz, harmonics in [(440, 1), (997, 1), (1234.567, 1), (50, 60), (59.97, 20)]:
        sounds += [hum(4, hertz, harmonics), hum(5, hertz, harmonics)]
        sounds += [hum(4, hertz, harmonics) + gain * hiss(4, len(sounds) + n) for n, gain in enumerate([0.01, 0.01, 1])]
    sounds += [np.pad(voice(1, seed), 2 * RATE) for seed in range(2)]
    assert find(*sounds, subtype=subtype) == []


def test_speakers_who_share_only_a_background_are_not_joined(find):
    assert find(*(voice(5, seed) + 0.2 * hiss(5) for seed in range(3))) == []


def test_the_made_up_corpus_holds_no_copies(corpus):
    for pattern, is_rir in (("[sn]*/*/*.[fw]*", False), ("rir/*/*", True)):
        scanned = [scan(path, str(path), is_rir) for path in corpus.glob(pattern)]
        assert len(scanned) >= 3
        assert copies_in(scanned, is_rir) == []


@pytest.mark.parametrize("is_rir", [False, True])
def test_identical_bytes_are_joined_once_at_any_length_but_other_parts_of_the_file_are_not(tmp_path, is_rir):
    clip, print_ = scan(write(tmp_path / "a.wav", impulses({5: 0.5}, 1600)), "a", is_rir)
    part = replace(clip, path="b", group="b", start=1600, sha256="of the file and the place")
    clips = [clip, replace(clip, path="a2"), part, replace(clip, path="c", group="c")]
    scans = {clip.name: ScanEntry("", "", b"" if clip is part else print_) for clip in clips}
    by_kind = {"speaker": [], "noise": [], "room": [], "room" if is_rir else "noise": clips}
    joins = find_joins(by_kind, scans, support.made_up_recipe(), lambda moments: list(map(sound_the_same, moments)))
    assert joins == [Join(("a", "c"), "identical", ("s/a.wav", "s/c"))]
    assert copies_in([], is_rir) == []


@pytest.mark.parametrize("tail_gain", [0.02, 0.3])
def test_rirs_are_told_apart_by_their_tails(find, tail_gain):
    rooms = [room(seed, tail_gain) for seed in range(40)]
    bare = [impulses({0: 1.0}), impulses({50: 0.5}), impulses({9: 0.5, 409: 0.1}), impulses({9: 0.5, 409: 0.2})]
    copy = -0.4 * resample(resample(rooms[7], RATE, 8000), 8000, RATE)
    assert find(*rooms, copy, *bare, is_rir=True, subtype="FLOAT") == [(7, 40)]


def test_many_copies_of_one_file_cost_one_comparison_each(tmp_path):
    clip, print_ = scan(write(tmp_path / "a.wav", hiss(3)), "a")
    compared = []

    def agree(function, items, label):
        compared.extend(items)
        return [True] * len(items)

    scanned = [(replace(clip, group=str(n), sha256=str(n)), print_) for n in range(1000)]
    assert len(copies_in(scanned, mapper=agree)) == len(compared) == 999


def test_a_refuted_match_does_not_hide_a_true_one_between_the_same_groups(tmp_path):
    lure, real = scan(write(tmp_path / "lure.wav", hiss(6)), "a"), scan(write(tmp_path / "a.wav", voice(1.2)), "a")
    other = scan(write(tmp_path / "other.wav", hiss(6, seed=1)), "b")[0]
    copy = scan(write(tmp_path / "copy.wav", encode(voice(1.2), RATE, "opus", 0.9)), "b")
    assert copies_in([lure, real, (other, lure[1]), copy]) == [(1, 3)]


def test_comparisons_run_on_ray(executor, tmp_path):
    scanned = [scan(write(tmp_path / f"{gain}.wav", gain * hiss(3)), str(gain)) for gain in (1, -1)]
    assert copies_in(scanned, mapper=executor.map) == [(0, 1)]
