"""Against transformers' own forward pass, on each clip alone."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_transformers import save_tiny

from noisemill.common.errors import UserError
from noisemill.pipeline.encoders import waveform_transformer
from noisemill.pipeline.encoders.waveform_transformer import WaveformTransformer
from noisemill.recipes.encoders import BUILTIN_ENCODERS
from support import RATE, voice

REAL = "facebook/wav2vec2-base-960h"
CLIPS = [(voice(2, seed)[:length] + 0.01).astype(np.float32) for seed, length in enumerate([20000, 961, 9999])]
LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}


def own_forward(model, clips):
    network = transformers.AutoModel.from_pretrained(model).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model)
    inputs = [extractor(clip, sampling_rate=RATE, return_tensors="pt").input_values for clip in clips]
    with torch.no_grad():
        return [network(each, output_hidden_states=True) for each in inputs]


def check_layers(model, layers):
    outputs, fingerprints = own_forward(model, CLIPS), set()
    for layer in layers:
        encoder = WaveformTransformer(model, arguments={} if layer is None else {"layer": layer})
        for ours, theirs in zip(encoder(CLIPS), outputs, strict=True):
            expected = theirs.last_hidden_state if layer is None else theirs.hidden_states[layer]
            np.testing.assert_allclose(ours, expected[0], atol=1e-4)
        assert layer is None or len(encoder.network.encoder.layers) == max(layer, 1)
        fingerprints.add(encoder.fingerprint)
    assert len(fingerprints) == len(layers)


def test_real_wav2vec2_gives_its_own_forward_pass():
    check_layers(REAL, [8, None])
    listed, found = BUILTIN_ENCODERS["transformers"].default_footprint, WaveformTransformer.footprint(REAL)
    assert (found.width, found.frames_per_second) == (listed.width, listed.frames_per_second)
    assert found.weight_bytes == pytest.approx(listed.weight_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("hubert", {"normalises": False}), ("hubert", LARGE), ("wavlm", {}), ("wavlm", LARGE), ("data2vec-audio", {})],
)
def test_its_kind_give_their_own_forward_pass(tmp_path, kind, keys):
    check_layers(save_tiny(tmp_path, kind, **keys), [0, 2, None])


def test_a_long_clip_keeps_every_frame_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(waveform_transformer, "WINDOW_S", 1)
    encoder, clip = WaveformTransformer(model := save_tiny(tmp_path, "hubert")), voice(3)[:38480].astype(np.float32)
    windows = own_forward(model, [clip[start : start + 12880] for start in (0, 12800, 25600)])
    np.testing.assert_allclose(
        encoder([clip])[0], torch.cat([window.last_hidden_state[0] for window in windows]), atol=1e-4
    )
    for length in np.random.default_rng(0).integers(961, 5 * RATE, 10):
        assert len(encoder([np.resize(clip, length)])[0]) == (length - 400) // 320 + 1


def test_a_checkpoint_without_safetensors_loads_and_one_that_lacks_a_weight_does_not(tmp_path):
    expected = WaveformTransformer(model := save_tiny(tmp_path, "wavlm"))(CLIPS)
    torch.save(state := load_file(path := tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    path.rename(tmp_path / "elsewhere")
    np.testing.assert_allclose(WaveformTransformer(model)(CLIPS)[0], expected[0], atol=1e-5)
    save_file({key: weight for key, weight in state.items() if "layers.1.feed" not in key}, path, {"format": "pt"})
    with pytest.raises(UserError, match=r"missing.*layers\.1\.feed"):
        WaveformTransformer(model)


def test_what_cannot_be_right_is_refused(tmp_path, tiny_qwen):
    with pytest.raises(UserError, match="it has 3 layers, so `layer` cannot be 4"):
        WaveformTransformer.footprint(model := save_tiny(tmp_path, "hubert"), {"layer": 4})
    with pytest.raises(UserError, match="it is a qwen2_audio model"):
        WaveformTransformer.footprint(str(tiny_qwen))
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=24000).save_pretrained(model)
    with pytest.raises(UserError, match="it hears 24000 Hz"):
        WaveformTransformer(model)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="no preprocessor_config"):
        WaveformTransformer(model)
