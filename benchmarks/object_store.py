"""Measures an epoch from S3 in runs against one with a request for each sample: requests, time and mixing.

    python benchmarks/object_store.py [SAMPLES]

The shards are made up. The store is moto on loopback, and each read of a shard waits 30 ms. The exit status is 1 if
runs take more than a tenth of the requests.
"""

import logging
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any
from unittest.mock import patch

import fsspec
import numpy as np
from loader_speed import AUDIO
from made_up_dataset import write_dataset
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import BaseWSGIServer, make_server
from werkzeug.utils import send_file

from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.storage import spans
from noisemill.training import ShardLoader

LATENCY_S, SAMPLES, SEMANTIC_WIDTH, MOST_REQUESTS = 0.03, 2500, 8, 0.1
BUCKET = "bucket"
FORK = multiprocessing.get_context("fork")
REQUESTS, BYTES = FORK.Value("q"), FORK.Value("q")


def slow_s3(folder: Path) -> BaseWSGIServer:
    moto = DomainDispatcherApplication(create_backend_app)

    def answer(request: Any, start_response: Any) -> Iterable[bytes]:
        if not request["PATH_INFO"].endswith(".tar"):
            return moto(request, start_response)
        # Moto would copy the whole shard for each range of it.
        response = send_file(folder / request["PATH_INFO"].removeprefix(f"/{BUCKET}/"), request, etag=False)
        with REQUESTS.get_lock():
            REQUESTS.value += 1
            BYTES.value += response.content_length
        time.sleep(LATENCY_S)
        return response(request, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    return make_server("127.0.0.1", 0, answer, threaded=True)


def new_loader(url: str, order: str, **options: Any) -> ShardLoader:
    loader = ShardLoader(url, "train", num_workers=2, **options)
    loader.load_state_dict({**loader.state_dict(), "order": order})
    return loader


def download(order: str, world_size: int, fields: list[str], keys: list[str]) -> tuple[int, float, float]:
    """The requests, megabytes and seconds of an epoch. The ranks read one after another."""
    options = {"fields": fields, "world_size": world_size}
    loaders = [new_loader(f"s3://{BUCKET}", order, rank=rank, **options) for rank in range(world_size)]
    REQUESTS.value = BYTES.value = 0
    started = time.perf_counter()
    with patch.object(spans, "GAP_BYTES", spans.GAP_BYTES if order == "runs" else -1):
        served = [key for loader in loaders for batch in loader for key in batch.keys]
    assert sorted(served) == sorted(keys)
    return REQUESTS.value, BYTES.value / 1e6, time.perf_counter() - started


def mixing(folder: Path, order: str) -> tuple[float, float, float]:
    """The shards in a batch, the share of batch mates that meet again in the next epoch, and the padding."""
    index = Dataset(folder).index("train", ["key", "shard"]).to_pydict()
    shards, loader = dict(zip(*index.values(), strict=True)), new_loader(str(folder), order, fields=[])
    first, second = list(loader), list(loader)
    mates = [{pair for batch in epoch for pair in combinations(sorted(batch.keys), 2)} for epoch in (first, second)]
    padded = sum(len(batch.keys) * int(batch.lengths.max()) for batch in first)
    return (
        float(np.mean([len({shards[key] for key in batch.keys}) for batch in first])),
        len(mates[0] & mates[1]) / len(mates[0]),
        1 - sum(int(batch.lengths.sum()) for batch in first) / padded,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_dataset(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else SAMPLES, SEMANTIC_WIDTH)
        server, keys = slow_s3(folder), Dataset(folder).index("train")["key"].to_pylist()
        FORK.Process(target=server.serve_forever, daemon=True).start()
        os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}", AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing")
        (s3 := fsspec.filesystem("s3")).mkdir(BUCKET)
        for record in filter(Path.is_file, folder.iterdir()):
            s3.put_file(str(record), f"{BUCKET}/{record.name}")

        print(f"{len(keys):,} samples in batches of 120 s, with two workers and {LATENCY_S * 1000:g} ms of latency")
        print(f"{'':26}{'Requests':>9}{'MB':>6}{'Seconds':>9}{'Shards in a batch':>19}{'Meet again':>12}{'Padding':>9}")
        requests = []
        for name, order in (("A request for each sample", "samples"), ("Runs", "runs")):
            (count, megabytes, seconds), (shards, again, padding) = (
                download(order, 1, AUDIO, keys),
                mixing(folder, order),
            )
            print(f"{name:26}{count:9}{megabytes:6.0f}{seconds:9.1f}{shards:19.1f}{again:12.1%}{padding:9.1%}")
            requests.append(count)
        count, megabytes, _ = download("runs", 2, [], keys)
        print(f"{'Runs, on two ranks':26}{count:9}{megabytes:6.0f}")
    if max(requests[1], count) > MOST_REQUESTS * requests[0]:
        sys.exit("The target was missed: a tenth of the requests.")


if __name__ == "__main__":
    main()
