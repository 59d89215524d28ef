"""Fixtures import torch and Ray themselves, so that tests which need neither start at once."""

import io
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import uuid
import warnings
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from filelock import FileLock
from rich.progress import Progress

import support
from noisemill.common.seeding import digest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  At Ray's own 15, its workers starve beside other tests.

# The releases that wrote datasets and checkpoints of each.
FORMAT_1_COMMIT, FORMAT_2_COMMIT, FORMAT_3_COMMIT = "aa07337", "a7ce188", "cc66d54"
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


@pytest.fixture(scope="session")
def real_campplus():
    folder = os.environ.get("NOISEMILL_TEST_CAMPPLUS")
    if not folder:
        pytest.skip("set NOISEMILL_TEST_CAMPPLUS to a folder with iic/speech_campplus_sv_zh_en_16k-common_advanced")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """A folder that `fill` has filled. All of pytest-xdist's workers share it, so no test may change it."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared"
    root.mkdir(exist_ok=True)

    def run(name, fill):
        name = f"{fill.__module__}-{name}"  # Two modules may choose one name.
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return run


def _release(commit, made_once):
    def unpack(folder):
        archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True)
        if archive.returncode:
            pytest.skip("needs the repository's history")
        (package := folder / "noisemill").mkdir()
        subprocess.run(["tar", "-x"], cwd=package, input=archive.stdout, check=True)
        (package / "__init__.py").touch()

    def run(*arguments):
        command = [sys.executable, "-c", "from noisemill.cli.main import main; main()", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(made_once(commit, unpack))}
        subprocess.run(command, env=environment, check=True, timeout=500)

    return run


@pytest.fixture(scope="session")
def released(made_once):
    """Runs the command of the release that wrote format 1."""
    return _release(FORMAT_1_COMMIT, made_once)


@pytest.fixture(scope="session")
def released_2(made_once):
    """Runs the command of the release that wrote format 2."""
    return _release(FORMAT_2_COMMIT, made_once)


@pytest.fixture(scope="session")
def released_3(made_once):
    """Runs the command of the release that first wrote format 3."""
    return _release(FORMAT_3_COMMIT, made_once)


@pytest.fixture
def released_dataset(released, released_2, released_3, made_once, corpus, tmp_path):
    """The test's own copy of what the release of a format built from the corpus, with these keys in its recipe."""

    def run(format_version, **keys):
        def fill(folder):
            quality = ... if format_version < 3 else None  # Earlier releases have no screen to turn off.
            recipe = support.write_recipe(folder / "recipe.yaml", corpus, quality=quality, **keys)
            release = {1: released, 2: released_2, 3: released_3}[format_version]
            release("build", recipe, "--out", folder / "dataset", "--workers", 1)

        name = f"format-{format_version}-{digest(keys)[:8]}"
        return shutil.copytree(made_once(name, fill) / "dataset", tmp_path / name)

    return run


@pytest.fixture(scope="session")
def plain_executor():
    """The tests' Ray as a command has it: each build starts encoder actors of its own."""
    from noisemill.pipeline.executor.ray_executor import local_executor

    with local_executor(2, Progress(disable=True)) as running:
        yield running


@pytest.fixture(scope="session")
def executor(plain_executor):
    from warm_actors import WarmExecutor, warm_encoder_actors

    with warm_encoder_actors():
        yield WarmExecutor(plain_executor.progress, is_cluster=False)


@pytest.fixture
def command(executor):
    """As `support.noisemill`, but in this process, and on the tests' Ray."""
    from noisemill.cli.main import main
    from noisemill.common.devices import DeviceRequest

    def on_the_tests_ray(workers, progress, device=None, gpus=None):
        return nullcontext(type(executor)(progress, is_cluster=False, request=DeviceRequest.parse(device, gpus)))

    def run(*arguments):
        handler, words = signal.getsignal(signal.SIGTERM), ["noisemill", *map(str, arguments)]
        with (
            patch("noisemill.pipeline.executor.ray_executor.local_executor", on_the_tests_ray),
            patch.object(sys, "argv", words),
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(io.StringIO()) as errors,
            pytest.raises(SystemExit) as ended,
        ):
            try:
                main()
            finally:
                signal.signal(signal.SIGTERM, handler)
        return subprocess.CompletedProcess(words, ended.value.code, output.getvalue(), errors.getvalue())

    return run


@pytest.fixture(scope="module")
def s3_server():
    """moto's, on loopback. Processes that start after it find it by their environment."""
    import fsspec
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (running := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{running.get_host_and_port()[1]}")
        for name, value in (("ACCESS_KEY_ID", "test"), ("SECRET_ACCESS_KEY", "test"), ("DEFAULT_REGION", "us-east-1")):
            patch.setenv(f"AWS_{name}", value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield
        fsspec.get_filesystem_class("s3").clear_instance_cache()
    running.stop()


@pytest.fixture
def url(s3_server):
    """Of an empty folder in a new bucket."""
    import fsspec

    fsspec.filesystem("s3").mkdir(bucket := uuid.uuid4().hex)
    return f"s3://{bucket}/data/v1"


@pytest.fixture(scope="session")
def corpus(made_once):
    return made_once("corpus", support.write_corpus)


@pytest.fixture
def build(executor, corpus, tmp_path):
    from noisemill.pipeline.building.builder import build_dataset

    def run(root=corpus, out=tmp_path / "dataset", **keys):
        return build_dataset(support.recipe_for(tmp_path, root, **keys), out, executor)[0]

    return run


@pytest.fixture(scope="session")
def light_dataset(made_once, corpus, request):
    """The made-up corpus with the light encoders, on two actors. Its recipe lies beside it."""
    from noisemill.pipeline.building.builder import build_dataset
    from noisemill.pipeline.dataset.folder import Dataset

    def fill(folder):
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
        build_dataset(recipe, folder / "dataset", request.getfixturevalue("plain_executor"))

    return Dataset(made_once("light", fill) / "dataset")


@pytest.fixture(scope="session")
def remixable(made_once, request):
    """A dataset for fresh mixtures, whose sources are gone. Its train split has long pauses and a long noise."""
    from noisemill.pipeline.building.builder import build_dataset
    from noisemill.pipeline.dataset.folder import Dataset

    def fill(folder):
        root = support.write_corpus(folder / "sources")
        support.write(root / "speech/s3/paused.flac", np.pad(support.voice(1.5, 99), 4 * support.RATE))
        support.write(root / "noise/long/a.wav", support.hiss(40, 9, 22050), 22050)
        splits = {"pin": {"train": ["speech:s3", "speech:s0", "noise:long"]}}
        recipe = support.recipe_for(folder, root, splits=splits, mix={"copies": 2}, shards={"remixable": True})
        build_dataset(recipe, folder / "dataset", request.getfixturevalue("executor"))
        shutil.rmtree(root)

    return Dataset(made_once("remixable", fill) / "dataset")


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
def tiny_run(fit, light_dataset, made_once):
    return made_once("run", lambda run: fit(light_dataset.folder, run))


@pytest.fixture(scope="session")
def exported(made_once):
    """A folder with a narrow one-step `run`, and its `model.onnx`."""
    from tiny_models import save_tiny_run

    from noisemill.training import export

    return made_once("exported", lambda folder: export(save_tiny_run(folder / "run"), folder / "model.onnx"))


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
