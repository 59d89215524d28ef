"""A frozen split through later versions, and a split made again from a dataset's records."""

import json
import shutil

import pytest
import soundfile

from noisemill.common.errors import UserError
from noisemill.pipeline import api
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.preview import preview_build
from noisemill.pipeline.building.remaking import remake_split
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.provenance.recordings import recordings_of
from noisemill.pipeline.dataset.records.description import encode_json, with_checksum
from noisemill.pipeline.dataset.remixing.remixer import remixer_for
from noisemill.recipes.loading import load_recipe
from support import (
    LIGHT_ENCODERS,
    assert_same_files,
    clean_voice,
    description_of,
    file_bytes,
    hiss,
    map_here,
    recipe_for,
    source,
    write,
    write_corpus,
    write_recipe,
)

pytestmark = pytest.mark.slow

ROOMS = {"name": "sim", "role": "rir", "corpus": "shoebox", "rooms": 4, "rt60_s": [0.15, 0.2]}
FRACTIONS = {"train": 0.5, "valid": 0.2, "test": 0.3}
FIRST = {
    "sources": [source("speech"), source("noise", licence="CC-BY-NC-4.0"), ROOMS],
    "splits": {"fractions": FRACTIONS, "frozen": ["test"], "pin": {"test": ["speech:s0", "speech:s1"]}},
    "mix": {"reverb_probability": 0.7, "copies": 2, "max_seconds": 4, "babble_probability": 0.3},
    "shards": {"samples": 5, "remixable": True},
}
LATER = {
    "sources": [source("talk", "speech", path="speech"), source("din", "noise", path="noise"), ROOMS],
    "splits": {"fractions": FRACTIONS},
    "mix": {"snr_db": [0, 1], "target": "reverberant"},
    "shards": {"remixable": True},
}


def groups_in(dataset, split, kind):
    return [group for group_kind, group, name in dataset.groups() if (group_kind, name) == (kind, split)]


def folder_of(root, group):
    return root / group.replace(":", "/")


def publish(dataset, folder):
    """The files that the manual names."""
    no_audio = shutil.ignore_patterns("rooms", "excerpts.parquet")
    for name in ("manifests", "_frozen"):
        if (dataset.folder / name).exists():
            shutil.copytree(dataset.folder / name, folder / name, ignore=no_audio)
    for name in ("dataset.json", "index.parquet", "splits.csv"):
        shutil.copy(dataset.folder / name, folder)
    return Dataset(folder)


@pytest.fixture(scope="module")
def versions(made_once, executor):
    """The sources of v2 lack a tested speaker and noise, hold copies of both in other roles, and have other names."""

    def fill(folder):
        root = write_corpus(folder / "audio", clean_voice)
        write(root / "speech/s1/long.flac", clean_voice(9, 500, 22050), 22050)
        first = build_dataset(recipe_for(folder, root, **FIRST), folder / "v1", executor)[0]
        for group in groups_in(first, "test", "speaker") + groups_in(first, "test", "noise"):
            shutil.copytree(folder_of(root, group), folder_of(folder / "own", group))
        write(root / "noise/chatter/a.ogg", *soundfile.read(root / "speech/s1/long.flac"))
        shutil.rmtree(root / "speech/s1")
        write(root / "speech/s0/new.flac", clean_voice(2, 600))
        write(root / "speech/s9/0.flac", clean_voice(2, 601))
        write(root / "noise/n9/a.wav", hiss(3, 602))
        second = build_dataset(recipe_for(folder, root, seed=1, **LATER), folder / "v2", executor, first)[0]
        build_dataset(recipe_for(folder, root, seed=2, **LATER), folder / "v3", executor, second)

    return made_once("frozen", fill)


