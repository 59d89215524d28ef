"""Small made-up corpora, and ways to run noisemill on them."""

import atexit
import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile
import yaml

from noisemill.common.mapping import map_here
from noisemill.manifests.recordings import SourceRecording
from noisemill.manifests.splits.splitting import make_splits
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe

RATE = 16000
COMMAND = str(Path(sys.executable).with_name("noisemill"))
NO_ENCODERS = {"semantic": None, "speaker": None}
LIGHT_ENCODERS = {"semantic": {"encoder": "whisper"}, "speaker": {"encoder": "whisper-stats"}}
# By room: {delay: gain}. The first is the direct path.
ARRIVALS = {
    "delayed": {700: 0.5, 1100: 0.1},
    "inverted": {120: -0.8, 420: 0.3},
    "echoing": {60: 0.3, 260: -0.9, 1500: 0.6},
}


def voice(seconds, seed=0, rate=RATE, pauses=False):
    """Broadband bursts with a pitch: enough like speech to align, cut and tell apart."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(rng.uniform(90, 240) * (1 + 0.2 * np.sin(rng.uniform(2, 5) * time))) / rate
    tone = sum(np.sin(n * phase + rng.uniform(0, 6)) / n for n in range(1, 13))
    swell = np.sin(2 * np.pi * 1.7 * time) ** 2
    return 0.1 * (tone + 0.6 * rng.normal(size=len(time))) * (0.02 + swell**2 if pauses else 0.1 + swell)


def clean_voice(seconds, seed=0, rate=RATE):
    """Syllables of a hiss and a vowel with moving formants: enough like speech to pass the default screen."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    knots = np.arange(0, seconds + 0.2, 0.2)
    pitch_hz, *formants_hz = (
        np.interp(time, knots, rng.uniform(low, high, len(knots)))
        for low, high in (rng.uniform(100, 230) * np.array([0.85, 1.15]), (350, 750), (1000, 2000), (2400, 3000))
    )
    turn, harmonic, vowel = np.exp(2j * np.pi * np.cumsum(pitch_hz) / rate), 1, 0
    for number in range(1, int(3800 / pitch_hz.max())):
        gain = sum(1 / (1 + ((number * pitch_hz[::16] - hertz[::16]) / 120) ** 2) for hertz in formants_hz)
        harmonic = harmonic * turn
        vowel += (harmonic * np.exp(1j * rng.uniform(0, 6))).real * (gain.repeat(16)[: len(time)] + 0.3) / number
    syllable = np.sin(2 * np.pi * rng.uniform(2.8, 3.6) * time)
    consonant = 0.06 * np.diff(rng.normal(size=len(time) + 1)) * (-syllable - 0.6).clip(0) / 0.4
    return 0.12 * (vowel / vowel.std() * (syllable + 0.6).clip(0) / 1.6 + consonant) + 1e-4 * rng.normal(size=len(time))


def hiss(seconds, seed=0, rate=RATE):
    return 0.1 * np.random.default_rng(1000 + seed).normal(size=round(seconds * rate))


def impulses(arrivals, length=2400):
    rir = np.zeros(length)
    rir[list(arrivals)] = list(arrivals.values())
    return rir


def write(path, audio, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, audio, rate, **{"format": path.suffix[1:].upper(), **options})
    return path


def write_corpus(root, voice=voice):
    for speaker in range(8):
        for take in range(2):
            seed = 10 * speaker + take
            write(root / f"speech/s{speaker}/{take}.flac", voice(1.1 + 0.13 * speaker + 0.4 * take, seed))
    (root / "speech/s0/0.txt").write_text("Hello there.\n")
    for number, seconds in enumerate([0.7, 3, 4, 5, 6, 0.9]):
        write(root / f"noise/n{number}/a.wav", hiss(seconds, number))
    for room, arrivals in ARRIVALS.items():
        write(root / f"rir/{room}/a.wav", impulses(arrivals), subtype="FLOAT")
    return root


