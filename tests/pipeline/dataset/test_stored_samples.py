"""What a sample's metadata says is what its audio holds, checked from the shards and the source files alone."""

import csv
from collections import defaultdict

import numpy as np
import pytest
import soundfile
import soxr
import torch
from scipy.signal import correlate, fftconvolve

from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.recipes.schema import Recipe
from support import (
    ARRIVALS,
    LIGHT_ENCODERS,
    RATE,
    decibels,
    description_of,
    hiss,
    read_samples,
    voice,
    write,
    write_corpus,
)


def source_audio(root, entry, num_samples=None, rate=RATE):
    audio, native_rate = soundfile.read(root / entry["source"] / entry["path"], always_2d=True)
    audio = audio[:, entry["channel"]]
    audio = audio if native_rate == rate else soxr.resample(audio, native_rate, rate)
    audio = audio[round(entry.get("offset_s", 0) * rate) :][:num_samples]
    return audio - audio.mean() if entry["source"] == "speech" else audio


def assert_disjoint(dataset, samples):
    splits_of = defaultdict(set)
    for meta in (sample["json"] for sample in samples):
        used = [meta["speaker"], *(negative["speaker"] for negative in meta["negatives"])]
        for mixture in (meta, *meta["positives"]):
            used += [entry["group"] for entry in (*mixture["noises"], mixture["rir"]) if entry]
        for group in used:
            splits_of[group].add(meta["split"])
    with (dataset.folder / "splits.csv").open() as file:
        declared = {row["group"]: {row["split"]} for row in csv.DictReader(file)}
    assert set.union(*splits_of.values()) == {"train", "valid", "test"}
    assert splits_of == {group: declared[group] for group in splits_of}


