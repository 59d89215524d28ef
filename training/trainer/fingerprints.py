"""The fingerprints of the recordings that a run trained on, by which the leak check knows them in any other form."""

from collections.abc import Collection, Sequence

from ...common.errors import UserError
from ...common.files import Location, write_atomically
from ...manifests.duplicates.fingerprint_table import (
    FINGERPRINTS,
    FingerprintRow,
    read_fingerprints,
    write_fingerprints,
)
from ...pipeline.dataset.folder import Dataset
from ...pipeline.dataset.provenance.recordings import recordings_of

# Stands in a run's record for recordings whose fingerprints were not to be had.
UNKNOWN = FingerprintRow("", "", b"")


def record_fingerprints(run: Location, datasets: Sequence[Dataset], origin: Location | None) -> None:
    """`origin` is the folder of the weights that the run starts from."""
    prints = [recording for dataset in datasets for recording in split_fingerprints(dataset, ["train"])]
    prints += run_fingerprints(origin) if origin else ()
    with write_atomically(run / FINGERPRINTS) as file:
        write_fingerprints(list(dict.fromkeys(prints)), file)


def run_fingerprints(run: Location) -> list[FingerprintRow]:
    if not (path := run / FINGERPRINTS).exists():
        return [UNKNOWN]
    try:
        with path.open("rb") as file:
            return _or_unknown(read_fingerprints(file))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it.") from None


def split_fingerprints(dataset: Dataset, splits: Collection[str]) -> list[FingerprintRow]:
    """Of the splits' speech, noises and RIRs."""
    used = (
        recording
        for recording in recordings_of(dataset)
        if recording.name and any(split in splits for split in recording.splits)
    )
    return _or_unknown(
        sorted(FingerprintRow(recording.name, recording.group, recording.fingerprint) for recording in used)
    )


def _or_unknown(prints: Sequence[FingerprintRow]) -> list[FingerprintRow]:
    return list(prints) if any(recording.fingerprint for recording in prints) else [UNKNOWN]
