import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


class Launched(subprocess.Popen):
    """A `noisemill train` in a process group of its own."""

    def __init__(self, config, data, run, *arguments, launcher=()):
        self.run, self.output = run, run.with_suffix(".txt")
        command = [Path(sys.executable).with_name("noisemill"), "train", config, "--data", data, "--out", run]
        with self.output.open("w") as file:
            super().__init__(
                list(map(str, [*launcher, *command, "--device", "cpu", *arguments])),
                stdout=file,
                stderr=file,
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"} if launcher else None,
                start_new_session=True,
            )

    def wait_for_step(self, step):
        log, deadline = self.run / "log.jsonl", time.monotonic() + 400
        while not (log.exists() and any(json.loads(line)["step"] >= step for line in log.read_text().split("\n")[:-1])):
            assert self.poll() is None and time.monotonic() < deadline, self.output.read_text()
            time.sleep(0.01)

    def ends_with(self, status):
        assert self.wait(400) == status, self.output.read_text()
        return self.output.read_text()


@pytest.fixture
def launch():
    started = []

    def start(*arguments, **options):
        started.append(Launched(*arguments, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