def test_a_frozen_split_keeps_its_bytes_and_its_proof_down_a_chain(versions):
    first, second, third = (Dataset(versions / name) for name in ("v1", "v2", "v3"))
    for later in (second, third):
        assert_same_files(later.folder / "test", first.folder / "test")
        assert later.splits == first.splits and later.frozen_splits == ["test"]
        assert later.index("test").to_pylist() == first.index("test").to_pylist()
        tested = [{entry for entry in recordings_of(side) if entry.splits == ("test",)} for side in (first, later)]
        assert tested[0] == tested[1]
        assert not later.description.moved
    assert_same_files(second.folder / "_frozen", third.folder / "_frozen")
    assert file_bytes(second.folder / "train") != file_bytes(third.folder / "train")
    audit = audit_datasets([third], map_here)
    assert audit.is_sound and audit.datasets[0]["splits"]["test"]["snr_checked"]
    card = (third.folder / "README.md").read_text()
    assert "CC-BY-NC" in card.replace("\\", "") and "The split test is frozen" in card
    assert "The split test is frozen" in (third.folder / "report.html").read_text()
    with pytest.raises(UserError, match="test is frozen"):
        remixer_for(third, "test", 0, {"snr_db": [0, 1]})
    assert remixer_for(third, "train", 0).read([0], ["noisy"], 0)


def test_what_would_leak_is_left_out_by_name(versions):
    for name in ("v2", "v3"):
        dataset = Dataset(versions / name)
        left_out = set(dataset.description.skipped["leaks_into_frozen"].files)
        assert {"din/chatter/a.ogg", "talk/s0/new.flac", "talk/s0/0.flac"} <= left_out
        assert "talk:s9" in {group for _, group, _ in dataset.groups()}
        assert api.diff(versions / "v1", versions / name)["scoring"]["new_model_on_old"]["answer"] != "no"


def test_the_summary_and_diff_say_which_scores_compare(versions, command, executor, tmp_path):
    verdicts = json.loads(command("diff", versions / "v1", versions / "v3", "--json").stdout)["comparable"]
    assert {name: (verdict["answer"], verdict["frozen"]) for name, verdict in verdicts.items()} == {
        "train": ("no", False),
        "valid": ("no", False),
        "test": ("yes", True),
    }
    assert "test (frozen): yes" in command("diff", versions / "v1", versions / "v3").stdout
    keys = LATER | {"seed": 2, "shards": {"samples": 3}}
    forecast = preview_build(
        recipe_for(tmp_path, versions / "audio", **keys), tmp_path, executor, Dataset(versions / "v3")
    )
    assert (forecast.reuse.kept, forecast.reuse.removed) == (len(Dataset(versions / "v3").index()), 0)
    keys["splits"] = {"fractions": FRACTIONS, "frozen": [], "pin": {"test": ["din:n9"]}}
    recipe = write_recipe(tmp_path / "recipe.yaml", versions / "audio", **keys)
    done = command("build", recipe, "--out", tmp_path / "v4", "--reuse", versions / "v3")
    assert "test: no." in done.stdout and "frozen only in the old version" in done.stdout, done.stderr
    assert "talk:s0" in groups_in(Dataset(tmp_path / "v4"), "test", "speaker")


def test_scores_compare_by_audio_and_not_by_bytes(build, corpus, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "audio")
    first = build(root, tmp_path / "v1")
    (root / "speech" / first.index("test")["path"][0].as_py()).with_suffix(".txt").write_text("Corrected.")
    second = build(root, tmp_path / "v2", shards={"samples": 5}, splits={"mix": {"valid": {"snr_db": 30}}})
    verdicts = api.diff(first.folder, second.folder)["comparable"]
    assert {name: verdict["answer"] for name, verdict in verdicts.items()} == {
        "train": "yes",
        "test": "yes",
        "valid": "no",
    }
    assert verdicts["train"]["reason"] == "Every sample has the same audio."
    assert "by 1 changed transcript." in verdicts["test"]["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sample_rate": 8000}, "test of .* cannot stay frozen: it is at 16000 Hz"),
        ({"splits": {"frozen": ["train"]}}, "it is the one to train on"),
        ({"splits": {"frozen": ["test", "tset"]}}, "splits.frozen: tset is not one of the splits"),
        ({"splits": {"pin": {"train": ["talk:s0"]}}}, "talk:s0 would leak into the frozen split test"),
    ],
)
def test_what_would_break_a_frozen_split_is_refused(keys, message, versions, executor, tmp_path):
    with pytest.raises(UserError, match=message):
        recipe = recipe_for(tmp_path, versions / "audio", **LATER | keys)
        build_dataset(recipe, tmp_path / "out", executor, Dataset(versions / "v2"))


