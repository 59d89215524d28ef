import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import fsspec
import pytest
import torch
from torch.utils.data import DataLoader

from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.storage import spans
from noisemill.training import ShardLoader


class Shards(BaseHTTPRequestHandler):
    """Serves byte ranges. Each request for a shard takes the next of the server's `faults`."""

    def do_GET(self):
        path, status = self.server.folder / self.path[1:], 200
        data = path.read_bytes() if path.is_file() else b""
        if "Range" in self.headers:
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            data, status = data[start : end + 1], 206
        if path.suffix == ".tar":
            self.server.requests.append(path.name)
            fault = self.server.faults.pop() if self.server.faults else None
            if fault == "hang up":
                return
            data = {"cut": data[:-1], "garble": data[::-1]}.get(fault, data)
            status = 503 if fault == "busy" else status
        self.send_response(status if path.is_file() else 404)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(light_dataset, monkeypatch):
    monkeypatch.setattr(spans, "RETRY_WAITS_S", [0] * len(spans.RETRY_WAITS_S))
    with ThreadingHTTPServer(("127.0.0.1", 0), Shards) as running:
        running.folder, running.requests, running.faults = light_dataset.folder, [], []
        running.url = f"http://127.0.0.1:{running.server_port}/"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def assert_gives_the_same(url, dataset, **options):
    local, remote = ShardLoader(dataset.folder, "train", 6), ShardLoader(url, "train", 6, **options)
    local.load_state_dict(remote.state_dict())
    for expected, batch in zip(local, remote, strict=True):
        assert batch.keys == expected.keys and torch.equal(batch.noisy, expected.noisy)
        assert remote.state_dict() == local.state_dict()


def test_s3_through_workers(light_dataset, monkeypatch):
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.get_host_and_port()[1]}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    requests, get = [], S3FileSystem._cat_file
    monkeypatch.setattr(
        S3FileSystem, "_cat_file", lambda fs, path, **keywords: requests.append(path) or get(fs, path, **keywords)
    )
    try:
        fsspec.filesystem("s3").mkdir("loader")
        fsspec.filesystem("s3").put(str(light_dataset.folder), "loader/v1", recursive=True)
        assert_gives_the_same("s3://loader/v1", light_dataset, num_workers=2)
        assert 0 < sum(path.endswith(".tar") for path in requests) <= len(light_dataset.index("train")) / 10
    finally:
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        s3.stop()


def test_failed_downloads_are_tried_again(server, light_dataset):
    server.faults = ["busy", "cut", None, "garble", "hang up", "busy"]
    assert_gives_the_same(server.url, light_dataset)
    assert not server.faults


def test_a_shard_that_stays_away_is_named(server, tmp_path):
    server.folder = shutil.copytree(server.folder, tmp_path / "copy")
    (server.folder / "train/train-000002.tar").unlink()
    with pytest.raises(UserError, match=r"^http://\S+/train-000002\.tar is missing"):
        list(ShardLoader(server.url, "train", 1, fields=[]))
    assert server.requests.count("train-000002.tar") == 1 + len(spans.RETRY_WAITS_S)


def test_the_cache_spares_downloads_stays_in_bounds_and_is_never_trusted(server, light_dataset, tmp_path):
    def downloads(cache_gb):
        server.requests.clear()
        assert_gives_the_same(server.url, light_dataset, cache_dir=tmp_path, cache_gb=cache_gb)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= cache_gb * 1e9
        return len(server.requests)

    shards = len(list(light_dataset.folder.glob("train/*.tar")))
    assert (downloads(1), downloads(1)) == (shards, 0)
    (cache,) = tmp_path.iterdir()
    size = cache.stat().st_size
    cache.write_bytes(cache.read_bytes()[::-1])
    assert (downloads(1), downloads(1)) == (shards, 0)
    assert 0 < downloads(0.7 * size / 1e9) == downloads(0.7 * size / 1e9) < shards


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (3, 2)])
@pytest.mark.parametrize("is_remote_first", [True, False])
def test_a_state_continues_in_another_place(server, light_dataset, monkeypatch, before, after, is_remote_first):
    monkeypatch.setattr("noisemill.training.loader.blends.POOL_SAMPLES", 20)
    first, second = (server.url, light_dataset.folder)[:: 1 if is_remote_first else -1]

    def job(data, ranks):
        return [ShardLoader(data, "train", 6, fields=[], rank=rank, world_size=ranks) for rank in range(ranks)]

    def keys(loaders, steps=None):
        return [key for step in islice(zip(*loaders, strict=True), steps) for batch in step for key in batch.keys]

    whole, stopped, moved = job(first, before), job(first, before), job(second, after)
    epoch, taken = keys(whole), keys(stopped, 2)
    assert sorted(epoch) == sorted(light_dataset.index("train")["key"].to_pylist())
    for loader in moved:
        loader.load_state_dict(stopped[0].state_dict())
    assert taken + keys(moved) == epoch
    assert sorted(following := keys(moved)) == sorted(epoch) and following != epoch
    assert before != after or following == keys(whole)


def test_a_dataloaders_workers_read_from_a_url(server, light_dataset):
    batches = DataLoader(ShardLoader(server.url, "train", 6, fields=[]), batch_size=None, num_workers=2)
    keys = [key for batch in batches for key in batch.keys]
    assert sorted(keys) == sorted(light_dataset.index("train")["key"].to_pylist())
