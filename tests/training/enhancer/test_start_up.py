import subprocess
import sys

import pytest

from support import voice, write

# Each costs a good share of the time that a folder of short files takes.
SLOW_IMPORTS = {"transformers", "torch._dynamo", "ray", "lhotse", "librosa", "scipy.signal", "matplotlib"}


@pytest.mark.slow
def test_a_model_without_encoders_enhances_without_the_slow_imports(format_1_run, tmp_path):
    code = "import sys; from noisemill.cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    words = ["enhance", format_1_run, write(tmp_path / "a.wav", voice(1)), "--out", tmp_path / "out", "--device", "cpu"]
    result = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert "Enhanced 1 file" in result.stdout, result.stderr
    assert not SLOW_IMPORTS.intersection(result.stdout.split())
