"""The metrics, and the user's choice among them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from math import isfinite, nan
from typing import Any

import numpy as np

from ....common.errors import UserError
from ....common.extensions import Registry, is_outside
from ....common.extras import missing, require
from ....recipes.encoders import BUILTIN_ENCODERS, encoder_names
from ..results import RATE, in_khz

NARROW_BAND_RATE = 8000


class Column:
    """What the tables know of a metric."""

    title = ""  # By default, the class's name.
    worst = nan  # What a file counts as where its system fails.
    decimals = 3
    higher_is_better = True
    needs_reference = True
    is_of_noise_alone = False  # It scores the samples without speech, which no other metric does.
    packages: tuple[str, ...] = ()  # Those that it imports. The first is the library that gives the figure.
    variant = ""  # Of the figure, for readers.
    measure: str | None = None  # Set for those of ours that `Scorer` computes together, from one network.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.title = vars(cls).get("title", cls.__name__)

    @classmethod
    def rate_to_read(cls, clip_rate: int) -> int:
        """For a clip of that rate."""
        return RATE

    @classmethod
    def rate_taken(cls, clip_rate: int) -> int:
        """The one that the tables state."""
        return cls.rate_to_read(clip_rate)

    @classmethod
    def name_rates(cls, sample_rates: Collection[int]) -> str:
        return in_khz(sample_rates)


class MultiRateColumn(Column):
    sample_rates: tuple[int, ...] = ()  # Those at which it is defined. By default, all.

    @classmethod
    def rate_to_read(cls, clip_rate: int) -> int:
        """The lowest that holds the clip's band, or else the highest."""
        rates = cls.sample_rates or (clip_rate,)
        return min((rate for rate in rates if rate >= clip_rate), default=max(rates))


class Metric(Column, ABC):
    """A score of one file. Subclass it, write `score`, and name the class in `--metrics` as `module:Class`.

    You must set `worst`, the score that a file counts as where a system fails on it. `title` and `higher_is_better`
    head its column. With `needs_reference = False`, files without references are scored too. To score at the
    reference's rate and not at 16 kHz, subclass `MultiRateMetric`.

    Each worker makes one instance, with no arguments, and an exception stops the evaluation. Kept scores are computed
    again if your package's code or its requirements' versions change, but not if only weights that it loads do.
    """

    @abstractmethod
    def score(self, clean: np.ndarray, estimate: np.ndarray) -> float:
        """Both are mono, at 16 kHz, aligned and of one length. Without `needs_reference`, `clean` is empty.

        NaN says that the file has no score.
        """


class MultiRateMetric(MultiRateColumn, Metric):
    """A score that is taken at the reference's rate.

    If it is defined only at some rates, list them in `sample_rates`. It then gets the lowest that holds the reference's
    band, or else the highest.
    """

    @abstractmethod
    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        """As `Metric.score`, but both are at `sample_rate`."""


class PesqColumn(MultiRateColumn):
    worst, packages, sample_rates = 1.0, ("pesq",), (NARROW_BAND_RATE, RATE)

    @classmethod
    def name_rates(cls, sample_rates: Collection[int]) -> str:
        return ", ".join(in_khz([rate]) + " narrow band" * (rate == NARROW_BAND_RATE) for rate in sorted(sample_rates))


class _Composite(PesqColumn):
    measure, variant = "composite", "in Hu and Loizou's composite measures"


class Csig(_Composite):
    """Hu and Loizou's rating of the speech, from 1 to 5, built on the `pesq` package. It needs a reference."""

    title = "CSIG"


class Cbak(_Composite):
    """Hu and Loizou's rating of the background, from 1 to 5, built on the `pesq` package. It depends on level, and
    needs a reference.
    """

    title = "CBAK"


class Covl(_Composite):
    """Hu and Loizou's rating of the whole, from 1 to 5, built on the `pesq` package. It needs a reference."""

    title = "COVL"


class _Dnsmos(Column):
    measure, worst, needs_reference = "dnsmos", 1.0, False
    packages, variant = ("speechmos", "onnxruntime", "librosa"), "DNSMOS P.835"


class Sig(_Dnsmos):
    """DNSMOS P.835's rating of the speech, by `speechmos`. It depends on level, and needs no reference."""

    title = "SIG"


class Bak(_Dnsmos):
    """DNSMOS P.835's rating of the background, by `speechmos`. It depends on level, and needs no reference."""

    title = "BAK"


class Ovrl(_Dnsmos):
    """DNSMOS P.835's rating of the whole, by `speechmos`. It depends on level, and needs no reference."""

    title = "OVRL"


class Secs(Column):
    """The cosine between the speaker embeddings of the estimate and the reference, by ECAPA-TDNN or `--secs-encoder`.
    Cosines of different encoders cannot be compared.
    """

    title, measure, worst = "SECS", "voice", -1.0


class Wer(Column):
    """The word error rate of Whisper or `--asr-model`, as a fraction, counted by `jiwer` in normalised text. It needs a
    reference, or the true text.
    """

    title, measure, worst, higher_is_better, packages = "WER", "transcript", 1.0, False, ("jiwer", "opencc")


class Her(Wer):
    """The hallucination error rate: `wer` without the deletions. It needs a reference, or the true text."""

    title = "HER"


