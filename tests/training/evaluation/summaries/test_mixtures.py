"""Samples without noise, and samples without speech."""

import numpy as np
import pytest
from rich.progress import Progress

from noisemill.cli.commands.evaluate import show_results
from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import ScoredClip, Splits
from noisemill.training.evaluation.measuring.sounds import read
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.summaries.summary import find_subsets
from noisemill.training.evaluation.systems.naming import System
from support import recipe_for, write

pytestmark = pytest.mark.usefixtures("blank_spectrograms")


@pytest.mark.slow
def test_each_kind_of_sample_is_scored_apart(executor, here, corpus, tmp_path, capsys):
    mix = {"copies": 4, "clean_probability": 0.3, "noise_only_probability": 0.3}
    build_dataset(recipe_for(tmp_path, corpus, mix=mix), tmp_path / "data", executor)
    source = Splits(tmp_path / "data", ["train"], max_files=12)
    clips = source.clips(tmp_path / "audio", Progress(disable=True))
    counts = {kind: sum(clip.mixture == kind for clip in clips) for kind in ("noisy", "clean", "noise_only")}
    assert all(counts.values())
    for clip in clips:
        write(tmp_path / f"softer/{clip.name}.wav", read(clip.noisy) / 10, subtype="FLOAT")
        write(tmp_path / f"perfect/{clip.name}.wav", read(clip.clean) if clip.clean else 0 * read(clip.noisy))
    systems = [System(name, estimates=tmp_path / name) for name in ("softer", "perfect")]
    results = evaluate(here, source, systems, tmp_path / "out", Scoring(("si_sdr", "attenuation")))

    def column(subset, metric):
        means = [mean for mean in results.summary if (mean.subset, mean.metric) == (subset, metric)]
        return [mean.mean for mean in means], means[0].n

    assert column("all", "attenuation") == (pytest.approx([0, 20, 60], abs=1e-3), counts["noise_only"])
    assert column("mixture=clean", "si_sdr") == ([100, 100, 100], counts["clean"])
    (unprocessed, *_), count = column("all", "si_sdr")
    assert unprocessed < 20 and count == counts["noisy"] and not results.failures
    show_results(results)
    shown = " ".join(capsys.readouterr().out.split())
    assert all(words in shown for words in ("On clean inputs", "hold noise alone", "count only in the subset"))
    assert "no reference" not in shown and "equal their references" not in shown


def test_a_set_of_clean_inputs_alone_is_not_held_apart():
    clips = [ScoredClip(name, name, 1, None, None, mixture="clean") for name in "ab"]
    assert {name: mask.tolist() for name, mask in find_subsets(clips).items()} == {"all": [True, True]}


def test_attenuation_needs_samples_of_noise_alone(score_folders, tmp_path):
    write(tmp_path / "noisy/a.wav", np.sin(np.arange(8000)) / 2)
    with pytest.raises(UserError, match="samples of noise alone, and there are none"):
        score_folders(None, tmp_path / "noisy", ("attenuation",))
