"""WebDataset, Parquet and Lhotse Shar, whose files must be listed as loose ones are, and be found again."""

import io
import os
import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from packing import count_fetches, files_in, put, remote

from noisemill.common.errors import UserError
from noisemill.common.streams.batches import open_blob
from noisemill.common.streams.tree import Tree
from noisemill.recipes.corpora import Skip
from support import RATE, voice, write

AUDIO = {name: os.urandom(300_000) for name in ("anna/a.wav", "anna/b.5.wav", "bo/c.flac")}
TEXTS = {"anna/a.txt": b"One", "anna/b.5.txt": b"Two", "bo/c.txt": b"Three"}


def content(location):
    with open_blob(Tree().blobs([location])[location]) as file:
        return file.read()


def parquet(columns, **keys):
    pq.write_table(pa.table(columns), data := io.BytesIO(), **keys)
    return data.getvalue()


def embedded(audio):
    return [{"bytes": data, "path": name} for name, data in audio]


@pytest.fixture
def shards():
    files = (
        AUDIO
        | TEXTS
        | {f"{name.rpartition('.')[0]}.json": b'{\n"who": "%s"}' % name.split("/")[0].encode() for name in AUDIO}
    )
    return {
        f"{n}.tar": {name: data for name, data in files.items() if name.startswith(who)}
        for n, who in enumerate(["anna", "bo"])
    }


@pytest.mark.parametrize("role", ["speech", "noise"])
@pytest.mark.parametrize("path", ["*.tar", "{0..1}.tar", "*.parquet"])
def test_shards_list_as_loose_files_do(listed_at, described, shards, tmp_path, path, role):
    loose, rows = listed_at(put(tmp_path, AUDIO | TEXTS), "folder", role), embedded(AUDIO.items())
    table = pa.table({"audio": rows, "who": ["anna", "anna", "bo"], "text": [*map(bytes.decode, TEXTS.values())]})
    tables = {"0.parquet": parquet(table[:2], row_group_size=1), "1.parquet": parquet(table[2:])}
    corpus, columns = ("table", {"path": "audio"}) if "parquet" in path else ("webdataset", {})
    keys = (
        {"columns": columns | {"speaker": "who"}}
        if role == "speech"
        else {"columns": columns, "ignore_columns": ["who", "text"]}
    )
    listing = listed_at(f"{remote(shards | tables)}/{path}", corpus, role, **keys)
    assert described(listing) == described(loose)
    assert {file.path: content(file.location) for file in listing.files} == AUDIO
    assert {type(file.location) for file in listing.files} == {str}


def test_webdatasets_own_writer_is_read_and_every_member_is_accounted_for(listed_at, tmp_path):
    import webdataset

    with webdataset.TarWriter(f"{tmp_path}/0.tar") as writer:
        facts = {"speaker": 7, "qc": "ok", "path": "/old/a.flac", "text": "Old"}
        writer.write({"__key__": "a", "flac": b"1", "json": facts, "txt": "New", "cls": 3})
        writer.write({"__key__": "b", "json": facts})
    listing = listed_at(f"{tmp_path}/0.tar", "webdataset", "speech")
    assert [(f.path, f.group, f.text, f.columns) for f in listing.files] == [("a.flac", "x:7", "New", {"qc": "ok"})]
    assert listing.skipped == [
        Skip("0.tar/a.cls", "not_audio"),
        Skip("0.tar/b", "no_audio"),
        Skip("0.tar/b.json", "not_audio"),
    ]


