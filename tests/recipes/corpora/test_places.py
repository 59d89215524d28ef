"""A source lists the same from a folder, a URL and an archive."""

import json
import tarfile

import pytest
from packing import count_fetches, packed, put, remote

from noisemill.common.errors import UserError
from noisemill.common.streams.tree import Tree
from noisemill.recipes.corpora import PUBLIC_CORPORA, Skip
from noisemill.recipes.corpora.tree import walk
from noisemill.recipes.loading import load_recipe
from support import source


def empty(*names):
    return dict.fromkeys(names, b"")


RECORDING = {"id": "a", "duration": 1, "sources": [{"type": "file", "channels": [0], "source": "anna/a.wav"}]}
OWN = empty("anna/a.wav", "anna/._a.wav", "anna-b/é.flac", ".git/x", "anna/more.zip") | {
    "anna/a.txt": b"\xef\xbb\xbfHello\r\nthere",
    "lists/list.csv": "path,speaker,qc\n../anna/a.wav,anna,ok\n../anna-b/é.flac,bo,no\n".encode(),
    "lists/wav.scp": b"a ../anna/a.wav\n",
    "lists/utt2spk": b"a anna\n",
    "lists/spk2gender": b"anna f\n",
    "lists/text": b"a Hello\n",
    "recordings.jsonl": json.dumps(RECORDING).encode(),
}
NOISE, BOOK = "datasets_fullband/noise_fullband", "book_00000_chp_0009_reader_06709_0.wav"
DOWNLOADS = {
    ("voicebank", "pairs"): {
        "clean_testset_wav.zip": empty("clean_testset_wav/p232_001.wav", "clean_testset_wav/p232_002.wav"),
        "noisy_testset_wav.zip": empty("noisy_testset_wav/p232_001.wav"),
        "testset_txt.zip": {"testset_txt/p232_001.txt": b"Please call Stella."},
        "logfiles.zip": {"log_testset.txt": b"p232_001 bus 17.5"},
    },
    ("vctk", "speech"): {
        "VCTK-Corpus-0.92.zip": empty(*(f"wav48_silence_trimmed/p225/p225_001_mic{n}.flac" for n in (1, 2)))
        | {"txt/p225/p225_001.txt": b"Please.", "speaker-info.txt": b"p225  23  F  English"}
    },
    ("librispeech", "speech"): {
        f"{subset}.tar.gz": {
            f"LibriSpeech/{subset}/{n}/2/{n}-2-0000.flac": b"",
            f"LibriSpeech/{subset}/{n}/2/{n}-2.trans.txt": b"%d-2-0000 ONE" % n,
            "LibriSpeech/SPEAKERS.TXT": b"0 | F | a\n1 | M | b",
        }
        for n, subset in enumerate(["dev-clean", "test-other"])
    },
    ("libritts", "speech"): {
        "dev-clean.tar.gz": empty("LibriTTS/dev-clean/1/2/1_2_0_0.wav")
        | {"LibriTTS/dev-clean/1/2/1_2.trans.tsv": b"1_2_0_0\t1\tOne"}
    },
    ("common-voice", "speech"): {
        "cv-corpus-11.0-en.tar.gz": empty("cv/en/clips/a.mp3")
        | {"cv/en/validated.tsv": b"client_id\tpath\tsentence\nc1\ta.mp3\tHello"}
    },
    ("demand", "noise"): {
        "TCAR_16k.zip": empty("TCAR/ch01.wav", "TCAR/ch02.wav"),
        "NPARK_48k.zip": empty("NPARK/ch01.wav"),
    },
    ("dns2020", "pairs"): {
        "test_set.tar": empty(
            "no_reverb/noisy/clnsp17_birds_413745_3_snr2_tl-23_fileid_44.wav", "no_reverb/clean/clean_fileid_44.wav"
        )
    },
    ("dns2021", "speech"): {"datasets.clean.read_speech.tar.bz2": empty(f"datasets/clean/read_speech/{BOOK}")},
    ("dns5", "speech"): {"read_speech.tgz": empty(f"mnt/read_speech/{BOOK}", f"mnt/read_speech/read_speech/{BOOK}")},
    ("dns5", "noise"): {
        f"datasets_fullband.noise_fullband.audioset_00{n}.tar.bz2": empty(*(f"{NOISE}/{c * 11}.wav" for c in letters))
        for n, letters in enumerate(["ac", "bd"])
    },
    ("slr26", "rir"): {"sim_rir_16k.zip": empty("simulated_rirs_16k/smallroom/Room001/Room001-00001.wav")},
    ("slr28", "noise"): {"rirs_noises.zip": empty("RIRS_NOISES/pointsource_noises/noise-free-sound-0000.wav")},
    ("wham", "noise"): {
        "wham_noise.zip": empty("wham_noise/tr/a_0.5.wav")
        | {"wham_noise/metadata/noise_meta_tr.csv": b"utterance_id,Location ID\na_0.5.wav,loc3"}
    },
}


