import json

import pytest
import torch
from safetensors.torch import save_file

from noisemill.training.models.dit import DiTConfig
from noisemill.training.models.flow_model import FlowModel, ModelConfig


@pytest.fixture(scope="session")
def format_1_run(tmp_path_factory):
    """A checkpoint as 0.1.0 wrote them, with weights from a formula and no encoders."""
    backbone = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 32, "dropout": 0.0, "position_kernel": 3}
    model = FlowModel(ModelConfig(backbone=DiTConfig(**backbone), semantic=None, speaker=None, head="residual"), {})
    for name, parameter in model.named_parameters():
        parameter.data = 0.1 * torch.sin(len(name) + torch.arange(parameter.numel()) ** 2 % 1009).view_as(parameter)
    config = {
        "model": {"backbone": backbone, "semantic": None, "speaker": None, "head": "residual"},
        "sampling": {"steps": 3, "temperature": 1.0, "vocoder": "mel-gain"},
    }
    header = {"format_version": 1, "config": config, "encoders": {}, "encoder_level_dbfs": [-35.0, -15.0]}
    header |= {"longest_seconds": 2.0, "dataset_fingerprints": {}, "step": 1, "total_steps": 1}
    run = tmp_path_factory.mktemp("format-1")
    save_file(model.state_dict(), run / "model.safetensors", {"noisemill": json.dumps(header)})
    return run
