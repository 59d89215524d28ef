"""Turns a recipe file, a shipped name or a mapping into a recipe with absolute paths."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .corpora.base import StoredSource
from .documents import Document, find_document, folder_of, load_document
from .schema import Recipe

SHIPPED = Path(__file__).parent / "shipped"


def load_recipe(given: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """Paths start from the file that states them; in a shipped recipe or a mapping, from the working directory."""
    origin = given if isinstance(given, Mapping) else find_document(given, SHIPPED)
    base = sources_folder = folder_of(origin, SHIPPED)

    def anchor(document: Document, folder: Path) -> Document:
        nonlocal sources_folder
        sources_folder = folder if "sources" in document else sources_folder
        return _anchored(document, folder)

    recipe = load_document(origin, Recipe, overrides, SHIPPED, anchor=anchor)
    # Only what an override states is still relative.
    root = _under(base if "root" in recipe.model_fields_set else sources_folder, recipe.root)
    sources = tuple(
        source.model_copy(update={"path": _under(root, source.path)}) if isinstance(source, StoredSource) else source
        for source in recipe.sources
    )
    encoders = {
        kind: choice.model_copy(update={"model": locate_model(choice.model, base)})
        for kind, choice in recipe.embeddings.chosen.items()
    }
    embeddings = recipe.embeddings.model_copy(update=encoders)
    voices = recipe.splits.voices
    voices = voices and voices.model_copy(update={"model": locate_model(voices.model, base)})
    splits = recipe.splits.model_copy(update={"voices": voices})
    return recipe.model_copy(update={"root": root, "sources": sources, "embeddings": embeddings, "splits": splits})


def _anchored(document: Document, folder: Path) -> Document:
    """With its root and its models absolute. What has the wrong type is left for the schema to explain."""
    if isinstance(root := document.get("root"), str):
        document["root"] = _under(folder, root)
    embeddings, splits = (
        section if isinstance(section := document.get(key), dict) else {} for key in ("embeddings", "splits")
    )
    for choice in (*embeddings.values(), splits.get("voices")):
        if isinstance(choice, dict) and isinstance(model := choice.get("model"), str):
            choice["model"] = locate_model(model, folder)
    return document


def locate_model(model: str, base: Path) -> str:
    """An absolute path if `model` is a folder or is written as one; otherwise it is a hub id."""
    folder = _under(base, model)
    return folder if model.startswith((".", "~", "/")) or (model and os.path.isdir(folder)) else model


def _under(base: str | Path, path: str) -> str:
    return os.path.realpath(os.path.join(base, os.path.expanduser(path)))