def test_a_sample_with_two_recordings_is_a_pair_or_needs_a_choice(listed_at):
    path = (
        remote({"0.tar": {"a.noisy.wav": b"n", "a.clean.wav": b"c", "a.json": b'{"speaker": 1, "path": "b"}'}})
        + "/0.tar"
    )
    [pair] = listed_at(path, "webdataset", "pairs").files
    assert (content(pair.location), content(pair.pair.clean)) == (b"n", b"c")
    with pytest.raises(UserError, match=r"holds clean\.wav and noisy\.wav\. Choose one"):
        listed_at(path, "webdataset", "speech")
    listing = listed_at(path, "webdataset", "speech", columns={"path": "clean"})
    assert [file.path for file in listing.files] == ["a.clean.wav"]
    assert listing.skipped == [Skip("0.tar/a.noisy.wav", "not_selected")]


def test_a_pattern_finds_the_speakers_of_shards_without_json(listed_at):
    path = remote({"0.tar": {"p1_a.wav": b""}}) + "/0.tar"
    assert listed_at(path, "webdataset", "speech", group_pattern="^([^_]+)_").files[0].group == "x:p1"
    with pytest.raises(UserError, match="there is no column speaker"):
        listed_at(path, "webdataset", "speech")


def test_names_that_repeat_are_told_apart(listed_at):
    rows = embedded(
        [("a.wav", b"1"), ("a.wav", b"2"), (None, b"3"), ("/home/me/b.wav", b"4"), ("zip://c.wav::h://x?k=1", b"5")]
    )
    folder = remote(
        {"0.tar": {"a.wav": b"1"}, "1.tar": {"a.wav": b"2", "b.wav": b"3"}, "t.parquet": parquet({"path": rows})}
    )

    def contents(path, corpus):
        return {
            file.path: content(file.location)
            for file in listed_at(f"{folder}/{path}", corpus, "speech", speaker="a").files
        }

    assert contents("*.tar", "webdataset") == {"0.tar/a.wav": b"1", "1.tar/a.wav": b"2", "b.wav": b"3"}
    names = ["t.parquet/path/0.wav", "t.parquet/path/1.wav", "t.parquet/path/2", "b.wav", "c.wav"]
    assert contents("t.parquet", "table") == {name: row["bytes"] for name, row in zip(names, rows, strict=True)}


@pytest.mark.parametrize(
    ("path", "corpus", "problem"),
    [
        ("{0..2}.tar", "webdataset", r"No file matches .*/2\.tar"),
        ("x*.tar", "webdataset", "No file matches"),
        ("x*.parquet", "table", "No file matches"),
        ("cut.tar", "webdataset", "cut short"),
        ("cut.parquet", "table", "cut short"),
        ("cut.parquet", "webdataset", "is not a tar"),
        ("bad.tar", "webdataset", r"a\.json: not a JSON object"),
        ("in.zip/t.parquet", "table", "itself in an archive"),
        ("list.parquet", "table", "column speaker holds list"),
    ],
)
def test_what_is_missing_or_damaged_is_an_error(listed_at, shards, path, corpus, problem):
    table = parquet({"path": embedded(AUDIO.items())})
    files = {"cut.tar": b"a" * 700, "cut.parquet": table[:-100], "bad.tar": {"a.wav": b"", "a.json": b"{"}}
    files |= {"in.zip": {"t.parquet": table}, "list.parquet": parquet({"path": ["a.wav"], "speaker": [[1]]})}
    with pytest.raises(UserError, match=problem):
        listed_at(f"{remote(shards | files)}/{path}", corpus, "noise")


def test_parquets_audio_is_not_fetched(listed_at, monkeypatch):
    rows = embedded(AUDIO.items())
    columns = {"noisy": rows, "clean": rows[::-1], "other": rows, "raw": [*AUDIO.values()], "speaker": [1, 2, 3]}
    path = remote({"t.parquet": parquet(columns, row_group_size=2)}) + "/t.parquet"
    fetched, files = count_fetches(monkeypatch), listed_at(path, "table", "pairs").files
    assert 0 < fetched["t.parquet"] < 80_000  # Arrow asks for the last 64 KiB, to find the footer.
    assert [content(file.pair.clean) for file in files] == [*AUDIO.values()][::-1] and files[0].columns == {}


NO_BYTES = embedded([("a.wav", None), ("b.wav", None)])


