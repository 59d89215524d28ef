"""Error rates, means, intervals and tables, on cases that were worked out on paper."""

from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from rich.progress import Progress

from noisemill.training.evaluation.inputs.clips import Folders, ScoredClip
from noisemill.training.evaluation.metrics.pretrained import whisper_language
from noisemill.training.evaluation.metrics.text import ErrorCounter
from noisemill.training.evaluation.report.tables import latex, markdown
from noisemill.training.evaluation.results import Mean, Results, Score
from noisemill.training.evaluation.summaries.summary import find_subsets, summarise
from support import write


def clip(speaker="a", seconds=1, **facts):
    return ScoredClip("name", speaker, seconds, None, None, **facts)


def summary_of(speakers, weights=None, **systems):
    clips, weights = list(map(clip, speakers)), weights or [1] * len(speakers)
    scores = {name: [list(map(Score, seed, weights)) for seed in seeds] for name, seeds in systems.items()}
    return summarise("wer", scores, clips, find_subsets(clips), seed=0)


@pytest.mark.parametrize(
    ("language", "reference", "transcript", "counts", "wer", "her"),
    [
        ("en", "the cat sat on the red mat", "the bat sat on red mat today", (1, 1, 1, 7), 3 / 7, 2 / 7),
        ("en", "MR SMITH DOESN\u2019T LIKE THE COLOUR", "Mr. Smith does not like the color!", (0, 0, 0, 7), 0, 0),
        ("en", "twenty eight bags", "28 bags", (0, 0, 0, 2), 0, 0),
        ("en", "go home", "", (0, 2, 0, 2), 1, 0),
        ("en", "go home", "go go go go home", (0, 0, 3, 2), 1.5, 1.5),
        ("zh", "今天天气很好", "今天天气真好", (1, 0, 0, 6), 1 / 6, 1 / 6),
        ("zh", "我们明天去北京看朋友", "我明天去南京看朋友啊", (1, 1, 1, 10), 3 / 10, 2 / 10),
        ("zh", "广州市 房地产 协会", "廣州市\uff0c房地產協會。", (0, 0, 0, 8), 0, 0),
        ("hi", "किताब पढ़ो", "कुतुब पढ़ो।", (1, 0, 0, 2), 1 / 2, 1 / 2),
    ],
)
def test_error_rates(language, reference, transcript, counts, wer, her):
    errors = ErrorCounter({"colour": "color"})(reference, transcript, language)
    assert (astuple(errors), errors.wer, errors.her) == (counts, wer, her)


def test_language_labels_as_corpora_write_them():
    labels = ("en", "en_GB", "zh-CN", "Mandarin", "Chinese", "cmn", "other", None)
    assert list(map(whisper_language, labels)) == ["en", "en", "zh", "zh", "zh", "zh", None, None]


def test_errors_are_pooled_and_seeds_give_the_deviation():
    # 1 + 0 and then 2 + 1 errors, in 2 + 8 words. The third file fails for one seed.
    means, [difference] = summary_of("abc", [2, 8, 5], one=[[1, 1 / 2, 1]], two=[[1 / 2, 0, 0], [1, 1 / 8, None]])
    assert [astuple(mean)[3:6] for mean in means] == [(0.6, None, 2), pytest.approx((0.2, 0.02**0.5, 2))]
    assert [(mean.low, mean.high) for mean in means] == [(0.5, 1), (0.0625, 0.75)]  # One speaker twice.
    assert (difference.system, difference.baseline, difference.difference) == ("two", "one", pytest.approx(-0.4))


def test_the_interval_is_paired_and_resamples_speakers():
    rng = np.random.default_rng(0)
    speakers, base, gains = np.repeat(np.arange(40), 25), rng.normal(0, 50, 1000), rng.normal(1, 1, 40)
    _, [difference] = summary_of(speakers.astype(str), before=[base], after=[base + gains[speakers]])
    margin = 1.96 * gains.std() / 40**0.5  # By file it would be a fifth of this, and unpaired far more.
    assert (difference.low, difference.high) == pytest.approx(
        (gains.mean() - margin, gains.mean() + margin), abs=0.1 * margin
    )
    _, [alone] = summary_of("aa", before=[[0, 1]], after=[[1, 3]])
    assert (alone.difference, alone.low, alone.high, alone.speakers) == (1.5, None, None, 1)


def test_subsets():
    clips = [
        clip(snr_db=-5.02, language="en", is_reverberant=True, split="x"),
        clip(snr_db=0.01, language="zh", is_reverberant=False, split="x", seconds=30),
        clip(snr_db=4.98, language="zh", split="y", seconds=30.5),
        clip(snr_db=20, split="y"),
        clip(split="y"),
    ]
    assert {name: np.flatnonzero(mask).tolist() for name, mask in find_subsets(clips).items()} == {
        "all": [0, 1, 2, 3, 4], "split=x": [0, 1], "split=y": [2, 3, 4], "snr=-5": [0], "snr=0": [1], "snr=5+": [2, 3],
        "language=en": [0], "language=zh": [1, 2], "reverb=yes": [0], "reverb=no": [1], "over_30s": [2],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("names", "pattern", "speakers"),
    [
        (["p1_1", "p1_2", "p2-7-1"], None, ["p1", "p1", "p2"]),
        (["anna/a_1", "anna/b_1", "bo/a_1"], None, ["anna", "anna", "bo"]),
        (["test/p1_1", "test/p1_2", "test/p2_1"], None, ["test/p1", "test/p1", "test/p2"]),
        (["clean_1", "clean_2"], None, ["clean_1", "clean_2"]),
        (["a_spk1", "b_spk1", "b_spk2"], r"spk(\d)", ["1", "1", "2"]),
    ],
)
def test_the_speakers_of_files(tmp_path, names, pattern, speakers):
    for name in names:
        write(tmp_path / f"{name}.wav", np.zeros(9))
    clips = Folders(tmp_path, None, tmp_path, speaker_pattern=pattern).clips(tmp_path, Progress(disable=True))
    assert [clip.speaker for clip in clips] == speakers


def test_tables_escape_names_and_mark_the_best():
    names = ["a_b|50%", "[c]"]
    summary = [Mean(names[0], "all", "wer", 0.2, 0.01, 9), Mean(names[1], "all", "wer", 0.3, None, 9)]
    results = Results(Path(), names, ["wer"], ["all"], 9, summary, [], [], {"wer": "tiny"}, [], [])
    assert "| a\\_b\\|50% | **0.200 ± 0.010** |\n| \\[c\\] | 0.300 |\n| files | 9 |" in markdown(results)
    assert "a\\_b\\textbar{}50\\% & \\textbf{0.200 $\\pm$ 0.010} \\\\\n{[}c{]} & 0.300 \\\\" in latex(results)
    assert "WER: tiny" in markdown(results) and "WER: tiny" in latex(results)
