import pytest
import yaml

from noisemill.common.errors import UserError
from noisemill.recipes.loading import load_recipe
from support import source

SOURCES = [source("speech"), source("noise")]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, **keys):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(keys))
        return path

    return save


def test_keys_merge_and_lists_replace(saved):
    path = saved("mine.yaml", extends="universal", sources=SOURCES, mix={"reverb_probability": 0})
    recipe = load_recipe(path, ["seed=3"])
    assert [source.name for source in recipe.sources] == ["speech", "noise"]
    assert (recipe.seed, recipe.sample_rate, recipe.mix.target, recipe.mix.reverb_probability) == (3, 24000, "early", 0)


@pytest.mark.parametrize(
    ("parent", "child", "overrides", "expected"),
    [
        ({"sources": SOURCES}, {}, [], "a/speech"),
        ({"sources": SOURCES, "root": "r"}, {}, [], "a/r/speech"),
        ({"sources": SOURCES, "root": "r"}, {"root": "s"}, [], "b/s/speech"),
        ({"sources": SOURCES, "root": "r"}, {"sources": SOURCES}, [], "a/r/speech"),
        ({"sources": SOURCES}, {"sources": SOURCES}, [], "b/speech"),
        ({"sources": SOURCES}, {}, ["root=t"], "b/t/speech"),
    ],
)
def test_a_path_starts_from_the_file_that_states_it(saved, tmp_path, parent, child, overrides, expected):
    saved("a/parent.yaml", embeddings={"semantic": {"model": "./weights"}}, **parent)
    recipe = load_recipe(saved("b/child.yaml", extends="../a/parent.yaml", **child), overrides)
    assert recipe.sources[0].path == str(tmp_path / expected)
    assert recipe.embeddings.semantic.model == str(tmp_path / "a/weights")


def test_a_mapping_extends_and_a_shipped_recipe_starts_from_the_working_directory(saved, tmp_path):
    given = {"extends": saved("a/parent.yaml", extends="folders"), "seed": 2}
    recipe = load_recipe(given)
    assert (recipe.seed, recipe.sources[0].path) == (2, str(tmp_path / "speech"))
    assert "extends" in given


def test_a_circle_and_a_wrong_name_are_explained(saved):
    saved("a.yaml", extends="b.yaml")
    with pytest.raises(UserError, match="circle"):
        load_recipe(saved("b.yaml", extends="a.yaml"))
    with pytest.raises(UserError, match=r"extends: fodlers: no such file.*folders"):
        load_recipe({"extends": "fodlers"})
