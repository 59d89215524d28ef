"""Enhances files: which input becomes which output, and how each is read and written."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from rich.progress import Progress

from ...common.errors import UserError
from ...common.files import write_atomically
from ...manifests.audio.decoding import AudioReader, DecodeError
from ...pipeline.samples.mixing import FULL_SCALE
from ...recipes.corpora.folder import audio_files
from .provenance import SampleHash, Tag, hash_blocks, is_own_result
from .recordings import Scratch, SpooledRecording
from .waveforms import Enhancer

# Files are read, solved and written in groups of at most this much audio and this many channels, or alone.
GROUP_SECONDS, GROUP_TRACKS = 300, 128
WRITERS = 8  # A short file's time goes in waiting for the disk to confirm it.
WAV_MOST_BYTES = 2**32 - 2**16


@dataclass(frozen=True)
class AudioHeader:
    seconds: float
    channels: int
    is_16_bit: bool

    @property
    def work(self) -> float:
        return self.seconds * self.channels


def pair_outputs(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each input file's output. A folder's files keep their places in it."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    outputs: dict[Path, Path] = {}
    for given in inputs:
        if given.is_file():
            outputs[given] = out / f"{given.stem}.wav"
        elif not given.is_dir():
            raise UserError(f"{given}: no such file or folder.")
        elif out.resolve().is_relative_to(given.resolve()):
            raise UserError(f"{out} lies inside the input folder {given}. Choose another --out.")
        elif files := audio_files(given):
            outputs |= {file: out / file.relative_to(given).with_suffix(".wav") for file in files}
        else:
            raise UserError(f"{given} holds no audio file.")

    originals = {_file_identity(file) for file in outputs if file.exists()}
    claimed: dict[str, Path] = {}
    for file, output in outputs.items():
        if output.exists() and _file_identity(output) in originals:
            raise UserError(f"{output} is an input, and would be overwritten. Choose another --out.")
        # Through linked folders, and as a file system would that ignores case and how accents are encoded.
        canonical = unicodedata.normalize("NFD", str(output.parent.resolve() / output.name).casefold())
        if (other := claimed.setdefault(canonical, file)) != file:
            raise UserError(f"{other} and {file} would both become {output}. Rename one, or enhance them apart.")
    _refuse_namesakes(outputs.values(), originals)
    for output in outputs.values():
        _refuse_foreign(output)
    return outputs


def enhance_files(
    enhancer: Enhancer,
    outputs: Mapping[Path, Path],
    out: Path,
    seed: int,
    progress: Progress,
    must_be_finite: bool = True,
) -> list[str]:
    """Writes each file's output, and returns why the rest failed. Long files are spooled under `out`.

    Without `must_be_finite`, whatever the model gave is written, for a scorer to judge.
    """
    out.mkdir(parents=True, exist_ok=True)
    failures: dict[Path, str] = {}

    @contextmanager
    def noting_failure(file: Path) -> Iterator[None]:
        try:
            yield
        except (DecodeError, UserError, OSError) as error:
            failures[file] = f"{file}: {str(error).rstrip('.')}."

    headers: dict[Path, AudioHeader] = {}
    for file in outputs:
        with noting_failure(file):
            headers[file] = _read_header(file)
    bar, done = progress.add_task("Enhancing", total=sum(header.work for header in headers.values())), 0.0

    def report(before: float, work: float, share: float) -> None:
        progress.update(bar, completed=before + share * work)

    def write(file: Path, read: tuple[SpooledRecording, str]) -> None:
        with noting_failure(file):
            _write(*read, outputs[file], headers[file].is_16_bit, must_be_finite)

    for group in _groups(headers):
        work = sum(headers[file].work for file in group)
        with Scratch(out) as scratch:
            recordings = {}
            for file in group:
                with noting_failure(file):
                    recordings[file] = _read(file, enhancer, scratch)
            enhancer.process([recording for recording, _ in recordings.values()], seed, partial(report, done, work))
            with ThreadPoolExecutor(WRITERS) as pool:
                list(pool.map(write, recordings, recordings.values()))
        report(done, work, 1)
        done += work
    return [failures[file] for file in outputs if file in failures]


def _groups(headers: Mapping[Path, AudioHeader]) -> Iterator[list[Path]]:
    """Files of like length, which can share batches."""
    group: list[Path] = []
    for file in sorted(headers, key=lambda file: headers[file].seconds):
        members = [headers[member] for member in (*group, file)]
        is_full = (
            sum(header.work for header in members) > GROUP_SECONDS
            or sum(header.channels for header in members) > GROUP_TRACKS
        )
        if group and is_full:
            yield group
            group = []
        group.append(file)
    yield group


def _refuse_foreign(output: Path) -> None:
    if os.path.lexists(output) and not is_own_result(output):
        raise UserError(
            f"{output} would be overwritten, and is not a result as `noisemill enhance` left it. "
            "Choose another --out, or remove it."
        )


def _refuse_namesakes(outputs: Collection[Path], inputs: Collection[tuple[int, int]]) -> None:
    """A result beside a reference of another format would pass for part of that corpus."""
    wanted = set(outputs)
    for folder in {output.parent for output in outputs if output.parent.is_dir()}:
        for other in folder.iterdir():
            output = folder / f"{other.stem}.wav"
            if output in wanted and other != output and other.is_file() and _file_identity(other) not in inputs:
                with suppress(DecodeError), AudioReader(other):
                    raise UserError(f"{output} would lie beside other audio, {other.name}. Choose another --out.")


def _read_header(file: Path) -> AudioHeader:
    with AudioReader(file) as reader:
        return AudioHeader(reader.seconds, reader.num_channels, reader.is_16_bit)


def _read(file: Path, enhancer: Enhancer, scratch: Scratch) -> tuple[SpooledRecording, str]:
    """With the hash of its samples."""
    with AudioReader(file) as reader:
        hashed = SampleHash(reader.sample_rate)
        recording = enhancer.read(hashed.passing(reader.blocks()), reader.sample_rate, scratch)
    if not recording.num_samples:
        raise UserError("it holds no samples")
    return recording, str(hashed)


def _write(recording: SpooledRecording, source: str, output: Path, was_16_bit: bool, must_be_finite: bool) -> None:
    """Float, where 16 bits would clip the result or lose depth that the input had."""
    peak = float(np.max([np.abs(block).max() for block in recording.enhanced_blocks(must_be_finite)]))
    is_16_bit = was_16_bit and peak < 1 and round(peak * FULL_SCALE) < FULL_SCALE
    subtype, sample_bytes = ("PCM_16", 2) if is_16_bit else ("FLOAT", 4)
    channels = len(recording.tracks)
    container = "WAV" if recording.num_samples * channels * sample_bytes < WAV_MOST_BYTES else "RF64"

    def blocks() -> Iterator[np.ndarray]:
        for block in recording.enhanced_blocks(must_be_finite):
            yield np.rint(block * FULL_SCALE).astype(np.int16) if is_16_bit else block

    result = hash_blocks((block / FULL_SCALE if is_16_bit else block for block in blocks()), recording.sample_rate)
    _refuse_foreign(output)  # It may have appeared during the work.
    with write_atomically(output) as file:
        try:
            # By descriptor: through a Python file object, libsndfile would not hear of a full disk.
            with soundfile.SoundFile(
                file.fileno(), "w", recording.sample_rate, channels, subtype, format=container, closefd=False
            ) as target:
                target.comment = str(Tag(source, result))
                for block in blocks():
                    target.write(block)
        except soundfile.LibsndfileError as error:
            raise UserError(f"cannot write {output} ({error.error_string}). The disk may be full") from None


def _file_identity(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
