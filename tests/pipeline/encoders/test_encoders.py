import json
import re
import shutil
import subprocess
import sys
import warnings

import kaldi_native_fbank
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_transformers import save_tiny

from noisemill.common import memory as devices
from noisemill.common.errors import UserError
from noisemill.pipeline.encoders import audio_tower, campplus, wide_products
from noisemill.pipeline.encoders.batching import run_in_batches
from noisemill.pipeline.encoders.campplus import CampPlus
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.pipeline.encoders.fbank import Fbank
from noisemill.pipeline.encoders.qwen2_audio import Qwen2Audio
from noisemill.pipeline.encoders.whisper import Whisper, WhisperStats, at_fixed_level
from noisemill.recipes.embeddings import SemanticChoice
from noisemill.recipes.encoders import BUILTIN_ENCODERS, ENCODERS
from support import RATE, voice

WHISPER = "openai/whisper-tiny"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
# A GPU's convolutions run in TF32.
TOLERANCE = {"cpu": 2e-4, "cuda": 5e-2}


def clip(num_samples, seed=0):
    audio = voice(num_samples / RATE, seed).astype(np.float32)
    audio[-20:] = 0.9  # A loud end shows whether the frames past it were computed.
    return audio


def stock_qwen(folder, audio, dtype=torch.float32):
    network = transformers.Qwen2AudioForConditionalGeneration.from_pretrained(folder, dtype=dtype)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(audio, sampling_rate=RATE, return_attention_mask=True, return_tensors="pt")
    count = (int(features.attention_mask.sum()) + 1) // 4
    ids = torch.tensor([[61] + [60] * count + [62]])
    with torch.no_grad():
        output = network(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            input_features=features.input_features,
            feature_attention_mask=features.attention_mask,
            output_hidden_states=True,
        )
    return output.hidden_states[-1][0, 1:-1].float().numpy()


@pytest.mark.parametrize("device", DEVICES)
def test_qwen_matches_transformers_alone_and_in_a_mixed_batch(tiny_qwen, monkeypatch, device):
    monkeypatch.setitem(audio_tower.BATCH_SAMPLES, device, 10**8)
    lengths = [961, 1280, 16000, 16001, 16161, 16321, 16481, 77777, 479_700, 479_841, 480_000]
    clips, encoder = [clip(length, length) for length in lengths], Qwen2Audio(str(tiny_qwen), device)
    for audio, batched in zip(clips, encoder(clips), strict=True):
        expected = stock_qwen(tiny_qwen, audio)
        np.testing.assert_allclose(encoder([audio])[0], expected, atol=TOLERANCE[device])
        np.testing.assert_allclose(batched, expected, atol=TOLERANCE[device])


def test_qwen_loses_nothing_past_30_seconds(tiny_qwen):
    audio, encoder = clip(65 * RATE), Qwen2Audio(str(tiny_qwen))
    expected = [stock_qwen(tiny_qwen, audio[start : start + 30 * RATE]) for start in (0, 30 * RATE, 60 * RATE)]
    ours = encoder([audio])[0]
    assert ours.shape == (65 * 25, 48)
    np.testing.assert_allclose(ours, np.concatenate(expected), atol=2e-4)
    assert [len(each) for each in encoder([audio[:480_100], audio[:480_400]])] == [750, 751]


def test_qwen_with_shared_key_heads_and_trained_norms_matches_transformers(tiny_qwen, tmp_path):
    config = transformers.AutoConfig.from_pretrained(tiny_qwen)
    config.text_config.num_attention_heads = 4
    torch.manual_seed(1)
    network = transformers.Qwen2AudioForConditionalGeneration(config)
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    network.save_pretrained(tmp_path)
    shutil.copy(tiny_qwen / "preprocessor_config.json", tmp_path)
    clips = [clip(20000), clip(33333, 1)]
    for audio, ours in zip(clips, Qwen2Audio(str(tmp_path))(clips), strict=True):
        np.testing.assert_allclose(ours, stock_qwen(tmp_path, audio), atol=2e-4)


