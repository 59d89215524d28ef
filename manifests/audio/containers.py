"""What FFmpeg does not tell of a file's layout: whether it is all there, and where streams were joined in it.

No part of a file that is cut short or damaged is used, since half a recording would get the whole transcript.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Literal, NamedTuple

# A program that writes to a pipe cannot go back to the header, and leaves a size near one of these.
PLACEHOLDER_SIZES = (
    range(1),
    range(0x7F00_0000, 0x7F01_0000),
    range(0x7FFF_0000, 0x8001_0000),
    range(0xFFFF_0000, 1 << 32),
)
# Some writers count their header as samples, and some leave a few stray bytes after the samples.
SIZE_SLACK_BYTES = 128
ID3V1_BYTES = 128
SEARCH_BYTES = 1 << 16
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
OGG_FIRST_PAGE, OGG_LAST_PAGE = 2, 4
OGG_FULL_SEGMENT = 255  # Its packet goes on in the next.
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
MPEG_KBPS = {  # By whether it is MPEG-1, and the layer.
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
# Encoders disagree on whether the frame that holds the count is counted.
MPEG_SLACK_FRAMES = 2
# More than this between frames or after them, even zeros, is audio that a download or a disk lost.
MPEG_PADDING_BYTES = 4096


class DecodeError(Exception):
    """`reason` is the name under which a scan skips the file. The message is a clause: "it is cut short"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message


def cut_short() -> DecodeError:
    return DecodeError("cut_short", "it is cut short")


def damaged() -> DecodeError:
    return DecodeError("damaged", "part of it is damaged")


def stale_header() -> DecodeError:
    return DecodeError("stale_header", "it holds more than its header states")


class Link(NamedTuple):
    """The bytes of one complete stream. Most files are one link, and files that were joined end to end are several."""

    start: int
    end: int


