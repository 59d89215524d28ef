import os
import subprocess
import sys

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.executor import embedded_ray

TASK = """
from noisemill.pipeline.executor.embedded_ray import embedded_ray
with embedded_ray(1):
    import ray
    print(ray.get(ray.remote(lambda: 6 * 7).remote()), ray._private.worker._global_node.get_temp_dir_path())
"""


@pytest.mark.slow
def test_ray_starts_under_a_long_tmpdir_and_keeps_its_files_there(tmp_path):
    (scratch := tmp_path / ("slurm-job-" + "0" * 60)).mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "RAY_TMPDIR"} | {"TMPDIR": str(scratch)}
    result = subprocess.run([sys.executable, "-c", TASK], env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    answer, link = result.stdout.split()
    assert answer == "42" and not os.path.lexists(os.path.dirname(link))
    assert list(scratch.glob("ray/session_*/logs/raylet.out"))


def test_a_long_tmpdir_with_no_short_folder_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("0" * 60)))
    monkeypatch.setattr(embedded_ray, "SHORT_FOLDERS", (str(tmp_path / "absent"),))
    with pytest.raises(UserError, match="Set RAY_TMPDIR"), embedded_ray.embedded_ray(1):
        pass
