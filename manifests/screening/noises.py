"""Cuts the clear speech out of noises, since a model that had it as noise would learn to remove voices."""

from itertools import groupby
from typing import NamedTuple

from ...recipes.schema import SHORTEST_SECONDS
from ..audio.measures import Measures
from ..recordings import SourceRecording

# A crowd's murmur is its own noise, and so has a low SNR.
CLEAR_SPEECH_SHARE, CLEAR_SNR_DB = 0.25, 10
# Beside clear speech, a stretch with this much may hold its first or last word.
SPILT_SPEECH_SHARE = 0.05


class Pieces(NamedTuple):
    noise: list[SourceRecording]
    speech: list[SourceRecording]


def _is_clear(measures: Measures) -> bool:
    return measures.speech_share >= CLEAR_SPEECH_SHARE and measures.estimated_snr_db >= CLEAR_SNR_DB


def part_from_speech(clip: SourceRecording) -> Pieces:
    """Without clear speech it stays whole. Else its pieces are segments, numbered from 1 by their first stretch."""
    stretches = clip.measured_spans[1:] or clip.measured_spans
    if not any(is_clear := [_is_clear(measures) for _, measures in stretches]):
        return Pieces([clip], [])

    is_taken = [
        any(is_clear[max(number - 1, 0) : number + 2]) and measures.speech_share >= SPILT_SPEECH_SHARE
        for number, (_, measures) in enumerate(stretches)
    ]
    pieces = Pieces([], [])
    for is_speech, run in groupby(range(len(stretches)), is_taken.__getitem__):
        numbers = list(run)
        piece = clip.piece(numbers[0] + 1, (stretches[numbers[0]][0][0], stretches[numbers[-1]][0][1]))
        sound = piece.num_samples - sum(last - first for first, last in piece.silences)
        # The silence around speech goes with it, since it could be mixed at no SNR.
        (pieces.speech if is_speech or sound < SHORTEST_SECONDS * clip.sample_rate else pieces.noise).append(piece)
    return pieces
