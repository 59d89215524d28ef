"""Each fault is planted in a copy of a sound dataset. Most are resealed, so that only the samples give them away."""

import json
import shutil
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rewriting import rewrite_records, rewrite_shard

from noisemill.cli.commands import audit as audit_command
from noisemill.common.errors import UserError
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.storage.shards import INDEX_SCHEMA
from noisemill.pipeline.executor import ray_executor
from noisemill.recipes.corpora.folder import audio_files
from support import RATE, hiss, map_here, read_samples, source, voice, write, write_corpus

SHARD = "test/test-000000.tar"


@pytest.fixture
def folder(light_dataset, tmp_path):
    return shutil.copytree(light_dataset.folder, tmp_path / "copy")


def audit(*folders):
    return audit_datasets([Dataset(folder) for folder in folders], map_here)


def problems(*folders):
    return "\n".join(f"{problem.check}: {problem}" for problem in audit(*folders).problems)


def reseal(folder, change, choose=lambda sample: True):
    return rewrite_shard(folder, SHARD, change, choose)


@pytest.fixture(scope="module")
def trained(light_dataset):
    return next(sample["json"] for sample in read_samples(light_dataset.folder, "train") if sample["json"]["rir"])


def test_a_build_is_sound_and_says_so(folder):
    reseal(folder, lambda sample: None)
    report = audit(folder)
    assert report.is_sound and not report.shared
    assert report.as_json(with_folders=False) == json.loads((folder / "audit.json").read_text())
    counts = report.datasets[0]["splits"].values()
    assert sum(split["samples"] for split in counts) == 80 > sum(split["snr_checked"] for split in counts) > 30


@pytest.mark.parametrize("kind", ["speaker", "noise", "room", "positive's noise", "second noise"])
def test_a_leak_is_named(folder, trained, kind):
    group = {"speaker": trained["speaker"], "room": trained["rir"]["group"]}.get(kind, trained["noises"][0]["group"])
    plant = {
        "speaker": lambda metadata: metadata.update(speaker=group),
        "noise": lambda metadata: metadata["noises"][0].update(group=group),
        "room": lambda metadata: metadata.update(rir={**trained["rir"], "content": "other"}),
        "positive's noise": lambda metadata: metadata["positives"][1]["noises"][0].update(group=group),
        "second noise": lambda metadata: metadata["noises"].append({"group": group}),
    }
    key = reseal(folder, lambda sample: plant[kind](sample["json"]))
    with (folder / "splits.csv").open("a") as file:
        file.write(f"{kind.split()[-1]},{group},test\n")
    rewrite_records(folder)
    [line] = [line for line in problems(folder).splitlines() if line.startswith("overlap")]
    assert f"the {kind.split()[-1]} {group} is in train" in line and f"in test (sample {key})" in line


def test_a_leak_under_another_name(folder, trained):
    key = reseal(folder, lambda sample: sample["json"]["noises"][0].update(content=trained["noises"][0]["content"]))
    assert f"in test (sample {key}) are the same file" in problems(folder)
    tested = read_samples(folder, "test")[0]["json"]["speaker"]
    join = {"groups": [trained["speaker"], tested], "reason": "declared", "files": []}
    rewrite_records(folder, lambda description: description["joins"].append(join))
    assert f"as the speaker {tested} in test" in problems(folder)


def claim(**distortion):
    return lambda sample: sample["json"]["distortions"].append(distortion)


