"""The scan's measures, and the screen that judges targets by them."""

import io
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from pages import audio_of
from scipy import signal
from threadpoolctl import threadpool_limits

from noisemill.cli.commands.build import show_contents
from noisemill.common.errors import UserError
from noisemill.manifests import scan_jobs
from noisemill.manifests.audio import estimator
from noisemill.manifests.audio.measures import MEASURES, measure
from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.clips import sample_key
from noisemill.manifests.scan_cache import read_scan_cache, write_scan_cache
from noisemill.manifests.screening.rules import screen
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.pipeline.dataset.provenance.excerpts import write_excerpts
from noisemill.recipes.corpora.base import Pair, Workspace
from noisemill.recipes.corpora.folder import audio_files
from noisemill.recipes.quality import Quality
from support import (
    HERE,
    RATE,
    clean_voice,
    hiss,
    map_here,
    read_samples,
    recipe_for,
    scratch_store,
    write,
    write_corpus,
    write_recipe,
)


def barks(seconds):
    time = np.arange(round(seconds * RATE)) / RATE
    return 0.2 * sum(np.sin(2 * np.pi * 620 * n * time) / n for n in (1, 2, 3)) * (time % 0.5 < 0.2)


def with_noise(speech, snr_db):
    return speech + hiss(len(speech) / RATE) / 0.1 * speech.std() * 10 ** (-snr_db / 20)


def in_hall(speech):
    tail = np.random.default_rng(0).normal(size=RATE) * np.geomspace(0.05, 5e-5, RATE)
    heard = signal.fftconvolve(speech, np.r_[1, np.zeros(200), tail])[: len(speech)]
    return heard * speech.std() / heard.std()


SPOILED = {
    "s1/hiss.flac": ("not_speech", hiss(1.5)),
    "s2/barks.flac": ("not_speech", barks(1.5)),
    "s3/noisy.flac": ("noisy", with_noise(clean_voice(1.5, 101), 5)),
    "s3/drowned.flac": ("noisy", with_noise(clean_voice(1.5, 100), 0)),
    "s4/clipped.flac": ("clipped", np.clip(12 * clean_voice(1.5, 102), -1, 1)),
    "s6/two.flac": ("second_talker", clean_voice(1.5, 110) + clean_voice(1.5, 111)),
    "s7/hall.flac": ("reverberant", in_hall(clean_voice(1.5, 115))),  # Not all made-up voices show a hall.
    "s5/narrow.flac": ("narrow_band", resample(clean_voice(1.5, 103, 8000), 8000, RATE)),
}


def surveyed(root, cache=None, **keys):
    recipe = recipe_for(root, root, **{"quality": ..., **keys})
    listings = list_sources(recipe, Workspace(0, recipe.sample_rate, root, map_here))
    return survey(scan_sources(listings, recipe, map_here, cache), recipe, HERE, scratch_store())


def skipped(found):
    return {name: reason for reason, skipped in found.contents().skipped.items() for name in skipped.files}


def segments(found):
    return [clip for split in found.splitting.splits for clip in split.segments]


@pytest.fixture
def root(tmp_path):
    write_corpus(tmp_path, clean_voice)
    for path, (_, audio) in SPOILED.items():
        write(tmp_path / "speech" / path, audio)
    return tmp_path


def test_each_spoiled_file_is_left_out_by_name_with_its_reason(root):
    found = surveyed(root)
    assert skipped(found) == {f"speech/{path}": reason for path, (reason, _) in SPOILED.items()}
    assert len(segments(found)) == 16 and all(tuple(clip.measures) == MEASURES for clip in segments(found))
    rule = found.contents().curation.rules["narrow_band"]  # The barks are narrow too, and count here as well.
    assert (rule.segments, sum(rule.counts), rule.nearest_kept.value) == (2, 24, 1)
    assert rule.nearest_taken.name in ("speech/s2/barks.flac", "speech/s5/narrow.flac")
    write_excerpts(found.clips_to_excerpt(), {}, file := io.BytesIO())
    assert rule.nearest_taken.label in pq.read_table(file)["label"].to_pylist()


