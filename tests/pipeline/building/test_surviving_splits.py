"""A corpus through its versions. Most have only their records written, since no shard has a say in the next splits."""

import shutil
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from scipy.signal import lfilter

from noisemill.common.errors import UserError
from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.clips import sample_key
from noisemill.pipeline.building import dataset_writer
from noisemill.pipeline.building.output.output_folder import Output
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.provenance.leaks import Overlap
from noisemill.pipeline.dataset.provenance.recordings import absent_from, holdings_of, recordings_of
from noisemill.pipeline.dataset.records.description import FORMAT_VERSION, parse_description
from noisemill.recipes.corpora.base import Workspace
from support import (
    HERE,
    LIGHT_ENCODERS,
    RATE,
    clean_voice,
    hiss,
    map_here,
    recipe_for,
    scratch_store,
    source,
    voice,
    write,
    write_recipe,
)

FOLDERS = {"speech": "s", "noise": "n", "rir": "r"}
FRACTIONS = {"train": 0.4, "valid": 0.3, "test": 0.3}
SCANS = {}  # Of every version, so that a file is decoded once.
SIMULATED = {"role": "rir", "corpus": "shoebox", "rooms": 4, "rt60_s": [0.15, 0.2]}


def write_groups(root, numbers):
    for n in numbers:
        for take in range(2):
            write(root / f"speech/s{n}/{take}.flac", clean_voice(2.5, 10 * n + take))
        write(root / f"noise/n{n}/0.flac", hiss(2.5, n))
        rir = hiss(0.2, 100 + n) * 0.998 ** np.arange(RATE // 5)
        rir[0] = 0.9
        write(root / f"rir/r{n}/0.flac", rir)


def convert(folder, rename=False, suffix=None):
    """To another rate, and all but RIRs to a lossy format."""
    for path in sorted(folder.rglob("*.*")):
        audio, new_suffix = resample(soundfile.read(path, dtype="float32")[0], RATE, 22050), suffix
        new_suffix = new_suffix or (".wav" if path.parts[-3] == "rir" else ".ogg")
        write(path.with_name(f"take-{path.stem}" if rename else path.stem).with_suffix(new_suffix), audio, 22050)
        path.unlink()


def rename_groups(root, prefix):
    for folder in sorted(root.glob("*/*")):
        folder.rename(folder.with_name(prefix + folder.name))


def renamed_sources():
    return [source(f"my-{role}", role, path=role) for role in FOLDERS]


def places(dataset):
    """By the end of each group's id, which is all that the tests leave of its name."""
    return {group.rpartition("_")[2].rpartition(":")[2]: split for _, group, split in dataset.groups()}


def held(dataset, split, kind="speaker"):
    return [group for group_kind, group, group_split in dataset.groups() if (group_kind, group_split) == (kind, split)]


def records_of(recipe, out, old):
    listings = list_sources(recipe, Workspace(recipe.seed, recipe.sample_rate, out / "rooms", map_here))
    found = survey(scan_sources(listings, recipe, map_here, SCANS), recipe, HERE, scratch_store(), old)
    SCANS.update(found.scan.cache)
    out.mkdir(exist_ok=True)
    output = Output(out, lambda: None)
    dataset_writer._write_splits(found, output)
    dataset_writer._write_manifests(found, output)
    rows = [
        {"key": sample_key(clip, 0), "split": split.name, "source": clip.source, "path": clip.path, "part": clip.part}
        for split in found.splitting.splits
        for clip in split.segments
    ]
    rows += (row for records in found.frozen.values() for row in records.index.to_pylist())
    with output.write_record("index.parquet") as file:
        pq.write_table(pa.Table.from_pylist(rows), file)
    values = {"format_version": FORMAT_VERSION, "recipe": recipe.model_dump(mode="json"), "checksums": output.checksums}
    unwritten = {"fingerprints": {}, "encoders": {}, "libraries": {}, "replaced_noise_crops": 0, "shards": []}
    return Dataset(out, parse_description(found.contents().model_dump(mode="json") | values | unwritten))


@pytest.fixture
def root(made_once, tmp_path):
    return shutil.copytree(made_once("versions", lambda folder: write_groups(folder, range(9))), tmp_path / "audio")


@pytest.fixture
def version(root, tmp_path):
    """Each has another seed, so a group that is not known again is dealt anew."""
    seeds = count()

    def run(old=None, root=root, splits=(), **keys):
        seed, splits = next(seeds), {"fractions": FRACTIONS, **dict(splits)}
        recipe = recipe_for(tmp_path, root, seed=seed, splits=splits, **keys)
        return records_of(recipe, tmp_path / f"v{seed}", old)

    return run


def test_no_group_moves_through_any_change(version, root, tmp_path):
    def step(**keys):
        nonlocal latest
        latest = version(latest, **keys)
        assert all(known.setdefault(group, split) == split for group, split in places(latest).items())
        assert not latest.description.moved
        return places(latest).keys()

    latest = first = version()
    known = places(first)
    assert places(version()) != known
    assert step(sources=renamed_sources()) == known.keys()
    step(root=shutil.copytree(root, tmp_path / "moved"))
    step(splits={"same": [held(first, "train")[:2]]})
    step(splits={"pin": {"test": held(first, "test")[:1]}, "voices": None})
    step(quality={"min_speech_share": None}, embeddings=LIGHT_ENCODERS)
    step(splits={"fractions": {"train": 0.2, "valid": 0.2, "test": 0.6}})
    dropped = held(first, "test")[0]
    assert len(step(sources=[source("speech", keep=f"\"group\" != '{dropped}'"), source("noise"), source("rir")])) == 26
    assert len(step()) == 27 and not absent_from(latest)[0].name  # Only names are left to remember.
    write_groups(root, range(9, 12))
    assert len(step()) == 36
    convert(root, rename=True)
    rename_groups(root, "new_")
    assert len(step(sources=renamed_sources())) == 36
    matches = Overlap.of(holdings_of(first), holdings_of(latest)).matches
    assert len(matches) == 27 and all(
        pair.by == "fingerprint" and pair.old_splits == pair.new_splits for pair in matches
    )


def test_groups_that_were_left_out_return_under_other_names(version, root, tmp_path):
    first = version()
    away = [group.replace(":", "/") for kind in ("speaker", "noise", "room") for group in held(first, "test", kind)]
    for folder in away:
        shutil.move(root / folder, tmp_path / "away" / folder)
    write_groups(root, range(9, 14))  # They fill the test split, so that none returns to it by being dealt.
    third = version(version(first), sources=renamed_sources())
    assert not places(third).keys() & {folder.partition("/")[2] for folder in away}
    convert(tmp_path / "away", rename=True)
    rename_groups(tmp_path / "away", "back_")
    shutil.copytree(tmp_path / "away", root, dirs_exist_ok=True)
    fractions = {"train": 0.98, "valid": 0.01, "test": 0.01}
    assert places(version(third, splits={"fractions": fractions})) == places(first) | places(third)


def test_a_name_returns_with_other_recordings(version, root):
    first = version()
    folder = root / held(first, "test")[0].replace(":", "/")
    shutil.rmtree(folder)
    second = version(first)
    write(folder / "other.flac", clean_voice(2.5, 999))
    assert places(version(second, splits={"fractions": {"train": 0.98, "valid": 0.01, "test": 0.01}})) == places(first)


def test_audio_outranks_a_name_that_has_passed_to_another_group(version, root, tmp_path):
    first = version()
    tested, trained = (held(first, split)[0].partition(":")[2] for split in ("test", "train"))
    (root / "speech" / trained).rename(tmp_path / trained)
    (root / "speech" / tested).rename(root / "speech" / trained)
    second = version(first)
    assert places(second)[trained] == "test"
    (tmp_path / trained).rename(root / "speech" / tested)
    assert places(version(second)) == places(first) | {trained: "test", tested: "train"}


def test_simulated_rooms_keep_their_splits_through_seeds_and_names(version):
    latest = first = version(sources=[source("speech"), source("noise"), {"name": "sim", **SIMULATED}])
    for name in ("sim", "boxes", None, "halls"):
        rooms = {"name": name, **SIMULATED} if name else source("rir")
        latest = version(latest, sources=[source("speech"), source("noise"), rooms])
        assert not name or places(latest) == places(first)


def test_what_must_move_is_refused_unless_it_is_pinned(version, root):
    first = version()
    (trained, other, *_), tested = held(first, "train"), held(first, "test")[0]
    same = [[trained, tested]]
    for pin in ({}, {"test": [tested]}):
        with pytest.raises(UserError, match=rf"(?=.*{trained})(?=.*{tested}).*splits\.same joins.*pin speech:s\d to"):
            version(first, splits={"same": same, "pin": pin})
    with pytest.raises(UserError, match=rf"split valid, .*{held(first, 'valid', 'noise')[0]}.* would move"):
        version(first, splits={"fractions": {"train": 0.5, "test": 0.5}})
    with pytest.raises(UserError, match="pin more to test"):
        version(first, splits={"pin": {"train": held(first, "test")}})

    # The pin takes along what was joined to it, and later versions keep both there, with what they had lost.
    lost = root / trained.replace(":", "/") / "1.flac"
    data = lost.read_bytes()
    lost.unlink()
    second = version(first, splits={"same": [*same, [trained, other]], "pin": {"test": [trained]}})
    moves = [(move.group, move.before, move.after, move.reason) for move in second.description.moved]
    assert moves == [(group, ("train",), "test", "of splits.pin") for group in (trained, other)]
    lost.write_bytes(data)
    third = version(second)
    assert places(third) == places(second) and not third.description.moved


@pytest.mark.parametrize("disjoint", [["speaker", "noise", "room"], []])
@pytest.mark.parametrize("is_original_gone", [False, True])
def test_a_recording_cannot_pass_into_another_split(version, root, disjoint, is_original_gone):
    first = version(splits={"disjoint": disjoint})
    tested, trained = (root / "speech" / first.index(split)["path"][0].as_py() for split in ("test", "train"))
    parts = [soundfile.read(path)[0].tolist() for path in (tested, trained)]
    write(trained.with_name("both.flac"), parts[0] + parts[1])
    if is_original_gone:
        tested.unlink()
        trained.unlink()
    with pytest.raises(UserError, match=r"both\.flac.*Undo that, pin"):
        version(first, splits={"disjoint": disjoint})


def test_shared_speakers_keep_each_recording_in_its_split(version, root):
    def recordings(dataset):
        return {row["path"].replace("take-", "").partition(".")[0]: row["split"] for row in dataset.index().to_pylist()}

    first = version(splits={"disjoint": []})
    convert(root / "speech", rename=True)
    second = version(first, splits={"disjoint": []}, sources=renamed_sources())
    assert recordings(second) == recordings(first) and len(recordings(first)) == 18
    with pytest.raises(UserError, match=r"speech:s\d belongs to \w+ because the reused dataset"):
        version(first)


@pytest.mark.parametrize("shared_versions", [1, 2])
def test_noises_and_rooms_return_to_their_splits_after_they_were_shared(version, root, shared_versions):
    latest = first = version()
    for _ in range(shared_versions):
        latest = version(latest, splits={"disjoint": ["speaker"]})
        assert len(held(latest, "test", "noise")) == len(held(latest, "test", "room")) == 9
        rename_groups(root, "new_")
    last = version(latest, sources=renamed_sources())
    assert places(last) == places(first) and not last.description.moved


@pytest.mark.parametrize("disjoint", [["speaker", "noise", "room"], ["speaker"], []])
@pytest.mark.parametrize("seed", range(2))
def test_nothing_of_a_frozen_split_reaches_the_others(version, root, disjoint, seed):
    """Each tested recording stays, goes, or returns converted as speech or noise of a new group."""
    rng, splits = np.random.default_rng(seed), {"disjoint": disjoint, "frozen": ["test"], "voices": None}
    latest = first = version(splits=splits)
    tested = {entry for entry in recordings_of(first) if entry.splits == ("test",) and entry.kind != "room"}
    barred = {entry.name for entry in tested}
    for number, entry in enumerate(sorted(tested)):
        if role := rng.choice(["speech", "noise", ""]):
            barred.add(copy := f"{role}/copy{number}/a.ogg")
            write(root / copy, *soundfile.read(root / entry.name))
        if rng.random() < 0.5:
            (root / entry.name).unlink()
    for _ in range(2):
        latest = version(latest, splits=splits)
        others = {entry.name for entry in recordings_of(latest) if entry.splits != ("test",)}
        assert not others & barred and tested <= set(recordings_of(latest))
        assert set(latest.description.skipped["leaks_into_frozen"].files) == barred - {entry.name for entry in tested}
        assert {entry.name for entry in recordings_of(first) if entry.name} - barred <= others | {
            entry.name for entry in recordings_of(first) if entry.splits == ("test",)
        }


@pytest.mark.parametrize("is_original_gone", [False, True])
def test_a_voice_of_a_frozen_split_is_left_out_unless_it_is_pinned(version, tmp_path, is_original_gone):
    def write_speaker(name, person):
        for take in range(2):
            start = np.random.default_rng([name, take]).integers(2 * RATE)
            audio = voice(4, person)[start : start + 2 * RATE] + hiss(2, 10 * name + take) / 9
            audio = lfilter(np.random.default_rng(person).normal(size=24), 1, audio)
            write(root / f"speech/s{name}/{take}.wav", 0.5 * audio / np.abs(audio).max())

    root, splits = tmp_path / "voices", {"frozen": ["test"], "find_copies": False}
    for number in range(22):
        write_speaker(number, number)
        write(root / f"noise/n{number % 4}/a.wav", hiss(2, 900 + number % 4))
    keys = {"root": root, "sources": [source("speech"), source("noise")]}
    first = version(splits=splits | {"pin": {"test": ["speech:s0"]}}, **keys)
    write_speaker(50, 0)
    if is_original_gone:
        shutil.rmtree(root / "speech/s0")
    assert "speech/s50/0.wav" in version(first, splits=splits, **keys).description.skipped["leaks_into_frozen"].files
    pinned = version(first, splits=splits | {"pin": {"train": ["speech:s50"]}}, **keys)
    [tie] = [tie for tie in pinned.description.voices.ties if tie.groups == ("speech:s0", "speech:s50")]
    assert "speech:s50" in held(pinned, "train") and "frozen split test" in tie.parted


def test_an_official_test_set_is_remembered_and_may_claim_a_group(version, root):
    def with_test_set(old):
        pairs = {"name": "given", "role": "pairs", "corpus": "table", "path": "given.csv"}
        return version(old, sources=[source(role) for role in FOLDERS] + [pairs])

    first = version()
    speaker = held(first, "train")[0]
    write(root / "noisy.flac", clean_voice(2, 777))
    (root / "given.csv").write_text(f"noisy,speaker,test_set\nnoisy.flac,{speaker},official\n")
    second = with_test_set(first)
    [move] = second.description.moved
    assert (move.group, move.before, move.after) == (speaker, ("train",), "official")
    fourth = version(version(second), sources=renamed_sources())
    assert places(fourth) == {group: split for group, split in places(first).items() if f"speech:{group}" != speaker}


@pytest.mark.slow
@pytest.mark.parametrize("format_version", [1, 2])
def test_older_formats_keep_their_splits(format_version, released_dataset, corpus, version, tmp_path):
    old, root = Dataset(released_dataset(format_version)), shutil.copytree(corpus, tmp_path / "older")
    rename_groups(root, "new_")
    assert places(version(old, root, sources=renamed_sources())) == places(old)
    # Format 1 has no fingerprints, and no format has any of bare impulses, so those need their ids and files' names.
    root = shutil.copytree(corpus, tmp_path / "converted", ignore=shutil.ignore_patterns("*.txt"))
    for role in FOLDERS:
        convert(root / role, rename=(format_version, role) == (2, "speech"), suffix=".aiff")
    assert places(version(old, root, sources=renamed_sources())) == places(old)


@pytest.mark.slow
def test_a_build_says_what_moved_and_records_what_is_absent(command, light_dataset, corpus, tmp_path):
    speaker = held(light_dataset, "train")[0]
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus, splits={"pin": {"test": [speaker]}})
    without_rooms = ["--set", "mix.reverb_probability=0"]
    done = command("build", recipe, "--out", tmp_path / "v2", "--reuse", light_dataset.folder, *without_rooms)
    assert f"{speaker} from train to test, because of splits.pin" in done.stdout, done.stderr
    dataset = Dataset(tmp_path / "v2")
    assert [move.group for move in dataset.description.moved] == [speaker]
    simulated = {(group, (split,)) for _, group, split in light_dataset.groups() if group.startswith("sim:")}
    assert {
        (recording.group, recording.splits) for recording in absent_from(dataset) if recording.fingerprint
    } == simulated
