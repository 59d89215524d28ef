"""How much spoiled speech the default screen catches, how much clean speech it drops, and what it costs.

    python benchmarks/curation.py CORPUS --rooms FOLDER [--clean FOLDER ...] [--share held-out|validation]

CORPUS holds speech/<speaker>/, noise/<category>/ and voicebank/{clean,noisy}/, at 16 kHz, and FOLDER holds RIRs. The
screen's network never trained on the speakers and noise recordings of either share. Its limits were chosen on the
validation share, which leaves VoiceBank out.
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
from noisemill.pipeline.samples.rooms import Room
from noisemill.recipes.corpora.folder import audio_files
from noisemill.recipes.corpora.simulated.shoebox import simulate_room
from noisemill.recipes.quality import Quality
from noisemill.recipes.reverberation import measure_c50
from noisemill.recipes.schema import Mix
from noisemill.training.screen.corpus import RATE, Share, noise_files, read, speech_files

LEAST_MEAN_CAUGHT, MOST_DROPPED, MOST_ADDED_TIME = 0.92, 0.02, 0.25
FILES_PER_SPEAKER = 15
MEAN_OF = ("noisy", "clipped", "up-sampled", "not speech")
# For the last three, it is what the rules of noisemill 0.3.0 catch of the same held-out files.
LEAST_CAUGHT = {
    "VoiceBank under 10 dB": 0.9,
    "hum at 0 dB": 0.9,
    "rumble": 0.9,
    "noisy, then silence": 0.9,
    "a second talker": 0.75,
    "a hall": 0.75,
    "clipped": 116 / 119,
    "up-sampled": 1,
    "not speech": 115 / 119,
}
HALL_C50_DB, SIMULATED_HALLS = 5, 3
SHORT_SECONDS, HIGH_PITCH_HZ = 1.1, 400
FASTEST = 2.3  # A voice is raised by playing it faster, and beyond this it is no longer like a person.

Noises = dict[str, list[np.ndarray]]  # By kind.
Case = tuple[str, str, np.ndarray]  # What was done, its detail, and the audio.


def read_noises(corpus: Path, share: Share) -> Noises:
    """The recorded kinds, and three made-up ones."""
    noises = defaultdict(list)
    for path in noise_files(corpus, share):
        noises[path.parent.name].append(read(path))
    spectrum = np.fft.rfft(generator(share).normal(size=10 * RATE))
    for kind, slope in {"white": 0, "pink": 0.5, "brown": 1}.items():
        noises[kind].append(np.fft.irfft(spectrum / np.maximum(np.arange(len(spectrum)), 500) ** slope))
    return dict(sorted(noises.items()))


def read_halls(folder: Path | None, share: Share) -> dict[str, Room]:
    """Those of the folder's RIRs, and of a few simulated ones, whose C50 is low enough."""
    rirs = {path.name: read_whole(str(path), RATE)[0] for path in (audio_files(folder) if folder else ())}
    for number in range(SIMULATED_HALLS):
        rirs[f"shoebox {number}"] = next(simulate_room((0.8, 1.4), RATE, generator(share, number))).astype(np.float32)
    clarity = {name: measure_c50(rir, RATE) for name, rir in rirs.items()}
    return {f"{name}, {c50:.1f} dB": Room(rirs[name], RATE) for name, c50 in clarity.items() if c50 < HALL_C50_DB}


def added(speech: np.ndarray, other: np.ndarray, snr_db: float) -> np.ndarray:
    return speech + other * speech.std() / other.std() * 10 ** (-snr_db / 20)


def median_pitch_hz(speech: np.ndarray) -> float:
    """By the autocorrelation of the louder frames."""
    frames = speech[: len(speech) // 800 * 800].reshape(-1, 800)
    frames = frames[frames.var(axis=1) > speech.var()]
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames, 1600)) ** 2)[:, 50:250]
    return float(RATE / np.median(50 + correlation.argmax(axis=1)))


