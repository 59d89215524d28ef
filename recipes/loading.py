"""Turns a recipe file, a shipped name or a mapping into a recipe with absolute paths."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..common.streams.locations import resolved
from ..common.streams.objects import refuse_credentials
from .corpora.base import StoredSource
from .documents import Document, find_document, folder_of, load_document
from .schema import Recipe

SHIPPED = Path(__file__).parent / "shipped"
# Keys of a source that may mention a URL, but lead nowhere.
FREE_TEXT = ("licence", "keep", "group_pattern")


def load_recipe(given: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """Paths start from the file that states them; in a shipped recipe or a mapping, from the working directory."""
    for override in overrides:
        if override.partition("=")[0].strip().rpartition(".")[2] not in FREE_TEXT:
            refuse_credentials(override)
    origin = given if isinstance(given, Mapping) else find_document(given, SHIPPED)
    base = sources_folder = folder_of(origin, SHIPPED)

    def anchor(document: Document, folder: Path) -> Document:
        nonlocal sources_folder
        sources_folder = folder if "sources" in document else sources_folder
        return _anchored(document, folder)

    recipe = load_document(origin, Recipe, overrides, SHIPPED, anchor=anchor)
    # Only what an override states is still relative.
    root = resolved(str(base if "root" in recipe.model_fields_set else sources_folder), recipe.root)
    sources = tuple(
        source.model_copy(update={"path": resolved(root, source.path)}) if isinstance(source, StoredSource) else source
        for source in recipe.sources
    )
    encoders = {
        kind: choice.model_copy(update={"model": locate_model(choice.model, base)})
        for kind, choice in recipe.embeddings.chosen.items()
    }
    embeddings = recipe.embeddings.model_copy(update=encoders)
    voices = recipe.splits.voices
    if voices and voices.states_encoder:
        voices = voices.model_copy(update={"model": locate_model(voices.model, base)})
    voices = voices and voices.following(embeddings.speaker)
    splits = recipe.splits.model_copy(update={"voices": voices})
    return recipe.model_copy(update={"root": root, "sources": sources, "embeddings": embeddings, "splits": splits})


def _anchored(document: Document, folder: Path) -> Document:
    """With its root and its models absolute. What has the wrong type is left for the schema to explain."""
    _refuse_credentials_in([document.get("root"), document.get("sources")])
    if isinstance(root := document.get("root"), str):
        document["root"] = resolved(str(folder), root)
    embeddings, splits = (
        section if isinstance(section := document.get(key), dict) else {} for key in ("embeddings", "splits")
    )
    for choice in (*embeddings.values(), splits.get("voices")):
        if isinstance(choice, dict) and isinstance(model := choice.get("model"), str):
            choice["model"] = locate_model(model, folder)
    return document


def _refuse_credentials_in(value: object) -> None:
    """Before the schema, whose errors quote what they refuse."""
    if isinstance(value, str):
        refuse_credentials(value)
    elif isinstance(value, dict):
        _refuse_credentials_in([[key, inner] for key, inner in value.items() if key not in FREE_TEXT])
    elif isinstance(value, list):
        for inner in value:
            _refuse_credentials_in(inner)


def locate_model(model: str, base: Path) -> str:
    """An absolute path if `model` is a folder or is written as one; otherwise it is a hub id."""
    folder = os.path.realpath(os.path.join(base, os.path.expanduser(model)))
    return folder if model.startswith((".", "~", "/")) or (model and os.path.isdir(folder)) else model
