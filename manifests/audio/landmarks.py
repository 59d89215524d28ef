"""Places in a compressed file at which decoding can start, with the number of the frame at each.

Timestamps cannot serve: Matroska's are in milliseconds, an MP3 has none, and a joined file's start again.
"""

import struct
import sys
from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple, Self

from .containers import Link

if TYPE_CHECKING:
    from av import Packet

SPACING_SECONDS = 5
# A lossy decoder carries state from packet to packet, so it is run in on this much before a landmark.
RUN_IN_SECONDS = 1
LOSSLESS_CODECS = ("alac", "ape", "flac", "pcm_", "tak", "tta", "wavpack")
LOSSY_CODECS = (
    "aac",
    "ac3",
    "adpcm_ima",
    "adpcm_ms",
    "amr",
    "eac3",
    "gsm",
    "mp1",
    "mp2",
    "mp3",
    "opus",
    "vorbis",
    "wmav",
)
_PACKED = struct.Struct("<7q")


class Landmark(NamedTuple):
    frame: int  # The first that its packet decodes to.
    position: int  # Of that packet in its link, in bytes. -1 for the link's start.
    landing: int  # Where to seek before it: a time, or a position if the format has no times.
    first_frame: int  # Of its link.
    stop_frame: int  # After a seek, FFmpeg no longer trims the padding that follows this.
    link_start: int
    link_end: int

    @classmethod
    def first(cls, link: Link, frame: int) -> Self:
        return cls(frame, -1, 0, frame, sys.maxsize, *link)

    @property
    def is_first(self) -> bool:
        return self.position < 0

    @property
    def link(self) -> Link:
        return Link(self.link_start, self.link_end)


def unpack(landmarks: bytes) -> list[Landmark]:
    """They are kept as bytes, since a corpus has millions."""
    return list(map(Landmark._make, _PACKED.iter_unpack(landmarks)))


def between(landmarks: bytes, start: int, stop: int) -> bytes:
    """Only those that reading these frames needs."""

    def count_up_to(frame: int) -> int:
        places = range(0, len(landmarks), _PACKED.size)
        return bisect_right(places, frame, key=lambda place: _PACKED.unpack_from(landmarks, place)[0])

    return landmarks[max(count_up_to(start) - 1, 0) * _PACKED.size : count_up_to(stop) * _PACKED.size]


class Surveyor:
    """Notes landmarks while a file is decoded from its start. Whoever decodes it keeps `num_frames` up."""

    def __init__(self, sample_rate: int) -> None:
        self.num_frames, self._sample_rate = 0, sample_rate
        self._marks: list[Landmark] = []

    def start_link(self, link: Link, codec: str | None, lands_by_position: bool) -> None:
        self._marks.append(Landmark.first(link, self.num_frames))
        self._is_seekable = codec is not None and codec.startswith(LOSSLESS_CODECS + LOSSY_CODECS)
        self._run_in = RUN_IN_SECONDS * self._sample_rate if codec and codec.startswith(LOSSY_CODECS) else 0
        self._lands_by_position, self._furthest = lands_by_position, -1
        self._landing: tuple[int, int] | None = None  # With its frame.

    def pass_packet(self, packet: "Packet") -> "Packet":
        # Packets can share a position, as on an Ogg page. Only the first of them can be found again by it.
        if not self._is_seekable or (position := packet.pos) is None or position <= self._furthest:
            return packet
        self._furthest, last = position, self._marks[-1]
        if self._landing is None and self.num_frames >= last.frame + SPACING_SECONDS * self._sample_rate - self._run_in:
            landing = position if self._lands_by_position else packet.pts
            self._landing = None if landing is None else (landing, self.num_frames)
        if self._landing and self.num_frames >= self._landing[1] + self._run_in:
            self._marks.append(last._replace(frame=self.num_frames, position=position, landing=self._landing[0]))
            self._landing = None
        return packet

    def packed(self) -> bytes:
        if len(self._marks) == 1:
            return b""
        firsts = {mark.link: mark.first_frame for mark in self._marks}
        stops = dict(zip(firsts, [*firsts.values(), self.num_frames][1:], strict=True))
        return b"".join(_PACKED.pack(*mark._replace(stop_frame=stops[mark.link])) for mark in self._marks)
