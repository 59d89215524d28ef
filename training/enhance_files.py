"""Enhances files: which input becomes which output, and how each is read and written."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from ..manifests.audio import open_audio
from ..pipeline.files import write_atomically
from ..pipeline.mixing import FULL_SCALE
from ..recipes.corpora.folder import audio_files
from ..recipes.errors import UserError
from .config import SamplingConfig
from .enhancer import Enhancer

# A recording is held in memory whole, with its spectrograms and embeddings.
LONGEST_SECONDS = 3600


def pair_outputs(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each input file's output. A folder's files keep their places in it."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    outputs: dict[Path, Path] = {}
    for given in inputs:
        if given.is_file():
            outputs[given] = out / f"{given.stem}.wav"
        elif not given.is_dir():
            raise UserError(f"{given}: no such file or folder.")
        elif out.resolve().is_relative_to(given.resolve()):
            raise UserError(f"{out} lies inside the input folder {given}. Choose another --out.")
        elif files := audio_files(given):
            outputs |= {file: out / file.relative_to(given).with_suffix(".wav") for file in files}
        else:
            raise UserError(f"{given} holds no WAV, FLAC, Ogg or MP3 file.")

    originals = {_file_identity(file) for file in outputs if file.exists()}
    claimed: dict[str, Path] = {}
    for file, output in outputs.items():
        if output.exists() and _file_identity(output) in originals:
            raise UserError(f"{output} is an input, and would be overwritten. Choose another --out.")
        # Without regard to case, since the output may lie on a file system that has none.
        if (other := claimed.setdefault(str(output).casefold(), file)) != file:
            raise UserError(f"{other} and {file} would both become {output}. Rename one, or enhance them apart.")
    return outputs


def enhance_file(enhancer: Enhancer, file: Path, output: Path, sampling: SamplingConfig, seed: int) -> None:
    """Each channel is enhanced on its own."""
    try:
        with open_audio(file) as source:
            rate, is_16_bit = source.samplerate, source.subtype == "PCM_16"
            if source.frames > LONGEST_SECONDS * rate:
                raise UserError(f"it is longer than the limit of {LONGEST_SECONDS // 60} minutes. Cut it into parts")
            audio = source.read(source.frames, dtype="float32", always_2d=True)
        if not len(audio):
            raise UserError("it holds no samples")
        enhanced = np.stack([enhancer.enhance(channel, rate, sampling, seed) for channel in audio.T], axis=1)
    except soundfile.LibsndfileError as error:
        raise UserError(f"{file}: cannot be read as WAV, FLAC, Ogg or MP3: {error.error_string}") from None
    except UserError as error:
        raise UserError(f"{file}: {error}.") from None
    # Float, where 16 bits would clip the result or lose depth that the input had.
    pcm = np.rint(enhanced * FULL_SCALE)
    fits = is_16_bit and np.abs(pcm).max() < FULL_SCALE
    with write_atomically(output) as target:
        samples, subtype = (pcm.astype(np.int16), "PCM_16") if fits else (enhanced, "FLOAT")
        soundfile.write(target, samples, rate, format="WAV", subtype=subtype)


def _file_identity(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
