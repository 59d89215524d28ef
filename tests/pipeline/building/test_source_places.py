"""The same audio gives the same shards wherever it lies, and a place that fails never gives a smaller corpus."""

import io
import json
import shutil
import tarfile
import uuid
from collections import Counter

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from counting_store import CountingStore

from noisemill.common.errors import UserError
from noisemill.pipeline.building import builder
from noisemill.pipeline.building.builder import build_dataset
from support import clean_voice, file_bytes, hiss, read_samples, recipe_for, source, write, write_corpus

KEYS = {"mix": {"max_seconds": 5}, "quality": ...}


@pytest.fixture(scope="module")
def store():
    with CountingStore().running() as running:
        yield running


@pytest.fixture
def bucket(store):
    fsspec.filesystem("s3").mkdir(name := uuid.uuid4().hex)
    yield f"s3://{name}"
    store.interfere = lambda key: None


@pytest.fixture(scope="module")
def loose(made_once, executor):
    """Audio that is read again and audio that is stored, a recording that is cut, a copy, and their local build."""

    def fill(folder):
        root = write_corpus(folder / "audio", lambda seconds, seed: clean_voice(2 * seconds, seed))
        for speaker, rate in (("s1", 44100), ("s2", 16000)):
            write(root / f"speech/{speaker}/long.flac", clean_voice(12, rate, rate), rate)
        write(root / "noise/again/a.wav", -0.5 * hiss(5, 3), subtype="FLOAT")
        build_dataset(recipe_for(folder, root, **KEYS), folder / "dataset", executor)

    return made_once("places", fill)


def speech_files(root):
    for path in sorted(root.glob("speech/*/*.flac"), reverse=True):
        text = path.with_suffix(".txt")
        yield path, f"{path.parent.name}/{path.name}", text.read_text().strip() if text.exists() else None


def as_folders(root, target):
    shutil.copytree(root, target, dirs_exist_ok=True)
    return {}


def as_archives(root, target, kinds=("gztar", "zip", "bztar")):
    made = (shutil.make_archive(target / role, kind, root / role) for role, kind in zip(ROLES, kinds, strict=True))
    return {role: {"path": path.rpartition("/")[2]} for role, path in zip(ROLES, made, strict=True)}


def as_other_archives(root, target):
    return as_archives(root, target, ("zip", "xztar", "tar"))


def as_one_tar(root, target):
    shutil.make_archive(target / "all", "tar", root)
    return {role: {"path": f"all.tar/{role}"} for role in ROLES}


def as_webdataset(root, target):
    for number, (path, name, text) in enumerate(speech_files(root)):
        stem, said = name.removesuffix(".flac"), json.dumps({"who": path.parent.name, "text": text}).encode()
        with tarfile.open(target / f"{number:03d}.tar", "w") as tar:  # So many that workers read them.
            tar.add(path, name)
            (header := tarfile.TarInfo(f"{stem}.json")).size = len(said)
            tar.addfile(header, io.BytesIO(said))
    keys = {"corpus": "webdataset", "path": "*.tar", "columns": {"speaker": "who"}}
    return as_folders(root, target) | {"speech": keys}


def as_parquet(root, target, has_audio=True):
    rows = [
        {
            "audio": {"bytes": path.read_bytes(), "path": name} if has_audio else name,
            "speaker": path.parent.name,
            "text": text,
        }
        for path, name, text in speech_files(root)
    ]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table[:7], target / "0.parquet", row_group_size=3)
    pq.write_table(table[7:], target / "1.parquet", row_group_size=3)
    keys = {"corpus": "table", "path": "*.parquet", "columns": {"path": "audio"}}
    return as_folders(root, target) | {"speech": keys}


def as_table_beside_a_tar(root, target):
    rows = "".join(f"{name},{path.parent.name},{text or ''}\n" for path, name, text in speech_files(root))
    (target / "list.csv").write_text(f"path,speaker,text\n{rows}")
    return as_archives(root, target) | {
        "speech": {"corpus": "table", "path": "list.csv", "audio_root": "speech.tar.gz"}
    }


