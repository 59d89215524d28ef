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
    computes: str
    default_model: str
    default_footprint: Footprint  # So that a plan with the default model needs no network.
    default_download_bytes: int
    offers: tuple[str, ...] = ()  # Of the speedups, `fp8` and `layer`.
    share_that_runs: float = 1  # Of its weights.

    @property
    def gives_frames(self) -> bool:
        return self.default_footprint.frames_per_second is not None

    @property
    def description(self) -> str:
        width, rate = self.default_footprint.width, self.default_footprint.frames_per_second
        shape = f"frames of {width} values at {rate:g} Hz" if rate else f"one vector of {width} values"
        return f"{self.computes} It hears 16 kHz, and the default model gives {shape}."


BUILTIN_ENCODERS = {
    "qwen2-audio": BuiltinEncoder(
        "qwen2_audio:Qwen2Audio",
        "The last layer of Qwen2-Audio's language model at the audio's positions, in windows of 30 s.",
        "Qwen/Qwen2-Audio-7B",
        Footprint(4096, 15_500_000_000, 25),
        16_800_000_000,
        ("compile", "packed_attention", "fp8"),
    ),
    "whisper": BuiltinEncoder(
        "whisper:Whisper",
        "The last layer of Whisper's audio encoder, which attends to the clip alone and not to padding.",
        "openai/whisper-tiny",
        Footprint(384, 33_000_000, 50),
        151_000_000,
        ("compile",),
    ),
    "transformers": BuiltinEncoder(
        "waveform_transformer:WaveformTransformer",
        "A layer of wav2vec 2.0, HuBERT, WavLM or the like, whose checkpoint has a `preprocessor_config.json`.",
        "facebook/wav2vec2-base-960h",
        Footprint(768, 377_000_000, 50),
        378_000_000,
        ("layer",),
    ),
    "campplus": BuiltinEncoder(
        "campplus:CampPlus",
        "The speaker embedding of CAM++. A folder holds one `.bin` or `.pt` state dict, with any config of funasr's.",
        "funasr/campplus",
        Footprint(192, 28_000_000),
        28_000_000,
    ),
    "whisper-stats": BuiltinEncoder(
        "whisper:WhisperStats",
        "The mean and deviation over time of Whisper's second convolution. It is light, but poor at voices.",
        "openai/whisper-tiny",
        Footprint(768, 33_000_000),
        151_000_000,
        share_that_runs=0.1,
    ),
    "ecapa": BuiltinEncoder(
        "ecapa:Ecapa",
        "The speaker embedding of ECAPA-TDNN, which needs the extra `ecapa`.",
        "speechbrain/spkrec-ecapa-voxceleb",
        Footprint(192, 83_000_000),
        83_000_000,
    ),
}
ENCODERS = Registry(
    "encoder",
    f"{_PACKAGE}.base:Encoder",
    {name: f"{_PACKAGE}.{encoder.where}" for name, encoder in BUILTIN_ENCODERS.items()},
)


def encoder_names(gives_frames: bool) -> list[str]:
    return [name for name, encoder in BUILTIN_ENCODERS.items() if encoder.gives_frames == gives_frames]
