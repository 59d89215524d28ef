"""Reads audio for scoring, and takes the measures that need no pretrained model of ours."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import soundfile

from ...manifests.audio import read_whole
from ...manifests.decoding import DecodeError
from ...recipes.schema import SHORTEST_SECONDS

RATE = 16000
# Vocoders and codecs round the length to whole frames.
LENGTH_SLACK_SAMPLES = 1024
# A perfect estimate would otherwise make the mean infinite.
SI_SDR_LIMIT_DB = 100
# The ITU's code has room for 50 utterances, and overruns its arrays beyond that. Each takes 0.4 s or more with its
# pause, so a clip that could hold 50 gets a process of its own, and one that is likely to is not tried.
PESQ_SAFE_SECONDS, PESQ_MOST_SECONDS = 19, 60
PESQ_PROGRAM = (
    "import sys, numpy, pesq; pair = numpy.frombuffer(sys.stdin.buffer.read(), 'f4').reshape(2, -1); "
    f"print(pesq.pesq({RATE}, *pair, 'wb'))"
)


class Unscorable(Exception):
    """Why a measure has no value for a file."""


def read(path: Path, role: str = "audio", may_be_silent: bool = False) -> np.ndarray:
    try:
        audio, info = read_whole(str(path), RATE)
    except DecodeError as error:
        raise Unscorable(f"the {role} cannot be decoded: {error}") from None
    except soundfile.LibsndfileError as error:
        raise Unscorable(f"the {role} cannot be decoded: {error.error_string}") from None
    if len(audio) < SHORTEST_SECONDS * RATE:
        raise Unscorable(f"the {role} is shorter than {SHORTEST_SECONDS} s")
    if not np.isfinite(info.peak_to_peak):
        raise Unscorable(f"the {role} holds samples that are not finite")
    if not info.peak_to_peak and not may_be_silent:
        raise Unscorable(f"the {role} is silent")
    return audio


def attempt(measure: Callable[..., dict[str, Any]], arguments: tuple[Any, ...]) -> dict[str, Any]:
    try:
        return measure(*arguments)
    except Unscorable as error:
        return {"failure": str(error)}


def si_sdr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    clean, estimate = (audio.astype(np.float64) - audio.mean() for audio in (clean, estimate))
    target = clean * (estimate @ clean) / (clean @ clean)
    with np.errstate(divide="ignore"):
        ratio_db = 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))
    return float(np.clip(ratio_db, -SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


def wide_band_pesq(clean: np.ndarray, estimate: np.ndarray) -> float:
    import pesq

    if len(clean) > PESQ_MOST_SECONDS * RATE:
        raise Unscorable(f"PESQ cannot take more than {PESQ_MOST_SECONDS} s")
    if len(clean) > PESQ_SAFE_SECONDS * RATE:
        pair = np.array([clean, estimate], np.float32).tobytes()
        child = subprocess.run([sys.executable, "-P", "-c", PESQ_PROGRAM], input=pair, capture_output=True)
        if child.returncode:
            raise Unscorable("PESQ finds no speech, or more than 50 utterances")
        return float(child.stdout)
    try:
        return pesq.pesq(RATE, clean, estimate, "wb")
    except pesq.BufferTooShortError:
        raise Unscorable("PESQ needs 0.25 s") from None
    except (pesq.NoUtterancesError, ValueError):
        raise Unscorable("PESQ finds no speech") from None


def stoi(clean: np.ndarray, estimate: np.ndarray, extended: bool) -> float:
    import pystoi

    np.random.seed(0)  # ESTOI dithers from the global generator, which shows where the estimate has silent stretches.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # It would return 1e-5.
        try:
            return pystoi.stoi(clean, estimate, RATE, extended)
        except RuntimeWarning:
            raise Unscorable("STOI needs 0.4 s of speech") from None


ALIGNED: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "pesq": wide_band_pesq,
    "stoi": partial(stoi, extended=False),
    "estoi": partial(stoi, extended=True),
    "si_sdr": si_sdr_db,
}


def compare(measure: str, reference: Path, path: Path) -> dict[str, float]:
    clean, estimate = read(reference, "reference"), read(path)
    if abs(len(clean) - len(estimate)) > LENGTH_SLACK_SAMPLES:
        raise Unscorable(f"the audio lasts {len(estimate) / RATE:.2f} s, and its reference {len(clean) / RATE:.2f} s")
    length = min(len(clean), len(estimate))
    if not np.isfinite(value := ALIGNED[measure](clean[:length], estimate[:length])):
        raise Unscorable("the score is not finite")
    return {measure: float(value)}


def dnsmos(path: Path) -> dict[str, float]:
    scores = _dnsmos_model()(read(path).clip(-1, 1), RATE, False)
    return {f"dnsmos_{name}": float(scores[f"{name}_mos"]) for name in ("sig", "bak", "ovrl")}


@cache
def _dnsmos_model() -> Any:
    """speechmos's own windows and calibration, on one thread, and without the P.808 model that no metric reports."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from speechmos.dnsmos import DNSMOS

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = files("speechmos").joinpath("dnsmos_models/sig_bak_ovr.onnx").read_bytes()
    model = DNSMOS.__new__(DNSMOS)
    model.onnx_sess = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    model.p808_onnx_sess, model.audio_melspec = SimpleNamespace(run=lambda *_: [[[0]]]), lambda audio: [[0]]
    return model
