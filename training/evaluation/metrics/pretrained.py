"""The pretrained models of metrics: Whisper for the words, and a speaker encoder for the voice."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from ....common.errors import UserError
from ....pipeline.encoders.checkpoints import explain_load_errors, fetch, load_pretrained
from ....recipes.encoders import ENCODERS
from ....recipes.loading import locate_model
from ...enhancer.workers import Weights
from ..measuring.sounds import RATE, Unscorable, attempt, read

WHISPER_FILES = ("*.json", "merges.txt", "model.safetensors", "model-*-of-*.safetensors")
# Whisper's own cure for a decoder that loops: tokens that compress this well are sampled again, ever more freely.
# One loop would otherwise add more errors than a small set has words.
AGAINST_LOOPS = {"compression_ratio_threshold": 1.35, "temperature": (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)}


def whisper_language(label: str | None) -> str | None:
    """Whisper's code for a label such as en, zh-CN or Mandarin. None if it has none."""
    name = (label or "").strip().lower().replace("_", "-").partition("-")[0]
    return name if name in LANGUAGES else {**TO_LANGUAGE_CODE, "eng": "en", "cmn": "zh", "zho": "zh"}.get(name)


def is_whisper(model: str, option: str) -> bool:
    with loading("recogniser's", model, option) as location:
        return json.loads((fetch(location, ["config.json"]) / "config.json").read_bytes())["model_type"] == "whisper"


@dataclass(frozen=True)
class MetricModel:
    weights: Weights
    option: str  # The one that names it on the command line.

    @property
    def weight_bytes(self) -> int:
        return self.weights.num_bytes

    def __str__(self) -> str:
        return f"{self.weights.location} ({self.weights.fingerprint[:8]})"


@dataclass(frozen=True)
class WhisperTranscriber(MetricModel):
    @classmethod
    def find(cls, model: str, option: str) -> Self:
        with loading("whisper", model, option) as location:
            return cls(Weights.find(location, WHISPER_FILES), option)

    def spellings(self) -> dict[str, str]:
        with loading("whisper", self.weights.location, self.option):
            return json.loads((fetch(self.weights.location, WHISPER_FILES) / "normalizer.json").read_bytes())

    def load(self, device: torch.device) -> Callable[[tuple[Path, str | None]], dict[str, Any]]:
        with loading("whisper", self.weights.location, self.option):
            folder, dtype = self.weights.folder(), torch.float16 if device.type == "cuda" else torch.float32
            network = load_pretrained(transformers.WhisperForConditionalGeneration, folder, dtype).to(device)
            processor = transformers.WhisperProcessor.from_pretrained(folder)
        return partial(attempt, partial(_transcribe, network, processor))


def _transcribe(network: Any, processor: Any, path: Path, language: str | None) -> dict[str, Any]:
    """One clip at a time and from one seed, so that no transcript depends on another clip."""
    audio, extractor, config = read(path), processor.feature_extractor, network.generation_config
    # Beyond 30 s Whisper moves its window along by the timestamps that it predicts.
    is_long = len(audio) > extractor.n_samples
    padding = "longest" if is_long else "max_length"
    inputs = extractor(
        audio, sampling_rate=RATE, truncation=False, padding=padding, return_attention_mask=True, return_tensors="pt"
    ).to(network.device, network.dtype)
    options = {}
    with torch.inference_mode():
        if not getattr(config, "is_multilingual", True):
            if (language := language or "en") != "en":
                raise Unscorable("this Whisper model knows only English", is_of_clip=True)
        else:
            if f"<|{language}|>" not in config.lang_to_id:
                token = network.detect_language(inputs.input_features)[0]
                language = processor.tokenizer.convert_ids_to_tokens(int(token)).strip("<|>")
            options = {"language": language, "task": "transcribe"}
        torch.manual_seed(0)
        tokens = network.generate(**inputs, **options, **AGAINST_LOOPS, return_timestamps=is_long, num_beams=1)
    return {"text": processor.decode(tokens[0], skip_special_tokens=True).strip(), "language": language}


@dataclass(frozen=True)
class SpeakerModel(MetricModel):
    encoder: str

    @classmethod
    def find(cls, encoder: str, model: str, option: str) -> Self:
        with loading(encoder, model, option) as location:
            ENCODERS.find(encoder).footprint(location)  # Refuses another kind of model now, and not hours later.
            return cls(Weights.find(location, ENCODERS.find(encoder).files), option, encoder)

    def load(self, device: torch.device) -> Callable[[tuple[Path]], dict[str, Any]]:
        with loading(self.encoder, self.weights.location, self.option):
            encoder = ENCODERS.find(self.encoder)(str(self.weights.folder()), device)
        return partial(attempt, lambda path: {"embedding": encoder([read(path)])[0].tolist()})


@contextmanager
def loading(name: str, model: str, option: str) -> Iterator[str]:
    """Gives the model's hub id or absolute folder."""
    try:
        with explain_load_errors(name, location := locate_model(model, Path.cwd())):
            yield location
    except UserError as error:
        raise UserError(f"{error} The option is {option}.") from None
