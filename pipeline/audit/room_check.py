"""Measures the SNR of samples in a room, which their shards alone cannot show, by convolving their sources anew.

Nothing here knows how rooms.py aligns or scales a room: the delay and the gains are fitted to the stored input.
So is the gain of the direct path above a narrow room's band.
"""

import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import soundfile
from scipy.fft import irfft, next_fast_len, rfft

from ...common.files import Location
from ...common.seeding import generator
from ...manifests.clips import Clip
from ...recipes.reverberation import find_direct_path, measure_room_band
from ..dataset.folder import Dataset
from ..samples.mixing import ACTIVE_POWER, ACTIVITY_FRAME_SECONDS, change_speed, loop, power
from ..samples.top_band import CROSSOVER, top_gains, widen
from .inventory import Problem, Streamer
from .shard_inspection import SNR_TOLERANCE_DB
from .source_stretches import SourceStretch, name_of, read_stretches

# Of each split's samples that need it, one in so many is checked, within these bounds.
ONE_IN, FEWEST, MOST = 100, 4, 64
ROUNDING_POWER = 0.25  # In 16-bit steps: above what rounding the speech and the noise adds.
UNEXPLAINED_SHARE = 1e-3  # Of the speech's power.
# A frame this close to the threshold of activity may fall on either side of it.
THRESHOLD_MARGINS = (0.9, 1.1)


class Case(NamedTuple):
    metadata: Mapping[str, Any]
    noisy: np.ndarray
    sources: list[SourceStretch]  # Of each of its uses.


class Verdict(NamedTuple):
    fault: str | None = None
    absent: str | None = None  # The name of a source file that is gone or has changed.


@dataclass
class RoomFindings:
    checked: Counter[str] = field(default_factory=Counter)  # By split.
    problems: list[Problem] = field(default_factory=list)
    unproved: list[str] = field(default_factory=list)


def check_rooms(dataset: Dataset, stream: Streamer, clips: Iterable[Clip] = ()) -> RoomFindings:
    """For a dataset whose shards and records are whole."""
    findings, clips = RoomFindings(), list(clips)
    if not (rows := _select(dataset)):
        return findings
    unproved = "The SNR of samples in a room was not checked"
    if difference := dataset.description.decoding_difference:
        findings.unproved.append(f"{unproved}: {difference}.")
        return findings
    spans = [(dataset.folder.resolve() / row["shard"], row["byte_offset"], row["byte_length"]) for row in rows]
    samples = list(stream(_read_sample, spans, "Reading samples in rooms"))
    sources = []
    for origin, run in groupby(samples, lambda sample: dataset.origin(sample[0]["split"])):
        uses = [(_uses(metadata), len(noisy)) for metadata, noisy in run]
        # Today's clips may be other audio under the names of a frozen split's.
        sources += read_stretches(origin, uses, clips if origin is dataset else (), stream)
    cases = [Case(*sample, stretches) for sample, stretches in zip(samples, sources, strict=True)]
    absent = []
    for row, verdict in zip(rows, stream(judge, cases, "Convolving their sources"), strict=True):
        if verdict.absent:
            absent.append(verdict.absent)
            continue
        findings.checked[row["split"]] += 1
        if verdict.fault:
            message = f"sample {row['key']}: {verdict.fault}"
            findings.problems.append(Problem("levels", message, str(dataset.folder), row["shard"]))
    if absent:
        findings.unproved.append(
            f"{unproved} for {len(absent):,} of the {len(rows):,} chosen, since source files such as {min(absent)} "
            "have changed, or are not where the manifests say."
        )
    return findings


