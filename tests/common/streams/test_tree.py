"""The tree, on disk, in memory://, and on an S3 server and a web server on loopback."""

import os
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from packing import count_fetches, packed, put, remote

from noisemill.common.errors import UserError
from noisemill.common.mapping import map_here
from noisemill.common.streams import contents, objects
from noisemill.common.streams.locations import joined, resolved
from noisemill.common.streams.objects import Blob, look_up, refuse_credentials
from noisemill.common.streams.tree import Tree

FILES = {"train/a.wav": os.urandom(200_000), "train/a.txt": b"Hello", "./b.wav": os.urandom(200_000)}
KINDS = ["x.tar", "x.tar.gz", "x.tgz", "x.tar.bz2", "x.tar.xz", "x.tar.zst", "x.zip"]


@pytest.fixture(scope="module")
def s3(s3_server):
    return fsspec.filesystem("s3")


def names(tree, folder):
    return [entry.name + "/" * entry.is_dir() for entry in tree.entries(folder)]


def read(tree, location):
    with tree.open(location) as file:
        return file.read()


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_an_archive_is_the_folder_that_it_holds(tmp_path, name, is_remote):
    folder, tree = remote({name: FILES}) if is_remote else put(tmp_path, {name: FILES}), Tree()
    archive = f"{folder}/{name}"
    assert names(tree, folder) == [name] and names(tree, archive) == ["b.wav", "train/"]
    assert names(tree, f"{archive}/train") == ["a.txt", "a.wav"] and tree.size(f"{archive}/b.wav") == 200_000
    assert read(tree, f"{archive}/train/a.txt") == b"Hello"
    assert not tree.is_folder(f"{archive}/b.wav") and not tree.is_file(f"{archive}/c.wav")


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
@pytest.mark.parametrize("name", KINDS)
def test_a_cut_off_archive_is_an_error(tmp_path, name, kept):
    data = packed(name, FILES)
    with pytest.raises(UserError, match=f"{name} is cut short or damaged"):
        Tree().entries(f"{put(tmp_path, {name: data[: int(kept * len(data))]})}/{name}")


@pytest.mark.parametrize("damage", ["cut between members", "header", "checksum"])
def test_damage_that_tarfile_takes_for_the_end_is_an_error(tmp_path, damage):
    name = "x.tar.gz" if damage == "checksum" else "x.tar"
    data = bytearray(packed(name, {"a.wav": bytes(512), "b.wav": bytes(512)}))
    data[-6 if damage == "checksum" else 1030] ^= 1
    put(tmp_path, {name: data[:1024] if damage == "cut between members" else data})
    with pytest.raises(UserError, match="cut short or damaged"):
        Tree().entries(f"{tmp_path}/{name}")


def test_a_tar_is_fetched_once_and_a_zip_without_its_audio(monkeypatch):
    folder, batches = remote({"x.tar": FILES, "y.tar": FILES, "z.zip": FILES}), []
    tree = Tree(lambda function, items, label: batches.append(len(items)) or map_here(function, items, label))
    fetched, archives = count_fetches(monkeypatch), [f"{folder}/{name}" for name in ("x.tar", "y.tar", "z.zip")]
    tree.list_archives(archives)
    assert [read(tree, f"{archive}/train/a.txt") for archive in archives * 2] == [b"Hello"] * 6
    assert batches == [2] and fetched["x.tar"] == len(packed("x.tar", FILES)) and fetched["z.zip"] < 2000


def test_small_files_are_fetched_many_at_a_time(monkeypatch):
    folder, together = remote({f"{number}.txt": b"a" for number in range(8)}), threading.Barrier(8, timeout=20)
    monkeypatch.setattr("noisemill.common.streams.tree.fetch", lambda blob: b"%d" % together.wait())
    (tree := Tree()).fetch_ahead(f"{folder}/{number}.txt" for number in range(9))
    assert len({read(tree, f"{folder}/{number}.txt") for number in range(8)}) == 8


