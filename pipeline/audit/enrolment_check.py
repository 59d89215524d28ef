"""Checks that a sample's enrolment is what its JSON says: other speech of its own speaker."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.signal import fftconvolve

from ..dataset.storage.shards import NO_ENROLMENT
from ..encoders.embeddings import audio_hash

COMPARED_RATE = 8000
# Around 1 kHz. Hum below that is alike in any two recordings, and above it a part of a sample's lag would matter.
BAND_PASS = np.array([1, 4, 5, 0, -5, -4, -1], np.float32) / 16
# The stretch that both hold must have this length, and this share of the energy of one of them.
SHORTEST_REPEAT_S, LEAST_ENERGY = 0.5, 0.1
LEAST_CORRELATION = 0.8


def find_enrolment_fault(metadata: Mapping[str, Any], pcm: np.ndarray, clean: np.ndarray) -> str | None:
    rate, speech = metadata["sample_rate"], metadata["speech"]
    if (enrolment := metadata.get("enrolment")) is None:
        return None if np.array_equal(pcm, NO_ENROLMENT) else "it holds an enrolment that its JSON does not describe"
    if metadata["speaker"] not in (None, enrolment["speaker"]):
        return f"its enrolment is of {enrolment['speaker']}, and it is of {metadata['speaker']}"
    is_same_file = all(enrolment[name] == speech[name] for name in ("source", "path"))
    if is_same_file or enrolment["content"] == speech["content"]:
        speech_s = speech.get("duration_s", metadata["num_samples"] / rate)
        end_s = min(speech["offset_s"] + speech_s, enrolment["offset_s"] + enrolment["duration_s"])
        if end_s - max(speech["offset_s"], enrolment["offset_s"]) > 0.5 / rate:
            return f"its enrolment repeats its target: both have the same stretch of {speech['path']}"
    if repeats(pcm, clean, rate):
        return f"its enrolment, from {enrolment['path']}, repeats the audio of its target, from {speech['path']}"
    if len(pcm) != round(enrolment["duration_s"] * rate) or audio_hash(pcm, rate) != enrolment["audio_hash"]:
        return "its enrolment is not the audio that its JSON describes"
    return None if pcm.any() else "its enrolment is silent"


def repeats(first: np.ndarray, second: np.ndarray, sample_rate: int) -> bool:
    """Whether, at some lag, the two are one waveform wherever they overlap."""
    step = max(sample_rate // COMPARED_RATE, 1)
    first, second = (_pooled(audio, step) for audio in (first, second))
    lags = np.arange(1 - len(second), len(first))
    starts, ends = lags.clip(min=0), (lags + len(second)).clip(max=len(first))
    sums = [np.concatenate([[0], np.cumsum(np.square(audio), dtype=np.float64)]) for audio in (first, second)]
    ours, theirs = sums[0][ends] - sums[0][starts], sums[1][ends - lags] - sums[1][starts - lags]
    is_enough = (ours > LEAST_ENERGY * sums[0][-1]) | (theirs > LEAST_ENERGY * sums[1][-1])
    is_enough &= (ends - starts >= SHORTEST_REPEAT_S * sample_rate / step) & (np.minimum(ours, theirs) > ends - starts)
    products = fftconvolve(first, second[::-1])
    return bool((is_enough & (np.square(products, dtype=np.float64) > LEAST_CORRELATION**2 * ours * theirs)).any())


def _pooled(pcm: np.ndarray, step: int) -> np.ndarray:
    pooled = pcm[: len(pcm) // step * step].astype(np.float32).reshape(-1, step) @ np.ones(step, np.float32)
    return np.convolve(pooled, BAND_PASS, "same")
