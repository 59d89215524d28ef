"""Options that several commands take."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.errors import UserError

if TYPE_CHECKING:
    from ...common.files import Location

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe's YAML file, or a shipped recipe's name.")]
Reuse = Annotated[
    str | None, typer.Option(metavar="OLD", help="An earlier dataset, whose splits, scan and embeddings carry over.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key of the YAML, with dots between its parts. Repeatable."
    ),
]
Device = Annotated[
    str | None,
    typer.Option(help="Where the models run: cpu, cuda, cuda:N or auto. Default: auto, a GPU if there is one."),
]
Gpus = Annotated[
    int | None,
    typer.Option(min=0, max=4096, metavar="N", help="How many GPUs to use. On a cluster, it waits for them."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="How many processes work at once. Default: one per CPU.")
]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="Run on an existing Ray cluster: auto, or HOST:PORT.")]
TestSplits = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A split to score on. Repeatable. Default: official test sets, and splits with `test` in their name.",
    ),
]
AsrModel = Annotated[
    str | None,
    typer.Option(
        help="The hub id or folder of the Whisper or CTC recogniser for wer and her. Default: Whisper large-v2."
    ),
]
SecsEncoder = Annotated[
    str | None, typer.Option(help="The speaker encoder for secs: ecapa, campplus or whisper-stats. Default: ecapa.")
]
SecsModel = Annotated[
    str | None,
    typer.Option(help="The hub id or folder of the model for --secs-encoder. Default: that encoder's usual one."),
]
Solver = Annotated[str | None, typer.Option(help="The solver: euler, midpoint or mean. Default: the run's.")]
Guidance = Annotated[
    float | None, typer.Option(min=0, max=10, help="The strength of classifier-free guidance. Default: the run's.")
]
Temperature = Annotated[
    float | None, typer.Option(min=0, max=2, help="The scale of the starting noise. Default: the run's.")
]
Vocoder = Annotated[
    str | None, typer.Option(help="The vocoder: mel-gain, griffin-lim, bigvgan or MODULE:CLASS. Default: the run's.")
]
VocoderModel = Annotated[
    str | None, typer.Option(help="The vocoder's hub id or folder. Alone, it implies --vocoder bigvgan.")
]
MaxAttenuation = Annotated[
    str | None,
    typer.Option(
        metavar="DB|none",
        help="Turn no sound down by more than this, such as 12, or lift the limit with none. Default: the run's.",
    ),
]
Enrolment = Annotated[
    str | None, typer.Option(metavar="FILE", help="For a personal model, a clean clip of the voice to keep.")
]
SemanticModel = Annotated[
    str | None, typer.Option(help="The semantic encoder's hub id or folder, if it has moved since the build.")
]
SpeakerModel = Annotated[
    str | None, typer.Option(help="The speaker encoder's hub id or folder, if it has moved since the build.")
]
Trust = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:CLASS",
        help="Allow the import of this encoder or vocoder, which a run or a dataset names. Repeatable.",
    ),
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
