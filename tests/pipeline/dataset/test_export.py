import json
import os
import re
import shlex
import shutil
import uuid
from pathlib import Path

import fsspec
import lhotse
import numpy as np
import pytest
import soundfile
from filelock import FileLock
from lhotse.kaldi import load_kaldi_data_dir
from rich.progress import Progress

from noisemill.common import locks, out_folders
from noisemill.common.errors import Interrupted, UserError
from noisemill.common.files import list_files, locate
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.exporting import destination, kaldi
from noisemill.pipeline.dataset.exporting.destination import STAGING
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.folder import Dataset
from support import (
    RATE,
    assert_same_files,
    file_bytes,
    read_samples,
    recipe_for,
    source,
    voice,
    write,
    write_corpus,
)

SPEAKERS = ["a", "a-1", "a b", "a_b", "a=20b", "a!", "Ä", "语音"]
TRANSCRIPT = "<s> Two\r\nlines,\u00a0a\ttab, a bell\x07, #0 and 语音 </s>"


@pytest.fixture(scope="module")
def dataset(executor, tmp_path_factory):
    """With awkward speakers and text, distortions, and a test set without references."""
    folder = tmp_path_factory.mktemp("exported")
    root = write_corpus(folder / "audio")
    (root / "speech/s0/0.txt").write_text(TRANSCRIPT)
    for number, name in enumerate(SPEAKERS):
        (root / f"speech/s{number}").rename(root / "speech" / name)
    write(root / "dns2020/datasets/test_set/real_recordings/ms_realrec_headset_cafe_spk3_2.wav", voice(1.5, 500))
    blind = {"name": "dns", "role": "pairs", "corpus": "dns2020", "subsets": ["real_recordings"]}
    keys = {"mix": {"distortions": {"packet_loss": {}}}, "shards": {"samples": 3}}
    recipe = recipe_for(folder, root, sources=[source("speech"), source("noise"), source("rir"), blind], **keys)
    return build_dataset(recipe, folder / "dataset", executor)[0]


def run(dataset, out, **options):
    return export_dataset(dataset, out, Progress(disable=True), **options)


def read_kaldi(folder):
    """Checks the rules of Kaldi's validate_data_dir.sh."""
    tables = {}
    for path in (entry for entry in folder.iterdir() if entry.is_file() and entry.suffix != ".gz"):
        lines = path.read_bytes().splitlines()
        assert lines == sorted(lines) and path.read_text().count("\n") == len(path.read_text().splitlines())
        tables[path.name] = dict(line.decode().partition(" ")[::2] for line in lines)
        assert list(tables[path.name]) == sorted(tables[path.name]) and len(tables[path.name]) == len(lines)
    speakers = tables["utt2spk"]
    assert all(list(table) == list(speakers) for name, table in tables.items() if name != "spk2utt")
    assert all(re.fullmatch(r"[!-~]+", name) and name.startswith(f"{speaker}-") for name, speaker in speakers.items())
    assert list(speakers.items()) == [
        (name, speaker) for speaker, names in tables["spk2utt"].items() for name in names.split()
    ]
    for text in tables["text"].values():
        assert text.isprintable() and not {"<s>", "</s>", "#0"} & set(text.split())
    return tables


def assert_cuts_equal_the_shards(dataset, out):
    for split in dataset.splits:
        samples = {sample["json"]["key"]: sample for sample in read_samples(dataset.folder, split)}
        cuts = lhotse.load_manifest(out / split / "cuts.jsonl.gz")
        lhotse.validate(cuts, read_data=True)
        assert [cut.id for cut in cuts] == list(samples)
        for cut in cuts:
            sample, [supervision] = samples[cut.id], cut.supervisions
            np.testing.assert_array_equal(cut.load_audio()[0], sample["noisy"])
            assert cut.has_custom("clean") == ("clean" in sample) == (out / split / "clean").exists()
            if "clean" in sample:
                np.testing.assert_array_equal(cut.load_clean()[0], sample["clean"])
            assert (supervision.speaker, supervision.text) == (sample["json"]["speaker"], sample["json"]["text"])
            assert all(supervision.custom.get(name) == sample["json"].get(name) for name in ("snr_db", "distortions"))
        assert {path.stem for path in (out / split / "noisy").iterdir()} == samples.keys()


