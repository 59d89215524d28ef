import subprocess
import sys

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline import build
from noisemill.recipes.loading import load_recipe
from support import NO_ENCODERS, source, write_recipe

# In a process of its own, since the tests' Ray may be running in this one.
CALLER = """
import sys
from pathlib import Path
from unittest.mock import patch

from noisemill.pipeline import build
from noisemill.common.errors import UserError

keys = {"root": Path(sys.argv[1]), "sources": %r, "embeddings": %r, "quality": None}
with patch("noisemill.pipeline.audit.verdict._overlaps", lambda *_: [("speaker", "anna", "anna is in two splits")]):
    try:
        build(keys, "data", overrides=["mix.copies=2"], workers=1, progress=False)
    except UserError as error:
        print(error, Path("data/dataset.json").exists())
dataset = build(keys, Path("data"), overrides=["mix.copies=2"], workers=1, progress=False)
print(len(dataset.index()), "mix" in keys)
"""


@pytest.mark.slow
def test_build_raises_on_a_failed_audit_and_otherwise_does_all_that_the_command_does(corpus, tmp_path):
    script = CALLER % ([source("speech"), source("noise")], NO_ENCODERS)
    result = subprocess.run(
        [sys.executable, "-c", script, corpus], cwd=tmp_path, capture_output=True, text=True, timeout=500
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("The shards fail their audit") and "anna is in two splits" in result.stdout
    assert result.stdout.endswith(" kept in data.\nThe traceback is in data/errors.log False\n32 False\n")
    assert {"audit.json", "report.html", "dataset.json"} <= {path.name for path in (tmp_path / "data").iterdir()}


def test_a_mapping_is_the_same_recipe_as_a_file(corpus, tmp_path):
    keys = {"root": corpus, "sources": (source("speech"), source("noise"), source("rir")), "embeddings": NO_ENCODERS}
    overrides = ["sources.0.language=en"]
    assert load_recipe(keys, overrides) == load_recipe(
        write_recipe(tmp_path / "recipe.yaml", corpus, quality=...), overrides
    )
    assert keys["sources"][0] == source("speech")


def test_mistakes_are_raised_before_ray_starts(tmp_path):
    with pytest.raises(UserError, match=r"The recipe: mix\.snr: unknown key"):
        build({"sources": [source("speech"), source("noise")], "mix": {"snr": 3}}, tmp_path)
    with pytest.raises(UserError, match="workers is 0"):
        build("folders", tmp_path, workers=0)


@pytest.mark.slow
def test_importing_needs_neither_ray_nor_lhotse():
    code = (
        "import sys, noisemill.pipeline; assert 'pydantic' not in sys.modules;"
        "from noisemill.pipeline import build, encoders; from noisemill.training import ShardLoader;"
        "assert not {'ray', 'lhotse'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
