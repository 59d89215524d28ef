import functools
import hashlib
import json
import shutil
import uuid
from itertools import starmap
from random import Random
from typing import NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from noisemill.common.errors import UserError
from noisemill.common.seeding import digest
from noisemill.manifests.duplicates.fingerprints import VERSION, fingerprint
from noisemill.manifests.duplicates.matching import RecordingEntry
from noisemill.manifests.duplicates.voiceprints import SPECTRUM, voiceprint
from noisemill.manifests.duplicates.voices import VoiceMatch
from noisemill.pipeline import diff
from noisemill.pipeline.dataset.folder import Dataset, encode_groups
from noisemill.pipeline.dataset.provenance import leaks
from noisemill.pipeline.dataset.provenance.holdings import tabulate, write_table
from noisemill.pipeline.dataset.provenance.older_tables import holdings_of_older_run
from noisemill.pipeline.dataset.provenance.recordings import TABLE, holdings_of
from noisemill.pipeline.dataset.records.description import FORMAT_VERSION, encode_json, with_checksum
from noisemill.pipeline.dataset.storage.shards import INDEX_SCHEMA
from support import RATE, hiss, made_up_recipe, read_samples, source, voice, write


class File(NamedTuple):
    group: str  # Its namespace is its source. Those that start with `din` are noises.
    split: str
    sound: int
    suffix: str = "flac"  # Another gives other bytes.


@functools.cache
def print_of(sound):
    return fingerprint(voice(4, sound), RATE, is_rir=False)


@functools.cache
def voice_of(sound):
    return voiceprint(voice(4, sound), RATE)


def records(folder, files, *, prints=True, voices=SPECTRUM, joins=(), official=(), rows=None, **keys):
    """A dataset without shards. `rows` changes the index's row of the sample with that sound."""
    (folder / "manifests").mkdir(parents=True)
    roles = {(name := file.group.partition(":")[0]): "noise" if name.startswith("din") else "speech" for file in files}
    roles |= {"unused-speech": "speech", "unused-noise": "noise"}
    recordings, groups, voiceprints, index = [], set(), {}, []
    for group, split, sound, suffix in files:
        name, path = group.partition(":")[0], f"{sound}.{suffix}"
        groups.add((kind := "noise" if roles[name] == "noise" else "speaker", group, split))
        file = f"{name}/{path}", digest(sound, suffix), print_of(sound) if prints else b"", roles[name]
        recordings.append(RecordingEntry(kind, group, (split,), split in official, *file))
        voiceprints[file[0]] = voice_of(sound)
        if roles[name] == "speech":
            row = {"key": f"{name}{sound}", "split": split, "speaker": group, "source": name, "path": path, "crc32": 0}
            index.append(row | (rows or {}).get(sound, {}))
    with (folder / TABLE).open("wb") as file:
        write_table(tabulate(recordings, {voices: voiceprints} if voices else {}), file)
    (folder / "splits.csv").write_bytes(encode_groups(sorted(groups)))
    pq.write_table(INDEX_SCHEMA.empty_table().from_pylist(index, INDEX_SCHEMA), folder / "index.parquet")
    totals = {"samples": 1, "seconds": 1, "groups": {}, "has_references": True}
    written = [path for path in folder.rglob("*") if path.is_file()]
    description = {
        "format_version": FORMAT_VERSION,
        "recipe": made_up_recipe(sources=[source(*role) for role in roles.items()], **keys).model_dump(mode="json"),
        "splits": {file.split: totals | {"is_test_set": file.split in official} for file in files},
        "checksums": {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in written},
        "joins": [{"groups": groups, "reason": "declared", "files": []} for groups in joins],
        **{key: {} for key in ("fingerprints", "encoders", "libraries", "sources", "hours", "skipped")},
        **{"shards": [], "trimmed_seconds": 0, "replaced_noise_crops": 0},
    }
    (folder / "dataset.json").write_bytes(encode_json(with_checksum(description)))
    return folder


def answers(old, new):
    scoring = diff(old, new)["scoring"]
    return scoring["old_model_on_new"]["answer"], scoring["new_model_on_old"]["answer"]


