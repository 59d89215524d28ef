import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from rewriting import also_train_on, rewrite_records
from rich.progress import Progress
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.attention import SDPBackend, sdpa_kernel

from noisemill.common.errors import UserError
from noisemill.training import ShardLoader
from noisemill.training.trainer import learner as learner_module
from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint
from noisemill.training.trainer.config import TrainerConfig, load_config
from noisemill.training.trainer.learner import Learner, average_decay, learning_rate
from noisemill.training.trainer.loop import train
from support import LIGHT_ENCODERS, description_of, source, trained_groups


def read_log(run):
    return list(map(json.loads, (run / "log.jsonl").read_text().splitlines()))


def learner_of(run, **settings):
    model, info = load_checkpoint(run)
    with torch.no_grad():  # Away from the zeros that it starts with, so that every weight has a gradient.
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    return Learner(model, replace(info.config, trainer=replace(info.config.trainer, **settings)), torch.device("cpu"))


def gradient(learner, batches):
    learner.backward(learner.prepare(batches, step=1))
    return torch.cat([parameter.grad.flatten() for parameter in learner.model.parameters()])


def assert_nearly_equal(vector, expected):
    assert (vector - expected).norm() < 1e-4 * expected.norm()


def test_a_run_holds_what_inference_needs(tiny_run, light_dataset):
    _, info = load_checkpoint(tiny_run)
    assert info.encoders == description_of(light_dataset)["encoders"]
    assert (info.step, info.config.model.mel.level_dbfs) == (6, -25)
    assert -40 < info.encoder_level_dbfs[0] < info.encoder_level_dbfs[1] <= -15
    assert load_config(tiny_run / "config.yaml") == info.config


def test_the_seed_decides_the_weights(fit, tiny_run, light_dataset, tmp_path):
    for seed, is_same in ((0, True), (1, False)):
        fit(light_dataset.folder, tmp_path / str(seed), f"seed={seed}")
        weights = [load_checkpoint(run)[0].backbone.output.weight for run in (tiny_run, tmp_path / str(seed))]
        assert torch.equal(*weights) == is_same


@pytest.mark.parametrize("head", ["plain", "residual"])
def test_training_lowers_both_losses(fit, light_dataset, tmp_path, head):
    options = ["trainer.steps=100", "trainer.save_every=10", "trainer.previews=0", f"model.head={head}"]
    fit(light_dataset.folder, tmp_path, *options)
    first, *_, last = read_log(tmp_path)
    assert last["valid_flow"] < 0.95 * first["valid_flow"]
    assert last["infonce"] < first["infonce"]
    assert last["loss"] == pytest.approx(0.9 * last["flow"] + 0.1 * last["infonce"])


@pytest.mark.slow
def test_training_lowers_infonce_on_real_speakers_that_it_never_trained_on(fit, build, real_audio, tmp_path):
    dataset = build(
        real_audio,
        sources=[source("speech"), source("noise")],
        splits={"fractions": {"train": 0.75, "valid": 0.25}},
        mix={"reverb_probability": 0},
        embeddings={"semantic": None, "speaker": LIGHT_ENCODERS["speaker"]},
        groups={"positives": 1, "negatives": 8},
    )
    trained_on, held_out = (set(dataset.index(split)["speaker"].to_pylist()) for split in ("train", "valid"))
    assert len(held_out) > 4 and not trained_on & held_out
    options = ["model.semantic=null", "trainer.steps=60", "trainer.batch_seconds=30", "trainer.previews=0"]
    before, after = (
        fit(dataset.folder, tmp_path / name, *options, *keys).last_log["valid_infonce"]
        for name, keys in (("before", ["trainer.steps=1", "trainer.learning_rate=1e-12"]), ("after", []))
    )
    assert after < 0.8 * before


def test_neither_padding_nor_accumulation_changes_the_loss_or_its_gradient(tiny_run, light_dataset):
    (padded,), alone, uneven = (list(ShardLoader(light_dataset.folder, "valid", size)) for size in (1000, 0.1, 7))
    assert padded.lengths.min() < 0.8 * padded.lengths.max() and len({len(batch.keys) for batch in uneven}) > 1
    learner = learner_of(tiny_run)
    for batches in (alone, uneven):
        assert learner.score(learner.model, batches) == pytest.approx(learner.score(learner.model, [padded]), rel=1e-5)
        assert_nearly_equal(gradient(learner, batches), gradient(learner, [padded]))
    assert_nearly_equal(gradient(learner, [padded, padded.first(0)]), gradient(learner, [padded]))


