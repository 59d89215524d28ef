"""The part of loader_speed.py that measures fresh mixtures: beside Lhotse's on-the-fly mixing, and on a second core.

Lhotse is spared all that it can be. Its sources are 16-bit WAV at the dataset's rate, so it neither decodes nor
resamples. It is handed noisemill's draws, reads dry speech once, and checks and describes nothing.

    python benchmarks/remix_speed.py [--rate 48000] [--talkers]

That runs only the comparison with Lhotse. With --talkers every sample has a competing talker. Lhotse is told where in
its segment the talker has speech, and cuts off its reverberation where it stops.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
import torch
from lhotse import MonoCut, Recording
from lhotse.cut import Cut
from lhotse.dataset.collation import collate_vectors
from plain_corpus import RATE, mixing_recipe
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from noisemill.manifests.clips import Clip
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.remixing.remixer import Remixer
from noisemill.pipeline.executor.ray_executor import local_executor
from noisemill.pipeline.samples.planned import PlannedSample
from noisemill.pipeline.samples.talkers import Talker, read_talker
from noisemill.training import ShardLoader

ROUNDS, COPIES, EPOCHS_ON_TWO_CORES = 3, 2, 4
OVER_LHOTSE, FROM_A_SECOND_CORE, LEAST_CORRELATION = 2.0, 1.7, 0.99
# Files, and their seconds. There are more rooms than a process keeps, and no noise has to be looped.
CORPUS = {"speech": (240, 1, 12), "noise": (40, 15, 30), "rir": (400, 0.3, 1)}
CASES = {"Whole samples": None, "Crops of 2 s": 2.0}
HEADING = f"{'Fresh mixtures per CPU second':44}{'Lhotse':>12}{'ShardLoader':>13}{'ratio':>7}{'least correlation':>19}"


def build_remixable(root: Path, rate: int = RATE, has_talkers: bool = False) -> Dataset:
    rng = np.random.default_rng(0)
    for role, (count, shortest, longest) in CORPUS.items():
        for number in range(count):
            audio = rng.normal(0, 0.1, int(rng.uniform(shortest, longest) * rate))
            if role == "rir":
                audio *= np.geomspace(0.3, 3e-4, len(audio))
                audio[0] = 0.9
            group, position = divmod(number, 2 if has_talkers and role == "rir" else 1)
            (folder := root / role / str(group)).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / f"{'ab'[position]}.wav", audio, rate, subtype="PCM_16")
    splits = {"fractions": {"train": 1}, "find_copies": False, "voices": None}
    mix = {"copies": COPIES, "talker_probability": float(has_talkers)}
    recipe = mixing_recipe(root, sample_rate=rate, splits=splits, mix=mix, shards={"remixable": True})
    with local_executor(2, Progress(disable=True)) as executor:
        return build_dataset(recipe, root / "dataset", executor)[0]


def talker_offsets(plans: Sequence[PlannedSample]) -> dict[str, int]:
    """By key. noisemill finds them as it renders."""
    talkers = ((plan, plan.mixture.talker) for plan in plans if plan.mixture and plan.mixture.talker)
    return {plan.key: read_talker(talker, plan.num_samples)[1] for plan, talker in talkers}


def add_talker(mixed: Cut, talker: Talker, voice: MonoCut, rir: Recording | None) -> Cut:
    start_s = talker.start / talker.clip.sample_rate
    return mixed.mix(voice.reverb_rir(rir) if rir else voice, offset_other_by=start_s, snr=talker.level_db)


def with_lhotse(
    plans: Sequence[PlannedSample], recordings: dict[str, Recording], offsets: dict[str, int]
) -> tuple[torch.Tensor, torch.Tensor]:
    """A batch's inputs and targets."""

    def cut(clip: Clip, offset: int, num_samples: int) -> MonoCut:
        rate = clip.sample_rate
        return MonoCut(clip.name, (clip.start + offset) / rate, num_samples / rate, 0, recording=recordings[clip.name])

    inputs, targets = [], []
    for plan in plans:
        drawn, length = plan.mixture, plan.speech.num_samples
        assert drawn and drawn.noise
        speech, noise = cut(plan.speech, 0, length), cut(drawn.noise, drawn.noise_offset, length)
        heard = speech.reverb_rir(recordings[drawn.rir.name]) if drawn.rir else speech
        mixed = heard.mix(noise, snr=drawn.snr_db)
        if talker := drawn.talker:
            voice = cut(talker.clip, offsets[plan.key], talker.num_samples)
            mixed = add_talker(mixed, talker, voice, recordings[talker.rir.name] if talker.rir else None)
        tracks = [track.ravel() for track in mixed.load_audio(mixed=False)]
        noisy, clean = sum(tracks[1:], tracks[0]), speech.load_audio()[0] if drawn.rir else tracks[0]
        gain = min(10 ** (drawn.level_dbfs / 20) / float(noisy @ noisy / length) ** 0.5, 0.99 / np.abs(noisy).max())
        inputs.append(torch.from_numpy(gain * noisy))
        targets.append(torch.from_numpy(gain * clean))
    return collate_vectors(inputs, padding_value=0), collate_vectors(targets, padding_value=0)


