"""Files whose lengths or names differ from their references', through no fault of the system."""

import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.training.evaluation.inputs.pairing import pair_by_key, pair_by_name
from noisemill.training.evaluation.metrics import Metric
from support import RATE, hiss, voice, write

pytestmark = pytest.mark.usefixtures("blank_spectrograms")


class Seconds(Metric):
    worst, needs_reference = 0, False

    def score(self, clean, estimate):
        return len(estimate) / RATE


@pytest.fixture
def score(score_folders, tmp_path):
    """Three files. `fault` changes the last input, and so each system's version of it. `change` is of all `good`'s."""

    def run(fault=lambda audio: audio, change=lambda audio: audio, rate=RATE, with_inputs=True):
        for number in range(3):
            clean, noise = voice(1.5, number, rate), hiss(1.5, number, rate)
            versions = {"noisy": clean + noise, "good": clean + 0.1 * noise}
            versions = {name: fault(audio) if number == 2 else audio for name, audio in versions.items()}
            versions |= {"clean": clean, "good": change(versions["good"]), "trimming": clean + 0.5 * noise}
            for name, audio in versions.items():
                write(tmp_path / name / f"{number}.wav", audio, rate, subtype="FLOAT")
        systems, metrics = {name: tmp_path / name for name in ("good", "trimming")}, ("si_sdr", f"{__name__}:Seconds")
        return score_folders(tmp_path / "clean", tmp_path / "noisy" if with_inputs else None, metrics, **systems)

    return run


def with_tail(audio):
    return np.concatenate([audio, hiss(0.8, 9)])


def test_an_input_that_outlasts_its_reference_costs_no_system_anything(score):
    sound, results = score(), score(with_tail)
    assert results.summary == sound.summary and not results.failures
    assert "outlast their references: 1 (2)" in " ".join(results.notes)
    assert "If its inputs do too, give --noisy" in " ".join(score(with_tail, with_inputs=False).notes)


@pytest.mark.parametrize(
    "fault",
    [lambda audio: np.concatenate([hiss(0.8, 9), audio]), lambda audio: audio[:RATE], lambda audio: 0 * audio],
    ids=["starts early", "cut short", "silent"],
)
def test_an_input_that_is_not_of_its_reference_is_left_out_for_all(score, fault):
    results = score(fault)
    unprocessed, good, trimming = (mean for mean in results.summary if mean.metric == "si_sdr")
    assert good.mean - 13 > trimming.mean > unprocessed.mean + 5 and good.n == 2
    assert {(failure.file, failure.counted_as) for failure in results.failures} == {("2", None)}


@pytest.mark.parametrize(("rate", "delay", "floor"), [(RATE, 0, 0), (48000, 0, 1e-5), (RATE, 2400, 0)])
def test_padding_is_dropped_for_every_metric_and_stated(score, rate, delay, floor):
    def late(audio):
        return np.pad(audio, (delay, 0))

    def padded(audio):
        return np.concatenate([late(audio), floor * hiss(0.548, rate=rate)])

    plain, results = score(change=late, rate=rate), score(change=padded, rate=rate)
    assert results.summary == plain.summary and not results.failures
    assert "good pads 3 of its files with silence" in " ".join(results.notes)


def test_sound_that_a_system_adds_at_the_end_is_still_its_failure(score):
    results = score(change=with_tail)
    assert [(failure.system, failure.counted_as) for failure in results.failures] == [("good", -100)] * 3


def folder_of(folder, names):
    for name in names:
        write(folder / f"{name}.wav", np.zeros(9))
    return folder


@pytest.mark.parametrize(
    ("references", "estimates"),
    [
        (["a_1", "a_11", "b/a_1"], ["a_1_enhanced", "a_11_enhanced", "b/a_1_enhanced"]),
        (["1", "11", "b/2"], ["v2-1.out", "v2-11.out", "b/v2-2.out"]),
        (["x_clean", "y_clean"], ["x_enhanced", "y_enhanced"]),
        (["clean_x", "clean_y"], ["x", "y"]),
    ],
)
def test_names_that_share_an_affix_are_paired(tmp_path, references, estimates):
    pairs = pair_by_name(folder_of(tmp_path / "a", references), folder_of(tmp_path / "b", estimates))
    assert [pairs[name] for name in references] == [tmp_path / "b" / f"{name}.wav" for name in estimates]


@pytest.mark.parametrize(
    ("references", "estimates", "message"),
    [
        (["1", "2"], ["11", "12"], "lacks 2"),
        (["p1_a", "p1_b"], ["p2_a", "p2_b"], "lacks 2"),
        (["x", "y"], ["x_one", "y_two"], "lacks 2"),
        (["x", "y"], ["x_enhanced", "x_noisy", "y_enhanced", "y_noisy"], "has 4"),
        (["x", "y"], ["x_y"], "lacks 2"),
        (["x", "y", "z"], ["x_enhanced", "y_enhanced"], r"lacks 1 of the files of .* \(z\)\."),
    ],
)
def test_no_pair_is_guessed(tmp_path, references, estimates, message):
    with pytest.raises(UserError, match=message):
        pair_by_name(folder_of(tmp_path / "a", references), folder_of(tmp_path / "b", estimates))


@pytest.mark.parametrize("pattern", ["{}_enhanced", "out.{}", "{}.noisy_enhanced"])
def test_keys_may_have_an_affix(tmp_path, pattern):
    keys = ["test_01", "test_02", "valid_01"]
    files = pair_by_key(keys[:2], keys, folder_of(tmp_path, map(pattern.format, keys)))
    assert [file.stem for file in files] == [pattern.format(key) for key in keys[:2]]
