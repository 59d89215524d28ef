"""Speed, babble, clean samples and noise alone: their draws, their audio, and what the audit makes of them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from rewriting import rewrite_records, rewrite_shard
from rich.progress import Progress

from noisemill.common.errors import UserError
from noisemill.manifests.records import Tie
from noisemill.manifests.speeds import sample_length
from noisemill.pipeline.audit import room_check
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.writing.rendered import render_sample
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.samples.metadata import describe_sample
from noisemill.pipeline.samples.mixing import change_speed
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.pipeline.samples.planned import Noise
from noisemill.pipeline.samples.render import render_mixtures, render_target
from support import (
    RATE,
    decibels,
    in_memory,
    made_up_clips,
    made_up_recipe,
    map_here,
    read_samples,
    recipe_for,
    source,
    split_up,
    voice,
)

VARIED = {"speed": [0.8, 1.25], "babble_probability": 0.4, "clean_probability": 0.15, "noise_only_probability": 0.15}
SHARD = "train/train-000000.tar"


def planner_of(clips, ties=(), **mix):
    recipe = made_up_recipe(splits={"fractions": {"train": 1}}, mix=mix)
    return SplitPlanner(replace(split_up(clips, recipe)[0], ties=ties), recipe)


def plan(clips, ties=(), **mix):
    planner = planner_of(clips, ties, **mix)
    return {sample.key: sample for slots in planner.shards() for sample in planner.plan(slots)}


def is_hit(sample):
    mixture = sample.mixture
    return mixture.kind != "noisy" or bool(mixture.babble) or sample.speed != 1


@pytest.mark.parametrize(
    "keys",
    [
        {"clean_probability": 0.3},
        {"noise_only_probability": 0.3},
        {"babble_probability": 0.3},
        {"speed": {"choices": [1] * 7 + [0.9] * 3}},
    ],
    ids=str,
)
def test_a_key_hits_its_share_and_changes_no_other_sample(keys):
    clips, mix = made_up_clips(30, 5, 5), {"copies": 4, "noises": [1, 3], "distortions": {"clipping": {}}}
    before, after = plan(clips, **mix), plan(clips, **mix, **keys)
    assert list(before) == list(after)
    assert np.mean(list(map(is_hit, after.values()))) == pytest.approx(0.3, abs=0.06)
    for key, sample in after.items():
        if is_hit(sample):
            assert sample.checksum() != before[key].checksum()
            continue
        assert sample.mixture == before[key].mixture
        assert all(
            positive.babble or positive == old
            for positive, old in zip(sample.positives, before[key].positives, strict=True)
        )
        if all(after[negative.key].mixture.kind != "noise_only" for negative in before[key].negatives):
            assert sample.negatives == before[key].negatives


@pytest.mark.parametrize(("speakers", "share"), [(3, 0.3), (12, 0.3), (40, 0.8)])
def test_a_silent_target_is_nobodys_negative_and_has_no_groupings(speakers, share):
    samples = plan(made_up_clips(speakers, 2, 2), copies=2, noise_only_probability=share, babble_probability=0.5)
    speaking = {other.speech.group for other in samples.values() if not other.copy and other.mixture.kind == "noisy"}
    for sample in samples.values():
        if sample.mixture.kind == "noise_only":
            assert not (sample.positives or sample.negatives or sample.mixture.babble or sample.mixture.rir)
            continue
        assert [positive.kind for positive in sample.positives] == ["noisy"] * 2
        assert [samples[negative.key].mixture.kind for negative in sample.negatives] == ["noisy"] * 8
        others = speaking - {sample.speech.group}
        assert len({negative.speaker for negative in sample.negatives} & others) == min(8, len(others))


@pytest.mark.parametrize("speakers", [3, 20])
def test_babble_is_of_other_speakers_who_are_not_tied(speakers):
    tied = {"speaker:0", "speaker:1"}
    counts = set()
    for sample in plan(made_up_clips(speakers, 2, 2), (Tie(tuple(sorted(tied)), 1.0),), babble_probability=1).values():
        barred = tied if sample.speech.group in tied else {sample.speech.group}
        for mixture in (sample.mixture, *sample.positives):
            talkers = {talker.clip.group for talker in mixture.babble}
            assert not mixture.noises and not talkers & barred
            assert len(talkers) == min(len(mixture.babble), speakers - len(barred))
            counts.add(len(mixture.babble))
    assert counts == {4, 5, 6, 7}


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match=r"add up to 1\.2"):
        made_up_recipe(mix={"clean_probability": 0.6, "noise_only_probability": 0.6})
    with pytest.raises(UserError, match="no speaker to make babble of"):
        plan(made_up_clips(2, 2, 2), (Tie(("speaker:0", "speaker:1"), 1.0),), babble_probability=1)


def test_a_length_is_known_before_the_plan_and_every_draw_fits_it():
    mix = {"copies": 3, "speed": [0.5, 2], "distortions": {"packet_loss": {"probability": 1}}}
    samples, planner = plan(made_up_clips(9, 3, 3), **mix), planner_of(made_up_clips(9, 3, 3), **mix)
    assert len({sample.speed for sample in samples.values()}) > 100
    for sample in samples.values():
        assert sample.num_samples == sample_length(sample.speech, sample.copy, planner.mix, 0)
        assert abs(sample.num_samples - sample.speech.num_samples / sample.speed) <= 0.5
        for mixture in (sample.mixture, *sample.positives):
            assert mixture.distortions[0].lost[-1][1] <= sample.num_samples
            assert not 0 <= mixture.noise.num_samples - sample.num_samples < mixture.noise_offset


@pytest.mark.parametrize("seed", range(10))
def test_speed_scales_time_and_pitch_with_no_delay(seed):
    rng = np.random.default_rng(seed)
    speed, hertz, length = round(rng.uniform(0.5, 2), 3), rng.uniform(100, 3000), rng.integers(2000, 30000)
    tone = np.sin(2 * np.pi * hertz / RATE * np.arange(length)).astype(np.float32)
    changed = change_speed(tone, speed, round(length / speed))
    expected = np.sin(2 * np.pi * hertz * speed / RATE * np.arange(round(length / speed)))
    np.testing.assert_allclose(changed[300:-300], expected[300:-300], atol=2e-3)


@pytest.fixture
def rendered_plan():
    """Plans one sample with audio behind it, whose only noise or talker is the one given."""

    def run(talker_audio, **mix):
        sample = next(iter(plan(made_up_clips(3, 1, 1), reverb_probability=0, **mix).values()))

        def clip(name, audio):
            return replace(
                sample.speech, location=name, audio=in_memory(audio.astype(np.float32)), num_samples=len(audio)
            )

        mixture = sample.mixture._replace(noise=clip("other.wav", talker_audio), noise_offset=0)
        if mixture.babble:
            mixture = mixture._replace(babble=(Noise(mixture.noise, 0, 0.0),))
        speech, length = clip("own.wav", voice(1)), round(RATE / sample.speed)
        return replace(sample, speech=speech, num_samples=length, mixture=mixture, positives=())

    return run


def test_a_talker_is_never_heard_in_digital_silence(rendered_plan):
    talk = np.concatenate([np.zeros(3 * RATE), voice(2, 1)])
    sample = rendered_plan(talk, babble_probability=1, snr_db=5, speed=0.9)
    [mixture] = render_mixtures(sample, ())
    [talker] = describe_sample(sample, mixture)["babble"]
    start, noise = round(talker["offset_s"] * RATE), mixture.noisy - mixture.clean.astype(float)
    assert np.corrcoef(noise, talk[start : start + len(noise)])[0, 1] > 0.999
    assert decibels(mixture.clean.astype(float), noise) == pytest.approx(5, abs=0.02)
    assert np.array_equal(render_target(sample), mixture.clean) and len(noise) == round(RATE / 0.9)


def test_noise_alone_is_embedded_with_no_positives_or_negatives(rendered_plan):
    rendered, jobs = render_sample(rendered_plan(voice(2, 1), noise_only_probability=1), ["speaker"])
    [(job, pcm)] = jobs.items()
    assert pcm.any()
    stored = rendered.assemble({job: np.ones(4, np.float32)}, None).embeddings
    assert stored["positives"].shape == stored["negatives"].shape == (0, 4)


@pytest.fixture(scope="module")
def built(executor, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variety")
    hiss = {"name": "hiss", "role": "noise", "corpus": "coloured", "count": 6, "seconds": 3}
    wind = {"probability": 0.3, "clip_probability": 0.3}
    recipe = recipe_for(
        folder,
        corpus,
        sources=[source("speech"), source("noise"), source("rir"), hiss],
        mix={**VARIED, "copies": 10, "distortions": {"wind": wind}},
        splits={"fractions": {"train": 0.6, "test": 0.4}, "pin": {"train": ["speech:s0"]}},
    )
    return build_dataset(recipe, folder / "dataset", executor)[0]


def audit(folder):
    return audit_datasets([Dataset(folder)], map_here)


def test_a_varied_dataset_says_what_it_holds(built, corpus, monkeypatch):
    rows = {row["key"]: row for row in built.index().to_pylist()}
    groups = set(built.groups())
    for sample in read_samples(built.folder):
        said, noisy, clean = sample["json"], sample["noisy"], sample["clean"]
        row, speech = rows[said["key"]], soundfile.read(corpus / "speech" / said["speech"]["path"])[0]
        assert len(noisy) == len(clean) == row["num_samples"] == round(len(speech) / row["speed"])
        assert (row["mixture"] == "clean") == np.array_equal(noisy, clean)
        assert (row["mixture"] == "noise_only") == (not clean.any()) == (row["speaker"] is None)
        assert (row["mixture"] == "noisy") == (row["snr_db"] is not None)
        assert all(("speaker", speaker, row["split"]) in groups for speaker in row["babble_speakers"])
        if clean.any():
            played = np.interp(np.arange(len(clean)) * row["speed"], np.arange(len(speech)), speech)
            assert np.corrcoef(clean, played)[0, 1] > 0.9
    assert {row["mixture"] for row in rows.values()} == {"noisy", "clean", "noise_only"}
    assert {split for _, group, split in groups if group.startswith("hiss:")} == {"train", "test"}
    assert "rooms/hiss/noise-00000.flac" in built.description.checksums
    for name, totals in built.description.splits.items():
        assert totals.seconds == pytest.approx(sum(row["duration_s"] for row in rows.values() if row["split"] == name))
    monkeypatch.setattr(room_check, "ONE_IN", 1)
    report = audit(built.folder)
    assert report.problems == [] and not any("do not say" in statement for statement in report.unproved)
    in_rooms = [row for row in rows.values() if row["room"] and not row["distortions"]]
    assert sum(split["snr_convolved"] for split in report.datasets[0]["splits"].values()) == len(in_rooms)
    assert any(row["babble_speakers"] for row in in_rooms)
    assert "Kinds of sample" in (built.folder / "report.html").read_text()


def test_cuts_and_exports_carry_the_labels(built, tmp_path):
    export_dataset(built, tmp_path / "out", Progress(disable=True), ["test"])
    rows = built.index("test").to_pylist()
    assert len((tmp_path / "out/test/utt2spk").read_text().splitlines()) == len(rows)
    for cut, row in zip(built.cuts("test"), rows, strict=True):
        [said] = cut.supervisions
        assert (said.speaker, said.mixture, said.speed) == (row["speaker"], row["mixture"], row["speed"])
        json.dumps(said.to_dict(), allow_nan=False)


@pytest.mark.slow
def test_embeddings_and_batches_bear_samples_without_speech(build):
    from noisemill.training import ShardLoader

    dataset = build(
        embeddings={"semantic": None, "speaker": {"encoder": "whisper-stats"}},
        groups={"positives": 1, "negatives": 2},
        mix={**VARIED, "noise_only_probability": 0.3},
        splits={
            "fractions": {"train": 0.75, "test": 0.25},
            "mix": {"test": {"clean_probability": 0, "noise_only_probability": 1}},
        },
    )
    assert audit(dataset.folder).problems == []
    for split, expected in (("train", {True, False}), ("test", {False})):
        seen = set()
        for batch in ShardLoader(dataset.folder, split):
            has_speech = [metadata["speaker"] is not None for metadata in batch.metadata]
            assert batch.clean.any(dim=1).tolist() == has_speech and batch.speaker.isfinite().all()
            assert batch.positives_lengths.tolist() == has_speech
            assert batch.negatives_lengths.tolist() == [2 * speaks for speaks in has_speech]
            seen.update(has_speech)
        assert seen == expected


def of_kind(kind):
    return lambda sample: sample["json"].get("mixture") == kind and not sample["json"]["distortions"]


def babbles(sample):
    return "babble" in sample["json"]


def has_unclipped_wind(sample):
    said = sample["json"]
    return said["snr_db"] is not None and not said["rir"] and [w["clipped_samples"] for w in said["distortions"]] == [0]


def say(**values):
    return lambda sample: sample["json"].update(values)


def shift(key, by):
    return lambda sample: sample["json"].update({key: sample["json"][key] + by})


@pytest.mark.parametrize(
    ("choose", "change", "message"),
    [
        (of_kind("clean"), lambda sample: sample["clean"].put(9, sample["clean"][9] + 1), "input is not its target"),
        (of_kind("clean"), say(mixture="noisy", snr_db=20), "input is its target"),
        (of_kind("clean"), say(snr_db=20), "it has snr_db"),
        (of_kind("noise_only"), lambda sample: sample["clean"].put(9, 1), "target is not silent"),
        (of_kind("noise_only"), lambda sample: sample["json"].pop("mixture"), "clean audio is silent"),
        (of_kind("noise_only"), say(speaker="speech:s0"), "it has speaker"),
        (of_kind(None), say(mixture="clean", snr_db=None, noises=[], babble=[], rir=None), "input is not its target"),
        (of_kind(None), say(mixture="noise_only"), "it has snr_db"),
        (of_kind(None), shift("speed", 0.01), "is not as long as"),
        (
            babbles,
            lambda sample: sample["json"]["babble"][0].update(speaker=sample["json"]["speaker"]),
            "its own speaker",
        ),
        (babbles, lambda sample: sample["json"].pop("babble"), "names no noise"),
        (has_unclipped_wind, shift("snr_db", 1), "its SNR is"),
    ],
)
def test_the_audit_catches_a_false_label(built, tmp_path, choose, change, message):
    folder = shutil.copytree(built.folder, tmp_path / "copy")
    key = rewrite_shard(folder, SHARD, change, choose)
    assert any(key in problem.message and message in problem.message for problem in audit(folder).problems)


def test_the_audit_catches_babble_from_another_split_or_of_a_tied_voice(built, tmp_path):
    folder, [outsider, *_] = (
        shutil.copytree(built.folder, tmp_path / "copy"),
        built.index("test")["speaker"].drop_null(),
    )
    row = next(row for row in built.index("train").to_pylist() if row["babble_speakers"])
    tie = {"groups": [row["speaker"], row["babble_speakers"][0]], "score": 9.0, "parted": None}
    rewrite_records(folder, lambda description: description["voices"].update(ties=[tie]))
    rewrite_shard(folder, SHARD, lambda sample: sample["json"]["babble"][-1].update(speaker=outsider.as_py()), babbles)
    messages = " ".join(problem.message for problem in audit(folder).problems)
    assert f"the speaker {outsider} is in train" in messages and "whose voice is tied to its own" in messages