@pytest.mark.parametrize("audio_format", ["wav", "flac"])
def test_lhotse_and_kaldi_find_the_shards_audio(dataset, tmp_path, monkeypatch, audio_format):
    monkeypatch.chdir(tmp_path)
    run(dataset, Path("it's an export"), audio_format=audio_format)
    monkeypatch.chdir("/")
    out = tmp_path / "it's an export"
    assert {path.name for path in out.iterdir()} == {"train", "valid", "test", "dns2020-real", "export.json"}
    assert_cuts_equal_the_shards(dataset, out)
    speakers, texts = set(), set()
    for split in dataset.splits:
        tables = read_kaldi(out / split)
        speakers |= tables["spk2utt"].keys()
        texts |= set(tables["text"].values())
        assert ("spk1.scp" in tables) == (split != "dns2020-real")
        for table, side in (("wav.scp", "noisy"), ("spk1.scp", "clean")):
            for name, entry in tables.get(table, {}).items():
                path = out / split / side / f"{name.rpartition('-')[2]}.{audio_format}"
                assert entry == str(path) or shlex.split(entry) == ["flac", "-c", "-d", "-s", str(path), "|"]
                assert entry.endswith("|") == (audio_format == "flac")
                assert (soundfile.info(path).format, soundfile.info(path).subtype) == (audio_format.upper(), "PCM_16")
    assert len(speakers) == len(SPEAKERS) + 1 and texts == {"<unk>", "Two lines, a tab, a bell, and 语音"}
    if audio_format == "wav":
        recordings, supervisions, _ = load_kaldi_data_dir(out / "train", RATE)
        assert len(recordings) == len(supervisions) == dataset.description.splits["train"].samples


@pytest.mark.parametrize("seed", range(20))
def test_kaldi_tables_keep_their_rules_with_any_names(tmp_path, seed):
    rng, pieces = np.random.default_rng(seed), [*"a0-_ =!.\t\n\x00\x85\u2028é语", "<s>", "</s>", "#0", "=2D"]

    def text():
        return "".join(pieces[n] for n in rng.integers(len(pieces), size=rng.integers(4)))

    names = [f"s:{text()}" for _ in range(200)]
    spoken = [kaldi.utterance(rng.bytes(8).hex(), name, 1.0, text() + text()) for name in names]
    for name, rows in kaldi.tables(spoken, tmp_path, "wav", has_clean=True).items():
        kaldi.write_table(tmp_path / name, rows)
    assert len(read_kaldi(tmp_path)["spk2utt"]) == len(set(names))


def test_a_dataset_at_a_url_and_any_number_of_workers_give_the_same_files(dataset, tmp_path):
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}": data for name, data in file_bytes(dataset.folder).items()})
    run(dataset, tmp_path / "out", workers=1)
    (tmp_path / "out").rename(tmp_path / "local")
    run(Dataset(url), tmp_path / "out", workers=3)
    for name in ("local", "out"):
        (tmp_path / name / "export.json").unlink()
    assert_same_files(tmp_path / "local", tmp_path / "out")


@pytest.mark.parametrize("share", [0, 0.0001, 0.02, 0.03, 0.3, 0.6, 0.9, 0.99999, "cut", "missing"])
def test_a_damaged_shard_leaves_no_export(dataset, tmp_path, share):
    folder = shutil.copytree(dataset.folder, tmp_path / "copy")
    data = bytearray((shard := folder / "valid/valid-000000.tar").read_bytes())
    if share == "missing":
        shard.unlink()
    elif share == "cut":
        shard.write_bytes(data[: dataset.index("valid")["byte_length"][0].as_py()])
    else:
        rows = dataset.index("valid").to_pylist()
        end = sum(row["byte_length"] for row in rows if row["shard"] == "valid/valid-000000.tar")
        data[int(share * end)] ^= 4
        shard.write_bytes(data)
    with pytest.raises(UserError, match=r"valid-000000\.tar is (damaged|missing)"):
        run(Dataset(folder), tmp_path / "out", audio_format="flac")
    assert list(tmp_path.glob("out/*")) == []


def test_a_stopped_export_shows_nothing_and_a_killed_one_is_cleared(dataset, tmp_path, monkeypatch):
    def stop(_):
        assert [path.name for path in tmp_path.iterdir()] == [STAGING]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(destination, "_sync_folders", stop)
        run(dataset, tmp_path)
    assert list(tmp_path.iterdir()) == []
    write(tmp_path / STAGING / "files/valid/noisy/stale.wav", voice(0.1))
    with FileLock(tmp_path / STAGING / "lock"), pytest.raises(UserError, match="Another export is writing"):
        run(dataset, tmp_path)
    assert list(tmp_path.rglob("stale.wav"))
    run(dataset, tmp_path, splits=["valid"])
    assert not list(tmp_path.rglob("stale.wav")) and not (tmp_path / STAGING).exists()


