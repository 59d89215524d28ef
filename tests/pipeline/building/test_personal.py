"""A dataset with talkers, enrolments and stems, through the audit, reuse, the loader and every other reader."""

import shutil

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from rewriting import rewrite_shard
from rich.progress import Progress

from noisemill.common.errors import UserError
from noisemill.pipeline.audit import room_check
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.estimates.size import estimate_bytes
from noisemill.pipeline.changes.samples import compare_samples
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.pipeline.encoders.embeddings import audio_hash
from noisemill.recipes.loading import load_recipe
from noisemill.training import ShardLoader
from support import LIGHT_ENCODERS, RATE, map_here, read_samples, recipe_for, source, voice, write, write_corpus

pytestmark = pytest.mark.slow

SHARD, LONER = "train/train-000000.tar", "speech:alone"
MIX = {"copies": 4, "talker_probability": 0.7, "absent_probability": 0.2, "babble_probability": 0.3}
MIX |= {"babble_talkers": [1, 2], "clean_probability": 0.05, "noise_only_probability": 0.05}
MIX |= {"speed": {"choices": [0.85, 1, 1, 1.15]}}
ROOMS = {"name": "sim", "role": "rir", "corpus": "shoebox", "rooms": 3, "rt60_s": [0.15, 0.2]}
KEYS = {
    "sources": [source("speech"), source("noise"), ROOMS],
    "splits": {"pin": {"train": [LONER, "speech:s0", "speech:s1"]}},
    "mix": MIX,
    "embeddings": {"semantic": None, "speaker": LIGHT_ENCODERS["speaker"]},
    "groups": {"positives": 1, "negatives": 2, "enrolment_seconds": 1.2},
    "shards": {"stems": True, "remixable": True},
}
PLAIN = KEYS | {"embeddings": {"semantic": None, "speaker": None}, "groups": {}, "shards": {}}


@pytest.fixture(scope="module")
def root(made_once):
    return made_once(
        "personal-audio", lambda folder: write(write_corpus(folder) / "speech/alone/0.flac", voice(1.5, 777))
    )


@pytest.fixture(scope="module")
def built(made_once, root, executor):
    def run(name, keys):
        def fill(folder):
            build_dataset(recipe_for(folder, root, **keys), folder / "dataset", executor)

        return Dataset(made_once(name, fill) / "dataset")

    return run


@pytest.fixture(scope="module")
def personal(built):
    return built("personal", KEYS)


@pytest.fixture(scope="module")
def plain(built):
    """The same inputs, with no stems, enrolments or embeddings."""
    return built("personal-plain", PLAIN)


def problems(folder):
    return " ".join(map(str, audit_datasets([Dataset(folder)], map_here).problems))


def after(dataset, tmp_path, change, choose):
    folder = shutil.copytree(dataset.folder, tmp_path / "copy")
    rewrite_shard(folder, SHARD, change, lambda sample: choose(sample["json"]))
    return problems(folder)


def has_talker(metadata):
    return "talker" in metadata and "mixture" not in metadata


def is_dry(metadata):
    return has_talker(metadata) and not metadata["rir"]


def is_enrolled(metadata):
    return "enrolment" in metadata and "mixture" not in metadata


def served(dataset, **options):
    for batch in ShardLoader(dataset.folder, options.pop("split", "train"), **options):
        yield from ((batch, row, metadata) for row, metadata in enumerate(batch.metadata))


def test_the_audit_checks_every_level_and_each_would_pass_from_the_sources(personal, plain, monkeypatch):
    monkeypatch.setattr(room_check, "FEWEST", 64)
    audit = audit_datasets([personal, plain], map_here)
    assert audit.is_sound and any("4 samples of train have no enrolment" in line for line in audit.unproved)
    with_stems, without = (summary["splits"]["train"] for summary in audit.datasets)
    rows = [row for row in plain.index("train").to_pylist() if row["snr_db"] is not None]
    assert with_stems["snr_checked"] == len(rows)
    assert without["snr_checked"] == sum(row["mixture"] == "noisy" and not row["room"] for row in rows)
    assert without["snr_convolved"] == sum(bool(row["room"] or row["talker_key"]) for row in rows)