def set_item(array, value):
    array[0] = value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sample: sample["json"]["negatives"][0].update(speaker=sample["json"]["speaker"]), "its own speaker"),
        (lambda sample: sample["json"]["negatives"][0].update(key=sample["json"]["key"]), "but that sample is of"),
        (lambda sample: sample["json"]["negatives"][0].update(key="0" * 16), "which is not in test"),
        (lambda sample: set_item(sample["negatives"], sample["positives"][0]), "is its own embedding"),
        (lambda sample: set_item(sample["negatives"], 0.5), "different embeddings of one negative"),
        (lambda sample: sample["json"]["positives"].pop(), "lists 1 positives, not 2"),
        (lambda sample: set_item(sample["semantic"], np.inf), "semantic holds values that are not finite"),
        (lambda sample: sample.update(semantic=sample["semantic"][:-9]), "semantic is float16"),
        (lambda sample: sample.update(speaker=sample["speaker"].astype(np.float64)), "speaker is float64"),
        (lambda sample: sample.pop("positives"), "its members are"),
        (lambda sample: sample.update(clean=sample["clean"][:-1]), "length of clean"),
        (lambda sample: sample["json"].update(snr_db=sample["json"]["snr_db"] + 0.2), "its SNR is"),
        (lambda sample: sample["json"].update(level_dbfs=-3), "its level is"),
        (
            lambda sample: sample["json"].update(snr_over="active_speech", snr_db=sample["json"]["snr_db"] - 1),
            "its SNR is",
        ),
        (claim(kind="packet_loss", lost=[[320, 640]]), "ends with packet_loss, but it has sound in samples 320 to 640"),
        (claim(kind="clipping", clipped_samples=50), "samples are at its limits, not 50"),
        (claim(kind="band_limit", bandwidth_hz=4000), "ends with band_limit, but it has sound above 4000 Hz"),
    ],
)
def test_a_wrong_sample_is_named(folder, change, message):
    key = reseal(folder, change, lambda sample: sample["json"]["rir"] is None)
    assert any(key in line and message in line for line in problems(folder).splitlines())


@pytest.mark.parametrize("share", [0.0001, 0.1, 0.5, 0.93, 0.99999])
def test_a_flipped_bit(folder, share):
    data = bytearray((folder / SHARD).read_bytes())
    data[int(share * len(data))] ^= 4
    (folder / SHARD).write_bytes(data)
    assert f"{SHARD}: no longer has the SHA-256" in problems(folder)


def test_a_shard_cut_at_a_member_boundary(folder):
    with tarfile.open(folder / SHARD) as archive:
        offset = archive.getmembers()[-7].offset
    (folder / SHARD).write_bytes((folder / SHARD).read_bytes()[:offset])
    assert f"{SHARD}: holds 17 samples, and 18 were written" in problems(folder)


def test_missing_and_stray_shards(folder):
    (folder / SHARD).rename(folder / "train/extra.tar")
    assert f"{SHARD}: is missing" in problems(folder) and "train/extra.tar: is not one of" in problems(folder)
    rewrite_records(
        folder,
        lambda description: description.update(
            shards=[listed for listed in description["shards"] if listed["path"] != SHARD]
        ),
    )
    assert "the shards of test are listed with 2 of its 20 samples" in problems(folder)


def test_an_index_that_lies(folder):
    rows = pq.read_table(folder / "index.parquet").to_pylist()
    rows[3]["byte_offset"] += 512
    pq.write_table(pa.Table.from_pylist(rows, INDEX_SCHEMA), folder / "index.parquet")
    assert f"sample {rows[3]['key']}: its byte_offset is" in problems(rewrite_records(folder))


@pytest.mark.slow
def test_training_is_checked_against_other_datasets(build, light_dataset, folder, trained, tmp_path):
    assert audit(light_dataset.folder, folder).is_sound
    other = build(out=tmp_path / "other", splits={"pin": {"valid": [trained["speaker"]]}}).folder
    assert audit(other).is_sound
    assert f"the speaker {trained['speaker']} is in {folder}/train" in problems(other, folder)
    name = trained["speaker"].replace("speech", "renamed")
    renamed = build(
        sources=[source("renamed", "speech", path="speech"), source("noise")], splits={"pin": {"test": [name]}}
    )
    found = problems(light_dataset.folder, renamed.folder)
    assert f"renamed/{trained['speech']['path']} in {renamed.folder}/test" in found and "are the same file" in found


