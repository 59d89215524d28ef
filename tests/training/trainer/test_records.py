import json
import random
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.training.trainer.checkpoint import RunInfo, load_checkpoint, read_header, read_tensors, write_tensors
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.job import Job
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.training_data import describe_run
from support import trained_groups


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def flipped(content, bit):
    (changed := bytearray(content))[bit // 8] ^= 1 << bit % 8
    return changed


def as_format_2(path, change=lambda header: None):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["noisemill"]) | {"format_version": 2}
    del header["header_sha256"], header["tensors_sha256"], header.get("info", header)["groups_sha256"]
    change(header)
    save_file(
        {name: tensor.clone() for name, tensor in load_file(path).items()}, path, {"noisemill": json.dumps(header)}
    )


def test_any_flipped_bit_of_a_checkpoint_is_damage(tmp_path):
    info = RunInfo(load_config("ss-fmse-a"), {}, (-35, -15), 12, {}, step=1, total_steps=1)
    write_tensors(path := tmp_path / "model.safetensors", {"weight": torch.arange(4.0)}, info)
    assert read_tensors(path, RunInfo)[0] == info
    content, rng = path.read_bytes(), random.Random(0)
    # Every bit of the version and the checksums, and one of each other byte.
    start = content.index(b"config")
    for bit in [*range(8 * start), *(8 * byte + rng.randrange(8) for byte in range(start, len(content)))]:
        path.write_bytes(flipped(content, bit))
        with pytest.raises(UserError, match="is damaged"):
            read_tensors(path, RunInfo)


@pytest.mark.parametrize("name", ["model.safetensors", "state.safetensors", "recordings.parquet", "config.yaml"])
def test_whatever_reads_a_runs_file_checks_it(fit, light_dataset, run, name):
    read = {
        "model.safetensors": lambda: load_checkpoint(run),
        "state.safetensors": lambda: fit(light_dataset.folder, run),
        "recordings.parquet": lambda: trained_groups(run / "best.safetensors"),
        "config.yaml": lambda: load_config(run / name),
    }[name]
    read()
    content = (run / name).read_bytes()
    for damaged in (flipped(content, 8 * (len(content) - 4)), content[: content.rindex(b"\n", 0, -1) + 1]):
        (run / name).write_bytes(damaged)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            read()


def test_a_config_that_extends_a_runs_checks_it(run, tmp_path):
    (heir := tmp_path / "heir.yaml").write_text("extends: run/config.yaml")
    path = run / "config.yaml"
    assert load_config(heir) == load_config(path)
    path.write_text(path.read_text().partition("trainer:")[0])
    with pytest.raises(UserError, match=r"config\.yaml is damaged"):
        load_config(heir)


def test_a_copy_of_a_runs_config_may_be_edited(run, tmp_path):
    (copy := tmp_path / "config.yaml").write_text((run / "config.yaml").read_text().replace("seed: 0", "seed: 4"))
    assert load_config(copy) == replace(load_config(run / "config.yaml"), seed=4)


def test_an_unfinished_run_of_format_2_continues_and_gains_checksums(fit, tiny_run, light_dataset, tmp_path):
    step = Learner.step
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "step", lambda learner, *rest: step(learner, *rest) if not saved() else 1 / 0)
        saved = (tmp_path / "model.safetensors").exists
        fit(light_dataset.folder, tmp_path, "trainer.save_every=3")
    for name in ("model", "best"):
        as_format_2(tmp_path / f"{name}.safetensors")
    as_format_2(tmp_path / "state.safetensors", lambda header: header.update(init_from="elsewhere"))
    (tmp_path / "recordings.parquet").unlink()
    (tmp_path / "splits.csv").write_bytes(light_dataset.read_record("splits.csv") + b"speaker,earlier:heard,train\n")
    assert load_checkpoint(tmp_path)[1].step == 3
    fit(light_dataset.folder, tmp_path)
    torch.testing.assert_close(
        *(load_file(folder / "state.safetensors") for folder in (tmp_path, tiny_run)), rtol=0, atol=0
    )
    assert load_checkpoint(tmp_path)[1].groups_sha256
    assert trained_groups(tmp_path) == {*trained_groups(tiny_run), ("speaker", "earlier:heard")}


