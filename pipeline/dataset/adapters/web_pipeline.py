"""A split as a webdataset pipeline. Its own reader would take a shard that was cut short for a smaller one."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from typing import Any

import webdataset

from ..storage.sample_store import SampleStore

SAMPLES_AT_ONCE = 16  # At a URL, they are fetched side by side.


def decoded_pipeline(store: SampleStore, fields: Collection[str]) -> webdataset.FluidWrapper:
    """Samples are shared out, and not whole shards, so that ranks get equal shares to within one."""
    rows = webdataset.FluidWrapper(partial(iter, range(len(store))))
    return rows.compose(webdataset.split_by_node, webdataset.split_by_worker, partial(_decode, store, fields))


def _decode(store: SampleStore, fields: Collection[str], rows: Iterator[int]) -> Iterator[dict[str, Any]]:
    store = store.for_this_process()
    while batch := list(islice(rows, SAMPLES_AT_ONCE)):
        for row, sample in zip(batch, store.read(batch, fields, writable=True), strict=True):
            yield {"__key__": store.keys[row].as_py(), **sample}
