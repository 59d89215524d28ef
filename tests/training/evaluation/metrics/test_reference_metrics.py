"""URGENT's metrics, each against an implementation that shares no code with ours."""

import json

import numpy as np
import pytest
import torch
import transformers
from scipy import optimize, signal
from tiny_transformers import save_tiny

from noisemill.common.errors import UserError
from noisemill.training.evaluation.measuring.sounds import read
from noisemill.training.evaluation.metrics import METRICS, spectral, wav2vec
from noisemill.training.evaluation.metrics.signals import sdr_db
from noisemill.training.evaluation.report.tables import table
from support import RATE, hiss, voice, write

pytestmark = pytest.mark.usefixtures("blank_spectrograms")
CLEAN = voice(1).astype(np.float32)
NOISY = (voice(1) + 0.1 * hiss(1)).astype(np.float32)
ESTIMATES = {
    "noisy": NOISY,
    "echoing": signal.lfilter([0.3, *[0] * 400, 0.2, *[0] * 400, 0.1], 1, NOISY),
    "with a gap": NOISY * (np.abs(np.arange(RATE) - 8000) > 1000),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ESTIMATES)
def test_sdr_is_mir_evals(name):
    from mir_eval.separation import bss_eval_sources

    [expected], *_ = bss_eval_sources(CLEAN[None].astype(float), ESTIMATES[name][None].astype(float))
    assert sdr_db(CLEAN, ESTIMATES[name]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ESTIMATES)
def test_lsd_is_that_of_torchs_spectra(name, monkeypatch):
    monkeypatch.setattr(spectral, "FRAMES_AT_ONCE", 20)
    clean, estimate = (torch.tensor(audio).double() for audio in (CLEAN, ESTIMATES[name]))
    gain = torch.linalg.lstsq(estimate[:, None], clean[:, None]).solution[0]
    window = torch.hann_window(512).double()
    wanted, estimated = (
        torch.stft(audio, 512, 256, window=window, pad_mode="constant", return_complex=True).abs()
        for audio in (clean, gain * estimate)
    )
    expected = (wanted**2 / (estimated + 1e-8) ** 2 + 1e-8).log().norm(dim=0).mean() / 257**0.5
    assert spectral.Lsd().score(CLEAN, ESTIMATES[name]) == pytest.approx(float(expected), abs=1e-4)


def test_a_mel_cepstrum_is_the_minimum_that_a_general_optimiser_finds():
    window = signal.windows.hamming(1024)
    power = np.abs(np.fft.fft(voice(1)[256:1280] * window)) ** 2 / (window @ window) + 1e-6
    delay = np.exp(-2j * np.pi * np.arange(1024) / 1024)
    all_pass = (delay - 0.42) / (1 - 0.42 * delay)

    def distance(cepstrum):
        ratio = power / np.abs(np.exp(np.polyval(cepstrum[::-1], all_pass))) ** 2
        return np.mean(ratio - np.log(ratio))

    expected = optimize.minimize(distance, np.zeros(24), method="BFGS").x
    np.testing.assert_allclose(spectral.mel_cepstra(voice(1))[1], expected, atol=1e-3)


def test_the_figures_are_those_of_urgents_script():
    """Recorded from its functions, on librosa 0.11, pysptk 1.0.1 and fastdtw 0.3.4.

    SDR is from `fast_bss_eval.sdr`, since the `bss_eval_sources` that the script calls fails on NumPy 2.
    """
    scores = [METRICS.find(name)().score(CLEAN, NOISY) for name in ("sdr", "lsd", "mcd")]
    assert scores == pytest.approx([17.47775, 0.93042, 0.88018], abs=1e-4)


def test_perfect_and_silent_files_have_finite_means_and_are_named(score_folders, tmp_path):
    for name, clean, noisy in (("same", CLEAN, CLEAN), ("usual", CLEAN, NOISY), ("unspoken", 0 * CLEAN, hiss(1))):
        for folder, audio in (("clean", clean), ("noisy", noisy), ("perfect", clean), ("mute", 0 * clean)):
            write(tmp_path / folder / f"{name}.wav", audio)
    systems = {name: tmp_path / name for name in ("perfect", "mute")}
    results = score_folders(tmp_path / "clean", tmp_path / "noisy", ("sdr", "lsd", "mcd"), **systems)
    assert table(results, bold="*{}".format)[1][1:] == [
        ["perfect", "*50.00", "*0.000", "*0.00"],
        ["mute", "-50.00", "40.000", "50.00"],
        ["files", "2", "2", "2"],
    ]
    assert {failure.reason for failure in results.failures if failure.file == "unspoken"} == {"the reference is silent"}
    assert "lift the input's means: 1 (same)" in " ".join(results.notes)


