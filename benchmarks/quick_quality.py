"""Builds a real corpus, trains `quick` on it, and checks what the model does to speech that it never heard.

    python benchmarks/quick_quality.py CORPUS CAMPPLUS [--work DIR]

CORPUS holds recipe.yaml, and voicebank/{clean,noisy}/ with VoiceBank+DEMAND test pairs that the recipe does not use.
CAMPPLUS is a folder of CAM++ weights. It ties the voices, and embeds the enrolments that personal_quality.py needs.
With --work, what is finished there is not done again. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from noisemill.pipeline import build
from noisemill.training import enhance, evaluate, train
from noisemill.training.enhancer import Enhancer
from noisemill.training.evaluation.metrics.signals import si_sdr_db
from noisemill.training.evaluation.results import UNPROCESSED, Results

MOST_TRAINING_SECONDS = 1800
VOICEBANK_TARGETS = {"pesq": 2.7, "stoi": 0.94, "si_sdr": 17}
MOST_MOVED_DB = 0.3
SILENCES_S = {"0.1 s before": (0.1, 0), "1 s before": (1, 0), "1 s after": (0, 1)}
LONG_TEST_SPEAKERS, TRANSCRIBED_SAMPLES = 3, 110
CLEAN_PESQ, NOISE_ATTENUATION_DB = 4, 20
# The listener is a part of the last. Training used neither of the others.
RECOGNISERS = ("facebook/wav2vec2-base-960h", "openai/whisper-base", "openai/whisper-tiny")


def mean(results: Results, system: str, metric: str) -> float:
    """Over the first subset that has the metric, which is the whole."""
    return next(row.mean for row in results.summary if (row.system, row.metric) == (system, metric) and row.mean)


def report(what: str, measured: float, target: str, is_met: bool) -> bool:
    print(f"{what:48}{measured:9.3f}   {target}{'' if is_met else '   MISSED'}", flush=True)
    return is_met


def report_training(run: Path) -> bool:
    seconds = json.loads((run / "log.jsonl").read_text().splitlines()[-1])["seconds"]
    return report("Training, seconds", seconds, f"at most {MOST_TRAINING_SECONDS}", seconds <= MOST_TRAINING_SECONDS)


def recipe_changes(corpus: Path, campplus: Path) -> list[str]:
    """Speakers of many files stay out of the validation split, which one of them would outweigh."""
    long = sorted(f"read:{path.name}" for path in (corpus / "speech").iterdir() if len([*path.rglob("*.ogg")]) > 1)
    changes = {
        "splits.pin": {"test": long[:LONG_TEST_SPEAKERS], "train": long[LONG_TEST_SPEAKERS:]},
        "splits.fractions": {"train": 0.85, "valid": 0.04, "test": 0.11},
        "mix.max_seconds": 6,  # A speaker of one utterance then has a second segment to be enrolled by.
        "embeddings": {"semantic": None, "speaker": {"encoder": "campplus", "model": str(campplus)}},
        "groups": {"positives": 0, "negatives": 0, "enrolment_seconds": 5},
        "shards.remixable": True,
    }
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def moved_by_silence(model: Path, pairs: Path) -> np.ndarray:
    """For each of SILENCES_S, the mean size of the change in a file's SI-SDR."""
    enhancer, scores = Enhancer(model), []
    for path in sorted((pairs / "clean").iterdir()):
        (clean, rate), (noisy, _) = (soundfile.read(pairs / side / path.name) for side in ("clean", "noisy"))
        paddings = [(round(before * rate), round(after * rate)) for before, after in [(0, 0), *SILENCES_S.values()]]
        outputs = [enhancer.enhance(np.pad(noisy, padding), rate)[padding[0] :][: len(clean)] for padding in paddings]
        scores.append([si_sdr_db(clean, output) for output in outputs])
    return np.abs(np.array(scores)[:, 1:] - np.array(scores)[:, :1]).mean(axis=0)


def run(corpus: Path, campplus: Path, work: Path) -> bool:
    data, model, pairs, changes = work / "dataset", work / "run", corpus / "voicebank", recipe_changes(corpus, campplus)
    if not (data / "dataset.json").exists():
        build(corpus / "recipe.yaml", data, overrides=changes)
    train("quick", data, model)
    met = [report_training(model)]

    enhance(model, pairs / "noisy", enhanced := work / "enhanced")
    options: dict[str, Any] = {"clean": pairs / "clean", "noisy": pairs / "noisy", "estimates": f"quick={enhanced}"}
    scores = evaluate(out=work / "voicebank", metrics=list(VOICEBANK_TARGETS), **options)
    for metric, target in VOICEBANK_TARGETS.items():
        after, before = mean(scores, "quick", metric), mean(scores, UNPROCESSED, metric)
        met.append(report(f"VoiceBank {metric}, from {before:.3f}", after, f"at least {target}", after >= target))

    for name, moved in zip(SILENCES_S, moved_by_silence(model, pairs), strict=True):
        met.append(report(f"Silence {name} moves SI-SDR by", moved, f"under {MOST_MOVED_DB}", moved < MOST_MOVED_DB))

    for name in RECOGNISERS:
        options = {"metrics": "wer", "asr_model": name, "max_files": TRANSCRIBED_SAMPLES}
        scores = evaluate(f"quick={model}", data=data, out=work / "words" / name, **options)
        after, before = mean(scores, "quick", "wer"), mean(scores, UNPROCESSED, "wer")
        met.append(report(f"WER, {name}", after, f"at most the input's {before:.3f}", after <= before))

    def score_alone(kind: str, metric: str, **sampling: Any) -> float:
        """On the same test split, with all its samples of one kind."""
        only = f"splits.mix={{test: {{{kind}_probability: 1}}}}"
        build(corpus / "recipe.yaml", folder := work / kind, overrides=[*changes, only], reuse=data)
        results = evaluate(f"quick={model}", data=folder, out=work / f"{kind}-scores", metrics=metric, **sampling)
        return mean(results, "quick", metric)

    after = score_alone("clean", "pesq")
    met.append(report("Clean speech, PESQ", after, f"above {CLEAN_PESQ}", after > CLEAN_PESQ))
    after = score_alone("noise_only", "attenuation", max_attenuation_db=None)
    met.append(report("Noise alone, dB down", after, f"at least {NOISE_ATTENUATION_DB}", after >= NOISE_ATTENUATION_DB))
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("campplus", type=Path)
    parser.add_argument("--work", type=Path, help="keep the dataset, run and scores here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not run(arguments.corpus.resolve(), arguments.campplus.resolve(), arguments.work or Path(scratch)))


if __name__ == "__main__":
    main()
