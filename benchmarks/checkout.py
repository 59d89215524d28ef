"""Importing this makes the checkout the package `noisemill`, here and in child processes, with nothing installed."""

import atexit
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PREFIX = "noisemill-checkout-"


def _install() -> None:
    site = Path(tempfile.mkdtemp(prefix=PREFIX))
    atexit.register(shutil.rmtree, site)
    (package := site / "noisemill").mkdir()
    (package / "__init__.py").touch()
    for folder in ("common", "recipes", "manifests", "pipeline", "training", "cli"):
        (package / folder).symlink_to(ROOT / folder)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (record := site / f"noisemill-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: noisemill\nVersion: {version}\n")
    sys.path.insert(0, str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))


if PREFIX not in os.environ.get("PYTHONPATH", ""):  # Or a parent process has done it.
    _install()
