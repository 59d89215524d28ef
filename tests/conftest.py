"""Fixtures import torch and Ray themselves, so that tests which need neither start at once."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from rich.progress import Progress

import support

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FORMAT_1_COMMIT, FORMAT_2_COMMIT = "aa07337", "a7ce188"  # The releases that wrote datasets and checkpoints of each.
TINY_TRAINING = [
    "model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, dropout: 0, position_kernel: 3}",
    "trainer.steps=6",
    "trainer.warmup_steps=2",
    "trainer.batch_seconds=6",
    "trainer.loader_workers=0",
]


@pytest.fixture(scope="session")
def real_audio():
    folder = os.environ.get("NOISEMILL_TEST_AUDIO")
    if not folder:
        pytest.skip("set NOISEMILL_TEST_AUDIO to a folder of real speech, noise and rir")
    return Path(folder).resolve()


def _release(commit, tmp_path_factory):
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (package := tmp_path_factory.mktemp("released") / "noisemill").mkdir()
    subprocess.run(["tar", "-x"], cwd=package, input=archive.stdout, check=True)
    (package / "__init__.py").touch()

    def run(*arguments):
        command = [sys.executable, "-c", "from noisemill.cli.main import main; main()", *map(str, arguments)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(package.parent)}, check=True, timeout=500)

    return run


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Runs the command of the release that wrote format 1."""
    return _release(FORMAT_1_COMMIT, tmp_path_factory)


@pytest.fixture(scope="session")
def released_2(tmp_path_factory):
    """Runs the command of the release that wrote format 2."""
    return _release(FORMAT_2_COMMIT, tmp_path_factory)


@pytest.fixture(scope="session")
def executor():
    from noisemill.pipeline.executor.ray_executor import local_executor

    with local_executor(2, Progress(disable=True)) as running:
        yield running


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return support.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def build(executor, corpus, tmp_path):
    from noisemill.pipeline.building.builder import build_dataset

    def run(root=corpus, out=tmp_path / "dataset", **keys):
        return build_dataset(support.recipe_for(tmp_path, root, **keys), out, executor)[0]

    return run


@pytest.fixture(scope="session")
def light_dataset(executor, corpus, tmp_path_factory):
    """The made-up corpus with the light encoders. Its recipe lies beside it."""
    from noisemill.pipeline.building.builder import build_dataset

    folder = tmp_path_factory.mktemp("light")
    rooms = {"name": "sim", "role": "rir", "corpus": "shoebox", "rooms": 3, "rt60_s": [0.2, 0.3]}
    recipe = support.recipe_for(
        folder,
        corpus,
        sources=[support.source("speech"), support.source("noise"), support.source("rir"), rooms],
        embeddings=support.LIGHT_ENCODERS,
        mix={"copies": 5},
        groups={"positives": 2, "negatives": 3},
        shards={"samples": 18},
    )
    return build_dataset(recipe, folder / "dataset", executor)[0]


@pytest.fixture(scope="session")
def fit():
    import torch

    from noisemill.training.trainer.config import load_config
    from noisemill.training.trainer.loop import train

    def run(data, out, *overrides, name="ss-fmse-small", device="cpu"):
        config = load_config(name, [*TINY_TRAINING, *overrides])
        return train(config, data, out, torch.device(device), Progress(disable=True))

    return run


@pytest.fixture(scope="session")
def tiny_run(fit, light_dataset, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    fit(light_dataset.folder, run)
    return run


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    import torch
    from transformers import Qwen2AudioConfig, Qwen2AudioForConditionalGeneration, WhisperFeatureExtractor

    # Large initial weights, so that mistakes show.
    audio = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
    text = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = Qwen2AudioConfig(
        audio_config={"model_type": "qwen2_audio_encoder", "initializer_range": 0.2, **audio},
        text_config={"model_type": "qwen2", "initializer_range": 0.2, **text, **heads},
        audio_token_index=60,
    )
    folder = tmp_path_factory.mktemp("qwen")
    torch.manual_seed(0)
    Qwen2AudioForConditionalGeneration(config).save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_campplus(tmp_path_factory):
    """Random weights in the hub's layout."""
    import torch

    with warnings.catch_warnings():
        from funasr.models.campplus.model import CAMPPlus
        from funasr.models.campplus.utils import extract_feature

    options = {"feat_dim": 80, "embedding_size": 24, "growth_rate": 4, "bn_size": 2, "init_channels": 16}
    torch.manual_seed(0)
    network = CAMPPlus(**options, memory_efficient=False)
    # Without real batch statistics, a random network maps every clip to one vector.
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = None
    with torch.no_grad():
        network(extract_feature([torch.tensor(support.voice(2, seed)).float() for seed in range(8)])[0])
    folder = tmp_path_factory.mktemp("campplus")
    torch.save(network.state_dict(), folder / "campplus_cn_common.bin")
    (folder / "config.yaml").write_text(json.dumps({"model": "CAMPPlus", "model_conf": options}))
    files = {"init_param": "campplus_cn_common.bin", "config": "config.yaml"}
    (folder / "configuration.json").write_text(json.dumps({"file_path_metas": files}))
    return folder