def test_what_is_there_is_left_alone(dataset, tmp_path, monkeypatch):
    write(tmp_path / "mine/train/noisy/a.wav", voice(0.1))
    run(dataset, tmp_path / "done", splits=["test"])
    before = file_bytes(tmp_path)
    for out, message in {
        "mine": "holds other files, such as train",
        "mine/train/noisy/a.wav": "is a file",
        "done": "holds an export already",
        "a|b": "wav.scp cannot hold",
        "a\nb": "wav.scp cannot hold",
        dataset.folder / "export": "lies inside the dataset",
    }.items():
        with pytest.raises(UserError, match=message):
            run(dataset, tmp_path / out)
    with pytest.raises(UserError, match="has no split dev"):
        run(dataset, tmp_path / "new", splits=["dev"])
    monkeypatch.setattr(out_folders, "free_bytes", lambda folder: 1000)
    with pytest.raises(UserError, match=r"needs about 1\.\d MB"):
        run(dataset, tmp_path / "new")
    assert file_bytes(tmp_path) == before


def test_the_command(command, dataset, tmp_path):
    result = command("export", dataset.folder, "--out", tmp_path, "--split", "test", "--split", "dns2020-real")
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "export.json").read_text())
    assert {name: totals["has_references"] for name, totals in summary["splits"].items()} == {
        "test": True,
        "dns2020-real": False,
    }
    assert re.search(r"dns2020-real\s+1\s", result.stdout) and not (tmp_path / "train").exists()


@pytest.mark.slow
def test_a_format_1_dataset(released_dataset, tmp_path):
    run(old := Dataset(released_dataset(1)), tmp_path / "out")
    assert_cuts_equal_the_shards(old, tmp_path / "out")
    read_kaldi(tmp_path / "out/train")


def test_an_export_waits_for_its_own_files_and_no_other_disk(dataset, tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "sync", lambda: pytest.fail("It waited for every disk."))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    run(dataset, tmp_path, splits=["valid"])
    assert {path.stat().st_ino for path in tmp_path.rglob("*")} <= synced


def test_an_export_to_a_bucket_equals_the_local_one(command, dataset, tmp_path, url):
    result = command("export", dataset.folder, "--out", url, "--split", "valid")
    assert result.returncode == 0 and f"{url}/export.json" in result.stdout, result.stderr
    run(dataset, tmp_path, splits=["valid"])
    out, local = locate(url), file_bytes(tmp_path)
    assert list_files(out).keys() == local.keys()
    for name in local.keys() - {"valid/cuts.jsonl.gz"}:
        assert (out / name).read_bytes() == local[name].replace(bytes(tmp_path), url.encode())
    cut = next(iter(lhotse.load_manifest(tmp_path / "valid/cuts.jsonl.gz")))
    (tmp_path / "cuts.jsonl.gz").write_bytes((out / "valid/cuts.jsonl.gz").read_bytes())
    source = lhotse.load_manifest(tmp_path / "cuts.jsonl.gz")[0].recording.sources[0]
    assert (source.type, source.source) == ("url", f"{url}/valid/noisy/{cut.id}.wav")
    assert source.load_audio().tolist() == cut.load_audio().tolist()
    with pytest.raises(UserError, match="holds an export already"):
        run(dataset, out)


def test_an_unfinished_export_at_a_url_is_cleared_and_nothing_else_is(dataset, url, monkeypatch):
    def stop(*_):
        assert any(name.endswith(".wav") for name in list_files(out))
        raise KeyboardInterrupt

    out = locate(url)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(kaldi, "write_table", stop)
        run(dataset, out, splits=["valid"])
    assert list_files(out) == {}

    for name in ("test/noisy/stale.wav", "test/wav.scp", "test/flowse/mine.wav"):
        (out / name).write_bytes(b"1")
    with pytest.raises(UserError, match="holds other files"):
        run(dataset, out)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "MISSED_BEATS", 600)
    with destination.EXPORT_URL.locked(out):
        (out / destination.UNFINISHED).write_bytes(b"")
        with pytest.raises(UserError, match="Another export is writing"):
            run(dataset, out)
    assert len(list_files(out)) == 4
    run(dataset, out, splits=["valid"])
    assert {name for name in list_files(out) if not name.startswith("valid/")} == {
        "export.json",
        "test/flowse/mine.wav",
    }
