"""Our encoders, with what a recipe and a plan need to know of each before torch is imported."""

from dataclasses import dataclass

from ..common.extensions import Registry

_PACKAGE = "noisemill.pipeline.encoders"


@dataclass(frozen=True)
class Footprint:
    width: int
    weight_bytes: int
    frames_per_second: float | None = None  # None: one vector a clip.


@dataclass(frozen=True)
class BuiltinEncoder:
    where: str  # As `module:Class`, among the encoders.
    default_model: str
    default_footprint: Footprint  # So that a plan with the default model needs no network.
    default_download_bytes: int
    offers: tuple[str, ...] = ()  # Of the speedups, `fp8` and `layer`.
    share_that_runs: float = 1  # Of its weights.

    @property
    def gives_frames(self) -> bool:
        return self.default_footprint.frames_per_second is not None


BUILTIN_ENCODERS = {
    "qwen2-audio": BuiltinEncoder(
        "qwen2_audio:Qwen2Audio",
        "Qwen/Qwen2-Audio-7B",
        Footprint(4096, 15_500_000_000, 25),
        16_800_000_000,
        ("compile", "packed_attention", "fp8"),
    ),
    "whisper": BuiltinEncoder(
        "whisper:Whisper", "openai/whisper-tiny", Footprint(384, 33_000_000, 50), 151_000_000, ("compile",)
    ),
    "transformers": BuiltinEncoder(
        "waveform_transformer:WaveformTransformer",
        "facebook/wav2vec2-base-960h",
        Footprint(768, 377_000_000, 50),
        378_000_000,
        ("layer",),
    ),
    "campplus": BuiltinEncoder("campplus:CampPlus", "funasr/campplus", Footprint(192, 28_000_000), 28_000_000),
    "whisper-stats": BuiltinEncoder(
        "whisper:WhisperStats",
        "openai/whisper-tiny",
        Footprint(768, 33_000_000),
        151_000_000,
        share_that_runs=0.1,
    ),
    "ecapa": BuiltinEncoder("ecapa:Ecapa", "speechbrain/spkrec-ecapa-voxceleb", Footprint(192, 83_000_000), 83_000_000),
}
ENCODERS = Registry(
    "encoder",
    f"{_PACKAGE}.base:Encoder",
    {name: f"{_PACKAGE}.{encoder.where}" for name, encoder in BUILTIN_ENCODERS.items()},
)


def encoder_names(gives_frames: bool) -> list[str]:
    return [name for name, encoder in BUILTIN_ENCODERS.items() if encoder.gives_frames == gives_frames]