def cropped_as_in_format_2(header):
    config = header.get("info", header)["config"]
    del config["data"]
    config["augmentation"]["crop_seconds"] = 0.5


def test_format_2_never_cropped_for_a_semantic_model(run):
    as_format_2(run / "model.safetensors", cropped_as_in_format_2)
    info = load_checkpoint(run)[1]
    assert info.config.data.crop_seconds is None and info.window_seconds == info.longest_seconds > 1


def test_a_cropping_run_of_format_2_continues_from_the_start_of_its_epoch(fit, remixable, tmp_path):
    keys, step = (
        ["model.semantic=null", "model.speaker=null", "trainer.save_every=3", "trainer.previews=0"],
        Learner.step,
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Learner, "step", lambda learner, drawn, number, rate: step(learner, drawn, number, rate / (number < 4))
        )
        fit(remixable.folder, tmp_path, *keys)
    for name in ("model", "state"):
        as_format_2(tmp_path / f"{name}.safetensors", cropped_as_in_format_2)
    assert load_checkpoint(tmp_path)[1].window_seconds == 0.5
    assert fit(remixable.folder, tmp_path, *keys, "augmentation.crop_seconds=0.5").info.step == 6


def test_a_checkpoint_knows_only_the_levels_of_training(light_dataset, tmp_path):
    dataset, index = Dataset(light_dataset.folder), light_dataset.index

    def with_a_loud_test_split(split=None, columns=None):
        rows = index(split).to_pylist()
        rows = [row | {"level_dbfs": -1.0} if row["split"] == "test" else row for row in rows]
        return type(index()).from_pylist(rows).select(columns)

    dataset.index = with_a_loud_test_split
    levels = index("train")["level_dbfs"].to_pylist()
    info = describe_run(Job(load_config("ss-fmse"), dataset.folder, tmp_path), dataset)
    assert info.encoder_level_dbfs == pytest.approx((min(levels), max(levels)))


@pytest.mark.parametrize(
    "key",
    [
        *(f"model.backbone.{key}" for key in ("layers", "width", "heads", "feed_forward", "position_kernel")),
        *(f"model.mel.{key}" for key in ("sample_rate", "n_fft", "hop", "bands")),
        *(f"model.{part}.width" for part in ("semantic", "speaker", "harmonic")),
        *(f"trainer.{key}" for key in ("epochs", "batch_seconds", "accumulation", "loader_workers", "previews")),
        *("model.floor_reach", "model.backbone.attention_reach", "sampling.steps"),
    ],
)
def test_every_size_has_a_limit(key):
    with pytest.raises(UserError, match=rf"{key.rpartition('.')[2]}(: should be less than| must be between)"):
        load_config("combined", [f"{key}=1000000"])


def test_sizes_that_are_too_large_together():
    with pytest.raises(UserError, match="the limit is 10,000,000,000"):
        load_config("ss-fmse", ["model.backbone.layers=200", "model.backbone.width=8192"])


def test_a_header_cannot_ask_for_more_memory_than_its_file_fills(run, tiny_run):
    path = run / "model.safetensors"
    as_format_2(path, lambda header: header["config"]["model"]["backbone"].update(layers=1000000))
    with pytest.raises(UserError, match=r"config\.model\.backbone\.layers: .* less than or equal to 256"):
        read_header(path, RunInfo)
    shutil.copy(tiny_run / path.name, path)
    as_format_2(path, lambda header: header["encoders"]["speaker"].update(width=10**12))
    with pytest.raises(UserError, match="width must be between"):
        read_header(path, RunInfo)
    shutil.copy(tiny_run / path.name, path)
    as_format_2(path, lambda header: header["config"]["model"]["backbone"].update(layers=2, width=16384))
    with torch.profiler.profile(profile_memory=True) as profile, pytest.raises(UserError, match="damaged"):
        load_checkpoint(run)
    assert max(event.cpu_memory_usage for event in profile.events()) < 10**7
