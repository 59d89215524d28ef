"""A build from start to finish: scan, split, write the shards, then describe the dataset."""

import csv
import json
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from ..manifests.scan import manifest_names, write_manifests
from ..recipes.errors import UserError
from ..recipes.schema import Recipe
from ..recipes.seeding import digest
from .dataset import DESCRIPTION, FORMAT_VERSION, INDEX, MANIFESTS, ROOMS, SPLITS, Dataset
from .encoder_actors import EncoderActors, start_encoders
from .executor import Executor
from .files import write_atomically
from .output_folder import check_output, claim_output
from .plan import SplitPlanner
from .shards import WrittenShard, shard_path
from .survey import Survey, survey

LIBRARIES = (
    "noisemill", "funasr", "kaldi-native-fbank", "lhotse", "numpy", "pyarrow", "pyroomacoustics", "ray", "scipy",
    "soundfile", "soxr", "torch", "transformers", "webdataset",
)  # fmt: skip


def build_dataset(recipe: Recipe, out: Path, executor: Executor) -> tuple[Dataset, bool]:
    """The dataset, and whether it had to be built: a finished one with the same inputs is left as it is."""
    check_output(out, recipe)
    for source in recipe.sources:
        source.check()
    existing = Dataset(out) if (out / DESCRIPTION).exists() else None
    if existing:
        _check_unchanged(existing, {"recipe": _recipe_fingerprint(recipe)})
    encoders = start_encoders(recipe.embeddings.chosen, executor)
    with tempfile.TemporaryDirectory() as scratch:
        found = survey(recipe, Path(scratch), executor.map)
        identities = encoders.identities if encoders else {}
        fingerprints = {
            "recipe": _recipe_fingerprint(recipe),
            "sources": found.fingerprint,
            "encoders": digest({kind: identity["fingerprint"] for kind, identity in identities.items()}),
        }
        if existing:
            _check_unchanged(existing, fingerprints)
            existing.check_sizes()
            return existing, False
        with claim_output(out, _paths_to_write(found, Path(scratch))):
            shards, num_replaced = _write_data(found, Path(scratch), out, encoders, executor)
            description = {
                "format_version": FORMAT_VERSION,
                "fingerprints": fingerprints,
                "recipe": recipe.model_dump(mode="json"),
                "encoders": identities,
                "libraries": {
                    **{name: version(name) for name in LIBRARIES},
                    "libsndfile": soundfile.__libsndfile_version__,
                },
                "splits": found.split_totals(),
                "skipped": found.skipped(),
                "trimmed_seconds": found.trimmed_seconds(),
                "replaced_noise_crops": num_replaced,
                "shards": [shard.entry for shard in shards],
            }
            with write_atomically(out / DESCRIPTION) as file:
                text = json.dumps(description, indent=1, ensure_ascii=False) + "\n"
                file.write(text.encode(errors="backslashreplace"))
    return Dataset(out), True


def _write_data(
    found: Survey, rooms: Path, out: Path, encoders: EncoderActors | None, executor: Executor
) -> tuple[list[WrittenShard], int]:
    for room in _room_files(rooms):
        (out / ROOMS / room).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(rooms / room, out / ROOMS / room)
    for scanned in found.sources:
        write_manifests(scanned, out / MANIFESTS, moved=(rooms, Path(ROOMS)))
    _write_splits(found, out / SPLITS)
    shards: list[WrittenShard] = []
    num_replaced = 0
    for split in found.splits:
        written, replaced = executor.write_split(SplitPlanner(split, found.recipe), encoders, out.resolve())
        shards += written
        num_replaced += replaced
    with write_atomically(out / INDEX) as file:
        pq.write_table(pa.concat_tables(shard.index for shard in shards).combine_chunks(), file)
    return shards, num_replaced


def _write_splits(found: Survey, path: Path) -> None:
    rows = [(kind, group, split.name) for split in found.splits for kind, own in split.groups.items() for group in own]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("kind", "group", "split"), *sorted(rows)])


def _room_files(rooms: Path) -> list[Path]:
    return [path.relative_to(rooms) for path in rooms.glob("*/*")]


def _paths_to_write(found: Survey, rooms: Path) -> Sequence[str]:
    paths = [INDEX, SPLITS, *(f"{ROOMS}/{room}" for room in _room_files(rooms))]
    paths += (f"{MANIFESTS}/{name}" for scanned in found.sources for name in manifest_names(scanned).values())
    for split, totals in found.split_totals().items():
        paths += (shard_path(split, n) for n in range(math.ceil(totals["samples"] / found.recipe.shards.samples)))
    return paths


def _recipe_fingerprint(recipe: Recipe) -> str:
    """Of the settings that shape the data. Sources and models count by their contents, so they may move."""
    anywhere: dict[str, Any] = {
        "root": True,
        "sources": {"__all__": {"path", "max_skipped_share"}},
        "embeddings": {"semantic": {"model"}, "speaker": {"model"}},
    }
    settings = recipe.model_dump(mode="json", exclude=anywhere)
    settings["sources"].sort(key=lambda source: source["name"])
    return digest(settings)


def _check_unchanged(existing: Dataset, fingerprints: Mapping[str, str]) -> None:
    changes = {"recipe": "another recipe", "sources": "other source files", "encoders": "other encoder weights"}
    for part, fingerprint in fingerprints.items():
        if existing.description["fingerprints"][part] != fingerprint:
            raise UserError(
                f"{existing.folder} holds a finished dataset built from {changes[part]}, and a finished dataset "
                "never changes. Choose another --out, or remove that folder."
            )