@pytest.mark.parametrize("label", ["snr_db", "level_db"])
@pytest.mark.parametrize(("name", "in_room"), [("personal", True), ("plain", True), ("plain", False)])
def test_the_audit_fails_a_level_that_is_off_by_a_fifth_of_a_decibel(
    request, name, in_room, label, tmp_path, monkeypatch
):
    monkeypatch.setattr(room_check, "FEWEST", 64 if name == "plain" else 0)

    def change(sample):
        (sample["json"] if label == "snr_db" else sample["json"]["talker"])[label] += 0.2

    found = after(
        request.getfixturevalue(name), tmp_path, change, lambda m: has_talker(m) and bool(m["rir"]) == in_room
    )
    assert ("SNR" if label == "snr_db" else "talker") in found


def test_the_shards_alone_show_a_false_level_of_a_dry_talker(plain, tmp_path):
    def change(sample):
        sample["json"]["talker"]["level_db"] += 1

    assert "its noise and talker are" in after(plain, tmp_path, change, is_dry)


@pytest.mark.parametrize("part", ["talker", "enrolment"])
@pytest.mark.parametrize("hides_the_speaker", [False, True])
def test_the_audit_fails_a_voice_of_another_split(personal, tmp_path, part, hides_the_speaker):
    foreign = next(sample for sample in read_samples(personal.folder, "test") if is_enrolled(sample["json"]))

    def change(sample):
        names = ["key", "source", "path", "content", *["speaker"] * (not hides_the_speaker)]
        sample["json"][part] |= {name: foreign["json"]["enrolment"][name] for name in names}

    found = after(personal, tmp_path, change, lambda metadata: has_talker(metadata) and is_enrolled(metadata))
    assert "which is not in train" in found and "are the same file" in found


@pytest.mark.parametrize(
    ("copied", "message"),
    [
        (lambda entry, speaker: entry, "its enrolment is of speech:s1, and it is of speech:s0"),
        (lambda entry, speaker: entry | {"speaker": speaker}, "but that sample is of speech:s1"),
        (lambda entry, speaker: {}, "its enrolment is not the audio that its JSON describes"),
        (
            lambda entry, speaker: {"audio_hash": entry["audio_hash"], "duration_s": 1.2},
            "one enrolment for two speakers",
        ),
    ],
)
def test_the_audit_fails_an_enrolment_of_another_speaker(personal, tmp_path, copied, message):
    samples = read_samples(personal.folder, "train")
    other = next(
        sample for sample in samples if is_enrolled(sample["json"]) and sample["json"]["speaker"] == "speech:s1"
    )

    def change(sample):
        sample["enrolment"] = (other["enrolment"] * 32768).astype(np.int16)
        sample["json"]["enrolment"] |= copied(other["json"]["enrolment"], "speech:s0")

    assert message in after(personal, tmp_path, change, lambda m: is_enrolled(m) and m["speaker"] == "speech:s0")


@pytest.mark.parametrize("says_so", [False, True])
def test_the_audit_fails_an_enrolment_that_repeats_the_target(personal, tmp_path, says_so):
    def change(sample):
        sample["enrolment"] = pcm = sample["clean"][777:] // 2
        sample["json"]["enrolment"] |= {"audio_hash": audio_hash(pcm, RATE), "duration_s": len(pcm) / RATE}
        sample["json"]["enrolment"] |= sample["json"]["speech"] if says_so else {}

    message = "both have the same stretch" if says_so else "repeats the audio of its target"
    assert message in after(personal, tmp_path, change, is_enrolled)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sample: sample.update(noise=np.roll(sample["noise"], 1)), "its stems do not add up"),
        (lambda sample: sample["json"]["talker"].update(speaker=sample["json"]["speaker"]), "its own speaker"),
        (lambda sample: sample["json"]["talker"].update(rir=None), "its talker is in no room"),
        (lambda sample: sample["json"].update(mixture="absent", text=None), "its target is not silent"),
        (lambda sample: sample.update(enrolment_speaker=-sample["enrolment_speaker"]), "embeddings of one enrolment"),
    ],
)
def test_the_audit_fails_other_false_labels(personal, tmp_path, change, message):
    assert message in after(personal, tmp_path, change, lambda m: has_talker(m) and is_enrolled(m) and m["rir"])


