"""Every command that speaks of leaks gives one answer."""

import json
import shutil
import uuid
import warnings
from contextlib import nullcontext
from random import Random
from types import SimpleNamespace

import fsspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import soundfile
from rewriting import rewrite_records
from scipy.signal import lfilter

from noisemill.common.errors import UserError
from noisemill.pipeline import Dataset, diff
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.executor import ray_executor
from noisemill.recipes.corpora.folder import audio_files
from noisemill.training import api, check
from noisemill.training.evaluation.checks.leakage import check_run
from noisemill.training.evaluation.inputs.clips import Splits
from noisemill.training.evaluation.systems.naming import System
from noisemill.training.loader.opening import open_datasets
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.data_checks import checked_datasets
from noisemill.training.trainer.job import Job
from support import HERE, RATE, hiss, map_here, recipe_for, source, write

pytestmark = pytest.mark.slow

PLAIN = "model.semantic=null", "model.speaker=null"
FRACTIONS = {"train": 0.7, "test": 0.3}


def speech(person, take, seconds=8):
    """One person's timbre, and no waveform in common with another take."""
    timbre, rng = np.random.default_rng(person).normal(size=24), np.random.default_rng([person, take])
    swell = 0.1 + np.sin(2 * np.pi * 1.7 * np.arange(seconds * RATE) / RATE) ** 2
    audio = lfilter(timbre, 1, rng.normal(size=seconds * RATE) * swell)
    return 0.4 * audio / np.abs(audio).max()


