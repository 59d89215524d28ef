"""The efficiency columns of the SS-FMSE paper's Table 8, for a 10 s clip and random weights, encoders included.

    python benchmarks/model_cost.py [--device cuda] [--size full|small]

Parameters and FLOPs are counted at full size on any machine. Memory and the real-time factor are measured at --size:
by default full on a GPU (it writes a 17 GB checkpoint to the temporary folder) and small on a CPU. The baseline is the
same model with transformers' own Qwen2-Audio pass, which pads to 30 s, and with float32 weights in the backbone.
It needs torch, transformers, NumPy and funasr.
"""

import argparse
import copy
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode
from transformers import Qwen2AudioConfig, Qwen2AudioForConditionalGeneration, Qwen2AudioModel, WhisperFeatureExtractor

from noisemill.pipeline.encoders import CampPlus, Qwen2Audio
from noisemill.training.models.dit import DiTConfig
from noisemill.training.models.flow_model import FlowModel, Inputs, ModelConfig
from noisemill.training.sampling import SamplingConfig, for_inference, generate_each
from noisemill.training.vocoders import load_vocoder

RATE, SECONDS, TOKENS = 16000, 10, 250
PAPER = {4: (1078, 0.54), 8: (1122, 0.64), 16: (1241, 0.82), 32: (1480, 1.17)}  # By steps: GFLOPs, RTF on an A100.
REPEATS = 3
MODELS = {"full": ModelConfig(), "small": ModelConfig(backbone=DiTConfig(4, 160, 4, 320, 0, 7))}
# The audio encoder's and the language model's width, layers, heads and feed-forward width; the vocabulary.
QWEN_SIZES = {"full": ((1280, 32, 20, 5120), (4096, 32, 32, 11008), 156032), "small": ((256, 4, 4, 1024),) * 2 + (64,)}


def qwen_config(size: str) -> Any:
    audio, text, vocabulary = QWEN_SIZES[size]
    audio_keys = ("d_model", "encoder_layers", "encoder_attention_heads", "encoder_ffn_dim")
    text_keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    return Qwen2AudioConfig(
        audio_config={"model_type": "qwen2_audio_encoder", **dict(zip(audio_keys, audio, strict=True))},
        text_config={"model_type": "qwen2", "vocab_size": vocabulary, "num_key_value_heads": text[2]}
        | dict(zip(text_keys, text, strict=True)),
        audio_token_index=vocabulary - 4,
    )


def random_encoders(size: str, folder: Path, device: torch.device) -> tuple[Qwen2Audio, CampPlus]:
    """Saved and loaded again, so that they run exactly as real ones do."""
    from funasr.models.campplus.model import CAMPPlus

    with device:
        dtype = torch.bfloat16 if size == "full" else torch.float32
        Qwen2AudioForConditionalGeneration._from_config(qwen_config(size), dtype=dtype).save_pretrained(folder / "qwen")
    WhisperFeatureExtractor(feature_size=128).save_pretrained(folder / "qwen")
    (folder / "campplus").mkdir()
    torch.save(CAMPPlus().state_dict(), folder / "campplus" / "weights.bin")
    return Qwen2Audio(str(folder / "qwen"), device), CampPlus(str(folder / "campplus"), device)