@pytest.fixture
def pair(tmp_path):
    for folder, audio in (("clean", CLEAN), ("noisy", NOISY + hiss(1)), ("mute", 0 * CLEAN), ("cut", CLEAN[:8000])):
        write(tmp_path / folder / "a.wav", audio, subtype="FLOAT")
    return tmp_path / "clean", tmp_path / "noisy"


def test_speechbertscore_is_the_precision_at_layer_8_of_plain_samples(score_folders, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(wav2vec, "FRAMES_AT_ONCE", 20)
    keys = {"num_hidden_layers": 9, "conv_bias": True, "feat_extract_norm": "layer", "initializer_range": 0.1}
    model = save_tiny(tmp_path / "model", "hubert", **keys)
    network = transformers.HubertModel.from_pretrained(model).eval().requires_grad_(False)
    wanted, estimated = (
        network(torch.from_numpy(read(folder / "a.wav"))[None], output_hidden_states=True).hidden_states[8][0]
        for folder in pair
    )
    expected = np.mean([torch.cosine_similarity(frame[None], wanted).max() for frame in estimated])
    results = score_folders(*pair, ("speechbertscore",), {"speechbert_model": model}, cut=tmp_path / "cut")
    assert [mean.mean for mean in results.summary] == pytest.approx([expected, -1], abs=1e-5) and expected < 0.99


def test_lps_counts_the_edits_between_a_ctc_models_phonemes(score_folders, pair, tmp_path):
    from rapidfuzz.distance import Levenshtein

    model = save_tiny(tmp_path / "model", "wav2vec2", vocab_size=8)
    (network := transformers.Wav2Vec2ForCTC.from_pretrained(model).eval()).save_pretrained(model)
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "θ", "ʃ", "tʃ", "æ"]
    (vocabulary := tmp_path / "model/vocab.json").write_text(json.dumps(dict(zip(symbols, range(8), strict=True))))
    (tokenizer := transformers.Wav2Vec2PhonemeCTCTokenizer(vocabulary, do_phonemize=False)).save_pretrained(model)
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    inputs = [
        processor(read(folder / "a.wav"), sampling_rate=RATE, return_tensors="pt").input_values for folder in pair
    ]
    wanted, estimated = (
        processor.batch_decode(network(samples).logits.argmax(-1))[0].replace(" ", "") for samples in inputs
    )
    expected = 1 - Levenshtein.distance(wanted, estimated) / len(wanted)
    results = score_folders(*pair, ("lps",), {"phoneme_model": model}, mute=tmp_path / "mute")
    assert [mean.mean for mean in results.summary] == pytest.approx([expected, 0]) and expected not in (0, 1)


@pytest.mark.parametrize(
    ("metric", "key", "message"),
    [
        ("wer", "asr_model", "no CTC recogniser.*--asr-model"),
        ("lps", "phoneme_model", "no CTC recogniser.*--phoneme-model"),
        ("speechbertscore", "speechbert_model", "it has 3 layers.*--speechbert-model"),
    ],
)
def test_a_wrong_kind_of_model_is_refused_before_any_work(score_folders, pair, tmp_path, work, metric, key, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        score_folders(*pair, (metric,), {key: save_tiny(tmp_path / "model", "hubert")})
    assert not work


@pytest.mark.slow
def test_a_ctc_recogniser_hears_every_window(real_audio, monkeypatch):
    monkeypatch.setattr(wav2vec, "WINDOW_S", 4)
    transcribe = wav2vec.CtcTranscriber.find("facebook/wav2vec2-base-960h", "").load(torch.device("cpu"))
    path = next((real_audio / "speech").glob("*/p226_005.[fw]*"))
    text = transcribe((path, None))["text"]
    assert "THESE THINGS" in text and text.endswith("STATION")
    assert transcribe((path, "zh")) == {"failure": "this recogniser writes only Latin letters", "is_of_clip": True}
