"""What `enhance` writes builds into a dataset with the same texts, which says what enhanced it."""

import shutil
from functools import partial

import pytest
import soundfile

from noisemill import training
from noisemill.common.errors import UserError
from noisemill.common.files import copy_file, list_files, locate
from noisemill.pipeline.building.sources.source_columns import keep_only
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources
from noisemill.recipes.corpora.base import Workspace
from noisemill.training import ShardLoader
from noisemill.training.enhancer.provenance import read_tag
from noisemill.training.trainer import header
from support import RATE, file_bytes, hiss, made_up_recipe, map_here, read_samples, source, voice, write


@pytest.fixture
def enhance(format_1_run):
    return partial(training.enhance, format_1_run, steps=1, device="cpu", progress=False)


@pytest.fixture
def weights_id(format_1_run):
    return header.weights_id(format_1_run / "model.safetensors")


def scanned(path, tmp_path, corpus="folder", **keys):
    noises = write(tmp_path / "noise/a.wav", hiss(1)).parent
    sources = [source("speech", corpus=corpus, path=str(path), **keys), source("noise", path=str(noises))]
    recipe = made_up_recipe(sources=sources, mix={"reverb_probability": 0})
    listings = list_sources(recipe, Workspace(0, RATE, tmp_path / "work", map_here))[1:]
    return keep_only(scan_sources(listings, recipe, map_here).sources[0]).clips


def labels(clips):
    return {clip.path: (clip.text, clip.columns.get("enhanced_by")) for clip in clips}


def uploaded(folder, url):
    for name in list_files(folder):
        copy_file(folder / name, locate(url) / name)
    return url


def test_the_texts_and_the_label_go_wherever_the_files_do(enhance, weights_id, tmp_path):
    for number, name in enumerate(["ann/a.b", "ann/edited", "ann/replaced", "bob/older", "bob/untold"]):
        write(tmp_path / f"in/talk/{name}.flac", voice(1.5, number))
    (tmp_path / "in/talk/ann/a.b.TXT").write_text("Héllo.", "utf-8-sig")
    (tmp_path / "in/notes.txt").write_text("No transcript.")
    result = enhance(tmp_path / "in", tmp_path / "out")
    assert "1 not_audio, such as notes.txt" in result.notes[0] and not (tmp_path / "out/notes.txt").exists()

    talk = tmp_path / "out/talk"
    write(talk / "ann/replaced.wav", voice(1.5, 9))
    (talk / "ann/edited.wav").write_bytes((talk / "ann/edited.wav").read_bytes()[:-400] + bytes(400))
    older = talk / "bob/older.wav"  # Its tag names no weights.
    older.write_bytes(older.read_bytes().replace(f" by {weights_id}".encode(), bytes(16)))
    assert read_tag(talk / "ann/edited.wav")
    expected = {
        "ann/a.b.wav": ("Héllo.", weights_id),
        "ann/edited.wav": (None, None),
        "ann/replaced.wav": (None, None),
        "bob/older.wav": (None, "unknown"),
        "bob/untold.wav": (None, weights_id),
    }
    archives = [shutil.make_archive(tmp_path / "packed", kind, talk) for kind in ("gztar", "zip")]
    for place in (talk, *archives, uploaded(talk, f"memory://{tmp_path.name}")):
        assert labels(scanned(place, tmp_path)) == expected, place
    assert set(labels(scanned(talk, tmp_path, keep="enhanced_by is null"))) == {"ann/edited.wav", "ann/replaced.wav"}
    assert len(scanned(tmp_path / "in/talk", tmp_path, keep="enhanced_by is null")) == len(expected)

    # A table reads the same label, from a lossless copy that has kept the tag, and its own column gives way.
    audio, _ = soundfile.read(talk / "bob/untold.wav", dtype="int16")
    with soundfile.SoundFile(tmp_path / "copy.flac", "w", RATE, 1) as copy:
        copy.comment = str(read_tag(talk / "bob/untold.wav"))
        copy.write(audio)
    (tmp_path / "list.csv").write_text("path,speaker,enhanced_by\ncopy.flac,bob,me\n")
    [clip] = scanned(tmp_path / "list.csv", tmp_path, "table")
    assert clip.columns == {"own_enhanced_by": "me", "enhanced_by": weights_id}


def test_a_chapters_transcripts_are_carried_from_and_to_urls(enhance, weights_id, tmp_path):
    chapter = write(tmp_path / "in/dev-clean/12/34/12-34-0000.flac", voice(1.5)).parent
    (chapter / "12-34.trans.txt").write_text("12-34-0000 HELLO THERE\n")
    enhance(uploaded(tmp_path / "in", f"memory://{tmp_path.name}/in"), out := f"memory://{tmp_path.name}/out")
    assert list(labels(scanned(out, tmp_path, "librispeech")).values()) == [("HELLO THERE", weights_id)]


def test_a_files_transcript_is_carried_and_replaces_no_other_text(enhance, tmp_path):
    given, out = write(tmp_path / "a.flac", voice(0.5)), tmp_path / "out"
    (tmp_path / "a.txt").write_text("Hello.")
    for _ in range(2):
        assert not enhance(given, out).failures and (out / "a.txt").read_text() == "Hello."
    assert not enhance(given, tmp_path).failures
    (out / "a.txt").write_text("Corrected.")
    before = file_bytes(out)
    with pytest.raises(UserError, match=r"a\.txt would be overwritten by another text"):
        enhance(given, out, seed=1)
    assert file_bytes(out) == before


@pytest.mark.slow
def test_samples_filters_and_the_card_say_what_was_enhanced(enhance, weights_id, corpus, build, command, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "sources")
    for speaker in ("s0", "s1"):
        shutil.rmtree(root / "speech" / speaker)
        enhance(corpus / "speech" / speaker, root / "speech" / speaker)
    keys = {"splits": {"pin": {"train": ["speech:s0", "speech:s2"], "test": ["speech:s1"]}}}
    dataset = build(root, shards={"remixable": True}, **keys)
    samples = [sample["json"] for sample in read_samples(dataset.folder)]
    assert [sample["text"] for sample in samples if sample["text"]] == ["Hello there."]
    for sample in samples:
        is_enhanced = sample["speaker"] in ("speech:s0", "speech:s1")
        assert sample["columns"] == ({"enhanced_by": weights_id} if is_enhanced else {})
    assert f"| speech | {weights_id} | 4 |" in (dataset.folder / "README.md").read_text()

    def served(where, remix):
        loader = ShardLoader(dataset.folder, "train", where=where, remix=remix)
        return {(json["speaker"], json["columns"].get("enhanced_by")) for batch in loader for json in batch.metadata}

    for remix in (False, True):
        assert served(f"enhanced_by = '{weights_id}'", remix) == {("speech:s0", weights_id)}
        assert {label for _, label in served("enhanced_by is null", remix)} == {None}

    rebuild = partial(command, "build", tmp_path / "recipe.yaml", "--reuse", dataset.folder, "--out")
    assert (result := rebuild(tmp_path / "remade", "--split", "test")).returncode == 0, result.stderr
    shutil.rmtree(root / "speech")
    assert (result := rebuild(tmp_path / "again")).returncode == 0, result.stderr
    for name in ("remade", "again"):
        assert file_bytes(tmp_path / name / "test") == file_bytes(dataset.folder / "test")
