"""How much spoiled speech the default screen catches, how much clean speech it drops, and what it costs.

    python benchmarks/curation.py CORPUS [--clean FOLDER ...] [--half held-out|tuning]

CORPUS holds speech/<speaker>/, noise/<category>/ and voicebank/clean/, at 16 kHz. Speakers and noise recordings fall
into two halves by a hash of their names. The measures and their limits were chosen on the tuning half.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from noisemill.common.seeding import generator
from noisemill.manifests.audio.activity import cut_at_pauses
from noisemill.manifests.audio.measures import measure
from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.screening.rules import broken_rules
from noisemill.recipes.corpora.file_kinds import has_audio_suffix
from noisemill.recipes.quality import Quality
from noisemill.recipes.schema import Mix

RATE = 16000
LEAST_CAUGHT, MOST_DROPPED, MOST_ADDED_TIME = 0.92, 0.02, 0.25
FILES_PER_SPEAKER = 15
WAYS = ("noisy", "clipped", "up-sampled", "not speech")

Noises = dict[str, list[np.ndarray]]  # By kind.


def half_of(name: str) -> str:
    return "tuning" if generator("curation", name).random() < 0.5 else "held-out"


def audio_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if has_audio_suffix(str(path)))


def read(path: Path) -> np.ndarray:
    return read_whole(str(path), RATE, is_speech=True)[0]


def speech_files(folder: Path, half: str) -> Iterator[Path]:
    for speaker in sorted(folder.iterdir()):
        if half_of(speaker.name) == half:
            files = audio_files(speaker)
            yield from (files[n] for n in generator(speaker.name).permutation(len(files))[:FILES_PER_SPEAKER])


def read_noises(folder: Path, half: str) -> Noises:
    """The recorded kinds, whose names' second field is the recording, and three made-up ones."""
    noises = defaultdict(list)
    for path in audio_files(folder):
        if half_of(path.name.split("-")[1]) == half:
            noises[path.parent.name].append(read(path))
    spectrum = np.fft.rfft(generator(half).normal(size=10 * RATE))
    for kind, slope in {"white": 0, "pink": 0.5, "brown": 1}.items():
        noises[kind].append(np.fft.irfft(spectrum / np.maximum(np.arange(len(spectrum)), 500) ** slope))
    return dict(sorted(noises.items()))


def spoil(speech: np.ndarray, way: str, noises: Noises, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """What was done, and the result as 16-bit audio would hold it."""
    if way == "clipped":
        gain = rng.choice([2, 4, 8])
        detail, audio = f"{gain} times too loud", np.clip(gain * speech / np.abs(speech).max(), -1, 1)
    elif way == "up-sampled":
        rate = int(rng.choice([6000, 8000, 8000, 11025]))
        detail, audio = f"from {rate} Hz", resample(resample(speech, RATE, rate), rate, RATE)
    else:
        detail = str(rng.choice(list(noises)))
        noise = noises[detail][rng.integers(len(noises[detail]))]
        if way == "not speech":
            audio = noise
        else:
            loudest = int(np.abs(noise).argmax())  # Some clips are mostly silence.
            noise = np.resize(np.roll(noise, int(rng.integers(min(len(speech), len(noise)))) - loudest), len(speech))
            audio = speech + noise * speech.std() / noise.std() * 10 ** (-rng.uniform(-5, 5) / 20)
    return detail, (np.rint(audio / np.abs(audio).max() * 20000) / 32768).astype(np.float32)


def cases(corpus: Path, half: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each file as it is, and spoiled in each way."""
    noises = read_noises(corpus / "noise", half)
    for path in speech_files(corpus / "speech", half):
        yield "clean", "read speech", (speech := read(path))
        for way in WAYS:
            yield way, *spoil(speech, way, noises, generator(path.name, way))


def verdicts(audio: np.ndarray) -> list[bool]:
    """Whether each segment is screened out."""
    spans = cut_at_pauses(audio, RATE, *Mix().limits(RATE))
    return [bool(broken_rules(measure(audio[start:end], RATE)._asdict(), RATE, Quality())) for start, end in spans]


def judge_screen(corpus: Path, half: str, clean_folders: Sequence[Path]) -> bool:
    """A spoiled file is caught only if all of it is, and a clean one counts as dropped if any of it is."""
    taken: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for way, detail, audio in cases(corpus, half):
        taken[way][detail].append((any if way == "clean" else all)(verdicts(audio)))
    for folder in (corpus / "voicebank/clean", *clean_folders):
        taken["clean"][str(folder)] = [any(verdicts(read(path))) for path in audio_files(folder)]
    print(f"Files that the default screen takes, of the {half} half")
    shares = {way: np.mean(np.concatenate(list(details.values()))) for way, details in taken.items()}
    for way, details in taken.items():
        print(f"{way}: {shares[way]:.1%}")
        for detail, outcomes in sorted(details.items()):
            print(f"  {detail}: {sum(outcomes)} of {len(outcomes)}")
    caught, dropped = np.mean([shares[way] for way in WAYS]), max(map(np.mean, taken["clean"].values()))
    print(f"Caught {caught:.1%} (at least {LEAST_CAUGHT:.0%}).")
    print(f"Dropped at most {dropped:.1%} of a clean set (under {MOST_DROPPED:.0%}).")
    return bool(caught >= LEAST_CAUGHT and dropped < MOST_DROPPED)


def judge_cost(corpus: Path) -> bool:
    """The measures' time on every file that a build reads, over the rest of that build's time with one worker."""
    import noisemill.pipeline

    sources = [{"name": role, "role": role, "corpus": "folder", "path": role} for role in ("speech", "noise")]
    sources[1]["group_pattern"] = r"/\d-(\d+)-"
    measuring_s = 0.0
    for path in (*audio_files(corpus / "speech"), *audio_files(corpus / "noise")):
        audio, started = read(path), time.perf_counter()
        verdicts(audio)
        measuring_s += time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        recipe = {"root": str(corpus.resolve()), "sources": sources, "embeddings": {"semantic": None, "speaker": None}}
        started = time.perf_counter()
        noisemill.pipeline.build(recipe, Path(folder, "data"), workers=1)
        build_s = time.perf_counter() - started
    added = measuring_s / (build_s - measuring_s)
    print(f"Measuring takes {measuring_s:.1f} s of a build's {build_s:.1f} s, so it adds {added:.0%}", end=" ")
    print(f"(at most {MOST_ADDED_TIME:.0%}).")
    return added <= MOST_ADDED_TIME


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--clean", type=Path, nargs="+", default=[], help="Further folders of clean speech.")
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--only", choices=["screen", "cost"])
    given = parser.parse_args()
    parts = {
        "screen": lambda: judge_screen(given.corpus, given.half, given.clean),
        "cost": lambda: judge_cost(given.corpus),
    }
    passed = [judge() for name, judge in parts.items() if given.only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