def test_limits_change_or_go_without_another_scan(root):
    write_scan_cache(surveyed(root).scan.cache, file := io.BytesIO())
    for quality, num_kept in [({"min_bandwidth_share": 0.4}, 17), ({"max_clipped_share": None}, 17), (None, 24)]:
        found = surveyed(root, read_scan_cache(file), quality=quality)
        assert len(segments(found)) == num_kept
        assert all(scanned.num_cached == len(scanned.entries) for scanned in found.scan.sources)


def test_bandwidth_is_judged_against_the_lower_rate(root):
    write(root / "speech/s6/phone.flac", clean_voice(1.5, 104, 8000), 8000)
    narrow = {
        rate: [n for n, why in skipped(surveyed(root, sample_rate=rate)).items() if why == "narrow_band"]
        for rate in (8000, 24000)
    }
    assert narrow == {8000: [], 24000: ["speech/s5/narrow.flac"]}


def test_a_long_file_loses_only_its_bad_segments_and_the_rest_keep_their_keys(root):
    write(root / "speech/s6/long.flac", np.concatenate([clean_voice(3, 105), hiss(6), clean_voice(3, 106)]))
    screened, whole = (surveyed(root, quality=quality, mix={"max_seconds": 3}) for quality in ({}, None))
    kept, every = (
        {sample_key(c, 0): c.start for c in segments(surveyed_sources) if "long" in c.path}
        for surveyed_sources in (screened, whole)
    )
    assert kept.items() < every.items() and 0 in kept.values() and max(kept.values()) > 8 * RATE
    assert not [start for start in kept.values() if 3 * RATE < start < 6 * RATE]
    assert sum(name.startswith("speech/s6/long.flac (") for name in skipped(screened)) == len(every) - len(kept)
    assert screened.splitting.trimmed_s == whole.splitting.trimmed_s


def test_more_than_half_of_a_source_stops_the_build_and_names_the_key(root):
    write(root / "speech/s7/loud.flac", with_noise(clean_voice(40, 107), 5))
    with pytest.raises(
        UserError, match=r"(?s)source speech.*max_screened_share.*speech/s3/drowned.*quality.min_snr_db"
    ):
        surveyed(root)
    assert len(segments(surveyed(root, quality={"max_screened_share": 0.9}))) == 16


def test_speakers_who_lose_most_of_their_speech_are_named_and_cannot_be_pinned_when_gone(root, capsys):
    write(root / "speech/gone/0.flac", hiss(1.5, 9))
    write(root / "speech/s0/loud.flac", with_noise(clean_voice(3, 9), 0))
    found = surveyed(root, splits={"pin": {"test": ["speech:s0", "speech:[gs][o1]*"]}})
    assert {group: tuple(dict(loss).values()) for group, loss in found.contents().curation.speakers.items()} == {
        "speech:gone": (1.5, 0, "not_speech"),
        "speech:s0": (5.6, 2.6, "noisy"),
    }
    show_contents(found.contents(), defaultdict(int), "size")
    assert re.search(r"speech:gone keeps 0.0 of 1.5 s.*\n.*speech:s0 keeps 2.6 of 5.6 s", capsys.readouterr().out)
    for pin in ("speech:gone", "speech:g*"):
        with pytest.raises(UserError, match=r"splits.pin.test: .* all of speech:gone, mostly as not_speech"):
            surveyed(root, found.scan.cache, splits={"pin": {"test": [pin]}})


def test_training_pairs_are_screened_and_test_sets_stay_whole(root):
    clips = surveyed(root).scan.clips["speaker"]
    for test_set, num_kept in [(None, 16), ("official", 24)]:
        pairs = [replace(clip, cuts=(), pair=Pair(clip.location, test_set)) for clip in clips]
        assert len(screen(pairs, [], Quality()).clips) == num_kept


def interrupted_noise(seed=0):
    """Someone speaks from 5 to 10 s, and it ends in silence."""
    return np.concatenate([hiss(5, seed), clean_voice(5, 108 + seed), hiss(3, seed + 20), np.zeros(7 * RATE)])


