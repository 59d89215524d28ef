"""The manual's commands parse, and its YAML is valid. Nothing here is run."""

import json

import manual
import pytest
import typer
import yaml

import support
from noisemill.cli.main import app
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe
from noisemill.training.sweeps.grid import load_experiment
from noisemill.training.trainer.config import SHIPPED, load_config

SOURCES = [support.source(role) for role in ("speech", "noise", "rir")]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page([page for page in manual.PAGES if any(manual.commands(page))])
def test_commands_parse_and_set_keys_that_exist(page):
    for name, *arguments in manual.commands(page):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        overrides = [
            override for override in given.get("overrides") or () if "$" not in override
        ]  # The shell fills those in.
        if recipe := given.get("recipe"):
            load_recipe({"sources": SOURCES} if recipe.endswith(".yaml") else recipe, overrides)
        if config := given.get("config"):
            load_config("ss-fmse" if config.endswith(".yaml") else config, overrides)


@each_page(manual.pages_with("yaml"))
def test_yaml_is_valid(page, tmp_path, monkeypatch):
    manual.save_files(page, tmp_path)
    for package in tmp_path.glob("*/pyproject.toml"):
        monkeypatch.syspath_prepend(package.parent)
    path = tmp_path / "example.yaml"
    for text in manual.blocks(page, "yaml"):
        path.write_text(text)
        keys = yaml.safe_load(text)
        if isinstance(keys, list):  # Entries of `sources`.
            own_names = {source["name"] for source in keys}
            keys = {"sources": [*keys, *(source for source in SOURCES if source["name"] not in own_names)]}
            path.write_text(json.dumps(keys))
        if "systems" in keys:
            load_experiment(path)
        elif (SHIPPED / f"{keys.get('extends')}.yaml").exists() or keys.keys() - {*Recipe.model_fields, "extends"}:
            load_config(path)
        else:
            if not keys.keys() & {"sources", "extends"}:
                path.write_text(f"{text}sources: {json.dumps(SOURCES)}\n")
            load_recipe(path)