def as_shar(root, target):
    from lhotse import CutSet, Recording, SupervisionSegment

    cuts = []
    for path, name, text in speech_files(root):
        cut = Recording.from_file(path, recording_id=name.removesuffix(".flac")).to_cut()
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, speaker=path.parent.name, text=text)]
        cuts.append(cut)
    (target / "shar").mkdir()
    CutSet.from_cuts(cuts).to_shar(target / "shar", {"recording": "flac"}, shard_size=7)
    return as_folders(root, target) | {"speech": {"corpus": "lhotse", "path": "shar"}}


ROLES = ("speech", "noise", "rir")
FORMS = [
    as_folders,
    as_archives,
    as_other_archives,
    as_one_tar,
    as_webdataset,
    as_parquet,
    as_table_beside_a_tar,
    as_shar,
]


def placed(form, loose, tmp_path, bucket=None, **keys):
    (target := tmp_path / "placed").mkdir()
    changes = form(loose / "audio", target)
    if bucket:
        for name, data in file_bytes(target).items():
            fsspec.filesystem("s3").pipe(f"{bucket}/{name}", data)
    sources = [source(role, **changes.get(role, {})) for role in ROLES]
    return recipe_for(tmp_path, bucket or target, sources=sources, **KEYS | keys)


def shards(folder):
    return {name: data for name, data in file_bytes(folder).items() if name.endswith(".tar")}


def assert_same_samples(form, folder, other):
    if form is not as_shar:
        assert shards(folder) == shards(other) != {}
        return
    for ours, theirs in zip(read_samples(folder), read_samples(other), strict=True):  # Lhotse encodes the files anew.
        assert ours["json"]["key"] == theirs["json"]["key"] and ours["json"]["text"] == theirs["json"]["text"]
        assert (ours["noisy"] == theirs["noisy"]).all() and (ours["clean"] == theirs["clean"]).all()


@pytest.mark.parametrize("form", [as_archives, as_parquet])
def test_packed_files_give_the_samples_of_loose_ones(form, loose, executor, tmp_path):
    build_dataset(placed(form, loose, tmp_path), tmp_path / "out", executor)
    assert_same_samples(form, tmp_path / "out", loose / "dataset")
    assert not [name for name in file_bytes(tmp_path / "out") if name.endswith(".pcm")]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_bucket_gives_them_too_with_each_object_fetched_twice_at_most(form, loose, store, bucket, executor, tmp_path):
    recipe, executor = placed(form, loose, tmp_path, bucket), store.reached_by(executor)
    dataset, built = build_dataset(recipe, tmp_path / "out", executor)
    assert_same_samples(form, dataset.folder, loose / "dataset")
    assert built.audit.unproved == json.loads((loose / "dataset/audit.json").read_bytes())["unproved"]
    assert [join.reason for join in dataset.description.joins] == ["copy"]
    sizes = fsspec.filesystem("s3").du(bucket, total=False)
    assert {key: store.sent[key] / size for key, size in sizes.items() if store.sent[key] > 2 * size} == {}
    assert not [name for name, data in file_bytes(dataset.folder).items() if b"a-secret-of-the-store" in data]

    before = Counter(store.sent)
    assert build_dataset(recipe, tmp_path / "out", executor)[1] is None
    again, built = build_dataset(recipe, tmp_path / "again", executor, dataset)
    assert shards(again.folder) == shards(dataset.folder) and not built.gone_sources
    # A table that lies beside its audio says nothing of that audio's version, so it is read again.
    assert {key for key in store.sent - before if not key.endswith("list.csv")} == set()


