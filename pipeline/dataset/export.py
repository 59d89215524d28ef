"""Writes a dataset's audio as plain files, with the Lhotse and Kaldi manifests that other toolkits read."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import IO, Any, Literal

import soundfile
from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment
from rich.filesize import decimal
from rich.progress import Progress

from ...recipes.errors import Interrupted, UserError
from ...recipes.out_folders import names_in, take_lock
from ..files import Location, free_bytes
from ..limits import usable_cpus
from . import kaldi
from .folder import Dataset
from .shards import FLAC_BYTES

AudioFormat = Literal["wav", "flac"]

SUMMARY = "export.json"
CUTS = "cuts.jsonl.gz"
STAGING = ".noisemill-exporting"
SIDES = ("noisy", "clean")
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": FLAC_BYTES}
# The keys of a sample's JSON that its supervision keeps, beside those that Lhotse has fields for.
DESCRIBED = ("snr_db", "snr_over", "level_dbfs", "target", "copy", "speech", "noises", "rir", "distortions")


def export_dataset(
    dataset: Dataset,
    out: Path,
    progress: Progress,
    splits: Sequence[str] = (),
    audio_format: AudioFormat = "wav",
    workers: int | None = None,
) -> dict[str, Any]:
    """Returns what export.json holds. `out` gets no split until all are written, and then that file."""
    out = out.resolve()
    sides = {name: [side for side in SIDES if side in dataset.fields(name)] for name in splits or dataset.splits}
    totals = {name: dataset.description["splits"][name] for name in sides}
    _check_output(out, dataset)
    summary = {
        "dataset": str(dataset.folder.resolve()),
        "fingerprints": dataset.description["fingerprints"],
        "format": audio_format,
        "sample_rate": dataset.sample_rate,
        "splits": {
            name: {"samples": own["samples"], "seconds": own["seconds"], "has_references": "clean" in sides[name]}
            for name, own in totals.items()
        },
        "licences": {name: own["licence"] for name, own in dataset.description.get("sources", {}).items()},
    }
    with _staged(out) as staged:
        seconds = sum(own["seconds"] * len(sides[name]) for name, own in totals.items())
        _check_space(round(seconds * dataset.sample_rate * BYTES_PER_SAMPLE[audio_format]), out)
        for name, own in sides.items():
            _SplitExport(dataset, name, own, audio_format, staged / name, out / name).write(progress, workers)
        (staged / SUMMARY).write_text(json.dumps(summary, indent=1) + "\n")
        os.sync()  # Or a power cut could leave the names without the audio.
        _check_empty(out)
        for name in (*sides, SUMMARY):
            (staged / name).rename(out / name)
    return summary


@dataclass(frozen=True)
class _SplitExport:
    dataset: Dataset
    name: str
    sides: list[str]
    audio_format: AudioFormat
    staged: Path
    final: Path  # Where the manifests say that the audio is.

    def write(self, progress: Progress, workers: int | None) -> None:
        shards = [shard for shard in self.dataset.description["shards"] if shard["split"] == self.name]
        bar = progress.add_task(f"Exporting {self.name}", total=sum(shard["samples"] for shard in shards))
        for side in self.sides:
            (self.staged / side).mkdir(parents=True)
        utterances: list[kaldi.Utterance] = []
        with (
            ThreadPoolExecutor(workers or usable_cpus()) as pool,
            gzip.GzipFile(self.staged / CUTS, "wb", compresslevel=6, mtime=0) as cuts,
        ):
            try:
                for lines, spoken in pool.map(self._write_shard, shards):
                    cuts.writelines(lines)
                    utterances += spoken
                    progress.advance(bar, len(spoken))
            finally:
                pool.shutdown(cancel_futures=True)
        for name, rows in kaldi.tables(utterances, self.final, self.audio_format, "clean" in self.sides).items():
            kaldi.write_table(self.staged / name, rows)

    def _write_shard(self, shard: Mapping[str, Any]) -> tuple[list[bytes], list[kaldi.Utterance]]:
        """Writes its audio, and returns its lines of the cuts and its utterances."""
        lines, utterances = [], []
        for metadata, audio in self._read(self.dataset.folder / shard["path"], shard["sha256"]):
            cut = self._cut(metadata)
            for side, data in audio.items():
                (self.staged / self._file(side, cut.id)).write_bytes(data)
            spoken = kaldi.utterance(cut.id, metadata["speaker"], cut.duration, metadata["text"])
            lines.append(json.dumps(cut.to_dict()).encode() + b"\n")
            utterances.append(spoken)
        return lines, utterances

    def _read(self, shard: Location, sha256: str) -> Iterator[tuple[dict[str, Any], dict[str, bytes]]]:
        """Each sample's JSON and audio files. Only the end tells that they were the bytes that the build wrote."""
        try:
            with shard.open("rb") as file, tarfile.open(fileobj=(hashed := _Hashed(file)), mode="r|") as archive:  # type: ignore[call-overload]
                wanted = {"json", *(f"{side}.flac" for side in self.sides)}
                members = (
                    (key, name, archive.extractfile(member).read())
                    for member in archive
                    for key, _, name in [member.name.partition(".")]
                    if name in wanted
                )
                for key, run in groupby(members, lambda member: member[0]):
                    contents = {name: data for _, name, data in run}
                    metadata = json.loads(contents["json"])
                    if metadata["key"] != key or not key.isalnum():  # It becomes a file's name.
                        raise ValueError(f"the sample {key!r} has no proper key")
                    yield metadata, {side: self._encode(contents[f"{side}.flac"]) for side in self.sides}
                hashed.read()
            if hashed.sha256.hexdigest() != sha256:
                raise ValueError("its SHA-256 has changed")
        except Exception as error:  # Each file system, and each kind of damage, fails in its own way.
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"{shard} is damaged or cannot be read ({cause}). Restore it, or the connection.") from None

    def _encode(self, flac: bytes) -> bytes:
        if self.audio_format == "flac":
            return flac
        pcm, sample_rate = soundfile.read(io.BytesIO(flac), dtype="int16")
        soundfile.write(wav := io.BytesIO(), pcm, sample_rate, format="WAV", subtype="PCM_16")
        return wav.getvalue()

    def _file(self, side: str, key: str) -> str:
        return f"{side}/{key}.{self.audio_format}"

    def _cut(self, metadata: Mapping[str, Any]) -> MonoCut:
        key, num_samples, sample_rate = metadata["key"], metadata["num_samples"], metadata["sample_rate"]
        duration_s = num_samples / sample_rate

        def recording(side: str, name: str) -> Recording:
            source = AudioSource(type="file", channels=[0], source=str(self.final / self._file(side, key)))
            return Recording(name, [source], sample_rate, num_samples, duration_s)

        labels = {name: metadata[name] for name in ("text", "language", "speaker")}
        described = {name: metadata[name] for name in DESCRIBED if name in metadata}
        supervision = SupervisionSegment(key, key, 0.0, duration_s, 0, **labels, custom=described)
        clean = {"clean": recording("clean", f"{key}-clean")} if "clean" in self.sides else None
        return MonoCut(key, 0.0, duration_s, 0, [supervision], recording=recording("noisy", key), custom=clean)


