"""Times Qwen2-Audio and CAM++ on one CPU core beside their libraries' own passes, and checks that the outputs agree.

    python benchmarks/encoder_speed.py [--only qwen2-audio|campplus]

The weights are random, and Qwen2-Audio has its real widths and 2 + 2 layers. The exit status is 1 if outputs differ or
a target is missed. gpu.py measures a GPU.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import checkout  # noqa: F401
import numpy as np
import torch
from random_checkpoints import RATE, make_clips, write_campplus, write_qwen2_audio
from stock_encoders import (
    CAMPPLUS_TOLERANCE,
    QWEN_TOLERANCE,
    Clips,
    Encode,
    largest_error,
    stock_campplus,
    stock_qwen2_audio,
)

from noisemill.pipeline.encoders.campplus import CampPlus
from noisemill.pipeline.encoders.qwen2_audio import Qwen2Audio

CPU = torch.device("cpu")
QWEN_TARGETS, CAMPPLUS_TARGET = {3: 3.5, 10: 1.8}, 1.7  # Qwen2-Audio's are by a clip's seconds.
CLIPS_PER_SAMPLE = 4  # The anchor, two positives and the clean speech.


def timed(name: str, encode: Encode, clips: Clips) -> tuple[float, list[np.ndarray]]:
    started = time.process_time()
    outputs = encode(clips)
    seconds = time.process_time() - started
    print(f"{name:52}{seconds:8.2f} s{sum(map(len, clips)) / RATE / seconds:10.2f}x real time", flush=True)
    return seconds, outputs


def compare(name: str, ours: Encode, stock: Encode, clips: Clips, tolerance: float, target: float = 0) -> bool:
    (stock_s, expected), (ours_s, outputs) = timed(f"{name}, stock", stock, clips), timed(f"{name}, ours", ours, clips)
    error, ratio = largest_error(outputs, expected), stock_s / ours_s
    holds = error <= tolerance and ratio >= target
    wanted = f", target {target:g}x" if target else ""
    verdict = "holds" if holds else "FAILS"
    print(f"  {ratio:.2f}x{wanted}; largest relative error {error:.1e}, limit {tolerance:g}: {verdict}")
    return holds


def qwen2_audio(scratch: Path) -> list[bool]:
    folder = write_qwen2_audio(scratch, False, CPU, layers=2)
    ours, results = Qwen2Audio(str(folder)), []
    ours(make_clips([1]))
    # Where bfloat16 is emulated, stock is faster in float32, at twice the memory.
    for dtype in (torch.bfloat16, torch.float32):
        stock = stock_qwen2_audio(folder, CPU, dtype)
        for seconds, target in QWEN_TARGETS.items():
            # One clip, since stock takes long: ours gains nothing from batching here.
            name, wanted = f"Qwen2-Audio, {seconds} s, against {dtype}", target * (dtype == torch.bfloat16)
            results.append(compare(name, ours, stock, make_clips([seconds]), QWEN_TOLERANCE, wanted))
    return results


def campplus(scratch: Path) -> list[bool]:
    folder = write_campplus(scratch, False)
    ours, stock = CampPlus(str(folder)), stock_campplus(folder, CPU)
    durations = np.random.default_rng(0).uniform(2, 12, (2, 16)).repeat(CLIPS_PER_SAMPLE, axis=1).tolist()
    warm_up, clips = (make_clips(seconds, seed) for seed, seconds in enumerate(durations))
    ours(warm_up), stock(warm_up[:CLIPS_PER_SAMPLE])
    return [compare("CAM++", ours, stock, clips, CAMPPLUS_TOLERANCE["cpu"], CAMPPLUS_TARGET)]


def main() -> None:
    rows = {"qwen2-audio": qwen2_audio, "campplus": campplus}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=list(rows))
    only = parser.parse_args().only
    torch.set_num_threads(1)  # As a build's encoders have, all but Qwen2-Audio on a CPU.
    print(f"One {torch.backends.cpu.get_cpu_capability()} core, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        results = [holds for name in ([only] if only else rows) for holds in rows[name](Path(scratch))]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