@pytest.mark.parametrize(
    "options", [["activation_checkpointing"], ["compile"], ["activation_checkpointing", "compile"]]
)
def test_ways_to_compute_a_step_agree(tiny_run, light_dataset, options):
    batches = list(ShardLoader(light_dataset.folder, "valid", 15))
    plain, other = learner_of(tiny_run), learner_of(tiny_run, **dict.fromkeys(options, True))
    kept = {}
    for learner in (plain, other):
        learner.model.backbone.blocks[0].attention_output[1].p = 0.3
        sizes = kept[learner] = []
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x
        )
        if "compile" not in options:
            with hooks:
                learner.backward(learner.prepare(batches, step=1))
    torch.compiler.reset()
    graphs = []
    # Tracing is what a model can break; generating code for the CPU would take a minute.
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        assert_nearly_equal(gradient(other, batches), gradient(plain, batches))
    assert graphs if "compile" in options else sum(kept[other]) < sum(kept[plain])
    assert other.model.state_dict().keys() == plain.model.state_dict().keys()


def test_attention_takes_the_fused_kernel_and_the_gradient_is_clipped(tiny_run, light_dataset):
    learner = learner_of(tiny_run, clip_norm=0.01)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        _, norm = learner.step(learner.prepare(list(ShardLoader(light_dataset.folder, "valid", 15)), 1), 1, 1e-3)
    clipped = torch.nn.utils.get_total_norm([parameter.grad for parameter in learner.model.parameters()])
    assert norm > 0.1 and clipped == pytest.approx(0.01, rel=1e-3)


def test_the_average_warms_up_and_is_what_enhancement_gets(tiny_run, light_dataset):
    decays = [average_decay(step, TrainerConfig()) for step in (1, 11, 591, 10**6)]
    assert decays == pytest.approx([0, 0.5, 1 - 1 / 60, 0.999])
    learner = learner_of(tiny_run)
    before = learner.average.backbone.output.weight.clone()
    learner.step(learner.prepare(list(ShardLoader(light_dataset.folder, "valid").head(1)), 31), 31, 0.1)
    torch.testing.assert_close(
        learner.average.backbone.output.weight, 0.75 * before + 0.25 * learner.model.backbone.output.weight
    )
    state, given = load_file(tiny_run / "state.safetensors"), load_checkpoint(tiny_run)[0].backbone.output.weight
    assert torch.equal(given, state["average.backbone.output.weight"])
    assert not torch.equal(given, state["model.backbone.output.weight"])


@pytest.mark.parametrize("accumulation", [1, 4])
def test_epochs_set_the_length(fit, light_dataset, tmp_path, monkeypatch, accumulation):
    seen, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda learner, batches, *rest: seen.append(batches) or step(learner, batches, *rest)
    )
    options = ["trainer.steps=null", "trainer.epochs=2", f"trainer.accumulation={accumulation}"]
    result = fit(light_dataset.folder, tmp_path, *options)
    loader = ShardLoader(light_dataset.folder, "train", 6, fields=[])
    assert [drawn.batch.keys for batches in seen for drawn in batches] == [batch.keys for batch in [*loader, *loader]]
    assert result.info.step == len(seen) and max(map(len, seen)) == accumulation


