"""The audit's own convolution, on samples whose shards alone cannot show their SNR."""

import gzip
import json
import shutil
import uuid

import fsspec
import numpy as np
import pytest
from encoded import encode
from rewriting import rewrite_records, rewrite_shard

from noisemill.pipeline.audit import room_check
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.folder import Dataset
from support import RATE, hiss, impulses, map_here, recipe_for, source, voice, write, write_corpus, write_recipe

SIMULATED = {"name": "sim", "role": "rir", "corpus": "shoebox", "rooms": 3, "rt60_s": [0.2, 0.3]}
SHARD = "test/test-000000.tar"


@pytest.fixture(scope="module")
def built(executor, tmp_path_factory):
    """Every sample is in a room. Those of `test` are few enough that all are chosen."""
    root = write_corpus(tmp_path_factory.mktemp("rooms") / "audio")
    write(root / "speech/s0/long.flac", voice(9, 500, 44100) + 0.05, 44100)
    recipe = recipe_for(
        root.parent,
        root,
        sources=[source("speech"), source("noise"), source("rir"), SIMULATED],
        mix={"reverb_probability": 1, "max_seconds": 3, "copies": 4, "noises": [1, 3], "snr_db": [-20, 40]}
        | {"level_dbfs": [-50, -15], "snr_over": "active_both"},
        splits={
            "pin": {"train": ["speech:s0"]},
            "mix": {
                "valid": {"target": "early", "snr_over": "active_speech"},
                "test": {"copies": 1, "snr_db": [0, 10], "level_dbfs": -25, "snr_over": "sample"},
            },
        },
    )
    return build_dataset(recipe, root.parent / "dataset", executor)[0].folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy")


def audit(folder):
    return audit_datasets([Dataset(folder)], map_here)


def convolved(report):
    return sum(split["snr_convolved"] for split in report["datasets"][0]["splits"].values())


def test_a_build_checks_a_seeded_few_and_every_sample_would_pass(folder, monkeypatch):
    stored = json.loads((folder / "audit.json").read_bytes())
    assert (
        audit(folder).as_json(with_folders=False) == stored
        and convolved(stored) == 10
        and "room" not in " ".join(stored["unproved"])
    )
    assert "that of 10 more, in rooms" in (folder / "report.html").read_text()
    monkeypatch.setattr(room_check, "ONE_IN", 1)
    monkeypatch.setattr(room_check, "MOST", 1000)
    report = audit(folder)
    assert report.problems == [] and convolved(report.as_json()) == len(Dataset(folder).index()) > 50


def another_room(sample):
    room = sample["json"]["rir"]
    room.update(source="rir", path="delayed/a.wav" if room["path"] != "delayed/a.wav" else "echoing/a.wav")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sample: sample["json"].update(snr_db=sample["json"]["snr_db"] + 0.2), "its SNR in its room is"),
        (lambda sample: sample["json"].update(snr_db=sample["json"]["snr_db"] - 0.2), "its SNR in its room is"),
        (another_room, "its input is not its speech through rir/"),
        (lambda sample: sample["json"]["noises"][0].update(offset_s=0.0123), "with the noises that it names"),
        (lambda sample: sample["json"]["rir"].update(path="none.wav"), "none.wav, which the manifests do not list"),
    ],
)
def test_a_wrong_label_is_caught(folder, change, message):
    key = rewrite_shard(folder, SHARD, change)
    [problem] = audit(folder).problems
    assert (problem.check, problem.shard) == ("levels", SHARD) and key in problem.message and message in problem.message


def test_sources_that_are_gone_or_changed_are_said_to_be_and_fail_nothing(built, folder):
    speech = built.parent / "audio/speech"
    kept = speech.rename(built.parent / "kept")
    try:
        reports = [audit(folder)]
        for number, path in enumerate(shutil.copytree(kept, speech).rglob("*.flac")):
            write(path, voice(2, 900 + number)) if number % 2 else path.write_bytes(b"no audio")
        reports.append(audit(folder))
    finally:
        shutil.rmtree(speech, ignore_errors=True)
        kept.rename(speech)
    for report in reports:
        assert report.is_sound and convolved(report.as_json()) == 0
        assert "not checked for 10 of the 10 chosen, since source files such as speech/" in report.unproved[0]


