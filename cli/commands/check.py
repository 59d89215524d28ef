"""`check`."""

from typing import Annotated

import typer

from ..output import say, say_line, show_json
from .options import Json, Workers

app = typer.Typer()

SHOWN_GROUPS, SHOWN_FILES = 20, 5
HEADLINES = {"leak": "A leak.", "doubt": "No leak was found, but one is not ruled out.", "none": "No leak."}


@app.command()
def check(
    trained: Annotated[
        str, typer.Argument(metavar="TRAINED", help="A dataset, a run, a recipe or a folder of audio, or its URL.")
    ],
    held_out: Annotated[str, typer.Argument(metavar="HELD_OUT", help="Likewise: what a model is to be scored on.")],
    as_json: Json = False,
    workers: Workers = None,
) -> None:
    """Say whether anything that is held out was trained on. Exits 1 on a leak."""
    from ...pipeline.dataset.provenance.verdicts import EVIDENCE, LEAK
    from ...training import api

    verdict = api.check(trained, held_out, workers=workers, progress=not as_json)
    if as_json:
        show_json(verdict.as_json())
    for name, split in {} if as_json else verdict.splits.items():
        say_line(name, HEADLINES[split.answer])
        for leak in split.leaks[:SHOWN_GROUPS]:
            say_line("Trained on", f"{leak}, known by {EVIDENCE[leak.by]}", indent=2)
            for original, copy in leak.files[:SHOWN_FILES]:
                say_line(copy, original, indent=4)
        if len(split.leaks) > SHOWN_GROUPS or any(len(leak.files) > SHOWN_FILES for leak in split.leaks):
            files = sum(len(leak.files) for leak in split.leaks)
            say(f"  --json lists all {len(split.leaks):,} group(s) and {files:,} file(s).")
        for label, remarks in (("Doubt", split.doubts), ("Note", split.notes)):
            for remark in remarks:
                say_line(label, remark, indent=2)
    if verdict.answer == LEAK:
        raise typer.Exit(1)
