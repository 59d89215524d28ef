"""`download`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from ...common.errors import UserError
from ...common.wording import counted
from ..output import say

if TYPE_CHECKING:
    from ...recipes.downloads.download import Download

app = typer.Typer()


@app.command()
def download(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="A corpus, some of its subsets as CORPUS:SUBSET,SUBSET, or a recipe for all that it reads.",
        ),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(help="Each corpus gets a folder in this one, which is then a recipe's `root`.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the licences without being asked.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show sizes and licences, and stop.")] = False,
    keep_archives: Annotated[
        bool, typer.Option("--keep-archives", help="Keep each archive after it is unpacked.")
    ] = False,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Fetch from URL/CORPUS/ARCHIVE, and not from the corpus's own site."),
    ] = None,
) -> None:
    """Fetch, check and unpack public corpora.

    With no corpus, it lists them. The same command continues a download that stopped.
    """
    from ...pipeline import api

    if not names:
        return _show_corpora()
    if to is None:
        raise UserError("Say where the corpora go: --to DIR.")
    downloads = api.download(names, to, dry_run=True, mirror=mirror)
    for corpus in downloads:
        _describe(corpus)
    to_fetch = [corpus for corpus in downloads if corpus.archives]
    if to_fetch:
        size = sum(corpus.size for corpus in to_fetch)
        say(f"In all: about {decimal(size)}, and room to unpack one archive at a time.")
    if dry_run:
        return

    def confirm() -> None:
        if not yes and sys.stdin.isatty():
            typer.confirm("Download under these licences?", abort=True)

    api.download(names, to, keep_archives=keep_archives, mirror=mirror, confirm=confirm, say=say)
    say(f"Ready. Give recipes --set {shlex.quote(f'root={downloads[0].folder.parent}')}")


def _describe(download: "Download") -> None:
    catalogue = download.catalogue
    say(f"{catalogue.title} ({', '.join(download.subsets)}) in {download.folder}")
    say(f"  Licence: {download.licence}")
    if download.archives:
        unchecked = sum(archive.checksum is None for archive in download.archives)
        caution = f", {unchecked:,} without a known checksum" if unchecked else ""
        say(f"  To fetch: about {decimal(download.size)} in {counted(len(download.archives), 'archive')}{caution}")
        if catalogue.notice:
            say(f"  {catalogue.notice}")
    if download.by_hand:
        steps = catalogue.manual_steps.format(folder=shlex.quote(str(download.folder))).replace("\n", "\n  ")
        say(f"  By hand ({', '.join(download.by_hand)}): {steps}")
    elif not download.archives:
        say("  Already there.")


def _show_corpora() -> None:
    from ...recipes.corpora import PUBLIC_CORPORA

    for name, corpus in PUBLIC_CORPORA.items():
        subsets = corpus.catalogue.subsets
        archives = {archive for subset in subsets.values() if subset.is_default for archive in subset.archives}
        size = sum(archive.size for archive in archives)
        say(f"{name}: {corpus.catalogue.title}, {f'about {decimal(size)}' if size else 'fetched by hand'}")
        say(f"  Licence: {corpus.model_fields['licence'].default}")
        say(f"  Subsets: {', '.join(key if subset.is_default else f'({key})' for key, subset in subsets.items())}")
    say("Those in parentheses come only when named: noisemill download voicebank:train-56spk --to ROOT")
