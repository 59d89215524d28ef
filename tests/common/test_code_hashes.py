import tomllib
from pathlib import Path

import pytest

from noisemill.common import code_hashes
from noisemill.common.code_hashes import FOLDERS, PACKAGE, mixing_version, noisemill_hash


def test_the_hash_covers_every_package_but_the_command_line():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    for folder in set(project["tool"]["setuptools"]["package-dir"].values()) - {"cli"}:
        assert folder in FOLDERS and (PACKAGE / folder / "__init__.py").is_file()


@pytest.mark.parametrize("cached", [mixing_version, noisemill_hash])
def test_an_edit_changes_the_hash_and_an_editors_lock_does_not(cached, monkeypatch, tmp_path):
    monkeypatch.setattr(code_hashes, "PACKAGE", tmp_path)
    (source := tmp_path / "pipeline/samples/plan.py").parent.mkdir(parents=True)
    source.write_text("TRIES = 1")
    before = cached.__wrapped__()
    source.with_name(".#plan.py").symlink_to("someone@somewhere.123")
    assert cached.__wrapped__() == before
    source.write_text("TRIES = 2")
    assert cached.__wrapped__() != before
