"""What only a GPU runs, on fake CUDA tensors, for a card with bfloat16 and one without."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from tiny_models import AUGMENTED, batch_of, tiny
from tiny_transformers import save_half_qwen, save_tiny

from noisemill.pipeline.encoders.campplus import CampPlus
from noisemill.pipeline.encoders.qwen2_audio import Qwen2Audio
from noisemill.pipeline.encoders.waveform_transformer import WaveformTransformer
from noisemill.pipeline.encoders.whisper import Whisper, WhisperStats
from noisemill.training.models import dit
from noisemill.training.models.bigvgan import new_generator
from noisemill.training.models.cuda_graphs import send
from noisemill.training.models.flow import SOLVERS
from noisemill.training.models.flow_model import Inputs
from noisemill.training.models.sampling import for_inference, generate
from noisemill.training.models.vocoders import load_vocoder
from noisemill.training.trainer.objective import draw, loss_sums, loss_weights
from noisemill.training.trainer.optimizers import make_optimizers
from support import voice

H100, T4 = (9, 0), (7, 5)
MODELS = ["combined", "hfmse-small", "quick"]  # Between them, every part.

pytestmark = pytest.mark.filterwarnings("ignore:.*(FakeTensor|without cuDNN)")


@pytest.fixture(params=[H100, T4], ids=["H100", "T4"])
def capability(request):
    return request.param


def output_types(module):
    types = set()
    module.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    return types


def train(name, capability):
    """A step without its backward pass. Returns the losses, and the types that the backbone gave."""
    model, config = tiny(name, AUGMENTED)
    batch, types = batch_of(9000, 4000), output_types(model.backbone.output)
    draws = draw(batch, config, 0)
    with fake_cuda(capability), torch.no_grad():
        losses = loss_sums(model.to(CUDA), *send((batch, draws), CUDA), config)
        for weight in model.learned_weights().values():
            weight.grad = torch.zeros_like(weight)
        for optimizer in make_optimizers(model, config.trainer):
            optimizer.step()
            assert {state.device for states in optimizer.state.values() for state in states.values()} == {CUDA}
    assert losses.keys() == loss_weights(config).keys()
    return losses, types


@pytest.mark.parametrize("name", MODELS)
def test_the_losses_and_the_optimisers_run_in_the_cards_precision(name, capability):
    losses, types = train(name, capability)
    assert {(loss.device, loss.dtype) for loss in losses.values()} == {(CUDA, torch.float32)}
    assert types == {torch.bfloat16 if capability == H100 else torch.float32}


def test_a_planted_cpu_tensor_is_caught(monkeypatch):
    angles = dit._angles
    monkeypatch.setattr(dit, "_angles", lambda positions, width: angles(positions, width) * torch.ones(width // 2))
    with pytest.raises(RuntimeError, match=r"cuda:0.*cpu"):
        train("combined", H100)


@pytest.mark.parametrize("name", MODELS)
def test_every_solver_and_the_vocoders_run_in_the_cards_precision(name, capability, monkeypatch):
    monkeypatch.setattr("noisemill.training.models.sampling.can_replay", lambda device: False)  # It needs streams.
    model, config = tiny(name)
    types = output_types(model.backbone.output)
    with fake_cuda(capability), torch.no_grad():
        model, batch = for_inference(model, CUDA), batch_of(9000, 4000).to(CUDA)
        mel, frames = model.mel(batch.noisy, batch.lengths), model.mel.num_frames(batch.lengths)
        inputs = Inputs(mel, frames, batch.semantic, batch.semantic_lengths, batch.speaker, batch.noisy)
        for solver in SOLVERS:
            sampling = replace(config.sampling, steps=1, solver=solver, vocoder="mel-gain")
            generated = generate(model, model.conditions(inputs), inputs.is_real, mel, sampling)
            assert (generated.shape, generated.dtype, generated.device) == (mel.shape, torch.float32, CUDA)
        for vocoder in ("mel-gain", "griffin-lim"):
            assert load_vocoder(vocoder, "", model.mel)(generated, batch.noisy).device == CUDA
    assert types == {torch.bfloat16 if capability == H100 else torch.float32}


def test_bigvgan_runs():
    sizes = {"upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4], "upsample_initial_channel": 8}
    blocks = {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}
    network = new_generator({"num_mels": 100, **sizes, **blocks})
    with fake_cuda(H100):
        assert network.to(CUDA)(torch.zeros(1, 100, 9, device=CUDA)).numel() == 9 * 8


def test_every_encoder_runs(tiny_qwen, tiny_campplus, tmp_path, capability):
    clips = [voice(seconds, seed).astype(np.float32) for seed, seconds in enumerate([1, 2])]
    models = [
        (Qwen2Audio, tiny_qwen),
        (Qwen2Audio, save_half_qwen(tiny_qwen, tmp_path / "half")),
        (CampPlus, tiny_campplus),
    ]
    models += [(Whisper, "openai/whisper-tiny"), (WhisperStats, "openai/whisper-tiny")]
    for encoder_class, model in [*models, (WaveformTransformer, save_tiny(tmp_path, "wav2vec2"))]:
        expected = [(embedding.shape, CUDA) for embedding in encoder_class(str(model))(clips)]
        with fake_cuda(capability):
            embeddings = encoder_class(str(model), CUDA).launch(clips)
            assert [(embedding.shape, embedding.device) for embedding in embeddings] == expected
