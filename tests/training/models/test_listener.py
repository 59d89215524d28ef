import shutil

import numpy as np
import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import support
from noisemill.common.errors import UserError
from noisemill.training import train
from noisemill.training.enhancer import Enhancer
from noisemill.training.models.listener import Listener, ListenerConfig

NARROW = {"model_width": 128, "layers": 2}


def write_whisper(folder, **changes):
    torch.manual_seed(0)
    sizes = {"d_model": 128, "encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 512}
    decoder = {"decoder_layers": 0, "decoder_attention_heads": 2, "vocab_size": 8, "pad_token_id": 0}
    whisper = transformers.WhisperModel(transformers.WhisperConfig(**sizes | decoder | changes, init_std=0.1))
    whisper.save_pretrained(folder)
    return whisper.eval()


def listener_of(model, **keys):
    listener = Listener(ListenerConfig(**keys))
    listener.load_whisper(str(model))
    return listener


def test_it_gives_what_whisper_holds_after_those_layers():
    name, audio = ListenerConfig().model, 0.05 * torch.randn(1, 480_000, generator=torch.Generator().manual_seed(0))
    audio *= 1.1 + torch.sin(torch.arange(480_000) / 900)
    features = transformers.WhisperFeatureExtractor()(audio[0].numpy(), sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        encoder = transformers.WhisperModel.from_pretrained(name).encoder
        expected = encoder(features.input_features, output_hidden_states=True).hidden_states[2]
    found, lengths = listener_of(name)(audio[:, :-1], torch.tensor([479_999]))
    assert lengths.tolist() == [1500] and not found.requires_grad
    inner = slice(25, -25)  # Whisper reflects a clip at its ends.
    error = (found - torch.nn.functional.layer_norm(expected, [384]))[:, inner]
    assert error.norm() < 0.02 * found[:, inner].norm()


def test_a_clip_is_heard_alike_alone_and_in_a_batch_at_any_length(tmp_path):
    write_whisper(tmp_path)
    listener, lengths = listener_of(tmp_path, **NARROW), [1, 159, 160, 319, 320, 5000, 481_000]
    clips = [0.05 * torch.randn(length) for length in lengths]
    together, counts = listener(pad_sequence(clips, batch_first=True, padding_value=0.3), torch.tensor(lengths))
    for clip, row, count in zip(clips, together, counts.tolist(), strict=True):
        alone, _ = listener(clip[None], torch.tensor([len(clip)]))
        torch.testing.assert_close(row[:count], alone[0], atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"d_model": 64}, "Set model.listener.model_width to 64"),
        ({"encoder_layers": 1}, "layers to at most 1"),
        ({"num_mel_bins": 128}, "needs 80 mel bands"),
        ({"encoder_attention_heads": 4}, "heads of width 64"),
        ({"encoder_ffn_dim": 64}, "Cannot load the listener"),
    ],
)
def test_a_whisper_of_other_sizes_is_refused(changes, message, tmp_path):
    write_whisper(tmp_path, **changes)
    with pytest.raises(UserError, match=message):
        listener_of(tmp_path, **NARROW)


def test_a_run_needs_whisper_only_to_start(remixable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = ["model.listener={model: whisper, model_width: 128}", "model.band_split={layers: 1, width: 16}"]
    keys += ["trainer={steps: 3, warmup_steps: 1, batch_seconds: 4, loader_workers: 0, validation_batches: 1}"]
    whisper = write_whisper(tmp_path / "whisper")
    train("quick", remixable.folder, "run", overrides=keys, device="cpu", progress=False)
    shutil.rmtree("whisper")
    assert train("quick", remixable.folder, "run", overrides=keys, device="cpu", progress=False).info.step == 3
    assert "the first layers of whisper" in (tmp_path / "run/README.md").read_text()
    enhancer, noisy = Enhancer("run", "cpu"), support.voice(13, 1) + support.hiss(13, 1) / 4
    assert torch.equal(enhancer.model.listener.layers[1].fc2.weight, whisper.encoder.layers[1].fc2.weight)
    for length in (1, 200, len(noisy)):
        enhanced = enhancer.enhance(noisy[-length:], support.RATE)
        assert enhanced.shape == (length,) and np.isfinite(enhanced).all()
    assert 0.05 * noisy.std() < enhanced.std() < noisy.std()
