"""Writes a dataset's audio as plain files, with the Lhotse and Kaldi manifests that other toolkits read."""

import gzip
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import soundfile
from lhotse import AudioSource, MonoCut, Recording
from rich.progress import Progress

from ....common.errors import UserError
from ....common.files import Location, full_name, resolved, write_atomically, write_bytes
from ....common.limits import usable_cpus
from ....common.out_folders import check_space, refuse_url
from ..adapters.lhotse_cuts import make_cut
from ..filtering import matching_stored
from ..folder import Dataset
from ..storage.sample_store import SampleStore
from ..storage.shards import FLAC_BYTES, further_columns
from . import kaldi
from .destination import CUTS, check_output, exporting
from .lowest_rate import at_lowest_rate

AudioFormat = Literal["wav", "flac"]

UPLOADERS = 32  # At a URL, the time goes in waiting for each request.
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": FLAC_BYTES}
# The keys of a sample's JSON that its supervision keeps, beside those that Lhotse has fields for.
DESCRIBED = (
    *("snr_db", "snr_over", "level_dbfs", "target", "copy", "speech", "noises", "rir", "distortions"),
    *("mixture", "speed", "babble", "band_hz", "built", "talker", "enrolment", "stems_gain"),
)


def export_dataset(
    dataset: Dataset,
    out: Location,
    progress: Progress,
    splits: Sequence[str] = (),
    audio_format: AudioFormat = "wav",
    workers: int | None = None,
    where: str | None = None,
    lowest_rate: bool = False,
) -> dict[str, Any]:
    """Returns what export.json holds. `out` gets that file last.

    At a URL the manifests hold URLs, which Lhotse reads if `smart_open` is installed, and Kaldi cannot.
    """
    refuse_url(out)
    out = resolved(out)
    chosen = _choose(dataset, splits or dataset.splits, where)
    sides = {name: dataset.audio_fields(name) for name in chosen}
    stores = {name: SampleStore(dataset, name) for name in chosen}
    seconds = {name: int(stores[name].lengths[rows].sum()) / dataset.sample_rate for name, rows in chosen.items()}
    check_output(out, dataset)
    summary: dict[str, Any] = {
        "dataset": full_name(dataset.folder),
        "fingerprints": dataset.description.fingerprints,
        "format": audio_format,
        "sample_rate": dataset.sample_rate,
        "splits": {
            name: {"samples": int(rows.sum()), "seconds": seconds[name], "has_references": "clean" in sides[name]}
            for name, rows in chosen.items()
        },
        "where": where,
        "licences": {name: source.licence for name, source in dataset.description.sources.items()},
    }
    workers = workers or (usable_cpus() if isinstance(out, Path) else UPLOADERS)
    with exporting(out, summary) as staged:
        written_seconds = sum(seconds[name] * len(split_sides) for name, split_sides in sides.items())
        needed_bytes = round(written_seconds * dataset.sample_rate * BYTES_PER_SAMPLE[audio_format])
        check_space(
            "The export", needed_bytes, out, "choose another --out, or export less with --split or --format flac"
        )
        for name, split_sides in sides.items():
            final = f"{full_name(out)}/{name}"
            split = _SplitExport(
                stores[name], chosen[name], name, split_sides, audio_format, staged / name, final, lowest_rate
            )
            summary["splits"][name]["samples_by_rate"] = split.write(progress, workers)
    return summary


def _choose(dataset: Dataset, splits: Sequence[str], where: str | None) -> dict[str, np.ndarray]:
    """A mask of the rows of each split that has some to export."""
    masks = {}
    for name in splits:
        every = np.ones(len(dataset.index(name, ["key"])), bool)
        masks[name] = every if where is None else matching_stored(dataset, name, where, "--where", with_enrolments=True)
    if not (chosen := {name: mask for name, mask in masks.items() if mask.any()}):
        raise UserError(f"--where: no sample of {', '.join(splits)} meets `{where}`. Correct the filter.")
    return chosen


