import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.output.completion import marker_path
from noisemill.pipeline.building.planning import negatives
from noisemill.pipeline.building.writing import split_writer
from noisemill.recipes.loading import load_recipe
from support import read_samples


@pytest.mark.slow
def test_negatives_from_many_files_are_right_also_after_a_stop(light_dataset, executor, tmp_path, monkeypatch):
    monkeypatch.setattr(negatives, "FEWEST_SEGMENTS", 1)
    changes = ["shards.samples=1", "mix.copies=1", "embeddings.semantic=null"]
    recipe, write = load_recipe(light_dataset.folder.parent / "recipe.yaml", changes), split_writer.SplitWriter.write

    def write_and_stop(*arguments, **options):
        write(*arguments, **options)
        raise UserError("stopped")

    with monkeypatch.context() as patched, pytest.raises(UserError, match="stopped"):
        patched.setattr(split_writer.SplitWriter, "write", write_and_stop)
        build_dataset(recipe, tmp_path, executor)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*.tar")}
    assert len(list(tmp_path.glob("_cache/train.voices-*"))) > 2
    for lost in (negatives.negatives_path("train", 1), "train/train-000005.tar", "train/train-000007.tar"):
        (tmp_path / marker_path(lost)).unlink()
    _, built = build_dataset(recipe, tmp_path, executor)
    assert built.tally.kept_shards == len(before) - 2 and before == {path: path.read_bytes() for path in before}

    def vectors(folder):
        pairs = (zip(sample["json"]["negatives"], sample["negatives"], strict=True) for sample in read_samples(folder))
        return [(negative["key"], vector) for of_sample in pairs for negative, vector in of_sample]

    expected, ours = dict(vectors(light_dataset.folder)), vectors(tmp_path)
    assert len(ours) == 3 * len(before)
    for key, vector in ours:
        np.testing.assert_allclose(vector, expected[key], atol=1e-4)
