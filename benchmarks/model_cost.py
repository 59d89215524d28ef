"""The parameters and FLOPs of the SS-FMSE paper's Table 8, for a 10 s clip at full size, encoders included.

    python benchmarks/model_cost.py

They are counted on tensors without data, so any machine will do. gpu.py measures the memory and the real-time factor.
"""

from collections.abc import Callable
from functools import partial

import torch
import transformers
from random_checkpoints import RATE, qwen2_audio_config
from torch.utils.flop_counter import FlopCounterMode

from noisemill.training.models.flow import solve_euler
from noisemill.training.models.flow_model import FlowModel, Inputs, ModelConfig

SECONDS, TOKENS, SPEAKER_WIDTH = 10, 250, 192
PAPER = {4: (1078, 0.54), 8: (1122, 0.64), 16: (1241, 0.82), 32: (1480, 1.17)}  # By steps: GFLOPs, RTF on an A100.


def count_flops(work: Callable[[], object]) -> float:
    """Of matrix products and convolutions, in billions. A multiply-add is two."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def count_parameters(*modules: torch.nn.Module) -> float:
    return sum(parameter.numel() for module in modules for parameter in module.parameters()) / 1e6


@torch.no_grad()
def main() -> None:
    """The libraries' layers are run on the clip's own frames."""
    from funasr.models.campplus.model import CAMPPlus

    speaker = CAMPPlus().eval()
    encoder_flops = count_flops(lambda: speaker(torch.zeros(1, 100 * SECONDS, 80)))
    with torch.device("meta"):
        qwen = transformers.Qwen2AudioModel(qwen2_audio_config(tiny=False)).float().eval()
        model = FlowModel(ModelConfig(), {"semantic": 4096, "speaker": SPEAKER_WIDTH})
        tower, frames = qwen.audio_tower, model.config.mel.num_frames(SECONDS * RATE)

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

        def solve(steps: int) -> None:
            solve_euler(model.guided_field(conditions, inputs.is_real, 0), x_t, steps)

        one, two = (count_flops(partial(solve, steps)) for steps in (1, 2))
    parameters = count_parameters(qwen, speaker, model)
    print(f"Full size, counted. Of the parameters, {count_parameters(model):.0f} M are trainable.")
    print(f"{'steps':>5}{'Params (M)':>12}{'FLOPs (G)':>11}{'paper: Params':>16}{'FLOPs':>7}{'Mem':>6}{'RTF':>6}")
    for steps, (flops, factor) in PAPER.items():
        ours = f"{steps:5}{parameters:12.0f}{encoder_flops + one + (steps - 1) * (two - one):11.0f}"
        print(f"{ours}{7423:16}{flops:7}{25.5:6}{factor:6}")


if __name__ == "__main__":
    main()
