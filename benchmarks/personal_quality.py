"""Trains `personal` from a run of `quick`, and checks that it keeps the enrolled voice of speakers whom it never heard.

    python benchmarks/personal_quality.py WORK

WORK is the --work folder of quick_quality.py. What is finished there is not done again. The exit status is 1 if a
target is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from quick_quality import report, report_training
from scipy.signal import butter, sosfilt

from noisemill.manifests.audio.resampling import resample
from noisemill.pipeline import Dataset
from noisemill.pipeline.samples.lossy_codecs import transcode
from noisemill.training import ShardLoader, train
from noisemill.training.enhancer import Enhancer
from noisemill.training.evaluation.metrics.signals import si_sdr_db

LEAST_GAIN_DB, MOST_LOSS_DB = 5, 1
ALONE = {"snr_db": [10, 20], "reverb_probability": 0}
WITH_TALKER = ALONE | {"talker_probability": 1, "talker_db": [-5, 5], "talker_share": 1}


def mixtures(data: Path, mix: dict[str, Any]) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
    """One of each segment of the test split that has an enrolment."""
    fields = ["noisy", "clean", "talker", "enrolment"]
    for batch in ShardLoader(data, "test", remix=True, mix=mix, fields=[*fields, "json"], batch_samples=1):
        assert batch.metadata
        yield {field: getattr(batch, field)[0].numpy() for field in fields}, batch.metadata[0]


def mismatched(clip: np.ndarray, rate: int) -> dict[str, np.ndarray]:
    """An enrolment as other devices might record it."""
    return {
        "at 8 kHz": resample(resample(clip, rate, 8000), 8000, rate),
        "above 300 Hz": sosfilt(butter(2, 300, "highpass", fs=rate, output="sos"), clip),
        "by GSM": transcode(clip, rate, "gsm", None),
    }


def run(work: Path) -> bool:
    train("personal", data := work / "dataset", work / "personal", init_from=work / "run")
    dataset, quick, personal = Dataset(data), Enhancer(work / "run"), Enhancer(work / "personal")
    scores: defaultdict[str, list[float]] = defaultdict(list)
    rate = dataset.sample_rate

    def keeping(enrolment: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        personal.enrol(enrolment, rate)
        return personal.enhance(noisy, rate)

    for kind, mix in (("alone", ALONE), ("talker", WITH_TALKER)):
        for audio, sample in mixtures(data, mix):
            noisy, clean = audio["noisy"], audio["clean"]
            kept = keeping(audio["enrolment"], noisy)
            for system, output in (("input", noisy), ("quick", quick.enhance(noisy, rate)), ("personal", kept)):
                scores[f"{kind}: {system}"].append(si_sdr_db(clean, output))
            for device, clip in mismatched(audio["enrolment"], rate).items():
                scores[f"{kind}: personal, enrolled {device}"].append(si_sdr_db(clean, keeping(clip, noisy)))
            if kind == "alone":
                continue
            file = "its own" if sample["enrolment"]["path"] == sample["speech"]["path"] else "another"
            scores[f"talker: gain, enrolled by {file} file"].append(si_sdr_db(clean, kept) - si_sdr_db(clean, noisy))
            if len(theirs := dataset.sample(sample["talker"]["key"], ["enrolment"])["enrolment"]) >= rate:
                swapped = keeping(theirs, noisy)
                scores["swapped: against the speaker"].append(si_sdr_db(clean, swapped))
                scores["swapped: against the talker"].append(si_sdr_db(audio["talker"], swapped))
                scores["swapped: input against the talker"].append(si_sdr_db(audio["talker"], noisy))

    means = {name: float(np.mean(values)) for name, values in sorted(scores.items())}
    for name, mean in means.items():
        print(f"SI-SDR, {name:40}{mean:9.3f}   of {len(scores[name])}")
    gain, loss = means["talker: personal"] - means["talker: input"], means["alone: quick"] - means["alone: personal"]
    lead = means["swapped: against the talker"] - means["swapped: against the speaker"]
    met = [
        report_training(work / "personal"),
        report("With a talker, dB gained", gain, f"at least {LEAST_GAIN_DB}", gain >= LEAST_GAIN_DB),
        report(
            "With the talker's enrolment, dB nearer to it", lead, f"at least {LEAST_GAIN_DB}", lead >= LEAST_GAIN_DB
        ),
        report("Without a talker, dB below quick", loss, f"at most {MOST_LOSS_DB}", loss <= MOST_LOSS_DB),
    ]
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    sys.exit(not run(parser.parse_args().work))


if __name__ == "__main__":
    main()