@pytest.mark.parametrize("place", ["url", "x.tar.gz", "x.zip", "url/x.tar", "url/x.zip"])
@pytest.mark.parametrize(
    ("corpus", "path", "keys"),
    [
        ("folder", "", {}),
        ("table", "/lists/list.csv", {}),
        ("kaldi", "/lists", {}),
        ("lhotse", "/recordings.jsonl", {"speaker": "anna"}),
    ],
)
def test_a_users_source_lists_the_same_anywhere(listed_at, described, tmp_path, place, corpus, path, keys):
    loose = listed_at(put(tmp_path / "loose", OWN) + path, corpus, "speech", **keys)
    files, name = {f"in/{name}": data for name, data in OWN.items()}, place.removeprefix("url").lstrip("/")
    files = {name: files} if name else files
    root = f"{remote(files) if place.startswith('url') else put(tmp_path, files)}/{name}".rstrip("/") + "/in"
    listing = listed_at(root + path, corpus, "speech", **keys)
    assert described(listing) == described(loose) != [] and listing.skipped == loose.skipped
    assert f"{root}/anna/a.wav" in [file.location for file in listing.files]


def test_walk_takes_a_url_and_counts_an_archives_link_as_lost(tmp_path):
    folder = remote(empty("a.wav", "b//c.wav", "d.tar"))
    assert [(file.location, file.skip_reason) for file in walk(f"{folder}/")] == [
        (f"{folder}/a.wav", None),
        (f"{folder}/b//c.wav", None),
        (f"{folder}/d.tar", "not_audio"),
    ]
    (tmp_path / "link").symlink_to(tmp_path)
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.add(tmp_path / "link", "a.wav")
    assert [file.skip_reason for file in walk(f"{tmp_path}/x.tar")] == ["broken_link"]


def test_a_tables_paths_may_be_urls_or_lead_into_a_tar_that_is_not_read(listed_at, tmp_path, monkeypatch):
    folder, fetched = remote({"x.tar": empty("s/a.wav"), "b.wav": b""}), count_fetches(monkeypatch)
    put(tmp_path, {"a.csv": b"path\ns/a.wav\n", "b.csv": f"path\n{folder}/0.wav\n{folder}/b.wav\n".encode()})
    [file] = listed_at(f"{tmp_path}/a.csv", "table", "noise", audio_root=f"{folder}/x.tar").files
    assert (file.location, file.path) == (f"{folder}/x.tar/s/a.wav", "s/a.wav") and not fetched
    for keys, start in (({}, f"{folder}/".removeprefix("memory://")), ({"audio_root": folder}, "")):
        files = listed_at(f"{tmp_path}/b.csv", "table", "noise", **keys).files
        assert [file.path for file in files] == [f"{start}0.wav", f"{start}b.wav"]


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(("corpus", "role"), DOWNLOADS)
def test_a_public_corpus_lists_from_its_downloads(listed_at, described, tmp_path, corpus, role, is_remote):
    archives = DOWNLOADS[corpus, role]
    unpacked = {name: data for files in archives.values() for name, data in files.items()}
    loose = listed_at(put(tmp_path / "loose", unpacked), corpus, role)
    places = [archives, unpacked, {"all.tar": unpacked}]
    folders = [remote(files) if is_remote else put(tmp_path / str(n), files) for n, files in enumerate(places)]
    for path in (*folders, f"{folders[-1]}/all.tar"):
        listing = listed_at(path, corpus, role)
        assert described(listing) == described(loose) != [] and listing.skipped == loose.skipped