def _select(dataset: Dataset) -> list[dict[str, Any]]:
    recipe, index = dataset.as_mixed, dataset.index()
    index = index.filter(pc.is_valid(index["room"]))
    if "distortions" in index.column_names:  # They come after the SNR is set, and cannot be undone.
        index = index.filter(pc.equal(pc.list_value_length(index["distortions"]), 0))
    index, rows = index.select(["key", "split", "shard", "byte_offset", "byte_length"]), []
    for split in dataset.splits:
        in_split = index.filter(pc.equal(index["split"], split)).sort_by("key")
        if len(in_split) and recipe.mix_of(split).target != "reverberant":  # Else the shards alone show it.
            count = min(len(in_split), max(FEWEST, len(in_split) // ONE_IN), MOST)
            rows += in_split.take(
                generator(recipe.seed, "audit", split).choice(len(in_split), count, replace=False)
            ).to_pylist()
    return rows


def _read_sample(span: tuple[Location, int, int]) -> tuple[dict[str, Any], np.ndarray]:
    shard, offset, length = span
    with shard.open("rb") as file:
        file.seek(offset)
        data = file.read(length)
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = {
            member.name.partition(".")[2]: data[member.offset_data : member.offset_data + member.size]
            for member in archive
        }
    return json.loads(members["json"]), soundfile.read(io.BytesIO(members["noisy.flac"]), dtype="int16")[0]


def _uses(metadata: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [metadata["speech"], metadata["rir"], *metadata["noises"], *metadata.get("babble", ())]


def judge(case: Case) -> Verdict:
    if unlisted := [source.name for source in case.sources if source.state == "unlisted"]:
        return Verdict(f"it names {unlisted[0]}, which the manifests do not list")
    if absent := [source.name for source in case.sources if source.state == "absent"]:
        return Verdict(absent=absent[0])
    try:
        fault = _find_fault(case)
    except Exception as error:  # A file that has been replaced can fail to fit in any way.
        fault = f"it cannot be made again from its sources ({type(error).__name__}: {error})"
    # Sources that explain the input are the right ones, whatever their bytes.
    if fault and (changed := [source.name for source in case.sources if source.state == "changed"]):
        return Verdict(absent=changed[0])
    return Verdict(fault)


def _find_fault(case: Case) -> str | None:
    metadata, noisy = case.metadata, case.noisy.astype(np.float64)
    rate, length = metadata["sample_rate"], len(noisy)
    speech, rir, *noises = (source.audio.astype(np.float64) for source in case.sources)
    speech = change_speed(speech - speech.mean(), metadata.get("speed", 1), length)
    noises = [
        noise if source.loop_offset is None else loop(noise - noise.mean(), source.loop_offset, length, rate)
        for noise, source in zip(noises, case.sources[2:], strict=True)
    ]
    band_hz, top = metadata["rir"].get("band_hz"), None
    # A room that states no band was used as it is, and a direct target then has all of the speech's.
    needed_hz = band_hz or (metadata["target"] == "direct") * metadata["measures"].get("bandwidth_hz", 0)
    if CROSSOVER[0] * needed_hz > (measured_hz := measure_room_band(rir, rate)):
        return f"{name_of(metadata['rir'])} ends at {measured_hz:g} Hz, and was used up to {needed_hz:g} Hz"
    if band_hz and band_hz < rate / 2:
        rir, size = widen(rir, find_direct_path(rir, rate), rate, band_hz)[0], next_fast_len(length + rate, real=True)
        top = irfft(rfft(speech, size) * top_gains(size, rate, band_hz), size)[:length]
    reverberant, unexplained = fit_room(noisy, speech, rir, noises, top)
    if not unexplained <= ROUNDING_POWER + UNEXPLAINED_SHARE * power(reverberant):
        return f"its input is not its speech through {name_of(metadata['rir'])}, with the noises that it names"
    reverberant, snr_over = np.rint(reverberant), metadata["snr_over"]
    speech_powers = _powers(reverberant, rate, snr_over != "sample")
    noise_powers = _powers(noisy - reverberant, rate, snr_over == "active_both")
    lowest, highest = 10 * np.log10(np.divide(speech_powers, noise_powers[::-1]))
    tolerance = SNR_TOLERANCE_DB + 10 * np.log10(
        1 + ROUNDING_POWER / min(power(reverberant), power(noisy - reverberant))
    )
    if not lowest - tolerance <= metadata["snr_db"] <= highest + tolerance:
        return f"its SNR in its room is {(lowest + highest) / 2:.2f} dB, and its JSON says {metadata['snr_db']}"
    return None


def fit_room(
    noisy: np.ndarray, speech: np.ndarray, rir: np.ndarray, noises: Sequence[np.ndarray], top: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The speech in the room as `noisy` holds it, and the power that neither it nor the noises explain.

    Least squares for the gains of the speech and of each noise, at every delay within the RIR at once.
    `top` is speech that passes beside the RIR, without delay.
    """
    length, size = len(noisy), next_fast_len(len(noisy) + len(rir), real=True)
    spectrum = rfft(speech, size) * rfft(rir, size)
    convolved = irfft(spectrum, size)
    columns, triangle = np.linalg.qr(np.stack([np.ones(length), *noises, *([] if top is None else [top])], axis=1))
    basis = columns.T

    def without_noises(audio: np.ndarray) -> np.ndarray:
        return audio - basis @ audio @ basis

    def at_each_delay(audio: np.ndarray) -> np.ndarray:
        return irfft(spectrum * rfft(audio, size).conj(), size)[: len(rir)]

    rest, sums = without_noises(noisy), np.concatenate([[0], np.cumsum(convolved**2)])
    energies = (
        sums[length : length + len(rir)] - sums[: len(rir)] - sum(at_each_delay(direction) ** 2 for direction in basis)
    )
    products, energies = at_each_delay(rest), np.maximum(energies, 1e-9 * sums[-1])
    delay = int(np.argmax(products**2 / energies))
    reverberant = products[delay] / energies[delay] * convolved[delay : delay + length]
    unexplained = power(rest - without_noises(reverberant))
    if top is not None:
        reverberant += basis[-1] @ (noisy - reverberant) / triangle[-1, -1] * top
    return reverberant, unexplained


def _powers(audio: np.ndarray, sample_rate: int, over_active_frames: bool) -> tuple[float, float]:
    """The least and the most that a meter can have read."""
    whole = power(audio)
    if not over_active_frames:
        return whole, whole
    step = round(ACTIVITY_FRAME_SECONDS * sample_rate)
    frames = [audio[start : start + step] for start in range(0, len(audio), step)]
    low, high = (
        power(np.concatenate([frame for frame in frames if power(frame) > margin * ACTIVE_POWER * whole]))
        for margin in THRESHOLD_MARGINS
    )
    return low, high
