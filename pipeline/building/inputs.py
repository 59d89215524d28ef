"""Whether a finished dataset was built from the inputs that are given now."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ...common.errors import UserError
from ...common.extensions import class_names
from ...common.seeding import digest
from ...recipes.schema import Recipe
from ..dataset.folder import Dataset
from .sources.embedded_voices import voice_choices

CHANGES = {
    "split": "another --split",
    "recipe": "another recipe",
    "sources": "other source files",
    "labels": "other source files",
    "encoders": "other encoder weights",
    "reuse": "another --reuse",
}
NOT_SHAPING: dict[str, Any] = {
    "root": True,
    "sources": {"__all__": {"path", "max_skipped_share", "licence"}},
    "embeddings": {"__all__": {"model"}},
}


def recipe_fingerprint(recipe: Recipe) -> str:
    """Of the settings that shape the data. Sources and models count by their contents, so they may move."""
    settings = recipe.model_dump(mode="json", exclude=NOT_SHAPING)
    settings["sources"].sort(key=lambda source: source["name"])
    for choice in filter(None, settings["embeddings"].values()):
        choice["speedups"] = []  # They change only the rounding, as the device does.
    if "speaker" in voice_choices(recipe):
        settings["splits"]["voices"]["model"] = ""
    return digest(settings)


def stored_recipe_fingerprint(existing: Dataset, asked: Recipe) -> str | None:
    """Taken anew, since later releases add keys. None where it cannot be the recipe that is asked for."""
    stored = existing.description.recipe
    theirs, ours = (
        set(class_names(settings_model.model_dump(mode="json", exclude=NOT_SHAPING)))
        for settings_model in (stored, asked)
    )
    if theirs != ours:  # Loading a recipe imports the classes that it names, so the caller must have named them too.
        return None
    keys, voices = stored.model_dump(mode="json", exclude_unset=True), asked.splits.voices
    if voices and not voices.states_encoder and existing.description.has_former_default_voices:
        keys["splits"]["voices"] = {}
    if (
        existing.description.has_former_default_snr
        and asked.quality
        and "min_snr_db" not in asked.quality.model_fields_set
    ):
        keys["quality"].pop("min_snr_db", None)
    try:
        return recipe_fingerprint(Recipe.model_validate(keys))
    except ValidationError:
        return None


def check_unchanged(existing: Dataset, recipe: Recipe, fingerprints: Mapping[str, str]) -> None:
    stored = {
        "reuse": None,
        "split": None,
        **existing.description.fingerprints,
        "recipe": stored_recipe_fingerprint(existing, recipe),
    }
    for part, fingerprint in {"split": None, **fingerprints}.items():
        if stored.get(part, fingerprint) != fingerprint:
            raise UserError(
                f"{existing.folder} holds a finished dataset built from {CHANGES[part]}, and a finished dataset "
                "never changes. Choose another --out, or remove that folder."
            )
