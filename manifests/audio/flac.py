"""A short cut for the commonest reads: a shard's member.

FFmpeg's decoder finds the frames by itself, and without its demuxer the read takes a third less time.
"""

import io
from typing import IO, NamedTuple, cast

import av
import numpy as np

from .streams import SAMPLE_TYPES, as_float

STREAM_INFO = slice(8, 42)


class FlacHeader(NamedTuple):
    stream_info: bytes
    sample_rate: int
    num_channels: int
    num_frames: int  # 0 if it is not known.
    first_position: int


def _header_of(file: IO[bytes]) -> FlacHeader | None:
    if len(head := file.read(STREAM_INFO.stop)) < STREAM_INFO.stop or head[:4] != b"fLaC":
        return None
    position, is_last = 4, False
    while not is_last:
        file.seek(position)
        block = file.read(4) or b"\x80"
        position, is_last = position + 4 + int.from_bytes(block[1:], "big"), block[0] >= 0x80
    fields = int.from_bytes(head[18:26], "big")
    return FlacHeader(head[STREAM_INFO], fields >> 44, (fields >> 41 & 7) + 1, fields % (1 << 36), position)


def decode_mono(data: bytes) -> np.ndarray:
    """A whole file of one channel. Raises ValueError if it is anything else."""
    if (header := _header_of(io.BytesIO(data))) is None or header.num_channels != 1:
        raise ValueError("its audio is not FLAC of one channel")
    return _decode(header, data[header.first_position :]).ravel()


def _decode(header: FlacHeader, data: bytes) -> np.ndarray:
    decoder = av.CodecContext.create("flac", "r")
    decoder.extradata, decoder.thread_count = header.stream_info, 1
    try:
        packet = av.Packet(len(data))  # A copy, with the padding that a decoder may read past the end.
        packet.update(data)
        frames = decoder.decode(packet)
        kind, width = SAMPLE_TYPES[frames[0].format.name], header.num_channels
    except (LookupError, av.FFmpegError) as error:
        raise ValueError(f"its FLAC does not decode: {error}") from None
    pieces = [np.frombuffer(cast(memoryview, frame.planes[0]), kind, frame.samples * width) for frame in frames]
    return as_float(pieces).reshape(-1, width)