@pytest.mark.parametrize(
    "paths", [["a.wav", "b.wav"], NO_BYTES, pa.array(NO_BYTES, pa.struct({"bytes": pa.binary(), "path": pa.string()}))]
)
def test_parquet_with_paths_lists_as_csv_does(listed_at, tmp_path, paths):
    columns = {"Path": paths, "speaker": pa.array(["007", "8"]).dictionary_encode(), "ok": [True, None]}
    columns |= {"start_s": pa.array([2.9, float("nan")], pa.float32()), "text": [" Hi ", None], "vector": [[1], [2]]}
    csv = b"path,speaker,ok,start_s,text\na.wav,007,true,2.9,Hi\nb.wav,8,,,\n"
    put(tmp_path, {"a.wav": b"", "t.parquet": parquet(columns), "t.csv": csv})
    assert listed_at(f"{tmp_path}/t.parquet", "table", "speech") == listed_at(f"{tmp_path}/t.csv", "table", "speech")


@pytest.fixture(scope="module")
def written_shar(tmp_path_factory):
    from lhotse import CutSet, Recording, SupervisionSegment

    folder, cuts = tmp_path_factory.mktemp("shar"), []
    for number, name in enumerate(["a.1", "b", "c", "d"]):
        cut = Recording.from_file(write(folder / f"loose/{name}.flac", voice(1 + number, number)), name).to_cut()
        spoken = SupervisionSegment(name, name, 0, cut.duration, speaker=f"s{number}", text=name)
        cuts.append(replace(cut, id=name, supervisions=[spoken] * (name != "d")))
    (folder / "shar").mkdir()
    CutSet(cuts).to_shar(folder / "shar", {"recording": "flac"}, shard_size=1)
    CutSet(cuts).to_file(folder / "loose/cuts.jsonl")
    return folder


@pytest.fixture
def shar(written_shar, tmp_path):
    return shutil.copytree(written_shar / "shar", tmp_path / "shar")


def test_shar_lists_as_its_loose_cuts_do_from_one_header_of_each_tar(
    listed_at, described, written_shar, shar, monkeypatch
):
    loose = listed_at(f"{written_shar}/loose/cuts.jsonl", "lhotse", "speech")
    folder, fetched = remote(files_in(shar)), count_fetches(monkeypatch)
    listing = listed_at(folder, "lhotse", "speech")
    assert described(listing) == described(loose) and listing.skipped == [Skip("d.flac", "not_selected")]
    assert fetched["recording.000002.tar"] <= 8192
    assert [soundfile.info(io.BytesIO(content(file.location))).frames / RATE for file in listing.files] == [1, 2, 3]


def test_a_shar_field_that_was_added_later_is_read(listed_at, shar):
    put(shar, {"group.000001.jsonl": b'{"cut_id": "b", "group": "rain"}'})
    assert [file.group for file in listed_at(str(shar), "lhotse", "noise").files] == ["x:a.1", "x:rain", "x:c", "x:d"]


def test_a_shar_shard_does_not_go_missing_in_silence(listed_at, shar):
    (shar / "recording.000001.tar").rename(shar / "away")
    with pytest.raises(UserError, match=r"cuts\.000001\.jsonl\.gz has no recording tar"):
        listed_at(str(shar), "lhotse", "noise")
    (shar / "cuts.000001.jsonl.gz").unlink()
    assert listed_at(str(shar), "lhotse", "noise").skipped == [Skip("cuts.000001.jsonl.gz", "missing_shard")]
    (shar / "away").rename(shar / "recording.000001.tar")
    with pytest.raises(UserError, match=r"recording\.000001\.tar has no cuts"):
        listed_at(str(shar), "lhotse", "noise")
    with pytest.raises(UserError, match="for Shar, set the source's `path` to the folder"):
        listed_at(f"{shar}/cuts.000000.jsonl.gz", "lhotse", "noise")