def test_those_downloads_cover_every_corpus():
    assert {corpus for corpus, _ in DOWNLOADS} == PUBLIC_CORPORA.keys()


def test_only_the_archives_that_are_needed_are_read(listed_at, tmp_path):
    archives, damaged = DOWNLOADS["librispeech", "speech"], b"not an archive"
    others = dict.fromkeys(["dev-clean.tar.gz", "backup.tar", "wham_noise.zip"], damaged)
    put(tmp_path, archives | archives["dev-clean.tar.gz"] | others)
    assert [
        file.location.removeprefix(f"{tmp_path}/")[:15]
        for file in listed_at(str(tmp_path), "librispeech", "speech").files
    ] == [
        "LibriSpeech/dev",
        "test-other.tar.",
    ]
    folder = remote(archives | {"dev-clean.tar.gz": damaged, "wham_noise.zip": damaged})
    assert len(listed_at(folder, "librispeech", "speech", subsets=["test-other"]).files) == 1
    with pytest.raises(UserError, match=r"dev-clean\.tar\.gz is cut short"):
        listed_at(folder, "librispeech", "speech")


def test_downloads_may_lie_in_a_folder_that_is_named_like_their_subset(listed_at, tmp_path):
    assert len(listed_at(put(tmp_path / "noise_fullband", DOWNLOADS["dns5", "noise"]), "dns5", "noise").files) == 4


def test_of_two_archives_with_the_same_files_only_demands_are_chosen_between(listed_at):
    folder = remote({"TCAR_16k.zip": {"TCAR/ch01.wav": b"1"}, "TCAR_48k.zip": {"TCAR/ch01.wav": b"123"}})
    assert [file.location for file in listed_at(folder, "demand", "noise").files] == [
        f"{folder}/TCAR_48k.zip/TCAR/ch01.wav"
    ]
    with pytest.raises(UserError, match="holds both"):
        listed_at(remote(dict.fromkeys(["a.tar", "b.tar"], empty(f"read_speech/{BOOK}"))), "dns5", "speech")


@pytest.mark.parametrize(("corpus", "path"), [("dns5", ""), ("dns5", "/{}"), ("folder", "/{}"), ("webdataset", "/{}")])
def test_an_archive_in_pieces_is_explained(listed_at, tmp_path, corpus, path):
    piece = "read_speech.tgz.partaa"
    with pytest.raises(UserError, match="partaa is one piece of an archive"):
        listed_at(put(tmp_path, empty(piece)) + path.format(piece), corpus, "speech")


@pytest.mark.parametrize("corpus", ["folder", "kaldi", "table", "lhotse", "webdataset", "librispeech"])
def test_check_reads_no_archive_and_finds_a_wrong_url(monkeypatch, corpus):
    folder, fetched = remote({"x.tar": packed("x.tar", OWN)}), count_fetches(monkeypatch)
    there, absent = (
        load_recipe({"root": f"{folder}/", "sources": [source("speech", corpus=corpus, path=path), source("noise")]})
        for path in ("x.tar", "y")
    )
    there.sources[0].check()
    assert there.sources[0].path == f"{folder}/x.tar" and not fetched
    with pytest.raises(UserError, match="/y is not there"):
        absent.sources[0].check()


