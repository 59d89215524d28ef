import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest
from rewriting import rewrite_records

from noisemill.common.errors import UserError
from noisemill.pipeline.samples.cropping import draw_start, speech_frames
from noisemill.training import ShardLoader
from support import RATE, source, voice


def samples(loader):
    """Of one epoch: each sample's dataset, key and input."""
    return [
        (batch.datasets and batch.datasets[row], key, batch.noisy[row, : batch.lengths[row]].numpy().tobytes())
        for batch in loader
        for row, key in enumerate(batch.keys)
    ]


@pytest.fixture
def twin(light_dataset, tmp_path):
    return shutil.copytree(light_dataset.folder, tmp_path / "twin")


@pytest.mark.parametrize("seed", range(20))
def test_a_crop_holds_speech_wherever_that_is(seed):
    rng = np.random.default_rng(seed)
    before, after, size = (int(rng.uniform(0.3, 6) * RATE) for _ in range(3))
    audio = np.pad(voice(1, seed), (before, after)) + 1e-4 * rng.normal(size=before + RATE + after)
    audio[100] = 30  # A click.
    frames = speech_frames(audio, RATE)
    starts = np.array([draw_start(frames, len(audio), size, RATE, rng) for _ in range(50)])
    assert starts.min() >= 0 and starts.max() <= max(len(audio) - size, 0)
    assert (np.minimum(starts + size, before + RATE) - np.maximum(starts, before)).min() > 0.4 * min(size, RATE)
    assert size >= len(audio) or len(set(starts)) > 25


def test_silence_is_cropped_anywhere():
    rng, frames = np.random.default_rng(0), speech_frames(np.zeros(3 * RATE), RATE)
    assert np.ptp([draw_start(frames, 3 * RATE, RATE, RATE, rng) for _ in range(50)]) > 1.5 * RATE


def test_crops_are_of_one_length_true_to_their_sample_and_new_each_epoch(light_dataset):
    size, starts = round(1.7 * RATE), defaultdict(set)
    loader = ShardLoader(light_dataset.folder, "train", 12, crop_seconds=1.7)
    for _ in range(2):
        batches = list(loader)
        assert sorted(len(batch.keys) for batch in batches)[1:] == [7] * (len(loader) - 1)
        for batch in batches:
            assert batch.noisy.shape == batch.clean.shape == (len(batch.keys), size)
            assert batch.semantic is batch.speaker is batch.positives is batch.negatives is None
            for row, key in enumerate(batch.keys):
                whole, crop = light_dataset.sample(key, ["noisy", "clean"]), batch.metadata[row]["crop"]
                assert batch.lengths[row] == crop["num_samples"] == min(size, len(whole["noisy"]))
                starts[key, len(whole["noisy"]) > size].add(crop["start"])
                for name, audio in whole.items():
                    cut = audio[crop["start"] :][:size]
                    np.testing.assert_array_equal(getattr(batch, name)[row], np.pad(cut, (0, size - len(cut))))
    assert {len(distinct) for (_, is_long), distinct in starts.items() if not is_long} == {1}
    assert np.mean([len(distinct) for (_, is_long), distinct in starts.items() if is_long]) > 1.7


def test_a_crop_depends_on_neither_ranks_nor_batches_nor_fields(light_dataset):
    alone = samples(ShardLoader(light_dataset.folder, "train", 9, crop_seconds=0.5))
    options = {"crop_seconds": 0.5, "fields": ["noisy"], "num_workers": 2, "world_size": 2}
    shares = [samples(ShardLoader(light_dataset.folder, "train", 4, rank=rank, **options)) for rank in range(2)]
    assert sorted(alone) == sorted(shares[0] + shares[1])


def test_a_held_out_split_keeps_its_batches_and_crops(light_dataset):
    loader = ShardLoader(light_dataset.folder, "valid", 2, crop_seconds=0.5)
    first, second = samples(loader), samples(loader)
    next(iter(loader))
    assert first == second == samples(loader)


def test_where_keeps_the_rows_that_meet_it(light_dataset):
    rows = light_dataset.index("train").to_pylist()
    expected = sorted(row["key"] for row in rows if row["snr_db"] > 5 and row["copy"] != 1)
    loader = ShardLoader(light_dataset.folder, "train", 9, where="snr_db > 5 and copy != 1")
    assert sorted(key for _, key, _ in samples(loader)) == expected and 0 < len(expected) < len(rows)


