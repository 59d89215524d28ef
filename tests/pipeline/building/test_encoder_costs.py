import subprocess
import sys

import pytest
from huggingface_hub import constants

from noisemill.common.limits import WORKING_BYTES
from noisemill.pipeline.building.estimates.encoder_costs import estimate_encoders
from noisemill.pipeline.encoders import waveform_transformer
from noisemill.pipeline.encoders.embedder import footprints
from noisemill.recipes.encoders import BUILTIN_ENCODERS, ENCODERS
from support import LIGHT_ENCODERS, NO_ENCODERS, made_up_recipe


@pytest.mark.parametrize("name", ["whisper", "whisper-stats", "transformers"])
def test_a_download_is_what_the_encoder_fetches(name):
    listed, encoder = BUILTIN_ENCODERS[name], ENCODERS.find(name)
    folder = encoder.fetch(listed.default_model)
    fetched = sum(path.stat().st_size for pattern in encoder.files for path in folder.glob(pattern))
    assert encoder.download_bytes(listed.default_model) == fetched
    assert listed.default_download_bytes == pytest.approx(fetched, rel=0.01)


def test_a_model_without_safetensors_counts_its_other_weights(monkeypatch):
    def hub_sizes(model, patterns):
        return {"config.json": 1} | ({"pytorch_model.bin": 100} if "pytorch_model*" in patterns else {})

    monkeypatch.setattr(waveform_transformer, "hub_sizes", hub_sizes)
    assert waveform_transformer.WaveformTransformer.download_bytes("someone/hubert") == 101


def test_a_shared_model_is_downloaded_once_and_held_twice():
    recipe = made_up_recipe(embeddings=LIGHT_ENCODERS)
    costs = estimate_encoders(recipe)
    assert [cost.download_bytes for cost in costs.encoders] == [costs.download_bytes] * 2
    weight_bytes = sum(footprint.weight_bytes for footprint in footprints(recipe.embeddings.chosen).values())
    assert costs.memory_bytes - WORKING_BYTES == pytest.approx(weight_bytes, rel=0.01)


def test_a_folder_is_no_download_and_voices_count_too(tiny_campplus):
    splits = {"voices": {"encoder": "campplus", "model": str(tiny_campplus)}}
    costs = estimate_encoders(made_up_recipe(embeddings=NO_ENCODERS, splits=splits))
    [cost] = costs.encoders
    assert (cost.key, cost.download_bytes, costs.download_bytes) == ("splits.voices", 0, 0)
    assert costs.memory_bytes - WORKING_BYTES == cost.memory_bytes > 0
    unused = estimate_encoders(made_up_recipe(embeddings=NO_ENCODERS, splits=splits | {"disjoint": ["noise"]}))
    assert (unused.encoders, unused.memory_bytes) == ([], 0)


def test_another_model_is_asked_of_the_hub_and_is_unknown_without_it(monkeypatch):
    recipe = made_up_recipe(embeddings={"semantic": {"encoder": "whisper", "model": "openai/whisper-base"}})
    assert estimate_encoders(recipe).encoders[0].download_bytes == pytest.approx(290e6, rel=0.01)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    costs = estimate_encoders(recipe)
    assert costs.download_bytes is costs.encoders[0].download_bytes is None and costs.encoders[1].download_bytes


def test_the_default_models_need_neither_torch_nor_the_hub():
    code = (
        "import sys; from noisemill.pipeline.building.estimates.encoder_costs import estimate_encoders;"
        "from noisemill.recipes.loading import load_recipe; assert estimate_encoders(load_recipe('ss-fmse')).encoders;"
        "assert not {'torch', 'huggingface_hub'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
