"""`enhance`."""

from typing import Annotated

import typer

from ...common.errors import UserError
from ...common.wording import counted
from ..output import say
from .options import (
    Device,
    Enrolment,
    Gpus,
    Guidance,
    MaxAttenuation,
    SemanticModel,
    Solver,
    SpeakerModel,
    Temperature,
    Trust,
    Vocoder,
    VocoderModel,
    attenuation_limit,
    given,
    shown,
)

app = typer.Typer()


@app.command()
def enhance(
    run: Annotated[str, typer.Argument(help="A run's folder or URL, or one of its weights files.")],
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Audio files, or folders of them: paths or URLs.")
    ],
    out: Annotated[
        str,
        typer.Option(metavar="DIR|URL", help="The folder for the results. Each is a WAV file, named after its input."),
    ],
    enrolment: Enrolment = None,
    steps: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="How many solver steps. Default: the run's.")
    ] = None,
    solver: Solver = None,
    guidance: Guidance = None,
    vocoder: Vocoder = None,
    vocoder_model: VocoderModel = None,
    temperature: Temperature = None,
    max_attenuation_db: MaxAttenuation = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The seed of the starting noise.")] = 0,
    semantic_model: SemanticModel = None,
    speaker_model: SpeakerModel = None,
    compile: Annotated[
        bool | None, typer.Option(help="Compile the model, which is slow to start and then faster. Default: the run's.")
    ] = None,
    trust: Trust = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Remove noise and reverberation from recordings.

    A file that cannot be enhanced does not stop the others, and is named at the end.
    """
    from ...training import api

    sampling = given(steps=steps, solver=solver, guidance=guidance, temperature=temperature)
    sampling |= given(vocoder=vocoder, vocoder_model=vocoder_model, compile=compile)
    sampling |= attenuation_limit(max_attenuation_db)
    models = given(semantic=semantic_model, speaker=speaker_model)
    options = given(enrolment=enrolment, trust=trust, device=device, gpus=gpus)
    done = api.enhance(run, inputs, out, seed=seed, models=models, say=say, **options, **sampling)
    if num_enhanced := len(done.outputs) - len(done.failures):
        say(f"Enhanced {counted(num_enhanced, 'file')} into {shown(out)}")
    for note in done.notes:
        say(note)
    if done.failures:
        raise UserError("\n  ".join([f"{counted(len(done.failures), 'file')} could not be enhanced:", *done.failures]))