@pytest.mark.parametrize(
    ("corpus", "path", "stays"),
    [
        ("folder", "own", True),
        ("table", "own/lists/list.csv", False),
        ("table", "own.tar/lists/*.csv", True),
        ("kaldi", "own.tar/lists", True),
        ("webdataset", "shards/*.tar", True),
        ("librispeech", "downloads", True),
        ("librispeech", "LibriSpeech/dev-clean", False),
    ],
)
def test_a_listing_fetches_nothing_twice_and_shows_if_it_looked_beyond_its_path(
    listed_at, monkeypatch, corpus, path, stays
):
    archives = DOWNLOADS["librispeech", "speech"]
    files = {f"own/{name}": data for name, data in OWN.items()} | {
        f"downloads/{name}": data for name, data in archives.items()
    }
    files |= archives["dev-clean.tar.gz"] | {
        "own.tar": OWN,
        "shards/0.tar": {"a.wav": b"", "a.json": b'{"speaker": 1}'},
    }
    path, fetched, tree = f"{remote(files)}/{path}", count_fetches(monkeypatch), Tree()
    assert tree.version_at(path) and not fetched
    tree.blobs(file.location for file in listed_at(path, corpus, "speech", tree).files)
    assert tree.stayed_within(path) == stays
    sizes = {
        name.rpartition("/")[2]: len(packed(name, data) if isinstance(data, dict) else data)
        for name, data in files.items()
    }
    assert fetched and all(count == sizes[name] for name, count in fetched.items())


def test_a_lhotse_recipe_needs_a_local_folder(listed_at):
    with pytest.raises(UserError, match="need a local folder"):
        listed_at(remote(OWN), "lhotse-recipe", "speech", recipe="ami")


SECRET = "memory://me:SECRET@host/a"


@pytest.mark.parametrize(
    ("keys", "overrides"),
    [
        ({"root": SECRET}, []),
        ({"sources": [source("speech", path=SECRET)]}, []),
        ({"sources": [source("speech", path=[SECRET])]}, []),
        ({"sources": [source("speech", corpus="table", audio_root=SECRET)]}, []),
        ({"sources": [SECRET]}, []),
        *(({}, [override]) for override in (f"sources.9.path={SECRET}", f"root={SECRET}", SECRET)),
    ],
)
def test_a_recipes_credentials_are_refused_and_not_shown(keys, overrides):
    with pytest.raises(UserError, match="plain URL") as raised:
        load_recipe({"sources": [source("speech"), source("noise")], **keys}, overrides)
    assert "SECRET" not in str(raised.value)


def test_a_licence_may_be_any_url():
    recipe = load_recipe({"sources": [source("speech", licence=(url := "https://example.org/?l=1")), source("noise")]})
    assert recipe.sources[0].licence == url


@pytest.mark.parametrize(
    ("corpus", "name", "text"),
    [
        ("table", "a.csv", f"path\n{SECRET}"),
        ("table", "a.csv", SECRET),
        ("kaldi", "wav.scp", f"a curl {SECRET} |"),
        ("kaldi", "wav.scp", SECRET),
        ("lhotse", "a.jsonl", json.dumps(RECORDING).replace("anna/a.wav", SECRET)),
    ],
)
def test_a_listings_credentials_are_refused_and_not_shown(listed_at, tmp_path, corpus, name, text):
    with pytest.raises(UserError, match="plain URL") as raised:
        listed_at(put(tmp_path, {name: text.encode()}) + f"/{name}" * (corpus != "kaldi"), corpus, "noise")
    assert "SECRET" not in str(raised.value)


def test_a_folders_archives_are_not_opened(listed_at):
    listing = listed_at(remote({"a.wav": b"", "more.tar": empty("b.wav")}), "folder", "noise")
    assert len(listing.files) == 1 and listing.skipped == [Skip("more.tar", "not_audio")]
