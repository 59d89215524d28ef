"""Times every command on a small dataset, and those that read an index on two made-up versions of a large one.

    python benchmarks/command_speed.py

The small dataset has two minutes of generated speech and no embeddings. The large one adds a million samples without
audio, each from a file of its own, and 65,000 noises. Its second version has a fifth more noises, and swaps one
speaker in a hundred. Each command runs in a new process. The exit status is 1 if a limit is passed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import yaml
from made_up_corpus import write_corpus
from made_up_index import grow

from noisemill.cli.main import COMMANDS

COMMAND = str(Path(sys.executable).with_name("noisemill"))
HELP_S, INFO_S, DIFF_S = 0.3, 1, 30
QUICK_RUNS = 3  # A command with a limit of a second or less counts by its median.
TINY = {"model.semantic": "null", "model.speaker": "null", "model.backbone.layers": "1", "sampling.steps": "2"}
TINY |= {"trainer.steps": "4", "trainer.warmup_steps": "1", "trainer.previews": "0", "trainer.validation_batches": "1"}
SWEEP = {
    "systems": {"one": "ss-fmse-small"},
    "set": {key: yaml.safe_load(value) for key, value in TINY.items()},
    "seeds": [0],
    "scoring": {"metrics": ["si_sdr"]},
}


class Timed(NamedTuple):
    words: str
    limit_s: float | None = None


def small_commands(with_demo: bool) -> Iterator[Timed]:
    tiny = " ".join(f"--set {key}={value}" for key, value in TINY.items())
    yield from (Timed("--help", HELP_S), Timed("--version", HELP_S), Timed("schema"), Timed("download"))
    yield from map(Timed, ("plan recipe.yaml", "build recipe.yaml --out small"))
    yield Timed("build recipe.yaml --out next --reuse small --set mix.snr_db=5")
    yield from (Timed("info small", INFO_S), Timed("diff small next", DIFF_S))
    yield from map(Timed, ("audit small", "report small", "export small --out files"))
    yield Timed(f"train ss-fmse-small --data small --out run {tiny}")
    yield Timed("info run", INFO_S)
    yield Timed("enhance run corpus/speech/0/0.flac --out enhanced")
    yield Timed("evaluate run --data small --out scores --metrics si_sdr")
    yield Timed("sweep sweep.yaml --data small --out swept")
    # In full it trains for minutes, and it fetches its voices.
    yield Timed("demo --steps 4" if with_demo else "demo --help")


def large_commands() -> Iterator[Timed]:
    yield from (Timed("info large", INFO_S), Timed("diff large large-next", DIFF_S))
    yield from map(Timed, ("export large --out chosen --where source='speech'", "report large"))
    yield Timed("plan recipe.yaml --reuse large")


def run(words: str) -> tuple[float, float]:
    """Seconds, and those of CPU, which may leave out Ray's processes."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([COMMAND, *words.split()], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"noisemill {words} failed:\n{output.read().decode()}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime


def report(command: Timed) -> bool:
    words, limit_s = command
    count = QUICK_RUNS if limit_s and limit_s <= 1 else 1
    seconds, cpu_s = sorted(run(words) for _ in range(count))[count // 2]
    is_met = limit_s is None or seconds < limit_s
    verdict = "" if limit_s is None else f"limit {limit_s:g} s, {'met' if is_met else 'MISSED'}"
    print(f"{words.partition(' --set')[0]:<56}{seconds:7.2f} s{cpu_s:7.2f} s of CPU  {verdict}")
    return is_met


def write_large(samples: int) -> None:
    noises, swapped = round(0.065 * samples), samples // 100
    grow(Path("small"), Path("large"), range(samples), range(noises))
    grow(Path("small"), Path("large-next"), range(swapped, samples + swapped), range(round(1.2 * noises)), 1 / 6)


def measure(samples: int, with_demo: bool) -> bool:
    small = list(small_commands(with_demo))
    names = {module.__name__.rpartition(".")[2] for module in COMMANDS}
    assert names <= {command.words.split()[0] for command in small}, "a command is not timed"
    recipe = write_corpus(Path("corpus").absolute(), 120, {"semantic": None, "speaker": None})
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe.model_dump(mode="json")))
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    results = list(map(report, small))
    write_large(samples)
    print(f"With {samples:,} more samples:")
    return all([*results, *map(report, large_commands())])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--demo", action="store_true", help="Also run a demo of four steps.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        is_met = measure(arguments.samples, arguments.demo)
    sys.exit(not is_met)