@pytest.mark.slow
@pytest.mark.parametrize("form", [as_folders, as_archives])
def test_a_later_build_sees_an_object_that_has_changed(form, loose, store, bucket, executor, tmp_path):
    executor = store.reached_by(executor)
    old = build_dataset(placed(form, loose, tmp_path, bucket), tmp_path / "old", executor)[0]
    changed = shutil.copytree(loose / "audio", tmp_path / "v2/audio").parent
    write(changed / "audio/speech/s3/0.flac", clean_voice(3, 900))
    write(changed / "audio/speech/s3/new.flac", clean_voice(3, 901))
    new, built = build_dataset(placed(form, changed, changed, bucket), tmp_path / "new", executor, old)
    local = build_dataset(recipe_for(tmp_path, changed / "audio", **KEYS), tmp_path / "local", executor, old)[0]
    assert shards(new.folder) == shards(local.folder) != shards(old.folder) and built.cached_files == 27


@pytest.mark.parametrize("kept_share", [0.5, 0.99])
@pytest.mark.parametrize("form", [as_archives, as_other_archives, as_table_beside_a_tar, as_parquet])
def test_a_cut_off_archive_is_an_error(form, kept_share, loose, executor, tmp_path):
    recipe = placed(form, loose, tmp_path)
    [path] = [*tmp_path.glob("placed/speech.*"), *tmp_path.glob("placed/1.parquet")]
    path.write_bytes(path.read_bytes()[: int(kept_share * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{path.name} is cut short or damaged"):
        build_dataset(recipe, tmp_path / "out", executor)


def test_a_listed_file_that_its_archive_lacks_is_named(loose, executor, tmp_path):
    recipe = placed(as_table_beside_a_tar, loose, tmp_path)
    with (tmp_path / "placed/list.csv").open("a") as table:
        table.write("s0/none.flac,s0,\n")
    dataset = build_dataset(recipe, tmp_path / "out", executor)[0]
    assert list(dataset.description.skipped["unreadable"].files) == ["speech/s0/none.flac"]


@pytest.mark.slow
def test_a_store_that_stumbles_refuses_or_loses_an_object(loose, store, bucket, executor, tmp_path):
    recipe, executor = placed(as_folders, loose, tmp_path, bucket), store.reached_by(executor)
    failed, s3 = set(), fsspec.filesystem("s3")
    store.interfere = lambda key: None if key in failed else failed.add(key) or 400
    assert shards(build_dataset(recipe, tmp_path / "stumbled", executor)[0].folder) == shards(loose / "dataset")
    assert len(failed) > 25

    for status, message in ((403, r"refuses to give \S+/s4/0.flac"), (400, r"Cannot read \S+/s4/0.flac")):
        store.interfere = lambda key, status=status: status if key.endswith("s4/0.flac") else None
        with pytest.raises(UserError, match=message):
            build_dataset(recipe, tmp_path / "refused", executor)

    store.interfere = lambda key: s3.rm(key) and None if key.endswith("s4/0.flac") else None
    dataset = build_dataset(recipe, tmp_path / "lost", executor)[0]
    assert list(dataset.description.skipped["unreadable"].files) == ["speech/s4/0.flac"]


@pytest.mark.slow
def test_an_object_that_changes_in_mid_build_stops_it_once(loose, store, bucket, executor, tmp_path, monkeypatch):
    recipe, executor = placed(as_folders, loose, tmp_path, bucket), store.reached_by(executor)
    survey = builder.survey

    def survey_then_change(*arguments):
        surveyed = survey(*arguments)
        for number, seconds in enumerate([0.7, 3, 4]):  # As long as they were.
            data = write(tmp_path / "other.wav", hiss(seconds, 50 + number)).read_bytes()
            fsspec.filesystem("s3").pipe(f"{bucket}/noise/n{number}/a.wav", data)
        return surveyed

    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"(?s)a.wav no longer reads.*command continues"),
    ):
        patch.setattr(builder, "survey", survey_then_change)
        build_dataset(recipe, tmp_path / "out", executor)
    continued, fresh = (build_dataset(recipe, tmp_path / name, executor)[0].folder for name in ("out", "fresh"))
    assert file_bytes(continued) == file_bytes(fresh)
