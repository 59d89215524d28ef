"""Builds a real corpus, trains `quick` on it, and checks what the model does to speech that it never heard.

    python benchmarks/quick_quality.py CORPUS [--work DIR]

CORPUS holds recipe.yaml, and voicebank/{clean,noisy}/ with VoiceBank+DEMAND test pairs that the recipe does not use.
With --work, what is finished there is not done again. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from noisemill.pipeline import build
from noisemill.training import enhance, evaluate, train
from noisemill.training.evaluation.results import UNPROCESSED, Results

MOST_TRAINING_SECONDS = 1800
VOICEBANK_TARGETS = {"pesq": 2.55, "stoi": 0.93, "si_sdr": 16.5}
CLEAN_PESQ, NOISE_ATTENUATION_DB = 4, 20
# The listener is a part of the last. Training used neither of the others.
RECOGNISERS = ("facebook/wav2vec2-base-960h", "openai/whisper-base", "openai/whisper-tiny")
NO_EMBEDDINGS = ["embeddings.semantic=null", "embeddings.speaker=null"]


def mean(results: Results, system: str, metric: str) -> float:
    """Over the first subset that has the metric, which is the whole."""
    return next(row.mean for row in results.summary if (row.system, row.metric) == (system, metric) and row.mean)


def report(what: str, measured: float, target: str, is_met: bool) -> bool:
    print(f"{what:48}{measured:9.3f}   {target}{'' if is_met else '   MISSED'}", flush=True)
    return is_met


def run(corpus: Path, work: Path) -> bool:
    data, model, pairs = work / "dataset", work / "run", corpus / "voicebank"
    if not (data / "dataset.json").exists():
        build(corpus / "recipe.yaml", data, overrides=["shards.remixable=true"])
    train("quick", data, model)
    seconds = json.loads((model / "log.jsonl").read_text().splitlines()[-1])["seconds"]
    met = [report("Training, seconds", seconds, f"at most {MOST_TRAINING_SECONDS}", seconds <= MOST_TRAINING_SECONDS)]

    enhance(model, pairs / "noisy", enhanced := work / "enhanced")
    options: dict[str, Any] = {"clean": pairs / "clean", "noisy": pairs / "noisy", "estimates": f"quick={enhanced}"}
    scores = evaluate(out=work / "voicebank", metrics=list(VOICEBANK_TARGETS), **options)
    for metric, target in VOICEBANK_TARGETS.items():
        after, before = mean(scores, "quick", metric), mean(scores, UNPROCESSED, metric)
        met.append(report(f"VoiceBank {metric}, from {before:.3f}", after, f"at least {target}", after >= target))

    for name in RECOGNISERS:
        scores = evaluate(f"quick={model}", data=data, out=work / "words" / name, metrics="wer", asr_model=name)
        after, before = mean(scores, "quick", "wer"), mean(scores, UNPROCESSED, "wer")
        met.append(report(f"WER, {name}", after, f"at most the input's {before:.3f}", after <= before))

    def score_alone(kind: str, metric: str, **sampling: Any) -> float:
        """On the same test split, with all its samples of one kind."""
        only = f"splits.mix={{test: {{{kind}_probability: 1}}}}"
        build(corpus / "recipe.yaml", folder := work / kind, overrides=[only, *NO_EMBEDDINGS], reuse=data)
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
    parser.add_argument("--work", type=Path, help="keep the dataset, run and scores here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not run(arguments.corpus.resolve(), arguments.work or Path(scratch)))


if __name__ == "__main__":
    main()
