"""A card's text: Markdown under YAML front matter, in which what users typed stays text."""

import hashlib
import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...common.files import Location, write_atomically

Markdown = str

CARD, CARD_BESIDE_A_README = "README.md", "README.noisemill.md"
LAST_LINE = "<!-- noisemill writes this file again unless you have edited it. sha256 of the lines above: {} -->\n"
# Markup within a line, formulas, emoji, and what would become a link by itself.
ACTIVE = re.compile(r"[\\`*_\[\]|~$@{}]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def one_line(typed: object) -> str:
    """Whatever would not show, or would steer a terminal, is written as its escape."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in " ".join(str(typed).split())
    )


def text(typed: object) -> Markdown:
    """For a table's cell or the middle of a sentence."""
    return ACTIVE.sub(r"\\\g<0>", html.escape(one_line(typed), quote=False))


def table(headings: Sequence[Markdown], rows: Iterable[Sequence[Markdown]]) -> Markdown:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def code(language: str, lines: str) -> Markdown:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", lines)))
    return f"{fence}{language}\n{lines.rstrip()}\n{fence}"


def write_card(folder: Location, front_matter: Mapping[str, Any], blocks: Iterable[Markdown]) -> Location | None:
    """Where it went. A README.md that a user has written or edited stays, and the card goes beside it."""
    import yaml

    card = "\n\n".join([f"---\n{yaml.safe_dump(dict(front_matter), sort_keys=False)}---", *blocks, ""]).encode()
    for path in (folder / CARD, folder / CARD_BESIDE_A_README):
        if not path.exists() or (path.is_file() and _is_unedited(path.read_bytes())):
            with write_atomically(path) as file:
                file.write(_signed(card))
            return path
    return None


def _signed(card: bytes) -> bytes:
    return card + LAST_LINE.format(hashlib.sha256(card).hexdigest()).encode()


def _is_unedited(content: bytes) -> bool:
    return content == _signed(content[: -len(_signed(b""))])
