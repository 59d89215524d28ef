"""The command that writes a dataset's page again."""

from typing import Annotated

import typer

from ..output import say
from .audit import show_audit
from .options import Address, Workers

app = typer.Typer()


@app.command()
def report(
    dataset: Annotated[str, typer.Argument(metavar="DIR", help="A finished dataset: a folder or a URL.")],
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="An .html file to write, or a folder for report.html. Default: the dataset's folder."
        ),
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Audit the shards again, and exit with status 1 if that fails.")
    ] = False,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Write a dataset's report and its card again.

    The report is one page that works offline, with charts and samples to listen to. Every build writes one.
    """
    from ...pipeline import write_report

    written = write_report(dataset, out, audit=audit, workers=workers, address=address)
    if written.audit:
        show_audit(written.audit, voices=0)
    say(f"Wrote {written.path}" + (f" and {written.card}." if written.card else "."))
    if written.audit and not written.audit.is_sound:
        raise typer.Exit(1)
