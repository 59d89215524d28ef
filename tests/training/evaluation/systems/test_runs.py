"""Scoring runs on a dataset."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from rewriting import also_train_on, rewrite_records

import support
from noisemill.cli.commands.evaluate import show_results
from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.provenance.recordings import recordings_of
from noisemill.pipeline.dataset.records.description import parse_description
from noisemill.recipes.schema import GROUP_KINDS
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.evaluation.checks.leakage import check_run
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Splits
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.metrics.signals import si_sdr_db
from noisemill.training.evaluation.systems import enhancing
from noisemill.training.evaluation.systems.enhancing import Run
from noisemill.training.evaluation.systems.naming import System, parse_systems
from noisemill.training.models import bigvgan
from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.trained_on import record_training
from support import description_of, trained_groups

QUICK = {"steps": 2}


@pytest.fixture
def score(here, light_dataset, tmp_path):
    def run(*systems, data=light_dataset.folder, seed=0, **options):
        source = Splits(data, **{"max_files": 4, **options})
        return evaluate(here, source, systems, tmp_path / "out", Scoring(("si_sdr",)), seed)

    return run


@pytest.fixture
def variant(tiny_run, tmp_path):
    """A copy of the run with other weights, and with changes to its header."""

    def make(name, *overrides, **changes):
        model, info = load_checkpoint(run := shutil.copytree(tiny_run, tmp_path / name))
        config = load_config(run / "config.yaml", overrides)
        torch.manual_seed(config.seed)
        for parameter in model.backbone.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        save_checkpoint(run, model, replace(info, config=config, **changes))
        return run

    return make


def values(results, system):
    rows = pq.read_table(results.folder / "scores.parquet").to_pylist()
    return {row["file"]: row["value"] for row in rows if row["system"] == system}


def assert_scored_as_enhanced(results, name, run, data):
    samples = {sample["json"]["key"]: sample for sample in support.read_samples(data, "test")}
    enhancer = Enhancer(run, "cpu", **QUICK)
    assert results.systems[0] == "unprocessed" and values(results, name)
    for key, value in values(results, name).items():
        clean, noisy = samples[key]["clean"], samples[key]["noisy"]
        assert values(results, "unprocessed")[key] == pytest.approx(si_sdr_db(clean, noisy), abs=1e-3)
        assert value == pytest.approx(si_sdr_db(clean, enhancer.enhance(noisy, support.RATE)), abs=0.01)


@pytest.mark.parametrize("changes", [{}, {"longest_seconds": 0.9}, {"encoder_level_dbfs": (-10, -9)}])
@pytest.mark.usefixtures("blank_spectrograms")
def test_a_run_scores_as_its_enhanced_audio_does(score, variant, light_dataset, changes):
    run = variant("run", **changes)
    assert_scored_as_enhanced(score(System("ours", run, QUICK)), "ours", run, light_dataset.folder)


@pytest.mark.usefixtures("blank_spectrograms")
def test_stored_embeddings_are_used_only_where_they_are_the_runs(score, variant, light_dataset, tiny_run, tmp_path):
    def encoders(**changes):
        return {kind: {**identity, **changes} for kind, identity in description_of(light_dataset)["encoders"].items()}

    familiar = {"longest_seconds": 9, "encoder_level_dbfs": (-60, 0)}
    gone = variant("gone", encoders=encoders(model=str(tmp_path / "nowhere")), **familiar)
    results = score(System("gone", gone, QUICK))
    assert_scored_as_enhanced(results, "gone", variant("here", **familiar), light_dataset.folder)
    with pytest.raises(UserError, match=r"is not the \w+ encoder that"):
        score(System("other", variant("other", encoders=encoders(fingerprint="0"), **familiar), QUICK))


def test_a_dataset_of_another_rate_and_without_embeddings(score, build, tiny_run, light_dataset):
    pins = {"test": [group for _, group, split in light_dataset.groups() if split == "test" and "sim:" not in group]}
    splits = {"fractions": {"train": 1, "test": 0}, "pin": pins, "disjoint": ["speaker", "noise"]}
    dataset = build(sample_rate=24000, splits=splits, mix={"reverb_probability": 0})
    results = score(System("ours", tiny_run, QUICK), data=dataset.folder, max_files=1)
    noisy, enhanced = (soundfile.read(results.examples[0].audio[name]) for name in ("unprocessed", "ours"))
    assert enhanced[1] == 24000
    np.testing.assert_allclose(enhanced[0], Enhancer(tiny_run, "cpu", **QUICK).enhance(*noisy), atol=1e-3)


@pytest.mark.usefixtures("blank_spectrograms")
def test_work_is_reused_until_what_it_depends_on_changes(score, variant, work, monkeypatch):
    run, enhanced, enhance = variant("run"), [], Run.enhance

    def counting(self, clips, outputs, *others):
        enhanced.extend(path for path in outputs if not path.exists())
        enhance(self, clips, outputs, *others)

    monkeypatch.setattr(Run, "enhance", counting)
    first = values(score(System("a", run, QUICK), max_files=2), "a")
    assert values(score(System("renamed", run, QUICK), max_files=2), "renamed") == first
    assert (len(enhanced), work["Scoring"]) == (2, 4)
    assert first.items() < values(score(System("a", run, QUICK), max_files=3), "a").items()
    assert (len(enhanced), work["Scoring"]) == (3, 6)

    seen = [first, values(score(System("a", run, {"steps": 3}), max_files=2), "a")]
    for seed in (0, 1):  # Of the starting noise. The sample stays the same.
        seen.append(values(score(System("a", run, {**QUICK, "temperature": 1}), max_files=2, seed=seed), "a"))
    shutil.copy(variant("retrained", "seed=1") / "model.safetensors", run)
    seen.append(values(score(System("a", run, QUICK), max_files=2), "a"))
    assert len(enhanced) == 11 and len({tuple(by_system.values()) for by_system in seen}) == 5

    monkeypatch.setattr(enhancing, "noisemill_hash", lambda: "another release")
    score(System("a", run, QUICK), max_files=2)
    assert len(enhanced) == 13
    support.write(enhanced[-1], support.voice(1))
    with pytest.raises(UserError, match="has changed since it was enhanced"):
        score(System("a", run, QUICK), max_files=2)


@pytest.mark.slow
@pytest.mark.usefixtures("blank_spectrograms")
def test_other_vocoder_weights_in_the_same_folder_give_other_audio(score, variant, tmp_path):
    run = variant("run", "model.mel.sample_rate=24000", "model.mel.style=bigvgan")
    config = {
        **bigvgan.DESIGN, "num_mels": 100, "n_fft": 1024, "hop_size": 256, "win_size": 1024, "sampling_rate": 24000,
        "fmin": 0, "fmax": None, "upsample_rates": [16, 16], "upsample_kernel_sizes": [32, 32],
        "upsample_initial_channel": 8, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]],
    }  # fmt: skip
    (folder := tmp_path / "vocoder").mkdir()
    (folder / bigvgan.CONFIG).write_text(json.dumps(config))
    enhanced = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        state = {
            name: torch.randn_like(weight) / 9 for name, weight in bigvgan.new_generator(config).state_dict().items()
        }
        torch.save({"generator": state}, folder / bigvgan.WEIGHTS)
        results = score(System("ours", run, {**QUICK, "vocoder_model": str(folder)}), max_files=1)
        enhanced.append(soundfile.read(results.examples[0].audio["ours"])[0])
    assert not np.allclose(*enhanced, atol=1e-3)


def test_seeds_steps_and_baselines_share_a_table(score, variant, light_dataset, tmp_path, capsys):
    runs = [variant("b2-seed0", "seed=0"), variant("b2-seed1", "seed=1", "trainer.log_every=7")]
    for sample in support.read_samples(light_dataset.folder):
        support.write(tmp_path / f"oracle/{sample['json']['split']}/{sample['json']['key']}.wav", sample["clean"])
    results = score(*parse_systems(list(map(str, runs)), [f"Oracle={tmp_path / 'oracle'}"], "2, 1", {}))

    assert results.systems == ["unprocessed", "b2, 1 step", "b2, 2 steps", "Oracle"]
    means = {mean.system: mean for mean in results.summary if mean.subset == "all"}
    assert [mean.std is not None for mean in means.values()] == [False, True, True, False]
    assert means["Oracle"].mean > 60 and {mean.n for mean in means.values()} == {4}
    assert len([difference for difference in results.differences if difference.subset == "all"]) == 6
    assert [path.read_bytes()[:4] for path in results.figures.values()] == [b"\x89PNG"] * 2
    assert list(results.examples[0].audio) == ["clean", *results.systems]
    assert json.loads((results.folder / "evaluation.json").read_text())["systems"][1]["sampling"]["steps"] == 1
    show_results(results)
    assert f"{means['b2, 2 steps'].mean:.2f} ± {means['b2, 2 steps'].std:.2f}" in capsys.readouterr().out

    alone = [np.mean(list(values(score(System("one", run, QUICK)), "one").values())) for run in runs]
    assert (means["b2, 2 steps"].mean, means["b2, 2 steps"].std) == pytest.approx(
        (np.mean(alone), np.std(alone, ddof=1))
    )
    assert not (results.folder / "steps.png").exists()
    with pytest.raises(UserError, match="would count as two seeds"):
        score(System("one", runs[0]), System("one", runs[0]))
    (tmp_path / f"oracle/test/{results.examples[0].file}.wav").rename(tmp_path / "oracle/stray.wav")
    with pytest.raises(UserError, match=rf"lacks 1 .*{results.examples[0].file}.* has 1 .*stray"):
        score(System("Oracle", estimates=tmp_path / "oracle"))


def test_only_runs_that_differ_in_seed_alone_are_grouped(variant):
    runs = [
        variant("a/0"),
        variant("a/1", "seed=1"),
        variant("rate/run", "seed=2", "trainer.learning_rate=0.5"),
        variant("data/run", "seed=3", dataset_fingerprints={}),
        variant("early/run", "seed=4", step=3),
        variant("again/run"),
    ]
    names = [system.name for system in parse_systems(list(map(str, runs)), [], None, {})]
    assert names == ["a", "a", "rate/run", "data/run", "early/run", "again/run"]
    assert [system.name for system in parse_systems([], ["x/out", "y/out", "z/clean"], None, {})][:2] == [
        "x/out",
        "y/out",
    ]
    with pytest.raises(UserError, match="expected whole numbers"):
        parse_systems([str(runs[0])], [], "4,0", {})


def check_leakage(run, splits, **keys):
    return check_run(System("ours", run, **keys), splits, support.HERE)


class TestLeakage:
    @pytest.fixture
    def check(self, tiny_run, light_dataset, tmp_path):
        """Checks a run that also trained on some groups, against the dataset with changes to its description."""

        def run(*trained_on, split="test", joins=(), disjoint=("speaker", "noise", "room"), is_test_set=False):
            def change(description):
                description["joins"] = [{"groups": groups, "reason": "declared", "files": []} for groups in joins]
                description["recipe"]["splits"]["disjoint"] = disjoint
                description["splits"][split]["is_test_set"] = is_test_set

            copy = also_train_on(shutil.copytree(tiny_run, tmp_path / "run", dirs_exist_ok=True), *trained_on)
            data = shutil.copytree(light_dataset.folder, tmp_path / "data", dirs_exist_ok=True)
            notes = check_leakage(copy, Splits(rewrite_records(data, change), [split]))
            return [
                note for note in notes if not (trained_on and "is not ruled out" in note)
            ]  # Names alone were added.

        return run

    @pytest.fixture
    def tested(self, light_dataset):
        return {kind: group for kind, group, split in light_dataset.groups() if split == "test"}

    def test_held_out_splits_pass_and_the_training_split_never_does(self, check, score, tiny_run, tmp_path):
        assert check() == check(split="valid") == []
        with pytest.raises(UserError, match="of the split train"):
            check(split="train", disjoint=[])
        with pytest.raises(UserError, match="of the split train"):
            score(System("ours", tiny_run), names=["train"])
        assert not (tmp_path / "out").exists()

    @pytest.mark.parametrize("kind", ["speaker", "noise", "room"])
    def test_sharing_is_refused_unless_declared(self, check, tested, kind):
        trained_on, others = (kind, tested[kind]), [other for other in tested if other != kind]
        with pytest.raises(UserError, match=f"the {kind} {tested[kind]}"):
            check(trained_on, disjoint=[kind])
        assert check(trained_on, disjoint=others) == [
            f"The split test shares {kind}s with training, as its recipe declares."
        ]
        with pytest.raises(UserError, match="holds 1 group"):
            check(trained_on, disjoint=others, is_test_set=True)

    def test_joined_groups_are_one(self, check, tested):
        with pytest.raises(UserError, match=tested["speaker"]):
            check(("speaker", "old:a"), joins=[("old:a", "old:b"), ("old:b", tested["speaker"])])

    @pytest.mark.parametrize("role", ["speech", "noise", "rir"])
    def test_the_same_audio_converted_and_renamed_is_a_leak(
        self, tiny_run, light_dataset, corpus, build, tmp_path, role
    ):
        names, kind = {"speech": "talk", "noise": "din", "rir": "halls"}, GROUP_KINDS[role]
        for path in corpus.rglob("*.[wf]*"):
            audio = 0.9 * soundfile.read(path)[0]
            support.write((tmp_path / "new" / path.relative_to(corpus)).with_suffix(".aiff"), audio, subtype="PCM_24")
        pins, moved = {}, None
        for own_kind, group, split in light_dataset.groups():
            source, _, name = group.partition(":")
            if source in names:
                if not moved and (own_kind, split) == (kind, "train"):
                    moved, split = f"{names[source]}:{name}", "test"
                pins.setdefault(split, []).append(f"{names[source]}:{name}")
        rooms = {"name": "other", "role": "rir", "corpus": "shoebox", "rooms": 3, "rt60_s": [0.31, 0.35]}
        sources = [*(support.source(name, role, path=role) for role, name in names.items()), rooms]
        data = build(tmp_path / "new", sources=sources, splits={"pin": pins}).folder
        ours, theirs = ({file.sha256 for file in recordings_of(dataset)} for dataset in (Dataset(data), light_dataset))
        assert not ours & theirs
        assert all("room other:" in note for note in check_leakage(tiny_run, Splits(data, ["valid"])))  # Ids alike.

        def assert_refused():
            with pytest.raises(UserError, match=f"holds 1 group.* the {kind} {moved} as .* the same recording"):
                check_leakage(tiny_run, Splits(data))

        shutil.move(data / "_cache", tmp_path / "cache")
        assert_refused()
        if role == "speech":  # Splits may share speakers, and not their utterances.
            rewrite_records(data, lambda description: description["recipe"]["splits"].update(disjoint=["noise"]))
            assert_refused()
        rewrite_records(data, lambda description: description.update(format_version=2))
        assert any("has no fingerprints" in note for note in check_leakage(tiny_run, Splits(data)))
        shutil.move(tmp_path / "cache", data / "_cache")
        assert_refused()

    def test_a_run_without_fingerprints_knows_files_by_their_bytes(self, tiny_run, light_dataset, build, tmp_path):
        run = shutil.copytree(tiny_run, tmp_path / "run")
        trained_on = next(row[1] for row in light_dataset.groups() if row[::2] == ("speaker", "train")).partition(":")[
            2
        ]
        sources = [support.source("talk", "speech", path="speech"), support.source("din", "noise", path="noise")]
        data = build(sources=sources, splits={"pin": {"test": [f"talk:{trained_on}"]}}, mix={"reverb_probability": 0})
        model, info = load_checkpoint(run)
        (run / "recordings.parquet").unlink()  # As format 2 has it.
        files = (file for file in recordings_of(light_dataset) if "train" in file.splits)
        hashes = "".join(f"file,sha256:{file.sha256[:16]},train\n" for file in files)
        (run / "splits.csv").write_bytes(light_dataset.read_record("splits.csv") + hashes.encode())
        save_checkpoint(run, model, replace(info, groups_sha256=None))
        with pytest.raises(UserError, match="known by the same file"):
            check_leakage(run, Splits(data.folder))

    def test_a_run_records_joined_groups_and_its_origins(self, tiny_run, light_dataset, tested, tmp_path):
        def start(name, dataset=light_dataset, init_from=None):
            run = tmp_path / name
            sha256 = record_training(run, [dataset], init_from)
            save_checkpoint(run, load_checkpoint(tiny_run)[0], replace(info, groups_sha256=sha256))
            return run

        info, splits, joined = load_checkpoint(tiny_run)[1], Splits(light_dataset.folder), Dataset(light_dataset.folder)
        trained = next(group for kind, group, split in joined.groups() if (kind, split) == ("speaker", "train"))
        joins = [{"groups": [trained, tested["speaker"]], "reason": "declared", "files": []}]
        first = start(
            "first",
            Dataset(joined.folder, parse_description({**description_of(joined), "joins": joins})),
        )
        for run in (first, start("third", init_from=start("second", init_from=first))):
            with pytest.raises(UserError, match=tested["speaker"]):
                check_leakage(run, splits)
        (first / "recordings.parquet").unlink()
        with pytest.raises(UserError, match="no record of what it trained on"):
            check_leakage(first, splits)
        with pytest.raises(UserError, match=f"{first} has no record"):
            check_leakage(start("blind", init_from=first), splits)
        assert check_leakage(first, splits, trained_on=(str(light_dataset.folder),)) == []


@pytest.mark.slow
def test_a_run_and_a_dataset_of_format_1(released, released_dataset, score, fit, tmp_path):
    data, run = released_dataset(1, embeddings=support.LIGHT_ENCODERS), tmp_path / "run"
    released("train", "ss-fmse-small", "--data", data, "--out", run, "--set", "trainer.steps=2")
    assert_scored_as_enhanced(score(System("old", run, QUICK), data=data), "old", run, data)
    with pytest.raises(UserError, match="of the split train"):
        score(System("old", run), data=data, names=["train"])
    fit(data, tmp_path / "new")
    assert trained_groups(tmp_path / "new") == {row[:2] for row in Dataset(data).groups() if row[2] == "train"}


def test_a_dataset_of_format_2_has_its_fingerprints_in_its_cache(light_dataset, tmp_path):
    old = shutil.copytree(light_dataset.folder, tmp_path / "old")
    rewrite_records(old, lambda description: description.update(format_version=2))
    (old / "manifests/recordings.parquet").unlink()
    recordings = sorted(recordings_of(light_dataset))
    assert sorted(recordings_of(Dataset(old))) == recordings and sum(bool(file.fingerprint) for file in recordings) > 10
