import pytest
from pydantic import TypeAdapter

from noisemill.recipes.corpora import Source
from noisemill.recipes.corpora.base import Workspace
from support import RATE, map_here


@pytest.fixture
def touch(tmp_path):
    """Makes empty files, which is all that a listing needs."""

    def run(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return run


@pytest.fixture
def listed(tmp_path, touch):
    """The listing of a source named `x`, after adding the named files."""

    def run(corpus, role, *names, path="", **keys):
        touch(*names)
        keys = {"name": "x", "role": role, "corpus": corpus, "path": str(tmp_path / path), **keys}
        return TypeAdapter(Source).validate_python(keys).listing(Workspace(0, RATE, tmp_path, map_here))

    return run