@dataclass(frozen=True)
class _SplitExport:
    store: SampleStore
    is_chosen: np.ndarray  # By row.
    name: str
    sides: list[str]
    audio_format: AudioFormat
    staged: Location
    final: str  # Where the manifests say that the audio is.
    lowest_rate: bool

    def write(self, progress: Progress, workers: int) -> dict[str, int]:
        """Returns the number of samples at each rate."""
        bar = progress.add_task(f"Exporting {self.name}", total=int(self.is_chosen.sum()))
        utterances: list[kaldi.Utterance] = []
        with (
            ThreadPoolExecutor(workers) as pool,
            write_atomically(self.staged / CUTS) as file,
            gzip.GzipFile(CUTS, "wb", compresslevel=6, fileobj=file, mtime=0) as cuts,
        ):
            try:
                for lines, spoken in pool.map(self._write_shard, self.store.rows_by_shard()):
                    cuts.writelines(lines)
                    utterances += spoken
                    progress.advance(bar, len(spoken))
            finally:
                pool.shutdown(cancel_futures=True)
        for name, rows in kaldi.tables(utterances, self.final, self.audio_format, "clean" in self.sides).items():
            kaldi.write_table(self.staged / name, rows)
        if self.lowest_rate:
            rates = ((entry.id, str(entry.sample_rate)) for entry in sorted(utterances))
            kaldi.write_table(self.staged / "utt2fs", rates)
        return {str(rate): count for rate, count in sorted(Counter(entry.sample_rate for entry in utterances).items())}

    def _write_shard(self, rows: Sequence[int]) -> tuple[list[bytes], list[kaldi.Utterance]]:
        """Writes its audio, and returns its lines of the cuts and its utterances."""
        lines, utterances = [], []
        for row in filter(self.is_chosen.__getitem__, rows):
            files = self.store.files(row, ["json", *self.sides])
            metadata = json.loads(files.pop("json"))
            if metadata["key"] != self.store.keys[row].as_py() or not metadata["key"].isalnum():  # It names files.
                raise self.store.damage(row, "it has no proper key")
            if "enrolment" not in metadata:
                files.pop("enrolment", None)
            if self.lowest_rate:
                metadata, files = at_lowest_rate(metadata, files)
            cut = self._cut(metadata, files)
            for side, flac in files.items():
                write_bytes(self.staged / self._file(side, cut.id), self._encode(flac))
            # Where nobody speaks, the utterance is its own speaker, as Kaldi has it for an unknown one.
            spoken = kaldi.utterance(cut.id, metadata["speaker"] or cut.id, cut.duration, metadata["text"])
            lines.append(json.dumps(cut.to_dict()).encode() + b"\n")
            utterances.append(spoken._replace(sample_rate=cut.sampling_rate, has_enrolment="enrolment" in files))
        return lines, utterances

    def _encode(self, flac: bytes) -> bytes:
        if self.audio_format == "flac":
            return flac
        pcm, sample_rate = soundfile.read(io.BytesIO(flac), dtype="int16")
        soundfile.write(wav := io.BytesIO(), pcm, sample_rate, format="WAV", subtype="PCM_16")
        return wav.getvalue()

    def _file(self, side: str, key: str) -> str:
        return f"{side}/{key}.{self.audio_format}"

    def _cut(self, metadata: Mapping[str, Any], files: Mapping[str, bytes]) -> MonoCut:
        def recording(side: str, name: str) -> Recording:
            kind = "file" if isinstance(self.staged, Path) else "url"
            source = AudioSource(kind, [0], f"{self.final}/{self._file(side, metadata['key'])}")
            num_samples, sample_rate = metadata["num_samples"], metadata["sample_rate"]
            if side == "enrolment":
                num_samples = soundfile.info(io.BytesIO(files[side])).frames
            return Recording(name, [source], sample_rate, num_samples, num_samples / sample_rate)

        further = further_columns(metadata)
        return make_cut({**metadata, **further}, (*DESCRIBED, *further), files, recording)