class SpeechBertScore(Column):
    """How alike the frames of the estimate and the reference are, at layer 8 of mHuBERT-147 or `--speechbert-model`.
    The model reads up to 30 s at a time, where URGENT gives it a whole file.
    """

    title, measure, worst = "SpeechBERTScore", "frames", -1.0


class PhonemeSimilarity(Column):
    """One less the edit distance between the phonemes that wav2vec 2.0 or `--phoneme-model` finds in the estimate and
    in the reference, over the reference's length.
    """

    title, measure, worst, packages = "LPS", "phonemes", 0.0, Wer.packages


class Attenuation(MultiRateColumn):
    """How far a dataset's samples of noise alone are turned down, in dB, up to 60. It needs no reference."""

    title, measure, worst, decimals = "Attenuation (dB)", "attenuation", 0.0, 1
    needs_reference, is_of_noise_alone, variant = False, True, "on the samples of noise alone"


METRICS = Registry(
    "metric",
    f"{__name__}:Metric",
    {
        "dnsmos_sig": f"{__name__}:Sig",
        "dnsmos_bak": f"{__name__}:Bak",
        "dnsmos_ovrl": f"{__name__}:Ovrl",
        "pesq": f"{__package__}.signals:Pesq",
        "csig": f"{__name__}:Csig",
        "cbak": f"{__name__}:Cbak",
        "covl": f"{__name__}:Covl",
        "stoi": f"{__package__}.signals:Stoi",
        "estoi": f"{__package__}.signals:Estoi",
        "si_sdr": f"{__package__}.signals:SiSdr",
        "sdr": f"{__package__}.signals:Sdr",
        "lsd": f"{__package__}.spectral:Lsd",
        "mcd": f"{__package__}.spectral:Mcd",
        "attenuation": f"{__name__}:Attenuation",
        "speechbertscore": f"{__name__}:SpeechBertScore",
        "lps": f"{__name__}:PhonemeSimilarity",
        "secs": f"{__name__}:Secs",
        "wer": f"{__name__}:Wer",
        "her": f"{__name__}:Her",
    },
)
GROUPS = {
    "all": list(METRICS.ours),
    "dnsmos": [name for name in METRICS.ours if name.startswith("dnsmos")],
    "composite": ["csig", "cbak", "covl"],
}
# Those that download no model.
DEFAULT_METRICS = tuple(name for name in METRICS.ours if name not in ("speechbertscore", "lps", "secs", "wer", "her"))
ASR_MODEL = "openai/whisper-large-v2"
# The URGENT challenge's, so that the scores can stand beside its own. But URGENT removes no delay.
SPEECHBERT_MODEL, SPEECHBERT_LAYER = "utter-project/mHuBERT-147", 8
PHONEME_MODEL = "facebook/wav2vec2-lv-60-espeak-cv-ft"
SECS_MODELS = {name: BUILTIN_ENCODERS[name].default_model for name in encoder_names(gives_frames=False)}


def measure_of(name: str) -> str:
    """Metrics of one measure are computed together."""
    return METRICS.find(name).measure or name


@dataclass(frozen=True)
class Scoring:
    metrics: tuple[str, ...] = DEFAULT_METRICS
    asr_model: str = ASR_MODEL
    true_text: bool = False  # Compare with each file's own text, and not with the transcript of its reference.
    secs_encoder: str = "ecapa"
    secs_model: str | None = None
    speechbert_model: str = SPEECHBERT_MODEL
    phoneme_model: str = PHONEME_MODEL

    def __post_init__(self) -> None:
        given = " ".join(self.metrics).replace(",", " ").split()
        words = (word if is_outside(word) else word.lower().replace("-", "_") for word in given)
        names = (name for word in words for name in GROUPS.get(word, [word]))
        object.__setattr__(self, "metrics", tuple(dict.fromkeys(names)))
        if unknown := [name for name in self.metrics or [""] if name not in METRICS.ours and not is_outside(name)]:
            choices = f"{', '.join(METRICS.ours)}, or your own as module:Class"
            raise UserError(f"There is no metric {unknown[0]!r}. Choose from {choices}.")
        if self.secs_encoder not in SECS_MODELS:
            raise UserError(f"secs has no encoder {self.secs_encoder!r}. Choose from {', '.join(SECS_MODELS)}.")

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(measure_of(name) for name in self.metrics))

    def check(self) -> None:
        """Refuses metrics that cannot be loaded, or whose packages are missing."""
        for name in self.metrics:
            if not isfinite((metric := METRICS.find(name)).worst):
                raise UserError(f"The metric {name} must set `worst`: the number that a failed file counts as.")
            for package in metric.packages:
                if find_spec(package) is None:  # Only the workers import them.
                    lacking = UserError(f"The metric {name} needs {package}. Install it.")
                    raise lacking if is_outside(name) else missing(package, "evaluate")
        if "voice" in self.measures and self.secs_encoder == "ecapa":
            other = "Or give --secs-encoder campplus or whisper-stats."
            try:
                require("speechbrain", "ecapa")
            except UserError as error:
                raise UserError(f"secs uses ECAPA-TDNN, and {error}\n{other}") from None
            except (ImportError, OSError) as error:
                raise UserError(
                    f"SpeechBrain does not import ({error}). Install the torchaudio that matches torch. {other}"
                ) from None
