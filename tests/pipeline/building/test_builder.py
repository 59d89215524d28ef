import hashlib
import io
import ipaddress
import json
import shutil
import tarfile

import lhotse
import psutil
import pyarrow.parquet as pq
import pytest
import webdataset
from filelock import FileLock

from noisemill.common.errors import UserError
from noisemill.pipeline.building import builder, dataset_writer
from noisemill.pipeline.building.estimates.size import estimate_bytes
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.recipes.schema import Recipe
from support import description_of, file_bytes, read_samples, voice, write, write_corpus


def test_ray_listens_and_connects_on_loopback_only(build):
    build(embeddings={"semantic": None, "speaker": {"encoder": "whisper-stats"}})
    processes, addresses = psutil.Process().children(recursive=True), []
    for process in (psutil.Process(), *processes):
        try:
            command, connections = " ".join(process.cmdline()), process.net_connections()
        except psutil.NoSuchProcess:
            continue
        assert "dashboard/dashboard.py" not in command  # The process that would ask for cloud metadata.
        for connection in connections:
            # This process may hold a connection to the model hub.
            if process in processes or connection.status == psutil.CONN_LISTEN:
                addresses += [address.ip for address in (connection.laddr, connection.raddr) if address]
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)


def test_the_description_and_index_match_the_shards(light_dataset, corpus):
    folder, description = light_dataset.folder, description_of(light_dataset)
    index = pq.read_table(folder / "index.parquet").to_pylist()
    assert {shard["path"] for shard in description["shards"]} == {name for name in file_bytes(folder) if ".tar" in name}
    for shard in description["shards"]:
        data, rows = (folder / shard["path"]).read_bytes(), [row for row in index if row["shard"] == shard["path"]]
        assert (hashlib.sha256(data).hexdigest(), len(rows)) == (shard["sha256"], shard["samples"])
        assert str(corpus).encode() not in data
        for row in rows:
            with tarfile.open(fileobj=io.BytesIO(data[row["byte_offset"] :][: row["byte_length"]])) as archive:
                assert [(member.name[:16], member.mtime) for member in archive] == [(row["key"], 0)] * 7
                meta = json.load(archive.extractfile(f"{row['key']}.json"))
            assert all(meta[name] == row[name] for name in ("split", "speaker", "snr_db", "num_samples"))
    estimate = estimate_bytes(Recipe.model_validate(description["recipe"]), light_dataset.description.splits)
    assert sum(estimate.values()) == pytest.approx(sum(shard["bytes"] for shard in description["shards"]), rel=0.2)


def test_shards_are_what_webdatasets_own_writer_gives(light_dataset):
    shard = light_dataset.folder / "train/train-000000.tar"
    with webdataset.TarWriter(
        file := io.BytesIO(), user="", group="", encoder=False, compress=False, mtime=0
    ) as writer:
        for sample in webdataset.WebDataset(str(shard), shardshuffle=False):
            writer.write({name: value for name, value in sample.items() if name not in ("__url__", "__local_path__")})
    assert file.getvalue() == shard.read_bytes()


def test_lhotse_opens_the_manifests_and_their_audio(light_dataset, monkeypatch):
    monkeypatch.chdir(light_dataset.folder)
    for name, count in (("speech", 16), ("noise", 6), ("sim", 3)):
        recordings, supervisions, cuts = (
            lhotse.load_manifest(f"manifests/{name}_{kind}.jsonl.gz") for kind in ("recordings", "supervisions", "cuts")
        )
        lhotse.validate_recordings_and_supervisions(recordings, supervisions)
        assert [cut.load_audio().any() for cut in cuts] == [True] * count
    rooms = [sample["json"]["rir"] for sample in read_samples(".") if sample["json"]["rir"]]
    simulated = [room["rt60_s"] for room in rooms if room["source"] == "sim"]
    assert simulated and all(0.2 <= rt60_s <= 0.3 for rt60_s in simulated)


def test_a_finished_dataset_never_changes(build, tmp_path):
    root = write_corpus(tmp_path / "audio")
    (root / "speech/s1/._0.flac").touch()
    dataset = build(root)
    assert description_of(dataset)["skipped"] == {"sidecar": {"count": 1, "files": ["speech/s1/._0.flac"]}}
    times = {path: path.stat().st_mtime_ns for path in dataset.folder.rglob("*")}
    build(root := root.rename(tmp_path / "moved"))
    with pytest.raises(UserError, match="another recipe"):
        build(root, seed=1)
    (root / "speech/s0/0.txt").write_text("Other words.")
    with pytest.raises(UserError, match="other source files"):
        build(root)
    (root / "speech/s0/0.txt").write_text("Hello there.")
    write(root / "speech/s0/0.flac", voice(1.1, seed=99))
    with pytest.raises(UserError, match="other source files"):
        build(root)
    assert times == {path: path.stat().st_mtime_ns for path in dataset.folder.rglob("*")}


def test_a_damaged_dataset_is_not_called_finished(build):
    (build().folder / "test/test-000000.tar").unlink()
    with pytest.raises(UserError, match=r"test-000000\.tar is missing"):
        build()


def test_an_unfinished_build_is_continued_and_never_replaced(build, tmp_path, monkeypatch):
    out, root = tmp_path / "dataset", write_corpus(tmp_path / "audio")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dataset_writer, "write_content_keys", lambda *_: 1 / 0)
        build(root, shards={"samples": 2})
    with pytest.raises(UserError, match="not a finished dataset"):
        Dataset(out)
    with pytest.raises(UserError, match="finished part of a build with another recipe"):
        build(root)
    (out / "notes.txt").write_text("mine")
    shutil.rmtree(root / "speech/s7")  # One shard fewer, and others that are no longer as planned.
    build(root, shards={"samples": 2})
    fresh = build(root, out=tmp_path / "fresh", shards={"samples": 2})
    assert file_bytes(out) == {**file_bytes(fresh.folder), "notes.txt": b"mine"}


def test_folders_that_are_not_ours_to_write(build, corpus, tmp_path):
    with pytest.raises(UserError, match="holds other files"):
        build(out=tmp_path)
    with pytest.raises(UserError, match="inside the source noise"):
        build(out=corpus / "noise/out")
    (tmp_path / "busy").mkdir()
    with FileLock(tmp_path / "busy/.noisemill-lock"), pytest.raises(UserError, match="Another build is writing"):
        build(out=tmp_path / "busy")


def test_an_encoder_that_cannot_load_stops_the_build_before_the_scan(build, tiny_qwen, tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "survey", lambda *_: pytest.fail("the scan started"))
    model = shutil.copytree(tiny_qwen, tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"^Cannot load the qwen2-audio encoder"):
        build(embeddings={"semantic": {"model": str(model)}, "speaker": None})
    assert not (tmp_path / "dataset").exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dataset.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format 99"):
        Dataset(tmp_path)
