"""Speech from three Piper voices. Variants in pitch and speed stand in for more speakers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from ...common.errors import UserError
from ...manifests.audio.resampling import resample

REPOSITORY = "rhasspy/piper-voices"
SENTENCES = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
NUM_TEST_SENTENCES = 8


@dataclass(frozen=True)
class DemoVoice:
    name: str
    file: str
    split: str
    variants: tuple[tuple[float, float], ...]  # Pitch and speed, as factors.

    @property
    def speakers(self) -> list[str]:
        return [f"{self.name}-pitch{100 * pitch:.0f}-speed{100 * speed:.0f}" for pitch, speed in self.variants]

    @property
    def sentences(self) -> list[str]:
        """The test voice also says things that are not in training."""
        return SENTENCES[:NUM_TEST_SENTENCES] if self.split == "test" else SENTENCES[NUM_TEST_SENTENCES:]


TRAIN_VARIANTS = ((0.88, 1.0), (0.96, 1.15), (1.05, 0.95), (1.15, 1.1))
VOICES = (
    DemoVoice("ljspeech", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "train", TRAIN_VARIANTS),
    DemoVoice("john", "en/en_US/john/medium/en_US-john-medium.onnx", "train", TRAIN_VARIANTS),
    DemoVoice("cori", "en/en_GB/cori/high/en_GB-cori-high.onnx", "test", ((0.95, 1.05), (1.05, 0.95))),
)


def speak(voice: DemoVoice, sample_rate: int) -> Iterator[tuple[str, str, np.ndarray]]:
    """The speaker, text and audio of each of the voice's sentences."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when onnxruntime loads.
    from piper import PiperVoice, SynthesisConfig

    try:
        model, config = (hf_hub_download(REPOSITORY, voice.file + suffix) for suffix in ("", ".json"))
    except OSError as error:
        raise UserError(f"The demo could not download its voices from {REPOSITORY} on Hugging Face: {error}") from None
    piper = PiperVoice.load(model, config)
    for number, text in enumerate(voice.sentences):
        variant = number % len(voice.variants)
        pitch, speed = voice.variants[variant]
        # Playing faster raises the pitch, so it is spoken that much slower. Without noise, every run is the same.
        settings = SynthesisConfig(length_scale=pitch / speed, noise_scale=0, noise_w_scale=0, volume=0.7)
        audio = np.concatenate([chunk.audio_float_array for chunk in piper.synthesize(text, settings)])
        audio = resample(audio, round(piper.config.sample_rate * pitch), sample_rate)
        yield voice.speakers[variant], text, np.pad(audio, sample_rate // 8)
