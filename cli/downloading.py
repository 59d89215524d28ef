"""`download`, which says what it will fetch, and under which licences, before it does."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import typer
from rich.filesize import decimal

from ..pipeline.progress import progress_bars
from ..recipes.corpora import PUBLIC_CORPORA
from ..recipes.downloads.download import Download, check_found, check_space, plan_downloads, run_download
from ..recipes.errors import UserError
from .output import say


def show_corpora() -> None:
    for name, corpus in PUBLIC_CORPORA.items():
        subsets = corpus.catalogue.subsets
        size = sum(one.size for one in {one for each in subsets.values() if each.is_default for one in each.archives})
        say(f"{name}: {corpus.catalogue.title}, {f'about {decimal(size)}' if size else 'fetched by hand'}")
        say(f"  Licence: {corpus.model_fields['licence'].default}")
        say(f"  Subsets: {', '.join(key if each.is_default else f'({key})' for key, each in subsets.items())}")
    say("Those in parentheses come only when named: noisemill download voicebank:train-56spk --to ROOT")


def download_and_report(
    names: Sequence[str], to: Path | None, *, yes: bool, dry_run: bool, keep_archives: bool, mirror: str | None
) -> None:
    if to is None:
        raise UserError("Say where the corpora go: --to DIR.")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise UserError(f"--mirror {mirror}: give an address that starts with http:// or https://.")
    downloads = plan_downloads(names, to)
    for download in downloads:
        _describe(download)
    to_fetch = [download for download in downloads if download.archives]
    if to_fetch:
        say(f"In all: about {decimal(sum(each.size for each in to_fetch))}, and room to unpack one archive at a time.")
    if dry_run:
        return
    if to_fetch:
        check_space(to_fetch)
        if not yes and sys.stdin.isatty():
            typer.confirm("Download under these licences?", abort=True)
        with progress_bars(in_bytes=True) as progress:
            for each in to_fetch:
                for note in run_download(each, progress, mirror, keep_archives):
                    say(note)
    check_found(downloads)
    say(f"Ready. Give recipes --set {shlex.quote(f'root={downloads[0].folder.parent}')}")


def _describe(download: Download) -> None:
    catalogue = download.catalogue
    say(f"{catalogue.title} ({', '.join(download.subsets)}) in {download.folder}")
    say(f"  Licence: {download.licence}")
    if download.archives:
        num_checked = sum(archive.checksum is not None for archive in download.archives)
        count = f"{len(download.archives)} archive(s), {num_checked} with a known checksum"
        say(f"  To fetch: about {decimal(download.size)} in {count}")
        if catalogue.notice:
            say(f"  {catalogue.notice}")
    if download.by_hand:
        steps = catalogue.manual_steps.format(folder=shlex.quote(str(download.folder))).replace("\n", "\n  ")
        say(f"  By hand ({', '.join(download.by_hand)}): {steps}")
    elif not download.archives:
        say("  Already there.")
