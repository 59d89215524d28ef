"""Real people under many names, and in each other's folders."""

import re
import shutil

import numpy as np
import pytest
import yaml

from noisemill.common.errors import UserError
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.sources.source_cache import VOICES, SourceCache
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.recipes.corpora.base import Workspace
from support import HERE, NO_ENCODERS, RATE, hiss, map_here, recipe_for, scratch_store, source, write

SOURCES = [source("speech"), source("noise")]
KEYS = {"sources": SOURCES, "groups": {"positives": 0, "negatives": 1}, "mix": {"max_seconds": 4}}


@pytest.fixture(scope="module")
def sessions(real_audio):
    """Each person's files, for those who have the most speech."""
    people = {
        folder.name: [read_whole(str(path), RATE)[0] for path in sorted(folder.iterdir()) if path.suffix != ".txt"]
        for folder in sorted((real_audio / "speech").iterdir())
    }
    return sorted(people.values(), key=lambda files: -sum(map(len, files)))[:20]


def write_noise(root):
    for number in range(3):
        write(root / f"noise/n{number}/a.wav", hiss(3, number))


def splits_of(dataset):
    index = dataset.index()
    return set(zip(index["speaker"].to_pylist(), index["split"].to_pylist(), strict=True))


@pytest.mark.slow
def test_sessions_that_are_dealt_to_six_folders_each_stay_in_one_split_without_weights(sessions, tmp_path):
    write_noise(tmp_path)
    for person, files in enumerate(sessions):
        audio = np.concatenate(files)
        for number, piece in enumerate(np.array_split(audio, 6 * max(len(audio) // (12 * RATE), 1))):
            write(tmp_path / f"speech/{person}-{number % 6}/{number}.flac", piece)
    recipe = recipe_for(tmp_path, tmp_path, sources=SOURCES, splits={"find_copies": False})
    scan = scan_sources(list_sources(recipe, Workspace(0, RATE, tmp_path, map_here, False)), recipe, map_here)
    splits = survey(scan, recipe, HERE, scratch_store()).splitting.splits
    people = [{group.partition("-")[0] for group in split.groups["speaker"]} for split in splits]
    assert sum(map(len, people)) == 20 and all(people)


@pytest.fixture(scope="module")
def mixed_up(sessions, real_campplus, executor, tmp_path_factory):
    """Seven people, one with a stranger's file, and a long recording in which the first of eight others speaks most."""
    folder = tmp_path_factory.mktemp("mixed-up")
    write_noise(root := folder / "audio")
    for person, files in enumerate(sessions[8:15]):
        for number, audio in enumerate(files[:3]):
            write(root / f"speech/p{person}/{number}.flac", audio[: 3 * RATE])
    write(root / "speech/p0/stray.flac", sessions[15][0][: 3 * RATE])
    turns = [sessions[0][0], *(files[1] for files in sessions[1:8]), *sessions[0][1:4]]
    pauses = [np.append(np.resize(turn, 3 * RATE), np.zeros(RATE)) for turn in turns]
    write(root / "speech/meeting/all.flac", np.concatenate(pauses))
    embeddings = {"semantic": None, "speaker": {"model": str(real_campplus)}}
    return root, build_dataset(recipe_for(folder, root, embeddings=embeddings, **KEYS), folder / "out", executor)[0]


@pytest.mark.slow
def test_other_voices_are_named_and_left_out(mixed_up):
    _, dataset = mixed_up
    *in_meeting, stray = dataset.description.skipped["other_voice"].files
    spans = [
        list(map(float, re.fullmatch(r"speech/meeting/all.flac \((.+) to (.+) s\)", name).groups()))
        for name in in_meeting
    ]
    turns = {(start + end) // 8 for start, end in spans if end - start > 3}
    assert stray == "speech/p0/stray.flac"
    assert set(range(2, 8)) <= turns <= set(range(1, 8))  # The first of the others sounds half like the main voice.
    assert dataset.description.voices.several_people == ("speech:meeting",)
    assert dataset.index()["speaker"].to_pylist().count("speech:p0") == 3


@pytest.mark.slow
def test_the_cards_recipe_gives_the_same_splits_without_embeddings_and_embeds_nothing_twice(
    mixed_up, executor, tmp_path
):
    """The stray file is in no dataset's clips, so only the cache can say what it holds once the sources are gone."""
    root, dataset = mixed_up
    keys = yaml.safe_load((dataset.folder / "README.md").read_text().rpartition("```yaml")[2].partition("```")[0])
    copy = shutil.copytree(root, tmp_path / "audio")
    keys |= {"embeddings": NO_ENCODERS, "shards": {"remixable": True}, "sources": SOURCES}
    del keys["root"]
    plain = build_dataset(recipe_for(tmp_path, copy, **keys), tmp_path / "plain", executor)[0]
    assert splits_of(plain) == splits_of(dataset) and not plain.description.encoders
    assert SourceCache([plain.folder]).voices() == SourceCache([dataset.folder]).voices() != {}

    shutil.rmtree(copy)
    recipe = recipe_for(tmp_path, copy, **keys)
    again = build_dataset(recipe, tmp_path / "again", executor, plain)[0]
    assert (again.description.voices, again.description.skipped) == (
        plain.description.voices,
        plain.description.skipped,
    )
    (plain.folder / VOICES).write_bytes(b"damaged")
    with pytest.raises(UserError, match="encoder: null"):
        build_dataset(recipe, tmp_path / "refused", executor, plain)
