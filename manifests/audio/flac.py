"""Decodes a shard's member. FFmpeg's decoder finds the frames by itself, in a third less time than with its demuxer."""

from typing import cast

import av
import numpy as np

from .streams import SAMPLE_TYPES, as_float

STREAM_INFO = slice(8, 42)


def decode_mono(data: bytes) -> np.ndarray:
    """A whole file of one channel. Raises ValueError if it is anything else."""
    fields = int.from_bytes(data[18:26], "big")  # The rate, then the channels less one, the depth and the length.
    if len(data) < STREAM_INFO.stop or data[:4] != b"fLaC" or fields >> 41 & 7:
        raise ValueError("its audio is not FLAC of one channel")
    position, is_last = 4, False
    while not is_last:
        block = data[position : position + 4] or b"\x80"
        position, is_last = position + 4 + int.from_bytes(block[1:], "big"), block[0] >= 0x80
    decoder = av.CodecContext.create("flac", "r")
    decoder.extradata, decoder.thread_count = data[STREAM_INFO], 1
    packet = av.Packet(len(coded := data[position:]))  # A copy, with the padding that a decoder may read past the end.
    if coded:
        packet.update(coded)
    try:
        frames = decoder.decode(packet)
        kind = SAMPLE_TYPES[frames[0].format.name]
    except (LookupError, av.FFmpegError) as error:
        raise ValueError(f"its FLAC does not decode: {error}") from None
    if fields % (1 << 36) not in (0, sum(frame.samples for frame in frames)):
        raise ValueError("its FLAC is not of the length that it states")
    return as_float([np.frombuffer(cast(memoryview, frame.planes[0]), kind, frame.samples) for frame in frames])