def test_damage_is_not_copied_and_a_stopped_build_continues(versions, executor, tmp_path):
    old = Dataset(shutil.copytree(versions / "v2", tmp_path / "v2"))
    recipe, shard = recipe_for(tmp_path, versions / "audio", seed=2, **LATER), old.folder / "test/test-000001.tar"
    data = shard.read_bytes()
    shard.write_bytes(data[:-1] + b"x")
    with pytest.raises(UserError, match=r"test-000001\.tar is damaged"):
        build_dataset(recipe, tmp_path / "v3", executor, old)
    shard.write_bytes(data)
    assert build_dataset(recipe, tmp_path / "v3", executor, old)[1].tally.kept_shards
    assert_same_files(tmp_path / "v3", versions / "v3")
    assert build_dataset(recipe, tmp_path / "v3", executor, old)[1] is None


def test_other_encoders_leave_a_frozen_split_as_it_is(light_dataset, corpus, executor, tmp_path):
    sources = [source("speech"), source("noise"), source("rir")]
    keys = {"sources": sources, "mix": {"reverb_probability": 0}, "splits": {"frozen": ["test"]}}
    embeddings = {"semantic": LIGHT_ENCODERS["semantic"] | {"storage": "uint8"}, "speaker": None}
    recipe = recipe_for(tmp_path, corpus, embeddings=embeddings, **keys)
    dataset = build_dataset(recipe, tmp_path / "out", executor, light_dataset)[0]
    assert_same_files(dataset.folder / "test", light_dataset.folder / "test")
    assert dataset.fields("test") == ["noisy", "clean", "json"] and "semantic" in dataset.fields("train")
    with pytest.raises(UserError, match=r"no field semantic.* It is frozen"):
        dataset.sample(dataset.index("test")["key"][0].as_py(), ["semantic"])
    assert "frozen_test" in (dataset.folder / "README.md").read_text()


def test_a_split_of_format_3_is_frozen(released_dataset, corpus, executor, tmp_path):
    old = Dataset(released_dataset(3))
    recipe = recipe_for(tmp_path, corpus, seed=7, splits={"frozen": ["test"]})
    dataset = build_dataset(recipe, tmp_path / "out", executor, old)[0]
    assert_same_files(dataset.folder / "test", old.folder / "test")
    [summary] = audit_datasets([dataset], map_here).datasets
    assert summary["splits"]["test"]["snr_convolved"]
    # That release mixed its float RIRs as they were, and today's from the clip store.
    with pytest.raises(UserError, match="an earlier release mixed them"):
        remake_split(recipe, tmp_path / "again", executor, publish(dataset, tmp_path / "records"), "test")


def test_a_split_is_made_again_from_the_records_and_its_own_sources(versions, command, tmp_path):
    records, root = publish(Dataset(versions / "v3"), tmp_path / "records"), tmp_path / "elsewhere"
    shutil.copytree(versions / "own", root)
    (root / "speech/s0/0.txt").unlink()
    (root / "speech/s1").rename(root / "speech/renamed")
    absent = source("more", "speech")
    recipe = write_recipe(tmp_path / "r.yaml", root, seed=2, **LATER | {"sources": [*LATER["sources"], absent]})
    arguments = "build", recipe, "--out", tmp_path / "out", "--reuse", records.folder, "--split"
    done = command(*arguments, "test")
    assert "test (frozen): yes. Its shards are the same, byte for byte." in done.stdout, done.stderr
    assert_same_files(tmp_path / "out/test", versions / "v1/test")
    assert Dataset(tmp_path / "out").splits == ["test"]
    assert "Nothing was written" in command(*arguments, "test").stdout
    assert "another --split" in command(*arguments, "valid").stderr
    assert "has no split tset" in command(*arguments, "tset").stderr
    assert "as --reuse" in command(*arguments[:4], "--split", "test").stderr


