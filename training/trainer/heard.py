"""The fingerprints of the recordings that a run trained on, by which the leak check knows them in any other form."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ...manifests.duplicates.fingerprint_table import FINGERPRINTS, Print, read_prints, write_prints
from ...pipeline.dataset.folder import Dataset
from ...pipeline.dataset.recordings import recordings_of
from ...pipeline.files import write_atomically
from ...recipes.errors import UserError

# Stands in a run's record for recordings whose fingerprints were not to be had.
UNKNOWN = Print("", "", b"")


def record_fingerprints(run: Path, datasets: Sequence[Dataset], origin: Path | None) -> None:
    """`origin` is the folder of the weights that the run starts from."""
    prints = [recording for dataset in datasets for recording in split_prints(dataset, ["train"])]
    prints += run_prints(origin) if origin else ()
    with write_atomically(run / FINGERPRINTS) as file:
        write_prints(list(dict.fromkeys(prints)), file)


def run_prints(run: Path) -> list[Print]:
    if not (path := run / FINGERPRINTS).exists():
        return [UNKNOWN]
    try:
        with path.open("rb") as file:
            return _or_unknown(read_prints(file))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it.") from None


def split_prints(dataset: Dataset, splits: Collection[str]) -> list[Print]:
    """Of the splits' speech, noises and RIRs."""
    used = (
        recording
        for recording in recordings_of(dataset)
        if recording.name and any(split in splits for split in recording.splits)
    )
    return _or_unknown(sorted(Print(recording.name, recording.group, recording.fingerprint) for recording in used))


def _or_unknown(prints: Sequence[Print]) -> list[Print]:
    return list(prints) if any(recording.fingerprint for recording in prints) else [UNKNOWN]
