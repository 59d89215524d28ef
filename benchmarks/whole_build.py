"""The whole `noisemill build` command, with two workers and no embeddings, against its baselines in the same run.

    python benchmarks/whole_build.py AUDIO [--hours 30] [--rows first reuse remix files tars] [--scratch DIR]

    first   A first build from 16 kHz FLAC                  against plain_script.py, on two processes
    reuse   A new seed, with --reuse                        against the same
    remix   A new seed for a remixable dataset of 48 kHz    against the same, resampling
    files   A first build from a bucket of small files      against `first`
    tars    A first build from a bucket of tars             against `first`

AUDIO holds speech/SPEAKER/ and noise/, from which the corpora are made. DIR keeps them for the next run. The bucket
is on loopback, and each request waits 30 ms. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from plain_corpus import RATE, ROLES
from reuse_speed import BUILD
from slow_bucket import BUCKET, slow_bucket
from varied_corpus import write_tars, write_varied_corpus

TARGETS = {"first": 0.6, "reuse": 1.1, "remix": 2.0, "files": 0.8, "tars": 0.8}
WORKERS, HIGH_RATE = 2, 48000
# A build that left out more of its baseline's speech would be quick for the wrong reason.
LEAST_SHARE = 0.95
STAGE_LINE = re.compile(r"[\d-]+ [\d:]+ (.+?): ")
OVERLAPPING = re.compile("Writing (train|valid|test|the manifests)")


class Run(NamedTuple):
    elapsed_s: float
    audio_s: float


def timed_script(corpus: Path, out: Path) -> Run:
    out.mkdir()
    command: list[str | Path] = [sys.executable, Path(__file__).with_name("plain_script.py"), corpus, out, str(WORKERS)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    started, cpu_s = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    audio_s = float(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout)
    run = Run(time.perf_counter() - started, audio_s)
    show(f"The script, from {corpus.name}", run, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s)
    shutil.rmtree(out)
    return run


def timed_command(name: str, *arguments: object, environment: Mapping[str, str] = {}) -> Run:
    """A stage lasts from its first line in the log until the next stage's."""
    starts, log = {"Starting": (time.perf_counter(), 0.0)}, []
    cpu_s: dict[int, float] = {}  # By process. Ray's are killed, so the system's totals lack them.
    command = [*BUILD, "--workers", str(WORKERS), *map(str, arguments)]
    with (
        tempfile.TemporaryFile() as summary,
        psutil.Popen(command, stdout=summary, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as build,
    ):
        for line in build.stderr:
            log.append(line)
            with suppress(psutil.NoSuchProcess):
                for process in (build, *build.children(recursive=True)):
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
            if stage := STAGE_LINE.match(line):
                label = OVERLAPPING.sub("Writing the shards and the manifests", stage[1])
                starts.setdefault(label, (time.perf_counter(), sum(cpu_s.values())))
        if build.wait():
            sys.exit(f"{name} failed:\n{''.join(log)}")
        marks = [*starts.values(), (time.perf_counter(), sum(cpu_s.values()))]
        summary.seek(0)
        run = Run(marks[-1][0] - marks[0][0], sum(split["seconds"] for split in json.load(summary)["splits"].values()))
    show(name, run, marks[-1][1])
    for label, start, end in zip(starts, marks, marks[1:], strict=False):
        print(f"  {label:46}{end[0] - start[0]:8.1f}{end[1] - start[1]:8.1f}", flush=True)
    return run


def show(name: str, run: Run, cpu_s: float) -> None:
    print(f"{name:48}{run.elapsed_s:8.1f}{cpu_s:8.1f}{run.audio_s / 3600:8.2f}", flush=True)


class Runs:
    """Each is made once, when a row first needs it."""

    def __init__(self, audio: Path, hours: float, scratch: Path, work: Path) -> None:
        self.audio, self.hours, self.scratch, self.work = audio, hours, scratch, work

    def made(self, name: str, write: Callable[[Path], None]) -> Path:
        if not (folder := self.scratch / f"{self.hours:g}h-{name}").exists():
            write(self.work / name)
            (self.work / name).rename(folder)
        return folder

    def corpus(self, rate: int) -> Path:
        return self.made(f"{rate // 1000}kHz", partial(write_varied_corpus, self.audio, hours=self.hours, rate=rate))

    def build(self, name: str, out: str, recipe: dict[str, Any], *options: object, **environment: str) -> Run:
        (path := self.work / f"{out}.yaml").write_text(json.dumps(recipe))
        os.sync()  # Or this run would pay for what was written before it.
        return timed_command(name, path, "--out", self.work / out, *options, environment=environment)

    def script(self, rate: int) -> Run:
        corpus = self.corpus(rate)
        os.sync()
        return timed_script(corpus, self.work / "script")

    @cached_property
    def plain_script(self) -> Run:
        return self.script(RATE)

    @cached_property
    def first(self) -> Run:
        return self.build("A first build", "first", recipe_of(self.corpus(RATE)))

    def row(self, row: str) -> tuple[Run, Run]:
        """Ours, and its baseline."""
        if row == "first":
            return self.first, self.plain_script
        if row == "reuse":
            _, recipe = self.first, recipe_of(self.corpus(RATE), seed=1)
            return self.build("A new seed", row, recipe, "--reuse", self.work / "first"), self.plain_script
        if row == "remix":
            recipe = recipe_of(self.corpus(HIGH_RATE), shards={"remixable": True})
            self.build("A first remixable build, which has no target", "stored", recipe)
            run = self.build("A new seed, remixable", row, recipe | {"seed": 1}, "--reuse", self.work / "stored")
            shutil.rmtree(self.work / "stored")
            return run, self.script(HIGH_RATE)
        recipe = recipe_of(f"s3://{BUCKET}/{self.corpus(RATE).name}")
        if row == "tars":
            tars = self.made("tars", partial(write_tars, self.corpus(RATE) / "speech"))
            path = f"s3://{BUCKET}/{tars.name}/*.tar"
            recipe["sources"][0] |= {"corpus": "webdataset", "path": path, "columns": {"speaker": "speaker_id"}}
        with slow_bucket(self.scratch) as environment:
            return self.build(f"A first build from a bucket of {row}", row, recipe, **environment), self.first


def recipe_of(root: Path | str, **keys: Any) -> dict[str, Any]:
    sources = [{"name": role, "role": role, "corpus": "folder", "path": f"{root}/{role}"} for role in ROLES]
    return {"sources": sources, "embeddings": {"semantic": None, "speaker": None}, **keys}


def measure(runs: Runs, rows: list[str]) -> bool:
    print(f"{'':48}{'Seconds':>8}{'CPU':>8}{'Hours':>8}")
    results, holds = {}, True
    for row in dict.fromkeys(rows):
        results[row] = runs.row(row)
        if row != "first":
            shutil.rmtree(runs.work / row)
    for row, (ours, baseline) in results.items():
        ratio, share = baseline.elapsed_s / ours.elapsed_s, ours.audio_s / baseline.audio_s
        is_met = ratio >= TARGETS[row] and share >= LEAST_SHARE
        verdict = "met" if is_met else "MISSED"
        print(f"{row:6}{ratio:5.2f}x (target {TARGETS[row]:g}x), with {share:.1%} of the speech: {verdict}")
        holds &= is_met
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", metavar="AUDIO", type=Path)
    parser.add_argument("--hours", type=float, default=30)
    parser.add_argument("--rows", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--scratch", metavar="DIR", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := (arguments.scratch or Path(temporary)).resolve()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as work:
            sys.exit(not measure(Runs(arguments.audio, arguments.hours, scratch, Path(work)), arguments.rows))
