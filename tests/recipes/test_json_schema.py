import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from noisemill.recipes.loading import SHIPPED, load_recipe
from support import noisemill, source

PUBLISHED = Path(__file__).parents[2] / "docs/recipe.schema.json"
SOURCES = [source("speech"), source("noise")]


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(schema := json.loads(PUBLISHED.read_text()))
    return Draft202012Validator(schema)


def test_the_published_schema_is_current():
    assert noisemill("schema").stdout == PUBLISHED.read_text(), "Run: make reference"


def test_every_key_has_a_description(validator):
    sections = {"": validator.schema, **validator.schema["$defs"]}
    keys = {(name, key): said for name, part in sections.items() for key, said in part.get("properties", {}).items()}
    assert not [place for place, said in keys.items() if not said.get("description")]


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_are_valid_as_written_and_as_a_dataset_stores_them(validator, path):
    validator.validate(yaml.safe_load(path.read_text()))
    validator.validate(load_recipe(path).model_dump(mode="json"))


@pytest.mark.parametrize("value", [2, [1, 3], {"choices": [1, 2]}])
def test_each_form_of_a_range_is_valid(validator, value):
    validator.validate({"sources": SOURCES, "mix": {"snr_db": value, "noises": value}})


@pytest.mark.parametrize(
    "keys",
    [
        {"mix": {"snr": 3}},
        {"mix": {"speed": 3}},
        {"mix": {"snr_db": [1, 2, 3]}},
        {"mix": {"distortions": {"codec": {"formats": ["aac"]}}}},
        {"mix": {"distortions": {"clipping": {"probability": 2}}}},
        {"sources": [{"name": "a", "role": "speech", "corpus": "folder"}]},
        {"sources": [source("speech", corpus="libri")]},
    ],
)
def test_mistakes_are_not(validator, keys):
    assert not validator.is_valid({"sources": SOURCES, **keys})
