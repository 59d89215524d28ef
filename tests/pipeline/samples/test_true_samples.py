"""What is taken from a source's files is the voice, without DC, in a room that has a direct path."""

import gzip
import io
import json
import os
import re

import numpy as np
import pytest
import soundfile
from encoded import encode
from lhotse import Recording

from noisemill.common.errors import UserError
from noisemill.manifests.audio.probe import ProbeSettings
from noisemill.manifests.audio.reading import read_part, read_whole
from noisemill.manifests.lhotse_manifests import write_manifest
from noisemill.manifests.probing import probe_recording
from noisemill.manifests.scan_cache import read_scan_cache, write_scan_cache
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.pipeline.building.writing.clip_writer import _items
from noisemill.pipeline.building.writing.rendered import render_sample
from noisemill.pipeline.samples import render
from noisemill.pipeline.samples.noises import noises_of_pairs
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.recipes.corpora.base import Pair, SourceFile, Workspace
from noisemill.recipes.reverberation import has_direct_path
from support import (
    HERE,
    RATE,
    decibels,
    hiss,
    impulses,
    map_here,
    readable,
    recipe_for,
    scratch_store,
    source,
    voice,
    write,
)

ONE_SPLIT = {"fractions": {"train": 1}, "find_copies": False}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "speech/anna/a.flac", voice(2))
    write(tmp_path / "noise/fan/a.wav", hiss(3))
    write(tmp_path / "rir/hall/a.wav", impulses({100: 0.5, 400: 0.2}))
    return tmp_path


def scanned(root, **keys):
    recipe = recipe_for(root, root, **{"splits": ONE_SPLIT, **keys})
    return readable(scan_sources(list_sources(recipe, Workspace(0, RATE, root, map_here)), recipe, map_here)), recipe


def planned(root, **mix):
    scan, recipe = scanned(root, mix=mix)
    planner = SplitPlanner(survey(scan, recipe, HERE, scratch_store()).splitting.splits[0], recipe)
    return planner.plan(planner.shards()[0])


def rendered(plan):
    audio = render_sample(plan)[0].audio
    return [soundfile.read(io.BytesIO(audio[name]))[0] for name in ("noisy", "clean")]


@pytest.mark.parametrize("reverb_probability", [0, 1])
def test_dc_in_speech_changes_nothing(root, reverb_probability):
    samples = []
    for dc in (0, 0.3):
        write(root / "speech/anna/a.flac", voice(2) + dc, subtype="PCM_24")
        samples.append(rendered(*planned(root, snr_db=5, target="reverberant", reverb_probability=reverb_probability)))
    np.testing.assert_allclose(*samples, atol=2.1 / 32768)
    noisy, clean = samples[1]
    assert abs(clean.mean()) < 1e-4
    assert decibels(clean - clean.mean(), noisy - clean) == pytest.approx(5, abs=0.02)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (0.2 * hiss(3), 1),
        (5 * hiss(3), 1),
        (0.5 * np.sin(2 * np.pi * 50 / RATE * np.arange(3 * RATE)), 1),
        (np.pad(0.2 * hiss(2), (RATE, 0)), 1),
        (0.2 * hiss(3) + 0.9 * (np.arange(3 * RATE) == 999), 1),
        (0.2 * hiss(3) + 0.2 * voice(3), 1),
        (0.01 * voice(3), 1),
        (0.3 * voice(3), 0),
    ],
    ids=["hiss", "loud hiss", "hum", "late hiss", "a click", "hiss with spill", "faint spill", "a quieter voice"],
)
def test_speech_gives_the_channel_with_the_voice(tmp_path, other, expected):
    path = str(write(tmp_path / "a.wav", np.stack([other, voice(3)], axis=1), subtype="FLOAT"))
    for audio, info in (read_whole(path, RATE, is_speech=True), read_part(path, None, 0, None, RATE, is_speech=True)):
        assert info.channel == expected
        np.testing.assert_allclose(audio, [other, voice(3)][expected], atol=1e-6)


def test_only_speech_is_searched_for_a_voice(root):
    for path in ("speech/anna/a.flac", "noise/fan/a.wav"):
        write(root / path, np.stack([hiss(3), voice(3)], axis=1))
    clips = scanned(root)[0].clips
    assert (clips["speaker"][0].channel, clips["noise"][0].channel) == (1, 0)


