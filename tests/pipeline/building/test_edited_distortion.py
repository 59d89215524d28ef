"""A build that continues never mixes the work of two versions of a user's distortion."""

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.building import builder, dataset_writer
from support import recipe_for

MODULE = """
from dataclasses import dataclass
from noisemill.pipeline.samples.distorting import Distortion

@dataclass(frozen=True)
class Limit(Distortion):
    @classmethod
    def draw(cls, keys, size, rng):
        return cls()

    def apply(self, audio, sample_rate):
        return audio.clip(-{limit}, {limit}), {{}}
"""


@pytest.mark.parametrize("limit, is_kept", [(0.1, True), (0.2, False)])
def test_finished_shards_are_kept_only_if_the_code_is_unchanged(
    limit, is_kept, executor, corpus, tmp_path, monkeypatch
):
    name = f"limiter_{is_kept}"
    (module := tmp_path / f"{name}.py").write_text(MODULE.format(limit=0.1))
    monkeypatch.syspath_prepend(tmp_path)
    # It is never drawn, since the workers cannot import it.
    recipe = recipe_for(tmp_path, corpus, mix={"distortions": {f"{name}:Limit": {"probability": 1e-9}}})

    def stop(*_, **__):
        raise UserError("stopped")

    with monkeypatch.context() as patched, pytest.raises(UserError, match="stopped"):
        patched.setattr(dataset_writer, "audit_datasets", stop)
        builder.build_dataset(recipe, tmp_path / "out", executor)
    module.write_text(MODULE.format(limit=limit))
    _, built = builder.build_dataset(recipe, tmp_path / "out", executor)
    assert built.tally.kept_shards == (3 if is_kept else 0)