def test_the_schedule():
    settings = TrainerConfig(learning_rate=1, warmup_steps=2)
    assert [learning_rate(step, 6, settings) for step in range(1, 7)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_validation_is_fixed(fit, light_dataset, tmp_path):
    options = ["trainer.learning_rate=1e-20", "trainer.save_every=2", "model.backbone.dropout=0.5"]
    fit(light_dataset.folder, tmp_path, *options, "trainer.validation_batches=2", "trainer.previews=0")
    log = read_log(tmp_path)
    assert len({entry["loss"] for entry in log}) == 3 and len({entry["valid_loss"] for entry in log}) == 1


def test_the_best_model_is_kept(fit, light_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("noisemill.training.trainer.loop.learning_rate", lambda step, *_: 0.01 if step < 5 else 1)
    result = fit(light_dataset.folder, tmp_path, "trainer.save_every=2", "trainer.previews=0")
    best = min(read_log(tmp_path), key=lambda entry: entry["valid_loss"])
    model, info = load_checkpoint(tmp_path / "best.safetensors")
    assert info.step == best["step"] == result.best_step < load_checkpoint(tmp_path)[1].step
    score = Learner(model, info.config, torch.device("cpu")).score(model, ShardLoader(light_dataset.folder, "valid"))
    assert score["loss"] == pytest.approx(best["valid_loss"], rel=1e-5)


def test_tensorboard_gets_losses_speeds_pictures_and_audio(tiny_run):
    events = EventAccumulator(str(tiny_run / "tensorboard")).Reload()
    (entry,) = read_log(tiny_run)
    for tag in ("train/loss", "train/infonce", "valid/loss", "speed/frames_per_second", "speed/data_wait_share"):
        (event,) = events.Scalars(tag)
        assert event.value == pytest.approx(entry[re.sub("train/|speed/", "", tag).replace("/", "_")])
    assert 0 < entry["data_wait_share"] < 1
    assert [events.Images(tag)[0].height for tag in events.Tags()["images"]] == [300, 300]
    assert len({events.Audio(tag)[0].encoded_audio_string for tag in events.Tags()["audio"]}) == 6


@pytest.mark.parametrize("fault", ["loss", "update"])
def test_a_diverging_run_keeps_its_last_good_files(fit, light_dataset, tmp_path, monkeypatch, fault):
    good, loss_sums = {}, learner_module.loss_sums

    def rate(step, *_):
        if step == 4 and not good:
            good.update({path: path.read_bytes() for path in tmp_path.glob("*.safetensors")})
        return 1e30 if good and fault == "update" else 1e-3

    def spoiled(*arguments):
        is_spoiled = good and fault == "loss"
        return {name: total + (torch.inf if is_spoiled else 0) for name, total in loss_sums(*arguments).items()}

    monkeypatch.setattr("noisemill.training.trainer.loop.learning_rate", rate)
    monkeypatch.setattr(learner_module, "loss_sums", spoiled)
    with pytest.raises(UserError, match=r"stopped being finite at step 4, .* Step 2 is kept"):
        fit(light_dataset.folder, tmp_path, "trainer.save_every=2", "trainer.validation_batches=0")
    assert len(good) == 2 and all(path.read_bytes() == content for path, content in good.items())


def test_a_run_can_start_from_anothers_weights(tiny_run, light_dataset, tmp_path):
    def start(name, origin, *overrides, data=light_dataset.folder):
        config = load_config(tiny_run / "config.yaml", ["trainer.learning_rate=1e-12", "seed=5", *overrides])
        train(config, data, tmp_path / name, torch.device("cpu"), Progress(disable=True), init_from=origin)

    origin = also_train_on(shutil.copytree(tiny_run, tmp_path / "origin"), ("speaker", "old:heard"))
    with pytest.raises(UserError, match=r"recordings\.parquet is damaged, or is not the record"):
        start("tuned", origin / "best.safetensors")
    save_checkpoint(origin, *load_checkpoint(origin), "best.safetensors")
    with pytest.warns(UserWarning, match="is not ruled out"):
        start("tuned", origin / "best.safetensors", "model.backbone.dropout=0.1")
    torch.testing.assert_close(*(load_checkpoint(run)[0].state_dict() for run in (origin, tmp_path / "tuned")))
    assert trained_groups(tmp_path / "tuned") == {*trained_groups(tiny_run), ("speaker", "old:heard")}
    with pytest.raises(UserError, match="did not start from"):
        start("tuned", tiny_run, "model.backbone.dropout=0.1")
    with pytest.raises(UserError, match=r"its model\.mel\.scale is 2\S*, and this config's is 3"):
        start("other", origin, "model.mel.scale=3")
    data = shutil.copytree(light_dataset.folder, tmp_path / "data")
    rewrite_records(data, lambda description: description["encoders"]["speaker"].update(fingerprint="other"))
    with pytest.raises(UserError, match="another speaker encoder"):
        start("other", origin, data=data)


def test_a_config_that_needs_what_the_dataset_lacks(fit, build, tmp_path):
    speaker_only = {"semantic": None, "speaker": LIGHT_ENCODERS["speaker"]}
    dataset = build(embeddings=speaker_only, groups={"positives": 0}, splits={"fractions": {"train": 1}})
    data, run = dataset.folder, tmp_path / "run"
    for overrides, message in [
        ([], r"--set model\.semantic=null"),
        (["model.mel.sample_rate=24000"], "is at 16000 Hz"),
        (["model.semantic=null"], r"lacks positives.*--set model\.speaker\.infonce_weight=0"),
    ]:
        with pytest.raises(UserError, match=message):
            fit(data, run, *overrides)
    assert not run.exists()
    result = fit(data, run, "model.semantic=null", "model.speaker.infonce_weight=0")
    assert list(result.info.encoders) == ["speaker"] and result.best_step is None


@pytest.mark.parametrize(
    ("name", "embeddings", "losses"),
    [
        ("a", [], {"flow"}),
        ("b1", ["speaker"], {"flow"}),
        ("b2", ["speaker"], {"flow", "infonce"}),
        ("c", ["semantic"], {"flow"}),
    ],
)
def test_an_ablation_changes_only_its_branches(fit, light_dataset, tmp_path, name, embeddings, losses):
    config, full = load_config(f"ss-fmse-{name}"), load_config("ss-fmse")
    assert (
        replace(config, model=replace(config.model, semantic=full.model.semantic, speaker=full.model.speaker)) == full
    )
    result = fit(light_dataset.folder, tmp_path, "trainer.steps=1", "trainer.previews=0", name=f"ss-fmse-{name}")
    assert list(result.info.encoders) == embeddings and {"flow", "infonce"} & result.last_log.keys() == losses


def test_the_documented_loop_runs(light_dataset, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/loading.md").read_text()
    script = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    assert len([line for line in script.splitlines() if line]) <= 12
    (tmp_path / "data").mkdir()
    (tmp_path / "data/v1").symlink_to(light_dataset.folder)
    monkeypatch.chdir(tmp_path)
    exec(script, names := {})
    saved = torch.load("checkpoint.pt")
    assert saved["loader"]["epoch"] == 3 and names["loss"].isfinite()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.step=3", "trainer.step: unknown key. Did you mean steps?"),
        ("trainer.steps=0", "trainer.steps: should be greater than 0"),
        ("trainer.learning_rate=.nan", "trainer.learning_rate: should be a finite number"),
        ("model.backbone.width=100", "model.backbone: width (100) must be a multiple"),
        ("sampling.vocoder=hifigan", "sampling: vocoder must be one of"),
    ],
)
def test_a_config_mistake_names_its_key(override, message):
    with pytest.raises(UserError) as error:
        load_config("ss-fmse", [override])
    assert message in str(error.value)


def test_files_that_are_not_our_checkpoints(tiny_run, tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        load_checkpoint(tmp_path)
    path.write_bytes((tiny_run / path.name).read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_checkpoint(tmp_path)
    save_file({}, path, {"noisemill": '{"format_version": 99}'})
    with pytest.raises(UserError, match="format 99"):
        load_checkpoint(tmp_path)


def test_a_format_1_checkpoint_opens(tmp_path):
    mel = {"sample_rate": 16000, "n_fft": 1024, "hop": 256, "bands": 100, "level_dbfs": -25, "mean": -5, "scale": 2}
    backbone = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 48, "dropout": 0, "position_kernel": 3}
    speaker = {"width": 8, "infonce_weight": 0.1, "temperature": 0.1}
    trainer = {
        "epochs": 20, "steps": 6, "batch_seconds": 6, "learning_rate": 0.002, "warmup_steps": 2, "weight_decay": 0.01,
        "betas": [0.9, 0.98], "clip_norm": 1, "time_exponent": 4, "loader_workers": 0, "save_every": 1000,
        "validation_batches": 20,
    }  # fmt: skip
    header = {
        "format_version": 1,
        "config": {
            "seed": 0,
            "model": {"mel": mel, "backbone": backbone, "semantic": None, "speaker": speaker, "head": "residual"},
            "trainer": trainer,
            "augmentation": {"equalise_db": 4, "equalise_noise_db": 10},
            "sampling": {"steps": 32, "temperature": 0, "vocoder": "mel-gain"},
        },
        "encoders": {"speaker": {"width": 5}},
        "encoder_level_dbfs": [-35, -15],
        "longest_seconds": 12,
        "dataset_fingerprints": {},
        "step": 6,
        "total_steps": 6,
    }
    layers = {
        "project": (32, 208), "positions.0": (32, 2, 3), "positions.1": (32, 2, 3), "time.0": (32, 256),
        "time.2": (32, 32), "blocks.0.modulation": (192, 32), "blocks.0.qkv": (96, 32),
        "blocks.0.attention_output.0": (32, 32), "blocks.0.feed_forward.0": (48, 32),
        "blocks.0.feed_forward.3": (32, 48), "modulation": (64, 32), "output": (200, 32),
    }  # fmt: skip
    tensors = {"speaker.mean": torch.rand(5), "speaker.deviation": torch.rand(5)}
    tensors |= {"mel.filters": torch.rand(513, 100), "mel.window": torch.rand(1024)}
    for name, shape in {
        "speaker.linear": (8, 5),
        **{f"backbone.{name}": size for name, size in layers.items()},
    }.items():
        tensors |= {f"{name}.weight": torch.rand(shape), f"{name}.bias": torch.rand(shape[0])}
    save_file(tensors, tmp_path / "model.safetensors", {"noisemill": json.dumps(header)})
    model, info = load_checkpoint(tmp_path)
    torch.testing.assert_close(dict(model.state_dict()), tensors)
    assert info.step == 6
