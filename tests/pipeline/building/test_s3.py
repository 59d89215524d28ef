"""Against moto's S3 server on loopback."""

import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from noisemill.common import locks
from noisemill.common.errors import UserError
from noisemill.common.files import list_files, locate
from noisemill.pipeline import info
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.output.locks import lock_folder
from noisemill.pipeline.dataset.folder import Dataset
from support import file_bytes, map_here, noisemill, write_recipe


@pytest.mark.slow
def test_a_build_to_s3_equals_the_local_one(light_dataset, url):
    result = noisemill("build", light_dataset.folder.parent / "recipe.yaml", "--out", url)
    assert result.returncode == 0, result.stderr
    folder, local = locate(url), file_bytes(light_dataset.folder)
    assert list_files(folder).keys() == local.keys()
    assert [name for name in local if (folder / name).read_bytes() != local[name]] == []
    assert audit_datasets([Dataset(url)], map_here).is_sound
    (folder / "valid/valid-000000.tar").unlink()
    assert "valid-000000.tar: is missing" in str(audit_datasets([Dataset(url)], map_here).problems[0])


def test_a_live_build_keeps_others_out_and_a_dead_one_does_not(url, monkeypatch):
    folder = locate(url)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    with ExitStack() as held:
        with monkeypatch.context() as patient:
            patient.setattr(locks, "MISSED_BEATS", 600)
            with lock_folder(folder), pytest.raises(UserError, match="Another build is writing"):
                held.enter_context(lock_folder(folder))
        assert list_files(folder) == {}

        with monkeypatch.context() as frozen:
            frozen.setattr(locks, "HEARTBEAT_SECONDS", 1000)
            check_first = held.enter_context(lock_folder(folder))
        check_first()
        held.enter_context(lock_folder(folder))()
        with pytest.raises(UserError, match="has taken over"):
            check_first()


def test_a_missing_s3fs_names_its_install_command(s3_server):
    hide = "import sys; sys.modules['s3fs'] = None"
    code = f"{hide}; from noisemill.common.files import locate; locate('s3://bucket/v1')"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "UserError: Cannot reach s3://bucket/v1: s3fs is not installed" in errors and '".[s3]"' in errors


@pytest.mark.slow
def test_a_build_that_fails_at_a_url_leaves_its_log_there_until_it_finishes(corpus, url, tmp_path, monkeypatch):
    root = shutil.copytree(corpus, tmp_path / "audio")
    for path in root.glob("noise/*/a.wav"):
        path.write_bytes(b"")
    recipe = write_recipe(tmp_path / "recipe.yaml", root)
    assert f"The traceback is in {url}/errors.log" in noisemill("build", recipe, "--out", url, "--workers", 1).stderr
    summary = info(url)
    assert not summary["is_alive"] and "noise has no usable audio" in summary["last_error"]["message"]
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "MISSED_BEATS", 600)
    with lock_folder(locate(url)):
        assert info(url)["is_alive"]
    shutil.copytree(corpus, root, dirs_exist_ok=True)
    assert noisemill("build", recipe, "--out", url, "--workers", 1).returncode == 0
    assert not [name for name in list_files(locate(url)) if name == "errors.log" or name.startswith(".noisemill")]
