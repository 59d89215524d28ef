"""Runs an exported model in a Python that has NumPy, onnxruntime and nothing else."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

PROGRAM = """
import importlib.util, os, sys, time
folder, model, threads, repeats = sys.argv[1:]
sys.path.append(folder)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("onnx")
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
results, seconds = [], []
for audio in numpy.load(f"{folder}/clips.npz").values():
    times = []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        (result,) = session.run(["enhanced"], {"audio": audio})
        times.append(time.perf_counter() - start)
    results.append(result)
    seconds.append(min(times))
numpy.savez(f"{folder}/results.npz", seconds, *results)
"""


def run_bare(
    model: Path, clips: Sequence[np.ndarray], threads: int = 1, repeats: int = 1
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each clip's result, and the least seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("numpy", "onnxruntime"):
            spec = find_spec(name)
            assert spec and spec.origin
            for path in Path(spec.origin).parents[1].glob(f"{name}*"):
                Path(folder, path.name).symlink_to(path)
        np.savez(Path(folder, "clips.npz"), *clips)
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", PROGRAM, folder, model, str(threads), str(repeats)], check=True
        )
        with np.load(Path(folder, "results.npz")) as arrays:
            seconds, *results = arrays.values()
    return results, seconds