def test_clear_speech_is_cut_out_of_a_noise_and_counted_and_a_crowd_stays(root):
    write(root / "noise/talk/a.wav", interrupted_noise(8))
    write(root / "noise/speech/a.wav", np.pad(clean_voice(5, 109), (0, 5 * RATE)))
    write(root / "noise/dog/a.wav", barks(3))
    write(root / "noise/crowd/a.wav", in_hall(sum(clean_voice(3, seed) for seed in range(200, 216))) / 4)
    found = surveyed(root)
    contents, used = found.contents(), found.used_clips()["noise"]
    assert contents.curation.noises_with_speech == ("noise/speech/a.wav", "noise/talk/a.wav")
    assert contents.curation.noise_seconds_left_out == 15
    assert "noise/talk/a.wav (5.00 to 10.00 s)" in contents.skipped["speech_in_noise"].files
    stretches = [(clip.path, clip.start / RATE, clip.duration_s) for clip in used if not clip.path.startswith("n")]
    assert stretches == [("crowd/a.wav", 0, 3), ("dog/a.wav", 0, 3), ("talk/a.wav", 0, 5), ("talk/a.wav", 10, 10)]

    kept = surveyed(root, found.scan.cache, quality={"keep_speech_in_noise": True})
    assert [clip.duration_s for clip in kept.used_clips()["noise"] if clip.path == "talk/a.wav"] == [20]
    assert kept.contents().curation.noises_with_speech == contents.curation.noises_with_speech
    with pytest.raises(UserError, match=r"all of noise:speech.*, mostly as speech_in_noise"):
        surveyed(root, found.scan.cache, splits={"pin": {"test": ["noise:speech*"]}})


def test_a_noise_source_that_is_mostly_speech_stops_the_build(root):
    write(root / "noise/talk/a.wav", clean_voice(25, 108))
    with pytest.raises(UserError, match=r"source noise as clear speech.*keep_speech_in_noise"):
        surveyed(root)


@pytest.mark.slow
def test_no_mixture_has_the_speech_of_a_noise_even_where_a_piece_is_looped(tmp_path, command):
    write_corpus(tmp_path, lambda seconds, seed: clean_voice(3 * seconds, seed))
    for number in range(6):
        write(tmp_path / f"noise/n{number}/a.wav", interrupted_noise(number))
    keys = {"quality": {}, "mix": {"reverb_probability": 0.5}, "shards": {"remixable": True}}
    result = command("build", write_recipe(tmp_path / "recipe.yaml", tmp_path, **keys), "--out", tmp_path / "data")
    assert result.returncode == 0 and "30.0 s of that noise are left" in result.stdout
    samples = [sample["json"] for sample in read_samples(tmp_path / "data")]
    uses = [(noise, sample["num_samples"] / RATE) for sample in samples for noise in sample["noises"]]
    assert {tuple(noise["segment_s"]) for noise, _ in uses} == {(0, 5), (10, 20)}
    assert any(seconds > 5 for noise, seconds in uses if noise["offset_s"] < 5)
    for noise, seconds in uses:
        start, end = noise["segment_s"]
        assert start <= noise["offset_s"] < end and (seconds > end - start or noise["offset_s"] + seconds <= end)
    assert command("audit", tmp_path / "data").returncode == 0
    again = "--out", tmp_path / "again", "--reuse", tmp_path / "data", "--split", "train"
    assert command("build", tmp_path / "recipe.yaml", *again).returncode == 0  # It checks each sample's audio.


@pytest.mark.slow
def test_a_finished_dataset_with_the_former_default_limits_needs_no_writing(tmp_path, released_3, command):
    recipe = write_recipe(tmp_path / "recipe.yaml", write_corpus(tmp_path, clean_voice), quality=...)
    released_3("build", recipe, "--out", tmp_path / "data", "--workers", 1)
    assert command("build", recipe, "--out", tmp_path / "data").returncode == 0
    write_recipe(recipe, tmp_path, quality={"min_snr_db": 17})
    assert "another recipe" in command("build", recipe, "--out", tmp_path / "data").stderr


def test_other_weights_scan_again(root, monkeypatch):
    cache = surveyed(root).scan.cache
    monkeypatch.setattr(scan_jobs, "weights_hash", lambda: "other")
    assert not any(scanned.num_cached for scanned in surveyed(root, cache).scan.sources)


