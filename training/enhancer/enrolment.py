"""A user's clip of the voice to keep, made like the enrolments that a model trained on."""

from collections.abc import Iterable

import numpy as np

from ...common.errors import UserError
from ...common.files import Location, address_of, without_credentials
from ...manifests.audio.decoding import AudioReader, DecodeError
from ...pipeline.samples.cropping import fullest_start
from ...pipeline.samples.mixing import at_level, to_float
from ...pipeline.samples.render import ENROLMENT_DBFS

NEEDS_ENROLMENT = (
    "This run keeps one enrolled voice. Give a few seconds of its clean speech: --enrolment FILE, or enrolment=FILE "
    "in Python."
)
LEAST_SECONDS, USED_SECONDS, MOST_SECONDS = 1, 20, 600


def read_enrolment(path: Location) -> tuple[np.ndarray, int]:
    """(samples, channels), and their rate."""
    try:
        with AudioReader(address_of(path)) as reader:
            _refuse_long(reader.seconds)
            return np.concatenate([np.zeros((0, reader.num_channels)), *reader.blocks()]), reader.sample_rate
    except (DecodeError, OSError, UserError) as error:
        raise UserError(without_credentials(f"Cannot use the enrolment {path}: {str(error).rstrip('.')}.")) from None


def enrolment_clip(blocks: Iterable[np.ndarray], sample_rate: int) -> np.ndarray:
    """Of the loudest channel, the stretch with the most speech. `blocks` are (samples, channels)."""
    audio = np.concatenate(list(blocks) or [np.zeros((0, 1))])
    _refuse_long(len(audio) / sample_rate)
    if not np.isfinite(audio).all():
        raise UserError("it holds samples that are not finite")
    speech = np.trim_zeros(audio[:, np.square(audio).sum(axis=0).argmax()])
    if len(speech) < LEAST_SECONDS * sample_rate or not np.ptp(speech):
        raise UserError(f"it holds less than {LEAST_SECONDS} s of sound. Give about 5 s of clean speech")
    speech = speech[fullest_start(speech, size := USED_SECONDS * sample_rate, sample_rate) :][:size]
    return to_float(at_level(speech - speech.mean(), ENROLMENT_DBFS))


def _refuse_long(seconds: float) -> None:
    if seconds > MOST_SECONDS:
        raise UserError(f"it is longer than {MOST_SECONDS // 60} minutes. Cut out about 5 s of clean speech")
