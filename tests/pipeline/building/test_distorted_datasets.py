"""Whole builds with distortions, several noises and active-speech SNRs, checked from the shards and the sources."""

import dataclasses
import hashlib
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from rewriting import rewrite_records

from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.estimates.size import estimate_bytes
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.samples.distortions import Band, BandLimit, Clipping, Codec, Equalisation, PacketLoss
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.pipeline.samples.planned import PlannedMixture, PlannedSample
from noisemill.pipeline.samples.render import render_mixtures
from noisemill.recipes.corpora.base import Workspace
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe
from support import (
    RATE,
    assert_same_files,
    decibels,
    description_of,
    made_up_clips,
    made_up_recipe,
    map_here,
    read_samples,
    readable,
    split_up,
    voice,
    write,
    write_corpus,
    write_recipe,
)

EFFECTS = {effect.kind: effect for effect in (Equalisation, Clipping, BandLimit, Codec, PacketLoss)}
EVERY_KIND = {kind: {"probability": 0.5} for kind in EFFECTS}


def by_key(dataset):
    return {sample["json"]["key"]: sample for sample in read_samples(dataset.folder)}


def replay(record, audio):
    draws = {field.name: record[field.name] for field in dataclasses.fields(EFFECTS[record["kind"]])}
    if "bands" in draws:
        draws["bands"] = [Band(**band) for band in draws["bands"]]
    return EFFECTS[record["kind"]](**draws).apply(audio, RATE)[0]


@pytest.mark.slow
def test_the_json_tells_how_to_make_the_input_from_the_undistorted_one(build, tmp_path):
    mix = {"copies": 4, "level_dbfs": -20}
    plain = by_key(build(out=tmp_path / "plain", mix=mix))
    splits = {"mix": {"test": {"distortions": None}}}
    dataset = build(mix={**mix, "distortions": EVERY_KIND}, splits=splits)
    kinds = dict(zip(*dataset.index(columns=["key", "distortions"]).to_pydict().values(), strict=True))
    assert {kind for applied in kinds.values() for kind in applied} == EFFECTS.keys()
    for key, sample in by_key(dataset).items():
        before, records = plain[key], sample["json"]["distortions"]
        assert kinds[key] == [record["kind"] for record in records]
        assert not records or sample["json"]["split"] != "test"
        gain = sample["clean"] @ before["clean"] / (before["clean"] @ before["clean"])
        np.testing.assert_allclose(sample["clean"], gain * before["clean"], atol=2e-4)
        expected = gain * before["noisy"]
        for record in records:
            expected = replay(record, expected)
        if "codec" in kinds[key]:  # A codec's choices turn on the last bit of its input.
            assert np.corrcoef(sample["noisy"], expected)[0, 1] > 0.7
        else:
            np.testing.assert_allclose(sample["noisy"], expected, atol=1e-3)
        assert all(sample["json"][name] == before["json"][name] for name in ("snr_db", "noises", "rir"))

    recipe, description = (
        Recipe.model_validate(description_of(dataset)["recipe"]),
        description_of(dataset),
    )
    estimated = sum(estimate_bytes(recipe, dataset.description.splits).values())
    assert estimated == pytest.approx(sum(shard["bytes"] for shard in description["shards"]), rel=0.35)
    again = build(out=tmp_path / "again", mix={**mix, "distortions": EVERY_KIND}, splits=splits)
    assert_same_files(dataset.folder, again.folder)
    assert description_of(build(mix={**mix, "distortions": EVERY_KIND}, splits=splits)) == description


def test_several_noises_are_all_heard_at_their_gains_and_all_of_the_split(build, tmp_path):
    root = write_corpus(tmp_path / "audio")
    for number in range(9):
        write(root / f"noise/n{number}/a.wav", 0.02 * (1 + number) * np.random.default_rng(number).normal(size=60_000))
    dataset = build(root, mix={"noises": [2, 3], "reverb_probability": 0, "snr_db": [-5, 5]})
    declared = set(dataset.groups())
    for sample in read_samples(dataset.folder):
        meta, added = sample["json"], sample["noisy"] - sample["clean"]
        assert len(meta["noises"]) in (2, 3)
        assert all(("noise", noise["group"], meta["split"]) in declared for noise in meta["noises"])
        assert decibels(sample["clean"], added) == pytest.approx(meta["snr_db"], abs=0.02)
        expected = 0
        for noise in meta["noises"]:
            crop = soundfile.read(root / "noise" / noise["path"], len(added), round(noise["offset_s"] * RATE))[0]
            expected += crop / crop.std() * 10 ** (noise["gain_db"] / 20)
        assert np.corrcoef(added, expected)[0, 1] > 0.9999