@pytest.mark.parametrize("name", ["x.tar", "x.zip"])
def test_a_text_beyond_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(contents, "MOST_TEXT_BYTES", 4)
    with pytest.raises(UserError, match=r"a\.txt \(5 bytes\) cannot be read inside its archive"):
        read(Tree(), f"{put(tmp_path, {name: FILES})}/{name}/train/a.txt")


def test_a_zips_names_are_utf_8_even_if_it_does_not_say_so(tmp_path):
    put(tmp_path, {"x.zip": packed("x.zip", {"JosXX.wav": b""}).replace(b"XX", "é".encode())})
    assert names(Tree(), f"{tmp_path}/x.zip") == ["José.wav"]


def test_a_link_in_a_tar_is_neither_file_nor_folder(tmp_path):
    (tmp_path / "a.wav").symlink_to("/etc/hostname")
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.add(tmp_path / "a.wav", "a.wav")
    assert [entry.kind for entry in Tree().entries(f"{tmp_path}/x.tar")] == ["link"]


def test_blobs_say_where_the_bytes_are_without_reading_any(tmp_path, monkeypatch):
    files = {"x.tar": FILES, "y.zip/a.wav": b"abc", "t.parquet": b"PAR1"}
    folder, local, fetched = remote(files), put(tmp_path, files), count_fetches(monkeypatch)
    wanted = ["x.tar/b.wav", "x.tar/train/a.wav", "y.zip/a.wav", "t.parquet/audio/3", "absent.wav", "absent.tar/a.wav"]
    tar, loose, table = (look_up(f"{folder}/{name}") for name in files)
    assert list(Tree().blobs(f"{folder}/{name}" for name in wanted).values()) == [
        *(tar._replace(member=member) for member in ("b.wav", "train/a.wav")),
        loose,
        table._replace(member="audio/3"),
        *(Blob(f"{folder}/{name}") for name in wanted[4:]),
    ]
    assert tar.version and not fetched
    assert list(Tree().blobs(f"{local}/{name}" for name in wanted[:3:2]).values()) == [
        Blob(f"{local}/x.tar", "b.wav"),
        Blob(f"{local}/y.zip/a.wav"),
    ]


@pytest.mark.parametrize("path", ["in", "in/x.tar", "in/x.tar/train", "in/*.tar", "in/{x,y}.tar", "in/x.tar/*.csv"])
def test_a_version_follows_the_objects_at_its_path(monkeypatch, path):
    folder, fetched = remote({"in/x.tar": FILES, "in/y.tar": FILES, "out.txt": b"a"}), count_fetches(monkeypatch)
    (tree := Tree()).is_file(f"{folder}/out.txt")
    version = tree.version_at(path := f"{folder}/{path}")
    assert version and not fetched
    tree.blobs([f"{folder}/in/x.tar/b.wav"])
    assert tree.is_folder(f"{folder}/in/x.tar") and tree.stayed_within(path)
    assert tree.is_file(f"{folder}/out.txt") and not tree.stayed_within(path)
    put(folder, {"out.txt": b"b"})
    assert Tree().version_at(path) == version
    put(folder, {"in/x.tar": FILES})
    assert Tree().version_at(path) not in ("", version)


def test_what_is_local_or_missing_has_no_version(tmp_path):
    folder = remote({"0.tar": FILES})
    paths = [put(tmp_path, {"a.wav": b""}), f"{folder}/absent", f"{folder}/{{0..1}}.tar"]
    assert [Tree().version_at(path) for path in paths] == ["", "", ""]


