"""Models of wav2vec 2.0's kind: a CTC recogniser of letters or phonemes, and an encoder for SpeechBERTScore."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch.nn import functional as F

from ....pipeline.encoders.base import MIN_SAMPLES
from ....pipeline.encoders.checkpoints import fetch, has_safetensors, load_pretrained
from ....pipeline.encoders.waveform_transformer import WINDOW_S, WaveformTransformer
from ...enhancer.workers import Weights
from ..measuring.sounds import RATE, Measured, Unscorable, attempt, read
from . import SPEECHBERT_LAYER
from .pretrained import MetricModel, loading
from .signals import read_aligned
from .text import UNSPACED

TOKENIZER_FILES = ("vocab.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
FRAMES_AT_ONCE = 1024


@dataclass(frozen=True)
class CtcTranscriber(MetricModel):
    @classmethod
    def find(cls, model: str, option: str) -> Self:
        with loading("CTC", model, option) as location:
            config = transformers.AutoConfig.from_pretrained(fetch(location, ["config.json"]), trust_remote_code=False)
            if not hasattr(config, "conv_stride") or not "".join(config.architectures or ()).endswith("ForCTC"):
                raise ValueError(f"it is a {config.model_type} model, and no CTC recogniser of wav2vec 2.0's kind")
            return cls(_find_weights(location, *TOKENIZER_FILES), option)

    def spellings(self) -> dict[str, str]:
        return {}

    def load(self, device: torch.device) -> Callable[[tuple[Path, str | None]], Measured]:
        with loading("CTC", self.weights.location, self.option):
            folder = self.weights.folder()
            # With masking, it has a weight that only training uses, and that these checkpoints lack.
            options = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "trust_remote_code": False}
            network = load_pretrained(transformers.AutoModelForCTC, folder, torch.float32, None, **options).to(device)
            extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
            # Phonemes are only decoded here, which needs no eSpeak.
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, do_phonemize=False, trust_remote_code=False)
        return partial(attempt, partial(_transcribe, network, extractor, tokenizer))


@torch.inference_mode()
def _transcribe(network: Any, extractor: Any, tokenizer: Any, path: Path, language: str | None) -> Measured:
    if language in UNSPACED and all(map(str.isascii, tokenizer.get_vocab())):
        raise Unscorable("this recogniser writes only Latin letters", is_of_clip=True)
    audio, tokens = read(path), []
    for window in np.array_split(audio, math.ceil(len(audio) / (WINDOW_S * RATE))):
        samples = extractor(window, sampling_rate=RATE, return_tensors="pt").input_values
        tokens += network(samples.to(network.device)).logits[0].argmax(dim=1).tolist()
    return {"text": tokenizer.decode(tokens), "language": language or "en"}


@dataclass(frozen=True)
class FrameMatcher(MetricModel):
    @classmethod
    def find(cls, model: str, option: str) -> Self:
        with loading(WaveformTransformer.name, model, option) as location:
            WaveformTransformer.footprint(location, {"layer": SPEECHBERT_LAYER})  # Before the large download.
            return cls(_find_weights(location), option)

    def load(self, device: torch.device) -> Callable[[tuple[Path, Path, float]], Measured]:
        with loading(WaveformTransformer.name, self.weights.location, self.option):
            encoder = WaveformTransformer(str(self.weights.folder()), device, arguments={"layer": SPEECHBERT_LAYER})
        encoder.normalises = False  # The metric's own code gives every model the samples as they are.
        return partial(attempt, partial(_match_frames, encoder))


def _match_frames(encoder: WaveformTransformer, reference: Path, path: Path, delay: float) -> Measured:
    """The precision: the mean, over the estimate's frames, of the cosine to the nearest of the reference's."""
    pair = read_aligned(reference, path, delay)
    if len(pair[0]) < MIN_SAMPLES:
        raise Unscorable("too little of the audio lines up with its reference")
    wanted, estimated = (F.normalize(frames, dim=1) for frames in encoder.launch(pair))
    precision = float(torch.cat([(block @ wanted.T).amax(dim=1) for block in estimated.split(FRAMES_AT_ONCE)]).mean())
    return {"speechbertscore": precision} if math.isfinite(precision) else {"failure": "the score is not finite"}


def _find_weights(location: str, *others: str) -> Weights:
    pickled = () if has_safetensors(WaveformTransformer.fetch(location)) else ("pytorch_model*",)
    return Weights.find(location, (*WaveformTransformer.files, *pickled, *others))
