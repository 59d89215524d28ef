"""A run's README.md. It says only what the header of its weights holds, so the same weights have the same card."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...common.files import Location
from ...pipeline.cards.licences import hub_licences, licence_table
from ...pipeline.cards.markdown import Markdown, code, table, text, write_card
from .file_names import CONFIG, WEIGHTS
from .summary import summarise_weights


def write_model_card(run: Location) -> None:
    summary = summarise_weights(run / WEIGHTS)
    front_matter = {
        "license": hub_licences(summary["licences"]),
        "library_name": "noisemill",
        "pipeline_tag": "audio-to-audio",
        "tags": ["speech-enhancement", "flow-matching"],
    }
    write_card(run, front_matter, _blocks(summary))


def _blocks(summary: Mapping[str, Any]) -> Iterator[Markdown]:
    step, total_steps = summary["step"], summary["total_steps"]
    yield "# Speech-enhancement model"
    yield (
        f"A flow-matching model of speech at {summary['sample_rate']:,} Hz, trained by noisemill for {step:,} steps"
        f"{'' if step == total_steps else f' of a planned {total_steps:,}'}. `{WEIGHTS}` holds its "
        f"{summary['stored_values']:,} values, and `{CONFIG}` its settings."
    )
    yield f"These weights have the id `{summary['id']}`, by which a dataset names them if they enhanced its sources."
    if encoders := summary["encoders"]:
        named = ", ".join(f"{encoder} ({kind})" for kind, encoder in encoders.items())
        yield f"It also needs these frozen encoders, which have licences of their own: {text(named)}."
    if listener := summary["model"].get("listener"):
        yield f"Those values include the first layers of {text(listener['model'])}, which has a licence of its own."
    yield "## Licences of its data"
    yield "They are as the datasets' recipes state them, strictest first. They may limit the model's use."
    yield licence_table(summary["licences"])
    if data := summary["data"]:
        yield "## Training data"
        yield table(["Dataset", "Trained", "Samples", "Hours", "Sources"], map(_dataset, data))
    yield "## Using it"
    yield "`RUN` is the folder that holds this file:"
    is_personal = (summary["model"].get("speaker") or {}).get("source") == "enrolment"
    enhancing = f"noisemill enhance RUN noisy.wav{' --enrolment voice.wav' * is_personal} --out enhanced"
    yield code("sh", f"{enhancing}\nnoisemill evaluate RUN --data DATASET --out scores")
    if is_personal:
        yield "It keeps the voice of `voice.wav`, a few seconds of clean speech, and turns other talkers down."
    yield "## Limits"
    yield " ".join(_limits(summary["model"], summary["sampling"]))
    yield "This card holds no scores: measure it on held-out recordings of the kind that you will give it."


def _limits(model: Mapping[str, Any], sampling: Mapping[str, Any]) -> Iterator[Markdown]:
    vocoder, gives_gains = sampling.get("vocoder", "mel-gain"), model.get("band_split") is not None
    most = "most of all on audio unlike its training data"
    if not gives_gains:
        yield f"The model generates speech, so it can change words or a voice, {most}."
    elif vocoder == "mel-gain":
        yield "The model only turns parts of its input down, so it cannot make up words."
        yield f"It can remove faint speech along with the noise, {most}."
    else:
        yield f"The model only turns parts of a spectrogram down, but {text(vocoder)} makes the audio anew."
        yield f"So it can change words or a voice, {most}."
    if vocoder == "mel-gain":
        yield "Its vocoder filters the input, so it cannot restore what clipping, a codec or a band limit has removed."
    if (limit_db := sampling.get("max_attenuation_db")) is not None:
        yield f"By default it turns no sound down by more than {limit_db:g} dB, so some noise stays."


def _dataset(data: Mapping[str, Any]) -> list[Markdown]:
    counts = [f"{data['samples']:,}", f"{data['hours']:,.3f}"] if data["id"] else ["", ""]
    trained = "its starting weights" if data["is_inherited"] else "this run"
    sources = ", ".join(source["name"] for source in data["sources"])
    return [text(data["id"] or "unknown"), trained, *counts, text(sources)]
