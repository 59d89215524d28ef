import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from noisemill.training.models.conditioners import Contrasts, SemanticConditioner, info_nce
from noisemill.training.models.dit import DiT, DiTConfig
from noisemill.training.models.flow import SOLVERS, flow_loss, gaussian_velocity, solve_euler
from noisemill.training.models.flow_model import FlowModel, Inputs, ModelConfig
from noisemill.training.models.mel import Mel, MelConfig
from noisemill.training.trainer.augmentation import AugmentationConfig, augment
from noisemill.training.trainer.config import load_config
from support import RATE, hiss, voice


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch_of(audio):
    return torch.tensor(audio).float()[None]


def field_of(velocity):
    return lambda times: [partial(velocity, t=t) for t in times.split(1)]


def test_ss_fmse_has_the_papers_sizes():
    with torch.device("meta"):
        model = FlowModel(load_config("ss-fmse").model, {"semantic": 4096, "speaker": 192})
    assert (model.backbone.project.in_features, model.backbone.project.out_features) == (968, 1024)
    assert len(model.backbone.blocks) == 16
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6) == 246


def test_the_mel_is_slaney_bands_over_centred_magnitudes():
    audio, mel = voice(1), Mel(MelConfig())
    filters = mel_filter_bank(513, 100, 0, 8000, RATE, norm="slaney", mel_scale="slaney")
    expected = spectrogram(audio, window_function(1024), 1024, 256, pad_mode="constant", mel_filters=filters)
    np.testing.assert_allclose(mel(batch_of(audio))[0].T, (np.log(expected) + 5) / 2, atol=1e-3)


@pytest.mark.parametrize("head", ["plain", "residual"])
def test_a_samples_velocity_does_not_depend_on_padding(head):
    model = FlowModel(ModelConfig(backbone=DiTConfig(2, 32, 2, 32), head=head), {"semantic": 6, "speaker": 5}).eval()
    for parameter in model.parameters():  # The zeros that it starts with would hide a leak.
        torch.nn.init.normal_(parameter, std=0.1)
    audio, semantic = [torch.randn(5000), torch.randn(16000)], [torch.randn(8, 6), torch.randn(25, 6)]
    speaker, x_t, t = torch.randn(2, 5), torch.randn(2, 63, 100), torch.rand(2)

    def first_velocity(count):
        inputs = Inputs(
            model.mel(pad_sequence(audio[:count], batch_first=True)),
            model.mel.num_frames(torch.tensor([5000, 16000][:count])),
            pad_sequence(semantic[:count], batch_first=True),
            torch.tensor([8, 25][:count]),
            speaker[:count],
        )
        frames = inputs.mel.shape[1]
        return model.velocity(model.conditions(inputs), inputs.is_real)(x_t[:count, :frames], t[:count])[0, :20]

    torch.testing.assert_close(first_velocity(2), first_velocity(1), atol=1e-4, rtol=1e-4)


def test_semantic_frames_are_stretched_over_each_samples_own_length():
    conditioner = SemanticConditioner(1, 1)
    conditioner.load_state_dict({"linear.weight": torch.ones(1, 1), "linear.bias": torch.zeros(1)}, strict=False)
    frames = conditioner.frames(torch.tensor([[[0.0], [4], [99]]]), torch.tensor([2]), torch.tensor([4]), 6)
    assert frames.flatten().tolist() == [0, 1, 3, 4, 0, 0]


def whole(*groups):
    return Contrasts(*groups, *(torch.tensor([group.shape[1]]) for group in groups))


def test_info_nce_ignores_padding_and_samples_with_nothing_to_contrast():
    anchor, positives, negatives = torch.randn(2, 4, requires_grad=True), torch.randn(2, 2, 4), torch.randn(2, 5, 4)
    loss = info_nce(anchor, Contrasts(positives, negatives, torch.tensor([1, 0]), torch.tensor([3, 0])), 0.1)
    torch.testing.assert_close(loss, info_nce(anchor[:1], whole(positives[:1, :1], negatives[:1, :3]), 0.1))
    nothing = info_nce(anchor, Contrasts(positives[:, :0], negatives[:, :0], *torch.zeros(2, 2)), 0.1)
    (loss + nothing).backward()
    assert nothing == 0 and anchor.grad[0].isfinite().all() and not anchor.grad[1].any()


def test_info_nce_by_hand():
    anchor, positives = torch.tensor([[2.0, 0]]), torch.tensor([[[3.0, 0], [0, 1]]])
    negatives = torch.tensor([[[-1.0, 0], [3, 4]]])
    near, far = math.exp(1 / 0.5) + math.exp(0), math.exp(-1 / 0.5) + math.exp(0.6 / 0.5)
    assert info_nce(anchor, whole(positives, negatives), 0.5).item() == pytest.approx(-math.log(near / (near + far)))