def test_a_recording_in_another_encoding_is_found_in_another_dataset(build, tmp_path):
    root, other = write_corpus(tmp_path / "audio"), tmp_path / "converted"
    write(root / "speech/s0/0.flac", voice(8, 700))
    write(other / "talk/heard/a.wav", 0.5 * voice(8, 700)[RATE:])
    for number in range(3):
        write(other / f"talk/t{number}/a.wav", voice(2, 800 + number))
        write(other / f"din/d{number}/a.wav", hiss(2, 800 + number))
    first = build(root, tmp_path / "first", splits={"pin": {"train": ["speech:s0"]}}).folder
    sources, splits = [source("talk", "speech"), source("din", "noise")], {"pin": {"test": ["talk:heard"]}}
    second = build(other, tmp_path / "second", sources=sources, splits=splits).folder
    [problem] = audit(first, second).problems
    where = f"speech/s0/0.flac in {first}/train and talk/heard/a.wav in {second}/test"
    assert problem.message == f"{where} hold the same recording"
    rewrite_records(second, lambda description: description.update(format_version=2))
    assert [problem] == audit(first, second).problems
    shutil.rmtree(second / "_cache")  # Where format 2 has its fingerprints.
    assert any("has no fingerprints" in statement for statement in audit(first, second).unproved)


def test_declared_sharing_is_reported_and_does_not_fail(build):
    report = audit(build(splits={"disjoint": ["speaker"]}, mix={"copies": 3}).folder)
    assert report.is_sound
    assert {"noise", "room"} <= {overlap["kind"] for overlap in report.shared if overlap["splits"] == ["train", "test"]}


@pytest.mark.slow
def test_one_person_under_two_names_heads_the_closest_voices(build, real_audio, tmp_path):
    root = write_corpus(tmp_path / "audio")
    shutil.rmtree(root / "speech")
    recordings = [audio_files(folder) for folder in sorted((real_audio / "speech").iterdir())]
    twice, *others = sorted(recordings, key=len, reverse=True)[:8]
    for name, files in {
        "one": twice[:2],
        "alias": twice[2:4],
        **{f"s{n}": other[:2] for n, other in enumerate(others)},
    }.items():
        for file in files:
            write(root / f"speech/{name}/{file.stem}.flac", read_whole(str(file), RATE)[0][: 4 * RATE])
    splits = {"pin": {"train": ["speech:one"], "test": ["speech:alias"]}}
    embeddings = {"semantic": None, "speaker": {"encoder": "whisper-stats"}}
    dataset = build(root, embeddings=embeddings, splits=splits, groups={"positives": 0})
    closest = json.loads((dataset.folder / "audit.json").read_text())["closest_voices"]
    assert closest[0]["speakers"] == ["speech:one", "speech:alias"] and len(closest) > 3


def test_the_json_replaces_only_an_earlier_audit(light_dataset, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ray_executor, "open_executor", lambda *_: nullcontext(SimpleNamespace(stream=map_here)))
    (tmp_path / "mine.json").write_text('{"sound": true}')
    for path in (tmp_path / "mine.json", folder / "audit.json", folder / "dataset.json", folder / "index.parquet"):
        stored = path.read_bytes()
        with pytest.raises(UserError, match="no earlier result"):
            audit_command.audit([str(light_dataset.folder)], path, None, None)
        assert path.read_bytes() == stored
    for _ in range(2):
        audit_command.audit([str(folder)], tmp_path / "new.json", None, None)
    assert "in a room was checked against the sources" in capsys.readouterr().out


def test_the_command_exits_1_and_writes_json(command, folder, tmp_path):
    (folder / SHARD).unlink()
    result = command("audit", folder, "--json", tmp_path / "audit.json", "--workers", 1)
    assert result.returncode == 1 and f"{SHARD}: is missing" in result.stdout and "FAILED" in result.stdout
    report = json.loads((tmp_path / "audit.json").read_text())
    assert not report["sound"] and report["problems"][0]["shard"] == SHARD
