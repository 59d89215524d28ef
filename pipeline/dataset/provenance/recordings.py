"""The recordings that a dataset's splits hold, and those that its earlier versions held, as its records give them."""

from ....common.seeding import digest
from ....manifests.duplicates.matching import RecordingEntry
from ....recipes.schema import SplitKeys
from ..folder import MANIFESTS, Dataset, split_purposes
from ..records.description import Contents, RecordedSplits
from .holdings import IS_PAIR_NOISE, RECORDINGS, Holdings, Terms, comparable, entries_of
from .older_tables import table_of_older_dataset

TABLE, ABSENT = f"{MANIFESTS}/{RECORDINGS}", f"{MANIFESTS}/absent.parquet"


def holdings_of(dataset: Dataset) -> Holdings:
    described = dataset.description
    table = comparable(dataset.read_table(TABLE)) if TABLE in described.checksums else table_of_older_dataset(dataset)
    terms = terms_of(described, described.recipe.splits)
    identity = described.fingerprints, described.checksums.get(TABLE, described.shards_hash)
    return Holdings(table, terms._replace(id=digest(identity, terms)[:16]))


def terms_of(contents: Contents, keys: RecordedSplits | SplitKeys) -> Terms:
    (training, held_out), voices = split_purposes(contents), keys.model_dump(mode="json").get("voices") or {}
    return Terms(
        training=[training] if training else [],
        held_out=held_out,
        official=[name for name, totals in contents.splits.items() if totals.is_test_set],
        disjoint=list(keys.disjoint),
        voice_keys={key: voices[key] for key in ("encoder", "model")} if voices.get("encoder") else None,
        joins=[join.groups for join in contents.joins],
        ties=[tie.groups for tie in contents.ties if tie.parted],
    )


def recordings_of(dataset: Dataset) -> list[RecordingEntry]:
    """Every group has at least one. A dataset may lack their fingerprints, or even their names."""
    return entries_of(holdings_of(dataset).table.filter(~IS_PAIR_NOISE))


def absent_from(dataset: Dataset) -> list[RecordingEntry]:
    """What the datasets that it reused had and it has not, with the splits to which they would return."""
    return entries_of(comparable(dataset.read_table(ABSENT))) if ABSENT in dataset.description.checksums else []
