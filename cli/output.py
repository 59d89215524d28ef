"""What the commands print. File names and other user text are never read as markup."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def say(text: str = "") -> None:
    Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(
        text.encode(errors="backslashreplace").decode()
    )


def say_line(label: str, text: str, indent: int = 0) -> None:
    """Names that a dataset holds cannot break the line, or steer the terminal."""
    from ..pipeline.cards.markdown import one_line

    say(" " * indent + one_line(f"{label}: {text}"))


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def show_json(content: object) -> None:
    print(json.dumps(content, indent=1))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
