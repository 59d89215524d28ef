import json
import sys

import pytest
from jsonschema import Draft202012Validator

from noisemill.common.errors import UserError
from noisemill.recipes.corpora import CORPORA, Listing, SourceFile
from noisemill.recipes.corpora.identity import check_names
from noisemill.recipes.json_schema import recipe_json_schema
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe
from support import source

MODULE = """
from noisemill.recipes.corpora import Listing, StoredSource

class Calls(StoredSource):
    year: int = 2020

    def listing(self, workspace):
        return Listing()

class Unfinished(StoredSource):
    pass
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "own_corpus.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda **keys: load_recipe(
        {"root": tmp_path, "sources": [source("speech", **{"corpus": "own_corpus:Calls", **keys}), source("noise")]}
    )
    sys.modules.pop("own_corpus", None)


def test_its_keys_are_checked_stored_and_admitted_by_the_schema(load, tmp_path):
    stored = (recipe := load(year=1999)).model_dump(mode="json")
    assert (stored["sources"][0]["year"], stored["sources"][0]["path"]) == (1999, str(tmp_path / "speech"))
    assert Recipe.model_validate(stored).sources == recipe.sources
    assert "path" not in recipe.model_dump(exclude={"sources": {"__all__": {"path"}}})["sources"][0]
    Draft202012Validator(json.loads(recipe_json_schema())).validate(stored)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"year": "late"}, r"sources\.0\.year: should be a valid integer"),
        ({"yeer": 1}, r"sources\.0: own_corpus:Calls has no key yeer\. Its keys are .*year"),
        ({"corpus": "absent_package:Calls"}, r"sources\.0\.corpus: Cannot load .* Install its package"),
        ({"corpus": "own_corpus:Listing"}, "must be a subclass"),
        ({"corpus": "own_corpus:Unfinished"}, "must define listing"),
        ({"corpus": "own_corpus.Calls"}, "module:Class"),
    ],
)
def test_mistakes_are_explained(load, keys, message):
    with pytest.raises(UserError, match=message):
        load(**keys)


def test_a_group_needs_a_namespace(load):
    with pytest.raises(UserError, match="namespace:id"):
        check_names([(load().sources[0], Listing([SourceFile("/a.wav", "a.wav", "anna")]))])


def test_the_schema_holds_each_of_ours_to_its_own_keys():
    validator = Draft202012Validator(schema := json.loads(recipe_json_schema()))
    assert {CORPORA.find(name).__name__ for name in CORPORA.ours} <= schema["$defs"].keys()
    assert validator.is_valid({"sources": [source("speech", corpus="lhotse-recipe", recipe="ami")]})
    assert not validator.is_valid({"sources": [source("speech", corpus="kaldi", recipe="ami")]})
    assert not validator.is_valid({"sources": [source("speech", corpus="libri")]})
    assert validator.is_valid({"extends": "mini"})
    assert not validator.is_valid({"seed": 1})