def split_of_pairs(root, noisy):
    for number, audio in enumerate(noisy):
        write(root / f"{number}.wav", audio, subtype="FLOAT")
    write(root / "clean.wav", voice(3), subtype="FLOAT")
    rows = (f"{number}.wav,clean.wav,anna" for number in range(len(noisy)))
    (root / "pairs.csv").write_text("\n".join(["noisy,clean,speaker", *rows]))
    scan, recipe = scanned(root, sources=[source("given", "pairs", corpus="table", path="pairs.csv")])
    return survey(scan, recipe, HERE, scratch_store()).splitting.splits[0]


@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (0.5, 0), (1.1, 0), (-2, 37), (1, -300)])
def test_a_pair_lends_its_noise_without_its_speech_whatever_their_gain_and_delay(tmp_path, gain, delay):
    split = split_of_pairs(tmp_path, [gain * np.roll(voice(3), delay) + (noise := 0.3 * hiss(3))])
    noise[slice(delay) if delay >= 0 else slice(delay, None)] = 0
    [[clip]], [kept] = noises_of_pairs(split), (item for item in _items([split]) if item.kind == "noise")
    np.testing.assert_array_equal(lent := clip.read_noise(0, 3 * RATE), kept.read(0, 3 * RATE))
    np.testing.assert_array_equal(clip.read_noise(RATE, 100), lent[RATE : RATE + 100])
    assert decibels(noise, lent - noise) > (60 if (gain, delay) == (1, 0) else 35)


def test_a_pair_that_does_not_subtract_lends_no_noise(tmp_path):
    speech, noise = voice(3), 0.5 * hiss(3)
    muffled, in_a_room = (np.convolve(speech, taps)[: len(speech)] for taps in ([0.5, 0.5], impulses({0: 1, 700: 0.8})))
    without = [muffled + noise, in_a_room + 0.1 * noise, 0.5 * speech]
    assert [clip.path for clip in noises_of_pairs(split_of_pairs(tmp_path, [speech + noise, *without]))[0]] == ["0.wav"]
    with pytest.raises(UserError, match="only if its clean side subtracts"):
        noises_of_pairs(split_of_pairs(tmp_path, without))


def test_what_hours_leave_out_is_counted_by_file_or_by_segment(root):
    write(root / "speech/anna/b.flac", voice(30))

    def over_hours(seconds):
        scan, recipe = scanned(root, splits=ONE_SPLIT | {"hours": {"train": seconds / 3600}}, mix={"min_seconds": 3})
        surveyed = survey(scan, recipe, HERE, scratch_store())
        return surveyed.contents().skipped["over_hours"], surveyed.splitting.splits[0].segments

    skipped, used = over_hours(20)
    times = [re.fullmatch(r"speech/anna/b\.flac \((.+) to (.+) s\)", name).groups() for name in skipped.files]
    left_s = sum(float(end) - float(start) for start, end in times)
    assert skipped.count == len(times) and left_s + sum(clip.duration_s for clip in used) == pytest.approx(30, abs=0.05)
    write(root / "speech/anna/a.flac", voice(3))
    assert over_hours(3.01)[0].files == ("speech/anna/b.flac",)


def test_both_sides_of_a_pair_give_one_channel(tmp_path):
    clean = np.stack([0.1 * hiss(2), voice(2)], axis=1)
    noisy = write(tmp_path / "noisy.wav", 0.3 * (clean + 3 * hiss(2, 1)[:, None]))
    file = SourceFile(str(noisy), "a", "anna", pair=Pair(clean=str(write(tmp_path / "clean.wav", clean))))
    sides = (io.BytesIO((tmp_path / name).read_bytes()) for name in ("noisy.wav", "clean.wav"))
    probe = next(probe_recording(*sides, [file], ProbeSettings("pairs", RATE, (), False)))[0].probe
    assert (probe.info.channel, probe.reference_info.channel) == (1, 1)