ANNA, BEN, RAIN = File("talk:anna", "train", 1), File("talk:ben", "test", 2), File("din:rain", "train", 3)
CARL = File("talk:carl", "train", 4)
SHARED_SPEAKERS = {"splits": {"disjoint": ["noise", "room"]}}


@pytest.mark.parametrize(
    ("tested", "keys", "answer"),
    [
        (File("talk:dora", "test", 5), {}, "yes"),
        (File("talk:dora", "test", 5), {"voices": None}, "unproved"),
        (File("talk:anna", "test", 5), {}, "no"),
        (File("other:x", "test", 1), {}, "no"),
        (File("other:x", "test", 1, "ogg"), {}, "no"),
        (File("other:x", "test", 3, "ogg"), {}, "no"),
        (File("din2:x", "test", 3, "ogg"), {}, "no"),
        (File("other:x", "test", 5), {"joins": [("other:x", "talk:anna")]}, "no"),
        (File("talk:x", "test", 1, "ogg"), {"prints": False}, "unproved"),
        (File("talk:anna", "test", 5), SHARED_SPEAKERS, "yes"),
        (File("talk:anna", "test", 1, "ogg"), SHARED_SPEAKERS, "no"),
        (File("talk:anna", "test", 5), {**SHARED_SPEAKERS, "official": ["test"]}, "no"),
    ],
)
def test_what_a_new_test_split_may_hold(tmp_path, tested, keys, answer):
    old = records(tmp_path / "old", [ANNA, BEN, RAIN])
    new = records(tmp_path / "new", [CARL, BEN, tested], **keys)
    assert answers(old, new)[0] == answers(new, old)[1] == answer


def test_a_speaker_of_a_renamed_source_is_in_doubt_without_a_recording_in_common(tmp_path):
    old = records(tmp_path / "old", [ANNA, BEN])
    new = records(tmp_path / "new", [File("read:carl", "train", 4), File("read:anna", "test", 5)])
    assert answers(old, new) == ("unproved", "yes")


def test_speakers_who_were_renumbered_are_known_by_their_audio(tmp_path):
    old = records(tmp_path / "old", [ANNA, BEN])
    swapped = [ANNA._replace(group=BEN.group), BEN._replace(group=ANNA.group)]
    assert answers(old, records(tmp_path / "new", swapped)) == ("yes", "yes")


@pytest.mark.parametrize(
    ("method", "matches", "answer"),
    [
        (SPECTRUM, [("talk:a", "read:x", 4.0, False)], "yes"),
        (SPECTRUM, [("talk:a", "read:x", 6.0, False)], "unproved"),
        (SPECTRUM, [("talk:a", "read:x", 4.0, True)], "no"),
        ("campplus-1/0/192", [("talk:a", "read:x", 4.0, False)], "unproved"),
        ("campplus-1/0/192", [("talk:a", "read:y", 9.0, True)], "yes"),
    ],
)
def test_what_a_match_of_voices_counts_for(tmp_path, monkeypatch, method, matches, answer):
    monkeypatch.setattr(leaks, "match_voices", lambda *_: list(starmap(VoiceMatch, matches)))
    old = records(tmp_path / "old", [File("talk:a", "train", 1)], voices=method)
    new = records(tmp_path / "new", [File("read:x", "test", 2), File("read:y", "train", 3)], voices=method)
    assert answers(old, new)[0] == answer


@pytest.mark.parametrize(("namesakes", "answer"), [("a", "unproved"), ("abc", "no")])
def test_weak_matches_are_a_leak_once_several_also_share_their_ids(tmp_path, monkeypatch, namesakes, answer):
    matches = [VoiceMatch(f"talk:{name}", f"talk2027:{name}", 3.5, False) for name in namesakes]
    monkeypatch.setattr(leaks, "match_voices", lambda *_: matches)
    old = records(tmp_path / "old", [File(f"talk:{name}", "train", n) for n, name in enumerate("abc")])
    files = [File(f"talk2027:{name}", "train" if n else "test", n + 3) for n, name in enumerate("abc")]
    assert answers(old, records(tmp_path / "new", files))[0] == answer