def test_a_split_with_embeddings_is_made_again(light_dataset, corpus, executor, tiny_run, command, tmp_path):
    recipe = recipe_for(tmp_path, corpus, embeddings=LIGHT_ENCODERS)
    again = remake_split(recipe, tmp_path / "out", executor, publish(light_dataset, tmp_path / "records"), "test")[0]
    assert_same_files(again.folder / "test", light_dataset.folder / "test")
    # That result's own records and card are what the manual says to publish.
    (tmp_path / "card.yaml").write_text((again.folder / "README.md").read_text().split("```yaml\n")[1].split("```")[0])
    published = publish(again, tmp_path / "published")
    remake_split(load_recipe(tmp_path / "card.yaml"), tmp_path / "theirs", executor, published, "test")
    assert_same_files(tmp_path / "theirs/test", light_dataset.folder / "test")
    done = command("evaluate", tiny_run, "--data", again.folder, "--out", tmp_path / "scores", "--metrics", "si_sdr")
    assert done.returncode == 0, done.stderr


def test_an_official_test_set_is_frozen_and_made_again(corpus, executor, tmp_path):
    root, rows = shutil.copytree(corpus, tmp_path / "audio"), ["noisy,clean,speaker,test_set,age"]
    for number in range(2):
        write(root / f"clean{number}.flac", speech := clean_voice(2, 700 + number))
        write(root / f"noisy{number}.flac", speech + hiss(2, 700 + number) / 4)
        rows.append(f"noisy{number}.flac,clean{number}.flac,speech:s{number},official,2{number}")
    (root / "given.csv").write_text("\n".join(rows))
    mixed = [source("speech"), source("noise"), source("rir")]
    sources = [*mixed, source("given", "pairs", corpus="table", path="given.csv")]
    recipe = recipe_for(tmp_path, root, sources=sources, splits={"frozen": ["official"]})
    first = build_dataset(recipe, tmp_path / "v1", executor)[0]
    write(root / "noise/within/a.flac", hiss(2, 700))
    second = build_dataset(recipe_for(tmp_path, root, sources=mixed), tmp_path / "v2", executor, first)[0]
    assert second.test_sets == ["official"]
    speech = [f"speech/s{speaker}/{take}.flac" for speaker in range(2) for take in range(2)]
    assert list(second.description.skipped["leaks_into_frozen"].files) == ["noise/within/a.flac", *speech]
    remake_split(recipe, tmp_path / "again", executor, publish(second, tmp_path / "records"), "official")
    for name in ("v2", "again"):
        assert_same_files(tmp_path / name / "official", first.folder / "official")


def test_a_mismatch_names_the_samples_and_the_cause(versions, executor, tmp_path):
    records, root = publish(Dataset(versions / "v3"), tmp_path / "records"), tmp_path / "audio"
    recipe = recipe_for(tmp_path, shutil.copytree(versions / "own", root), **LATER)
    key = min(row["key"] for row in records.index("test").to_pylist() if row["path"] == "s0/0.flac")
    write(root / "speech/s0/0.flac", clean_voice(2, 5))
    with pytest.raises(UserError, match=rf"(?s)speech/s0/0\.flac has other bytes.*2 samples, such as {key}"):
        remake_split(recipe, tmp_path / "out", executor, records, "test")
    shutil.copy(versions / "own/speech/s0/0.flac", root / "speech/s0")

    # As if another release had mixed it a little differently.
    values = description_of(records)
    values["frozen"]["test"]["recipe"]["mix"]["level_dbfs"] = [-35, -16]
    values["frozen"]["test"]["libraries"]["soxr"] = "0.1"
    (records.folder / "dataset.json").write_bytes(encode_json(with_checksum(values)))
    with pytest.raises(UserError, match=r"not have the recorded audio: \w{16} \(speech/s.*libraries.*soxr 0\.1 \(here"):
        remake_split(recipe, tmp_path / "other", executor, Dataset(records.folder), "test")
    assert not (tmp_path / "other/dataset.json").exists()
