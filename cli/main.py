"""The entry point, which turns a user's mistake into one message."""

import sys

import typer

from ..recipes.errors import Interrupted, UserError
from .commands import data, demo, download, enhance, evaluate, report, sweep, train

app = typer.Typer(
    help="Build speech-enhancement corpora, and train flow-matching models on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, download, data, report, train, enhance, evaluate, sweep):
    app.add_typer(module.app)


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        print(f"noisemill: {error}", file=sys.stderr)
        sys.exit(130 if isinstance(error, Interrupted) else 2)