def test_voices_that_one_build_has_compared_are_not_judged_again(tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "match_voices", lambda *_: [VoiceMatch(ANNA.group, "talk:dora", 9.0, True)])
    old, dora = records(tmp_path / "old", [ANNA, BEN]), File("talk:dora", "test", 5)
    assert answers(old, records(tmp_path / "grown", [ANNA, BEN, dora])) == ("yes", "yes")
    assert answers(old, records(tmp_path / "replaced", [CARL, BEN, dora])) == ("no", "yes")


@pytest.mark.parametrize(
    ("tested", "answer"),
    [(BEN, "none"), (File("x:x", "test", 1), "leak"), (File("x:x", "test", 1, "ogg"), "leak"), (CARL, "doubt")],
)
def test_the_record_of_a_format_3_run_tells_all_but_voices(tmp_path, tested, answer):
    groups = [("speaker", *file[:2]) for file in (ANNA, BEN)] + [("file", f"sha256:{digest(1, 'flac')[:16]}", "train")]
    prints = pa.table({"name": ["talk/1.flac"], "group": [ANNA.group], "fingerprint": [print_of(1)]})
    run = holdings_of_older_run(encode_groups(groups), prints.replace_schema_metadata({"version": str(VERSION)}))
    new = records(tmp_path / "new", [File("talk:dora", "train", 5), tested._replace(split="test")])
    assert leaks.find_leaks(run, holdings_of(Dataset(new))).answer == answer


def test_a_join_of_the_trained_dataset_counts_too(tmp_path):
    old = records(tmp_path / "old", [ANNA, BEN], joins=[("talk:anna", "talk:ann")])
    assert answers(old, records(tmp_path / "new", [CARL, File("talk:ann", "test", 5)])) == ("no", "yes")


def test_one_utterance_that_changes_sides_among_a_shared_speakers_is_a_leak(tmp_path):
    def version(name, *splits):
        files = [File("talk:anna", split, sound) for sound, split in enumerate(splits)]
        return records(tmp_path / name, files, **SHARED_SPEAKERS)

    old = version("old", "train", "train", "train", "test")
    assert answers(old, version("new", "train", "train", "test", "test")) == ("no", "yes")


def test_test_sets_alone_have_no_model(tmp_path):
    tests = records(tmp_path / "tests", [BEN], official=["test"])
    assert answers(records(tmp_path / "old", [ANNA]), tests) == ("yes", None)


