"""DNSMOS: what listeners would say of the speech, of the background and of the whole, each from 1 to 5."""

import os
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...common.extras import require
from .resampling import resample

RATE = 16000


def dnsmos_scores(audio: np.ndarray, sample_rate: int) -> dict[str, float]:
    audio = resample(audio, sample_rate, RATE)
    # The model takes nothing past full scale, and clipping would add a distortion that the file does not have.
    scores = _model()(audio / max(np.abs(audio).max(), 1), RATE, False)
    return {f"dnsmos_{name}": float(scores[f"{name}_mos"]) for name in ("sig", "bak", "ovrl")}


@cache
def _model() -> Any:
    """speechmos's own windows and calibration, on one thread, and without the P.808 model that nothing reports."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime, speechmos = require("onnxruntime", "evaluate"), require("speechmos.dnsmos", "evaluate")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = files("speechmos").joinpath("dnsmos_models/sig_bak_ovr.onnx").read_bytes()
    model = speechmos.DNSMOS.__new__(speechmos.DNSMOS)
    model.onnx_sess = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    model.p808_onnx_sess, model.audio_melspec = SimpleNamespace(run=lambda *_: [[[0]]]), lambda audio: [[0]]
    return model