def test_turning_things_on_changes_only_what_it_must(personal, plain, built):
    changes = compare_samples(plain, personal)["by_change"]
    assert changes.keys() == {"enrolment", "stems"}
    alone = built("personal-alone", PLAIN | {"mix": MIX | {"talker_probability": 0}})
    talkers, changes = len(plain.index()["talker_key"].drop_null()), compare_samples(alone, plain)
    assert changes["changed"] == changes["by_change"]["talker"]["samples"] == talkers > 0


def test_an_enrolment_is_embedded_once_and_reuse_copies_it(personal, root, executor, tmp_path):
    index = personal.index()
    spoken, segments = sum(kind in ("noisy", "clean") for kind in index["mixture"].to_pylist()), len(index) // 4
    recipe = recipe_for(tmp_path, root, **KEYS | {"groups": {"positives": 0, "negatives": 0, "enrolment_seconds": 1.2}})
    first, report = build_dataset(recipe, tmp_path / "first", executor)
    assert spoken > segments and report.tally.computed == {"speaker": len(index) + segments}
    again, report = build_dataset(recipe, tmp_path / "again", executor, first)
    assert not report.tally.computed and again.description.shards == first.description.shards
    recipe = load_recipe(tmp_path / "recipe.yaml", ["mix.snr_db=3"])
    _, report = build_dataset(recipe, tmp_path / "remixed", executor, first)
    assert report.tally.computed["speaker"] == len(index["snr_db"].drop_null())
    written = sum(shard.bytes for shard in first.description.shards)
    assert sum(estimate_bytes(recipe, first.description.splits).values()) == pytest.approx(written, rel=0.3)


@pytest.mark.parametrize("options", [{}, {"crop_seconds": 0.8}, {"remix": True}, {"remix": True, "crop_seconds": 0.8}])
def test_the_loader_serves_stems_and_the_embedding_of_the_very_enrolment(personal, options):
    embedder = Embedder(load_recipe(personal.folder.parent / "recipe.yaml").embeddings.chosen, torch.device("cpu"))
    stored = {
        sample["json"].get("enrolment", {}).get("key"): sample for sample in read_samples(personal.folder, "train")
    }
    checked = set()
    for batch, row, metadata in served(personal, **options):
        assert torch.allclose(batch.speech + batch.noise + batch.talker, batch.noisy, rtol=0, atol=2e-4)
        clip, vector = batch.enrolment[row, : batch.enrolment_lengths[row]].numpy(), batch.enrolment_speaker[row]
        if "enrolment" not in metadata:
            assert metadata["speech"]["path"] == "alone/0.flac" and not len(clip) and not vector.any()
        elif (key := metadata["enrolment"]["key"]) not in checked:
            checked.add(key)
            assert np.array_equal(clip, stored[key]["enrolment"])
            assert np.array_equal(vector, stored[key]["enrolment_speaker"])
            assert np.allclose(vector, embedder.embed("speaker", [clip], RATE)[0], atol=1e-3)
    assert len(checked) > 4
    named = [metadata for _, _, metadata in served(personal, fields=["enrolment_speaker", "json"], **options)]
    assert len(named) == len(personal.index("train")) - 4 and all("enrolment" in metadata for metadata in named)


def test_a_held_out_split_remixed_with_its_own_keys_is_what_was_stored(personal):
    options = {"split": "valid", "remix": True, "mix": {"talker_probability": MIX["talker_probability"]}}
    for batch, row, metadata in served(personal, **options):
        stored = personal.sample(metadata["key"])
        assert metadata.get("talker") == stored["json"].get("talker")
        assert np.array_equal(batch.noisy[row, : batch.lengths[row]], stored["noisy"])


