"""The evaluation's page."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pages import DECODE_PLAYERS, audio_of, opened, rows_of

from noisemill.training.evaluation.report.page import _gain, write_page
from noisemill.training.evaluation.results import Difference, Failure
from support import RATE, hiss, voice, write

NAME = "<img src=x onerror=alert(1)>说话人 $\\frac$"
SYSTEM = "<marquee>降噪"


def clean_of(number):
    return voice(9 if number == 0 else 1.5, number)


@pytest.fixture
def results(score_folders, tmp_path):
    """One system lowers the noise and one raises it, past full scale. The first fails on the last file."""
    for number in range(4):
        clean = clean_of(number)
        for folder, gain in (("clean", 0), ("noisy", 1), ("better", 0.1), ("worse", 8)):
            audio = (clean + gain * hiss(len(clean) / RATE, number)) * ((folder, number) != ("better", 3))
            write(tmp_path / folder / f"{number}_{NAME}.wav", audio, subtype="FLOAT")
    estimates = {SYSTEM: tmp_path / "better", "worse": tmp_path / "worse"}
    return score_folders(tmp_path / "clean", tmp_path / "noisy", **estimates)


def test_the_page_shows_the_results_and_plays_each_system(results):
    html = (results.folder / "report.html").read_text(encoding="utf-8")
    means = {mean.system: mean.mean for mean in results.summary if mean.subset == "all"}
    assert rows_of(html, "scores")[1:] == [*([name, f"{mean:.2f}"] for name, mean in means.items()), ["files", "4"]]
    assert f"<b>{means['unprocessed']:.2f}</b>" in html
    gain = next(row for row in results.differences if (row.system, row.subset) == (SYSTEM, "all"))
    assert [SYSTEM, f"{gain.difference:+.2f} {gain.low:+.2f} to {gain.high:+.2f}"] in rows_of(html, "differences")
    [(file, reason, *stopped)] = rows_of(html, "unscored")[1:]
    assert file.startswith(f"3_{NAME}") and "silent" in reason and stopped == [SYSTEM, "SI-SDR (dB)", "worst score"]
    played = iter(audio_of(html))
    for example in results.examples:
        number = int(example.file[0])
        clean, noisy, _, worse = (next(played) for _ in example.audio)
        assert np.corrcoef(clean, clean_of(number)[: 8 * RATE])[0, 1] > 0.999
        np.testing.assert_allclose(worse - clean, 8 * (noisy - clean), atol=1e-3)  # One gain, and no clipping.


@pytest.mark.parametrize(
    ("metric", "low", "high", "speakers", "marks"),
    [
        ("pesq", 1, 2, 10, ["better"]),
        ("wer", -2, -1, 10, ["better"]),
        ("wer", 1, 2, 10, ["worse"]),
        ("pesq", -1, 2, 10, []),
        ("pesq", 1, 2, 2, []),
        ("pesq", None, None, 1, []),
    ],
)
def test_only_a_sure_difference_is_marked(metric, low, high, speakers, marks):
    assert re.findall("better|worse", _gain(Difference("b", "a", "all", metric, 1, low, high, 99, speakers))) == marks


def test_the_size_does_not_follow_the_evaluation(results):
    systems, subsets = [f"{n}{'x' * 100}" for n in range(100)], ["all", *map(str, range(50))]
    audio = dict.fromkeys(systems, results.examples[0].audio["clean"])
    large = replace(
        results,
        systems=systems,
        subsets=subsets,
        summary=[replace(results.summary[0], system=name, subset=subset) for name in systems for subset in subsets],
        failures=[Failure(systems[0], "", str(n), "si_sdr", "y" * 1000) for n in range(10_000)],
        examples=[replace(example, audio=audio) for example in results.examples],
    )
    html = write_page(large).read_text(encoding="utf-8")
    assert html.count("<audio") == 36 and len(re.sub(r'"data:[^"]*', "", html)) < 700_000
    assert rows_of(html, "scores")[-1] == ["files", "4"] and "And 9,960 more" in html


def test_in_a_browser_names_stay_text(results):
    with opened(results.folder / "report.html") as page:
        assert all(NAME in page.inner_text(part) for part in ("#listen", "#unscored"))
        assert all(SYSTEM in page.inner_text(part) for part in ("#scores", "#differences", "#listen"))
        assert sorted(page.evaluate(DECODE_PLAYERS)) == [1.5 * RATE] * 12 + [8 * RATE] * 4