def count_flops(work: Callable[[], object]) -> float:
    """Of matrix products and convolutions, in billions. A multiply-add is two."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def count_parameters(*modules: torch.nn.Module) -> float:
    return sum(parameter.numel() for module in modules for parameter in module.parameters()) / 1e6


def print_full_size_counts(speaker: CampPlus, clip: np.ndarray) -> None:
    """On tensors without data, through the layers that our encoder runs."""
    encoder_flops = count_flops(lambda: speaker([clip]))
    with torch.device("meta"):
        qwen, model = (
            Qwen2AudioModel(qwen_config("full")),
            FlowModel(MODELS["full"], {"semantic": 4096, "speaker": 192}),
        )
        tower, frames = qwen.audio_tower, model.config.mel.num_frames(len(clip))

        def semantic() -> None:
            hidden = tower.conv2(tower.conv1(torch.empty(1, 128, 4 * TOKENS))).mT
            for layer in tower.layers:
                hidden = layer(hidden, None)
            qwen.multi_modal_projector(hidden[:, :TOKENS])
            mask = torch.ones(1, 1, TOKENS + 1, TOKENS + 1, dtype=torch.bool)
            qwen.language_model(inputs_embeds=torch.empty(1, TOKENS + 1, 4096), attention_mask=mask, use_cache=False)

        x_t, lengths = torch.empty(1, frames, 100), torch.ones(1, dtype=torch.long)
        inputs = Inputs(x_t, lengths, torch.empty(1, TOKENS, 4096), lengths, torch.empty(1, 192))
        encoder_flops += count_flops(semantic) + count_flops(lambda: model.conditions(inputs))
        conditions = model.conditions(inputs)
        step_flops = count_flops(lambda: model.velocity(x_t, torch.empty(1), conditions, inputs.is_real))
    parameters = count_parameters(qwen, speaker.network, model)
    print(f"\nFull size, counted. Of the parameters, {count_parameters(model):.0f} M are trainable.")
    print(f"{'steps':>5}{'Params (M)':>12}{'FLOPs (G)':>11}{'paper: Params':>16}{'FLOPs':>7}{'Mem':>6}{'RTF':>6}")
    for steps, (flops, factor) in PAPER.items():
        ours = f"{steps:5}{parameters:12.0f}{encoder_flops + steps * step_flops:11.0f}"
        print(f"{ours}{7423:16}{flops:7}{25.5:6}{factor:6}")


def stock_semantic(encoder: Qwen2Audio, clips: list[np.ndarray]) -> list[np.ndarray]:
    network, extractor = encoder.network, encoder.tower.extractor
    features = extractor(clips, sampling_rate=RATE, return_attention_mask=True, return_tensors="pt").to(encoder.device)
    audio_id = network.config.audio_token_index
    ids = torch.tensor([[audio_id + 1] + [audio_id] * TOKENS], device=encoder.device)
    output = network(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        input_features=features["input_features"].to(network.dtype),
        feature_attention_mask=features["attention_mask"],
        use_cache=False,
    )
    return list(output.last_hidden_state[:, 1:].float().cpu().numpy())


def enhance(
    model: FlowModel, semantic: Callable[..., list[np.ndarray]], speaker: CampPlus, clip: np.ndarray, steps: int
) -> Tensor:
    def batch_of_one(values: Any) -> Tensor:
        return torch.as_tensor(values, device=speaker.device)[None]

    noisy = batch_of_one(clip)
    mel = model.mel(noisy)
    embeddings = map(batch_of_one, (semantic([clip])[0], TOKENS, speaker([clip])[0]))
    conditions = model.conditions(Inputs(mel, batch_of_one(mel.shape[1]), *embeddings))
    noise = torch.randn(mel.shape[1:], generator=torch.Generator().manual_seed(0)).to(mel.device)
    ((_, generated),) = generate_each(model, [(0, conditions[0], noise)], SamplingConfig(steps))
    return load_vocoder("mel-gain", "", model.mel)(generated[None], noisy).cpu()


def measure(work: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, float, float]:
    """The output, the real-time factor, and the peak gigabytes: a GPU's allocations, or else the whole process's."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    output, seconds = work(), []  # The first call warms up.
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else resident
    return output, float(np.median(seconds)) / SECONDS, peak / 1e9


@torch.no_grad()
def run(size: str, device: torch.device, folder: Path) -> None:
    torch.manual_seed(0)
    clip = 0.05 * np.random.default_rng(0).standard_normal(SECONDS * RATE, np.float32)
    semantic, speaker = random_encoders(size, folder, device)
    plain = FlowModel(MODELS[size], {"semantic": semantic.width, "speaker": speaker.width}).eval()
    for parameter in plain.backbone.parameters():  # With the zeros that it starts with, any two outputs would agree.
        torch.nn.init.normal_(parameter, std=0.02)
    model = for_inference(copy.deepcopy(plain), device)
    ours = {steps: measure(partial(enhance, model, semantic, speaker, clip, steps), device) for steps in PAPER}
    stock = partial(enhance, plain.to(device), partial(stock_semantic, semantic), speaker, clip)

    parameters = count_parameters(semantic.network, speaker.network, model)
    place = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    tolerance = 1e-4 if (size, device.type) == ("small", "cpu") else 0.05  # The rest are in bfloat16.
    print(f"\n{size.capitalize()} size, measured on {place}.")
    print(f"{'steps':>5}{'Params (M)':>12}{'Mem (GB)':>10}{'RTF':>8}{'baseline RTF':>14}{'speed-up':>10}")
    for steps, (output, factor, gigabytes) in ours.items():
        expected, baseline, _ = measure(partial(stock, steps), device)
        if not (output - expected).norm() < tolerance * expected.norm():
            sys.exit(f"At {steps} steps, the output differs from the baseline's.")
        print(f"{steps:5}{parameters:12.0f}{gigabytes:10.1f}{factor:8.3f}{baseline:14.3f}{baseline / factor:10.2f}")
    print_full_size_counts(speaker, clip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=MODELS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.size or ("full" if arguments.device.type == "cuda" else "small"), arguments.device, Path(scratch))


if __name__ == "__main__":
    main()
