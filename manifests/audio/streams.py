"""One link of a file as FFmpeg has it open: its packets and its samples, from start to end."""

from collections.abc import Iterator
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import IO, NamedTuple, cast

import av
import numpy as np
from av.stream import Disposition

from .containers import DecodeError, Link, Window, cut_short, damaged, stale_header
from .timestamps import with_gaps

LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 1000, 768_000, 128
BLOCK_FRAMES = 1 << 16
# Each of these holds its own audio. Playlists, scripts and lists of other files are not among them.
# Untested: amr, ape, avi, dsf, dss, dts, mpc, mpeg, rm, shn, tak, truehd, tta and voc.
DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,eac3,flac,flv,ircam,loas,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,"
    "nistsphere,ogg,rm,shn,sox,tak,truehd,tta,voc,w64,wav,wv,xwma"
)
OPTIONS = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
# Naming the commonest formats saves FFmpeg from trying hundreds. In a WAV it would also search 32 packets for DTS.
KNOWN_FORMATS: dict[bytes, tuple[str | None, dict[str, str]]] = {
    b"fLaC": ("flac", OPTIONS),
    b"OggS": ("ogg", OPTIONS),
    b"RIFFWAVE": ("wav", OPTIONS | {"max_probe_packets": "1", "max_size": "4096", "probesize": "32"}),
}
# Their headers count their samples exactly.
COUNTED_FORMATS = frozenset({"ape", "au", "flac", "nistsphere", "tak", "tta", "wv"})
LOSSLESS_CODECS = ("alac", "ape", "flac", "pcm_", "tak", "tta", "wavpack")
# If these hold PCM, it is one run of samples.
PLAIN_FORMATS = frozenset({"aiff", "au", "caf", "ircam", "nistsphere", "sox", "w64", "wav"})
# These state when each packet is due. In the others, FFmpeg works that out from the packets before.
TIMED_FORMATS = frozenset({"asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts", "ogg", "rm"})
# Hours for a file of a megabyte. More is a spoiled timestamp, whose silence would fill the disk.
MOST_GAP_SAMPLES_PER_BYTE = 500
AC3_SLACK_BYTES, AC3_MOST_FRAME_BYTES = 4, 3840
OGG_PAGE_MOST_PACKETS = 255
OPUS_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class Layout(NamedTuple):
    """Of decoded samples. It can change within a file."""

    sample_rate: int
    num_channels: int
    kind: str | None  # NumPy's name for their type. None for the silence of a gap.


