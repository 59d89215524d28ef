"""What `--reuse` builds once the sources are gone equals what the sources would have given."""

import gzip
import shutil

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.preview import preview_build
from support import LIGHT_ENCODERS, clean_voice, file_bytes, hiss, recipe_for, source, write, write_corpus

REMIXABLE = {"shards": {"remixable": True}}
KEYS = {"quality": ..., "mix": {"max_seconds": 4}, "splits": {"min_speakers": 2}}


@pytest.fixture
def root(tmp_path):
    root = write_corpus(tmp_path / "audio", clean_voice)
    write(root / "speech/s1/long.flac", clean_voice(11, 500, 44100), 44100)
    write(root / "noise/again/a.wav", -0.5 * hiss(5, 3), subtype="FLOAT")
    return root


def samples_and_clips(folder):
    return {name: data for name, data in file_bytes(folder).items() if name.endswith((".tar", ".pcm", "index.parquet"))}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (REMIXABLE, REMIXABLE | {"seed": 5}),
        (REMIXABLE, {"mix": {"max_seconds": 4, "snr_db": [0, 3], "reverb_probability": 1, "copies": 2}}),
        pytest.param({}, {"embeddings": LIGHT_ENCODERS | {"speaker": None}}, marks=pytest.mark.slow),
        pytest.param({}, {"embeddings": LIGHT_ENCODERS, "groups": {"positives": 0}}, marks=pytest.mark.slow),
        pytest.param(REMIXABLE, REMIXABLE | {"embeddings": LIGHT_ENCODERS}, marks=pytest.mark.slow),
    ],
)
def test_reuse_needs_no_sources(before, after, root, executor, tmp_path):
    old = build_dataset(recipe_for(tmp_path, root, **KEYS | before), tmp_path / "old", executor)[0]
    recipe = recipe_for(tmp_path, root, **KEYS | after)
    # With its splits, and with nothing else of it.
    bare = type(old)(shutil.copytree(old.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("_cache")))
    expected = build_dataset(recipe, tmp_path / "expected", executor, bare)[0]
    shutil.rmtree(root)
    assert preview_build(recipe, tmp_path / "new", executor, old).description.splits == expected.description.splits
    new, built = build_dataset(recipe, tmp_path / "new", executor, old)
    assert sorted(built.gone_sources) == ["noise", "rir", "speech"] and built.audit.is_sound
    assert samples_and_clips(new.folder) == samples_and_clips(expected.folder) != samples_and_clips(old.folder)
    assert new.description.skipped == expected.description.skipped
    assert build_dataset(recipe, tmp_path / "third", executor, new)[1].gone_sources == built.gone_sources


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ({"seed": 5}, r"needs the audio of \w+/.* is not there. Restore the source"),
        ({"mix": {"max_seconds": 3}}, "Source speech: .* scanned it for other lengths"),
        ({"sources": [source("speech", path="speach"), source("noise"), source("rir")]}, "speach is not a folder"),
    ],
)
def test_what_does_need_them_says_so(after, message, root, executor, tmp_path):
    old = build_dataset(recipe_for(tmp_path, root, **KEYS), tmp_path / "old", executor)[0]
    shutil.rmtree(root)
    with pytest.raises(UserError, match=message):
        build_dataset(recipe_for(tmp_path, root, **KEYS | after), tmp_path / "new", executor, old)


def test_a_dataset_does_not_remember_the_rows_that_keep_leaves_out(root, build):
    rows = [f"{path},{path.parent.name},yes,Hello" for path in sorted(root.glob("speech/*/0.flac"))]
    (root / "list.csv").write_text("\n".join(["path,speaker,consent,text", *rows, "speech/s0/1.flac,s0,no,A secret"]))
    table = source("speech", corpus="table", path="list.csv", keep="consent = 'yes'")
    files = file_bytes(build(root, sources=[table, source("noise"), source("rir")]).folder)
    texts = b"".join(gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items())
    assert b"Hello" in texts and b"A secret" not in texts


def test_the_store_takes_only_the_noises_that_are_drawn_and_plan_counts_it(root, executor, tmp_path, monkeypatch):
    for number in range(200):
        write(root / f"noise/more{number}/a.wav", hiss(1, 100 + number))
    recipe, held = recipe_for(tmp_path, root, **KEYS), []
    monkeypatch.setattr(
        "noisemill.pipeline.building.dataset_writer._write_report",
        lambda *_: held.append(sum(path.stat().st_size for path in tmp_path.glob("out/.noisemill-clips/*.pcm"))),
    )
    build_dataset(recipe, tmp_path / "out", executor)
    assert 11 * 32000 < held[0] < 80 * 32000 and not (tmp_path / "out/.noisemill-clips").exists()
    assert 230 * 32000 < preview_build(recipe, tmp_path / "other", executor).store_bytes < 270 * 32000