def variants(
    speech: np.ndarray, talker: np.ndarray, noises: Noises, halls: dict[str, Room], rng: np.random.Generator
) -> Iterator[Case]:
    def noise() -> tuple[str, np.ndarray]:
        kind = str(rng.choice(list(noises)))
        return kind, noises[kind][rng.integers(len(noises[kind]))]

    def noisy() -> tuple[str, np.ndarray]:
        kind, audio = noise()
        loudest = int(np.abs(audio).argmax())  # Some clips are mostly silence.
        audio = np.resize(np.roll(audio, int(rng.integers(min(len(speech), len(audio)))) - loudest), len(speech))
        return kind, added(speech, audio, rng.uniform(-5, 5))

    yield "clean", "read speech", speech
    length = round(SHORT_SECONDS * RATE)
    clips = [speech[start : start + length] for start in range(0, len(speech) - length, length // 4)]
    if spoken := [clip for clip in clips if clip.std() > speech.std() / 2]:
        yield "clean", f"clips of {SHORT_SECONDS} s", spoken[rng.integers(len(spoken))]
    speed = min(HIGH_PITCH_HZ / median_pitch_hz(speech), FASTEST)
    raised = f"voices raised to {HIGH_PITCH_HZ} Hz" if speed < FASTEST else f"deep voices raised {FASTEST} times"
    yield "clean", raised, resample(speech, round(speed * 40) * RATE // 40, RATE)

    yield "noisy", *noisy()
    yield "not speech", *noise()
    gain = rng.choice([2, 4, 8])
    yield "clipped", f"{gain} times too loud", np.clip(gain * speech / np.abs(speech).max(), -1, 1)
    rate = int(rng.choice([6000, 8000, 8000, 11025]))
    yield "up-sampled", f"from {rate} Hz", resample(resample(speech, RATE, rate), rate, RATE)
    mains_hz, count = rng.choice([50, 60]), rng.choice([1, 3, 8])
    phase = 2 * np.pi * mains_hz * np.arange(len(speech)) / RATE
    hum = np.sum([np.sin(number * phase) / number for number in range(1, count + 1)], axis=0)
    yield "hum at 0 dB", f"{count} harmonic(s)", added(speech, hum, 0)
    kind, audio = noisy()
    yield "noisy, then silence", kind, np.pad(audio, (0, round(rng.uniform(1, 4) * RATE)))
    yield "a second talker", "at 0 dB", added(speech, np.resize(talker, len(speech)), 0)
    hall = str(rng.choice(list(halls)))
    yield "a hall", hall, halls[hall].reverberate(speech, "direct")[0]
    slowed = resample(noises["white"][0][: len(speech) // 80 + 2], int(rng.integers(40, 200)), RATE)[: len(speech)]
    yield "rumble", "at 5 to 10 dB", added(speech, slowed, rng.uniform(5, 10))


def made_cases(corpus: Path, share: Share, rooms: Path | None) -> Iterator[Case]:
    """Each file as it is and changed in each way, as 16-bit audio would hold it."""
    noises, halls, speakers = read_noises(corpus, share), read_halls(rooms, share), speech_files(corpus, share)
    for number, files in enumerate(speakers):
        for position in generator(files[0].name).permutation(len(files))[:FILES_PER_SPEAKER]:
            rng = generator(files[position].name)
            others = speakers[(number + rng.integers(1, len(speakers))) % len(speakers)]
            for way, detail, audio in variants(read(files[position]), read(others[0]), noises, halls, rng):
                yield way, detail, (np.rint(audio / np.abs(audio).max() * 20000) / 32768).astype(np.float32)


def voicebank_cases(folder: Path) -> Iterator[Case]:
    for path in audio_files(folder / "clean"):
        clean, noisy = read(path), read(folder / "noisy" / path.name)
        yield "clean", "VoiceBank", clean
        if (snr_db := 10 * np.log10(clean.var() / (noisy - clean).var())) < 10:
            yield "VoiceBank under 10 dB", "under 5 dB" if snr_db < 5 else "5 to 10 dB", noisy


def cases(corpus: Path, share: Share, rooms: Path | None, clean_folders: Sequence[Sequence[Path]]) -> Iterator[Case]:
    yield from made_cases(corpus, share, rooms)
    if share == "held-out":
        yield from voicebank_cases(corpus / "voicebank")
    for folders in clean_folders:
        name = ", ".join(folder.name for folder in folders)
        yield from (("clean", name, read(path)) for folder in folders for path in audio_files(folder))


def verdicts(audio: np.ndarray) -> list[list[str]]:
    """The rules that each segment breaks."""
    spans = cut_at_pauses(audio, RATE, *Mix().limits(RATE))
    return [broken_rules(measure(audio[start:end], RATE)._asdict(), RATE, Quality()) for start, end in spans]


def judge_screen(judged: Iterator[Case]) -> bool:
    """A spoiled file is caught only if all of it is, and a clean one counts as dropped if any of it is."""
    taken: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    reasons: dict[str, list[str]] = defaultdict(list)
    for way, detail, audio in judged:
        broken = verdicts(audio)
        taken[way][detail].append((any if way == "clean" else all)(broken))
        reasons[detail] += [rules[0] for rules in broken if rules and way == "clean"]
    passed = []

    def show(what: str, share: float, target: str = "", is_met: bool = True) -> None:
        print(f"{what}: {share:.1%}{target and f' ({target})'}{'' if is_met else '   MISSED'}")
        passed.append(is_met)

    print("Files that the default screen takes")
    for detail, outcomes in taken.pop("clean").items():
        share = sum(outcomes) / len(outcomes)
        show(f"clean, {detail}, of {len(outcomes)}", share, f"under {MOST_DROPPED:.0%}", share < MOST_DROPPED)
        for reason in sorted(set(reasons[detail])):
            print(f"  {reason}: {reasons[detail].count(reason)} segment(s)")
    shares = {way: float(np.concatenate(list(details.values())).mean()) for way, details in taken.items()}
    for way, details in taken.items():
        least = LEAST_CAUGHT.get(way, 0)
        show(way, shares[way], f"at least {least:.1%}" if least else "", shares[way] >= least)
        for detail, outcomes in sorted(details.items()):
            print(f"  {detail}: {sum(outcomes)} of {len(outcomes)}")
    mean = sum(shares[way] for way in MEAN_OF) / len(MEAN_OF)
    show(f"The mean of {', '.join(MEAN_OF)}", mean, f"at least {LEAST_MEAN_CAUGHT:.0%}", mean >= LEAST_MEAN_CAUGHT)
    return all(passed)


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
    added_time = measuring_s / (build_s - measuring_s)
    print(f"Measuring takes {measuring_s:.1f} s of a build's {build_s:.1f} s, so it adds {added_time:.0%}", end=" ")
    print(f"(at most {MOST_ADDED_TIME:.0%}).")
    return added_time <= MOST_ADDED_TIME


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rooms", type=Path, help="A folder of measured RIRs.")
    parser.add_argument(
        "--clean", type=Path, nargs="+", action="append", default=[], help="The folders of a further clean set."
    )
    parser.add_argument("--share", choices=["held-out", "validation"], default="held-out")
    parser.add_argument("--only", choices=["screen", "cost"])
    given = parser.parse_args()
    parts = {
        "screen": lambda: judge_screen(cases(given.corpus, given.share, given.rooms, given.clean)),
        "cost": lambda: judge_cost(given.corpus),
    }
    passed = [judge() for name, judge in parts.items() if given.only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