@pytest.mark.parametrize("is_remote", [False, True])
def test_globs_and_brace_ranges(tmp_path, is_remote):
    files = dict.fromkeys(["00.tar", "01.tar", "03.tar", "._00.tar", "more/04.tar"], b"")
    folder = remote(files) if is_remote else put(tmp_path / "[a]", files)

    def matches(pattern):
        return [file.removeprefix(f"{folder}/") for file in Tree().matches(f"{folder}/{pattern}")]

    assert matches("*.tar") == ["00.tar", "01.tar", "03.tar"] and matches("{00..01}.tar") == ["00.tar", "01.tar"]
    assert matches("**/0[34].tar") == ["03.tar", "more/04.tar"]
    for pattern, problem in {
        "{00..03}.tar": r"02\.tar, one of 1",
        "*.zip": "No file matches",
        "{0.tar": "brace",
    }.items():
        with pytest.raises(UserError, match=problem):
            matches(pattern)


def test_a_bucket_is_listed_afresh_by_each_tree_with_the_versions_of_a_look_up(s3):
    s3.mkdir(bucket := uuid.uuid4().hex)
    folder, tree = put(f"s3://{bucket}/in", {"s/a b.wav": b"abc", "x.tar.gz": FILES, "z.zip": FILES}), Tree()
    s3.call_s3("put_object", Bucket=bucket, Key="in/marker/")
    put(f"s3://{bucket}/inner", {"c.wav": b""})
    version = tree.version_at(folder)
    assert names(tree, folder) == ["s/", "x.tar.gz", "z.zip"] and names(tree, f"s3://{bucket}") == ["in/", "inner/"]
    assert tree.blobs([url := f"{folder}/s/a b.wav"]) == {url: look_up(url)}
    assert [read(tree, f"{folder}/{name}/train/a.txt") for name in ("x.tar.gz", "z.zip")] == [b"Hello"] * 2
    assert Tree().may_be_there(folder) and not Tree().may_be_there(f"{folder}x") and not Tree().is_folder(f"{folder}x")
    s3.call_s3("put_object", Bucket=bucket, Key="in/s/new.wav")
    assert Tree().version_at(folder) != version


def test_a_web_servers_refusal_or_failure_is_not_a_missing_file(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path[1:]))

        do_HEAD = do_GET

    monkeypatch.setattr(objects, "RETRY_WAITS_S", (0,))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert not Tree().is_file(f"{url}/404")
            for status, problem in {403: "refuses", 503: "Cannot read"}.items():
                with pytest.raises(UserError, match=problem):
                    Tree().is_file(f"{url}/{status}")
            with pytest.raises(UserError, match="cannot list"):
                Tree().is_folder(f"{url}/404")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "url",
    [
        *("s3://id:SECRET@b/a", "s3://id:SE/CRET@b/a", "https://SECRET@h/a", "https://h/a?SECRET", "gs://b/a?s=SECRET"),
        *("zip::s3://SECRET/a", "curl -u SECRET ftp://me:SECRET@h/a |"),
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_shown(url):
    with pytest.raises(UserError, match="plain URL") as raised:
        refuse_credentials(url)
    assert "CRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("folder", "path", "expected"),
    [
        ("s3://b/x", "../y/./a.wav", "s3://b/y/a.wav"),
        ("s3://b", ".", "s3://b"),
        ("s3://b/x", "/data/a.wav", "/data/a.wav"),
        ("/data", "s3://b/lang=en/0?.tar", "s3://b/lang=en/0?.tar"),
        ("/data", "http://[::1]:80/a/", "http://[::1]:80/a"),
        ("/data", "http://h:80/a@b", "http://h:80/a@b"),
        ("/data", "file:///x/a.wav", "/x/a.wav"),
    ],
)
def test_paths_join(folder, path, expected):
    assert joined(folder, path) == expected


def test_a_link_to_an_archive_keeps_its_suffix(tmp_path):
    put(tmp_path, {"3fa9": packed("x.tar", FILES)})
    (tmp_path / "x.tar").symlink_to("3fa9")
    assert names(Tree(), resolved(str(tmp_path), "x.tar/train")) == ["a.txt", "a.wav"]
