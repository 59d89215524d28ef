"""The measures that need no pretrained model of ours."""

import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...recipes.schema import SHORTEST_SECONDS
from .delays import align
from .metrics import SI_SDR_LIMIT_DB
from .pesq_pieces import wide_band_pesq
from .sounds import RATE, Measured, Unscorable, read, read_with_reference

# Vocoders and codecs round the length to whole frames.
LENGTH_SLACK_SAMPLES = 1024


def si_sdr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    clean, estimate = (audio.astype(np.float64) - audio.mean() for audio in (clean, estimate))
    target = clean * (estimate @ clean) / (clean @ clean)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio_db = 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))
    return float(np.clip(ratio_db, -SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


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


def compare(measure: str, reference: Path, path: Path, delay: float) -> Measured:
    try:
        clean, estimate = read_with_reference(reference, path)
        # A late system may add to the length, or lose the end.
        if min(abs(len(estimate) - len(clean) - added) for added in (0, delay)) > LENGTH_SLACK_SAMPLES:
            lasts = f"{len(estimate) / RATE:.2f} s, and its reference {len(clean) / RATE:.2f} s"
            raise Unscorable(f"the audio lasts {lasts}")
        return {measure: _value(measure, *align(clean, estimate, delay))}
    except Unscorable:
        # The system is at fault only if a perfect one would have a score.
        [clean] = read_with_reference(reference)
        try:
            _value(measure, clean, clean)
        except Unscorable as error:
            raise Unscorable(str(error), is_of_clip=True) from None
        raise


def _value(measure: str, clean: np.ndarray, estimate: np.ndarray) -> float:
    if len(clean) < SHORTEST_SECONDS * RATE / 2 or not np.isfinite(value := ALIGNED[measure](clean, estimate)):
        raise Unscorable("the score is not finite")
    return float(value)


def dnsmos(path: Path) -> Measured:
    audio = read(path)
    # The model takes nothing past full scale, and clipping would add a distortion that the file does not have.
    scores = _dnsmos_model()(audio / max(np.abs(audio).max(), 1), RATE, False)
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
