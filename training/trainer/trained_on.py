"""A run's record of all that its weights have learnt from: the tables of its datasets, and of those of its origin."""

import hashlib
import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ...common.errors import UserError
from ...common.files import Location, without_credentials, write_atomically
from ...pipeline.dataset.folder import SPLITS, Dataset
from ...pipeline.dataset.provenance.holdings import RECORDINGS, Holdings, read_holdings, write_holdings
from ...pipeline.dataset.provenance.older_tables import FINGERPRINTS, holdings_of_older_run, unrecorded
from ...pipeline.dataset.provenance.recordings import holdings_of
from ...recipes.corpora.tree import printable
from .checkpoint import RunInfo, read_header, weights_file


def record_training(run: Location, datasets: Sequence[Dataset], origin: Location | None) -> str:
    """Returns the record's checksum, for the weights' header."""
    parts = [*map(holdings_of, datasets), *(trained_on(origin) if origin else ())]
    with write_atomically(run / RECORDINGS) as file:
        write_holdings(parts, file)
        file.seek(0)
        return hashlib.sha256(file.read()).hexdigest()


def trained_on(run: Location) -> list[Holdings]:
    """Of a run, or of one of its weights files."""
    weights = weights_file(run)
    path = next((path for name in (RECORDINGS, SPLITS) if (path := weights.with_name(name)).exists()), None)
    if path is None:  # The weights were copied alone.
        return [unrecorded(printable(without_credentials(run)))]
    data, sha256 = path.read_bytes(), read_header(weights, RunInfo).groups_sha256
    # Formats 1 and 2 have no checksum, but a cut within a line shows.
    if hashlib.sha256(data).hexdigest() != sha256 if sha256 else path.name == SPLITS and not data.endswith(b"\n"):
        raise UserError(f"{path} is damaged, or is not the record that {weights} was saved with. Restore it.")
    try:
        if path.name == RECORDINGS:
            return read_holdings(data)
        return holdings_of_older_run(data, _older_fingerprints(path := weights.with_name(FINGERPRINTS)))
    except (ValueError, KeyError, TypeError, AttributeError, OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it.") from None


def _older_fingerprints(path: Location) -> pa.Table | None:
    """Format 3 keeps them in a file of their own, with a checksum inside."""
    if not path.exists():
        return None
    table = pq.ParquetFile(io.BytesIO(path.read_bytes()), pre_buffer=False).read(use_threads=False)
    sha256 = hashlib.sha256()
    for name, group, fingerprint in zip(*table.to_pydict().values(), strict=True):
        sha256.update(f"{name}\0{group}\0{len(fingerprint)}\0".encode() + fingerprint)
    if table.schema.metadata[b"sha256"].decode() != sha256.hexdigest():
        raise ValueError("its checksum differs")
    return table