def room(seed):
    return np.concatenate([[0.9], hiss(0.25, seed) * np.exp(-np.arange(RATE // 4) / 400)])


def write_sources(root, names, first):
    """Three groups of each kind to train on and one to test, with ids and sounds from `first` on."""
    for number in range(first, first + 4):
        for take in range(2):
            write(root / f"speech/p{number}/{take}.flac", speech(number, take))
        write(root / f"noise/n{number}/a.wav", hiss(6, number))
        write(root / f"rir/r{number}/a.wav", room(number), subtype="FLOAT")
    sources = [source(name, role, path=role) for name, role in zip(names, ("speech", "noise", "rir"), strict=True)]
    pin = {
        split: [f"{name}:{letter}{first + n}" for name, letter in zip(names, "pnr", strict=True) for n in numbers]
        for split, numbers in (("train", range(3)), ("test", [3]))
    }
    return {"sources": sources, "splits": {"fractions": FRACTIONS, "pin": pin}, "mix": {"max_seconds": 9}}


@pytest.fixture
def build(executor, monkeypatch):
    """Without a report, which would take most of the time."""
    monkeypatch.setattr("noisemill.pipeline.building.dataset_writer._write_report", lambda *_: None)
    return lambda folder, keys: (
        build_dataset(recipe_for(folder, folder / "audio", **keys), folder / "data", executor)[0].folder
    )


@pytest.fixture
def first(made_once, build, fit):
    def fill(folder):
        fit(build(folder, write_sources(folder / "audio", ("talk", "din", "hall"), 0)), folder / "run", *PLAIN)

    folder = made_once("leaks", fill)
    return SimpleNamespace(**{name: folder / name for name in ("audio", "data", "run")}, recipe=folder / "recipe.yaml")


@pytest.fixture
def no_new_ray(here, monkeypatch):
    """No other process sees a `memory://` URL."""
    monkeypatch.setattr(type(here), "map", staticmethod(map_here))
    monkeypatch.setattr(ray_executor, "open_executor", lambda *_: nullcontext(here))


def second_version(folder, plant, rng):
    """An unrelated corpus, but for one thing in its test split. Returns its keys, and the group that leaks."""
    audio, trained, start = folder / "audio", rng.randrange(3), rng.randrange(RATE)
    keys = write_sources(audio, ("talk" if plant == "name" else "talk2027", "din2", "hall2"), 10)
    space, gain = keys["sources"][0]["name"], rng.uniform(0.3, 0.9)
    if plant in ("pair's noise", "unknown noise"):
        write(audio / "clean.wav", clean := speech(20, 0, 4))
        write(audio / "noisy.wav", gain * (clean + 0.3 * hiss(6, trained)[start : start + 4 * RATE]))
        reference = "clean.wav" * (plant == "pair's noise")
        (audio / "pairs.csv").write_text(f"path,clean,speaker,test_set\nnoisy.wav,{reference},x,given\n")
        keys["sources"].append({"name": "given", "role": "pairs", "corpus": "table", "path": "pairs.csv"})
        return keys, "given:unlabelled"
    for number in range(40, 56) if "voice" in plant else ():  # Among a few speakers, no likeness stands out.
        write(audio / f"speech/p{number}/0.flac", speech(number, 0, 4))
    path, takes = {
        "none": ("speech/x/{}.flac", [speech(20, 0)]),
        "held-out audio": ("speech/x/{}.flac", [speech(3, 0)]),
        "bytes": ("speech/x/{}.flac", [speech(trained, 0)]),
        "converted": ("speech/x/{}.wav", [gain * speech(trained, 1)[start : 5 * RATE]]),
        "noise as speech": ("speech/x/{}.flac", [gain * hiss(6, trained)]),
        "speech as noise": ("noise/x/{}.wav", [gain * speech(trained, 0)[start:]]),
        "room": ("rir/x/{}.flac", [gain * room(trained)]),
        "name": (f"speech/p{trained}/{{}}.flac", [speech(20, 0)]),
        "voice": ("speech/x/{}.flac", [speech(trained, take) for take in (5, 6)]),
        "voice and id": (f"speech/p{trained}/{{}}.flac", [speech(trained, take) for take in (5, 6)]),
        "id": (f"speech/p{trained}/{{}}.flac", [speech(20, 0)]),
    }[plant]
    for number, take in enumerate(takes):
        write(audio / path.format(f"t{number}"), take)
    role, name, _ = path.split("/")
    keys["splits"]["pin"]["test"].append(
        group := f"{ {'speech': space, 'noise': 'din2', 'rir': 'hall2'}[role] }:{name}"
    )
    return keys, group


def answer_of(call):
    """Of a caller that refuses a leak, and returns or warns of its doubts."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            said = [call(), *(warning.message for warning in caught)]
    except UserError as error:
        assert "`noisemill check` lists them" in str(error)
        return "leak"
    return "doubt" if "is not ruled out" in str(said) else "none"


PLANTS = {
    "none": ("none", None),
    "held-out audio": ("none", None),
    "bytes": ("leak", "bytes"),
    "converted": ("leak", "fingerprint"),
    "noise as speech": ("leak", "fingerprint"),
    "speech as noise": ("leak", "fingerprint"),
    "room": ("leak", "fingerprint"),
    "name": ("leak", "name"),
    "voice": ("doubt", None),
    "voice and id": ("leak", "voice"),
    "pair's noise": ("leak", "pair_noise"),
    "id": ("doubt", None),
    "unknown noise": ("doubt", None),
}


@pytest.mark.parametrize("plant", PLANTS)
def test_all_six_callers_agree_on_what_is_planted(first, build, tmp_path, plant):
    keys, group = second_version(tmp_path, plant, Random(plant))
    second, (expected, evidence) = build(tmp_path, keys), PLANTS[plant]
    verdict, audit = check(first.data, second), audit_datasets([Dataset(first.data), Dataset(second)], map_here)
    config = load_config(first.run / "config.yaml")
    scoring = diff(first.data, second)["scoring"]["old_model_on_new"]
    assert scoring == diff(second, first.data)["scoring"]["new_model_on_old"]
    answers = {
        "check": verdict.answer,
        "diff": {"no": "leak", "unproved": "doubt", "yes": "none"}[scoring["answer"]],
        "audit": answer_of(lambda: audit.unproved) if audit.is_sound else "leak",
        "blend": answer_of(lambda: open_datasets({first.data: 1, second: 1})),
        "--init-from": answer_of(lambda: checked_datasets(Job(config, second, tmp_path / "run", first.run))),
        "evaluate": answer_of(lambda: check_run(System("ours", first.run), Splits(second), HERE)),
    }
    assert answers == dict.fromkeys(answers, expected)
    leaks = [(leak.group, leak.by) for split in verdict.splits.values() for leak in split.leaks]
    assert leaks == [(group, evidence)] * bool(evidence) and check(first.run, second) == verdict


def test_a_run_does_not_start_from_weights_that_know_its_held_out_groups(first, build, command, tmp_path):
    second, out = build(tmp_path, second_version(tmp_path, "converted", Random(0))[0]), tmp_path / "run"
    result = command("train", first.run / "config.yaml", "--data", second, "--out", out, "--init-from", first.run)
    assert result.returncode == 2 and "such as the speaker talk2027:x" in result.stderr and not out.exists()


def test_renumbered_speakers_keep_their_splits_and_may_be_scored(first, executor, tmp_path):
    keys = write_sources(audio := tmp_path / "audio", ("talk", "din", "hall"), 0)
    for old, new in (("p0", "spare"), ("p3", "p0"), ("spare", "p3")):
        (audio / "speech" / old).rename(audio / "speech" / new)
    recipe = recipe_for(tmp_path, audio, **keys | {"splits": {"fractions": FRACTIONS}})
    second = build_dataset(recipe, tmp_path / "data", executor, Dataset(first.data))[0]
    assert ("speaker", "talk:p0", "test") in second.groups()
    assert [scoring["answer"] for scoring in diff(first.data, second.folder)["scoring"].values()] == ["yes", "yes"]
    assert check_run(System("ours", first.run), Splits(second.folder), HERE) == []


def test_check_takes_any_two_and_names_the_files(first, command, no_new_ray, tmp_path):
    write(tmp_path / "theirs/a_1.wav", 0.5 * speech(1, 0)[RATE:])
    write(tmp_path / "theirs/a_2.wav", speech(30, 0))
    shutil.copy(first.audio / "noise/n0/a.wav", tmp_path / "theirs/b_1.wav")
    (tmp_path / "theirs/notes.txt").write_text("No audio.")
    data = shutil.copytree(first.data, tmp_path / "data", ignore=shutil.ignore_patterns("*.tar", "_cache"))
    url, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    for name, folder in {"data": data, "run": first.run, "theirs": tmp_path / "theirs", "audio": first.audio}.items():
        memory.put(str(folder), f"{url}/{name}", recursive=True)
    memory.pipe(f"{url}/recipe.yaml", first.recipe.read_text().replace(str(first.audio), "audio").encode())
    copies = [["talk/p1/0.flac", "held-out/a_1.wav"], ["din/n0/a.wav", "held-out/b_1.wav"]]
    local = [(trained, tmp_path / "theirs") for trained in (data, first.run, first.recipe)]
    for pair in (*local, *((f"{url}/{name}", f"{url}/theirs") for name in ("data", "run", "recipe.yaml"))):
        result = command("check", *pair, "--json")
        leaks = json.loads(result.stdout)["splits"]["all"]["leaks"]
        assert result.returncode == 1 and [files for leak in leaks for files in leak["files"]] == copies
    shown = command("check", first.audio / "speech", tmp_path / "theirs")
    assert shown.returncode == 1 and "held-out/a_1.wav: trained/p1/0.flac" in shown.stdout
    for held_out in (data, first.run, first.recipe):
        result = command("check", data, held_out)
        assert (result.returncode, result.stdout) == (0, "test: No leak.\n")
    assert check(first.audio / "speech", data).splits["test"].leaks[0].group == "talk:p3"


def test_check_says_what_it_could_not_compare(first, command, no_new_ray, tmp_path):
    write(tmp_path / "theirs/a.wav", speech(30, 0))
    (tmp_path / "theirs/b.wav").write_bytes(b"RIFF and no more")
    result = command("check", first.data, tmp_path / "theirs")
    assert result.returncode == 0 and "not ruled out" in result.stdout and "such as b.wav" in result.stdout
    shutil.copy(first.run / "model.safetensors", tmp_path)
    assert check(tmp_path / "model.safetensors", first.data).answer == "doubt"
    (tmp_path / "empty").mkdir()
    for name, message in (("empty", "holds no audio"), ("nowhere", "is not there")):
        result = command("check", first.data, tmp_path / name)
        assert result.returncode == 2 and message in result.stderr


def test_enhanced_files_are_checked_where_their_run_is_known(first, no_new_ray, blank_spectrograms, tmp_path):
    def score(name, *trained_on):
        files = {side: tmp_path / name / side for side in ("clean", "noisy")}
        options = {"estimates": f"ours={tmp_path / name / 'enhanced'}", "metrics": "si_sdr", "trained_on": trained_on}
        return " ".join(api.evaluate(out=tmp_path / uuid.uuid4().hex, **files, **options).notes)

    run = shutil.copytree(first.run, tmp_path / "run")
    for name, (person, noise) in {"fresh": (30, 30), "speech": (0, 30), "noise": (30, 1)}.items():
        write(tmp_path / name / "clean/a.wav", clean := speech(person, 0)[: 3 * RATE])
        write(tmp_path / name / "noisy/a.wav", clean + 0.2 * hiss(6, noise)[RATE : 4 * RATE])
        api.enhance(run, tmp_path / name / "noisy", tmp_path / name / "enhanced", steps=1, progress=False)
    assert "not checked" not in (notes := score("fresh")) and "Passed over" not in notes
    for name, evidence in (("speech", "the same recording\\."), ("noise", "noisy side less its clean one")):
        with pytest.raises(UserError, match=evidence):
            score(name)
    shutil.rmtree(run)
    assert "ours was not checked for leaks" in score("speech")
    with pytest.raises(UserError, match="talk:p0"):
        score("speech", f"ours={first.data}")
    assert "not checked" not in score("fresh", f"ours={first.data}")
    with pytest.raises(UserError, match=r"the name of a system \(ours\)"):
        score("fresh", f"theirs={first.data}")


def test_estimates_of_a_dataset_are_checked_against_what_they_are_said_to_have_trained_on(
    first, command, no_new_ray, blank_spectrograms, tmp_path
):
    for key in Dataset(first.data).index("test")["key"].to_pylist():
        write(tmp_path / f"theirs/{key}.wav", Dataset(first.data).sample(key)["noisy"])
    words = "evaluate", "--data", first.data, "--estimate", tmp_path / "theirs", "--metrics", "si_sdr"
    result = command(*words, "--out", tmp_path / "out", "--trained-on", f"theirs={first.audio / 'speech'}")
    assert result.returncode == 2 and "the speaker talk:p3" in result.stderr
    result = command(*words, "--out", tmp_path / "out")
    assert result.returncode == 0 and "theirs was not checked for leaks" in result.stdout


def test_the_audit_holds_the_table_against_the_shards(first, tmp_path):
    path = shutil.copytree(first.data, tmp_path / "data") / "manifests/recordings.parquet"
    pq.write_table(pq.read_table(path).filter(pc.field("name") != "talk/p1/0.flac"), path)
    [problem] = audit_datasets([Dataset(rewrite_records(tmp_path / "data"))], map_here).problems
    assert problem.message == "manifests/recordings.parquet does not give talk/p1/0.flac to train"


def test_the_real_campplus_knows_a_trained_person_in_a_folder_of_other_recordings(
    build, command, real_audio, real_campplus, tmp_path
):
    def seconds(files):
        return sum(soundfile.info(file).duration for file in files)

    people = sorted(map(audio_files, sorted((real_audio / "speech").iterdir())), key=seconds, reverse=True)[:9]
    for number, files in enumerate(people):
        places = (
            ["audio/speech/a", "theirs/alias"]
            if number == 0
            else ["theirs/new"]
            if number == 1
            else [f"audio/speech/p{number}"]
        )
        for turn, file in enumerate(files):
            (folder := tmp_path / places[turn % len(places)]).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{turn}{file.suffix}")
    write(tmp_path / "audio/noise/a.wav", hiss(3))
    voices = {"encoder": "campplus", "model": str(shutil.copytree(real_campplus, tmp_path / "weights"))}
    splits = {"fractions": {"train": 1}, "voices": voices}
    data = build(tmp_path, {"sources": [source("speech"), source("noise")], "splits": splits})
    verdict = json.loads(command("check", data, tmp_path / "theirs", "--json").stdout)["splits"]["all"]
    leaks = [(leak["group"], leak["trained_group"], leak["by"]) for leak in verdict["leaks"]]
    assert leaks == [("held-out:alias", "speech:a", "voice")] and not verdict["notes"] and not verdict["doubts"]
    shutil.rmtree(tmp_path / "weights")
    assert "The speaker encoder could not be had" in command("check", data, tmp_path / "theirs").stdout