def test_the_network_is_small_needs_no_torch_and_ignores_the_order_of_its_sums():
    assert estimator.WEIGHTS.stat().st_size < 1e6
    code = "import sys, numpy; from noisemill.manifests.audio.probe import measure; measure(numpy.ones(999), 8000)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
    rng = np.random.default_rng(0)
    weights, inputs, order = rng.normal(size=(240, 80)), rng.normal(size=(500, 240)).astype("f4"), rng.permutation(240)
    with threadpool_limits(2):
        shuffled = estimator.Layer.quantised(weights[order], np.zeros(80))(inputs[:, order])
    assert np.array_equal(estimator.Layer.quantised(weights, np.zeros(80))(inputs), shuffled)


def test_hum_is_noise_and_digital_silence_hides_none():
    speech = clean_voice(3, 2)
    hum = 1.2 * speech.std() * sum(np.sin(2 * np.pi * 50 * n * np.arange(len(speech)) / RATE) / n for n in (1, 2, 3))
    for audio in (speech + hum, np.pad(with_noise(speech, 5) + 0.02, (0, 30 * RATE))):
        assert measure(audio, RATE).estimated_snr_db < 12


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000])
def test_loudness_is_that_of_the_standard_tone_and_the_other_measures_ignore_gain(rate):
    assert measure(np.sin(2 * np.pi * 997 * np.arange(rate) / rate), rate).loudness_lufs == pytest.approx(-3, abs=0.3)
    loud, quiet = (measure(gain * clean_voice(1.5, 3, rate) + offset, rate) for gain, offset in [(1, 0), (0.01, 0.2)])
    assert quiet._replace(loudness_lufs=quiet.loudness_lufs + 40) == pytest.approx(loud, abs=0.11)


@pytest.mark.parametrize("snr_db", [0, 5, 10, 15])
def test_the_snr_of_steady_noise_is_estimated(snr_db):
    assert measure(with_noise(clean_voice(4, 1), snr_db), RATE).estimated_snr_db == pytest.approx(snr_db, abs=2.5)


def test_real_voices_show_a_hall(real_audio):
    for folder in sorted((real_audio / "speech").iterdir())[::4]:
        speech = read_whole(str(audio_files(folder)[0]), RATE)[0][: 3 * RATE]
        assert measure(in_hall(speech), RATE).c50_db < Quality().min_c50_db < measure(speech, RATE).c50_db, folder


def test_clipping_shows_after_resampling():
    clipped = resample(np.clip(8 * resample(clean_voice(2, 5), RATE, 48000), -1, 1), 48000, RATE)
    assert measure(clipped, RATE).clipped_share > Quality().max_clipped_share


@pytest.mark.parametrize("audio", [np.zeros(1600), np.ones(1600), np.eye(1, 1600)[0], hiss(0.01), 1e30 * hiss(0.2)])
def test_odd_audio_has_finite_measures(audio):
    measures = measure(audio.astype(np.float32), RATE)
    assert np.isfinite([getattr(measures, name) for name in MEASURES]).all()


@pytest.mark.slow
def test_dnsmos_is_a_further_measure_and_rule(root):
    pytest.importorskip("speechmos")
    shutil.rmtree(root / "speech")
    write(root / "speech/s0/0.flac", clean_voice(9.5))
    with pytest.raises(UserError, match=r"low_dnsmos.*quality.min_dnsmos is 4.9"):
        surveyed(root, quality={"min_dnsmos": 4.9})


@pytest.mark.slow
def test_the_report_plots_each_rule_and_plays_either_side_with_the_sources_gone(root, command):
    write_recipe(root / "recipe.yaml", root, quality={})
    result = command("build", root / "recipe.yaml", "--out", root / "data")
    assert result.returncode == 0 and "speech/s4/clipped.flac" in result.stdout and "min_snr_db" in result.stdout
    html = (root / "data/report.html").read_text()
    [section] = re.findall(r'<section id="quality">.*?</section>', html, re.DOTALL)
    assert section.count('class="chart"') == 6 and len(audio_of(section)) == 12
    assert re.search(r"Past the limit, at [\d.]+: speech/s3/noisy.flac", section)
    shutil.rmtree(root / "speech")
    assert command("report", root / "data", "--out", root / "again.html").returncode == 0
    assert (root / "again.html").read_text() == html
