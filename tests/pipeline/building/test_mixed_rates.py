"""A dataset at 48 kHz from speech, noise and rooms of mixed rates."""

import json
import shutil

import lhotse
import numpy as np
import pytest
import soundfile
import soxr
from rewriting import rewrite_shard
from scipy import fft

from noisemill.pipeline import api
from noisemill.pipeline.audit import room_check
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.remixing.remixer import Remixer
from noisemill.pipeline.samples.mixing import level_of
from support import (
    ARRIVALS,
    clean_voice,
    decibels,
    hiss,
    impulses,
    map_here,
    read_samples,
    recipe_for,
    write,
    write_recipe,
)

pytestmark = pytest.mark.slow

RATE, RATES = 48000, (16000, 24000, 48000)
KEYS = {
    "sample_rate": RATE,
    "shards": {"remixable": True},
    "groups": {"positives": 0, "negatives": 0},
    "mix": {"reverb_probability": 0.6, "copies": 3, "level_dbfs": -30},
    "splits": {"mix": {"train": {"speed": {"choices": [0.8, 1]}}, "valid": {"target": "early"}}},
}


def write_sources(root, room_rates=(16000, 44100, 48000)):
    for number in range(9):
        rate, seconds = RATES[number % 3], 1.5 + number / 9
        breath = 1 + 2 * hiss(seconds, 20 + number, rate)  # The voice alone is too faint at the top to fill its rate.
        write(root / f"speech/s{number}/{rate}.flac", clean_voice(seconds, number, rate) * breath, rate)
        write(root / f"noise/n{number}/a.wav", hiss(2.5, number, rate), rate)
    for (room, arrivals), rate in zip(ARRIVALS.items(), room_rates, strict=True):
        write(root / f"rir/{room}/a.wav", impulses(arrivals), rate, subtype="FLOAT")
    up_sampled = soxr.resample(impulses({90: 0.7, 900: 0.2}), 16000, RATE)
    write(root / "rir/up-sampled/a.wav", up_sampled, RATE, subtype="FLOAT")
    return root


@pytest.fixture(scope="module")
def dataset(executor, tmp_path_factory):
    """Under the default screen."""
    root = write_sources(tmp_path_factory.mktemp("rates") / "audio")
    return build_dataset(recipe_for(root.parent, root, quality=..., **KEYS), root.parent / "dataset", executor)[0]


def top_share_db(audio, hertz=12000):
    power = np.abs(fft.rfft(audio)) ** 2
    return 10 * np.log10(power[fft.rfftfreq(len(audio), 1 / RATE) > hertz].sum() / power.sum())


def test_every_sample_is_kept_labelled_and_proved(dataset, monkeypatch):
    rows = dataset.index().to_pylist()
    assert len(rows) == 27 and not dataset.description.skipped and len({row["band_hz"] for row in rows}) > 3
    for row in rows:
        top_hz = row["speed"] * int(row["path"].partition("/")[2].removesuffix(".flac")) / 2
        assert 0.97 * top_hz < row["band_hz"] == dataset.sample(row["key"])["json"]["band_hz"] < top_hz + 250
    monkeypatch.setattr(room_check, "ONE_IN", 1)
    audit = audit_datasets([dataset], map_here)
    convolved = sum(split["snr_convolved"] for split in audit.datasets[0]["splits"].values())
    assert audit.problems == [] and convolved == sum(row["room"] is not None for row in rows) > 10


def test_it_says_how_much_fills_the_rate(dataset, command):
    bands = dataset.description.bands
    assert (bands["rooms"].full, bands["rooms"].by_rate) == (0.25, {16000: 0.5, 44100: 0.25, 48000: 0.25})
    assert bands["noise"].by_rate == dict.fromkeys(RATES, 0.3333) and 0.33 < bands["speech"].full < 0.37
    assert bands["rooms"].rates in (dataset.folder / "report.html").read_text()
    said = command("plan", dataset.folder.parent / "recipe.yaml").stdout
    assert "Only 25.0% of the rooms can fill" in said and bands["rooms"].rates in said


