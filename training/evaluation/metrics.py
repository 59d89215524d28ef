"""The metrics, and the user's choice among them."""

from dataclasses import dataclass
from importlib.util import find_spec

from ...recipes.errors import UserError
from ...recipes.extras import missing, require
from ...recipes.schema import DEFAULT_MODELS

# A perfect estimate would otherwise make the mean infinite.
SI_SDR_LIMIT_DB = 100


@dataclass(frozen=True)
class Metric:
    title: str
    measure: str  # Metrics of one measure are computed together.
    worst: float  # What a file counts as where its system fails.
    decimals: int = 3
    higher_is_better: bool = True


METRICS = {
    "dnsmos_sig": Metric("SIG", "dnsmos", 1.0),
    "dnsmos_bak": Metric("BAK", "dnsmos", 1.0),
    "dnsmos_ovrl": Metric("OVRL", "dnsmos", 1.0),
    "pesq": Metric("PESQ", "pesq", 1.0),
    "stoi": Metric("STOI", "stoi", 0.0),
    "estoi": Metric("ESTOI", "estoi", 0.0),
    "si_sdr": Metric("SI-SDR (dB)", "si_sdr", -SI_SDR_LIMIT_DB, decimals=2),
    "secs": Metric("SECS", "voice", -1.0),
    "wer": Metric("WER", "transcript", 1.0, higher_is_better=False),
    "her": Metric("HER", "transcript", 1.0, higher_is_better=False),
}
GROUPS = {"all": list(METRICS), "dnsmos": [name for name in METRICS if name.startswith("dnsmos")]}
# Those that download no model.
DEFAULT_METRICS = ("dnsmos_sig", "dnsmos_bak", "dnsmos_ovrl", "pesq", "stoi", "estoi", "si_sdr")
# By measure. The first is the library that gives the figure.
PACKAGES = {
    "dnsmos": ("speechmos", "onnxruntime", "librosa"),
    "pesq": ("pesq",),
    "stoi": ("pystoi",),
    "estoi": ("pystoi",),
    "transcript": ("jiwer", "opencc"),
}
ASR_MODEL = "openai/whisper-large-v2"
SECS_MODELS = {
    "ecapa": "speechbrain/spkrec-ecapa-voxceleb",
    **{name: DEFAULT_MODELS[name] for name in ("campplus", "whisper-stats")},
}


@dataclass(frozen=True)
class Scoring:
    metrics: tuple[str, ...] = DEFAULT_METRICS
    asr_model: str = ASR_MODEL
    true_text: bool = False  # Compare with each file's own text, and not with the transcript of its reference.
    secs_encoder: str = "ecapa"
    secs_model: str | None = None

    def __post_init__(self) -> None:
        words = " ".join(self.metrics).lower().replace("-", "_").replace(",", " ").split()
        names = (name for word in words for name in GROUPS.get(word, [word]))
        object.__setattr__(self, "metrics", tuple(dict.fromkeys(names)))
        if unknown := [name for name in self.metrics or [""] if name not in METRICS]:
            raise UserError(f"There is no metric {unknown[0]!r}. Choose from {', '.join(METRICS)}.")
        if self.secs_encoder not in SECS_MODELS:
            raise UserError(f"secs has no encoder {self.secs_encoder!r}. Choose from {', '.join(SECS_MODELS)}.")

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(METRICS[name].measure for name in self.metrics))

    def check(self) -> None:
        """Refuses metrics whose packages are missing."""
        for measure in self.measures:
            for package in PACKAGES.get(measure, ()):
                if find_spec(package) is None:  # Only the workers import them.
                    raise missing(package, "evaluate")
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
