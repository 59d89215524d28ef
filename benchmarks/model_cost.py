"""The efficiency columns of the SS-FMSE paper's Table 8, for a 10 s clip and random weights, encoders included.

    python benchmarks/model_cost.py [--device cuda] [--size full|small]

Parameters and FLOPs are counted at full size on any machine. Memory and the real-time factor are measured at --size: by
default full on a GPU, and on a CPU small, with a toy Qwen2-Audio. The baseline is the same model with the encoders'
stock forward passes, and with float32 weights in the backbone. It runs from a bare checkout, as encoder_speed.py does.
"""

import argparse
import copy
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from encoder_speed import RandomQwen, make_clips, random_campplus
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from noisemill.training.models.dit import DiTConfig
from noisemill.training.models.flow_model import FlowModel, Inputs, ModelConfig
from noisemill.training.sampling import SamplingConfig, for_inference, generate_each
from noisemill.training.vocoders import load_vocoder

SECONDS, TOKENS, SPEAKER_WIDTH = 10, 250, 192
PAPER = {4: (1078, 0.54), 8: (1122, 0.64), 16: (1241, 0.82), 32: (1480, 1.17)}  # By steps: GFLOPs, RTF on an A100.
REPEATS = 3
TOLERANCE = 0.05  # Relative. Qwen2-Audio runs in bfloat16, and on a GPU so does the backbone.
MODELS = {"full": ModelConfig(), "small": ModelConfig(backbone=DiTConfig(4, 160, 4, 320, 0, 7))}

Encode = Callable[[list[np.ndarray]], list[np.ndarray]]


def count_flops(work: Callable[[], object]) -> float:
    """Of matrix products and convolutions, in billions. A multiply-add is two."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def count_parameters(*modules: torch.nn.Module) -> float:
    return sum(parameter.numel() for module in modules for parameter in module.parameters()) / 1e6


def print_full_size_counts(speaker: torch.nn.Module, num_samples: int) -> None:
    """On tensors without data, with the libraries' layers run on the clip's own frames."""
    encoder_flops = count_flops(lambda: speaker(torch.zeros(1, 100 * SECONDS, 80)))
    with torch.device("meta") as meta:
        qwen = RandomQwen(meta, layers=32, tiny=False).network.float()
        model = FlowModel(MODELS["full"], {"semantic": 4096, "speaker": SPEAKER_WIDTH})
        tower, frames = qwen.audio_tower, model.config.mel.num_frames(num_samples)

        def semantic() -> None:
            hidden = tower.conv2(tower.conv1(torch.empty(1, 128, 4 * TOKENS))).mT
            for layer in tower.layers:
                hidden = layer(hidden, None)
            qwen.multi_modal_projector(hidden[:, :TOKENS])
            mask = torch.ones(1, 1, TOKENS + 1, TOKENS + 1, dtype=torch.bool)
            qwen.language_model(inputs_embeds=torch.empty(1, TOKENS + 1, 4096), attention_mask=mask, use_cache=False)

        x_t, lengths = torch.empty(1, frames, 100), torch.ones(1, dtype=torch.long)
        inputs = Inputs(x_t, lengths, torch.empty(1, TOKENS, 4096), lengths, torch.empty(1, SPEAKER_WIDTH))
        encoder_flops += count_flops(semantic) + count_flops(lambda: model.conditions(inputs))
        conditions = model.conditions(inputs)
        step_flops = count_flops(lambda: model.velocity(x_t, torch.empty(1), conditions, inputs.is_real))
    parameters = count_parameters(qwen, speaker, model)
    print(f"\nFull size, counted. Of the parameters, {count_parameters(model):.0f} M are trainable.")
    print(f"{'steps':>5}{'Params (M)':>12}{'FLOPs (G)':>11}{'paper: Params':>16}{'FLOPs':>7}{'Mem':>6}{'RTF':>6}")
    for steps, (flops, factor) in PAPER.items():
        ours = f"{steps:5}{parameters:12.0f}{encoder_flops + steps * step_flops:11.0f}"
        print(f"{ours}{7423:16}{flops:7}{25.5:6}{factor:6}")


def enhance(model: FlowModel, semantic: Encode, speaker: Encode, clip: np.ndarray, steps: int) -> Tensor:
    def batch_of_one(values: Any) -> Tensor:
        return torch.as_tensor(values, device=model.mel.window.device)[None]

    noisy = batch_of_one(clip)
    mel = model.mel(noisy)
    embeddings = map(batch_of_one, (semantic([clip])[0], TOKENS, speaker([clip])[0]))
    conditions = model.conditions(Inputs(mel, batch_of_one(mel.shape[1]), *embeddings))
    noise = torch.randn(mel.shape[1:], generator=torch.Generator().manual_seed(0)).to(mel.device)
    ((_, generated),) = generate_each(model, [(0, conditions[0], noise)], SamplingConfig(steps))
    return load_vocoder("mel-gain", "", model.mel)(generated[None], noisy).cpu()


def peak_gigabytes(work: Callable[[], Tensor], device: torch.device) -> float:
    """A GPU's allocations during the work, or else the whole process's peak."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    work()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (torch.cuda.max_memory_allocated(device) if device.type == "cuda" else resident) / 1e9


def real_time_factor(work: Callable[[], Tensor]) -> float:
    started = time.perf_counter()
    work()  # It ends with a copy to the host, which waits for a GPU.
    return (time.perf_counter() - started) / SECONDS


@torch.no_grad()
def run(size: str, device: torch.device) -> None:
    from funasr.models.campplus.model import CAMPPlus

    torch.manual_seed(0)
    (clip,) = make_clips([SECONDS])
    semantic = RandomQwen(device, layers=32 if size == "full" else 2, tiny=size == "small")
    (speaker, stock_speaker), campplus = random_campplus(device), CAMPPlus().eval()
    plain = FlowModel(MODELS[size], {"semantic": semantic.width, "speaker": SPEAKER_WIDTH}).eval()
    for parameter in plain.backbone.parameters():  # With the zeros that it starts with, any two outputs would agree.
        torch.nn.init.normal_(parameter, std=0.02)
    model = for_inference(copy.deepcopy(plain), device)
    ours = partial(enhance, model, semantic, speaker, clip)
    memory = {steps: peak_gigabytes(partial(ours, steps), device) for steps in PAPER}
    stock = partial(enhance, plain.to(device), semantic.stock, stock_speaker, clip)

    parameters = count_parameters(semantic.network, campplus, model)
    place = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"\n{size.capitalize()} size, measured on {place}.")
    print(f"{'steps':>5}{'Params (M)':>12}{'Mem (GB)':>10}{'RTF':>8}{'baseline RTF':>14}{'speed-up':>10}")
    for steps, gigabytes in memory.items():
        both = [partial(ours, steps), partial(stock, steps)]
        output, expected = (work() for work in both)
        factor, baseline = np.median([list(map(real_time_factor, both)) for _ in range(REPEATS)], axis=0)
        if not (output - expected).norm() < TOLERANCE * expected.norm():
            sys.exit(f"At {steps} steps, the output differs from the baseline's.")
        print(f"{steps:5}{parameters:12.0f}{gigabytes:10.1f}{factor:8.3f}{baseline:14.3f}{baseline / factor:10.2f}")
    print_full_size_counts(campplus, len(clip))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=MODELS)
    arguments = parser.parse_args()
    run(arguments.size or ("full" if arguments.device.type == "cuda" else "small"), arguments.device)


if __name__ == "__main__":
    main()
