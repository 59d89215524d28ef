"""The first layers of Whisper's encoder, frozen, as a part of the model.

They have heard far more speech than any corpus here holds, and tell the backbone what is speech. Unlike a dataset's
encoders, they hear the audio after augmentation, and a checkpoint holds them. transformers is needed only to start a
run, so enhancement is spared its slow import.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...common.errors import UserError
from ...pipeline.encoders.attention import attend_padded
from .mel import Mel, MelConfig
from .settings import MOST_WIDTH, Settings, setting

# Whisper's own sizes, which all its models up to large-v2 share.
FRONT_END = MelConfig(sample_rate=16000, n_fft=400, hop=160, bands=80)
HEAD_WIDTH, MOST_POSITIONS = 64, 1500
# Whisper's floor lies 80 dB under a clip's peak. This is about there at the model's level, and needs no peak.
POWER_FLOOR = 1e-7


@dataclass(frozen=True)
class ListenerConfig(Settings):
    """It works at 16 kHz only, and needs no encoder in the dataset.

    To measure word errors, use a recogniser other than its model.
    """

    model: str = setting(
        "openai/whisper-tiny",
        "The Hugging Face id or the folder of a Whisper with 80 mel bands. Only a new run loads it, since a run's "
        "weights include these layers.",
    )
    model_width: int = setting(
        384, "The width of that Whisper, such as 384 for tiny and 768 for small.", gt=0, le=MOST_WIDTH // 8
    )
    layers: int = setting(2, "How many of its encoder's layers the model holds.", gt=0, le=32)
    width: int = setting(128, "The channels of the condition that is made of their output.", gt=0, le=MOST_WIDTH // 8)

    def __post_init__(self) -> None:
        if self.model_width % HEAD_WIDTH:
            raise ValueError(f"model_width ({self.model_width}) must be a multiple of {HEAD_WIDTH}, as Whisper's are.")


class Listener(nn.Module):
    """Its weights have the names that they have in transformers."""

    def __init__(self, config: ListenerConfig) -> None:
        super().__init__()
        self.config, width = config, config.model_width
        self.mel = Mel(FRONT_END)
        self.conv1, self.conv2 = nn.Conv1d(FRONT_END.bands, width, 3, 1, 1), nn.Conv1d(width, width, 3, 2, 1)
        self.embed_positions = nn.ParameterDict({"weight": torch.zeros(MOST_POSITIONS, width)})
        self.layers = nn.ModuleList(Layer(width) for _ in range(config.layers))
        self.requires_grad_(False)

    def load_whisper(self, model: str) -> None:
        """`model` is the config's, as this process finds it."""
        from transformers import WhisperModel

        from ...pipeline.encoders.checkpoints import explain_load_errors, fetch, load_pretrained, read_config
        from ...pipeline.encoders.whisper import Whisper

        config = self.config
        with explain_load_errors("listener", model):
            whisper = read_config(model, "whisper")
            width, layers = whisper.d_model, whisper.encoder_layers
            if width != config.model_width or layers < config.layers:
                raise UserError(
                    f"{model} has {layers} layers of width {width}. Set "
                    f"model.listener.model_width to {width}, and its layers to at most {layers}."
                )
            if (whisper.num_mel_bins, whisper.encoder_attention_heads * HEAD_WIDTH) != (FRONT_END.bands, width):
                raise ValueError(f"it needs {FRONT_END.bands} mel bands, and heads of width {HEAD_WIDTH}")
            encoder = load_pretrained(WhisperModel, fetch(model, Whisper.files), torch.float32).encoder
            del encoder.layers[config.layers :], encoder.layer_norm
            self.load_state_dict(encoder.state_dict() | self.mel.state_dict(prefix="mel."))

    def forward(self, audio: Tensor, lengths: Tensor, first: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From audio at the model's level to (batch, positions, model_width), and how many of each clip's are real.

        `first` is the position at which each clip starts, (batch, 1), if that is not 0.
        """

        def is_real(count: int, counts: Tensor) -> Tensor:
            return torch.arange(count, device=audio.device) < counts[:, None]

        with torch.autocast(audio.device.type, enabled=False):
            spectrum = self.mel.stft(audio * is_real(audio.shape[1], lengths))
            power = (spectrum.real.square() + spectrum.imag.square()) @ self.mel.filters
        is_frame = is_real(power.shape[1], self.mel.num_frames(lengths))[:, None]
        hidden = F.gelu(self.conv1(((power + POWER_FLOOR).log10().mT + 4) / 4 * is_frame)) * is_frame
        hidden = F.gelu(self.conv2(hidden)).mT
        places = torch.arange(hidden.shape[1], device=audio.device) + (0 if first is None else first)
        hidden = hidden + self.embed_positions["weight"][places % MOST_POSITIONS]  # They start again after 30 s.
        attends = is_frame[:, 0, ::2]
        for layer in self.layers:
            hidden = layer(hidden, attends[:, None, None])
        return F.layer_norm(hidden, hidden.shape[-1:]), attends.sum(dim=1)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        projections = {f"{name}_proj": nn.Linear(width, width, bias=name != "k") for name in ("q", "k", "v", "out")}
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(width), nn.ModuleDict(projections)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, hidden: Tensor, is_real: Tensor) -> Tensor:
        normalised = self.self_attn_layer_norm(hidden)
        query, key, value = (
            self.self_attn[f"{name}_proj"](normalised).unflatten(2, (-1, HEAD_WIDTH)) for name in "qkv"
        )
        attended = attend_padded(query, key, value, is_real).flatten(2)
        hidden = hidden + self.self_attn["out_proj"](attended)
        return hidden + self.fc2(F.gelu(self.fc1(self.final_layer_norm(hidden))))