def test_remixing_is_fresh_cropped_and_filtered_by_speech_alone(remixable):
    options = {"remix": True, "mix": {"snr_db": [3, 3]}, "crop_seconds": 1.5}
    loader = ShardLoader(remixable.folder, "train", 6, where="copy = 0", **options)
    first, second = samples(loader), samples(loader)
    assert sorted(sample[1] for sample in first) == sorted(sample[1] for sample in second) and not set(first) & set(
        second
    )
    assert len(first) == len(remixable.index("train")) / 2
    batch = next(iter(loader))
    assert batch.noisy.shape[1] == 1.5 * RATE and {round(sample["snr_db"]) for sample in batch.metadata} == {3}
    with pytest.raises(UserError, match=r"only the speech's columns.*no column snr_db"):
        ShardLoader(remixable.folder, "train", where="snr_db > 0", **options)


@pytest.mark.parametrize("crop_seconds", [None, 0.5])
def test_three_against_one_gives_three_quarters(light_dataset, twin, crop_seconds):
    size, seen = len(light_dataset.index("train")), Counter()
    loader = ShardLoader({light_dataset.folder: 1, twin: 3}, "train", 9, fields=["noisy"], crop_seconds=crop_seconds)
    for _ in range(2):
        epoch = samples(loader)
        assert Counter(sample[0] for sample in epoch) == {str(twin): 1.5 * size, str(light_dataset.folder): size / 2}
        assert len(set(epoch)) == (2 if crop_seconds else 1.5) * size
        seen.update(sample[:2] for sample in epoch)
    assert Counter(seen.values()) == {1: size, 3: size}


def test_a_blends_repeats_are_mixed_afresh(remixable, tmp_path):
    data = {remixable.folder: 1, shutil.copytree(remixable.folder, tmp_path / "twin"): 7}
    epoch = samples(ShardLoader(data, "train", 9, remix=True))
    assert len({sample[:2] for sample in epoch}) < len(set(epoch)) == len(epoch)


def test_a_blend_resumes_and_serves_held_out_samples_once(light_dataset, twin):
    data = {light_dataset.folder: 1, twin: 3}
    batches, resumed = list(ShardLoader(data, "train", 9)), ShardLoader(data, "train", 9)
    resumed.load_state_dict(batches[2].loader_state)
    assert samples(resumed) == samples(batches[3:])
    assert len(valid := samples(ShardLoader(data, "valid"))) == len(set(valid)) == 2 * len(light_dataset.index("valid"))
    for change in ({"data": data | {twin: 2}}, {"crop_seconds": 1}, {"where": "copy = 0"}):
        with pytest.raises(UserError, match="another dataset"):
            other = ShardLoader(**{"data": data, "split": "train", "batch_seconds": 9, **change})
            other.load_state_dict(resumed.state_dict())


def test_a_blend_that_trains_on_a_held_out_speaker_of_another_name_is_refused(light_dataset, build):
    held = next(group for kind, group, split in light_dataset.groups() if (kind, split) == ("speaker", "test"))
    sources = [source("talk", "speech", path="speech"), source("din", "noise", path="noise")]
    pin = {"train": [held.replace("speech:", "talk:")]}
    other = build(sources=sources, splits={"pin": pin}, mix={"reverb_probability": 0})
    with pytest.raises(UserError, match=re.escape(f"Training in {other.folder} holds") + ".* the same"):
        ShardLoader({light_dataset.folder: 1, other.folder: 1}, "train", fields=["noisy"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda description: description["encoders"]["semantic"].update(fingerprint="other"),
            "semantic embeddings of .* differ",
        ),
        (lambda description: description["encoders"].pop("semantic"), "Only one of .* has the field semantic"),
        (lambda description: description["recipe"].update(sample_rate=8000), "is at 8000 Hz"),
    ],
)
def test_datasets_that_cannot_share_a_batch_are_refused(light_dataset, twin, change, message):
    rewrite_records(twin, change)
    with pytest.raises(UserError, match=message):
        ShardLoader(data := {light_dataset.folder: 1, twin: 1}, "train")
    assert "Hz" in message or len(ShardLoader(data, "train", fields=["noisy", "speaker"]))


def test_what_cannot_be_served_is_refused(light_dataset, twin):
    for options, message in [
        ({"crop_seconds": 1, "fields": ["noisy", "speaker"]}, "speaker embedding is of a whole sample"),
        ({"crop_seconds": 0}, "crop_seconds must be from"),
        ({"where": "snr_db > 999"}, "no sample where snr_db > 999"),
        ({"where": "accent = 'x'"}, "no column accent"),
        ({"mix": {"snr_db": [0, 1]}}, "Add remix=True"),
        ({"remix": True}, "shards.remixable"),
        ({"data": {}}, "dictionary of them"),
        ({"data": {twin: 0}}, "a number above 0"),
        ({"data": {twin: 1, light_dataset.folder: 1e-6}}, "gives it none"),
    ]:
        with pytest.raises(UserError, match=message):
            ShardLoader(**{"data": twin, "split": "train", **options})
