"""BigVGAN v2, from a checkpoint in the hub's layout, on the copy of its generator that transformers has."""

import json
import math
from typing import Any

import torch
from torch import Tensor, nn

from ...common.errors import UserError
from ...pipeline.encoders.checkpoints import fetch
from .mel import Mel, MelConfig

DEFAULT_MODEL = "nvidia/bigvgan_v2_24khz_100band_256x"
CONFIG, WEIGHTS = "config.json", "bigvgan_generator.pt"
# What transformers' class has built in. Other BigVGANs could load into it, and would sound wrong.
DESIGN = {
    "resblock": "1",
    "activation": "snakebeta",
    "snake_logscale": True,
    "use_tanh_at_final": False,
    "use_bias_at_final": False,
}
SIZES = (
    "upsample_initial_channel",
    "upsample_rates",
    "upsample_kernel_sizes",
    "resblock_kernel_sizes",
    "resblock_dilation_sizes",
)
# How far, in samples, an activation's two resampling filters reach together.
ACTIVATION_REACH = 6


def load_bigvgan(model: str, mel: MelConfig) -> tuple[nn.Module, int]:
    """The generator with all its weights, and the frames that it looks at on each side. `model` is an id or folder."""
    try:
        config = json.loads((fetch(model, [CONFIG]) / CONFIG).read_bytes())
        _check_fit(model, config, mel)  # Before the large download.
        path = fetch(model, [WEIGHTS]) / WEIGHTS
        network = new_generator(config)
        network.load_state_dict(_folded(torch.load(path, map_location="cpu", weights_only=True)["generator"]))
    except UserError:
        raise
    except Exception as error:  # The hub, JSON, pickle and torch each have their own kinds.
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise UserError(
            f"Cannot load BigVGAN from {model} ({type(error).__name__}: {cause}).\n"
            f"Give --vocoder-model a Hugging Face id that this machine can reach, or a folder with {CONFIG} and "
            f"{WEIGHTS}. Or use --vocoder mel-gain, which needs no weights."
        ) from error
    return network, _reach_frames(config)


def new_generator(config: dict[str, Any]) -> nn.Module:
    from transformers.models.qwen2_5_omni import Qwen2_5OmniToken2WavBigVGANModel
    from transformers.models.qwen2_5_omni.configuration_qwen2_5_omni import Qwen2_5OmniBigVGANConfig

    sizes = Qwen2_5OmniBigVGANConfig(mel_dim=config["num_mels"], **{key: config[key] for key in SIZES})
    network = Qwen2_5OmniToken2WavBigVGANModel(sizes)
    # Qwen rescales its mel here. BigVGAN reads the log-mel as it is.
    network.process_mel_spectrogram = lambda log_mel: log_mel
    return network.eval().requires_grad_(False)


def synthesise(network: nn.Module, mel: Mel, generated: Tensor, noisy: Tensor) -> Tensor:
    """Frame k becomes the samples from k * hop, as in the analysis, so nothing is delayed."""
    log_mel = mel.to_log(generated)
    if (length := noisy.shape[-1]) % mel.config.hop:  # The last, partial hop has no frame of its own.
        log_mel = torch.cat([log_mel, log_mel[:, -1:]], dim=1)
    return network(log_mel.mT).reshape(len(log_mel), -1)[:, :length].to(noisy.device)


def _check_fit(model: str, config: dict[str, Any], mel: MelConfig) -> None:
    comparisons = {
        "sample rate": (config["sampling_rate"], mel.sample_rate),
        "band count": (config["num_mels"], mel.bands),
        "FFT size": (config["n_fft"], mel.n_fft),
        "window": (config["win_size"], mel.n_fft),
        "hop": (config["hop_size"], mel.hop),
        "lowest frequency": (config["fmin"], 0),
        "highest frequency": (config["fmax"] or config["sampling_rate"] / 2, mel.sample_rate / 2),
        "style": ("bigvgan", mel.style),
    }
    if differences := [f"{name} {its}, not {ours}" for name, (its, ours) in comparisons.items() if its != ours]:
        raise UserError(
            f"{model} was made for another mel than this run's: it has {'; '.join(differences)}. "
            "Use --vocoder mel-gain or griffin-lim, which fit any mel."
        )
    if other := [key for key, value in DESIGN.items() if config.get(key) != value]:
        raise UserError(
            f"{model} is not a BigVGAN v2: its {other[0]} is not {json.dumps(DESIGN[other[0]])}. "
            f"Give --vocoder-model one that is, such as {DEFAULT_MODEL}."
        )


def _folded(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """With each weight's direction and norm made one tensor, and without the fixed resampling filters."""
    folded = {}
    for key, value in state.items():
        if key.endswith("weight_v"):
            name = key.removesuffix("_v")
            folded[name] = state[f"{name}_g"] * value / value.norm(dim=(1, 2), keepdim=True)
        elif not key.endswith(("weight_g", "filter")):
            folded[key] = value
    return folded


def _reach_frames(config: dict[str, Any]) -> int:
    blocks = zip(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"], strict=True)
    block = max(sum(kernel // 2 * (gap + 1) + 2 * ACTIVATION_REACH for gap in gaps) for kernel, gaps in blocks)
    frames, samples_per_frame = 4.0, 1  # The first convolution reaches three frames, and the last less than one.
    for rate, kernel in zip(config["upsample_rates"], config["upsample_kernel_sizes"], strict=True):
        samples_per_frame *= rate
        frames += (kernel / 2 + block) / samples_per_frame
    return math.ceil(frames)