def test_the_audit_fails_an_input_that_lost_a_band(dataset, tmp_path):
    def cut(sample):
        sample["noisy"] = soxr.resample(soxr.resample(sample["noisy"], RATE, 16000), 16000, RATE)
        sample["noisy"] = np.resize(sample["noisy"], len(sample["clean"]))
        sample["json"]["level_dbfs"] = level_of(sample["noisy"])

    folder, shard = shutil.copytree(dataset.folder, tmp_path / "copy"), "train/train-000000.tar"
    key = rewrite_shard(folder, shard, cut, lambda sample: sample["json"]["band_hz"] > 16000 and sample["json"]["rir"])
    [problem] = audit_datasets([Dataset(folder)], map_here).problems
    assert problem.check == "band" and f"{key}: its input has lost the speech from 8000" in problem.message


def test_scores_are_broken_down_by_band(dataset, command, tmp_path):
    keys = "--split", "train", "--metrics", "si_sdr", "--by", "band_hz", "--out", tmp_path / "scores"
    result = command("evaluate", "--data", dataset.folder, *keys)
    assert result.returncode == 0, result.stderr
    written = (tmp_path / "scores/summary.csv").read_text()
    assert all(f"band_hz={band_hz:g}" in written for band_hz in dataset.index("train")["band_hz"].to_pylist())


def test_fresh_mixtures_have_their_own_band(dataset):
    remixer = Remixer(dataset, "train", 0, {"speed": 0.5, "reverb_probability": 1}, crop_samples=RATE)
    for sample in remixer.read(range(len(remixer.keys)), ["json"], 0):
        source_rate = int(sample["json"]["speech"]["path"].partition("/")[2].removesuffix(".flac"))
        assert abs(sample["json"]["band_hz"] - source_rate / 4) <= 250 and sample["json"]["rir"]["band_hz"]


def test_export_writes_each_sample_at_the_lowest_rate(dataset, command, tmp_path):
    assert command("export", dataset.folder, "--out", tmp_path / "out", "--lowest-rate").returncode == 0
    cuts = list(lhotse.load_manifest(tmp_path / "out/train/cuts.jsonl.gz"))
    counted = json.loads((tmp_path / "out/export.json").read_text())["splits"]["train"]["samples_by_rate"]
    listed = [line.split()[1] for line in (tmp_path / "out/train/utt2fs").read_text().splitlines()]
    assert counted == {rate: listed.count(rate) for rate in listed} and len(counted) > 2
    risen = 0
    for cut in cuts:
        stored, [labels] = dataset.sample(cut.id), cut.supervisions
        rate = min(rate for rate in (16000, 22050, 24000, 44100, 48000) if rate >= 2 * stored["json"]["band_hz"])
        [noisy], [clean] = cut.load_audio(), cut.load_clean()
        assert soundfile.info(cut.recording.sources[0].source).samplerate == cut.sampling_rate == rate
        assert abs(decibels(clean, stored["clean"])) < 0.02 and labels.built["snr_db"] == stored["json"]["snr_db"]
        assert abs(decibels(noisy, np.ones(1)) - labels.level_dbfs) < 0.02
        if not labels.rir:
            assert abs(decibels(clean, noisy - clean) - labels.snr_db) < 0.1
            risen += labels.snr_db > labels.built["snr_db"] + 1
    assert risen
    wide = api.export(dataset.folder, tmp_path / "wide", splits="train", where="band_hz > 16000", progress=False)
    assert wide["splits"]["train"]["samples_by_rate"] == {"48000": sum(cut.sampling_rate > 32000 for cut in cuts)}


def test_a_released_dataset_fails_its_audit_and_is_remixed_with_the_whole_band(released_3, tmp_path):
    root = write_sources(tmp_path / "audio", room_rates=(16000,) * 3)
    keys = {**KEYS, "mix": {"reverb_probability": 1, "snr_db": 40}, "splits": {}}
    released_3("build", write_recipe(tmp_path / "r.yaml", root, **keys), "--out", tmp_path / "old", "--workers", 1)
    old = Dataset(tmp_path / "old")
    wide = [sample for sample in read_samples(old.folder, "train") if "48000" in sample["json"]["speech"]["path"]]
    assert wide and all(top_share_db(sample["noisy"]) < top_share_db(sample["clean"]) - 20 for sample in wide)
    assert not audit_datasets([old], map_here).is_sound
    remixer = Remixer(old, "train", 0, {})
    rows = [remixer.keys.to_pylist().index(sample["json"]["key"]) for sample in wide]
    for sample in remixer.read(rows, ["noisy", "clean"], 0):
        assert abs(top_share_db(sample["noisy"]) - top_share_db(sample["clean"])) < 4
