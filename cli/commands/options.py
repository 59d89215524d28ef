"""Options that several commands take."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.errors import UserError

if TYPE_CHECKING:
    from ...common.files import Location

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped name.")]
Reuse = Annotated[
    str | None, typer.Option(metavar="OLD", help="An earlier dataset, whose splits, scan and embeddings carry over.")
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N. Default: auto, a GPU if there is one.")]
Gpus = Annotated[
    int | None, typer.Option(min=0, max=4096, metavar="N", help="GPUs to use. A cluster is waited for until it has N.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Workers = Annotated[int | None, typer.Option(min=1, max=1024, help="Parallel workers. Default: one per CPU.")]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="Run on an existing Ray cluster: auto, or HOST:PORT.")]
AsrModel = Annotated[
    str | None,
    typer.Option(help="For wer and her: a Whisper or CTC model's id or folder. Default: Whisper large-v2."),
]
SecsEncoder = Annotated[str | None, typer.Option(help="For secs: ecapa, the default, or campplus or whisper-stats.")]
SecsModel = Annotated[str | None, typer.Option(help="That encoder's hub id or folder.")]
MaxAttenuation = Annotated[
    str | None,
    typer.Option(metavar="DB|none", help="Turn no sound down by more than this, such as 12. Default: the run's."),
]
SemanticModel = Annotated[str | None, typer.Option(help="Where the semantic encoder is, if it moved.")]
SpeakerModel = Annotated[str | None, typer.Option(help="Where the speaker encoder is, if it moved.")]
Trust = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:CLASS", help="An encoder or vocoder that a run names, and may import. Repeatable."),
]


def given(**options: Any) -> dict[str, Any]:
    """Those that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def shown(folder: "str | Location", name: str = "") -> str:
    """A folder or a URL that the user gave, or a file in it, without credentials."""
    from ...common.files import without_credentials

    public = without_credentials(folder)
    return f"{public.rstrip('/')}/{name}" if name else public


def attenuation_limit(text: str | None) -> dict[str, Any]:
    """The change of sampling that --max-attenuation-db asks for. `none` lifts the run's own limit."""
    if text is None:
        return {}
    try:
        return {"max_attenuation_db": None if text.lower() in ("none", "null") else float(text)}
    except ValueError:
        raise UserError(f"--max-attenuation-db {text}: expected a number such as 12, or none for no limit.") from None
