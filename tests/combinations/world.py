"""Made-up sources, with the truth about each file that noisemill has to find out for itself."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import soundfile
import soxr

import support

KINDS = {"speech": "speaker", "noise": "noise", "rir": "room"}


@dataclass
class File:
    source: str
    path: str
    owner: str  # The person, the noise recording or the room, whatever its folder is called.
    audio: np.ndarray | None  # At the dataset's rate. None if it is unusable.
    recording: str  # A copy has its original's.
    consent: bool = True
    arrival: int = 0  # Of an RIR.
    has_direct_path: bool = True

    @property
    def name(self):
        return f"{self.source}/{self.path}"

    @property
    def folder(self):
        return self.path.partition("/")[0]


class World:
    """Every file has noise of its own in it, so that no other audio can be taken for it."""

    def __init__(self, root, rng, rate):
        self.root, self.rng, self.rate, self._numbers = root, rng, rate, count(rng.randrange(10**6))
        self.files, self.removed = {}, {}
        for person in range(10):
            for _ in range(rng.choice([1, 2, 2, 3]) if person > 2 else 1):
                self.add_speech(f"p{person}")
        self.add_speech("p3", seconds=5)
        for number in range(6):
            for _ in range(rng.choice([1, 2])):
                self.add_noise(f"n{number}")
        for number in range(4):
            self.add_room(f"r{number}")
        self._copy("speech", "p0", "p0", ".ogg")  # Each is the other's only candidate for an enrolment.
        self._copy("speech", "p1", "alias", ".ogg")
        self._copy("noise", "n0", "again", ".flac")
        for path in (
            self._write("speech", "p4", support.voice(0.3), support.RATE).name,
            self._write("speech", "p5", np.zeros(2 * support.RATE), support.RATE).name,
            self._write("noise", "n1", np.zeros(support.RATE), support.RATE).name,
        ):
            self.files[path].audio = None

    def add_speech(self, person, seconds=None):
        rate, seconds = self.rng.choice([self.rate, self.rate, 44100]), seconds or self.rng.uniform(1.4, 2.2)
        file = self._write("speech", person, support.voice(seconds, next(self._numbers), rate), rate)
        # With each person's first file kept, a source's `keep` leaves enough speakers to split.
        file.consent = self.rng.random() < 0.5 or sum(other.folder == person for other in self.of("speech")) == 1
        return [file.name]

    def add_noise(self, recording):
        rate, seconds = self.rng.choice([self.rate, 22050]), self.rng.choice([0.8, 1.5, 3, 4])
        seconds = 3 if recording == "n0" else seconds
        return [self._write("noise", recording, support.hiss(seconds, next(self._numbers), rate), rate).name]

    def add_room(self, room):
        """Two positions with a direct path, an early echo and a late one, and one position that is all echoes."""
        rng, length, files = self.rng, round(0.2 * self.rate), []
        for _ in range(2):
            arrival, gain = rng.randrange(20, 200), rng.choice([-0.8, 0.5])
            early, late = (arrival + round(rng.uniform(*span) * self.rate) for span in ((0.005, 0.04), (0.07, 0.15)))
            rir = support.impulses({arrival: gain, early: 0.4 * gain, late: -0.3 * gain}, length)
            files.append(self._write("rir", room, rir, self.rate))
            files[-1].arrival = arrival
        echoes = np.random.default_rng(next(self._numbers)).uniform(-0.7, 0.7, length)
        files.append(self._write("rir", room, np.append(0.8, echoes), self.rate))
        files[-1].has_direct_path = False
        return [file.name for file in files]

    def remove(self, source):
        """A file that leaves no folder empty, and that is neither a copy nor copied."""
        usable = [file for file in self.of(source) if file.audio is not None]
        spare = [
            file
            for file in usable
            if sum(other.folder == file.folder for other in usable) > 1
            and (source != "speech" or any(o.consent and o.folder == file.folder and o is not file for o in usable))
            and sum(other.recording == file.recording for other in usable) == 1
        ]
        if not spare:
            return []
        (self.root / (name := self.rng.choice(spare).name)).unlink()
        self.removed[name] = self.files.pop(name)
        return [name]

    def of(self, source):
        return [file for file in self.files.values() if file.source == source]

    def file(self, use):
        """The one that a sample's JSON names."""
        name = f"{use['source']}/{use['path']}"
        return self.files.get(name) or self.removed[name]

    def write_table(self):
        """Its rows come in another order each time."""
        rows = [f"{file.path},{file.folder},{str(file.consent).lower()}" for file in self.of("speech")]
        self.rng.shuffle(rows)
        (self.root / "speech/list.csv").write_text("\n".join(["path,speaker,consent", *rows]))

    def _copy(self, source, folder, to, suffix):
        original = next(file for file in self.of(source) if file.folder == folder)
        copy = self._write(source, to, 0.7 * original.audio[self.rate // 20 :], self.rate, suffix)
        copy.owner, copy.recording = original.owner, original.recording

    def _write(self, source, folder, audio, rate, suffix=".flac"):
        path = f"{folder}/{next(self._numbers)}{suffix}"
        audio = soundfile.read(support.write(self.root / source / path, audio, rate))[0]
        audio = audio if rate == self.rate else soxr.resample(audio, rate, self.rate)
        file = self.files[f"{source}/{path}"] = File(source, path, folder, audio, path)
        return file
