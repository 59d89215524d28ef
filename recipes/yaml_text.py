"""Parses YAML within limits, so that no text can take much time or memory."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from ..common.errors import UserError

# An alias counts as all that it stands for.
MOST_BYTES, MOST_VALUES, MOST_DEPTH = 4_000_000, 50_000, 32
MOST_DIGITS = 100
LONG_NUMBER = re.compile(rf"[-+]?(?:[\d_]{{{MOST_DIGITS + 1},}}|0[xob][\da-fA-F_]{{{MOST_DIGITS + 1},}})")
NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")  # No path can hold these.


@dataclass
class _Extent:
    values: int = 1
    characters: int = 0
    depth: int = 0


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """YAML 1.2: `no` stays text, `1e-3` is a number, and a repeated key is an error."""
    if len(text) > MOST_BYTES:
        raise UserError(f"{origin}: it has more than {MOST_BYTES:,} bytes, which is the limit. Is it the right file?")
    try:
        _check_limits(YAML(typ="safe", pure=True).parse(text), origin)
        return YAML(typ="safe", pure=True).load(text)
    except UserError:
        raise
    except MarkedYAMLError as error:
        line, problem = (error.problem_mark or error.context_mark).line + 1, error.problem or error.context
        raise UserError(f"{origin}, line {line}: not valid YAML: {problem}.{_hint(text, line)}") from None
    except Exception as error:  # Odd tags, dates and directives end in errors of any type.
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise UserError(f"{origin}: not valid YAML ({cause}). It must be plain keys and values, in UTF-8.") from None


def _hint(text: bytes | str, line: int) -> str:
    """Names what does not show in an editor. The parser often fails one line after it."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).split("\n")[max(line - 2, 0) : line]
    names = [name for character, name in (("\t", "tab"), ("\xa0", "no-break space")) if character in "".join(lines)]
    return f" There is a {names[0]} on that line or the one before. Type plain spaces." if names else ""


def _check_limits(events: Iterable[Any], origin: str) -> None:
    """Stops at the first event that is too much, before anything is built."""
    total = _Extent(0)
    opened: list[tuple[str | None, _Extent]] = [(None, _Extent())]
    anchored: dict[str | None, _Extent] = {}
    for event in events:
        place = f"{origin}, line {event.start_mark.line + 1}"
        if isinstance(event, CollectionStartEvent):
            # Until it ends, an alias to it would lie inside it, and so have no end.
            anchored[event.anchor] = _Extent(depth=MOST_DEPTH + 1)
            opened.append((event.anchor, added := _Extent(depth=1)))
            finished = None
        elif isinstance(event, CollectionEndEvent):
            anchor, finished = opened.pop()
            anchored[anchor], added = finished, _Extent(0)
        elif isinstance(event, ScalarEvent):
            if NOT_TEXT.search(event.value):
                raise UserError(f"{place}: an escape there stands for no character. Put the value in single quotes.")
            if event.style is None and LONG_NUMBER.fullmatch(event.value):
                raise UserError(f"{place}: a number has more than {MOST_DIGITS} digits. Shorten or quote it.")
            anchored[event.anchor] = finished = added = _Extent(characters=len(event.value))
        elif isinstance(event, AliasEvent):
            finished = added = anchored.get(event.anchor, _Extent())
        else:
            continue
        total.values += added.values
        total.characters += added.characters
        if len(opened) - 1 + (finished.depth if finished else 0) > MOST_DEPTH:
            raise UserError(f"{place}: values nest more than {MOST_DEPTH} deep, which is the limit. Flatten them.")
        if total.values > MOST_VALUES or total.characters > MOST_BYTES:
            raise UserError(
                f"{place}: counting what each alias stands for, it has more than {MOST_VALUES:,} values or "
                f"{MOST_BYTES:,} characters, which is the limit. Shorten it."
            )
        if finished:
            parent = opened[-1][1]
            parent.values += finished.values
            parent.characters += finished.characters
            parent.depth = max(parent.depth, finished.depth + 1)
