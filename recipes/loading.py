"""Turns a recipe file, a shipped name or a mapping into a recipe with absolute paths."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from .corpora.base import StoredSource
from .documents import check_document, find_document, load_document
from .schema import Recipe

SHIPPED = Path(__file__).parent / "shipped"


def load_recipe(given: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """Paths are relative to the recipe file; in a shipped recipe or a mapping, to the working directory."""
    if isinstance(given, Mapping):
        # As plain values, so that it may hold paths and tuples, and overrides leave the caller's alone.
        recipe, base = check_document(to_jsonable_python(dict(given)), "The recipe", Recipe, overrides), Path.cwd()
    else:
        path = find_document(given, SHIPPED)
        recipe, base = load_document(path, Recipe, overrides), Path.cwd() if path.parent == SHIPPED else path.parent
    root = _under(base, recipe.root)
    sources = tuple(
        source.model_copy(update={"path": _under(root, source.path)}) if isinstance(source, StoredSource) else source
        for source in recipe.sources
    )
    encoders = {
        kind: choice.model_copy(update={"model": locate_model(choice.model, base)})
        for kind, choice in recipe.embeddings.chosen.items()
    }
    embeddings = recipe.embeddings.model_copy(update=encoders)
    return recipe.model_copy(update={"root": root, "sources": sources, "embeddings": embeddings})


def locate_model(model: str, base: Path) -> str:
    """An absolute path if `model` is a folder or is written as one; otherwise it is a hub id."""
    folder = _under(base, model)
    return folder if model.startswith((".", "~", "/")) or os.path.isdir(folder) else model


def _under(base: str | Path, path: str) -> str:
    return os.path.realpath(os.path.join(base, os.path.expanduser(path)))
