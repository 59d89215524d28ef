"""`plan --reuse` against what the build then does, and a build with `--reuse` against a fresh one."""

import inspect
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from noisemill.common import code_hashes
from noisemill.common.code_hashes import mixing_version
from noisemill.common.errors import UserError
from noisemill.common.seeding import digest
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.planning import reuse
from noisemill.pipeline.building.planning.shard_plans import KeyedPlan
from noisemill.pipeline.building.preview import preview_build
from noisemill.pipeline.changes.samples import compare_samples
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.encoders import embedder
from noisemill.pipeline.samples import mixing
from noisemill.pipeline.samples.distorting import OutsideDistortion
from noisemill.recipes.loading import load_recipe
from support import hiss, read_samples, recipe_for, voice, write

FATES = ("kept", "changed", "added", "removed")


def recipe_of(dataset, *changes):
    return load_recipe(dataset.folder.parent / "recipe.yaml", changes)


def by_key(dataset):
    return {sample["json"]["key"]: sample for sample in read_samples(dataset.folder)}


def plan_and_build(recipe, out, executor, old):
    forecast = preview_build(recipe, out, executor, old).reuse
    new, built = build_dataset(recipe, out, executor, old)
    found = compare_samples(old, new)
    assert {fate: getattr(forecast, fate) for fate in FATES} == {fate: found[fate] for fate in FATES}
    assert forecast.computed_embeddings == built.tally.computed
    return forecast, new


def test_with_nothing_changed_nothing_is_made_again(light_dataset, executor, tmp_path):
    forecast, new = plan_and_build(recipe_of(light_dataset), tmp_path, executor, light_dataset)
    assert (forecast.kept, forecast.mixed, forecast.embedded_seconds) == (80, 0, {})
    assert new.description.shards == light_dataset.description.shards
    assert reuse.EarlierDataset(new, {}).copy_simulated(recipe_of(light_dataset), tmp_path / "a", executor.map)
    assert not reuse.EarlierDataset(new, {}).copy_simulated(recipe_of(light_dataset, "seed=1"), tmp_path, executor.map)


@pytest.mark.slow
def test_a_changed_corpus_costs_what_was_planned_and_matches_a_fresh_build(light_dataset, executor, corpus, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "audio")
    write(root / "noise/n1/b.wav", hiss(2, 50))
    write(root / "speech/s3/more.flac", voice(1.4, 900))
    (root / "speech/s5/1.flac").unlink()
    (root / "speech/s0/0.txt").write_text("Other words, and the same audio.\n")
    recipe = recipe_of(light_dataset, f"root={root}")
    forecast, new = plan_and_build(recipe, tmp_path / "v2", executor, light_dataset)
    assert all(getattr(forecast, fate) for fate in FATES)

    pins = {split: [group for _, group, group_split in new.groups() if group_split == split] for split in new.splits}
    pinned = recipe_of(light_dataset, f"root={root}", f"splits.pin={json.dumps(pins)}")
    fresh, _ = build_dataset(pinned, tmp_path / "fresh", executor)
    assert fresh.groups() == new.groups()
    before, after, expected = map(by_key, (light_dataset, new, fresh))
    embedded_s = 0
    for key, sample in after.items():
        assert sample["json"] == expected[key]["json"]
        for name in ("noisy", "clean"):
            np.testing.assert_array_equal(sample[name], expected[key][name])
        for name in ("semantic", "speaker", "positives", "negatives"):
            np.testing.assert_allclose(sample[name], expected[key][name], atol=0.02 if name == "semantic" else 1e-4)
        if key in before and np.array_equal(sample["noisy"], before[key]["noisy"]):
            assert all(sample[name].tobytes() == before[key][name].tobytes() for name in ("semantic", "speaker"))
        else:
            embedded_s += len(sample["noisy"]) / new.sample_rate
    assert forecast.embedded_seconds["semantic"] == pytest.approx(embedded_s)


def test_without_content_keys_the_audio_shows_what_is_kept(light_dataset, executor, tmp_path):
    old = Dataset(shutil.copytree(light_dataset.folder, tmp_path / "v1"))
    (old.folder / reuse.CONTENT_KEYS).write_bytes(b"damaged")
    for path in old.folder.glob("_cache/*.voices-*"):  # As format 2 wrote them.
        pq.write_table(pq.read_table(path).drop_columns("seal"), path)
    forecast, _ = plan_and_build(recipe_of(light_dataset), tmp_path / "v2", executor, old)
    assert (forecast.kept, forecast.mixed, forecast.embedded_seconds) == (80, 80, {})


def test_only_inputs_that_gain_a_noise_change_and_damaged_audio_is_made_again(build, executor, corpus, tmp_path):
    kinds = {f"{kind}_probability": 0.15 for kind in ("babble", "clean", "noise_only")}
    mix = {"copies": 4, "speed": [0.9, 1.1], "distortions": {"clipping": {"probability": 0.5}}, **kinds}
    old, root = build(mix=mix), shutil.copytree(corpus, tmp_path / "audio")
    write(root / "noise/n1/b.wav", hiss(2, 50))
    write(root / "noise/new/b.wav", hiss(2, 51))
    before = by_key(old)
    shard = old.folder / "valid/valid-000000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    forecast, new = plan_and_build(recipe_for(tmp_path, root, mix=mix), tmp_path / "v2", executor, old)
    after = by_key(new)
    gained = {key for key in after if any(noise["path"].endswith("b.wav") for noise in after[key]["json"]["noises"])}
    assert gained == {key for key in after if not np.array_equal(after[key]["noisy"], before[key]["noisy"])}
    assert 0 < len(gained) == forecast.changed == forecast.mixed < forecast.kept


def test_encoders_that_do_not_load_here_are_judged_by_their_keys(light_dataset, command, monkeypatch):
    def refuse(*_):
        raise UserError("Too large.")

    monkeypatch.setattr(embedder, "Embedder", refuse)
    arguments = "plan", light_dataset.folder.parent / "recipe.yaml", "--reuse", light_dataset.folder
    told = command(*arguments).stdout
    assert "would keep 80 samples." in told and "no embedding" in told and "Too large." in told
    planned = json.loads(command(*arguments, "--json", "--set", "embeddings.semantic.model=openai/whisper-base").stdout)
    assert planned["reuse"]["computed_embeddings"] == {"semantic": 80} and planned["reuse"]["changed"] == 80


def test_a_users_distortion_is_always_applied_again():
    def keyed(*distortions):
        return KeyedPlan(SimpleNamespace(mixture=None, positives=[SimpleNamespace(distortions=distortions)]), "a")

    assert keyed().reuse_key == "a" and keyed(OutsideDistortion("own:Limit", None)).reuse_key is None


@pytest.mark.parametrize("function", [mixing.mix, read_whole, digest])
def test_a_change_to_the_code_that_mixes_changes_every_content_key(function, monkeypatch):
    before, read, edited = mixing_version(), code_hashes.read_sha256, Path(inspect.getfile(function))
    monkeypatch.setattr(code_hashes, "read_sha256", lambda path: "edited" if path.samefile(edited) else read(path))
    assert mixing_version.__wrapped__() != before