def test_an_older_format_says_that_it_was_not_checked(folder):
    report = audit(rewrite_records(folder, lambda description: description.update(format_version=2)))
    assert report.is_sound and "room was not checked: format 2" in report.unproved[0]


def test_a_recording_that_is_no_local_file_is_not_opened(built, folder):
    audio, url = str(built.parent / "audio"), f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(audio, url, recursive=True)
    for path in folder.glob("manifests/*_cuts.jsonl.gz"):
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(audio.encode(), url.encode())))
    report = audit(rewrite_records(folder))
    assert report.is_sound and "not checked for 10 of the 10 chosen" in report.unproved[0]


@pytest.mark.parametrize("seed", range(8))
def test_the_fit_finds_any_delay_and_gain_under_loud_noise(seed):
    rng = np.random.default_rng(seed)
    speech, noises = voice(1, seed), [np.cumsum(hiss(1, seed)), voice(1, 100 + seed)]
    rir = impulses({300: 1}) + hiss(0.15, seed) * np.exp(-np.arange(2400) / 400)
    reverberant = rng.uniform(-2, 2) * np.convolve(speech, rir)[rng.integers(len(rir)) :][:RATE]
    found, unexplained = room_check.fit_room(reverberant + 30 * sum(noises) + 0.3, speech, rir, noises)
    np.testing.assert_allclose(found, reverberant, atol=1e-8)
    assert unexplained < 1e-16


def test_a_wrong_label_is_caught_on_a_part_of_a_file_and_at_a_url(build, tmp_path):
    write(tmp_path / "call.wav", voice(6, 600))
    rows = "".join(f"call.wav,{number},{2 * number},1.5\n" for number in range(3))
    (tmp_path / "turns.csv").write_text(f"path,speaker,offset_s,duration_s\n{rows}")
    sources = [source("speech", corpus="table", path=str(tmp_path / "turns.csv")), source("noise"), SIMULATED]
    folder, url = build(sources=sources, mix={"reverb_probability": 1}).folder, f"memory://{uuid.uuid4().hex}"
    rewrite_shard(folder, SHARD, lambda sample: sample["json"].update(snr_db=sample["json"]["snr_db"] + 1))
    fsspec.filesystem("memory").put(str(folder), url, recursive=True)
    for report in (audit(folder), audit(url)):
        [problem] = report.problems
        assert "its SNR in its room is" in problem.message and convolved(report.as_json()) == 3


def test_sources_whose_decoder_draws_noise_are_read_as_the_build_read_them(build, tmp_path, monkeypatch):
    """AC-3 and AAC fill bands with random numbers, which depend on where decoding began."""
    root = tmp_path / "audio"
    sounds = {"speech/a": voice(30, 1, 48000), "noise/short": hiss(14, 2, 48000), "noise/long": hiss(20, 3, 48000)}
    for name, audio in sounds.items():
        (root / name).mkdir(parents=True)
        (root / name / "a.ac3").write_bytes(encode(audio, "ac3", "ac3", 48000))
    write(root / "rir/hall/a.wav", impulses({60: 0.9, 900: 0.4}), subtype="FLOAT")
    monkeypatch.setattr(room_check, "FEWEST", 64)
    mix = {"reverb_probability": 1, "max_seconds": 3, "noises": 2}
    folder = build(root, mix=mix, splits={"fractions": {"train": 1}}).folder
    assert convolved(json.loads((folder / "audit.json").read_bytes())) >= 10


@pytest.mark.slow
def test_format_3_which_sought_in_such_sources_does_not_fail_for_it(released_3, tmp_path, monkeypatch):
    for name, audio in {"speech/a": voice(30, 1, 48000), "noise/long": hiss(40, 3, 48000)}.items():
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.ac3").write_bytes(encode(audio, "ac3", "ac3", 48000))
    write(tmp_path / "rir/hall/a.wav", impulses({60: 0.9, 900: 0.4}), subtype="FLOAT")
    keys = {"mix": {"reverb_probability": 1, "max_seconds": 3}, "splits": {"fractions": {"train": 1}}}
    released_3("build", write_recipe(tmp_path / "r.yaml", tmp_path, **keys), "--out", tmp_path / "old", "--workers", 1)
    monkeypatch.setattr(room_check, "FEWEST", 64)
    assert audit(tmp_path / "old").is_sound
    assert not audit(rewrite_records(tmp_path / "old", lambda values: values.update(format_version=4))).is_sound
