"""Measures embedding, building, training and enhancing on one GPU, with random weights at full size.

    python benchmarks/gpu.py [ROW ...] [--json FILE]
    python benchmarks/gpu.py --tiny        # the same code with narrow networks, on a CPU

It needs noisemill's dependencies, but neither noisemill installed nor a network, and 30 GB of temporary files. Each row
runs in a process of its own, is printed and saved as it ends, and is stopped if it would leave the others no time. The
exit status is 1 if a row fails, disagrees with its baseline or misses its target. --tiny has no targets.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import checkout  # noqa: F401
import psutil
import torch

from noisemill.common.devices import choose_device
from noisemill.common.errors import UserError

# A module, its function and any first arguments. A row imports only its own, so a missing library stops no other.
ROWS: dict[str, tuple[Any, ...]] = {
    "qwen2-audio": ("encoder_rows", "qwen2_audio"),
    "build": ("build_row", "build"),
    "small-step": ("training_rows", "step_speed", "ss-fmse", 2048),
    "large-step": ("training_rows", "large_step"),
    "enhance": ("enhancement_rows", "enhance", "ss-fmse"),
    "best-step": ("training_rows", "step_speed", "best", 4000),
    "best-enhance": ("enhancement_rows", "enhance", "best"),
    "encoder-opt-ins": ("encoder_rows", "encoder_options"),
}
USUAL_ROWS = list(ROWS)[:-1]
TOTAL_SECONDS, SECONDS_KEPT_FOR_A_ROW = 1200, 60
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "ORT_DISABLE_TELEMETRY": "1"}


def measure(name: str, device: torch.device, tiny: bool, scratch: Path) -> None:
    """In the row's own process."""
    module, function, *arguments = ROWS[name]
    try:
        figures = getattr(import_module(module), function)(*arguments, device, tiny, scratch)
    except Exception as error:
        traceback.print_exc()
        figures = {"error": f"{type(error).__name__}: {error}"}
    (scratch / f"{name}.json").write_text(json.dumps(figures, default=lambda scalar: scalar.item()))


def run_row(name: str, device: torch.device, tiny: bool, scratch: Path, most_seconds: float) -> dict[str, Any]:
    """A fault on a GPU spoils its whole process, and so does memory that is never given back."""
    command = [sys.executable, __file__, name, f"--device={device}", f"--scratch={scratch}", *["--tiny"] * tiny]
    with subprocess.Popen(command, env=os.environ | OFFLINE) as process:
        try:
            process.wait(most_seconds)
        except subprocess.TimeoutExpired:
            for member in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            return {"error": f"It was stopped after {most_seconds:.0f} s. Run it alone, or raise --seconds."}
    if not (result := scratch / f"{name}.json").exists():
        return {"error": f"Its process ended with the status {process.returncode}."}
    return json.loads(result.read_bytes())


def verdict(figures: dict[str, Any], tiny: bool) -> str:
    if "error" in figures:
        return "failed"
    if not figures.get("agrees", True):
        return "disagrees"
    return "ok" if tiny or figures.get("meets_target", True) else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all but the last")
    parser.add_argument("--tiny", action="store_true", help="narrow networks and little audio")
    parser.add_argument("--device", help="cuda:0, or with --tiny cpu, unless given")
    parser.add_argument("--json", type=Path, default=Path("gpu.json"), help="where to write the figures")
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="for all the rows together")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names, tiny = list(dict.fromkeys(arguments.rows or USUAL_ROWS)), arguments.tiny
    if unknown := set(names) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}. The rows are {', '.join(ROWS)}.")
    try:
        device = choose_device(arguments.device or ("cpu" if tiny else "cuda:0"))
    except UserError as error:
        parser.error(f"{error}\nTo try the benchmark without a GPU, add --tiny.")
    if arguments.scratch:
        return measure(names[0], device, tiny, arguments.scratch)

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    versions = {name: version(name) for name in ("noisemill", "torch", "transformers")}
    rows: dict[str, dict[str, Any]] = {}
    report = {"device": hardware, "cpus": psutil.cpu_count(), "versions": versions, "tiny": tiny, "rows": rows}
    arguments.json.write_text(json.dumps(report))  # A path that cannot be written shows before any work.
    print(f"{hardware}, {versions}", flush=True)
    deadline = time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as scratch:
        for number, name in enumerate(names):
            left_s, later = deadline - (started := time.monotonic()), len(names) - number - 1
            most_seconds = max(left_s - later * SECONDS_KEPT_FOR_A_ROW, left_s / (later + 1))
            figures = run_row(name, device, tiny, Path(scratch), most_seconds)
            rows[name] = {"verdict": verdict(figures, tiny), "row_seconds": time.monotonic() - started, **figures}
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
            rounded = json.loads(json.dumps(rows[name]), parse_float=lambda text: float(f"{float(text):.4g}"))
            print(f"{name}: {json.dumps(rounded)}", flush=True)
    sys.exit(any(row["verdict"] != "ok" for row in rows.values()))


if __name__ == "__main__":
    main()
