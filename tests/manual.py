"""The examples in the README and in docs/."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def save_files(page, folder):
    """Saves the blocks that have a file's name as their first line."""
    for text in blocks(page, r"\w+"):
        if name := re.match(r"# (\S+\.\w+)\n", text):
            (path := folder / name[1]).parent.mkdir(exist_ok=True)
            path.write_text(text)


def commands(page):
    """The arguments of each noisemill command, also where another program launches it."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if "noisemill" not in words or words[:2] == ["docker", "build"]:
            continue
        arguments = words[len(words) - words[::-1].index("noisemill") :]  # An earlier one names the Docker image.
        if arguments[0] != "ray":
            yield arguments