@pytest.mark.parametrize("seed", range(20))
def test_the_answer_is_no_exactly_when_a_trained_recording_or_name_is_held_out(tmp_path, seed):
    rng, versions = Random(seed), []
    first = {person: rng.choice(["train", "train", "test"]) for person in range(5)}
    for name in ("old", "new"):
        prefix, suffix = rng.choice(["talk:a", "talk:b", "read:c"]), rng.choice(["flac", "ogg"])
        splits = {n: rng.choice(["train", "test"]) if rng.random() < 0.2 else split for n, split in first.items()}
        splits |= {5: "train", 6: "test"}
        files = [File(f"{prefix}{n // 2}", splits[n // 2], n, suffix) for n in range(14) if n > 9 or rng.random() < 0.8]
        versions.append(files)
        records(tmp_path / name, files)

    def truth(trained, scored):
        trained_on = {fact for file in trained if file.split == "train" for fact in (file.group, file.sound)}
        return "no" if any({file.group, file.sound} & trained_on for file in scored if file.split == "test") else "yes"

    assert answers(tmp_path / "old", tmp_path / "new") == (truth(*versions), truth(*versions[::-1]))


def test_files_groups_recipe_and_samples_are_told_apart(tmp_path):
    same = [File("talk:anna", "train", sound) for sound in (1, 6, 7, 8)]
    old = records(tmp_path / "old", [*same, BEN, RAIN, CARL, File("din:gone", "train", 9)], rows={7: {"room": "a"}})
    files = [*same, BEN._replace(suffix="ogg"), RAIN._replace(group="din2:rain"), CARL._replace(split="test")]
    rows = {6: {"noise_groups": ["din2:rain"], "noisy_crc32": 1}, 8: {"crc32": 1}}
    new = records(tmp_path / "new", [*files, File("talk:dora", "train", 5)], rows=rows, mix={"snr_db": [0, 5]})
    found = diff(old, new)
    assert {change["key"] for change in found["recipe"]} == {"sources.din", "sources.din2", "mix.snr_db"}
    assert {"key": "mix.snr_db", "old": [-5, 20], "new": [0, 5]} in found["recipe"]
    assert {
        name: {state: files["paths"] for state, files in states.items()} for name, states in found["files"].items()
    } == {
        "talk": {"added": ["5.flac"], "re_encoded": ["2.ogg"]},
        "din": {"removed": ["9.flac"]},
        "din2": {"renamed": ["3.flac"]},
    }
    [moved] = found["groups"].pop("moved")
    assert (moved["group"], moved["before"], moved["after"]) == ("talk:carl", ["train"], ["test"])
    assert found["groups"] == {"added": {"speaker": 1}, "removed": {"noise": 1}}
    samples = found["samples"]
    assert [samples[fate] for fate in ("kept", "changed", "added", "removed")] == [2, 4, 1, 0]
    assert {change: totals["keys"] for change, totals in samples["by_change"].items()} == {
        "input": ["talk6"],
        "noise": ["talk6"],
        "room": ["talk7"],
        "other": ["talk8"],
        "split": ["talk4"],
    }


def test_datasets_with_no_sample_in_common(tmp_path):
    samples = diff(records(tmp_path / "old", [ANNA]), records(tmp_path / "new", [BEN, CARL]))["samples"]
    assert [samples[fate] for fate in ("kept", "changed", "added", "removed", "by_change")] == [0, 0, 2, 1, {}]


def test_urls_are_read_and_damage_is_refused(tmp_path):
    old, url = records(tmp_path / "old", [ANNA, BEN]), f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(old), url, recursive=True)
    assert diff(old, url) == diff(old, old)
    (old / "splits.csv").write_text("kind,group,split\n")
    with pytest.raises(UserError, match=r"splits\.csv is damaged"):
        diff(old, url)


@pytest.mark.slow
def test_the_counts_are_those_of_the_shards_which_it_does_not_read(build, command, corpus, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "audio")
    old = build(root, tmp_path / "old", mix={"copies": 3}).folder
    write(root / "noise/n9/a.wav", hiss(3, 9))
    built = command("build", tmp_path / "recipe.yaml", "--out", new := tmp_path / "new", "--reuse", old)
    assert built.returncode == 0, built.stderr
    before, after = ({sample["json"]["key"]: sample for sample in read_samples(folder)} for folder in (old, new))
    changed = [key for key, sample in after.items() if (sample["noisy"] != before[key]["noisy"]).any()]
    for shard in tmp_path.glob("*/*/*.tar"):
        shard.unlink()
    found = json.loads(command("diff", old, new, "--json").stdout)
    assert found["samples"]["changed"] == found["samples"]["by_change"]["input"]["samples"] == len(changed) > 0
    shown = command("diff", old, new).stdout
    assert "noise: 1 added, such as n9/a.wav" in shown and f"{48 - len(changed)} kept, {len(changed)} changed" in shown
    assert f"{old} may be scored on {new}: yes" in shown and f"{new} may be scored on {old}: yes" in shown


@pytest.mark.slow
def test_older_formats(released_dataset, command):
    first, second = released_dataset(1), released_dataset(2)
    for folder in (first, second):
        found = diff(folder, folder)
        assert found["samples"]["kept"] == 16 and found["samples"]["are_bytes_compared"] and not found["recipe"]
        assert answers(folder, folder) == ("yes", "yes")
        assert "16 samples" in command("info", folder).stdout
    assert "One index has no checksums of its samples" in command("diff", first, second).stdout
