"""Finds the gaps in a stream's timestamps, which a call leaves where packets were lost or a microphone was muted."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import av

# A recorder that stamps packets as they arrive is late by up to this much, and catches up within a few frames.
JITTER_SECONDS, FRAMES_AHEAD = 0.1, 16
ROUNDING_SECONDS = 0.002  # Most containers count milliseconds.


def with_gaps(
    frames: Iterable[tuple[av.AudioFrame, int]], tick_s: float, start_s: float | None
) -> Iterator[tuple[av.AudioFrame, int, float]]:
    """Each frame and its number of samples, with the seconds that are missing before it.

    `start_s` is where the file's time starts, if that may be before its first frame.
    """
    # A frame's lead is its timestamp less the length of the frames before it. It rises at a gap, and stays up.
    ahead: deque[tuple[av.AudioFrame, int]] = deque()
    leads: deque[float] = deque()
    decoded_s, lead, settled, previous = 0.0, 0.0, start_s, None
    for counted in chain(frames, [None] * FRAMES_AHEAD):
        if counted:
            frame, count = counted
            lead = lead if frame.pts is None else frame.pts * tick_s - decoded_s
            decoded_s += count / frame.sample_rate
            ahead.append(counted)
            leads.append(lead)
        if not ahead or (counted and len(ahead) < FRAMES_AHEAD):
            continue
        (frame, count), first, gap_s = ahead.popleft(), leads[0], 0.0
        settled = first if settled is None else settled
        if previous is not None and first - previous > ROUNDING_SECONDS and _are_lost(first - previous, frame, leads):
            gap_s = first - previous
        elif first - settled > JITTER_SECONDS and min(leads) - settled > JITTER_SECONDS:
            gap_s = min(leads) - settled
        elif settled - first > JITTER_SECONDS and settled - max(leads) > JITTER_SECONDS:
            settled = first  # The clock was set back. No audio is dropped for that.
        settled, previous = settled + gap_s, leads.popleft()
        yield frame, count, gap_s


def _are_lost(step_s: float, frame: av.AudioFrame, leads: deque[float]) -> bool:
    """Whether a step, however short, is of whole frames, and on a clock that does not jitter."""
    frame_s = frame.samples / frame.sample_rate
    is_whole = abs(step_s - max(round(step_s / frame_s), 1) * frame_s) <= ROUNDING_SECONDS
    is_steady = all(after >= before - ROUNDING_SECONDS for before, after in pairwise(leads))
    return is_whole and is_steady and len(leads) == FRAMES_AHEAD
