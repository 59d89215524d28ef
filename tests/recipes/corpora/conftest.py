from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from noisemill.common.streams.tree import Tree
from noisemill.recipes.corpora import Source, Workspace
from support import RATE, map_here


@pytest.fixture
def listed_at(tmp_path):
    """The listing of a source named `x`, at a path or a URL."""

    def run(path, corpus, role, tree=None, **keys):
        source = TypeAdapter(Source).validate_python(
            {"name": "x", "role": role, "corpus": corpus, "path": path, **keys}
        )
        source.check()
        return source.listing(Workspace(0, RATE, tmp_path, map_here, tree=tree or Tree()))

    return run


@pytest.fixture
def described():
    """What a listing says of its files, apart from where they lie."""

    def run(listing):
        return [
            replace(file, location="", pair=file.pair and replace(file.pair, clean=bool(file.pair.clean)))
            for file in listing.files
        ]

    return run
