"""Enhances files: which input becomes which output, and how each is read and written."""

import os
import tempfile
import unicodedata
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from rich.progress import Progress

from ...common.errors import UserError, is_disk_full
from ...common.files import (
    Location,
    address_of,
    full_name,
    lies_inside,
    make_folder,
    resolved,
    without_credentials,
    write_atomically,
)
from ...common.out_folders import refuse_url
from ...manifests.audio.decoding import AudioReader, DecodeError
from ...manifests.audio.enhancement_tags import SampleHash, Tag, hash_blocks
from ...pipeline.samples.mixing import FULL_SCALE
from .input_folders import audio_inputs
from .provenance import is_own_result
from .recordings import Scratch, SpooledRecording
from .waveforms import Enhancer

# Files are read, solved and written in groups of at most this much audio and this many channels, or alone.
GROUP_SECONDS, GROUP_TRACKS = 300, 128
WRITERS = 8  # A short file's time goes in waiting for the disk to confirm it.
WAV_MOST_BYTES = 2**32 - 2**16
PROBE_BYTES = 1 << 20


@dataclass(frozen=True)
class AudioHeader:
    seconds: float
    channels: int
    is_16_bit: bool

    @property
    def work(self) -> float:
        return self.seconds * self.channels


def pair_outputs(inputs: Sequence[Location], out: Location) -> dict[Location, Location]:
    """Each input file's output. A folder's files keep their places in it."""
    refuse_url(out)
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    outputs: dict[Location, Location] = {}
    for given in inputs:
        if given.is_file():
            outputs[given] = out / f"{Path(without_credentials(given)).stem}.wav"
        elif not given.is_dir():
            raise UserError(f"{given}: no such file or folder.")
        elif lies_inside(out, given):
            raise UserError(f"{out} lies inside the input folder {given}. Choose another --out.")
        elif files := audio_inputs(given):
            outputs |= {file: out / _output_name(file, given) for file in files}
        else:
            raise UserError(f"{given} holds no audio file.")

    originals = {_file_identity(file) for file in outputs}
    claimed: dict[str, Location] = {}
    for file, output in outputs.items():
        if _file_identity(output) in originals:
            raise UserError(f"{output} is an input, and would be overwritten. Choose another --out.")
        # Through linked folders, and as a file system would that ignores case and how accents are encoded.
        canonical = unicodedata.normalize("NFD", str(resolved(output.parent) / output.name).casefold())
        if (other := claimed.setdefault(canonical, file)) != file:
            raise UserError(f"{other} and {file} would both become {output}. Rename one, or enhance them apart.")
    _refuse_namesakes(outputs.values(), originals)
    for output in outputs.values():
        _refuse_foreign(output)
    return outputs


def enhance_files(
    enhancer: Enhancer,
    outputs: Mapping[Location, Location],
    out: Location,
    seed: int,
    progress: Progress,
    must_be_finite: bool = True,
) -> list[str]:
    """Writes each file's output, and returns why the rest failed. Long files are spooled under `out`, if on a disk.

    Without `must_be_finite`, whatever the model gave is written, for a scorer to judge.
    """
    make_folder(out)
    spool_folder = out if isinstance(out, Path) else Path(tempfile.gettempdir())
    failures: dict[Location, str] = {}

    @contextmanager
    def noting_failure(file: Location) -> Iterator[None]:
        try:
            yield
        except (DecodeError, UserError, OSError) as error:
            if is_disk_full(error):  # The files that follow are longer.
                raise
            failures[file] = f"{without_credentials(file)}: {without_credentials(str(error)).rstrip('.')}."

    headers: dict[Location, AudioHeader] = {}
    for file in outputs:
        with noting_failure(file):
            headers[file] = _read_header(file)
    bar, done = progress.add_task("Enhancing", total=sum(header.work for header in headers.values())), 0.0

    def report(before: float, work: float, share: float) -> None:
        progress.update(bar, completed=before + share * work)

    def write(file: Location, read: tuple[SpooledRecording, str]) -> None:
        with noting_failure(file):
            _write(*read, enhancer.weights_id, outputs[file], headers[file].is_16_bit, must_be_finite)

    for group in _groups(headers):
        work = sum(headers[file].work for file in group)
        with Scratch(spool_folder) as scratch:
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


def _output_name(file: Location, folder: Location) -> str:
    return str(Path(str(file)).relative_to(str(folder)).with_suffix(".wav"))


def _groups(headers: Mapping[Location, AudioHeader]) -> Iterator[list[Location]]:
    """Files of like length, which can share batches."""
    group: list[Location] = []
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


def _refuse_foreign(output: Location) -> None:
    is_taken = os.path.lexists(output) if isinstance(output, Path) else output.exists()
    if is_taken and not is_own_result(output):
        raise UserError(
            f"{output} would be overwritten, and is not a result as `noisemill enhance` left it. "
            "Choose another --out, or remove it."
        )


def _refuse_namesakes(outputs: Collection[Location], inputs: Collection[Hashable]) -> None:
    """A result beside a reference of another format would pass for part of that corpus."""
    wanted = set(outputs)
    for folder in {output.parent for output in outputs}:
        for other in folder.iterdir() if folder.is_dir() else ():
            output = folder / f"{other.stem}.wav"
            if output in wanted and other != output and other.is_file() and _file_identity(other) not in inputs:
                with suppress(DecodeError), AudioReader(address_of(other)):
                    raise UserError(f"{output} would lie beside other audio, {other.name}. Choose another --out.")


def _read_header(file: Location) -> AudioHeader:
    with AudioReader(address_of(file)) as reader:
        return AudioHeader(reader.seconds, reader.num_channels, reader.is_16_bit)


def _read(file: Location, enhancer: Enhancer, scratch: Scratch) -> tuple[SpooledRecording, str]:
    """With the hash of its samples."""
    with AudioReader(address_of(file)) as reader:
        hashed = SampleHash(reader.sample_rate)
        recording = enhancer.read(hashed.passing(reader.blocks()), reader.sample_rate, scratch)
    if not recording.num_samples:
        raise UserError("it holds no samples")
    return recording, str(hashed)


def _write(
    recording: SpooledRecording, source: str, weights_id: str, output: Location, was_16_bit: bool, must_be_finite: bool
) -> None:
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
                target.comment = str(Tag(source, result, weights_id))
                for block in blocks():
                    target.write(block)
        except soundfile.LibsndfileError as error:
            file.seek(0, os.SEEK_END)
            file.write(bytes(PROBE_BYTES))  # It gives no error number, which a write of our own does.
            raise UserError(f"cannot write {output} ({error.error_string})") from None


def _file_identity(path: Location) -> Hashable:
    """The same by any link to it."""
    if not isinstance(path, Path):
        return full_name(path)
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else path