def assert_embeddings_are_of_the_stored_audio(dataset, samples):
    embedder = Embedder(Recipe.model_validate(description_of(dataset)["recipe"]).embeddings.chosen, torch.device("cpu"))
    assert embedder.identities() == description_of(dataset)["encoders"]
    by_key, groups = (
        {sample["json"]["key"]: sample for sample in samples},
        dataset.description.recipe.groups.model_dump(include={"positives", "negatives"}),
    )

    def check(stored, kind, audio):
        expected = embedder.embed(kind, [audio.astype(np.float32)], dataset.sample_rate)[0]
        assert stored.dtype == {"semantic": np.float16, "speaker": np.float32}[kind]
        np.testing.assert_allclose(stored, expected, atol=2e-3 * np.abs(expected).max())

    for sample in samples[:: len(samples) // 4]:
        check(sample["semantic"], "semantic", sample["noisy"])
        check(sample["speaker"], "speaker", sample["noisy"])
        for row, negative in list(zip(sample["negatives"], sample["json"]["negatives"], strict=True))[:3]:
            other = by_key[negative["key"]]
            assert other["json"]["speaker"] == negative["speaker"] != sample["json"]["speaker"]
            check(row, "speaker", other["clean"])
    for sample in samples:
        seconds = len(sample["noisy"]) / dataset.sample_rate
        assert abs(len(sample["semantic"]) - seconds * dataset.description.encoders["semantic"].frames_per_second) <= 1
        assert {name: len(sample[name]) for name in groups} == groups
        assert len(np.unique([sample["speaker"], *sample["positives"]], axis=0)) == 1 + groups["positives"]


def test_snr_alignment_polarity_and_level_in_awkward_rooms(build, corpus):
    samples = read_samples(build(mix={"reverb_probability": 0.8, "copies": 4, "level_dbfs": [-35, -3]}).folder)
    rooms = set()
    for sample in samples:
        noisy, clean, meta = sample["noisy"], sample["clean"], sample["json"]
        assert len(noisy) == len(clean) == meta["num_samples"]
        assert max(np.abs(noisy).max(), np.abs(clean).max()) < 0.995
        assert decibels(noisy, 1) == pytest.approx(meta["level_dbfs"], abs=0.01)
        dry = source_audio(corpus, meta["speech"])
        gain = clean @ dry / (dry @ dry)
        assert gain > 0
        np.testing.assert_allclose(clean, gain * dry, atol=1e-4)

        speech = clean
        if meta["rir"]:
            rooms.add(room := meta["rir"]["group"].removeprefix("rir:"))
            delay, direct_gain = next(iter(ARRIVALS[room].items()))
            speech = fftconvolve(gain * dry, source_audio(corpus, meta["rir"]) / direct_gain)[delay:][: len(dry)]
        # What remains is the named noise only if the target lies exactly on the direct path.
        assert decibels(speech, noisy - speech) == pytest.approx(meta["snr_db"], abs=0.1)
        noise = source_audio(corpus, meta["noises"][0], len(dry))[:-800]
        assert np.corrcoef(noise, (noisy - speech)[: len(noise)])[0, 1] > 0.999
    assert rooms == ARRIVALS.keys()


@pytest.mark.parametrize("rate", [16000, 24000])
def test_any_ordinary_file_is_used(build, tmp_path, rate):
    root = write_corpus(tmp_path / "audio")
    names = {"LOUD.WAV": 8000, "a.b [c] {1..2}.flac": 96000, "语音 it's.Ogg": 44100, "-x,|%s.mp3": 22050}
    for name, native in names.items():
        write(root / "speech/s0" / name, np.stack([voice(2, 1, native), hiss(2, 1, native)], axis=1), native)
    write(root / "speech/s0/caf\udce9.wav", voice(2))
    dataset = build(root, sample_rate=rate, mix={"reverb_probability": 0})
    samples = {sample["json"]["speech"]["path"]: sample for sample in read_samples(dataset.folder)}
    assert dataset.description.skipped == {}
    assert "s0/caf\\xe9.wav" in samples
    for name in names:
        sample = samples[f"s0/{name}"]
        assert len(sample["clean"]) == 2 * rate
        assert np.corrcoef(sample["clean"], source_audio(root, sample["json"]["speech"], rate=rate))[0, 1] > 0.9999


def test_mostly_silent_noise_still_gives_the_stated_snr(build, tmp_path):
    root = write_corpus(tmp_path / "audio")
    for number, path in enumerate(root.glob("noise/*/*")):
        write(path, np.pad(hiss(1, number), 20 * RATE))
    dataset = build(root, mix={"reverb_probability": 0})
    assert dataset.description.replaced_noise_crops > 5
    for sample in read_samples(dataset.folder):
        measured = decibels(sample["clean"], sample["noisy"] - sample["clean"])
        assert measured == pytest.approx(sample["json"]["snr_db"], abs=0.1)


def test_groupings_and_embeddings(light_dataset):
    samples = read_samples(light_dataset.folder)
    assert len(samples) == 80
    assert set(samples[0]) == {"noisy", "clean", "semantic", "speaker", "positives", "negatives", "json"}
    assert_disjoint(light_dataset, samples)
    assert_embeddings_are_of_the_stored_audio(light_dataset, samples)


@pytest.mark.slow
def test_the_default_encoders_at_24_khz(build, fit, tiny_qwen, tiny_campplus, tmp_path):
    encoders = {"semantic": {"model": str(tiny_qwen)}, "speaker": {"model": str(tiny_campplus)}}
    dataset = build(sample_rate=24000, embeddings=encoders)
    assert_embeddings_are_of_the_stored_audio(dataset, read_samples(dataset.folder))
    result = fit(dataset.folder, tmp_path / "run", "model.mel.sample_rate=24000", name="ss-fmse")
    assert {kind: identity["width"] for kind, identity in result.info.encoders.items()} == {
        "semantic": 48,
        "speaker": 24,
    }


@pytest.mark.slow
def test_real_audio_with_the_light_encoders(build, real_audio):
    dataset = build(real_audio, embeddings=LIGHT_ENCODERS, mix={"target": "reverberant"})
    samples = read_samples(dataset.folder)
    assert len({sample["json"]["speech"]["path"] for sample in samples}) == 136
    for sample in samples:
        noisy, clean = sample["noisy"], sample["clean"]
        assert decibels(clean, noisy - clean) == pytest.approx(sample["json"]["snr_db"], abs=0.1)
        assert max(np.abs(noisy).max(), np.abs(clean).max()) < 0.995
    assert_disjoint(dataset, samples)
    assert_embeddings_are_of_the_stored_audio(dataset, samples)


@pytest.mark.slow
def test_real_audio_with_the_default_encoders(build, real_audio, tiny_qwen, tiny_campplus):
    encoders = {"semantic": {"model": str(tiny_qwen)}, "speaker": {"model": str(tiny_campplus)}}
    dataset = build(real_audio, embeddings=encoders, groups={"positives": 1, "negatives": 2})
    samples = read_samples(dataset.folder)
    assert_disjoint(dataset, samples)
    assert_embeddings_are_of_the_stored_audio(dataset, samples)
    for sample in samples[::5]:
        dry = source_audio(real_audio, sample["json"]["speech"], len(sample["clean"]))
        assert correlate(sample["clean"], dry).argmax() == len(dry) - 1
        assert np.corrcoef(sample["clean"], dry)[0, 1] > 0.999
