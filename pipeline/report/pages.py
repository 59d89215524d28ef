"""What the dataset's page and the evaluation's share: one HTML file that needs no other, of bounded size."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.image import imsave

from ...common.wording import counted
from ..dataset.storage.shards import encode_flac
from ..samples.mixing import FULL_SCALE
from .spectrograms import COLOUR_MAP, RANGE_DB, spectrogram_db

TEMPLATES = Path(__file__).parent / "templates"
MOST_CHARACTERS = 400  # Of any one name, transcript or message.
MOST_ROWS = 40
MOST_SECONDS, MOST_AUDIO_SAMPLES = 8, 192_000  # Of any one player.
MOST_PICTURE_ROWS = 300


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]  # Those past MOST_ROWS are only counted.
    text_columns: int = 1  # The rest hold numbers.
    unlisted: int = 0  # Rows that were never made.


@dataclass(frozen=True)
class Player:
    label: str
    audio: Markup
    spectrogram: Markup
    seconds: float
    top_khz: float


def excerpt_length(sample_rate: int) -> int:
    return min(MOST_SECONDS * sample_rate, MOST_AUDIO_SAMPLES)


def make_players(waveforms: Sequence[tuple[str, np.ndarray]], sample_rate: int) -> list[Player]:
    """The start of each labelled waveform, at one gain, with spectrograms on one scale."""
    excerpts = [np.nan_to_num(waveform[: excerpt_length(sample_rate)]) for _, waveform in waveforms]
    excess = max(1.0, *(float(np.abs(excerpt).max()) for excerpt in excerpts))
    excerpts = [excerpt / excess for excerpt in excerpts]  # A float file may pass full scale.
    spectra = [spectrogram_db(excerpt, sample_rate) for excerpt in excerpts]
    top_db = max(float(spectrum.max()) for spectrum in spectra)
    players = []
    for (label, _), excerpt, spectrum in zip(waveforms, excerpts, spectra, strict=True):
        bands = np.arange(0, len(spectrum), 1 + len(spectrum) // MOST_PICTURE_ROWS)
        rows, picture = np.maximum.reduceat(spectrum, bands), io.BytesIO()
        imsave(picture, rows, top_db - RANGE_DB, top_db, COLOUR_MAP, "jpeg", "lower", dpi=100)
        # FLAC, since a lossy codec would add a distortion of its own.
        pcm = np.rint(excerpt * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        audio, image = data_url("audio/flac", encode_flac(pcm, sample_rate)), data_url("image/jpeg", picture.getvalue())
        players.append(Player(label, audio, image, len(excerpt) / sample_rate, sample_rate / 2000))
    return players


def data_url(media_type: str, content: bytes) -> Markup:
    return Markup(f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def render_page(template: Path, **values: Any) -> bytes:
    """The template may extend page.html.j2, and import from parts.html.j2."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(MOST_ROWS=MOST_ROWS, RANGE_DB=RANGE_DB, Table=Table)
    environment.filters.update(counted=counted)
    return environment.get_template(template.name).render(values).encode(errors="backslashreplace")


def _shown(value: Any) -> Any:
    """Every value passes through here, so no text of the user's can make a page large."""
    if isinstance(value, Markup):
        return value
    text = "\N{EN DASH}" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
