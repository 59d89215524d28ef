from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from noisemill.common.errors import UserError
from noisemill.training.loader.batches import Batch
from noisemill.training.models.conditioners import Contrasts, above_floor
from noisemill.training.models.flow_model import FlowModel, Inputs
from noisemill.training.models.harmonic import HarmonicConfig, HarmonicEncoder, harmonic_combs, pitch_harmonic_matrix
from noisemill.training.models.masking import GuidanceConfig, InfillingConfig, draw_masks
from noisemill.training.models.mel import Mel, MelConfig
from noisemill.training.models.sampling import SamplingConfig, enhance_batch, generate_each
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.objective import draw, loss_sums

MEL = MelConfig(sample_rate=24000, style="bigvgan")
ABLATIONS = ["hfmse-no-noisy-mel", "hfmse-no-harmonic", "hfmse-no-gate", "hfmse-no-infilling"]
TINY = "model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, dropout: 0, position_kernel: 3}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(module):
    """The zeros that a model starts with would hide a leak."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return module


def tiny(name, *overrides):
    config = load_config(name, [TINY, *overrides])
    return scrambled(FlowModel(config.model, {"semantic": 6, "speaker": 5})), config


def batch_of(*lengths):
    def padded(name, shape):
        generators = [torch.Generator().manual_seed(length + len(name)) for length in lengths]
        tensors = [torch.randn(shape(n), generator=rng) for n, rng in zip(lengths, generators, strict=True)]
        return pad_sequence(tensors, batch_first=True)

    return Batch(
        keys=list(map(str, lengths)),
        lengths=torch.tensor(lengths),
        noisy=padded("input", lambda n: (n,)),
        clean=padded("target", lambda n: (n,)),
        semantic=padded("semantic", lambda n: (n // 480, 6)),
        semantic_lengths=torch.tensor(lengths) // 480,
        speaker=padded("speaker", lambda n: (5,)),
        positives_lengths=torch.full((len(lengths),), 2),
        negatives_lengths=torch.full((len(lengths),), 3),
        positives=padded("near", lambda n: (2, 5)),
        negatives=padded("far", lambda n: (3, 5)),
    )


@pytest.mark.parametrize(
    ("name", "channels", "layers"),
    [
        ("hfmse", 400, 22),
        ("hfmse-no-noisy-mel", 300, 22),
        ("hfmse-no-harmonic", 300, 22),
        ("hfmse-no-gate", 400, 22),
        ("hfmse-no-infilling", 300, 22),
        ("combined", 1168, 22),
        ("ss-fmse-24k", 968, 16),
    ],
)
def test_the_full_size_configs(name, channels, layers):
    config = load_config(name)
    with torch.device("meta"):
        model = FlowModel(config.model, {"semantic": 4096, "speaker": 192})
    assert (model.backbone.project.in_features, len(model.backbone.blocks)) == (channels, layers)
    assert (config.model.mel, config.sampling.vocoder) == (MEL, "bigvgan")
    assert bool(model.harmonic and model.harmonic.gate) == (name in ("hfmse", "combined", *ABLATIONS[::3]))


@pytest.mark.parametrize("name", ["hfmse-small", "combined-small"])
def test_the_small_configs_have_every_part_and_need_no_vocoder_weights(name):
    config = load_config(name)
    assert config.model.harmonic.gate and config.model.infilling and config.model.guidance
    assert config.sampling.guidance > 0 and config.sampling.vocoder == "mel-gain"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.harmonic.width=16", "at least twice squeeze"),
        ("model.harmonic.pitch_hz=[420, 60]", "pitch_hz must be"),
        ("model.infilling.span=[0, 1]", "span must be"),
        ("model.harmonic=null", "cannot hear its input"),
        ("model={head: residual, noisy_mel: false}", "builds on the noisy mel"),
        ("model.floor_reach=70", "floor_reach needs noisy_mel"),
        ("sampling.solver=rk4", "one of euler, midpoint"),
    ],
)
def test_impossible_configs_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_config("hfmse-no-noisy-mel", [override])


def test_a_comb_by_hand():
    comb = harmonic_combs(torch.tensor([100.0]), torch.tensor([0.0, 100, 125, 150, 200, 900]))
    assert comb[0].tolist() == pytest.approx([0, 1, 0, -(1.5**-0.5), 2**-0.5, 1 / 3], abs=1e-6)


@pytest.mark.parametrize("snr_db", [0, 10])
def test_the_matrix_finds_the_pitch_of_a_tone_in_noise(snr_db):
    mel, rng, time = Mel(MEL), np.random.default_rng(0), np.arange(12000) / 24000
    matrix = pitch_harmonic_matrix(HarmonicConfig(), mel)
    assert matrix.shape == (361, 100)
    for pitch in [80, 400, *rng.uniform(80, 400, 60)]:
        tone = sum(np.sin(2 * np.pi * p * pitch * time + rng.uniform(0, 6)) / p for p in range(1, int(4000 / pitch)))
        audio = 0.05 * (tone / tone.std() + 10 ** (-snr_db / 20) * rng.normal(size=len(time)))
        best = 60 + int((matrix @ mel(torch.tensor(audio).float()[None])[0].mean(dim=0)).argmax())
        # The bands are 34 Hz apart down here. Many harmonics together do far better.
        assert min(abs(best - pitch * octave) for octave in (0.5, 1, 2)) < 5


@pytest.mark.parametrize("gate", [True, False])
def test_the_encoder_ignores_padding(gate):
    encoder, lengths = scrambled(HarmonicEncoder(HarmonicConfig(gate=gate), Mel(MEL))), torch.tensor([1, 7, 20])
    mel = torch.randn(3, 20, 100)  # Its padding is not zeros.
    together = encoder(mel, torch.arange(20) < lengths[:, None])
    for row, length in enumerate(lengths):
        alone = encoder(mel[row, None, :length], torch.ones(1, length, dtype=torch.bool))
        torch.testing.assert_close(together[row, :length], alone[0], atol=1e-5, rtol=1e-4)


def test_the_floor_takes_away_each_bands_steady_level_and_ignores_padding():
    burst, is_real = torch.zeros(1, 60, 100), torch.arange(60)[None] < 30
    burst[:, 12:17] = 2
    mel = (torch.randn(100) + burst).masked_fill(~is_real[..., None], -99)
    torch.testing.assert_close(above_floor(mel, is_real, reach=10), burst)


def test_masks_follow_their_settings():
    frames = torch.randint(1, 300, (3000,))
    generators = [torch.Generator().manual_seed(seed) for seed in range(len(frames))]
    masks = draw_masks(frames.tolist(), InfillingConfig(), GuidanceConfig(), generators, int(frames.max()))
    is_real, share = torch.arange(frames.max()) < frames[:, None], masks.is_scored.sum(dim=1) / frames
    assert share.min() >= 0.7 and share.mean() == pytest.approx(0.85, abs=0.02)
    assert (masks.is_scored.diff(dim=1, prepend=torch.zeros(len(frames), 1) > 0).sum(dim=1) <= 2).all()  # One span.
    assert not (masks.is_scored & masks.is_shown).any() and not ((masks.is_scored | masks.is_shown) & ~is_real).any()
    has_context = masks.is_shown.any(dim=1)
    assert torch.equal((masks.is_scored | masks.is_shown)[has_context], is_real[has_context])
    assert has_context[share < 1].float().mean() == pytest.approx(0.5, abs=0.03)
    assert masks.is_dropped.float().mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("drop_harmonic", [False, True])
def test_what_the_backbone_sees_in_training(drop_harmonic):
    model, config = tiny("hfmse", f"model.guidance.drop_harmonic={drop_harmonic}", "model.infilling.drop_probability=0")
    batch, seen = batch_of(9000, 9001), []
    draws = draw(batch, config, 0)
    masks = replace(draws.masks, is_dropped=torch.tensor([False, True]))
    scene = model.backbone.scene
    model.backbone.scene = lambda conditions, is_real: seen.append(conditions) or scene(conditions, is_real)
    loss_sums(model, batch, replace(draws, masks=masks), config)
    noisy, context, harmonic = seen[0].chunk(3, dim=-1)
    clean = model.mel(model.mel.level_gain(batch.noisy, batch.lengths) * batch.clean, batch.lengths)
    assert masks.is_shown.any(dim=1).all() and draws.counts["flow"] == masks.is_scored.sum() < 2 * 35
    torch.testing.assert_close(context[0], clean[0] * ~masks.is_scored[0, :, None])
    assert noisy[0].any() and harmonic[0].any()
    assert not noisy[1].any() and not context[1].any() and harmonic[1].any() != drop_harmonic


@pytest.mark.parametrize("name", ["combined", "combined-small", "hfmse-small", *ABLATIONS])
def test_a_loss_is_the_sum_of_its_samples_and_reaches_every_parameter(name):
    model, config = tiny(name, "model.guidance.drop_probability=0.5")
    lengths = (2500, 4000, 40000, 3333)
    batches = [batch_of(*lengths), *map(batch_of, lengths)]
    together, *alone = (loss_sums(model, batch, draw(batch, config, 0), config) for batch in batches)
    for part, total in together.items():
        torch.testing.assert_close(total, sum(single[part] for single in alone), rtol=1e-4, atol=0)
    for single in alone:  # Whatever was dropped.
        model.zero_grad()
        sum(single.values()).backward()
        assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_crop_keeps_the_level_of_its_whole_sample():
    (model, config), seen = tiny("hfmse-small"), []
    batch, losses = replace(batch_of(5000), metadata=[{"level_dbfs": -5}]), model.eval().losses
    model.losses = lambda inputs, x_0, x_1, *rest: seen.extend([inputs.mel, x_1]) or losses(inputs, x_0, x_1, *rest)
    loss_sums(model, batch, draw(batch, config, 0), config)
    for mel, audio in zip(seen, (batch.noisy, batch.clean), strict=True):
        torch.testing.assert_close(mel, model.mel(0.1 * audio))


def test_some_samples_lose_the_band_that_a_lower_rate_lacks():
    model, config = tiny("hfmse", "augmentation={lowpass_probability: 0.5, lowpass_rates: [16000]}")
    batch, seen, losses = batch_of(*range(1500, 1700)), [], model.losses
    model.losses = lambda inputs, x_0, x_1, *rest: seen.extend([inputs.mel, x_1]) or losses(inputs, x_0, x_1, *rest)
    for training in (True, False):
        loss_sums(model.train(training), batch, draw(batch, config, 0), config)
    noisy, clean, *unchanged = (mel[:, :5] for mel in seen)
    is_cut = (noisy[..., 90:] < -3.2).all(dim=(1, 2))  # Above 8 kHz, at the floor.
    assert 80 < is_cut.sum() < 120 and (clean[is_cut, :, 90:] < -3.2).all()
    for mel, before in zip((noisy, clean), unchanged, strict=True):
        torch.testing.assert_close(mel[..., :84], before[..., :84])
        torch.testing.assert_close(mel[~is_cut], before[~is_cut])


def test_attention_stops_at_its_reach():
    model, _ = tiny("hfmse", "model.backbone.attention_reach=4")
    inputs, is_real = torch.randn(1, 40, 400, requires_grad=True), torch.arange(40)[None] < 25
    output = model.velocity(inputs[..., 100:], is_real)(inputs[..., :100], torch.rand(1))
    output[0, 10].sum().backward()
    # The two position convolutions add a frame each.
    assert inputs.grad[0].any(dim=1).nonzero().flatten().tolist() == list(range(4, 17)) and output.isfinite().all()


def test_the_losses_run_in_bfloat16():
    model, config = tiny("combined")
    batch = batch_of(2500, 4000)
    draws, frames = draw(batch, config, 0), model.mel.num_frames(batch.lengths)
    inputs = Inputs(model.mel(batch.noisy), frames, batch.semantic, batch.semantic_lengths, batch.speaker)
    contrasts = Contrasts(batch.positives, batch.negatives, batch.positives_lengths, batch.negatives_lengths)
    arguments = inputs, draws.x_0, model.mel(batch.clean), draws.t, draws.masks, contrasts
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.losses(*arguments)
    torch.testing.assert_close(rounded, model.losses(*arguments), rtol=0.1, atol=0)


def test_guidance_extrapolates_from_the_unconditional_velocity():
    model, _ = tiny("hfmse")
    inputs, x_t, t = Inputs(torch.randn(2, 9, 100), torch.tensor([9, 5])), torch.randn(2, 9, 100), torch.rand(1)
    conditions = model.conditions(inputs)
    assert not conditions[..., 100:200].any()  # No clean context at inference.
    without = torch.cat([torch.zeros(2, 9, 200), conditions[..., 200:]], dim=-1)
    v, v_without = (model.velocity(each, inputs.is_real)(x_t, t) for each in (conditions, without))
    guided = model.guided_field(conditions, inputs.is_real, 1.5)(t)[0](x_t)
    torch.testing.assert_close(guided, v + 1.5 * (v - v_without), atol=1e-4, rtol=1e-4)


def test_a_batch_is_enhanced_like_its_samples_with_conditions_once_and_one_pass_a_step():
    (model, config), calls = tiny("combined-small"), []
    sampling = replace(config.sampling, steps=3, solver="euler", temperature=1, vocoder="bigvgan")
    _, alone = enhance_batch(model, batch_of(2500), sampling, seed=1)
    for name in ("harmonic", "speaker", "semantic", "backbone"):
        getattr(model, name).register_forward_hook(lambda *_, name=name: calls.append(name))
    mels, audio = enhance_batch(model, batch_of(2500, 4000), sampling, seed=1)
    assert sorted(calls) == [*["backbone"] * 3, "harmonic", "semantic", "speaker"] and model.training
    assert (mels.shape, audio.shape) == ((2, 15, 100), (2, 4000)) and not audio[0, 2500:].any()
    torch.testing.assert_close(audio[:1, :2500], alone, atol=1e-3, rtol=0)


def test_clips_share_batches_by_length_and_no_bit_depends_on_the_others():
    (model, _), shapes = tiny("hfmse-small"), []
    clips = [(n, torch.randn(n, 300), torch.randn(n, 100)) for n in (70, 10, 500, 96, 31, 65, 80, 66)]
    sampling = SamplingConfig(steps=1, guidance=1)
    alone = {key: mel for clip in clips for key, mel in generate_each(model, [clip], sampling)}
    model.backbone.register_forward_pre_hook(lambda _, arguments: shapes.append(tuple(arguments[0].shape[:2])))
    together = dict(generate_each(model, clips, sampling))
    assert sorted(shapes) == [(2, 512), (8, 96), (8, 96), (24, 32)]
    assert all(len(mel) == key and torch.equal(together[key], mel) for key, mel in alone.items())
