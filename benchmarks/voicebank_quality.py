"""Builds real audio, trains a small model on it, and scores VoiceBank+DEMAND test pairs that it never saw.

    python benchmarks/voicebank_quality.py AUDIO [--config hfmse-small] [--work DIR] [--run RUN] [--set KEY=VALUE ...]

AUDIO holds speech/, noise/, rir/ and voicebank_demand/{clean,noisy}_testset_wav/. The exit status is 1 if
32 solver steps miss the targets.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pesq import pesq
from pystoi import stoi

from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.dataset.provenance.holdings import entries_of
from noisemill.training.evaluation.metrics.signals import si_sdr_db
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.trained_on import trained_on

RATE = 16000
MIN_PESQ, MIN_STOI = 1.75, 0.84
SAMPLERS = {
    "as configured": [],
    "32 steps": ["--steps", "32"],
    "1 step": ["--steps", "1"],
    "32 Euler steps": ["--steps", "32", "--solver", "euler"],
    "32 Euler, temperature 1": ["--steps", "32", "--solver", "euler", "--temperature", "1"],
    "Griffin-Lim": ["--vocoder", "griffin-lim"],
}
GUIDED_SAMPLERS = {"guidance 1": ["--guidance", "1"]}


def noisemill(*arguments: object) -> float:
    """Runs the command as a user would, and returns its seconds."""
    started = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("noisemill"), *map(str, arguments)], check=True)
    return time.monotonic() - started


def score(references: Path, estimates: Path) -> np.ndarray:
    """Mean wide-band PESQ, STOI and SI-SDR."""
    scores = []
    for path in sorted(references.glob("*.wav")):
        clean, estimate = (read_whole(str(file), RATE)[0] for file in (path, estimates / path.name))
        scores.append([pesq(RATE, clean, estimate, "wb"), stoi(clean, estimate, RATE), si_sdr_db(clean, estimate)])
    return np.mean(scores, axis=0)


def train(audio: Path, work: Path, config: str, overrides: list[str]) -> Path:
    settings, data, model = load_config(config, overrides).model, work / "dataset", work / "run"
    recipe = [f"root={json.dumps(str(audio))}", "mix.copies=10", f"sample_rate={settings.mel.sample_rate}"]
    recipe += [f"embeddings.{kind}=null" for kind in ("semantic", "speaker") if kind not in settings.embeddings]
    noisemill("build", "folders", "--out", data, *(f"--set={key}" for key in recipe))
    seconds = noisemill("train", config, "--data", data, "--out", model, *(f"--set={o}" for o in overrides))
    print(f"Training took {seconds:.0f} s.")
    return model


def run(audio: Path, work: Path, config: str, overrides: list[str], model: Path | None) -> bool:
    settings = load_config(config, overrides)
    clean, noisy = (audio / "voicebank_demand" / f"{kind}_testset_wav" for kind in ("clean", "noisy"))
    test_speakers = {path.name.partition("_")[0] for path in clean.glob("*.wav")}
    if not test_speakers:
        sys.exit(f"{clean} holds no WAV files.")
    model = model or train(audio, work, config, overrides)
    recordings = (recording for part in trained_on(model) for recording in entries_of(part.table))
    if not (heard := [recording.name for recording in recordings if recording.name and "train" in recording.splits]):
        sys.exit(f"{model} has no record of the files that it trained on, so a leak cannot be ruled out.")
    if leaked := [speaker for speaker in test_speakers if any(speaker in name for name in heard)]:
        sys.exit(f"{model} trained on the test speaker {leaked[0]}. Remove it from {audio / 'speech'}.")

    # A run that was given may record other sampling. Of an option that comes twice, the last holds.
    configured = [f"--{key}={getattr(settings.sampling, key)}" for key in ("steps", "solver", "guidance")]
    samplers = SAMPLERS | (GUIDED_SAMPLERS if settings.model.guidance else {})
    rows = {"input": score(clean, noisy)}
    for number, (name, options) in enumerate(samplers.items()):
        noisemill("enhance", model, noisy, "--out", work / f"enhanced-{number}", *configured, *options)
        rows[name] = score(clean, work / f"enhanced-{number}")
    print(f"\n{'':26}{'PESQ':>6}{'STOI':>8}{'SI-SDR':>8}")
    for name, (quality, intelligibility, ratio_db) in rows.items():
        print(f"{name:26}{quality:6.2f}{intelligibility:8.3f}{ratio_db:8.1f}")
    return bool(rows["32 steps"][0] >= MIN_PESQ and rows["32 steps"][1] >= MIN_STOI)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--config", default="ss-fmse-small", help="a shipped name or a file")
    parser.add_argument("--work", type=Path, help="keep the dataset, run and audio here")
    parser.add_argument("--run", type=Path, help="score this run, with the config's sampling, and train none")
    parser.add_argument("--set", action="append", default=[], help="override a key of the training config")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        if not run(arguments.audio.resolve(), work, arguments.config, arguments.set, arguments.run):
            sys.exit(f"Below the targets: PESQ {MIN_PESQ} and STOI {MIN_STOI} at 32 steps.")


if __name__ == "__main__":
    main()
