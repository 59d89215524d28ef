"""A dataset and a run of the release that wrote format 3."""

import shutil

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from noisemill.common.errors import UserError
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.provenance.recordings import recordings_of
from noisemill.training import ShardLoader, check
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.trainer.checkpoint import load_checkpoint
from support import (
    LIGHT_ENCODERS,
    RATE,
    description_of,
    hiss,
    map_here,
    read_samples,
    source,
    trained_groups,
    voice,
    write,
    write_recipe,
)

pytestmark = pytest.mark.slow

TRAINING = ("model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32}", "trainer.batch_seconds=6")


def write_sources(root):
    """The last two speakers have the voices of the first two."""
    for speaker, person in enumerate([*range(20), 0, 1]):
        timbre = np.random.default_rng(person).normal(size=24)
        for take in range(2):
            start = np.random.default_rng([speaker, take]).integers(2 * RATE)
            audio = lfilter(timbre, 1, voice(4, person)[start : start + 2 * RATE] + hiss(2, 10 * speaker + take) / 9)
            write(root / f"speech/s{speaker}/{take}.wav", 0.5 * audio / np.abs(audio).max())
    for number in range(4):
        write(root / f"noise/n{number}/a.wav", hiss(3, 900 + number))
    return root


@pytest.fixture(scope="module")
def release(released_3, made_once):
    """A second version of a corpus, so that it has every kind of record, with a run and a file that this enhanced."""

    def fill(folder):
        root, data, run = write_sources(folder / "sources"), folder / "dataset", folder / "run"
        keys = {"sources": [source("speech"), source("noise")], "shards": {"remixable": True}}
        joined = {"same": [["speech:s2", "speech:s3"]], "find_copies": False}  # Alike voices are only to be tied.
        pin = {"train": ["speech:s0", "speech:s20"]}
        first = write_recipe(folder / "first.yaml", root, splits={**joined, "pin": pin}, **keys)
        released_3("build", first, "--out", folder / "first", "--workers", 1)
        splits = {**joined, "pin": {"test": ["speech:s20"]}}
        second = write_recipe(folder / "second.yaml", root, splits=splits, embeddings=LIGHT_ENCODERS, **keys)
        released_3("build", second, "--out", data, "--reuse", folder / "first", "--workers", 1)
        overrides = (word for change in (*TRAINING, "trainer.steps=3") for word in ("--set", change))
        released_3("train", "ss-fmse-small", "--data", data, "--out", run, *overrides)
        noisy = write(folder / "noisy.wav", voice(1.5) + hiss(1.5) / 4, subtype="FLOAT")
        released_3("enhance", run, noisy, "--out", folder / "enhanced")

    return made_once("release-3", fill)


def test_its_dataset_opens_whole(release):
    dataset, written = Dataset(release / "dataset"), description_of(Dataset(release / "dataset"))
    description = dataset.description
    written["voices"] |= {"several_people": [], "ties": [tie | {"is_firm": False} for tie in written["voices"]["ties"]]}
    assert description.model_dump(mode="json", exclude_unset=True) == written
    assert (
        description.joins
        and description.moved
        and {bool(tie.parted) for tie in description.voices.ties} == {False, True}
    )
    dataset.check_records()
    assert audit_datasets([dataset], map_here).is_sound
    for split in dataset.splits:
        samples = {sample["json"]["key"]: sample for sample in read_samples(dataset.folder, split)}
        assert sorted(key for batch in ShardLoader(dataset.folder, split) for key in batch.keys) == sorted(samples)
        for key, sample in samples.items():
            for field, value in dataset.sample(key).items():
                np.testing.assert_equal(value, sample[field])


def test_its_dataset_is_remixed_as_it_was_mixed(release):
    dataset = Dataset(release / "dataset")
    unchanged = {"target": dataset.description.recipe.mix.target}  # A held-out split is remixed only if given a mix.
    for batch in ShardLoader(dataset.folder, "test", remix=True, mix=unchanged):
        for key, noisy, length in zip(batch.keys, batch.noisy, batch.lengths, strict=True):
            np.testing.assert_allclose(noisy[:length], dataset.sample(key)["noisy"], atol=1e-3)


def test_its_run_gives_the_same_audio(release):
    """The enhancer also holds today's encoders against the run's fingerprints."""
    enhanced = Enhancer(release / "run", "cpu").enhance(soundfile.read(release / "noisy.wav")[0], RATE)
    np.testing.assert_allclose(enhanced, soundfile.read(release / "enhanced/noisy.wav")[0], atol=1e-4)
    _, info = load_checkpoint(release / "run")
    assert info.step == 3 and info.encoders == description_of(Dataset(release / "dataset"))["encoders"]
    assert ("speaker", "speech:s0") in trained_groups(release / "run")


def test_its_dataset_and_its_run_give_the_table_of_today(release, build, tmp_path):
    old, run = Dataset(release / "first"), shutil.copytree(release / "run", tmp_path / "run")
    pins = {split: [row[1] for row in old.groups() if row[2] == split] for split in old.splits}
    keys = {"sources": [source("speech"), source("noise")], "splits": {"pin": pins, "find_copies": False}}
    assert sorted(recordings_of(old)) == sorted(recordings_of(build(release / "sources", **keys)))
    assert not check(run, release / "dataset").splits["test"].leaks
    # The first version trained on the speaker whom the second tests.
    assert "speech:s20" in {leak.group for leak in check(old.folder, release / "dataset").splits["test"].leaks}
    pins = {"test": ["talk:s0"]}
    renamed = build(
        release / "sources",
        tmp_path / "renamed",
        sources=[source("talk", "speech", path="speech"), source("noise")],
        splits={"pin": pins},
    )
    assert ("talk:s0", "bytes") in {(leak.group, leak.by) for leak in check(run, renamed.folder).splits["test"].leaks}
    (run / "fingerprints.parquet").write_bytes((run / "fingerprints.parquet").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"fingerprints\.parquet is damaged"):
        check(run, renamed.folder)


def test_its_run_is_known_to_be_finished(release, command, tmp_path):
    run = shutil.copytree(release / "run", tmp_path / "run")
    weights = (run / "model.safetensors").read_bytes()
    result = command("train", run / "config.yaml", "--data", release / "dataset", "--out", run)
    assert result.returncode == 0 and (run / "model.safetensors").read_bytes() == weights, result.stderr
