import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from noisemill.common.errors import UserError
from noisemill.common.extras import require

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"].values()


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_source(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {f"noisemill/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    # Only what a Docker build is given.
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if name not in FOLDERS:
            shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=tmp_path, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        names = set(wheel.namelist())
    assert {name for name in names if name.startswith("noisemill/")} == expected
    assert any(name.endswith("/LICENSE") for name in names)


def test_help_imports_nothing_heavy():
    code = "import sys; import noisemill.cli.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "ray", "torch"} & set(modules)


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(UserError, match=r'no_such_package is not installed.*pip install "\.\[evaluate\]"'):
        require("no_such_package", "evaluate")


def test_the_docs_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages, linked = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")], set()
    for page in [*pages, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"
            linked |= {target} if page == pages[0] else set()
    assert set(pages[1:]) <= linked