@pytest.mark.parametrize("cpu_has_bfloat16", [False, True])
def test_qwen_in_bfloat16_shards_as_on_the_hub(tiny_qwen, tmp_path, monkeypatch, cpu_has_bfloat16):
    monkeypatch.setattr(wide_products, "_cpu_has_bfloat16", lambda: cpu_has_bfloat16)
    monkeypatch.setattr(wide_products, "WIDENED_AT_ONCE", 1000)
    network = transformers.Qwen2AudioForConditionalGeneration.from_pretrained(tiny_qwen, dtype=torch.bfloat16)
    network.save_pretrained(tmp_path, max_shard_size="60KB")
    shutil.copy(tiny_qwen / "preprocessor_config.json", tmp_path)
    encoder, audio = Qwen2Audio(str(tmp_path)), clip(40000)
    assert encoder.network.dtype == torch.bfloat16 and not hasattr(encoder.network, "lm_head")
    ours, expected = encoder([audio, clip(50000, 1)])[0], stock_qwen(tmp_path, audio, torch.bfloat16)
    assert np.linalg.norm(ours - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_campplus_matches_funasr_alone_and_in_a_mixed_batch(tiny_campplus, device):
    from funasr import AutoModel

    threads = torch.get_num_threads()  # AutoModel sets them for the whole process.
    stock = AutoModel(model=str(tiny_campplus), disable_update=True, device="cpu", disable_pbar=True, ncpu=threads)
    encoder = CampPlus(str(tiny_campplus), device)
    clips = [clip(length, seed) for seed, length in enumerate([32000, 961, 90000, 32000, 32001])]
    batched = encoder(clips)
    for audio, ours in zip(clips, batched, strict=True):
        expected = stock.generate(audio)[0]["spk_embedding"][0].numpy()
        tolerance = TOLERANCE[device] * np.abs(expected).max()
        np.testing.assert_allclose(encoder([audio])[0], expected, atol=tolerance)
        np.testing.assert_allclose(ours, expected, atol=tolerance)
    assert np.corrcoef(batched[0], batched[3])[0, 1] < 0.95


@pytest.mark.parametrize("activation", ["batchnorm-relu", "batchnorm-prelu"])
def test_campplus_with_trained_norms_matches_funasr_at_every_kind_of_length(tmp_path, monkeypatch, activation):
    with warnings.catch_warnings():  # funasr silences them all.
        from funasr.models.campplus.model import CAMPPlus
        from funasr.models.campplus.utils import extract_feature

    options = {"embedding_size": 24, "growth_rate": 4, "bn_size": 2, "init_channels": 16, "config_str": activation}
    torch.manual_seed(0)
    network = CAMPPlus(**options, memory_efficient=False).requires_grad_(False)
    for norm in (module for module in network.modules() if hasattr(module, "momentum")):
        norm.momentum = None
        if norm.affine:  # Training leaves scales of either sign, and dead channels.
            norm.weight.normal_()[:3] = torch.tensor([0, 0, 1e-42])
            norm.bias.normal_(0, 0.5)[0] = 0
    network(extract_feature([torch.from_numpy(clip(RATE, seed)) for seed in range(8)])[0])
    torch.save(network.eval().state_dict(), tmp_path / "model.pt")
    (tmp_path / "config.yaml").write_text(json.dumps({"model_conf": options}))
    monkeypatch.setitem(campplus.BATCH_SAMPLES, "cpu", 10**8)
    # Odd and even counts of frames, on both sides of a pooling segment's end, with and without samples left over.
    clips = [clip(240 + 160 * frames + 159 * (frames % 3 == 0), frames) for frames in (5, 6, 199, 200, 201, 202, 403)]
    encoder = CampPlus(str(tmp_path))
    batched = encoder(clips)
    for audio, ours in zip(clips, batched, strict=True):
        expected = network(extract_feature([torch.from_numpy(audio)])[0])[0].numpy()
        np.testing.assert_allclose(ours, expected, atol=2e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(encoder(clips), batched)


@pytest.mark.parametrize("gain", [1, 1e-4, 0])
def test_fbank_matches_kaldi(gain):
    audio = gain * (np.pad(clip(12345), (1000, 0)) + np.float32(0.01))
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(RATE, audio)
    expected = [kaldi.get_frame(frame) for frame in range(kaldi.num_frames_ready)]
    np.testing.assert_allclose(Fbank(torch.device("cpu"))(torch.from_numpy(audio)), expected, atol=1e-3)


@pytest.mark.parametrize(("name", "fixture"), [("qwen2-audio", "tiny_qwen"), ("campplus", "tiny_campplus")])
def test_a_batch_stays_on_its_device_and_never_waits_for_a_value(request, name, fixture):
    """The meta device has no values, so it refuses whatever would make the host wait for a GPU."""
    encoder = ENCODERS.find(name)(str(request.getfixturevalue(fixture)), "meta")
    with torch.inference_mode():
        output = encoder._forward([clip(20000), clip(9999)])
    assert output.is_meta and (len(output), output.shape[-1]) == (2, encoder.width)


def batches_with_memory_for(num_samples, lengths, budget):
    tried = []

    def forward(batch):
        tried.append([len(each) for each in batch])
        if len(batch) * len(batch[0]) > num_samples:
            raise torch.OutOfMemoryError
        return torch.tensor([each[0] for each in batch])

    clips = [np.full(length, number) for number, length in enumerate(lengths)]
    assert run_in_batches(clips, forward, budget, torch.device("cpu")) == list(range(len(lengths)))
    return tried


def test_batches_go_by_length_and_are_halved_when_memory_runs_out():
    assert batches_with_memory_for(999, [2, 50, 9, 1, 10, 3, 8], budget=30) == [[50], [10, 9, 8], [3, 2, 1]]
    halved = batches_with_memory_for(25, [10, 9, 8, 7, 5, 4, 3], budget=40)
    assert halved == [[10, 9, 8, 7], [10, 9], [8, 7], [5, 4, 3]]
    assert batches_with_memory_for(25, [], budget=40) == []
    with pytest.raises(UserError, match="ran out of memory on a single clip"):
        batches_with_memory_for(9, [10, 10, 10], budget=40)


def test_whisper_matches_transformers_where_that_has_no_padding():
    audio, encoder = clip(30 * RATE), Whisper(WHISPER)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    features = extractor(at_fixed_level(audio), sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        expected = transformers.WhisperModel.from_pretrained(WHISPER).encoder(features).last_hidden_state[0]
    np.testing.assert_allclose(encoder([audio])[0], expected, atol=1e-3)


@pytest.mark.parametrize("encoder_class", [Whisper, WhisperStats])
def test_light_encoders_ignore_batch_mates_and_level(encoder_class):
    encoder, clips = encoder_class(WHISPER), [clip(20000), clip(961, 1), clip(33333, 2)]
    assert (
        encoder.width
        == BUILTIN_ENCODERS[encoder.name].default_footprint.width
        == encoder_class.footprint(WHISPER).width
    )
    for audio, batched in zip(clips, encoder(clips), strict=True):
        np.testing.assert_allclose(encoder([0.01 * audio])[0], batched, atol=5e-3)


def test_encoders_hear_16_khz_whatever_the_rate(tiny_qwen):
    embedder = Embedder({"semantic": SemanticChoice(model=str(tiny_qwen))}, torch.device("cpu"))
    embedding = embedder.embed("semantic", [voice(4, rate=24000).astype(np.float32)], 24000)[0]
    assert (embedding.shape, embedding.dtype) == ((100, 48), np.float16)


def edited_copy(original, folder, edit):
    shutil.copytree(original, folder)
    if (path := folder / "model.safetensors").exists():
        edit(state := load_file(path))
        save_file(state, path, {"format": "pt"})
    else:
        edit(state := torch.load(path := folder / "campplus_cn_common.bin"))
        torch.save(state, path)
    return str(folder)


def key_with(state, part):
    return next(key for key in state if part in key and key.endswith("weight"))


@pytest.mark.parametrize(("name", "fixture"), [("qwen2-audio", "tiny_qwen"), ("campplus", "tiny_campplus")])
def test_weights_are_all_loaded_and_fingerprinted(request, tmp_path, name, fixture):
    original, encoder = request.getfixturevalue(fixture), ENCODERS.find(name)
    fingerprint = encoder(str(original)).fingerprint
    assert encoder(str(shutil.copytree(original, tmp_path / "moved"))).fingerprint == fingerprint
    changed = edited_copy(original, tmp_path / "changed", lambda state: state[key_with(state, "conv1")].mul_(1.01))
    assert encoder(changed).fingerprint != fingerprint
    with pytest.raises(UserError, match=r"(?i)missing.*conv1"):
        encoder(edited_copy(original, tmp_path / "missing", lambda state: state.pop(key_with(state, "conv1"))))
    with pytest.raises(UserError, match="conv1"):
        encoder(edited_copy(original, tmp_path / "shape", lambda s: s.update({key_with(s, "conv1"): torch.ones(1)})))
    (tmp_path / "empty").mkdir()
    for folder in ("empty", "absent"):
        with pytest.raises(UserError, match=f"Cannot load the {name} encoder from .*{folder}"):
            encoder(str(tmp_path / folder))


@pytest.mark.parametrize("prefix", ["language_model.model.", "language_model.model.model."])
def test_qwen_loads_as_the_hub_and_as_transformers_5_17_name_its_weights(tiny_qwen, tmp_path, prefix):
    def rename(state):
        for key in list(state):
            state[re.sub(r"^language_model\.(model\.)+", prefix, key)] = state.pop(key)

    renamed, original = Qwen2Audio(edited_copy(tiny_qwen, tmp_path / "copy", rename)), Qwen2Audio(str(tiny_qwen))
    np.testing.assert_array_equal(renamed([clip(RATE)])[0], original([clip(RATE)])[0])


def test_fingerprints_are_those_that_released_datasets_record():
    assert [encoder_class(WHISPER).fingerprint[:16] for encoder_class in (Whisper, WhisperStats)] == [
        "35c7d6d5b2b7a56c",
        "4043f2453491ff6f",
    ]


@pytest.mark.parametrize("name", BUILTIN_ENCODERS)
def test_the_table_of_encoders_agrees_with_their_classes(name):
    found = ENCODERS.find(name)
    assert found.name == name
    assert (
        name == "transformers" or found.frames_per_second == BUILTIN_ENCODERS[name].default_footprint.frames_per_second
    )


def test_another_kind_of_model_is_refused(tiny_qwen):
    with pytest.raises(UserError, match="it is a qwen2_audio model, not whisper"):
        Whisper(str(tiny_qwen))


def test_values_beyond_float16_are_refused(tiny_qwen, tmp_path):
    folder = edited_copy(tiny_qwen, tmp_path / "huge", lambda state: state[key_with(state, "model.norm")].mul_(1e6))
    embedder = Embedder({"semantic": SemanticChoice(model=folder)}, torch.device("cpu"))
    with pytest.raises(UserError, match="not finite as float16"):
        embedder.embed("semantic", [clip(RATE)], RATE)


def test_a_model_that_will_not_fit_is_refused_from_its_config_alone(tmp_path, monkeypatch):
    text = {"model_type": "qwen2", "intermediate_size": 11008, "vocab_size": 156032, "torch_dtype": "bfloat16"}
    config = {"model_type": "qwen2_audio", "text_config": text}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert Qwen2Audio.footprint(str(tmp_path)).weight_bytes == pytest.approx(15.5e9, rel=0.01)
    monkeypatch.setattr(devices, "free_bytes", lambda *_: 12e9)
    with pytest.raises(UserError, match=r"will not fit: 16\.6 GB are needed, and cpu has 12\.0 GB free"):
        Embedder({"semantic": SemanticChoice(model=str(tmp_path))}, torch.device("cpu"))


def test_encoders_and_models_import_without_the_data_libraries():
    absent = "ray lhotse funasr pydantic pyarrow soundfile soxr webdataset ruamel psutil scipy librosa sklearn"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
        "import noisemill.pipeline.encoders.clip_encoder, noisemill.training.models.flow_model\n"
        "from noisemill.recipes.encoders import ENCODERS; [ENCODERS.find(name) for name in ENCODERS.ours]"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_campplus_runs_without_importing_funasr_or_kaldiio(tiny_campplus):
    code = (
        "import sys, numpy; from noisemill.pipeline.encoders.campplus import CampPlus\n"
        f"CampPlus({str(tiny_campplus)!r})([numpy.ones(1600)])\n"
        "print([name for name in sys.modules if name.startswith(('funasr', 'kaldiio'))])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


def test_sizing_an_encoder_imports_its_class_outside_the_meta_device(tiny_qwen, tmp_path):
    """transformers imports torchaudio where that is installed, whose constants would be left without data."""
    models = {"qwen2-audio": str(tiny_qwen), "whisper": WHISPER, "transformers": save_tiny(tmp_path, "wav2vec2")}
    code = (
        "import sys, torch; from noisemill.recipes.encoders import ENCODERS\n"
        "class Spy:\n"
        "    def find_spec(name, *_):\n"
        "        if name.startswith(('transformers', 'torchaudio')) and torch.get_default_device().type == 'meta':\n"
        "            print(name)\n"
        "sys.meta_path.insert(0, Spy)\n"
        f"for name, model in {models}.items(): ENCODERS.find(name).footprint(model)"
    )
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert set(imported) <= {"transformers.models.qwen2.modeling_qwen2"}  # Qwen2-Audio's constructor asks for it.
