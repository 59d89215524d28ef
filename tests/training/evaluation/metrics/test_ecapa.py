"""Against SpeechBrain's own loading and forward pass, on random weights. It needs the `ecapa` extra."""

import numpy as np
import pytest
import soundfile
import torch

from noisemill.common.errors import UserError
from noisemill.pipeline.encoders.ecapa import Ecapa
from support import hiss, voice, write

pytest.importorskip("speechbrain")

HYPERPARAMETERS = """
features: !new:speechbrain.lobes.features.Fbank {n_mels: 80}
norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence, std_norm: False}
network: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    {input_size: 80, channels: [16, 16, 16, 16, 48], attention_channels: 8, lin_neurons: 12}
modules: {compute_features: !ref <features>, mean_var_norm: !ref <norm>, embedding_model: !ref <network>}
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables: {embedding_model: !ref <network>}
"""


@pytest.fixture
def model(tmp_path):
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

    torch.manual_seed(0)
    network = ECAPA_TDNN(80, channels=[16, 16, 16, 16, 48], attention_channels=8, lin_neurons=12)
    for _ in range(30):  # Without batch statistics, a random network maps every clip to one vector.
        network(5 * torch.randn(4, 50, 80))
    (folder := tmp_path / "ecapa").mkdir()
    torch.save(network.state_dict(), folder / "embedding_model.ckpt")
    (folder / "hyperparams.yaml").write_text(HYPERPARAMETERS)
    return folder


def test_secs_is_speechbrains_cosine(model, score_folders, tmp_path):
    from speechbrain.inference.speaker import SpeakerRecognition

    paths = [write(tmp_path / "clean/a.wav", voice(2)), write(tmp_path / "noisy/a.wav", voice(2) + hiss(2))]
    clips = [torch.tensor(soundfile.read(path, dtype="float32")[0]) for path in paths]
    theirs = SpeakerRecognition.from_hparams(str(model), savedir=str(tmp_path / "saved"))
    expected = [theirs.encode_batch(clip).flatten() for clip in clips]
    np.testing.assert_allclose(Ecapa(str(model))([clip.numpy() for clip in clips]), np.stack(expected), atol=1e-5)
    cosine = float(torch.cosine_similarity(*expected, dim=0))
    results = score_folders(tmp_path / "clean", tmp_path / "noisy", ("secs",), {"secs_model": str(model)})
    assert cosine < 0.99 and results.summary[0].mean == pytest.approx(cosine, abs=1e-4)


def test_missing_weights_are_refused(model):
    state = torch.load(path := model / "embedding_model.ckpt")
    del state["blocks.2.tdnn1.conv.conv.bias"]
    torch.save(state, path)
    with pytest.raises(UserError, match="Missing key"):
        Ecapa(str(model))
