"""Each metric is taken at the reference's own rate if it can be, and every table says at which."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr
from pages import audio_of, rows_of
from scipy import signal

from noisemill.cli.commands.evaluate import show_results
from noisemill.training.evaluation.metrics import Metric, MultiRateMetric, signals, spectral
from support import RATE, hiss, voice, write

FULL = 48000
pytestmark = pytest.mark.usefixtures("blank_spectrograms")


class Samples(Metric):
    worst, sample_rate = 0, "its own attribute"

    def score(self, clean, estimate):
        return len(clean)


class Rate(MultiRateMetric):
    worst, sample_rates = 0, (12000, 32000)

    def score(self, clean, estimate, sample_rate=RATE):
        return sample_rate if len(clean) == len(estimate) == sample_rate else 0


def means(results, system, subset="all"):
    return {mean.metric: mean.mean for mean in results.summary if (mean.system, mean.subset) == (system, subset)}


@pytest.fixture
def write_pair(tmp_path):
    def run(name, rate, seed=0):
        clean = voice(1, seed, rate, pauses=True).astype(np.float32)
        noisy = clean + 0.1 * hiss(1, seed, rate).astype(np.float32)
        for folder, audio in (("clean", clean), ("noisy", noisy)):
            write(tmp_path / folder / f"{name}.wav", audio, rate, subtype="FLOAT")
        return clean, noisy

    return run


def test_an_estimate_without_the_top_band_scores_clearly_worse(write_pair, score_folders, tmp_path):
    clean, noisy = write_pair("a", FULL)
    whole = 0.9 * clean + 0.1 * noisy
    low = soxr.resample(whole, FULL, RATE)
    versions = {"whole": (whole, FULL), "cut": (soxr.resample(low, RATE, FULL), FULL), "low": (low, RATE)}
    folders = {name: write(tmp_path / name / "a.wav", *version).parent for name, version in versions.items()}
    results = score_folders(tmp_path / "clean", None, ("si_sdr", "sdr", "lsd", "mcd", "stoi"), **folders)
    best = means(results, "whole")
    for scores in (means(results, "cut"), means(results, "low")):
        assert scores["si_sdr"] < best["si_sdr"] - 15 and scores["sdr"] < best["sdr"] - 15
        assert scores["lsd"] > 3 * best["lsd"] and scores["mcd"] > 3 * best["mcd"]
        assert scores["stoi"] == pytest.approx(best["stoi"], abs=1e-3)
    [note] = [note for note in results.notes if "below their references' rate" in note]
    assert note.startswith("low has 1 of its files at 16 kHz") and not results.failures
    assert {len(audio) for audio in audio_of((results.folder / "report.html").read_text())} == {FULL}


@pytest.mark.parametrize("rate", [8000, 22050])
def test_the_scores_are_those_of_the_samples_as_they_are(write_pair, score_folders, tmp_path, rate):
    import librosa
    import pystoi

    clean, noisy = write_pair("a", rate)
    scores = means(score_folders(tmp_path / "clean", tmp_path / "noisy", ("si_sdr", "stoi", "lsd")), "unprocessed")
    wanted, estimated = (
        np.abs(librosa.stft(audio, n_fft=int(0.032 * rate), hop_length=int(0.016 * rate)))
        for audio in (clean, noisy * (clean @ noisy) / (noisy @ noisy))
    )
    lsd = np.sqrt(np.mean(np.log(wanted**2 / (estimated + 1e-8) ** 2 + 1e-8) ** 2, axis=0)).mean()
    expected = {"si_sdr": signals.si_sdr_db(clean, noisy), "stoi": pystoi.stoi(clean, noisy, rate), "lsd": lsd}
    assert scores == pytest.approx(expected, abs=1e-4)


def test_a_reference_with_an_empty_top_band_has_sound_scores():
    clean = soxr.resample(voice(1), RATE, FULL).astype(np.float32)
    noisy = clean + 0.1 * hiss(1, rate=FULL).astype(np.float32)
    assert signals.sdr_db(clean, noisy) == pytest.approx(signals.si_sdr_db(clean, noisy), abs=0.2)
    assert 0 < spectral.Mcd().score(clean, noisy, FULL) < spectral.Mcd.worst


@pytest.mark.parametrize("samples", [1, -1, 1000])
def test_a_delay_is_removed_to_one_sample_of_the_full_rate(write_pair, score_folders, tmp_path, samples):
    clean, _ = write_pair("a", FULL)
    late = signal.convolve(clean, np.eye(1, 2001, 1000 + samples)[0], "same")
    write(tmp_path / "late/a.wav", late, FULL, subtype="FLOAT")
    assert means(score_folders(tmp_path / "clean", late=tmp_path / "late"), "late") == {"si_sdr": 100}


def test_an_outside_metric_gets_16_khz_unless_it_names_its_rates(write_pair, score_folders, tmp_path):
    for rate in (8000, 24000, FULL):
        write_pair(rate, rate)
    results = score_folders(tmp_path / "clean", tmp_path / "noisy", (f"{__name__}:Samples", f"{__name__}:Rate"))
    rows = pq.read_table(results.folder / "scores.parquet").to_pylist()
    assert [row["value"] for row in rows] == [row["sample_rate"] for row in rows] == [RATE] * 3 + [32000, 32000, 12000]


def test_opus_has_the_rate_that_it_was_made_from(score_folders, tmp_path):
    folder = write(tmp_path / "clean/a.ogg", voice(1), subtype="OPUS").parent
    write(tmp_path / "copy/a.wav", *soundfile.read(folder / "a.ogg"))
    results = score_folders(folder, copy=tmp_path / "copy")
    assert results.summary[0].sample_rates == (RATE,) and "below" not in " ".join(results.notes)


def test_every_table_states_the_rates_of_a_mixed_set(write_pair, score_folders, tmp_path, capsys, monkeypatch):
    pesq = pytest.importorskip("pesq")
    narrow = write_pair("a_1", 8000)
    write_pair("b_1", FULL, 1), write_pair("c_1", FULL, 2)
    noisy = tmp_path / "noisy"
    results = score_folders(tmp_path / "clean", noisy, ("pesq", "stoi", "lsd"), same=noisy)
    assert means(results, "same", "sample_rate=8000")["pesq"] == pytest.approx(pesq.pesq(8000, *narrow, "nb"))

    def text(name):
        return (results.folder / name).read_text(encoding="utf-8")

    pooled = ["PESQ ↑ 8 kHz narrow band, 16 kHz", "STOI ↑ 10 kHz", "LSD ↓ 8, 48 kHz"]
    high = ["PESQ ↑ 16 kHz", "STOI ↑ 10 kHz", "LSD ↓ 48 kHz"]
    assert f"## all\n\n| System | {' | '.join(pooled)} |" in text("tables.md")
    assert f"=48000\n\n| System | {' | '.join(high)} |" in text("tables.md")
    assert f"| same | {pooled[2]} | +0.000 |" in text("tables.md") and " at 48 kHz |" in text("tables.md")
    assert "LSD $\\downarrow$ \\\\\n & 8 kHz narrow band & 10 kHz & 8 kHz \\\\" in text("tables.tex")
    for section, headings in (("scores", pooled), ("differences", pooled), ("columns", pooled), ("subsets", high)):
        assert headings in [row[-3:] for row in rows_of(text("report.html"), section)]
    described = json.loads(text("evaluation.json"))
    assert described["metrics"]["lsd"] == {"higher_is_better": False, "sample_rates": [8000, FULL]}
    assert described["summary"][0]["sample_rates"] == [8000, RATE]
    for name in ("summary.csv", "differences.csv"):
        rates = {(row["subset"], row["metric"]): row["sample_rates"] for row in csv.DictReader(text(name).splitlines())}
        assert (rates["all", "lsd"], rates["sample_rate=48000", "pesq"]) == ("8000 48000", "16000")

    monkeypatch.setenv("COLUMNS", "120")
    show_results(results)
    shown, mean = " ".join(capsys.readouterr().out.split()), results.summary[0]
    assert "PESQ ↑ STOI ↑ LSD ↓ System 8 kHz narrow band, 16 kHz 10 kHz 8, 48 kHz" in shown
    assert f"({mean.low:.3f} to {mean.high:.3f})" in shown and "(+0.000 to +0.000)" in shown
    assert "several rates (8, 48 kHz)" in shown and " at 48 kHz" in shown
