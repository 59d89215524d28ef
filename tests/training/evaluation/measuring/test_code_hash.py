import tomllib
from pathlib import Path

from noisemill.training.evaluation.measuring.code_hash import FOLDERS, PACKAGE


def test_the_hash_covers_every_package_but_the_command_line():
    project = tomllib.loads((Path(__file__).parents[4] / "pyproject.toml").read_text())
    for folder in set(project["tool"]["setuptools"]["package-dir"].values()) - {"cli"}:
        assert folder in FOLDERS and (PACKAGE / folder / "__init__.py").is_file()
