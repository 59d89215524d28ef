import json
import warnings

import numpy as np
import pytest
import torch

from noisemill.common.errors import UserError
from noisemill.training.enhancer import waveforms as enhancer_module
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.models.mel import Mel, MelConfig
from noisemill.training.models.vocoders import load_vocoder
from support import RATE, decibels, hiss, voice

MEL = MelConfig(sample_rate=24000, style="bigvgan")
# nvidia/bigvgan_v2_24khz_100band_256x, but for its width of 1536.
HUB_CONFIG = {
    "resblock": "1",
    "upsample_rates": [4, 4, 2, 2, 2, 2],
    "upsample_kernel_sizes": [8, 8, 4, 4, 4, 4],
    "upsample_initial_channel": 128,
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "use_tanh_at_final": False,
    "use_bias_at_final": False,
    "activation": "snakebeta",
    "snake_logscale": True,
    "num_mels": 100,
    "n_fft": 1024,
    "hop_size": 256,
    "win_size": 1024,
    "sampling_rate": 24000,
    "fmin": 0,
    "fmax": None,
}


def batch_of(audio):
    return torch.tensor(audio).float()[None]


@pytest.fixture(scope="module")
def package():
    return pytest.importorskip("bigvgan", reason="the reference: pip install bigvgan")


@pytest.fixture(scope="module")
def reference(package):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):  # Of its weight_norm.
        network = package.BigVGAN(package.AttrDict(HUB_CONFIG)).eval().requires_grad_(False)
    # At their first values, a weight's norm equals its direction's, and the activations are all alike.
    for name, parameter in network.named_parameters():
        if name.endswith(("alpha", "beta")):
            parameter.normal_(std=0.3)
        elif name.endswith("weight_g"):
            parameter.mul_(0.5 + torch.rand_like(parameter))
    network.conv_post.weight_g.mul_(0.2)
    return network


@pytest.fixture
def checkpoint(reference, tmp_path):
    def save(**changes):
        (folder := tmp_path / "bigvgan").mkdir(exist_ok=True)
        reference._save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(HUB_CONFIG | changes))
        return folder

    return save


@pytest.mark.parametrize("style", ["centred", "bigvgan"])
@pytest.mark.parametrize("name", ["mel-gain", "griffin-lim"])
def test_given_the_clean_mel_a_vocoder_removes_noise_in_place(name, style):
    mel, clean = Mel(MelConfig(style=style)), np.concatenate([np.zeros(8000), voice(1)])
    noisy = clean + 0.3 * hiss(1.5)
    output = load_vocoder(name, "", mel)(mel(batch_of(clean)), batch_of(noisy))[0].numpy()
    assert len(output) == len(clean)
    assert decibels(output[:6000], noisy[:6000]) < -30
    assert abs(decibels(output, clean)) < 1.5
    assert np.correlate(output, clean, "full").argmax() == len(clean) - 1


@pytest.mark.parametrize("length", [385, 6144, 6399, 12001])
def test_our_mel_is_bigvgans(package, length):
    mel, audio = Mel(MEL), batch_of(voice(1, rate=24000)[:length])
    audio[:, 2000:4000] *= 1e-5  # Where the added power and the floor show.
    expected = package.get_mel_spectrogram(audio, package.AttrDict(HUB_CONFIG))
    torch.testing.assert_close(mel.to_log(mel(audio)), expected.mT, atol=1e-4, rtol=0)


def test_our_bigvgan_matches_the_package(package, reference, checkpoint):
    mel, audio = Mel(MEL), batch_of(voice(0.64, rate=24000))
    expected = reference(package.get_mel_spectrogram(audio, reference.h))[:, 0]
    vocoder = load_vocoder("bigvgan", str(checkpoint()), mel)
    assert expected.shape == audio.shape and expected.std() > 0.01 and expected.abs().max() < 1
    torch.testing.assert_close(vocoder(mel(audio), audio), expected, atol=1e-5, rtol=0)
    # A partial hop at the end shifts nothing before it.
    longer = torch.cat([audio, audio[:, :100]], dim=1)
    output = vocoder(mel(longer), longer)
    assert output.shape == longer.shape
    torch.testing.assert_close(output[:, :5000], expected[:, :5000], atol=1e-5, rtol=0)


def test_bigvgan_hears_a_peaky_recording_within_its_range(checkpoint):
    mel, audio = Mel(MEL), batch_of(voice(0.2, rate=24000))
    audio *= 0.95 / audio.abs().max()
    vocoder = load_vocoder("bigvgan", str(checkpoint()), mel)
    loud = vocoder(mel(30 * audio), 30 * audio, peak=30 * 0.95)
    torch.testing.assert_close(loud / 30, vocoder(mel(audio), audio), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("mel", "changes", "message"),
    [
        (MelConfig(), {}, "another mel.*sample rate 24000, not 16000"),
        (MelConfig(sample_rate=24000), {}, "another mel.*style bigvgan, not centred"),
        (MEL, {"fmax": 8000}, "another mel.*highest frequency 8000"),
        (MEL, {"num_mels": 80, "hop_size": 512}, "band count 80, not 100; hop 512, not 256"),
        (MEL, {"use_tanh_at_final": True}, "not a BigVGAN v2"),
        (MEL, {"upsample_initial_channel": 64}, "Cannot load BigVGAN.*size mismatch"),
    ],
)
def test_a_vocoder_that_does_not_fit_is_refused(checkpoint, mel, changes, message):
    with pytest.raises(UserError, match=message):
        load_vocoder("bigvgan", str(checkpoint(**changes)), Mel(mel))


def test_missing_weights_are_refused(checkpoint):
    path = checkpoint() / "bigvgan_generator.pt"
    state = torch.load(path)
    del state["generator"]["activation_post.act.beta"]
    torch.save(state, path)
    with pytest.raises(UserError, match=r"Missing key.*activation_post"):
        load_vocoder("bigvgan", str(path.parent), Mel(MEL))
    path.unlink()
    with pytest.raises(UserError, match="--vocoder mel-gain"):
        load_vocoder("bigvgan", str(path.parent), Mel(MEL))


@pytest.fixture(scope="module")
def hfmse_run(fit, light_dataset, tmp_path_factory):
    run = tmp_path_factory.mktemp("hfmse")
    fit(light_dataset.folder, run, f"model.mel.sample_rate={RATE}", name="hfmse-small")
    return run


@pytest.mark.parametrize("name", ["mel-gain", "griffin-lim", "bigvgan"])
def test_blocks_join_as_if_vocoded_whole_and_silence_stays_silent(hfmse_run, request, monkeypatch, name):
    options = {"vocoder": name}
    if name == "bigvgan":
        options = {"vocoder_model": request.getfixturevalue("checkpoint")(sampling_rate=RATE)}
    # Without starting noise, which is drawn in blocks too.
    enhancer = Enhancer(hfmse_run, "cpu", steps=1, temperature=0, **options)
    audio = np.concatenate([voice(2), np.zeros(8000), 1e-4 * hiss(0.5), voice(2.01, seed=1)])
    whole = enhancer.enhance(audio, RATE)
    monkeypatch.setattr(enhancer_module, "BLOCK_FRAMES", 110)
    assert enhancer.sampling.vocoder == name and whole.shape == audio.shape and decibels(whole, audio) > -40
    assert decibels(enhancer.enhance(audio, RATE) - whole + 1e-12, whole) < -60
    assert not whole[34000:38000].any() and np.abs(whole[42000:46000]).max() < 2e-4