@pytest.mark.parametrize("snr_over", ["active_speech", "active_both"])
def test_pauses_do_not_count_towards_an_active_snr(build, tmp_path, snr_over):
    root = write_corpus(tmp_path / "audio")
    for number, path in enumerate(sorted(root.glob("speech/*/*.flac"))):
        write(path, np.pad(voice(1.024, number), (0, 16384)))
    dataset = build(root, mix={"snr_over": snr_over, "reverb_probability": 0})
    for sample in read_samples(dataset.folder):
        measured = decibels(sample["clean"][:16384], sample["noisy"] - sample["clean"])
        assert sample["json"]["snr_over"] == snr_over and measured == pytest.approx(sample["json"]["snr_db"], abs=0.3)
    counts = audit_datasets([dataset], map_here).datasets[0]["splits"].values()
    assert sum(split["snr_checked"] for split in counts) == 16


@pytest.mark.slow
def test_reuse_computes_embeddings_only_for_audio_that_a_distortion_changed(light_dataset, executor, tmp_path):
    changes = ["mix.distortions.packet_loss.probability=0.1", "embeddings.semantic=null"]
    recipe = load_recipe(light_dataset.folder.parent / "recipe.yaml", changes)
    dataset, built = build_dataset(recipe, tmp_path / "v2", executor, light_dataset)
    old, seen = by_key(light_dataset), []
    for key, sample in by_key(dataset).items():
        mixtures = [sample["json"], *sample["json"]["positives"]]
        ours, theirs = ([stored["speaker"], *stored["positives"]] for stored in (sample, old[key]))
        seen.append([bool(mixture["distortions"]) for mixture in mixtures])
        assert [not np.array_equal(*both) for both in zip(ours, theirs, strict=True)] == seen[-1]
    assert np.any(seen, axis=0).all()
    assert np.sum(seen) <= built.tally.computed["speaker"] <= np.sum(seen) + 16


def test_an_index_without_the_distortions_column_is_sound(light_dataset, tmp_path):
    folder = shutil.copytree(light_dataset.folder, tmp_path / "copy")
    pq.write_table(light_dataset.index().drop_columns("distortions"), folder / "index.parquet")
    rewrite_records(folder)
    assert audit_datasets([Dataset(folder)], map_here).is_sound


def test_a_recipe_without_the_new_keys_keeps_its_plan():
    recipe = made_up_recipe()
    planner = SplitPlanner(split_up(made_up_clips(20, 5, 5), recipe)[0], recipe)

    def drawn(mixture):
        noise, room = (mixture.noise.name, mixture.noise_offset), mixture.rir and mixture.rir.name
        return mixture.snr_db, mixture.level_dbfs, *noise, room, mixture.distortions

    draws = [
        (plan.key, plan.speed, [*map(drawn, (plan.mixture, *plan.positives))], [other.key for other in plan.negatives])
        for plan in planner.plan(planner.shards()[0])
    ]
    assert hashlib.sha256(repr(draws).encode()).hexdigest()[:16] == "907f194ac90ab456"  # As format 3's release draws.


@pytest.mark.slow
def test_the_draws_of_a_release_give_its_audio(released, tmp_path):
    """That release kept the speech's DC, so this speech has none. It mixed in float64, which moves a rare last bit."""
    root = write_corpus(tmp_path / "audio")
    for path in root.glob("speech/*/*.flac"):
        pcm = soundfile.read(path, dtype="int16")[0]
        offset, rest = divmod(int(pcm.sum()), len(pcm))
        write(path, (pcm - offset - (np.arange(len(pcm)) < rest)).astype(np.int16))
    for path in root.glob("rir/*/*.wav"):  # Nor had it a clip store, which keeps only 16-bit audio exactly.
        write(path, soundfile.read(path)[0], subtype="PCM_16")
    mix = {"copies": 3, "level_dbfs": [-35, -28]}  # Too low for a peak to lower it, so the JSON has the draw.
    released(
        "build",
        write_recipe(tmp_path / "old.yaml", root, mix=mix, quality=...),
        "--out",
        tmp_path / "old",
        "--workers",
        1,
    )
    recipe = load_recipe(write_recipe(tmp_path / "new.yaml", root))
    scan = readable(scan_sources(list_sources(recipe, Workspace(0, RATE, root, map_here)), recipe, map_here))
    clips = {(clip.source, clip.path): clip for of_kind in scan.clips.values() for clip in of_kind}
    old = by_key(Dataset(tmp_path / "old"))
    assert len(old) == 48 and any(sample["json"]["rir"] for sample in old.values())
    for key, sample in old.items():
        meta = sample["json"]
        speech, noise, rir = (
            use and clips[use["source"], use["path"]] for use in (meta["speech"], *meta["noises"], meta["rir"])
        )
        offset = round(meta["noises"][0]["offset_s"] * RATE)
        drawn = PlannedMixture(meta["snr_db"], meta["level_dbfs"], noise, offset, False, rir, "sample", (), ())
        [segment] = speech.segments(0)
        planned = PlannedSample(key, meta["split"], segment, 0, "direct", 1.0, segment.num_samples, drawn)
        [mixed] = render_mixtures(planned, ())
        for name in ("noisy", "clean"):
            steps = np.abs(getattr(mixed, name) - 32768 * sample[name])
            assert steps.max() <= 1 and steps.mean() < 0.01
