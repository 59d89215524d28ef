"""Hours of generated speech, with noises and rooms, as files and as the chunks that a build renders of them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from random_checkpoints import RATE, make_clips

from noisemill.pipeline.encoders.embeddings import AudioToEmbed, EmbeddingKey
from noisemill.recipes.schema import Recipe

SHORTEST_S, LONGEST_S = 2, 12
FEWEST_SPEAKERS, CLIPS_PER_SPEAKER, NOISES, ROOMS = 8, 50, 20, 10
SPEAKER_CLIPS = 3  # In a sample's chunk: the anchor and two positives.


def draw_durations(seconds: float, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(SHORTEST_S, LONGEST_S, round(2 * seconds / (SHORTEST_S + LONGEST_S)))


def write_corpus(root: Path, seconds: float, embeddings: dict[str, Any]) -> Recipe:
    """Its recipe has the default splits, mix and groupings. Each clip is used once, so negatives cost the most."""
    durations, rng = draw_durations(seconds), np.random.default_rng(0)
    speakers = max(len(durations) // CLIPS_PER_SPEAKER, FEWEST_SPEAKERS)

    def write(path: str, audio: np.ndarray) -> None:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / path, audio, RATE, subtype="PCM_16")

    def write_speech(number: int) -> None:
        # Hiss that swells. Buzzes resemble each other far more than speech does, which slows the search for copies.
        rng, time_s = np.random.default_rng([1, number]), np.arange(round(durations[number] * RATE)) / RATE
        swell = np.sin(rng.uniform(3, 9) * time_s) ** 2
        write(f"speech/{number % speakers}/{number}.flac", swell * rng.normal(0, 0.05, len(time_s)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_speech, range(len(durations))))
    for number in range(NOISES):
        write(f"noise/{number}/noise.wav", rng.normal(0, 0.1, 30 * RATE))
    for number in range(ROOMS):
        tail = rng.normal(0, 0.05, RATE // 2) * np.exp(-np.arange(RATE // 2) / rng.uniform(500, 1200))
        write(f"rir/{number}/room.wav", np.concatenate([np.zeros(40), [0.9], tail]))
    roles = ("speech", "noise", "rir")
    sources = [{"name": role, "role": role, "corpus": "folder", "path": str(root / role)} for role in roles]
    return Recipe.model_validate({"sources": sources, "embeddings": embeddings, "quality": None})


def make_chunks(count: int, chunk_seconds: float, speaker_clips: int = SPEAKER_CLIPS) -> list[AudioToEmbed]:
    """Each holds clips of like length, as in a build, where a shard is sorted and cut into about four chunks."""
    sound = (np.concatenate(make_clips([LONGEST_S] * 8)) * 32768).astype(np.int16)
    rng = np.random.default_rng(0)
    chunks: list[AudioToEmbed] = []
    while len(chunks) < count:
        durations = np.sort(draw_durations(4 * chunk_seconds, len(chunks)))
        for chunk_durations in np.split(durations, np.cumsum(durations).searchsorted(chunk_seconds * np.arange(1, 4))):
            jobs: AudioToEmbed = {}
            chunks.append(jobs)
            for number, length in enumerate((chunk_durations * RATE).astype(int)):
                for copy, start in enumerate(rng.integers(len(sound) - length, size=max(speaker_clips, 1))):
                    kinds = ["semantic"] * (copy == 0) + ["speaker"] * (copy < speaker_clips)
                    pcm = sound[start : start + length]
                    jobs |= {EmbeddingKey(kind, f"{number}-{copy}"): pcm for kind in kinds}
    return chunks[:count]


def seconds_of(chunks: list[AudioToEmbed]) -> float:
    return sum(len(pcm) for jobs in chunks for job, pcm in jobs.items() if job.kind == "semantic") / RATE
