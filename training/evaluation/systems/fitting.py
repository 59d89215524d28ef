"""Fits each system's files to their references, where a difference in length is no fault of the system."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ....common.files import Location
from ..inputs.clips import ScoredClip
from ..inputs.pairing import name_some
from ..measuring.delays import find_lag, has_delay
from ..measuring.lengths import LENGTH_SLACK_SECONDS, copy_start, measure_length
from ..measuring.measurements import Measurements
from ..measuring.sounds import Measured
from ..results import RATE, UNPROCESSED, in_khz
from .outputs import SystemOutput

Lengths = Mapping[Location | None, Measured]  # Of the files that can be decoded.


@dataclass(frozen=True)
class Fitted:
    files: list[list[Location]]  # To score for each output: its own, or shortened copies.
    misfits: dict[ScoredClip, str]  # Why a clip's input is not of its reference.
    notes: list[str]


def fit_lengths(
    clips: Sequence[ScoredClip], outputs: Sequence[SystemOutput], measurements: Measurements, folder: Location
) -> Fitted:
    """The outputs have their delays. Copies go in `folder`."""
    paths = [*(clip.clean for clip in clips if clip.clean), *(file for output in outputs for file in output.files)]
    measured = measurements.apply(measure_length, [(path,) for path in paths], "Measuring lengths")
    lengths: Lengths = {path: length for path, length in zip(paths, measured, strict=True) if "failure" not in length}
    has_inputs = outputs[0].name == UNPROCESSED
    tails, misfits = _check_inputs(clips, outputs[0].delay, lengths, measurements) if has_inputs else ({}, {})
    notes = []
    if tails:
        notes.append(
            f"Inputs that outlast their references: {len(tails):,} ({name_some([clip.name for clip in tails])}). "
            "That end is dropped from every system's file."
        )
    files = []
    for output in outputs:
        cuts, padded, overlong = {}, 0, []
        for clip, file in zip(clips, output.files, strict=True):
            length, wanted = lengths.get(file), lengths.get(clip.clean or clip.noisy)
            if not length or not wanted or clip in misfits:
                continue
            end = wanted["seconds"] + max(output.delay, 0) / RATE
            if length["seconds"] <= end + LENGTH_SLACK_SECONDS:
                continue
            latest = end + tails.get(clip, 0) + LENGTH_SLACK_SECONDS
            if length["sound_seconds"] <= latest:
                cuts[clip] = file, end
                padded += length["seconds"] > latest
            else:
                overlong.append(clip.name)
        copy = partial(copy_start, folder)
        copies = dict(
            zip(cuts, measurements.executor.map(copy, list(cuts.values()), "Cutting") if cuts else (), strict=True)
        )
        files.append([copies.get(clip, file) for clip, file in zip(clips, output.files, strict=True)])
        name = output.name + f" ({output.source})" * (sum(other.name == output.name for other in outputs) > 1)
        if padded:
            notes.append(f"{name} pads {padded:,} of its files with silence, which was dropped before scoring.")
        if overlong and not has_inputs:
            notes.append(
                f"{name} goes on after the reference ends in {len(overlong):,} of its files ({name_some(overlong)}). "
                "If its inputs do too, give --noisy, and that will not count against it."
            )
        notes += _note_lower_rates(name, clips, output.files, lengths)
    return Fitted(files, misfits, notes)


def _check_inputs(
    clips: Sequence[ScoredClip], delay: float, lengths: Lengths, measurements: Measurements
) -> tuple[dict[ScoredClip, float], dict[ScoredClip, str]]:
    """The seconds by which inputs that start with their references outlast them, and the inputs that do not fit."""
    excesses = {
        clip: lengths[clip.noisy]["seconds"] - lengths[clip.clean]["seconds"]
        for clip in clips
        if clip.noisy in lengths and clip.clean in lengths
    }
    odd = [
        clip for clip, excess in excesses.items() if min(abs(excess), abs(excess - delay / RATE)) > LENGTH_SLACK_SECONDS
    ]
    lags = measurements.apply(find_lag, [(clip.clean, clip.noisy, clip.sample_rate) for clip in odd], "Aligning")
    tails, misfits = {}, {}
    for clip, lag in zip(odd, lags, strict=True):
        if excesses[clip] > max(delay / RATE, 0) and has_delay(lag, delay):
            tails[clip] = excesses[clip]
        elif not lag.get("is_of_clip"):  # Each metric reports an unusable reference.
            noisy, clean = (lengths[path]["seconds"] for path in (clip.noisy, clip.clean))
            misfits[clip] = f"the input lasts {noisy:.2f} s, and its reference {clean:.2f} s"
    return tails, misfits


def _note_lower_rates(
    name: str, clips: Sequence[ScoredClip], files: Sequence[Location], lengths: Lengths
) -> Iterator[str]:
    pairs = [(lengths[file]["sample_rate"], clip) for clip, file in zip(clips, files, strict=True) if file in lengths]
    if lower := [rate for rate, clip in pairs if clip.clean in lengths and rate < clip.sample_rate]:
        yield (
            f"{name} has {len(lower):,} of its files at {in_khz(lower)}, below their references' rate. "
            "The band that they lack counts against it in each metric that is taken at a higher rate."
        )
