"""Audio in the formats that users bring, made with FFmpeg's encoders."""

import io

import av
import numpy as np

# By name: the container, the codec and the sample rate.
ENCODINGS = {
    "wav": ("wav", "pcm_s16le", 16000),
    "wav-24": ("wav", "pcm_s24le", 44100),
    "wav-mp3": ("wav", "libmp3lame", 16000),
    "w64": ("w64", "pcm_s16le", 16000),
    "aiff": ("aiff", "pcm_s16be", 16000),
    "au": ("au", "pcm_mulaw", 8000),
    "caf": ("caf", "pcm_s16le", 16000),
    "caf-alac": ("caf", "alac", 16000),
    "flac": ("flac", "flac", 16000),
    "ogg-flac": ("ogg", "flac", 16000),
    "opus": ("ogg", "libopus", 48000),
    "mp3": ("mp3", "libmp3lame", 22050),
    "mp2": ("mp2", "mp2", 32000),
    "aac": ("adts", "aac", 16000),
    "m4a": ("ipod", "aac", 16000),
    "m4a-alac": ("ipod", "alac", 16000),
    "3gp": ("3gp", "aac", 8000),
    "wma": ("asf", "wmav2", 22050),
    "webm": ("webm", "libopus", 48000),
    "mka": ("matroska", "flac", 44100),
    "wavpack": ("wv", "wavpack", 16000),
    "ac3": ("ac3", "ac3", 32000),
}


class Pipe:
    """A writer cannot go back in it to complete a header."""

    def __init__(self, file):
        self.write = file.write


def encode(audio, container, codec, rate, is_piped=False, retime=None, **options):
    """`audio` is (frames,) or (frames, channels). `retime` gives a packet its time in seconds, or None to lose it."""
    channels = np.ascontiguousarray(np.atleast_2d(audio.T), np.float32)
    layout, file = {1: "mono", 2: "stereo"}[len(channels)], io.BytesIO()
    with av.open(Pipe(file) if is_piped else file, "w", container, container_options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        stream.bit_rate = min(4 * rate, 64000)
        if codec == "libopus":
            stream.codec_context.options = {"compression_level": "0"}
        elif codec == "aac":
            stream.codec_context.options = {"aac_coder": "fast"}
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        packets = [*stream.encode(frame), *stream.encode(None)]
        output.mux(list(_retimed(packets, retime)) if retime else packets)
    return file.getvalue()


def _retimed(packets, retime):
    for packet in packets:
        if (time_s := retime(float(packet.pts * packet.time_base))) is not None:
            packet.pts = packet.dts = round(time_s / packet.time_base)
            yield packet


def losing(start_s, end_s):
    return lambda time_s: None if start_s <= time_s < end_s else time_s