class _Hashed:
    """A file that is read once, from start to end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.sha256 = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self.sha256.update(data := self._file.read(size))
        return data


def _check_output(out: Path, dataset: Dataset) -> None:
    if isinstance(dataset.folder, Path) and out.is_relative_to(dataset.folder.resolve()):
        raise UserError(f"{out} lies inside the dataset {dataset.folder}, which never changes. Choose another --out.")
    if "|" in str(out) or not str(out).isprintable():
        raise UserError(
            f"{str(out)!r} has a | or an unprintable character, which wav.scp cannot hold. Choose another --out."
        )
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out a new or empty folder.")
    _check_empty(out)


def _check_empty(out: Path) -> None:
    if out.is_dir() and (names := names_in(out) - {STAGING}):
        held = "an export already" if SUMMARY in names else f"other files, such as {min(names)}"
        raise UserError(f"{out} holds {held}. Give --out a new or empty folder.")


def _check_space(needed: int, out: Path) -> None:
    if (free := free_bytes(out)) is not None and free < needed:
        raise UserError(
            f"The export needs about {decimal(needed)}, and the disk of {out} has {decimal(free)} free. "
            "Free some space, choose another --out, or export less with --split or --format flac."
        )


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """An empty, hidden folder in `out`, for one export at a time. What a killed one left there is removed."""
    staging = out / STAGING
    staging.mkdir(parents=True, exist_ok=True)
    held = take_lock(staging / "lock", f"Another export is writing to {out}. Wait for it, or choose another --out.")
    try:
        with held:
            try:
                shutil.rmtree(staging / "files", ignore_errors=True)
                (staging / "files").mkdir()
                yield staging / "files"
            finally:
                shutil.rmtree(staging / "files", ignore_errors=True)
    except KeyboardInterrupt:
        raise Interrupted("Stopped. Nothing was exported.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