class Stream:
    """One link, as FFmpeg has it open."""

    def __init__(self, file: IO[bytes], link: Link, format_name: str | None = None) -> None:
        window = Window(file, link)
        head = window.at(0, 12)
        name, options = KNOWN_FORMATS.get(head[:4]) or KNOWN_FORMATS.get(head[:4] + head[8:], (format_name, OPTIONS))
        try:
            self.container = av.open(window, "r", name, container_options=options, metadata_errors="replace")
        except av.FFmpegError:
            raise unknown_format() from None
        self.link, self.format, self.is_used = link, self.container.format.name.partition(",")[0], False
        audio = self.container.streams.audio
        if not audio or audio[0].codec_context is None:
            raise unknown_format()
        self._audio, self._decoder = audio[0], audio[0].codec_context
        self._decoder.thread_count = 1
        self.codec = self._decoder.codec.canonical_name
        self.shape = rate, num_channels = self._decoder.sample_rate, self._decoder.layout.nb_channels
        if not rate or not num_channels:
            raise damaged()
        if not LOWEST_RATE <= rate <= HIGHEST_RATE:
            limits = f"outside {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz"
            raise DecodeError("unsupported_rate", f"its sample rate is {rate:,} Hz, which is {limits}")
        if num_channels > MOST_CHANNELS:
            raise DecodeError("too_many_channels", f"it has {num_channels} channels, and the most is {MOST_CHANNELS}")
        self.page_s = 0.0  # Ogg times only its pages, so what a page lacks shows after its first packet.
        self._is_plain = self.format in PLAIN_FORMATS and self.codec.startswith("pcm_")
        self.is_16_bit = bool(self._decoder.format) and self._decoder.format.name in ("s16", "s16p")

    @property
    def encoded_rate(self) -> int | None:
        """Of Ogg Opus, which FFmpeg decodes at 48 kHz and libsndfile at this rate."""
        if (self.format, self.codec) != ("ogg", "opus"):
            return None
        stated = int.from_bytes((self._decoder.extradata or b"")[12:16], "little")
        return next((rate for rate in OPUS_RATES if rate >= stated), OPUS_RATES[-1])

    def seconds(self) -> float:
        if self._audio.duration and self._audio.time_base:
            return float(self._audio.duration * self._audio.time_base)
        if self.container.duration:
            return self.container.duration / av.time_base
        return float(sum((packet.duration or 0) * packet.time_base for packet in self._packets()))

    def _packets(self) -> Iterator[av.Packet]:
        self.is_used = True
        return self.container.demux(self._audio)

    def decode(self) -> Iterator[tuple[Layout, np.ndarray]]:
        """(frames, channels) in the codec's own sample type."""
        if self.codec == "flac":
            self._decoder.options = {"err_detect": "crccheck+explode"}
        layout, num_frames = Layout(*self.shape, None), 0
        spare_samples = MOST_GAP_SAMPLES_PER_BYTE * (self.link.end - self.link.start)
        for frame, count, gap_s in self._timed_frames():
            num_frames += count
            name, planes = frame.format.name, cast("tuple[memoryview, ...]", frame.planes)
            rate, num_channels, kind = frame.sample_rate, frame.layout.nb_channels, SAMPLE_TYPES[name.removesuffix("p")]
            if kind != layout.kind or rate != layout.sample_rate or num_channels != layout.num_channels:
                layout = Layout(rate, num_channels, kind)
                if not LOWEST_RATE <= rate <= HIGHEST_RATE:
                    raise damaged()
            if gap_s:
                if (spare_samples := spare_samples - (missing := round(gap_s * rate)) * num_channels) < 0:
                    raise damaged()
                for start in range(0, missing, BLOCK_FRAMES):
                    silence = np.zeros((min(missing - start, BLOCK_FRAMES), num_channels), np.float32)
                    yield layout._replace(kind=None), silence
            if num_channels > 1 and name.endswith("p"):
                yield layout, np.array([np.frombuffer(plane, kind, count) for plane in planes]).T
            else:
                yield layout, np.frombuffer(planes[0], kind, count * num_channels).reshape(count, num_channels)
        self._check_length(num_frames)

    def _timed_frames(self) -> Iterator[tuple[av.AudioFrame, int, float]]:
        is_paged = (self.format, self.codec) == ("ogg", "opus")
        frames = self._counted_frames(self._measuring_pages() if is_paged else self._packets())
        if self.format not in TIMED_FORMATS or not self._audio.time_base:
            return ((frame, count, 0.0) for frame, count in frames)
        # As in a player, time starts with the picture if that comes first. A cover is no picture.
        starts_s = [
            float(video.start_time * video.time_base)
            for video in self.container.streams.video
            if video.start_time is not None and video.time_base and not video.disposition & Disposition.attached_pic
        ]
        sound_s = float((self._audio.start_time or 0) * self._audio.time_base)
        return with_gaps(frames, float(self._audio.time_base), min(*starts_s, sound_s) if starts_s else None)

    def _measuring_pages(self) -> Iterator[av.Packet]:
        for _, page in groupby(self._packets(), attrgetter("pos")):
            packets = list(page)
            self.page_s = max(self.page_s, sum(packet.duration or 0 for packet in packets) / OPUS_RATES[-1])
            yield from packets

    def _frames(self, packets: Iterator[av.Packet]) -> Iterator[av.AudioFrame]:
        for packet in packets:
            try:
                yield from self._decoder.decode(packet)
            except av.FFmpegError:
                if not self._is_plain:  # There it is a stray byte after the last whole sample.
                    raise (damaged() if any(later.size for later in islice(packets, 1)) else cut_short()) from None

    def _counted_frames(self, packets: Iterator[av.Packet]) -> Iterator[tuple[av.AudioFrame, int]]:
        """Each with its number of samples, less the padding at the stream's end that FFmpeg leaves or misjudges."""
        start, duration, time_base = self._audio.start_time or 0, self._audio.duration or 0, self._audio.time_base
        if self.format == "mov" and time_base:
            for frame in self._frames(packets):
                left = start + duration - (frame.pts or 0)
                is_last = 0 < left <= frame.duration
                yield frame, min(frame.samples, round(left * time_base * self.shape[0])) if is_last else frame.samples
            return
        if self.format == "ogg" and self.codec == "vorbis" and duration and not start:
            first = list(islice(packets, OGG_PAGE_MOST_PACKETS + 2))
            packets = chain(first, packets)
            # FFmpeg ends a stream that fits one page in the wrong place.
            if len({packet.pos for packet in first if packet.size}) == 1 and not first[-1].size:
                for frame in self._frames(map(_without_trim, packets)):
                    yield frame, min(frame.samples, max(duration, 0))
                    duration -= frame.samples
        yield from ((frame, frame.samples) for frame in self._frames(packets))

    def _check_length(self, num_frames: int) -> None:
        if self.format == "ac3":  # Its decoder conceals a frame that lacks its end. Its bit rate is constant.
            stated_bytes = num_frames * (self._decoder.bit_rate or 0) / 8 / self.shape[0]
            if 0 < stated_bytes - AC3_SLACK_BYTES - (self.link.end - self.link.start) < AC3_MOST_FRAME_BYTES:
                raise cut_short()
        is_counted = self.format in COUNTED_FORMATS and (self._is_plain or self.codec in LOSSLESS_CODECS)
        if is_counted and self._audio.duration and self._audio.time_base:
            stated = round(self._audio.duration * self._audio.time_base * self.shape[0])
            if num_frames < stated:
                raise cut_short()
            if num_frames > stated and self.format == "flac":
                raise stale_header()


def as_float(arrays: list[np.ndarray]) -> np.ndarray:
    kind = arrays[0].dtype
    with np.errstate(over="ignore"):
        block = np.concatenate(arrays, dtype=np.float32, casting="unsafe")
    if kind.kind == "u":
        block -= 128
    if kind.kind != "f":
        block *= 2.0 ** (1 - 8 * kind.itemsize)
    return block


def _without_trim(packet: av.Packet) -> av.Packet:
    if packet.has_sidedata("skip_samples"):
        trim = packet.get_sidedata("skip_samples")
        trim.update(bytes(trim)[:4].ljust(trim.data_size, b"\0"))  # What follows the first count is for the end.
        packet.set_sidedata(trim)
    return packet


def unknown_format() -> DecodeError:
    return DecodeError("unknown_format", "it holds no audio in a known format")
