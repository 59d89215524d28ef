import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu.py"


def run(tmp_path, *arguments):
    command = [sys.executable, SCRIPT, "--tiny", "--json", tmp_path / "gpu.json", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    return result, json.loads((tmp_path / "gpu.json").read_text())["rows"]


@pytest.mark.slow
def test_every_row_runs_on_a_cpu_and_agrees_with_its_baseline(tmp_path):
    names = ["qwen2-audio", "build", "small-step", "large-step", "enhance", "best-step", "best-enhance"]
    names += ["encoder-opt-ins"]
    result, rows = run(tmp_path, *names, "--seconds", "3000")
    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(names, "ok"), result.stderr
    assert result.returncode == 0 and all(f"\n{name}: " in result.stdout for name in names)
    assert rows["build"]["audio_s"] > 30 and rows["encoder-opt-ins"]["uint8"]["repeats"]


@pytest.mark.slow
def test_a_row_whose_library_is_missing_fails_alone(tmp_path, monkeypatch):
    (tmp_path / "av.py").write_text("raise ModuleNotFoundError('No module named av')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    _, rows = run(tmp_path, "best-enhance", "qwen2-audio")
    assert "No module named av" in rows["best-enhance"]["error"] and rows["qwen2-audio"]["verdict"] == "ok"


@pytest.mark.slow
def test_a_row_that_fails_is_recorded_and_the_next_is_tried(tmp_path):
    result, rows = run(tmp_path, "enhance", "build", "--seconds", "0.01")
    assert result.returncode == 1 and list(rows) == ["enhance", "build"]
    assert all(row["verdict"] == "failed" and "was stopped" in row["error"] for row in rows.values())