def source(name, role=None, **keys):
    return {"name": name, "role": role or name, "corpus": "folder", "path": name, **keys}


def write_recipe(path, root, **keys):
    """Without the screen, unless it is asked for. A key that is given as `...` is left out."""
    sources = [source("speech"), source("noise"), source("rir")]
    keys = {"root": str(root), "sources": sources, "embeddings": NO_ENCODERS, "quality": None, **keys}
    path.write_text(yaml.safe_dump({key: value for key, value in keys.items() if value is not ...}))
    return path


def recipe_for(folder, root, **keys):
    return load_recipe(write_recipe(folder / "recipe.yaml", root, **keys))


def made_up_recipe(**keys):
    return Recipe.model_validate({"sources": [source("speech"), source("noise"), source("rir")], **keys})


def made_up_clips(speakers, noises, rooms, seed=0):
    """Clips with no audio behind them, for what must not read any."""
    rng = np.random.default_rng(seed)
    return {
        kind: [
            SourceRecording(
                kind,
                f"{group}/{n}",
                0,
                f"{kind}:{group}",
                "",
                f"{kind}{group}/{n}",
                0,
                RATE,
                0,
                int(rng.uniform(1, 12) * RATE),
            )
            for group in range(count)
            for n in range(rng.integers(2, 9))
        ]
        for kind, count in (("speaker", speakers), ("noise", noises), ("room", rooms))
    }


def split_up(clips, recipe, *others):
    return make_splits(clips, recipe, *others).splits


HERE = SimpleNamespace(map=map_here)  # An executor, for work that needs no more of one.


def scratch_store():
    """A clip store that lasts as long as the tests' process."""
    from noisemill.pipeline.building.sources.clip_store import ClipStore

    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    return ClipStore(Path(folder), map_here)


def readable(scan):
    """With every clip in a store."""
    scratch_store().fill(clip for clips in scan.clips.values() for clip in clips)
    return scan


def in_memory(audio):
    """What a made-up clip reads from."""
    return SimpleNamespace(read=lambda start, num_samples: audio[start : start + num_samples])


def field_of(member):
    return "enrolment_speaker" if member == "enrolment.npy" else member.split(".")[0]


def read_samples(dataset, split="*"):
    """Every sample, through plain webdataset and no code of ours."""
    import webdataset  # It imports torch.

    shards = sorted(map(str, Path(dataset).glob(f"{split}/*.tar")))
    decoders = {
        "flac": lambda data: soundfile.read(io.BytesIO(data))[0],
        "npy": lambda data: np.load(io.BytesIO(data)),
        "json": json.loads,
    }
    return [
        {field_of(name): decoders[name.split(".")[-1]](data) for name, data in sample.items() if name[0] != "_"}
        for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]


def trained_groups(run):
    """The kind and name of each group that a run's record has in training."""
    from noisemill.training.trainer.trained_on import trained_on  # It imports torch.

    rows = (row for part in trained_on(run) for row in part.table.select(["kind", "group", "splits"]).to_pylist())
    return {(row["kind"], row["group"]) for row in rows if "train" in row["splits"]}


def funasr_campplus(folder):
    """What embeds one clip by funasr's own front end and forward pass, and no code of ours."""
    import torch
    from funasr.models.campplus.model import CAMPPlus
    from funasr.models.campplus.utils import extract_feature

    network = CAMPPlus(memory_efficient=False).eval().requires_grad_(False)
    network.load_state_dict(torch.load(next(folder.glob("*.pt")), map_location="cpu", weights_only=True))
    return lambda clip: network(extract_feature([torch.tensor(clip).float()])[0])[0].numpy()


def description_of(dataset):
    return json.loads((dataset.folder / "dataset.json").read_bytes())


def file_bytes(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_files(folder, other):
    ours, theirs = file_bytes(folder), file_bytes(other)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []


def decibels(signal, reference):
    return 10 * np.log10(np.mean(np.square(signal)) / np.mean(np.square(reference)))


def noisemill(*arguments, cwd=None):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=500)
