"""The rows of gpu.py for the encoders alone: Qwen2-Audio beside transformers, and what each option is worth."""

import gc
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from made_up_corpus import make_chunks, seconds_of
from random_checkpoints import RATE, write_campplus, write_encoders, write_qwen2_audio
from stock_encoders import CAMPPLUS_TOLERANCE, QWEN_TOLERANCE, largest_error, stock_campplus, stock_qwen2_audio

from noisemill.common.errors import UserError
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.pipeline.encoders.embeddings import CALLS_AT_ONCE, CHUNK_SECONDS, AudioToEmbed
from noisemill.pipeline.encoders.options import Options
from noisemill.pipeline.encoders.storage import as_floats
from noisemill.pipeline.samples.mixing import to_float
from noisemill.recipes.embeddings import Embeddings

REAL_TIME_TARGET, STOCK_TARGET = 1500, 2
STOCK_BATCHES = (8, 16, 32, 64)
CLIPS_PER_SAMPLE = 4  # That CAM++ hears: the anchor, two positives and the clean speech.
CLIPS_TO_COMPARE = 8
FP8_TOLERANCE = 0.35  # Each product errs by about 4%, and a random network damps none of it.
# By name, the keys of the semantic encoder.
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no speedups": {"speedups": []},
    "no compile": {"speedups": ["packed_attention"]},
    "uint8": {"storage": "uint8"},
    "fp8": {"precision": "fp8"},
}


def chunks_for(tiny: bool, count: int, speaker_clips: int) -> tuple[list[AudioToEmbed], list[AudioToEmbed]]:
    """Some to warm up with, and others to time. No two have the same lengths, as in a build."""
    chunks = make_chunks(*((4, 15) if tiny else (4 + count, CHUNK_SECONDS["cuda"])), speaker_clips)
    return (chunks[:1], chunks[1:]) if tiny else (chunks[:4], chunks[4:])


def real_time(embedder: Embedder, warm_up: list[AudioToEmbed], chunks: list[AudioToEmbed]) -> float:
    """As a build's actor calls it: from 16-bit audio to the stored type, on the host."""
    with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        for round_chunks in (warm_up, chunks):
            started = time.perf_counter()
            list(pool.map(lambda jobs: len(embedder.embed_all(jobs, RATE)), round_chunks))
    return seconds_of(chunks) / (time.perf_counter() - started)


def clips_of(chunks: Sequence[AudioToEmbed], kind: str) -> list[np.ndarray]:
    return [to_float(pcm) for jobs in chunks for job, pcm in jobs.items() if job.kind == kind]


def error_of(embedder: Embedder, jobs: AudioToEmbed, kind: str, expected: Sequence[np.ndarray]) -> float:
    """Of the chunk's first clips, embedded with the rest of it."""
    ours = [as_floats(stored) for job, stored in embedder.embed_all(jobs, RATE).items() if job.kind == kind]
    return largest_error(ours[: len(expected)], expected)


def load(embeddings: dict[str, Any], device: torch.device) -> Embedder:
    release()
    torch.set_num_threads(1)  # As a build's actor has.
    return Embedder(Embeddings.model_validate(embeddings).chosen, device, is_build=True)


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def qwen2_audio(device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    folder = write_qwen2_audio(scratch, tiny, device)
    warm_up, chunks = chunks_for(tiny, 24, speaker_clips=0)
    stock, stock_speeds = stock_qwen2_audio(folder, device), {}
    expected, clips = stock(clips_of(chunks[:1], "semantic")[:CLIPS_TO_COMPARE]), clips_of(chunks[:4], "semantic")
    for size in STOCK_BATCHES[: 1 if tiny else None]:
        try:
            stock(clips[:size], size)
            started = time.perf_counter()
            stock(clips, size)
        except torch.OutOfMemoryError:
            break
        stock_speeds[size] = seconds_of(chunks[:4]) / (time.perf_counter() - started)
    del stock
    embedder = load({"semantic": {"model": str(folder)}, "speaker": None}, device)
    speed, error = real_time(embedder, warm_up, chunks), error_of(embedder, chunks[0], "semantic", expected)
    ratio = speed / max(stock_speeds.values())
    return {
        "real_time": speed,
        "stock_real_time_by_batch": stock_speeds,
        "times_best_stock": ratio,
        "relative_error": error,
        "agrees": error <= QWEN_TOLERANCE,
        "meets_target": speed >= REAL_TIME_TARGET and ratio >= STOCK_TARGET,
    }


def encoder_options(device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """Both encoders with each, held against the libraries' own passes. One that fails does not stop the others."""
    warm_up, chunks = chunks_for(tiny, 12, CLIPS_PER_SAMPLE)
    stocks = {
        "semantic": partial(stock_qwen2_audio, write_qwen2_audio(scratch, tiny, device)),
        "speaker": partial(stock_campplus, write_campplus(scratch, tiny)),
    }
    expected = {
        kind: load_stock(device)(clips_of(chunks[:1], kind)[:CLIPS_TO_COMPARE]) for kind, load_stock in stocks.items()
    }

    def measure(embeddings: dict[str, Any]) -> dict[str, Any]:
        try:
            for choice in Embeddings.model_validate(embeddings).chosen.values():
                Options.of(choice, device).check(device)
        except UserError as error:
            return {"skipped": str(error)}
        embedder = load(embeddings, device)
        speed = real_time(embedder, warm_up, chunks)
        errors = {
            kind: error_of(embedder, chunks[0], kind, embeddings_of_stock)
            for kind, embeddings_of_stock in expected.items()
        }
        tolerance = FP8_TOLERANCE if embedder.encoders["semantic"].options.fp8 else QWEN_TOLERANCE
        agrees = errors["semantic"] <= tolerance and errors["speaker"] <= CAMPPLUS_TOLERANCE[device.type]
        first, second = (list(map(as_floats, embedder.embed_all(chunks[0], RATE).values())) for _ in range(2))
        repeats = all(map(np.array_equal, first, second))
        return {"real_time": speed, "relative_errors": errors, "repeats": repeats, "agrees": agrees and repeats}

    if tiny:  # Compiling for a CPU takes minutes.
        torch.compiler.set_stance("force_eager")
    figures, plain = {}, write_encoders(scratch, tiny, device)
    for name, keys in VARIANTS.items():
        try:
            figures[name] = measure(plain | {"semantic": plain["semantic"] | keys})
        except Exception as error:
            figures[name] = {"error": f"{type(error).__name__}: {error}", "agrees": False}
        print(f"  {name}: {figures[name]}", flush=True)
    return {**figures, "agrees": all(variant.get("agrees", True) for variant in figures.values())}