@pytest.mark.parametrize("remix", [False, True])
def test_no_speech_that_is_filtered_out_is_heard(personal, remix):
    def heard(where):
        paths = {name: set() for name in ("speech", "talker", "enrolment", "babble")}
        for seed in range(3 if remix else 1):
            for _, _, metadata in served(personal, remix=remix, where=where, seed=seed, fields=["json", "enrolment"]):
                for name, found in paths.items():
                    uses = metadata.get(name, [])
                    found.update(use["path"] for use in (uses if isinstance(uses, list) else [uses]))
        return paths.values()

    unwanted = {"s0/0.flac", "s1/0.flac", "s1/1.flac"}
    assert all(paths & unwanted for paths in heard(None))
    assert all(paths and not paths & unwanted for paths in heard("path != 's0/0.flac' and path not like 's1/%'"))


def test_a_filter_of_mixtures_drops_no_sample_for_its_voices(personal):
    keys = {metadata["key"] for _, _, metadata in served(personal, where="talker_db > 5 and room is not null")}
    rows = personal.index("train").to_pylist()
    assert keys == {row["key"] for row in rows if (row["talker_db"] or 0) > 5 and row["room"]}
    with pytest.raises(UserError, match="widen any `where`"):
        list(served(personal, remix=True, where="speaker = 'speech:s0'"))


@pytest.mark.parametrize("lowest_rate", [False, True])
def test_export_and_lhotse(personal, tmp_path, lowest_rate):
    export_dataset(personal, tmp_path / "out", Progress(disable=True), ["train"], lowest_rate=lowest_rate)
    exported = lhotse.load_manifest(tmp_path / "out/train/cuts.jsonl.gz")
    for cut in personal.cuts("train") if lowest_rate else exported:
        sample = personal.sample(cut.id)
        gain = cut.supervisions[0].stems_gain
        assert np.allclose(cut.load_talker()[0], gain * sample["talker"], atol=1e-6)
        assert cut.has_custom("enrolment") == (len(sample["enrolment"]) > 0)
        if cut.has_custom("enrolment"):
            assert np.array_equal(cut.truncate(duration=0.5).load_enrolment()[0], sample["enrolment"])
    lines = (tmp_path / "out/train/enroll_spk1.scp").read_text().splitlines()
    assert len(lines) == len(exported) - 4 and soundfile.info(lines[0].split()[1]).duration >= 1.1


def test_the_report_and_the_card(personal):
    page, card = ((personal.folder / name).read_text() for name in ("report.html", "README.md"))
    assert "Talkers and enrolments" in page and "dB below the speech" in page
    assert all(f"name: {member}" in card for member in ("enrolment.flac", "enrolment.npy", "talker.flac"))


def test_evaluate_by_talker(personal, command, tmp_path):
    options = "--split", "train", "--metrics", "si_sdr,attenuation", "--by", "talker_db", "--by", "mixture"
    result = command("evaluate", "--data", personal.folder, "--out", tmp_path / "scores", *options)
    assert result.returncode == 0, result.stderr
    text = "".join(path.read_text() for path in (tmp_path / "scores").glob("*.json"))
    assert "talker_db=(none)" in text and "mixture=absent" in text


def test_a_split_is_made_again_alone_and_a_frozen_one_keeps_its_members(personal, root, command, executor, tmp_path):
    recipe = personal.folder.parent / "recipe.yaml"
    result = command("build", recipe, "--reuse", personal.folder, "--split", "test", "--out", tmp_path / "test")
    assert result.returncode == 0, result.stderr
    shard = "test/test-000000.tar"
    assert (tmp_path / "test" / shard).read_bytes() == (personal.folder / shard).read_bytes()
    keys = PLAIN | {"mix": {}, "splits": KEYS["splits"] | {"frozen": ["test"]}}
    later = build_dataset(recipe_for(tmp_path, root, **keys), tmp_path / "later", executor, personal)[0]
    assert later.audio_fields("test") == personal.audio_fields("test") and "enrolment" not in later.fields("train")