def test_a_small_info_nce_keeps_its_precision():
    anchor, negatives = torch.tensor([[1.0, 0]]), torch.tensor([[[-3.0, 4]]])
    loss = info_nce(anchor, whole(anchor[:, None], negatives), 0.1).item()
    assert loss == pytest.approx(math.log1p(math.exp((-0.6 - 1) / 0.1)), rel=1e-4)


def test_the_flow_loss_is_a_mean_over_real_frames():
    x_0, x_1 = torch.ones(1, 3, 2), torch.tensor([[[3.0, 3], [5, 5], [99, 99]]])
    loss = flow_loss(lambda x_t, t: x_t, x_0, x_1, torch.tensor([0.25]), torch.tensor([[True, True, False]]))
    assert loss.item() == pytest.approx(((1.5 - 2) ** 2 + (2 - 4) ** 2) / 2)


def test_the_gaussian_field_carries_noise_to_its_gaussian():
    x_0 = torch.randn(1, 50, 4)
    x_1 = solve_euler(
        field_of(lambda x_t, t: gaussian_velocity(x_t, t, torch.tensor(3.0), torch.tensor(0.25))), x_0, 1000
    )
    torch.testing.assert_close(x_1, 3 + 0.5 * x_0, atol=0.01, rtol=0)


@pytest.mark.parametrize("steps", [1, 4, 32])
def test_the_mean_is_found_from_paths_that_keep_their_noise(steps):
    x_0, spreads = torch.randn(1, 50, 4), []

    def field(x_t, t):
        spreads.append((x_t.std() / x_0.std() / (1 - t)).item())
        return gaussian_velocity(x_t, t, torch.tensor(3.0), torch.tensor(0.25))

    torch.testing.assert_close(SOLVERS["mean"](field_of(field), x_0, steps), torch.full_like(x_0, 3))
    assert spreads == pytest.approx([1] * 2 * steps, abs=0.02)


@pytest.mark.parametrize(("name", "order", "evaluations"), [("euler", 1, 1), ("midpoint", 2, 2)])
def test_the_solvers_show_their_order(name, order, evaluations):
    x_0, times = torch.randn(1, 5, 4, dtype=torch.float64), []

    def field(x_t, t):
        times.append(t)
        return x_t * torch.cos(2 * t)

    exact = x_0 * math.exp(math.sin(2) / 2)
    errors = [(SOLVERS[name](field_of(field), x_0, steps) - exact).norm() for steps in (16, 32, 64)]
    assert -np.diff(np.log2(errors)) == pytest.approx([order, order], abs=0.1)
    assert len(times) == evaluations * (16 + 32 + 64)


@pytest.mark.parametrize("style", ["centred", "bigvgan"])
def test_padding_changes_no_frame_and_the_stft_inverts(style):
    mel, lengths = Mel(MelConfig(style=style)), torch.randint(400, 6000, (12,))
    clips = [torch.randn(length) for length in lengths]
    together = mel(pad_sequence(clips, batch_first=True), lengths)
    for clip, padded, frames in zip(clips, together, mel.num_frames(lengths), strict=True):
        torch.testing.assert_close(padded[:frames], mel(clip[None])[0], atol=1e-4, rtol=0)
        torch.testing.assert_close(mel.istft(mel.stft(clip[None]), len(clip))[0], clip, atol=1e-4, rtol=0)


def test_the_backbone_traces_as_one_graph_of_real_arithmetic():
    backbone, graphs = DiT(DiTConfig(1, 32, 2, 32), 7, 5).eval(), []
    for parameter in backbone.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    scene = backbone.scene(torch.randn(2, 9, 4), torch.arange(9) < torch.tensor([[9], [4]]))
    arguments = torch.randn(2, 9, 3), scene, list(backbone.modulations(torch.rand(2)))
    traced = torch.compile(backbone, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(traced(*arguments), backbone(*arguments), atol=1e-4, rtol=1e-4)
    assert len(graphs) == 1 and "complex" not in graphs[0].code


def test_equalising_the_noise_keeps_its_power_and_the_target():
    mel = Mel(MelConfig())
    noisy, clean = mel.stft(batch_of(voice(1) + hiss(1))), mel.stft(batch_of(voice(1)))
    config, curves = AugmentationConfig(equalise_noise_db=10), torch.randn(1, 2, 6, generator=torch.Generator())
    new_noisy, new_clean = augment(noisy, clean, torch.tensor([noisy.shape[1]]), mel, config, curves)
    assert torch.equal(new_clean, clean) and not torch.allclose(new_noisy, noisy, atol=0.1)
    assert (new_noisy - clean).norm().item() == pytest.approx((noisy - clean).norm().item(), rel=1e-3)
