"""Downloads, from a server of our own on loopback."""

import bz2
import gzip
import hashlib
import io
import random
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock
from typer.testing import CliRunner

from noisemill.cli.main import app
from noisemill.common.errors import UserError
from noisemill.recipes.corpora import PUBLIC_CORPORA
from noisemill.recipes.downloads import fetching
from noisemill.recipes.downloads.download import plan_downloads
from noisemill.recipes.downloads.unpacking import unpack
from support import file_bytes

AUDIO = random.Random(0).randbytes(400_000)
RIRS = {f"simulated_rirs_16k/{size}room/Room001/Room001-00001.wav": AUDIO for size in ("small", "medium", "large")}
READ_SPEECH = {f"mnt/dnsv5/clean/read_speech/book_{n}_reader_0000{n}_0.wav": AUDIO[n:] for n in range(3)}
SLR26 = "/slr26/sim_rir_16k.zip"


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    """A content that is text makes a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        if self.headers["User-Agent"].startswith("python-requests"):  # As Zenodo does.
            return self.send_error(403)
        fault = state.faults.pop(0) if state.faults else None
        if isinstance(fault, int) or self.path not in state.files:
            return self.send_error(fault or 404)
        content = state.files[self.path]
        tag, start = f'"{hashlib.sha256(content).hexdigest()}"', 0
        if state.has_ranges and "Range" in self.headers and self.headers.get("If-Range", tag) == tag:
            start = int(self.headers["Range"][6:-1])
        state.requests.append((self.path, start))
        self.send_response(416 if start >= len(content) else 206 if start else 200)
        if start:
            span = "*" if start >= len(content) else f"{start}-{len(content) - 1}"
            self.send_header("Content-Range", f"bytes {span}/{len(content)}")
        for name, value in {"ETag": tag, "Content-Length": len(content[start:]), **state.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[start : start + 200_000 if fault == "drop" else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(fetching, "WAITS_S", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        url = f"http://127.0.0.1:{running.server_port}"
        running.state = SimpleNamespace(
            url=url, files={SLR26: zipped(RIRS)}, faults=[], requests=[], headers={}, has_ranges=True
        )
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running.state
        running.shutdown()


@pytest.fixture
def download(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12))

    def run(*arguments):
        command = ["download", *arguments, "--to", str(tmp_path), "--mirror", server.url]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run


def unpacked(folder):
    return {name: content for name, content in file_bytes(folder).items() if not name.startswith(".downloads")}


def test_a_download_is_what_the_corpus_module_reads_and_is_fetched_once(download, server, listed, tmp_path):
    assert "Apache-2.0" in download("slr26")
    assert unpacked(tmp_path / "slr26") == RIRS
    assert list(file_bytes(tmp_path / "slr26/.downloads")) in ([], ["lock"])
    assert len(listed("slr26", "rir", path="slr26").files) == 3
    assert "Already there" in download("slr26")
    assert server.requests == [(SLR26, 0)]
    shutil.rmtree(tmp_path / "slr26/simulated_rirs_16k/smallroom")
    (edited := tmp_path / "slr26/simulated_rirs_16k/largeroom/Room001/Room001-00001.wav").write_bytes(b"edited")
    download("slr26", "--keep-archives")
    assert len(listed("slr26", "rir", path="slr26").files) == 3
    assert edited.read_bytes() == b"edited"
    assert (tmp_path / "slr26/sim_rir_16k.zip").read_bytes() == server.files[SLR26]


def test_size_and_licence_come_before_any_request(download, server, tmp_path):
    shown = download("wham", "--dry-run")
    assert "18.2 GB" in shown and "CC BY-NC 4.0" in shown and "non-commercial purposes only" in shown
    assert not server.requests and not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_ranges", [True, False])
def test_dropped_connections_are_carried_on(download, server, tmp_path, has_ranges):
    server.faults, server.has_ranges = ["drop", 503] if not has_ranges else ["drop", 503, "drop", "drop"], has_ranges
    download("slr26")
    assert unpacked(tmp_path / "slr26") == RIRS
    starts = [start for _, start in server.requests]
    assert starts == sorted(set(starts)) if has_ranges else starts == [0, 0]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_second_run_resumes_unless_the_file_has_changed(download, server, listed, tmp_path, is_replaced):
    server.faults = ["drop", 503, 503]
    with pytest.raises(UserError, match=r"keeps failing.*run this again"):
        download("slr26")
    with pytest.raises(UserError, match=r"download of sim_rir_16k\.zip is unfinished"):
        listed("slr26", "rir", path="slr26")
    files = dict.fromkeys(RIRS, AUDIO[::-1]) if is_replaced else RIRS
    if is_replaced:
        server.files[SLR26] = zipped(files)
    download("slr26")
    assert unpacked(tmp_path / "slr26") == files
    assert (server.requests[-1][1] == 0) == is_replaced


@pytest.mark.parametrize("extra", [b"", b"too long"])
def test_a_partial_file_that_is_whole_or_longer(server, tmp_path, extra):
    (tmp_path / "a.partial").write_bytes(server.files[SLR26] + extra)
    fetching.fetch(server.url + SLR26, tmp_path / "a", lambda done, total: None)
    assert (tmp_path / "a").read_bytes() == server.files[SLR26]
    assert len(server.requests) == 1 + bool(extra)


def test_checksums(download, server, tmp_path, monkeypatch):
    files = {"LibriSpeech/dev-clean/1272/128104/1272-128104-0000.flac": AUDIO}
    server.files["/librispeech/dev-clean.tar.gz"] = content = gzip.compress(tarred(files))
    server.headers = {"Content-Encoding": "gzip"}  # As some servers label a .tar.gz.
    with pytest.raises(UserError, match="should have 42e2234ba48799c1f50f24a7926300a1"):
        download("librispeech:dev-clean")
    assert not unpacked(tmp_path / "librispeech")
    subsets = PUBLIC_CORPORA["librispeech"].catalogue.subsets
    archive = replace(subsets["dev-clean"].archives[0], checksum=f"md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setitem(subsets, "dev-clean", replace(subsets["dev-clean"], archives=(archive,)))
    download("librispeech:dev-clean")
    assert unpacked(tmp_path / "librispeech") == files
    assert not list(tmp_path.rglob("*.rejected"))


def test_an_archive_in_pieces_and_a_subset_in_several_archives(download, server, tmp_path):
    speech = {"mnt/dnsv5/clean/vctk_wav48_silence_trimmed/p225/p225_001_mic1.wav": AUDIO}
    whole = gzip.compress(tarred(speech))
    for letter, piece in zip("abc", (whole[:1000], whole[1000:300_000], whole[300_000:]), strict=True):
        server.files[f"/dns5/vctk_wav48_silence_trimmed.tgz.parta{letter}"] = piece
    noises = {}
    for number, archive in enumerate(PUBLIC_CORPORA["dns5"].catalogue.subsets["noise"].archives):
        noises |= (members := {f"datasets_fullband/noise_fullband/{number}.wav": b"noise"})
        tar = tarred(members)
        server.files[last := f"/dns5/{archive.name}"] = bz2.compress(tar[:100]) + bz2.compress(tar[100:])
    withheld = server.files.pop(last)
    with pytest.raises(UserError, match=f"answers 404.*save it as {tmp_path}{last}"):
        download("dns5:vctk,noise")
    (tmp_path / last[1:]).write_bytes(withheld)
    download("dns5:vctk,noise")
    assert unpacked(tmp_path / "dns5") == speech | noises | {last[6:]: withheld}
    assert len(server.requests) == len(set(server.requests)) == 11


def serve_read_speech(server, whole):
    size = -(-len(whole) // 21)
    for number, letter in enumerate("abcdefghijklmnopqrstu"):
        server.files[f"/dns5/read_speech.tgz.parta{letter}"] = whole[number * size :][:size]


@pytest.mark.parametrize(
    ("pack", "kept"),
    [
        (lambda tar: gzip.compress(tar)[:-100_000], 2),
        (lambda tar: gzip.compress(tar[:-100_000]), 2),
        (lambda tar: gzip.compress(tar)[:-4], 3),
        (lambda tar: gzip.compress(tar) + b"stray bytes", 3),
    ],
    ids=["gzip", "tar", "trailer", "stray"],
)
def test_dns5s_read_speech_keeps_its_whole_files_where_it_ends_early(download, server, tmp_path, pack, kept):
    serve_read_speech(server, pack(tarred(READ_SPEECH) + bytes(30_000)))
    shown = download("dns5:read_speech")
    assert "breaks off at mnt/dnsv5/clean/read_speech/book_2_reader_00002_0.wav" in shown and "Ready" in shown
    assert unpacked(tmp_path / "dns5") == dict(list(READ_SPEECH.items())[:kept])


@pytest.mark.parametrize("damage", [lambda data: flipped(data), lambda data: data[:5000] + data[6000:]])
def test_dns5s_read_speech_is_still_refused_for_other_damage(download, server, tmp_path, damage):
    serve_read_speech(server, damage(gzip.compress(tarred(READ_SPEECH))))
    with pytest.raises(UserError, match="does not unpack"):
        download("dns5:read_speech")
    assert not unpacked(tmp_path / "dns5")


def test_a_download_that_lacks_its_subsets_is_not_ready(download, server, tmp_path):
    server.files[SLR26] = zipped(files := {"renamed/a.wav": AUDIO})
    for _ in range(2):
        with pytest.raises(UserError, match=r"(?s)smallroom, mediumroom, largeroom cannot be found.*Room001-00001"):
            download("slr26")
    assert unpacked(tmp_path / "slr26") == files


def test_archives_whose_addresses_end_alike_keep_their_own_names(tmp_path):
    downloads = plan_downloads(["vctk", "voicebank:train-28spk,train-56spk,test"], tmp_path)
    archives = [archive for download in downloads for archive in download.archives]
    assert len({archive.name for archive in archives}) == len({archive.url for archive in archives}) == 11
    assert all(archive.name.endswith(".zip") and archive.url.endswith("/content") for archive in archives)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("common-voice", "datacollective.mozillafoundation.org"),
        ("dns2021:icassp_dev_track_1", "checkout ecb953665ad~1"),
        ("dns5:german_speech", "noisemill download dns2021:french_data,german_speech"),
    ],
)
def test_where_an_address_is_gone_the_steps_say_where_the_data_is(download, name, place):
    assert place in download(name, "--dry-run")


def flipped(content):
    return content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zipped({"../escaped": b""}), "leads out"),
        ("a.zip", zipped({"a\\..\\..\\escaped": b""}), "leads out"),
        ("a.tgz", gzip.compress(tarred({"a/../../escaped": b""})), "leads out"),
        ("a.zip", flipped(zipped(RIRS)), "does not unpack"),
        ("a.tgz", flipped(gzip.compress(tarred(RIRS), 0)), "does not unpack"),
        ("a.tgz", gzip.compress(tarred(RIRS))[:-20], "does not unpack"),
        ("a.tar.bz2", b"<html>", "does not unpack"),
        ("a.tgz", gzip.compress(tarred(RIRS).replace(b"mediumroom", b"mediumr00m")), "a damaged header"),
    ],
    ids=range(8),
)
def test_an_unsafe_or_damaged_archive_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        unpack(name, [tmp_path / name], tmp_path / "out", lambda count: None)
    assert not (tmp_path / "escaped").exists()


def test_links_and_absolute_names_stay_inside(tmp_path):
    members = {"link": str(tmp_path), "link/through": b"1", f"{tmp_path}/absolute": b"2"}
    (archive := tmp_path / "a.tgz").write_bytes(gzip.compress(tarred(members)))
    assert unpack("a.tgz", [archive], tmp_path / "out", lambda count: None).left_out == ["link"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tgz", "out"]
    assert sorted(file_bytes(tmp_path / "out").values()) == [b"1", b"2"]


def test_manual_steps_are_shown_and_the_rest_is_fetched(download, touch, tmp_path):
    assert f"unpack it in {tmp_path}/common-voice" in download("common-voice", "--dry-run")
    with pytest.raises(UserError, match=r"by hand.*common-voice"):
        download("common-voice", "slr26")
    assert unpacked(tmp_path / "slr26") == RIRS
    touch("common-voice/cv-corpus-11.0-2022-09-21/en/validated.tsv")
    assert "Ready" in download("common-voice")


def test_mistakes(download, server, tmp_path, monkeypatch):
    for name, cause in [("wahm", "corpora are.*wham"), ("wham:dev", "Choose from tr"), ("folders", "no public corpus")]:
        with pytest.raises(UserError, match=cause):
            download(name)
    server.headers = {"Content-Type": "text/html"}
    with pytest.raises(UserError, match="a web page"):
        download("slr26")
    with FileLock(tmp_path / "slr26/.downloads/lock"), pytest.raises(UserError, match="Another download"):
        download("slr26")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    with pytest.raises(UserError, match=r"1\.0 GB free.*18\.2 GB"):
        download("wham")


def test_a_recipe_stands_for_the_subsets_that_it_reads(tmp_path):
    downloads = plan_downloads(["mini"], tmp_path / "a: b")
    assert [(download.folder.name, len(download.archives)) for download in downloads] == [
        ("librispeech", 1),
        ("demand", 6),
        ("slr26", 1),
    ]
    assert sum(download.size for download in downloads) == pytest.approx(1e9, rel=0.1)
