"""SECS with the real CAM++."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from noisemill.manifests.audio.reading import read_whole
from support import RATE, funasr_campplus, hiss, write


def test_secs_is_funasrs_cosine_and_follows_the_voice(real_campplus, real_audio, score_folders, tmp_path):
    def speech(speaker, take):
        return read_whole(str(sorted((real_audio / "speech" / speaker).glob("*.flac"))[take]), RATE)[0][: 3 * RATE]

    reference = speech("19", 1)
    audio = {
        "clean": reference,
        "noisy": reference + hiss(3) / 20,
        "same_voice": speech("19", 3),
        "stranger": speech("26", 1),
    }
    paths = {name: write(tmp_path / name / "a.wav", waveform) for name, waveform in audio.items()}
    folders = {name: path.parent for name, path in paths.items()}
    results = score_folders(
        **folders, metrics=("secs",), scoring={"secs_encoder": "campplus", "secs_model": str(real_campplus)}
    )
    scores = {row["system"]: row["value"] for row in pq.read_table(results.folder / "scores.parquet").to_pylist()}
    embed = funasr_campplus(real_campplus)
    target, *others = (embed(soundfile.read(path)[0]) for path in paths.values())
    cosines = others @ target / np.linalg.norm(others, axis=1) / np.linalg.norm(target)
    assert scores == pytest.approx(dict(zip(("unprocessed", "same_voice", "stranger"), cosines, strict=True)), abs=1e-4)
    assert min(scores["unprocessed"], scores["same_voice"]) > 0.5 > scores["stranger"]
