"""`enhance`."""

from typing import Annotated

import typer

from ...common.errors import UserError
from ..output import say
from .options import Device, Gpus, MaxAttenuation, SemanticModel, SpeakerModel, Trust, attenuation_limit, given, shown

app = typer.Typer()


@app.command()
def enhance(
    run: Annotated[str, typer.Argument(help="The folder or URL of a training run.")],
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Audio files, or folders of them: paths or URLs.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR|URL", help="Each result is OUT/<input's stem>.wav.")],
    enrolment: Annotated[
        str | None, typer.Option(metavar="FILE", help="For a personal model: clean speech of the voice to keep.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, max=10_000, help="Solver steps. Default: the run's.")] = None,
    solver: Annotated[str | None, typer.Option(help="euler, midpoint or mean. Default: the run's.")] = None,
    guidance: Annotated[
        float | None, typer.Option(min=0, max=10, help="Strength of classifier-free guidance. Default: the run's.")
    ] = None,
    vocoder: Annotated[
        str | None, typer.Option(help="mel-gain, griffin-lim, bigvgan or MODULE:CLASS. Default: the run's.")
    ] = None,
    vocoder_model: Annotated[
        str | None, typer.Option(help="The vocoder's hub id or folder. Alone, it implies --vocoder bigvgan.")
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(min=0, max=2, help="Scale of the starting noise. Default: the run's."),
    ] = None,
    max_attenuation_db: MaxAttenuation = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seed of the starting noise.")] = 0,
    semantic_model: SemanticModel = None,
    speaker_model: SpeakerModel = None,
    compile: Annotated[
        bool | None, typer.Option(help="Start slowly, then run faster on much audio. Default: the run's.")
    ] = None,
    trust: Trust = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Remove noise and reverberation from recordings."""
    from ...training import api

    sampling = given(steps=steps, solver=solver, guidance=guidance, temperature=temperature)
    sampling |= given(vocoder=vocoder, vocoder_model=vocoder_model, compile=compile)
    sampling |= attenuation_limit(max_attenuation_db)
    models = given(semantic=semantic_model, speaker=speaker_model)
    options = given(enrolment=enrolment, trust=trust, device=device, gpus=gpus)
    done = api.enhance(run, inputs, out, seed=seed, models=models, say=say, **options, **sampling)
    say(f"Enhanced {len(done.outputs) - len(done.failures)} file(s) into {shown(out)}")
    for note in done.notes:
        say(note)
    if done.failures:
        raise UserError("\n  ".join([f"{len(done.failures)} file(s) could not be enhanced:", *done.failures]))
