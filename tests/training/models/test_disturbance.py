import numpy as np
import pytest
import torch
from pesq import pesq
from scipy.stats import spearmanr

from noisemill.manifests.audio.reading import read_whole
from noisemill.recipes.corpora.folder import audio_files
from noisemill.training.models.disturbance import disturbances
from noisemill.training.models.mel import Mel, MelConfig
from support import RATE, voice

MEL = Mel(MelConfig(n_fft=640, hop=320))


def disturbance(enhanced, clean):
    heard, target = (MEL.stft(torch.as_tensor(audio).float()[None]).abs().square() for audio in (enhanced, clean))
    return disturbances(heard, target, heard.detach(), torch.ones(heard.shape[:2], dtype=torch.bool), MEL.config)


def test_it_ranks_real_mixtures_as_pesq_does(real_audio):
    rng, scores = np.random.default_rng(0), []
    speakers, noises = sorted((real_audio / "speech").iterdir()), audio_files(real_audio / "noise")
    for speaker, noise_file in zip(speakers[:20], noises[::2], strict=False):
        clean = read_whole(str(audio_files(speaker)[0]), RATE)[0][: 3 * RATE]
        noise = np.resize(read_whole(str(noise_file), RATE)[0], len(clean))
        for snr_db in rng.uniform(5, 40, 2):
            noisy = clean + noise * clean.std() / noise.std() * 10 ** (-snr_db / 20)
            scores.append((snr_db, -disturbance(noisy, clean).item(), pesq(RATE, clean, noisy, "wb")))
    by_snr, by_disturbance, _ = spearmanr(scores).statistic[-1]
    assert by_disturbance > max(by_snr, 0.95)


def test_a_sound_that_is_added_counts_for_more_than_the_same_one_lost_and_the_level_for_nothing():
    speech = voice(2, 0)
    louder = speech + 0.1 * speech.std() * np.sin(2 * np.pi * 5000 / RATE * np.arange(len(speech)))
    assert disturbance(louder, speech) > 1.5 * disturbance(speech, louder) > 0.01
    torch.testing.assert_close(disturbance(30 * louder, 30 * speech), disturbance(louder, speech), rtol=1e-3, atol=0)
    assert disturbance(0.7 * speech, speech) < 0.02


@pytest.mark.parametrize(("rate", "n_fft"), [(8000, 64), (16000, 640), (24000, 1024), (48000, 256)])
@pytest.mark.parametrize("level", [0, 1e-6, 1, 100])
def test_its_gradient_is_finite_at_any_rate_and_level(rate, n_fft, level):
    torch.manual_seed(0)
    config = MelConfig(sample_rate=rate, n_fft=n_fft, hop=n_fft // 2, bands=16)
    heard, target = level * torch.rand(2, 3, 20, n_fft // 2 + 1) + 1e-8
    is_scored = torch.arange(20) < torch.tensor([[20], [3], [0]])
    losses = disturbances(
        heard.requires_grad_(), target * torch.tensor([1, 0, 1])[:, None, None], heard.detach(), is_scored, config
    )
    losses.sum().backward()
    assert losses.isfinite().all() and heard.grad.isfinite().all() and not heard.grad[~is_scored].any()
