"""Measures the levels of samples in a room or with a talker, which shards cannot show, by convolving their sources.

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
from ..samples.mixing import change_speed, loop, power
from ..samples.talkers import place
from ..samples.top_band import CROSSOVER, top_gains, widen
from .inventory import Problem, Streamer
from .levels import ROUNDING_POWER, find_level_fault, span_of
from .source_stretches import SourceStretch, name_of, read_stretches

# Of each split's samples that need it, one in so many is checked, within these bounds.
ONE_IN, FEWEST, MOST = 100, 4, 64
UNEXPLAINED_SHARE = 1e-3  # Of the louder voice's power.
TURNS_OF_TWO_VOICES = 6


class Case(NamedTuple):
    metadata: Mapping[str, Any]
    noisy: np.ndarray
    sources: list[SourceStretch]  # Of each of its uses.


class Outcome(NamedTuple):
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
    has_talkers = any(row.get("talker_key") for row in rows)
    unproved = f"The SNR of samples in a room{' or with a talker' * has_talkers} was not checked"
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
    if "distortions" in index.column_names:  # They come after the SNR is set, and cannot be undone.
        index = index.filter(pc.equal(pc.list_value_length(index["distortions"]), 0))
    names = {"key", "split", "shard", "byte_offset", "byte_length", "room", "talker_key"}
    index, rows = index.select([name for name in index.column_names if name in names]), dict[str, Any]()
    for split in dataset.splits:
        mix = recipe.mix_of(split)
        # With a reverberant target, the shards alone show a room's SNR.
        for column in ["room"] * (mix.target != "reverberant") + ["talker_key"] * bool(mix.talker_probability):
            needy = index.filter((pc.field("split") == split) & pc.field(column).is_valid()).sort_by("key")
            count = min(len(needy), max(FEWEST, len(needy) // ONE_IN), MOST)
            chosen = generator(recipe.seed, "audit", split).choice(len(needy), count, replace=False)
            rows |= {row["key"]: row for row in needy.take(chosen).to_pylist()}
    return list(rows.values())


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
    voices = (use for voice in _voices(metadata) for use in voice if use)
    return [*voices, *metadata["noises"], *metadata.get("babble", ())]


def _voices(metadata: Mapping[str, Any]) -> list[tuple[Mapping[str, Any], Mapping[str, Any] | None]]:
    """The speech and the talker, where it has them, each with its RIR."""
    speech = [] if metadata.get("mixture") == "absent" else [(metadata["speech"], metadata["rir"])]
    return [*speech, (talker, talker["rir"])] if (talker := metadata.get("talker")) else [*speech]


def judge(case: Case) -> Outcome:
    if unlisted := [source.name for source in case.sources if source.state == "unlisted"]:
        return Outcome(f"it names {unlisted[0]}, which the manifests do not list")
    if absent := [source.name for source in case.sources if source.state == "absent"]:
        return Outcome(absent=absent[0])
    try:
        fault = _find_fault(case)
    except Exception as error:  # A file that has been replaced can fail to fit in any way.
        fault = f"it cannot be made again from its sources ({type(error).__name__}: {error})"
    # Sources that explain the input are the right ones, whatever their bytes.
    if fault and (changed := [source.name for source in case.sources if source.state == "changed"]):
        return Outcome(absent=changed[0])
    return Outcome(fault)


def _find_fault(case: Case) -> str | None:
    metadata, noisy = case.metadata, case.noisy.astype(np.float64)
    rate, length, sources = metadata["sample_rate"], len(noisy), iter(case.sources)
    voices = []
    for use, room in _voices(metadata):
        speech, top = next(sources).audio.astype(np.float64), None
        rir = next(sources).audio.astype(np.float64) if room else np.ones(1)
        if use is metadata["speech"]:
            speech = change_speed(speech - speech.mean(), metadata.get("speed", 1), length)
        else:
            speech = place(speech, use.get("speed", 1), span_of(metadata), length, rate)
        if room:
            band_hz, is_direct = room.get("band_hz"), use is metadata["speech"] and metadata["target"] == "direct"
            # A room that states no band was used as it is, and a direct target then has all of the speech's.
            needed_hz = band_hz or is_direct * metadata["measures"].get("bandwidth_hz", 0)
            if CROSSOVER[0] * needed_hz > (measured_hz := measure_room_band(rir, rate)):
                return f"{name_of(room)} ends at {measured_hz:g} Hz, and was used up to {needed_hz:g} Hz"
            if band_hz and band_hz < rate / 2:
                rir = widen(rir, find_direct_path(rir, rate), rate, band_hz)[0]
                size = next_fast_len(length + rate, real=True)
                top = irfft(rfft(speech, size) * top_gains(size, rate, band_hz), size)[:length]
        voices.append((speech, rir, top))
    noises = []
    for source in sources:
        noise = source.audio.astype(np.float64)
        noises.append(
            noise if source.loop_offset is None else loop(noise - noise.mean(), source.loop_offset, length, rate)
        )
    reverberant: dict[int, np.ndarray] = {}
    for turn in range(1 if len(voices) == 1 else TURNS_OF_TWO_VOICES):  # Each is fitted beside the other's last fit.
        speech, rir, top = voices[number := turn % len(voices)]
        others = [audio for other, audio in reverberant.items() if other != number]
        reverberant[number], unexplained = fit_room(noisy, speech, rir, [*noises, *others], top)
    if not unexplained <= len(voices) * ROUNDING_POWER + UNEXPLAINED_SHARE * max(map(power, reverberant.values())):
        through = f" through {name_of(metadata['rir'])}" if metadata["rir"] else ""
        named = "talker and noises" if "talker" in metadata else "noises"
        return f"its input is not its speech{through}, with the {named} that it names"
    speech, *talker = map(np.rint, reverberant.values())
    return find_level_fault(metadata, speech, noisy - sum(talker, speech), *talker)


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
