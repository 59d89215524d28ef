"""Checks that every node of a cluster sees what the driver does, before any work is given out."""

import os
from collections.abc import Mapping
from functools import partial

from ...common.code_hashes import library_versions
from ...common.errors import UserError
from ...common.files import Location
from ...manifests.scan_jobs import blobs_of
from ...recipes.corpora.base import StoredSource
from ..executor.ray_executor import Executor, Node
from .output.locks import UNFINISHED
from .sources.survey import Listings

FILES_TO_TRY = 16


def check_nodes_share(out: Location, executor: Executor) -> None:
    """`out` has been claimed."""
    executor.on_each_node(partial(_check_versions, library_versions()))
    executor.require_shared(out / UNFINISHED)


def check_nodes_see(listings: Listings, executor: Executor) -> None:
    """Of local sources. By files, since a mount point that is not mounted is still a folder."""
    files: dict[str, str] = {}
    for source, listing in listings:
        if isinstance(source, StoredSource):
            spread = listing.files[:: len(listing.files) // FILES_TO_TRY + 1]
            containers = {blob.container for file in spread for blob in blobs_of(file, listing) if blob}
            files |= {path: source.name for path in sorted(containers) if os.access(path, os.R_OK)}
    executor.on_each_node(partial(_check_files, files))


def _check_versions(versions: Mapping[str, str], _: Node) -> None:
    installed = library_versions()
    for name, wanted in versions.items():
        version = installed.get(name, "missing")
        if version.partition("+")[0] != wanted.partition("+")[0]:  # A CPU head may drive CUDA workers.
            raise UserError(f"{name} is {version}, and the driver's is {wanted}. Install the same on every node.")


def _check_files(files: Mapping[str, str], _: Node) -> None:
    for location, source in files.items():
        if not os.access(location, os.R_OK):
            raise UserError(
                f"{location} of the source {source} cannot be read. "
                "Mount the sources at one path on every node, or put them in a bucket."
            )
