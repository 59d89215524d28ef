import warnings

import pytest
import torch
from typer.main import get_command
from typer.testing import CliRunner

from noisemill.cli.main import app
from noisemill.common import devices
from noisemill.common.devices import DeviceRequest, choose_device
from noisemill.common.errors import UserError
from noisemill.pipeline.executor.ray_executor import Executor

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). Please update."


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def make(cards=2, is_built=True, warning=None, capability=(9, 0)):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return bool(cards and is_built and not warning)

        for name in ("nvidiactl", *(f"nvidia{number}" for number in range(cards))):
            (tmp_path / name).touch()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards * is_built)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

    return make


@pytest.mark.parametrize(
    ("asked", "gpus", "device"),
    [
        ((), 2, "cuda"),
        (("auto", 1), 1, "cuda"),
        (("cuda:1",), 1, "cuda:1"),
        (("cpu",), 0, "cpu"),
        ((None, 0), 0, "cpu"),
    ],
)
def test_usable_gpus_are_taken_as_asked(machine, asked, gpus, device):
    machine()
    request = DeviceRequest.parse(*asked)
    assert (request.gpus_here(), str(request.device_here())) == (gpus, device)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (("gpu",), "expected auto, cpu, cuda or cuda:N"),
        (("cpu", 1), "contradict"),
        (("cuda", 0), "contradict"),
        (("cuda:0", 2), "contradict"),
        (("cuda:2",), "--device cuda:2: torch sees 2"),
        ((None, 3), "--gpus 3: torch sees 2"),
    ],
)
def test_what_cannot_be_given_is_refused(machine, asked, message):
    machine()
    with pytest.raises(UserError, match=message):
        DeviceRequest.parse(*asked).gpus_here()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"warning": OLD_DRIVER}, r"too old \(found version 12020\)\)\. Update the NVIDIA driver"),
        ({"is_built": False}, "built without CUDA"),
        ({"capability": (7, 0)}, "needs compute capability 7.5, and GPU 0 has 7.0"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_no_reason_to_take_the_cpu(machine, fault, reason):
    machine(**fault)
    for name in (None, "auto", "cuda"):
        with pytest.raises(UserError, match=f"{reason}.* give --device cpu"):
            choose_device(name)
    with pytest.raises(UserError, match=reason):
        Executor(None, is_cluster=False).device  # noqa: B018
    assert choose_device("cpu") == torch.device("cpu")


def test_a_job_without_a_gpu_takes_the_cpu(machine, monkeypatch):
    machine(cards=0)
    assert choose_device(None) == torch.device("cpu")
    with pytest.raises(UserError, match="--device cuda: torch finds no GPU"):
        choose_device("cuda")
    machine(warning=OLD_DRIVER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(None) == torch.device("cpu")
    with pytest.raises(UserError, match="hides every GPU"):
        choose_device("cuda")


@pytest.mark.parametrize("name", ["build", "train", "enhance", "evaluate", "sweep", "demo"])
def test_every_command_that_runs_a_network_takes_the_options(name):
    assert {"device", "gpus"} <= {option.name for option in get_command(app).commands[name].params}


@pytest.mark.parametrize("option", ["--device cuda", "--gpus 1"])
@pytest.mark.parametrize(
    "command", ["build folders", "train ss-fmse --data x", "enhance x .", "evaluate --clean . --noisy .", "demo"]
)
def test_commands_refuse_a_gpu_that_is_not_there_before_they_write(machine, tmp_path, monkeypatch, command, option):
    machine(cards=0)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, f"{command} --out out {option}")
    assert f"{option}: torch finds no GPU" in str(result.exception)
    assert not (tmp_path / "out").exists()
