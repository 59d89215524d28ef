"""Exports a run, if it can be, and keeps the file only if it gives what the model gives."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from ...common.errors import UserError
from ...common.extras import require
from ...common.files import Location, without_credentials, write_bytes
from ...common.out_folders import check_writable, refuse_url
from ..enhancer.enrolment import NEEDS_ENROLMENT
from ..enhancer.waveforms import BLOCK_FRAMES, Enhancer, choose_sampling
from ..models.attenuation import input_share
from ..models.flow_model import ModelConfig
from ..models.sampling import SamplingConfig
from ..trainer.checkpoint import RunInfo

PRODUCER, PRODUCER_WITHIN_BYTES = "noisemill", 32
LEAST_AGREEMENT_DB = 50
# A result that is quieter than this share of the input's energy is held to the error that this one may have.
QUIETEST_RESULT = 1e-6


@dataclass(frozen=True)
class ExportedModel:
    sample_rate: int
    num_bytes: int
    agreement_db: float  # The least of any clip that was tried.


def export_model(
    run: Location,
    info: RunInfo,
    out: Location,
    enrolment: Location | None,
    models: Mapping[str, str],
    trust: Collection[str],
    changes: Mapping[str, Any],
) -> ExportedModel:
    name, rate = without_credentials(run), info.config.model.mel.sample_rate
    if reasons := list(_obstacles(info.config.model, choose_sampling(name, info, changes, trust))):
        raise UserError(f"{name} cannot be exported: {'; '.join(reasons)}. `quick` and `personal` can.")
    if info.config.model.is_personal and enrolment is None:
        raise UserError(NEEDS_ENROLMENT)
    _check_target(out)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when onnxruntime loads.
    onnx, onnxruntime, _ = (require(module, "onnx") for module in ("onnx", "onnxruntime", "onnxscript"))
    from .graph import make_graph

    enhancer = Enhancer(run, "cpu", models, trust=trust, enrolment=enrolment, **{**changes, "compile": False})
    graph = make_graph(enhancer)
    graph.producer_name, graph.producer_version = PRODUCER, version("noisemill")
    onnx.helper.set_model_props(graph, {"sample_rate": str(rate)})
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    agreements = []
    for audio in _trial_clips(enhancer):
        agreements.append(_agreement_db(enhancer, audio, session.run(None, {"audio": audio})[0]))
        if not agreements[-1] >= LEAST_AGREEMENT_DB:
            raise UserError(
                f"{name} cannot be exported: on a clip of {len(audio) / rate:.2f} s, the file agrees with the model "
                f"to {agreements[-1]:.0f} dB, and must to {LEAST_AGREEMENT_DB}. Nothing was written."
            )
    write_bytes(out, content)
    return ExportedModel(rate, len(content), min(agreements))


def _obstacles(model: ModelConfig, sampling: SamplingConfig) -> Iterator[str]:
    if not model.band_split:
        yield "its backbone is a transformer, and not the one-step band_split"
    if model.semantic:
        yield "it needs its semantic encoder for each recording"
    if model.speaker and not model.is_personal:
        yield "it needs its speaker encoder for each recording"
    if sampling.vocoder != "mel-gain":
        yield f"its vocoder is {sampling.vocoder}, and not mel-gain"
    elif model.band_split and sampling.noise_scale:
        yield f"it samples from random noise, at a temperature of {sampling.noise_scale:g} and not 0"
    if model.mel.style != "centred":
        yield f"its mel's style is {model.mel.style}, and not centred"


def _check_target(out: Location) -> None:
    refuse_url(out)
    if out.is_dir():
        raise UserError(f"{without_credentials(out)} is a folder. Give --out a file's name, such as model.onnx.")
    if out.exists():
        with out.open("rb") as file:
            if PRODUCER.encode() not in file.read(PRODUCER_WITHIN_BYTES):
                raise UserError(
                    f"{without_credentials(out)} is not an earlier export. Remove it, or choose another --out."
                )
    check_writable(out.parent)


def _trial_clips(enhancer: Enhancer) -> list[np.ndarray]:
    """A buzz in noise: as a moment, as a short clip, and over several windows and blocks with an offset and a mute."""
    rate = enhancer.mel_config.sample_rate
    longest_s = max(enhancer.info.window_seconds, BLOCK_FRAMES * enhancer.mel_config.hop / rate)
    time_s = np.arange(round((longest_s + 0.3) * rate)) / rate
    buzz = ((140 * time_s + 5 * np.sin(4 * time_s)) % 1 - 0.5) * np.sin(5 * time_s) ** 2
    audio = (0.3 * buzz + 0.01 * np.random.default_rng(0).standard_normal(len(buzz))).astype(np.float32)
    return [audio[: rate // 50], audio[: rate + 77], (audio + 0.02) * (abs(time_s - 1) > 0.4), 0 * audio[:rate]]


def _agreement_db(enhancer: Enhancer, audio: np.ndarray, result: np.ndarray) -> float:
    """The share of the input that a limit keeps is left out, since it would hide the network's errors."""
    expected = enhancer.enhance(audio, enhancer.mel_config.sample_rate).astype(np.float64)
    if result.shape != expected.shape:
        return -np.inf
    filtered, error = expected - input_share(enhancer.sampling.max_attenuation_db) * audio, result - expected
    with np.errstate(divide="ignore"):
        energy = max(filtered @ filtered, QUIETEST_RESULT * float(audio @ audio))
        return float(10 * np.log10(energy / (error @ error))) if error.any() else np.inf
