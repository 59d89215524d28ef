"""An estimate belongs to the audio that it was made from."""

import shutil

import numpy as np
import pytest
import soundfile
from rich.progress import Progress
from scipy import signal

import support
from noisemill.common.errors import UserError
from noisemill.manifests.audio.enhancement_tags import Tag
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.training.enhancer.provenance import hash_samples
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Splits
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.systems.naming import System

pytestmark = pytest.mark.usefixtures("blank_spectrograms")


@pytest.fixture(scope="module")
def builds(executor, corpus, tmp_path_factory):
    """By SNR: a dataset, and the folder of its exported test split."""
    built = {}
    for snr_db in (10, -5):
        folder = tmp_path_factory.mktemp("build")
        recipe = support.recipe_for(folder, corpus, mix={"snr_db": snr_db, "reverb_probability": 0})
        dataset = build_dataset(recipe, folder / "data", executor)[0]
        export_dataset(dataset, folder / "export", Progress(disable=True), ["test"])
        built[snr_db] = dataset.folder, folder / "export/test"
    return built


@pytest.fixture
def score(here, tmp_path):
    def run(data, estimates):
        return evaluate(here, Splits(data), [System("it", estimates=estimates)], tmp_path / "out", Scoring(("si_sdr",)))

    return run


def masked(noisy, clean):
    mixture, wanted = (signal.stft(audio, nperseg=400)[2] for audio in (noisy, clean))
    return signal.istft(mixture * np.minimum(np.abs(wanted / mixture), 1) ** 0.5, nperseg=400)[1][: len(noisy)]


def generated(noisy, clean):
    bins = signal.stft(clean)[2]
    return signal.istft(bins * np.exp(2j * np.pi * np.random.default_rng(0).random(bins.shape)))[1][: len(clean)]


KEEPING_PHASE = {
    "copy": lambda noisy, _: noisy,
    "quieter and late": lambda noisy, _: np.pad(0.2 * noisy, (480, 0)),
    "filtered": lambda noisy, _: signal.lfilter(*signal.butter(2, 0.4), noisy),
    "masked": masked,
}
OTHERS = {
    "generated": generated,
    "perfect": lambda _, clean: clean,
    "nearly perfect": lambda noisy, clean: 0.9 * clean + 0.1 * noisy,
}


def run_system(system, export, out, is_tagged=False):
    out.mkdir(parents=True)
    for path in (export / "noisy").iterdir():
        audio = system(soundfile.read(path)[0], soundfile.read(export / "clean" / path.name)[0])
        with soundfile.SoundFile(out / path.name, "w", support.RATE, 1) as file:
            if is_tagged:
                file.comment = str(Tag(hash_samples(path), "0" * 32))
            file.write(audio)
    return out


@pytest.mark.parametrize("name", KEEPING_PHASE)
@pytest.mark.parametrize(("old", "new"), [(10, -5), (-5, 10)])
def test_what_was_made_at_another_snr_is_refused_wherever_it_lies(builds, score, tmp_path, name, old, new):
    with pytest.raises(UserError, match="same speech and noise at another SNR"):
        score(builds[new][0], run_system(KEEPING_PHASE[name], builds[old][1], tmp_path / "estimates"))


@pytest.mark.parametrize("name", KEEPING_PHASE | OTHERS)
@pytest.mark.parametrize("snr_db", [10, -5])
def test_what_was_made_from_the_input_is_scored(builds, score, tmp_path, name, snr_db):
    data, export = builds[snr_db]
    results = score(data, run_system((KEEPING_PHASE | OTHERS)[name], export, tmp_path / "estimates"))
    assert results.systems == ["unprocessed", "it"] and not results.failures
    assert "by its sound alone" in results.notes[0]


def test_any_systems_files_belong_to_the_export_that_they_lie_in(builds, score, score_folders, tmp_path):
    (old_data, old), (new_data, new) = builds.values()
    export = shutil.copytree(old.parent, tmp_path / "export")
    estimates = run_system(generated, old, export / "results/ours")
    assert score(old_data, estimates).num_files == score(old_data, old / "noisy").num_files
    for folder in (estimates, old / "noisy"):
        with pytest.raises(UserError, match="lie in the export of another build"):
            score(new_data, folder)
        with pytest.raises(UserError, match="lie in the export of another build"):
            score_folders(new / "clean", it=folder)


def test_our_own_results_name_their_input(builds, score, score_folders, tmp_path):
    (old_data, old), (new_data, new) = builds.values()
    estimates = run_system(generated, old, tmp_path / "estimates", is_tagged=True)
    assert not score(old_data, estimates).failures
    with pytest.raises(UserError, match="made of other audio"):
        score(new_data, estimates)
    with pytest.raises(UserError, match="made of other audio"):
        score_folders(None, shutil.copytree(new / "noisy", tmp_path / "noisy"), ("dnsmos",), it=estimates)
