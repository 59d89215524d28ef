"""A command that fills a disk says which, and what is kept."""

import errno
import os
import shutil
import subprocess
import tempfile

import pytest

from noisemill import training
from noisemill.common.errors import UserError
from noisemill.common.files import locate, write_atomically
from noisemill.common.full_disks import explain_full_disk
from noisemill.training.trainer.learner import Learner
from support import voice, write

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, but=0):
    with (disk / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - but)


def test_the_disk_that_filled_is_named_even_if_it_is_not_the_outputs(tmp_path):
    for path, named in ((tmp_path / "a", tmp_path), (locate("memory://results/a"), tempfile.gettempdir())):
        with (
            pytest.raises(UserError, match=f"The disk of {named} is full"),
            explain_full_disk(path.parent, lambda: ""),
            write_atomically(path),
        ):
            raise OSError(*FULL.args)
    with pytest.raises(PermissionError), explain_full_disk(tmp_path, lambda: ""):
        raise OSError(errno.EACCES, "another fault")


@pytest.mark.slow
@pytest.mark.parametrize("log_every", [1, 100])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # TensorBoard's writer.
def test_a_run_keeps_its_last_save_and_continues(fit, light_dataset, disk, monkeypatch, log_every):
    def step(self, batches, number, rate, step=Learner.step):
        if number == 3:
            fill(disk)
        return step(self, batches, number, rate)

    run, settings = disk / "run", ["trainer.save_every=2", f"trainer.log_every={log_every}"]
    with monkeypatch.context() as patch, pytest.raises(UserError, match=rf"(?s){run}\S* is full.*Step 2 is kept"):
        patch.setattr(Learner, "step", step)
        fit(light_dataset.folder, run, *settings)
    (disk / "filler").unlink()
    fit(light_dataset.folder, run, *settings)
    assert training.info(run)["is_finished"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["enhance", "evaluate", "export", "report"])
def test_every_command_says_so_and_then_succeeds(command, tiny_run, light_dataset, disk, tmp_path, monkeypatch, name):
    arguments = {
        "enhance": [tiny_run, write(tmp_path / "a.wav", voice(3)), "--steps", 1],
        "evaluate": ["--data", light_dataset.folder, "--metrics", "si_sdr"],
    }.get(name, [light_dataset.folder])
    out = disk / ("page.html" if name == "report" else "out")
    monkeypatch.setattr("noisemill.common.out_folders.free_bytes", lambda _: None)  # As if it filled meanwhile.
    fill(disk, but=1 << 14)
    result = command(name, *arguments, "--out", out)
    assert result.returncode == 2 and f"The disk of {disk}" in result.stderr, result.stderr
    assert "Free some space" in result.stderr and "Errno" not in result.stderr
    (disk / "filler").unlink()
    assert (result := command(name, *arguments, "--out", out)).returncode == 0, result.stderr
