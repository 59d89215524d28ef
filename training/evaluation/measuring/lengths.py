"""How long a file lasts and sounds, and copies of files without their ends."""

import io

import numpy as np
from scipy.io import wavfile

from ....common.code_hashes import noisemill_hash
from ....common.file_hashes import file_sha256
from ....common.files import Location, address_of, write_bytes
from ....common.seeding import digest
from ....manifests.audio.decoding import AudioReader
from .sounds import SILENT_PEAK_TO_PEAK, Measured, decoding, recorded_rate

# Vocoders and codecs round the length to whole frames.
LENGTH_SLACK_SECONDS = 0.064
# Padding may have been dithered, or have passed through the system. So it is whatever stays 60 dB under the peak.
LOUDEST_PADDING = 1e-3


def measure_length(path: Location) -> Measured:
    with decoding(path), AudioReader(address_of(path)) as reader:
        peaks = np.concatenate([np.zeros(0, np.float32), *(np.abs(block).max(axis=1) for block in reader.blocks())])
        is_padding = peaks <= max(SILENT_PEAK_TO_PEAK / 2, LOUDEST_PADDING * peaks.max(initial=0))
        # A file that is not finite has no padding, so that no cut hides its fault.
        end = len(np.trim_zeros(~is_padding, "b")) if np.isfinite(peaks).all() else len(peaks)
        rate = reader.sample_rate
        return {"seconds": len(peaks) / rate, "sound_seconds": end / rate, "sample_rate": recorded_rate(reader)}


def copy_start(folder: Location, job: tuple[Location, float]) -> Location:
    """Of a file, for so many seconds. Every metric can then read a plain file."""
    path, seconds = job
    if not (copy := folder / f"{digest(noisemill_hash(), file_sha256(path), seconds)[:32]}.wav").exists():
        with decoding(path), AudioReader(address_of(path)) as reader:
            audio = np.concatenate(list(reader.blocks()))[: round(seconds * reader.sample_rate)]
            wavfile.write(content := io.BytesIO(), reader.sample_rate, audio)
        write_bytes(copy, content.getvalue())
    return copy