class Window:
    """A link as a file. It has no name, so FFmpeg knows neither its suffix nor its folder."""

    def __init__(self, file: IO[bytes], link: Link) -> None:
        self._file, self.link, self.size, self._position = file, link, link.end - link.start, 0

    def at(self, position: int, count: int) -> bytes:
        if not 0 <= position < self.size:
            return b""
        self._file.seek(self.link.start + position)
        return self._file.read(min(count, self.size - position))

    def read(self, count: int) -> bytes:
        data = self.at(self._position, count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 1 << 62:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


def find_links(file: Window) -> list[Link]:
    """Raises DecodeError if the layout shows that the file is not whole. For MPEG audio, see `mpeg_links`."""
    start = _after_id3(file, 0)
    head = file.at(start, 12)
    if head[:4] == b"OggS":
        return list(_ogg_links(file, start))
    if head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64", b"FORM") and head[8:] in (b"WAVE", b"AIFF", b"AIFC"):
        return list(_chunked_links(file, start))
    if head[:4] == b"fLaC" and file.at(file.size - ID3V1_BYTES, 3) == b"TAG":
        return [Link(start, max(file.size - ID3V1_BYTES, start))]
    stated_end = _mp4_end if head[4:8] == b"ftyp" else STATED_ENDS.get(head[:4])
    if stated_end and stated_end(file, start) > file.size:
        raise cut_short()
    return [Link(start, file.size)]


def _after_id3(file: Window, position: int) -> int:
    while len(tag := file.at(position, 10)) == 10 and tag[:3] == b"ID3":
        has_footer = tag[5] & 0x10
        position += (20 if has_footer else 10) + sum((byte & 0x7F) << 7 * n for n, byte in enumerate(tag[:5:-1]))
        if position > file.size:
            raise cut_short()
    return position


def _number(file: Window, position: int, count: int, order: Literal["little", "big"] = "big") -> int:
    return int.from_bytes(file.at(position, count), order)


def _is_padding(file: Window, start: int, end: int) -> bool:
    """Whether what lies between two streams, or after the last, is known to be no audio."""
    if file.at(start, 16).startswith(TAGS):
        return True
    return not any(file.at(at, min(SEARCH_BYTES, end - at)).strip(b"\0") for at in range(start, end, SEARCH_BYTES))


def _chunked_links(file: Window, start: int) -> Iterator[Link]:
    """WAV and AIFF."""
    position, is_after_samples = start + 12, False
    order: Literal["little", "big"] = "big" if file.at(start, 4) in (b"RIFX", b"FORM") else "little"
    long_size = 0
    while len(header := file.at(position, 8)) == 8:
        name, size = header[:4], int.from_bytes(header[4:], order)
        if is_after_samples:
            if name == file.at(start, 4):
                yield Link(start, position)
                start, position, is_after_samples = position, position + 12, False
                continue
            if not (re.fullmatch(rb"[\w ]{4}", name) and position + 8 + size <= file.size + SIZE_SLACK_BYTES):
                is_brief = file.size - position <= SIZE_SLACK_BYTES
                if is_brief or name in (b"LIST", b"id3 ") or _is_padding(file, position, file.size):
                    break
                raise stale_header()
        elif name == b"ds64":
            long_size = _number(file, position + 16, 8, order)
        elif name in (b"data", b"SSND"):
            size, is_after_samples = long_size or size, True
            if position + 8 + size > file.size + SIZE_SLACK_BYTES or not size:
                if not long_size and any(size in sizes for sizes in PLACEHOLDER_SIZES):
                    break
                raise cut_short()
        elif not any(header):
            break
        position += 8 + size
        if size % 2 and file.at(position, 1) == b"\0":  # Not every writer pads a chunk to an even size.
            position += 1
    yield Link(start, file.size)


def _ogg_links(file: Window, start: int) -> Iterator[Link]:
    """Some recorders, such as Android's, mark no page as the last. Their files end with a whole packet."""
    position, is_in_packet, has_begun = start, False, False
    next_pages: dict[int, int | None] = {}  # By each stream that has not ended.
    while (header := file.at(position, 27))[:4] == b"OggS":
        if len(header) < 27:
            raise cut_short()
        flags, time, serial, number = struct.unpack_from("<BqII", header, 5)
        size = 27 + header[26] + sum(file.at(position + 27, header[26]))
        if len(page := file.at(position, size)) < size:
            raise cut_short()
        if flags & OGG_FIRST_PAGE:
            if has_begun:  # The first pages of streams that play together come before any other.
                if is_in_packet and next_pages:
                    raise cut_short()
                yield Link(start, position)
                start, next_pages = position, {}
        elif next_pages.get(serial) not in (number, None) or not _has_right_checksum(page):
            raise damaged()  # FFmpeg would pass over it without a word.
        next_pages[serial] = number + 1 if time else None  # A live stream skips from its headers to the present.
        if flags & OGG_LAST_PAGE:
            del next_pages[serial]
        has_begun = not flags & OGG_FIRST_PAGE
        is_in_packet = page[26 + header[26]] == OGG_FULL_SEGMENT if header[26] else is_in_packet
        position += size
    if file.size - position > SIZE_SLACK_BYTES and not _is_padding(file, position, file.size):
        raise damaged()
    if next_pages and (is_in_packet or not (position == file.size or file.at(position, 16).startswith(TAGS))):
        raise cut_short()
    yield Link(start, position)


def _has_right_checksum(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits of every byte reversed, and without its two inversions."""
    checksum = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return checksum.to_bytes(4, "big").translate(REVERSED_BITS) == page[22:26]


def mpeg_links(file: Window) -> list[Link]:
    """Of MP3 or MP2. A link ends at a tag, at a change of format, or at a frame that holds the next one's length."""
    links: list[Link] = []
    position = _next_mpeg_frames(file, 0)
    while position < file.size:
        start, num_frames, stated = position, 0, _stated_mpeg_frames(file.at(position, 64))
        first = file.at(position, 4)
        while size := _mpeg_frame_bytes((head := file.at(position, 64))[:3]):
            if num_frames and _stated_mpeg_frames(head) is not None:
                break
            if num_frames > (stated or 0) and _mpeg_format(head[:4]) != _mpeg_format(first):
                break
            position, num_frames = position + size, num_frames + 1
        if position > file.size or num_frames + MPEG_SLACK_FRAMES < (stated or 0):
            raise cut_short()
        if stated is None or num_frames > 1:
            links.append(Link(start, position))
        end, position = position, _next_mpeg_frames(file, position)
        is_complete = stated is not None and num_frames <= stated + MPEG_SLACK_FRAMES
        is_brief = position - end <= MPEG_PADDING_BYTES and (position == file.size or _is_padding(file, end, position))
        if not (is_complete or is_brief or file.at(end, 16).startswith(TAGS)):
            raise damaged()
    return links


def _next_mpeg_frames(file: Window, position: int) -> int:
    """Where three frames follow each other, or the file's end."""
    while (position := _after_id3(file, position)) < file.size:
        sync = re.search(rb"\xff[\xe2-\xff]|ID3[\2-\4]\0", file.at(position, 1024))
        if not sync:
            position += 1020
            continue
        end = position = position + sync.start()
        if sync[0].startswith(b"ID3") and position + 10 <= file.size:
            continue
        for _ in range(3):
            end += (size := _mpeg_frame_bytes(file.at(end, 3)))
        if size:
            return position
        position += 1
    return file.size


@lru_cache(maxsize=1024)
def _mpeg_frame_bytes(header: bytes) -> int:
    """0 if these three bytes start no frame."""
    if len(header) < 3 or header[0] != 0xFF or header[1] < 0xE0:
        return 0
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    speed, rate_index, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer == 4 or speed in (0, 15) or rate_index == 3:
        return 0
    bit_rate, rate = 1000 * MPEG_KBPS[version == 3, layer][speed - 1], (44100, 48000, 32000)[rate_index]
    rate //= {3: 1, 2: 2, 0: 4}[version]
    if layer == 1:
        return 4 * (12 * bit_rate // rate + padding)
    return (72 if layer == 3 and version != 3 else 144) * bit_rate // rate + padding


@lru_cache(maxsize=1024)
def _mpeg_format(header: bytes) -> tuple[int, int, bool]:
    """The bits of its version and layer, those of its rate, and whether it is mono."""
    return header[1] & 0x1E, header[2] & 0x0C, header[3:] >= b"\xc0"


def _stated_mpeg_frames(frame: bytes) -> int | None:
    """None for a frame of audio, and 0 for a header that gives no count."""
    if header := re.match(rb"(?s).{6}\0{7,32}(?:(?:Xing|Info)\0\0\0(.)|VBRI.{10})(.{4})", frame):
        return int.from_bytes(header[2], "big") if header[1] is None or header[1][0] & 1 else 0
    return None


def _mp4_end(file: Window, position: int) -> int:
    while re.fullmatch(rb"ftyp|moov|mdat|moof|free|skip|wide|uuid|meta|[ms]idx|styp", file.at(position + 4, 4)):
        size = _number(file, position, 4)
        if (size := _number(file, position + 8, 8) if size == 1 else size) < 8:  # It runs to the end.
            break
        position += size
    return position


def _matroska_end(file: Window, position: int) -> int:
    for _ in ("header", "segment"):
        width = min(9 - _number(file, position + 4, 1).bit_length(), 8)
        unknown = (1 << 7 * width) - 1  # As a live recording leaves it.
        if (size := _number(file, position + 4, width) & unknown) == unknown:
            break
        position += 4 + width + size
    return position


def _asf_end(file: Window, start: int) -> int:
    offset = file.at(start, SEARCH_BYTES).find(ASF_FILE_PROPERTIES)
    is_live = offset < 0 or _number(file, start + offset + 88, 1) & 1
    return start + (0 if is_live else _number(file, start + offset + 40, 8, "little"))


def _wave64_end(file: Window, start: int) -> int:
    size = _number(file, start + 16, 8, "little")
    return start + (0 if size >= 1 << 62 else size - SIZE_SLACK_BYTES)


def _caf_end(file: Window, start: int) -> int:
    position = start + 8
    while re.fullmatch(rb"[a-z]{4}", file.at(position, 4)) and (size := _number(file, position + 4, 8)) < 1 << 62:
        position += 12 + size
    return position


STATED_ENDS: dict[bytes, Callable[[Window, int], int]] = {
    b"\x1a\x45\xdf\xa3": _matroska_end,
    b"\x30\x26\xb2\x75": _asf_end,
    b"riff": _wave64_end,
    b"caff": _caf_end,
}
