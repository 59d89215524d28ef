"""Columns from a user's tables, through a build, to the index, the loader, export and an evaluation."""

import csv

import lhotse
import numpy as np
import pytest
from rich.progress import Progress

from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.training import ShardLoader
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import ScoredClip, Splits
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.results import Score
from noisemill.training.evaluation.summaries.breakdowns import break_down
from noisemill.training.evaluation.summaries.summary import find_subsets, summarise
from support import recipe_for, source

MARKUP = "<b>x|y</b>"


def members(values):
    return {name: np.flatnonzero(mask).tolist() for name, mask in break_down("c", values).items() if any(mask)}


def test_values_lists_and_many_numbers_make_subsets():
    assert members(["b\nc", None, "007"]) == {"c=007": [2], "c=b c": [0], "c=(none)": [1]}
    assert members([["x", "y"], ["y"], [None], []]) == {"c=x": [0], "c=y": [0, 1], "c=(none)": [2, 3]}
    assert members([True, False]) == {"c=false": [1], "c=true": [0]}
    assert members([n / 2 for n in range(12)]) == {
        "c=0 to 1": [0, 1, 2],
        "c=1.5 to 2.5": [3, 4, 5],
        "c=3 to 4": [6, 7, 8],
        "c=4.5 to 5.5": [9, 10, 11],
    }
    with pytest.raises(UserError, match="201 values"):
        members(list(map(str, range(201))))


def test_a_means_interval_resamples_the_speakers_of_its_subset():
    rows = [("a", "x", 1), ("a", "x", 1), ("b", "x", 4), ("c", "y", 9)]
    clips = [ScoredClip("name", speaker, 1, None, None, columns={"c": value}) for speaker, value, _ in rows]
    means, _ = summarise("wer", {"s": [[Score(wer) for *_, wer in rows]]}, clips, find_subsets(clips), 0)
    assert [(mean.subset, mean.mean, mean.low, mean.high) for mean in means[1:]] == [
        ("c=x", 2, 1, 4),
        ("c=y", 9, None, None),
    ]


@pytest.mark.slow
def test_columns_reach_every_reader(executor, corpus, tmp_path):
    tables = {
        "speech": [
            {"path": path, "speaker": path.parent.name, "Mic": ["007", MARKUP][number % 2], "n": number}
            for number, path in enumerate(sorted((corpus / "speech").glob("*/*.flac")))
        ],
        "noise": [{"path": path, "kind": "hiss"} for path in sorted((corpus / "noise").rglob("*.wav"))],
    }
    for role, rows in tables.items():
        with (tmp_path / f"{role}.csv").open("w") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    sources = [source(role, corpus="table", path=str(tmp_path / f"{role}.csv")) for role in tables]
    sources[0]["keep"] = "n > 0"
    recipe = recipe_for(tmp_path, corpus, sources=sources, mix={"reverb_probability": 0})
    build_dataset(recipe, tmp_path / "data", executor)

    dataset = Dataset(tmp_path / "data")
    index = {row["key"]: row for row in dataset.index().to_pylist()}
    assert dataset.description.skipped["not_kept"].count == 1
    assert {row["n"] for row in index.values()} == set(range(1, len(tables["speech"])))
    for sample in next(iter(ShardLoader(dataset.folder, "train", fields=["json"], batch_samples=2))).metadata:
        row = index[sample["key"]]
        assert sample["columns"] == {"mic": tables["speech"][row["n"]]["Mic"], "n": row["n"]}
        assert sample["measures"]["bandwidth_hz"] == row["bandwidth_hz"] > 0
        assert [noise["columns"]["kind"] for noise in sample["noises"]] == row["noise_kind"] == ["hiss"]

    summary = export_dataset(dataset, tmp_path / "plain", Progress(disable=True), ["train"], where="mic = '007'")
    cuts = list(lhotse.load_manifest(tmp_path / "plain/train/cuts.jsonl.gz"))
    expected = [(key, row["n"]) for key, row in index.items() if (row["split"], row["mic"]) == ("train", "007")]
    assert [(cut.id, cut.supervisions[0].n) for cut in cuts] == expected
    assert summary["splits"]["train"]["samples"] == len(expected) > 0
    with pytest.raises(UserError, match="no sample"):
        export_dataset(dataset, tmp_path / "none", Progress(disable=True), where="n < 0")

    out, scoring = tmp_path / "scores", Scoring(("si_sdr",))
    results = evaluate(executor, Splits(dataset.folder, ["train"], by=["Mic", "noise_kind"]), [], out, scoring)
    counts = {mean.subset: mean.n for mean in results.summary}
    assert counts["mic=007"] == len(expected) == counts["noise_kind=hiss"] - counts[f"mic={MARKUP}"]
    page = (out / "report.html").read_text()
    assert MARKUP not in page and "<div>&lt;b&gt;x|y&lt;/b&gt;</div>" in page
    assert r"| \<b\>x\|y\</b\> | unprocessed |" in (out / "tables.md").read_text()
    with pytest.raises(UserError, match=r"no column accent.*mic, n, noise_kind"):
        evaluate(executor, Splits(dataset.folder, by=["accent"]), [], out, scoring)
