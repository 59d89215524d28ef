"""`build --split`: makes one split of a dataset again from its records and its own sources, and checks the result."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from ...common.errors import UserError
from ...common.extensions import class_names
from ...common.files import Location
from ...common.seeding import digest
from ...recipes.schema import Recipe
from ..dataset.folder import DESCRIPTION, Dataset
from ..executor.ray_executor import Executor
from .dataset_writer import Built, keep_simulated, write_dataset
from .inputs import NOT_SHAPING, check_unchanged, recipe_fingerprint
from .output.output_folder import CLIP_STORE, check_output, claim_output, remove_scaffolding
from .output.stops import explain_stops
from .planning.split_records import SplitRecords
from .sources.clip_store import ClipStore
from .sources.recorded_split import survey_again

MOST_NAMED = 5
AUDIO_LIBRARIES = ("noisemill", "audiomentations", "av", "ffmpeg", "libsndfile", "numpy", "scipy", "soundfile", "soxr")
# The index's columns that say what was drawn, and not what came of it.
DRAWS = (
    *("num_samples", "mixture", "speed", "noise_groups", "babble_speakers"),
    *("room", "distortions", "talker_key", "enrolment_key"),
)


def remake_split(
    recipe: Recipe, out: Location, executor: Executor, published: Dataset, split: str
) -> tuple[Dataset, Built | None]:
    """`recipe` says where the sources and the encoders are. All that shapes the samples is as it was recorded."""
    check_output(out, recipe)
    records = SplitRecords(published, split)
    recorded = _recorded_recipe(records, recipe, split in published.frozen_splits)
    encoders = None
    if choices := recorded.embeddings.chosen:
        from .embedding.encoder_actors import start_encoders  # It imports torch.

        encoders = start_encoders(choices, executor)
    identities = encoders.identities if encoders else {}
    fingerprints = {
        "split": split,
        "reuse": digest([shard.sha256 for shard in published.description.shards if shard.split == split]),
        "recipe": recipe_fingerprint(recorded),
        "encoders": digest({kind: identity["fingerprint"] for kind, identity in identities.items()}),
    }
    if (out / DESCRIPTION).exists():
        check_unchanged(existing := Dataset(out), recorded, fingerprints)
        existing.check_sizes()
        existing.check_records()
        remove_scaffolding(out)
        return existing, None
    with claim_output(out.resolve(), fingerprints) as output, explain_stops(output, out):
        output.begin("scanning")
        store = ClipStore(output.folder / CLIP_STORE, executor.map)
        surveyed = survey_again(records, recorded, recipe, output, executor, store)
        keep_simulated(surveyed.scan, output)
        check = partial(_check_audio, records)
        built = write_dataset(surveyed, output, executor, encoders, None, fingerprints, store, check)
    return Dataset(out), built


def _recorded_recipe(records: SplitRecords, given: Recipe, is_frozen: bool) -> Recipe:
    """The one that mixed the split, with the embeddings and the paths that are given."""
    described, ours = records.origin.description, given.model_dump(mode="json")
    if "noisy_crc32" not in records.index.column_names:
        raise UserError(f"{records.origin.folder} is of a format that records no checksums of its audio to check.")
    keys = described.recipe.model_dump(mode="json", exclude_unset=True)
    keys |= {"root": given.root, "embeddings": ours["embeddings"], "shards": keys["shards"] | {"remixable": False}}
    keys["splits"] |= {"frozen": [records.name] if is_frozen else None}
    if "speaker" not in described.encoders:  # So it records no positives or negatives, whatever was asked for.
        keys["groups"] |= given.groups.model_dump(include={"positives", "negatives"})
    paths = {source["name"]: source["path"] for source in ours["sources"] if "path" in source}
    for source in keys["sources"]:
        if "path" in source:
            source["path"] = paths.get(source["name"], source["path"])
    # Loading a recipe imports the classes that it names. The name of a group only looks like one.
    inert: dict[str, Any] = NOT_SHAPING | {"embeddings": True, "splits": {"pin", "same"}}
    named = set(class_names(described.recipe.model_dump(mode="json", exclude=inert)))
    if outside := named - set(class_names(ours)):
        raise UserError(
            f"The split {records.name} was built with {min(outside)}, and no code is imported on a dataset's word. "
            "Name that class in your recipe too."
        )
    try:
        return Recipe.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"This release cannot follow the recipe that mixed {records.name} ({'.'.join(map(str, first['loc']))}: "
            f"{first['msg']}). Use noisemill {described.libraries.get('noisemill')}."
        ) from None


def _check_audio(records: SplitRecords, index: pa.Table, libraries: Mapping[str, str]) -> None:
    recorded, made = ({row["key"]: row for row in table.to_pylist()} for table in (records.index, index))
    audio = [name for name in records.index.column_names if name.endswith("_crc32")]

    def differing(columns: list[str]) -> list[str]:
        return sorted(
            key
            for key in recorded.keys() | made.keys()
            if any(recorded.get(key, {}).get(name) != made.get(key, {}).get(name) for name in columns)
        )

    if not (keys := differing(audio)):
        return
    made_with = records.origin.description.libraries
    upgrades = [
        f"{name} {version} (here {libraries.get(name)})"
        for name, version in made_with.items()
        if version != libraries.get(name) and name in AUDIO_LIBRARIES
    ]
    if differing([name for name in DRAWS if name in records.index.column_names]):
        cause = "they drew other noises, rooms or lengths, as another release of noisemill may"
    elif records.origin.description.was_mixed_by_seeking:
        cause = "an earlier release mixed them, which read its sources in another way"
    elif upgrades:
        cause = "the libraries, since the draws and the source files are the same"
    else:
        cause = "another kind of processor or changed code, since the draws, files and libraries are the same"
    rows = ((key, recorded.get(key) or made[key]) for key in keys[:MOST_NAMED])
    raise UserError(
        f"{len(keys):,} of the {len(recorded):,} samples of {records.name} do not have the recorded audio: "
        + ", ".join(f"{key} ({row['source']}/{row['path']})" for key, row in rows)
        + f" and {len(keys) - MOST_NAMED:,} more" * (len(keys) > MOST_NAMED)
        + f". The likely cause: {cause}."
        + f" They were made with {', '.join(upgrades)}." * bool(upgrades)
        + " No dataset was finished. If you cannot remove the cause, get the shards from the publisher."
    )
