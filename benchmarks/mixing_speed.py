"""Mixing to a FLAC shard on one core: noisemill, plain Lhotse and audiomentations, on the same draws.

    python benchmarks/mixing_speed.py AUDIO [--rate 48000] [--talkers]

AUDIO holds speech/, noise/ and rir/. noisemill's time includes planning, checksums and fsync; the others are handed
their draws, and write with webdataset. The exit status is 1 if a target is missed or the outputs disagree.

With --talkers every sample has a competing talker, which audiomentations cannot place. Lhotse is told where in its
segment the talker has speech, and cuts off its reverberation where it stops.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
import torch
import webdataset
from audiomentations import AddBackgroundNoise, ApplyImpulseResponse
from lhotse import MonoCut, Recording
from plain_corpus import RATE, mixing_recipe, write_plain_corpus
from remix_speed import add_talker, talker_offsets
from threadpoolctl import threadpool_limits

from noisemill.common.mapping import map_here
from noisemill.manifests.clips import Clip
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.building.sources.clip_store import ClipStore
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources
from noisemill.pipeline.building.writing.rendered import render_sample
from noisemill.pipeline.dataset.storage.shards import write_shard
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.pipeline.samples.planned import PlannedSample
from noisemill.recipes.corpora.base import Workspace

TARGETS = {"Lhotse": 1.5, "audiomentations": 1.1}
COPIES, ROUNDS = 4, 5
Mixtures = Iterator[tuple[np.ndarray, np.ndarray]]


def with_lhotse(plans: Sequence[PlannedSample], recordings: dict[str, Recording], offsets: dict[str, int]) -> Mixtures:
    def cut(clip: Clip, offset: int, num_samples: int) -> MonoCut:
        start_s = (clip.start + offset) / clip.sample_rate
        return MonoCut(clip.name, start_s, num_samples / clip.sample_rate, 0, recording=recordings[clip.location])

    for plan in plans:
        drawn = plan.mixture
        assert drawn
        heard = clean = cut(plan.speech, 0, plan.speech.num_samples)
        if drawn.rir:
            heard = clean.reverb_rir(recordings[drawn.rir.location])
        length = min(plan.speech.num_samples, drawn.noise.num_samples - drawn.noise_offset)
        noisy = heard.mix(cut(drawn.noise, drawn.noise_offset, length), snr=drawn.snr_db)
        if talker := drawn.talker:
            rir = recordings[talker.rir.location] if talker.rir else None
            noisy = add_talker(noisy, talker, cut(talker.clip, offsets[plan.key], talker.num_samples), rir)
        yield noisy.load_audio()[0], clean.load_audio()[0]


def with_audiomentations(
    plans: Sequence[PlannedSample], noise: AddBackgroundNoise, room: ApplyImpulseResponse
) -> Mixtures:
    for plan in plans:
        drawn = plan.mixture
        assert drawn
        speech, rate = plan.speech, plan.speech.sample_rate
        heard = clean = soundfile.read(speech.location, speech.num_samples, speech.start, dtype="float32")[0]
        if drawn.rir:
            room.parameters = {"should_apply": True, "ir_file_path": drawn.rir.location}
            heard = room(clean, rate)
        where = {"noise_file_path": drawn.noise.location, "offset": (drawn.noise_offset + 0.01) / rate}
        noise.parameters = {"should_apply": True, "snr_db": drawn.snr_db, "duration": speech.duration_s, **where}
        yield noise(heard, rate), clean


def write_with_webdataset(path: Path, plans: Sequence[PlannedSample], mixtures: Mixtures) -> None:
    with webdataset.TarWriter(str(path), encoder=False) as writer:
        for plan, (noisy, clean) in zip(plans, mixtures, strict=True):
            drawn = plan.mixture
            assert drawn
            gain = min(10 ** (drawn.level_dbfs / 20) / np.sqrt(np.mean(noisy**2)), 0.99 / np.abs(noisy).max())
            sample = {"__key__": plan.key, "json": json.dumps({"snr_db": drawn.snr_db}).encode()}
            for name, audio in (("noisy", noisy), ("clean", clean)):
                soundfile.write(
                    buffer := io.BytesIO(), gain * audio, plan.speech.sample_rate, format="FLAC", subtype="PCM_16"
                )
                sample[f"{name}.flac"] = buffer.getvalue()
            writer.write(sample)


def least_correlation(ours: Path, theirs: Path, plans: Sequence[PlannedSample]) -> float:
    """Over the samples without a room or a looped noise, for which all three follow one rule."""
    shards = (webdataset.WebDataset(str(path), shardshuffle=False) for path in (ours, theirs))
    return min(
        np.corrcoef(*(soundfile.read(io.BytesIO(sample["noisy.flac"]))[0] for sample in samples))[0, 1]
        for plan, *samples in zip(plans, *shards, strict=True)
        if (drawn := plan.mixture) and not drawn.rir and drawn.noise.num_samples >= plan.speech.num_samples
    )


def compare(audio: Path, work: Path, rate: int, has_talkers: bool) -> bool:
    write_plain_corpus(audio, work, rate=rate)
    mix = {"copies": COPIES, "talker_probability": float(has_talkers)}
    splits = {"fractions": {"train": 1}, "find_copies": False}
    recipe = mixing_recipe(work, sample_rate=rate, splits=splits, mix=mix, shards={"samples": 10**6})
    scan = scan_sources(list_sources(recipe, Workspace(0, rate, work, map_here)), recipe, map_here)
    planner = SplitPlanner(make_splits(scan.clips, recipe).splits[0], recipe)
    plans = planner.plan(planner.shards()[0])
    recordings = {clip.location: Recording.from_file(clip.location) for clips in scan.clips.values() for clip in clips}
    noise, room = AddBackgroundNoise(work / "noise", p=1), ApplyImpulseResponse(work / "rir", p=1)
    noise.freeze_parameters()
    room.freeze_parameters()

    def ours(path: Path) -> None:
        planned = planner.plan(planner.shards()[0])
        for plan in planned:
            plan.checksum()
        for clip in (clips := [clip for plan in planned for clip in plan.clips()]):
            clip.scanned.stored = None  # Each round pays for its store, as a build does.
        ClipStore(Path(tempfile.mkdtemp(dir=work)), map_here).fill(clips)
        write_shard(work, path.name, (render_sample(plan)[0].assemble({}, None) for plan in planned))

    ours(work / "noisemill.tar")  # Its store makes the clips readable.
    offsets = talker_offsets(plans)
    contenders: dict[str, Callable[[Path], None]] = {
        "noisemill": ours,
        "Lhotse": lambda path: write_with_webdataset(path, plans, with_lhotse(plans, recordings, offsets)),
        "audiomentations": lambda path: write_with_webdataset(path, plans, with_audiomentations(plans, noise, room)),
    }
    if has_talkers:
        del contenders["audiomentations"]
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            started = time.perf_counter()
            run(work / f"{name}.tar")
            times[name].append(time.perf_counter() - started)

    seconds, medians = (
        sum(plan.speech.duration_s for plan in plans),
        {name: np.median(rounds_s) for name, rounds_s in times.items()},
    )
    print(f"{len(plans)} samples, {seconds / 3600:.2f} h; the median of {ROUNDS} rounds")
    print(f"noisemill: {seconds / medians['noisemill']:,.0f}x real time")
    holds = True
    for name, target in ((name, target) for name, target in TARGETS.items() if name in contenders):
        ratio = medians[name] / medians["noisemill"]
        correlation = least_correlation(work / "noisemill.tar", work / f"{name}.tar", plans)
        print(
            f"{name}: {seconds / medians[name]:,.0f}x real time. noisemill is {ratio:.2f}x (target {target}x).", end=" "
        )
        print(f"Least correlation of outputs: {correlation:.4f}")
        holds &= bool(ratio >= target and correlation > 0.99)
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--rate", type=int, default=RATE)
    parser.add_argument("--talkers", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        sys.exit(not compare(arguments.audio, Path(folder), arguments.rate, arguments.talkers))