@pytest.mark.parametrize(
    ("keys", "is_skipped"),
    [
        ({"mix": {"target": "direct"}}, True),
        ({"mix": {"target": "early"}}, True),
        ({"mix": {"target": "reverberant"}}, False),
        ({"mix": {"target": "reverberant"}, "splits": {"mix": {"test": {"target": "early"}}}}, True),
    ],
)
def test_a_room_without_a_direct_path_is_skipped_where_a_target_needs_one(root, keys, is_skipped):
    write(root / "rir/steady/a.wav", hiss(0.1))
    write(root / "rir/swelling/a.wav", hiss(1) * np.sin(np.pi * np.arange(RATE) / RATE))
    rooms = next(
        scanned_source for scanned_source in scanned(root, **keys)[0].sources if scanned_source.source.role == "rir"
    )
    assert rooms.skipped == ({"no_direct_path": ["steady/a.wav", "swelling/a.wav"]} if is_skipped else {})


@pytest.mark.parametrize("rate", [RATE, 48000])
@pytest.mark.parametrize("quiet_s", [0, 1, 20])
def test_decaying_noise_has_no_direct_path_however_long_its_quiet_tail(rate, quiet_s):
    time = np.arange(rate) / rate
    for seed in range(10):
        diffuse = hiss(1, seed, rate) * np.minimum(time / 0.01, 1) * 10 ** (-3 * time / 0.8)
        rir = np.concatenate([np.zeros(rate // 50), diffuse, 1e-3 * hiss(quiet_s, seed, rate)])
        assert not has_direct_path(rir, rate)
        rir[rate // 50] = 1
        assert has_direct_path(rir, rate)


def test_real_rooms_have_a_direct_path_but_one(real_audio):
    paths = sorted(real_audio.glob("rir/*/*"))
    without = [path.parent.name for path in paths if not has_direct_path(read_whole(str(path), RATE)[0], RATE)]
    assert without == ["lhotse-real8ch"]


def test_samples_do_not_depend_on_what_is_kept_in_memory(root):
    for seconds in (3, 20):
        (root / f"noise/fan/{seconds}.m4a").write_bytes(encode(hiss(seconds), "ipod", "aac", RATE))
    plans = planned(root, copies=12)
    assert len({plan.mixture.noise.path for plan in plans}) == 3
    in_turn = [render_sample(plan)[0].audio for plan in plans]
    for plan, audio in zip(plans, in_turn, strict=True):
        render._room.cache_clear()
        assert render_sample(plan)[0].audio == audio


@pytest.mark.parametrize("path", ["speech/anna/a.flac", "noise/fan/a.wav", "rir/hall/a.wav"])
def test_a_file_is_not_used_once_it_changes(root, path):
    recipe = recipe_for(root, root, splits=ONE_SPLIT)
    scan = scan_sources(list_sources(recipe, Workspace(0, RATE, root, map_here)), recipe, map_here)
    os.utime(write(root / path, -soundfile.read(root / path)[0]), ns=(1, 1))
    with pytest.raises(UserError, match=f"{path} no longer reads"):
        readable(scan).clips["speaker"][0].read()


@pytest.mark.parametrize("rate", [16000, 48000])
def test_lhotse_loads_an_opus_file_as_the_manifest_describes_it(root, rate):
    write(root / "noise/fan/a.wav", hiss(2, rate=rate), rate, format="OGG", subtype="OPUS")
    write_manifest("recordings", scanned(root)[0].clips["noise"], "noise", str, file := io.BytesIO())
    assert Recording.from_dict(json.loads(gzip.decompress(file.getvalue()))).load_audio().shape == (1, 2 * rate)


def test_a_crop_of_a_short_noise_is_that_span_of_the_whole_file(root):
    (root / "noise/fan/a.wav").write_bytes(encode(hiss(12, rate=2 * RATE), "ipod", "aac", 2 * RATE))
    (clip,) = scanned(root)[0].clips["noise"]
    expected = read_whole(clip.location, RATE)[0][8 * RATE : 9 * RATE]
    np.testing.assert_allclose(clip.read_noise(8 * RATE, RATE), expected, atol=1e-4)


def test_a_probe_outlasts_the_scan_cache_and_its_segments_are_the_whole_file(root):
    write(root / "speech/anna/a.flac", voice(30, rate=22050), 22050)
    scan, _ = scanned(root)
    write_scan_cache(scan.cache, file := io.BytesIO())
    assert read_scan_cache(file) == dict(scan.cache)
    (clip,) = scan.clips["speaker"]
    pieces = np.concatenate([segment.read() for segment in clip.segments(0)])
    np.testing.assert_allclose(pieces, read_whole(clip.location, RATE)[0], atol=2**-16)
