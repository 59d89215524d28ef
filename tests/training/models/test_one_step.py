from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from noisemill.common.errors import UserError
from noisemill.training.loader.batches import Batch
from noisemill.training.models.flow_model import FlowModel, Inputs
from noisemill.training.models.mel import Mel, MelConfig
from noisemill.training.models.sampling import enhance_batch, generate
from noisemill.training.models.vocoders import MelGain
from noisemill.training.models.waveform_loss import WAVEFORM_LOSSES, waveform_losses
from noisemill.training.trainer.augmentation import AugmentationConfig, recolour
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.micro_batches import count_micro_batches
from noisemill.training.trainer.objective import draw, loss_sums
from noisemill.training.trainer.optimizers import Muon

MEL = Mel(MelConfig(n_fft=512, bands=96))
NARROW = "model.band_split={layers: 2, width: 16}", "model.listener={model_width: 64, layers: 1, width: 8}"
TINY_DIT = "model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, dropout: 0, position_kernel: 3}"
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(name, *overrides):
    config = load_config(name, overrides)
    model = FlowModel(config.model, {"semantic": 6, "speaker": 5}).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model, config


def batch_of(*lengths):
    def padded(seed, shape):
        rows = [torch.randn(shape(n), generator=torch.Generator().manual_seed(seed + n)) for n in lengths]
        return pad_sequence(rows, batch_first=True)

    tones = pad_sequence([torch.sin(0.3 * torch.arange(n)) * (torch.arange(n) % 4000 < 2000) for n in lengths], True)
    return Batch(
        keys=list(map(str, lengths)),
        lengths=torch.tensor(lengths),
        noisy=tones + 0.3 * padded(1, lambda n: (n,)),
        clean=tones + 0.01 * padded(3, lambda n: (n,)),
        semantic=padded(2, lambda n: (n // 480, 6)),
        semantic_lengths=torch.tensor(lengths) // 480,
    )


@pytest.mark.parametrize(
    "config",
    [
        ("quick", *NARROW),
        ("quick", *NARROW, "model.semantic={width: 4}"),
        ("quick", *NARROW, "losses={flow: 0, waveform: 0, disturbance: 1}"),
        ("hfmse-small", TINY_DIT, "losses.waveform=1", "losses.disturbance=1"),
    ],
)
def test_a_samples_losses_do_not_depend_on_its_batch_mates(config):
    model, config = scrambled(*config)

    def sums(*lengths):
        batch = batch_of(*lengths)
        return loss_sums(model, batch, draw(batch, config, 0), config)

    together, alone = sums(5119, 9000, 7168), [sums(length) for length in (5119, 9000, 7168)]
    assert together.keys() == {"flow", "disturbance", *["waveform"] * bool(config.losses.waveform)}
    for name, total in together.items():
        torch.testing.assert_close(total, sum(single[name] for single in alone), rtol=1e-4, atol=0)


@pytest.mark.parametrize(("steps", "solver"), [(2, "euler"), (32, "euler"), (4, "midpoint")])
def test_more_steps_give_what_one_gives_and_nothing_is_turned_up(steps, solver):
    model, config = scrambled("quick", *NARROW)
    inputs = Inputs(torch.randn(2, 30, 96), torch.tensor([30, 30]), audio=torch.randn(2, 29 * 160))
    arguments = model, model.conditions(inputs), inputs.is_real, torch.randn(2, 30, 96)
    one = generate(*arguments, config.sampling)
    assert config.sampling.steps == 1 and (one <= inputs.mel).all() and (one < inputs.mel - 0.1).any()
    many = generate(*arguments, replace(config.sampling, steps=steps, solver=solver))
    torch.testing.assert_close(many, one, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("config", [("quick", *NARROW), ("hfmse-small", TINY_DIT, "losses.waveform=1")])
def test_the_waveform_loss_is_that_of_what_one_step_enhances(config):
    model, config = scrambled(*config, "sampling={steps: 1, temperature: 0, guidance: 0, max_attenuation_db: null}")
    batch, mel = batch_of(8000), model.mel
    gain = mel.level_gain(batch.noisy, batch.lengths)
    _, audio = enhance_batch(model, batch, config.sampling, 0)
    scored = mel.config.num_frames(8000) - mel.config.reach_frames + 1
    noisy, clean, heard = (mel.stft(gain * signal)[:, :scored:2] for signal in (batch.noisy, batch.clean, audio))
    compressed, target = (
        torch.polar((spectrum.abs() ** 2 + 1e-8) ** 0.15, spectrum.angle()) for spectrum in (heard, clean)
    )
    share = (heard - clean).abs().square().sum() / noisy.abs().square().sum()
    distance = (compressed - target).abs()
    expected = 70 * (compressed.abs() - target.abs()).square().mean() + 30 * distance.square().mean()
    found = loss_sums(model, batch, draw(batch, config, 0), config)["waveform"]
    torch.testing.assert_close(found, expected + torch.log10(1 + 1000 * share), rtol=2e-3, atol=0)


@pytest.mark.parametrize("name", WAVEFORM_LOSSES)
@pytest.mark.parametrize(("speech", "noise"), [(1, 0), (0, 1), (0, 0)])
def test_clean_speech_and_noise_alone_have_their_least_loss_at_the_right_answer(speech, noise, name):
    clean = MEL.stft(0.05 * speech * torch.randn(1, 8000))
    noisy = clean + MEL.stft(0.05 * noise * torch.randn(1, 8000))
    changes = torch.tensor([0, -0.5, -6.0], requires_grad=True)
    estimates = MEL.of_spectrum(noisy) + changes[:, None, None]
    spectra = noisy.expand(3, -1, -1), clean.expand(3, -1, -1)
    losses = waveform_losses([name], MEL, *spectra, torch.full((3,), 32), estimates)[name]
    losses.sum().backward()
    assert changes.grad.isfinite().all()
    assert losses[0 if speech else 2] < 0.05 * max(losses.max(), 1)


@pytest.mark.parametrize("length", [2047, 2048, 2040, 300, 100])
def test_a_gain_at_half_overlap_does_not_click_at_the_end(length):
    noisy = 0.05 * torch.randn(1, length)
    generated = MEL(noisy) - torch.rand(1, length // 256 + 1, 96)
    assert MelGain(MEL, "").synthesise(generated, noisy)[0, -16:].abs().max() < noisy.abs().max()


@pytest.mark.parametrize("style", ["centred", "bigvgan"])
def test_gains_of_1_give_back_the_input_with_its_lowest_and_highest_frequencies(style):
    mel, times = Mel(replace(load_config("quick").model.mel, style=style)), torch.arange(8000)[None]
    noisy = 0.05 * (torch.randn(1, 8000) + torch.sin(times / 200) + (-1) ** times)
    torch.testing.assert_close(MelGain(mel, "").synthesise(mel(noisy), noisy), noisy, atol=1e-5, rtol=0)


@pytest.mark.parametrize("micro_batches", [2, 4])
def test_micro_batches_give_the_whole_batchs_losses_and_gradients_and_the_same_bits_each_time(micro_batches):
    model, config = scrambled("quick", *NARROW, "model.semantic={width: 4}", "trainer.cpu_bfloat16=false")

    def gradient(count):
        learner = Learner(deepcopy(model), config, CPU, count)
        sums, _ = learner.backward(learner.prepare([batch_of(5119, 9000, 7168), batch_of(6000)], 1))
        return sums, torch.cat([weight.grad.flatten() for weight in learner.model.learned_weights().values()])

    (expected_sums, expected), (sums, found), (_, again) = map(gradient, (1, micro_batches, micro_batches))
    torch.testing.assert_close(sums, expected_sums, rtol=1e-5, atol=0)
    assert (found - expected).norm() < 1e-4 * expected.norm() and torch.equal(found, again)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_bf16"), reason="needs a CPU that has bfloat16")
def test_bfloat16_on_a_cpu_only_rounds_the_lstms_gradients():
    model, config = scrambled("quick", *NARROW)

    def gradient(rounds):
        learner = Learner(deepcopy(model), replace(config, trainer=replace(config.trainer, cpu_bfloat16=rounds)), CPU)
        learner.backward(learner.prepare([batch_of(9000, 7168)], 1))
        return torch.cat([weight.grad.flatten() for weight in learner.model.backbone.blocks[0].along.parameters()])

    exact, rounded = gradient(False), gradient(True)
    assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize(
    ("keys", "device", "threads", "micro_batches"),
    [
        (["quick"], "cpu", 2, 2),
        (["quick"], "cpu", 64, 4),
        (["quick"], "cuda", 2, 1),
        (["quick", "trainer.compile=true"], "cpu", 2, 1),
        (["ss-fmse"], "cpu", 2, 1),
    ],
)
def test_only_the_band_split_network_on_a_cpu_has_micro_batches(keys, device, threads, micro_batches, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert count_micro_batches(load_config(keys[0], keys[1:]), torch.device(device)) == micro_batches


@pytest.mark.parametrize("threads", [1, 2])
def test_muon_takes_the_step_that_torch_does(threads):
    ours = [torch.randn(shape) for shape in ((12, 20), (20, 12), (12, 20))]
    start, theirs = [weight.clone() for weight in ours], [weight.clone() for weight in ours]
    stock = torch.optim.Muon(theirs, 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon(ours, 0.01, 0.1, threads=threads), stock
    for _ in range(3):
        for weight, other in zip(ours, theirs, strict=True):
            weight.grad = other.grad = torch.randn_like(weight)
        for optimizer in optimizers:
            optimizer.step()
    for first, weight, other in zip(start, ours, theirs, strict=True):
        assert (weight - other).norm() < 0.05 * (other - first).norm()  # torch's is in bfloat16.


@pytest.mark.parametrize("name", ["quick", "best"])
def test_it_learns_and_continues_exactly(name):
    config = load_config(name, [*NARROW, "model.semantic=null"])
    batch, (first, second) = batch_of(8000, 6000), (Learner(FlowModel(config.model, {}), config, CPU) for _ in range(2))

    def step(learner, number):
        return learner.step(learner.prepare([batch], number), number, 0.01)[0].means(config)["waveform"]

    frozen = deepcopy(first.model.listener.state_dict())
    losses = [step(first, number) for number in range(1, 21)]
    assert losses[-1] < 0.6 * losses[0]
    for network in (first.model, first.average):
        torch.testing.assert_close(network.listener.state_dict(), frozen, rtol=0, atol=0)
    second.load_tensors({key: tensor.clone() for key, tensor in first.tensors().items()})
    assert [step(first, 21), step(first, 22)] == [step(second, 21), step(second, 22)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.backbone={}", "either backbone or band_split"),
        ("model.band_split=null", "either backbone or band_split"),
        ("model.head=plain", "Set head: residual"),
        ("model.guidance={}", "guidance needs backbone"),
        ("model.mel.bands=100", r"mel.bands \(100\) must be a multiple of group_bands"),
        ("model.band_split.width=20", "multiple of 8"),
        ("model.listener.model_width=100", "multiple of 64"),
        ("model.mel.sample_rate=24000", "Set listener: null"),
        ("losses={flow: 0, waveform: 0, disturbance: 0}", "would learn nothing"),
    ],
)
def test_parts_that_do_not_fit_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_config("quick", [override])


def test_coloured_noise_keeps_the_snr_and_the_padding_and_spares_what_is_distorted_or_clean():
    config = load_config("quick", ["augmentation.coloured_probability=1"])
    batch = replace(batch_of(9000, 7000, 8000, 6000), metadata=[{"level_dbfs": -25} for _ in range(4)])
    batch.metadata[2]["distortions"], batch.noisy[3] = [{"kind": "clipping"}], batch.clean[3]
    heard = recolour(batch.noisy, batch.clean, draw(batch, config, 0).colours)
    before, after = batch.noisy - batch.clean, heard - batch.clean
    torch.testing.assert_close(after.norm(dim=1), before.norm(dim=1), rtol=0.03, atol=0)
    assert (torch.cosine_similarity(before, after)[:2] < 0.73).all()
    assert torch.equal(heard[2:], batch.noisy[2:]) and not heard[1, 7000:].any()


def test_a_batch_of_crops_that_are_all_short_is_enhanced():
    model, config = scrambled("quick", *NARROW)
    batch = batch_of(5000, 7000)
    wide = replace(batch, noisy=torch.nn.functional.pad(batch.noisy, (0, 9000)))
    audio, expected = (enhance_batch(model, given, config.sampling, 0)[1] for given in (wide, batch))
    assert audio.shape == wide.noisy.shape and not audio[:, 7000:].any()
    torch.testing.assert_close(audio[:, :7000], expected, atol=1e-4, rtol=1e-3)


def test_rumble_lies_low_and_silence_lies_at_either_end_or_within():
    config = load_config("quick", ["augmentation={rumble_probability: 1, silence_probability: 1}"])
    draws = draw(batch_of(*range(16000, 16060), 20000), config, 0)
    rumbles, gates = draws.rumbles[:-1, :16000], draws.gates[:-1, :16000]
    power = torch.fft.rfft(rumbles * torch.hann_window(16000)).abs().square()
    assert (power[:, :60].sum(dim=1) / power.sum(dim=1)).median() > 0.7
    levels_db = 10 * rumbles.square().mean(dim=1).log10()
    assert -25.1 < levels_db.min() < -20 and -2 < levels_db.max() < 3.1 and not draws.rumbles[:-1, 16060:].any()
    assert {(gate[0].item(), gate[-1].item()) for gate in gates if not gate.all()} == {(0, 1), (1, 1), (1, 0)}


def test_what_training_hears_has_the_models_level_with_rumble_and_its_target_has_none(monkeypatch):
    model, config = scrambled("quick", *NARROW, "data.crop_seconds=null")
    config = replace(config, augmentation=AugmentationConfig(rumble_probability=1))
    spectra, batch = [], batch_of(*[16000 + n for n in range(8)])

    def listen(names, mel, noisy, clean, frames, estimate):
        spectra.extend(mel.istft(spectrum, 16000) for spectrum in (noisy, clean))
        return dict.fromkeys(names, frames.float())

    monkeypatch.setattr("noisemill.training.trainer.objective.waveform_losses", listen)
    loss_sums(model.train(), batch, draw(batch, config, 0), config)
    noisy, clean = spectra
    assert (10 * noisy.square().mean(dim=1).log10() + 25).abs().max() < 0.2
    assert torch.cosine_similarity(clean, batch.clean[:, :16000]).min() > 0.9999
    assert torch.cosine_similarity(noisy, batch.noisy[:, :16000]).min() < 0.98


@pytest.mark.parametrize("config", [("quick", *NARROW, "model.listener=null"), ("hfmse-small", TINY_DIT)])
def test_silence_around_a_clip_is_not_taken_for_its_noise_floor(config):
    model, config = scrambled(*config)
    noisy, hop = 0.05 * batch_of(32000).noisy, config.model.mel.hop

    def first_features(frames):
        mel = model.mel(torch.nn.functional.pad(noisy, (frames * hop, frames * hop)))
        inputs = Inputs(mel, torch.tensor([mel.shape[1]]))
        features = model.conditions(inputs)
        if config.model.band_split:
            features = model.backbone(features, inputs.is_real)
        return features[0, frames : mel.shape[1] - frames, : config.model.mel.bands]

    plain, padded = first_features(0), first_features(40)
    assert (padded - plain).abs().mean() < 0.05 * plain.abs().mean()