def samples_per_second(
    readers: Sequence[Callable[[], int]], clock: Callable[[], float] = time.process_time
) -> np.ndarray:
    """Each reader returns how many samples it read. They take turns."""
    rates = np.zeros((ROUNDS, len(readers)))
    for attempt, side in np.ndindex(rates.shape):
        started = clock()
        rates[attempt, side] = readers[side]() / (clock() - started)
    return np.median(rates, axis=0)


def epochs(loader: ShardLoader, count: int = 1) -> Callable[[], int]:
    return lambda: sum(len(batch.keys) for _ in range(count) for batch in loader)


def compare_with_lhotse(name: str, dataset: Dataset, crop_seconds: float | None) -> bool:
    root = Path(str(dataset.folder)).parent
    recordings = {path.relative_to(root).as_posix(): Recording.from_file(path) for path in root.glob("*/*/[ab].wav")}
    loader = ShardLoader(dataset.folder, "train", remix=True, crop_seconds=crop_seconds)
    remixer = Remixer(
        dataset, "train", loader.seed, {}, round(crop_seconds * dataset.sample_rate) if crop_seconds else None
    )
    rows, batches, correlation = {key: row for row, key in enumerate(remixer.keys.to_pylist())}, [], 1.0
    offsets: dict[str, int] = {}
    for batch in loader:
        batches.append(plans := [remixer.plan(rows[key], 0)[0] for key in batch.keys])
        offsets |= talker_offsets(plans)
        # Only noisemill lets a talker's room ring on.
        is_alike = torch.tensor([not (plan.mixture and plan.mixture.talker and plan.mixture.rir) for plan in plans])
        for ours, theirs in zip((batch.noisy, batch.clean), with_lhotse(plans, recordings, offsets), strict=True):
            assert ours is not None
            cosines = torch.cosine_similarity(ours[:, : theirs.shape[1]], theirs)
            correlation = min(correlation, *cosines[is_alike].tolist(), 1.0)

    def lhotse_epoch() -> int:
        return sum(len(with_lhotse(plans, recordings, offsets)[0]) for plans in batches)

    lhotse, ours = samples_per_second([lhotse_epoch, epochs(loader)])
    print(f"{name:44}{lhotse:12.0f}{ours:13.0f}{ours / lhotse:7.2f}{correlation:19.4f}")
    return bool(ours >= OVER_LHOTSE * lhotse and correlation >= LEAST_CORRELATION)


def compare_cores(name: str, dataset: Dataset, crop_seconds: float | None) -> bool:
    """Against no workers, since one worker and the process that takes its batches already use two cores."""
    loaders = [ShardLoader(dataset.folder, "train", 120, 0, n, remix=True, crop_seconds=crop_seconds) for n in (0, 2)]
    epochs(loaders[1])()  # To start the workers.
    one, two = samples_per_second([epochs(loader, EPOCHS_ON_TWO_CORES) for loader in loaders], time.perf_counter)
    print(f"{name:44}{one:12.0f}{two:13.0f}{two / one:7.2f}")
    return bool(two >= FROM_A_SECOND_CORE * one)


def compare_remixing(root: Path) -> Iterator[bool]:
    """Whether each target is met."""
    dataset = build_remixable(root)
    print(HEADING)
    yield from (compare_with_lhotse(name, dataset, crop_seconds) for name, crop_seconds in CASES.items())
    print(f"{'Fresh mixtures per second':44}{'no workers':>12}{'two workers':>13}{'ratio':>7}")
    yield from (compare_cores(name, dataset, crop_seconds) for name, crop_seconds in CASES.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=RATE)
    parser.add_argument("--talkers", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        remixable = build_remixable(Path(folder), arguments.rate, arguments.talkers)
        print(HEADING)
        holds = [compare_with_lhotse(name, remixable, crop_seconds) for name, crop_seconds in CASES.items()]
    sys.exit(not all(holds))
