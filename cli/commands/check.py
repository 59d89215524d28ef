"""`check`."""

from typing import Annotated

import typer

from ...common.wording import counted
from ..output import say, say_line, show_json
from .options import Json, Workers

app = typer.Typer()

SHOWN_GROUPS, SHOWN_FILES = 20, 5
HEADLINES = {"leak": "A leak.", "doubt": "No leak was found, but one is not ruled out.", "none": "No leak."}


@app.command()
def check(
    trained: Annotated[
        str,
        typer.Argument(
            metavar="TRAINED", help="What a model trains on: a dataset, a run, a recipe or a folder of audio."
        ),
    ],
    held_out: Annotated[
        str,
        typer.Argument(
            metavar="HELD_OUT", help="What it is to be scored on: a dataset, a run, a recipe or a folder of audio."
        ),
    ],
    as_json: Json = False,
    workers: Workers = None,
) -> None:
    """Say whether anything that is held out was trained on.

    Each side may be a path or a URL. The answer is a leak, a doubt or no leak, and only a leak exits with status 1.
    """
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
            copies = f" and {counted(files, 'file')}" if files else ""
            say(f"  --json lists the {counted(len(split.leaks), 'group')}{copies}.")
        for label, remarks in (("Doubt", split.doubts), ("Note", split.notes)):
            for remark in remarks:
                say_line(label, remark, indent=2)
    if verdict.answer == LEAK:
        raise typer.Exit(1)
