"""`download`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def download(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="A corpus, CORPUS:SUBSET,SUBSET, or a recipe for all that it reads. With none, they are listed.",
        ),
    ] = None,
    to: Annotated[Path | None, typer.Option(help="The recipes' `root`. Each corpus gets a folder in it.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show sizes and licences, and stop.")] = False,
    keep_archives: Annotated[bool, typer.Option("--keep-archives", help="Keep each archive once unpacked.")] = False,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Fetch URL/CORPUS/ARCHIVE instead.")] = None,
) -> None:
    """Fetch, check and unpack public corpora. Run it again to resume."""
    from ..downloading import download_and_report, show_corpora

    if names:
        download_and_report(names, to, yes=yes, dry_run=dry_run, keep_archives=keep_archives, mirror=mirror)
    else:
        show_corpora()
