"""Scoring folders of files."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr
import torch

from noisemill.common import code_hashes
from noisemill.common.errors import UserError
from noisemill.pipeline.encoders.checkpoints import load_pretrained
from noisemill.training.enhancer import workers
from noisemill.training.evaluation import metrics
from noisemill.training.evaluation.measuring import measurements, sounds
from noisemill.training.evaluation.metrics import DEFAULT_METRICS, METRICS, Scoring, pesq_pieces, pretrained, signals
from support import RATE, hiss, voice, write

TINY = {"asr_model": "openai/whisper-tiny"}
NAMES = ("a_1", "a_2", "b_1")


def means(results, system):
    return {mean.metric: mean for mean in results.summary if (mean.system, mean.subset) == (system, "all")}


def rows(results):
    return pq.read_table(results.folder / "scores.parquet").to_pylist()


@pytest.fixture
def folders(tmp_path):
    """Clean files, and the same at SNRs near 0 and 20 dB."""
    for seed, name in enumerate(NAMES):
        for folder, gain in (("clean", 0), ("noisy", 0.7), ("better", 0.07)):
            write(tmp_path / folder / f"{name}.wav", voice(1.5, seed) + gain * hiss(1.5, seed))
    return [tmp_path / name for name in ("clean", "noisy", "better")]


@pytest.mark.slow
def test_the_noisy_voicebank_files_score_as_the_libraries_do(command, real_audio, tmp_path):
    pytest.importorskip("pesq")
    clean, noisy = (real_audio / "voicebank_demand" / f"{kind}_testset_wav" for kind in ("clean", "noisy"))
    result = command("evaluate", "--clean", clean, "--estimate", noisy, "--out", tmp_path, "--workers", 2)
    assert result.returncode == 0, result.stderr
    assert "no row for the unprocessed input" in result.stdout
    table = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert list(table[0]) == ["system", "subset", "metric", "mean", "std", "n", "low", "high", "sample_rates"]
    assert {(row["system"], row["subset"], row["n"]) for row in table} == {("noisy_testset_wav", "all", "10")}
    values = (3.531, 3.159, 2.775, 1.291, 2.720, 1.970, 1.965, 0.883, 0.733, 4.77, 4.853, 3.537, 5.569)
    expected = dict(zip((name for name in DEFAULT_METRICS if name != "attenuation"), values, strict=True))
    assert {row["metric"]: float(row["mean"]) for row in table} == pytest.approx(expected, abs=0.005)


def test_si_sdr_of_orthogonal_noise_is_its_snr_at_any_scale():
    time = np.arange(RATE) / RATE
    clean, noise = np.sin(2 * np.pi * 100 * time), 0.1 * np.sin(2 * np.pi * 300 * time)
    assert signals.si_sdr_db(clean, -3 * (clean + noise)) == pytest.approx(20)
    assert signals.si_sdr_db(clean, clean) == 100


def test_a_systems_failures_count_against_it_alone(folders, score_folders):
    pytest.importorskip("pesq")
    clean, noisy, better = folders
    speech, broken = voice(1.5), voice(1.5)
    broken[99] = np.nan
    faults = {
        "silent": (speech, 0 * speech, "the audio is silent"),
        "faint": (speech, 1e-6 * speech, "the audio is silent"),
        "empty": (speech, speech[:0], "shorter than 0.1 s"),
        "cut": (speech, speech[:RATE], "lasts 1.00 s, and its reference 1.50 s"),
        "nan": (speech, broken, "not finite"),
        "text": (speech, speech, "cannot be decoded"),
    }
    unscorable = {
        "unspoken": (0 * speech, speech, "the reference is silent"),
        "short": (speech[:3000], speech[:3000], "needs 0."),
        "short_and_silent": (speech[:3000], 0 * speech[:3000], "needs 0."),
    }
    chosen, bad = ("pesq", "stoi", "estoi"), faults | unscorable
    before = means(score_folders(clean, noisy, chosen, better=better), "better")
    for name, (reference, estimate, _) in bad.items():
        for folder, audio in ((clean, reference), (noisy, reference + hiss(len(reference) / RATE)), (better, estimate)):
            write(folder / f"{name}.wav", audio, subtype="FLOAT")
    (better / "text.wav").write_text("not audio")
    alone = means(score_folders(clean, noisy, (*chosen, "si_sdr")), "unprocessed")
    results = score_folders(clean, noisy, (*chosen, "si_sdr"), better=better)

    assert means(results, "unprocessed") == alone and [mean.n for mean in alone.values()] == [9, 9, 9, 11]
    for metric in chosen:
        worst = METRICS.find(metric).worst
        assert means(results, "better")[metric].mean == pytest.approx((3 * before[metric].mean + 6 * worst) / 9)
        failures = {
            failure.file: failure
            for failure in results.failures
            if (failure.system, failure.metric) == ("better", metric)
        }
        assert failures.keys() == bad.keys() and all(
            bad[name][2] in failure.reason for name, failure in failures.items()
        )
        assert {name: failure.counted_as for name, failure in failures.items()} == {
            name: worst if name in faults else None for name in bad
        }
    tables = (results.folder / "tables.md").read_text()
    assert "worst score: pesq 6, stoi 6, estoi 6, si\\_sdr 7" in tables and "left out: pesq 3, stoi 3" in tables
    assert len((results.folder / "failures.csv").read_text().splitlines()) == 1 + len(results.failures)


def test_without_references_a_failure_counts_unless_the_input_is_unusable(score_folders, tmp_path):
    for name, gain in (("spoken", 1), ("blank", 0)):
        write(tmp_path / f"noisy/{name}.wav", gain * voice(9.1)), write(tmp_path / f"mute/{name}.wav", np.zeros(RATE))
    results = score_folders(None, tmp_path / "noisy", ("dnsmos_ovrl",), mute=tmp_path / "mute")
    mute = means(results, "mute")["dnsmos_ovrl"]
    assert (mute.mean, mute.n) == (1, 1)


def bursts(count):
    clean = np.concatenate([np.pad(hiss(0.3, seed), (0, 6000)) for seed in range(count)]).astype(np.float32)
    return clean, (clean + 0.03 * hiss(len(clean) / RATE)).astype(np.float32)


@pytest.mark.parametrize("count", [30, 49, 53, 200])
def test_pesq_is_never_given_more_utterances_than_it_has_room_for(count):
    clean, _ = bursts(count)
    pieces = pesq_pieces._pieces(clean, 0, len(clean), RATE)
    assert [piece.start for piece in pieces] == [0, *(piece.stop for piece in pieces[:-1])] and pieces[-1].stop == len(
        clean
    )
    assert (len(pieces) == 1) == (count == 30) and not any(clean[piece.start] for piece in pieces[1:])
    assert max(piece.stop - piece.start for piece in pieces) <= 41 * len(clean) / count


def test_pesq_in_pieces_agrees_with_the_library_and_counts_a_silent_piece():
    pesq = pytest.importorskip("pesq")
    clean, estimate = bursts(52)
    whole = pesq_pieces.pesq_score(clean, estimate, RATE)
    assert whole == pytest.approx(pesq.pesq(RATE, *bursts(8), "wb"), abs=0.15)
    estimate[len(clean) // 3 :] = 0
    assert pesq_pieces.pesq_score(clean, estimate, RATE) < whole - 0.3


def test_a_metric_that_scores_nothing_has_no_mean(folders, score_folders):
    clean, noisy, better = folders
    for path in clean.iterdir():
        write(path, np.zeros(24000))
    results = score_folders(clean, noisy, better=better)
    assert "better,all,si_sdr,,,0,,,\n" in (results.folder / "summary.csv").read_text()


@pytest.mark.parametrize(
    ("gain", "subtype"), [(32768, "FLOAT"), (32768, "PCM_16"), (128, "FLOAT"), (1 / 32768, "FLOAT")]
)
@pytest.mark.parametrize("side", range(3))
def test_a_wrong_scale_is_refused_by_name(folders, score_folders, work, gain, subtype, side):
    for path in folders[side].iterdir():
        write(path, gain * soundfile.read(path)[0], subtype=subtype)
    with pytest.raises(UserError, match=rf"{folders[side].name}/a_1\.wav has the wrong scale, as have 2 more"):
        score_folders(*folders[:2], better=folders[2])
    assert not work["Scoring"]


def test_an_estimate_is_scored_on_its_references_channel(score_folders, tmp_path):
    left, right = voice(1.5, 0), voice(1.5, 1)
    for folder, channels in (("clean", [left, right]), ("half", [0 * left, left]), ("mono", [left])):
        write(tmp_path / folder / "a.wav", np.stack(channels, axis=1))
    (tmp_path / "mono/notes.txt").write_text("Made on Monday.")
    results = score_folders(tmp_path / "clean", half=tmp_path / "half", mono=tmp_path / "mono")
    assert [mean.mean for mean in results.summary] == [-100, 100]
    assert all(words in " ".join(results.notes) for words in ("with several channels (2)", "1 not_audio"))


@pytest.mark.usefixtures("blank_spectrograms")
def test_a_change_to_any_code_or_library_computes_the_scores_again(folders, score_folders, work, monkeypatch, tmp_path):
    (source := tmp_path / "package/training/evaluation/pretrained.py").parent.mkdir(parents=True)
    monkeypatch.setattr(code_hashes, "PACKAGE", tmp_path / "package")
    monkeypatch.setattr(measurements, "noisemill_hash", code_hashes.noisemill_hash.__wrapped__)
    counts = []
    for text, release in (("BEAMS = 1", "1"), ("BEAMS = 1", "1"), ("BEAMS = 5", "1"), ("BEAMS = 5", "2")):
        source.write_text(text)
        monkeypatch.setattr(code_hashes, "version", lambda name, release=release: release if name == "pystoi" else "0")
        score_folders(*folders[:2])
        counts.append(work["Scoring"])
    assert counts == [3, 3, 6, 9]


@pytest.mark.parametrize("name", ["tables.tex", "steps.png"])
@pytest.mark.usefixtures("blank_spectrograms")
def test_only_its_own_results_are_replaced_or_removed(folders, score_folders, name):
    out = score_folders(*folders[:2]).folder
    (out / ".noisemill-evaluation").write_text("")  # As an earlier release left it.
    score_folders(*folders[:2])
    (out / name).write_text("Mine.")
    with pytest.raises(UserError, match=f"{name} would be replaced"):
        score_folders(*folders[:2])
    assert (out / name).read_text() == "Mine."


def test_files_as_other_systems_save_them_score_the_same(folders, score_folders, tmp_path):
    clean, noisy, _ = folders
    for name in NAMES:
        audio = soundfile.read(noisy / f"{name}.wav")[0]
        write(tmp_path / "other" / f"{name}.FLAC", np.stack([soxr.resample(audio[:-200], RATE, 48000)] * 2, 1), 48000)
    (tmp_path / "other/._a_1.FLAC").write_text("sidecar")
    results = score_folders(clean, noisy, ("stoi",), other=tmp_path / "other")
    assert means(results, "other")["stoi"].mean == pytest.approx(means(results, "unprocessed")["stoi"].mean, abs=0.01)


def test_missing_unpaired_and_doubled_files_are_errors(folders, score_folders):
    clean, _, better = folders
    (better / "a_2.wav").rename(better / "c.wav")
    with pytest.raises(UserError, match=r"lacks 1 of the files of .*\(a_2\) and has 1 that .* lacks \(c\)"):
        score_folders(clean, better=better)
    shutil.copy(better / "c.wav", better / "c.flac")
    with pytest.raises(UserError, match="both the file for c"):
        score_folders(clean, better=better)


def test_dns_pairs_are_matched_by_their_file_ids(real_audio, score_folders):
    folder = real_audio / "dns2020/synthetic/no_reverb"
    scores = {row["file"]: row["value"] for row in rows(score_folders(folder / "clean", folder / "noisy"))}
    assert scores == pytest.approx({"clean_fileid_44": 2, "clean_fileid_170": 1}, abs=0.5)  # As their names say.


@pytest.mark.usefixtures("blank_spectrograms")
def test_only_changed_files_are_scored_again(folders, score_folders, work):
    clean, noisy, better = folders
    first = score_folders(clean, noisy, better=better)
    assert score_folders(clean, noisy, better=better).summary == first.summary and work["Scoring"] == 6
    write(better / "a_1.wav", voice(1.5, 0) + 0.01 * hiss(1.5))
    assert means(score_folders(clean, noisy, better=better), "better")["si_sdr"].mean > 3 + first.summary[1].mean
    write(clean / "b_1.wav", voice(1.5, 9))
    score_folders(clean, noisy, better=better)
    assert work["Scoring"] == 6 + 1 + 2


def test_without_references_dnsmos_alone_is_given(score_folders, tmp_path, work):
    write(tmp_path / "noisy/loud.wav", 9 * voice(9.5), subtype="FLOAT")
    results = score_folders(None, tmp_path / "noisy", ("dnsmos_sig", "dnsmos_ovrl", "stoi"))
    assert results.metrics == ["dnsmos_sig", "dnsmos_ovrl"] and work["Scoring"] == 1
    assert all(0.5 < mean.mean < 5 for mean in results.summary) and "1 of 1 files have no reference" in results.notes[0]
    with pytest.raises(UserError, match="need clean references"):
        score_folders(None, tmp_path / "noisy")


def test_other_folders_are_left_alone(folders, score_folders, tmp_path):
    with pytest.raises(UserError, match="lies inside"):
        score_folders(tmp_path, better=folders[2])
    write(tmp_path / "out/mine.wav", voice(1))
    with pytest.raises(UserError, match="holds other files"):
        score_folders(folders[0], better=folders[2])


def test_missing_packages_and_models_are_refused_before_any_work(folders, score_folders, monkeypatch, work, tmp_path):
    with pytest.raises(UserError, match="no metric 'pesk'"):
        Scoring(("pesk",))
    with pytest.raises(UserError, match=r"(?s)no such folder.*--asr-model"):
        score_folders(*folders[:2], ("si_sdr", "wer"), {"asr_model": str(tmp_path / "nothing")})
    monkeypatch.setattr(metrics, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pystoi is not installed.*\[evaluate\]"):
        score_folders(*folders[:2], ("si_sdr", "stoi"))
    assert not work


@pytest.mark.slow
def test_secs_is_the_cosine_of_the_named_encoder(folders, score_folders, tiny_campplus, monkeypatch, here, executor):
    from noisemill.recipes.encoders import ENCODERS

    def check(encoder, model, executor):
        scoring = {"secs_encoder": encoder, "secs_model": model}
        results = score_folders(*folders[:2], ("secs",), scoring, executor=executor)
        first, second = ENCODERS.find(encoder)(model)([soundfile.read(folder / "a_1.wav")[0] for folder in folders[:2]])
        cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
        assert rows(results)[0]["value"] == pytest.approx(cosine, abs=1e-4) and model in results.models["secs"]

    check("whisper-stats", "openai/whisper-tiny", here)
    monkeypatch.setattr(workers, "LIGHT_BYTES", 0)  # On actors, as a large model runs.
    check("campplus", str(tiny_campplus), executor)


@pytest.mark.slow
def test_a_decoder_that_loops_is_sampled_again(monkeypatch, tmp_path):
    def load_stuttering(*arguments):
        """Greedily it says one word for ever, and ending is almost as likely."""
        network = load_pretrained(*arguments)
        logits = torch.full([network.config.vocab_size], -1e4)
        logits[264], logits[network.config.eos_token_id] = 0.01, 0  # 264 is " the".
        network.proj_out.register_forward_hook(lambda _, __, output: logits.expand_as(output).clone())
        return network

    monkeypatch.setattr(pretrained, "load_pretrained", load_stuttering)
    transcribe = pretrained.WhisperTranscriber.find(TINY["asr_model"], "").load(torch.device("cpu"))
    words = transcribe((write(tmp_path / "a.wav", voice(1)), "en"))["text"].split()
    assert set(words) == {"the"} and len(words) < 20


@pytest.mark.slow
def test_whisper_hears_both_languages_and_past_30_seconds(real_audio, score_folders, tmp_path, work):
    def speech(name):
        return sounds.read(next((real_audio / "speech").glob(f"*/{name}.[fw]*")))

    english, mandarin, rainbow = speech("p226_005"), speech("BAC009S0724W0121"), speech("p227_011")
    start = np.concatenate([english, speech("p225_016"), speech("26-496-0002")])
    start = np.pad(start, (0, max(31 * RATE - len(start), 0)))
    for name, reference, estimate, text in (
        ("mute", english, 0 * english, "She can scoop these things."),
        ("mandarin", mandarin, mandarin, "广州市房地产中介协会分析"),
        ("long", np.concatenate([start, rainbow]), start, None),
    ):
        write(tmp_path / f"clean/{name}.wav", reference), write(tmp_path / f"system/{name}.wav", estimate)
        if text:
            (tmp_path / f"clean/{name}.txt").write_text(text, encoding="utf-8-sig")

    def score(**options):
        results = score_folders(tmp_path / "clean", None, ("wer", "her"), TINY | options, system=tmp_path / "system")
        return results, {(row["file"], row["metric"]): row for row in rows(results)}

    results, scores = score()
    assert [scores[name]["value"] for name in (("mute", "wer"), ("mute", "her"), ("mandarin", "wer"))] == [1, 1, 0]
    long = scores["long", "wer"]
    assert "pot of gold" in long["reference_text"] and "pot of gold" not in long["transcript"]
    assert 0.2 < long["value"] < 0.45 and "over_30s" in results.subsets and "whisper-tiny" in results.models["wer"]

    transcribed = work["Transcribing"]
    results, scores = score(true_text=True)
    assert scores["mandarin", "wer"]["weight"] == 12 and scores["mandarin", "wer"]["value"] < 0.5
    assert scores["mute", "wer"]["weight"] == 5 and scores["long", "wer"]["failure"] == "it has no true text"
    assert work["Transcribing"] == transcribed
